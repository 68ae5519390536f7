"""A case in the middle of a step, as its hooks see it."""

from datetime import datetime
from typing import Any

from engine_ext.core import values
from engine_ext.core.clock import from_micros
from engine_ext.core.events import Event, Status, Trace
from engine_ext.runtime.event_log import EventLog, EventRow, from_row, split_history
from engine_ext.runtime.processes import ProcessSettings
from engine_ext.runtime.records import CaseRow, Origin


class StepView:
    """A `CaseView`. What costs time is worked out only if a hook asks for it."""

    def __init__(
        self,
        row: CaseRow,
        now: datetime,
        settings: ProcessSettings,
        variables: dict[str, Any],
        event_rows: list[EventRow],
        log: EventLog,
    ) -> None:
        self._row, self._variables, self._event_rows, self._log = row, variables, event_rows, log
        self.id: int = row.id
        self.process: str = row.process
        self.version: str | None = row.version
        self.key: str | None = row.key
        self.origin: Origin = row.origin
        self.now = now
        self.settings = settings

    @property
    def status(self) -> Status:
        return self._row.status

    @property
    def started_at(self) -> datetime:
        return from_micros(self._row.started_at)

    @property
    def ended_at(self) -> datetime | None:
        return from_micros(self._row.ended_at)

    @property
    def variables(self) -> dict[str, Any]:
        return values.own_copy(self._variables)

    @property
    def events(self) -> list[Event]:
        return [from_row(0, row) for row in self._event_rows]

    @property
    def activity_count(self) -> int:
        return self._row.activity_count

    def trace(self) -> Trace:
        history = self._log.events_of(self.id) + self.events
        attributes, events = split_history(history, self.origin)
        started, ended = self.started_at, self.ended_at
        return Trace(
            str(self.id), events, attributes, started, ended, self.status, self.version, self.key
        )
