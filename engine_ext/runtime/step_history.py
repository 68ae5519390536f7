"""The events that one step adds to its case's history and to the audit trail."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from engine_ext.core import values
from engine_ext.core.clock import to_micros
from engine_ext.core.events import ACTIVITY_KINDS, Kind
from engine_ext.core.model import Element
from engine_ext.runtime.event_log import EventRow
from engine_ext.runtime.records import CaseRow, WaitRow
from engine_ext.work.audit import Audit


class StepHistory:
    """Gathers the rows. The step that extends it stores them."""

    row: CaseRow
    stored_waits: dict[int, WaitRow]
    by: str | None
    now: datetime
    event_rows: list[EventRow]
    _audit: Audit

    def add(
        self,
        kind: Kind,
        activity: str,
        data: Mapping[str, Any] | None = None,
        *,
        participant: str | None = None,
        at: datetime | None = None,
        enabled: int | None = None,
        started: int | None = None,
        element: str | None = None,
        branch: str | None = None,
    ) -> None:
        """Adds an event to the case's history. `enabled` and `started` are in microseconds."""
        row = self.row
        self.event_rows.append(
            (  # as `to_row` gives it; making an Event first would slow every step
                row.id,
                row.process,
                row.version,
                kind,
                activity,
                element,
                branch,
                participant,
                to_micros(at or self.now),
                started,
                values.dumps(data) if data else None,
                enabled,
            )
        )
        row.activity_count += kind in ACTIVITY_KINDS

    def act(self, action: str, kind: Kind = "note", **data: Any) -> None:
        """Records an operator's action, in the history and in the audit trail.

        The trail outlasts an erasure, so `data` must hold nothing of the case's own.
        """
        self.add(kind, action, data, participant=self.by)
        self.audit(action.lower(), **data)

    def give_reason(self, title: str, reason: str | None) -> None:
        """In the history alone, so that it is erased with the case."""
        if reason:
            self.add("note", title, {"reason": reason}, participant=self.by)

    def audit(self, action: str, **details: Any) -> None:
        self._audit.record(
            action, by=self.by, process=self.row.process, case_id=self.row.id, **details
        )

    def record(
        self,
        kind: Kind,
        element: Element,
        activity: str,
        data: dict[str, Any],
        branch: str | None,
        token: int | None,
    ) -> None:
        wait = self.stored_waits.get(token) if token is not None else None
        # Whoever acts did what the case waited for; the diagram names who does the rest.
        acted = token is not None and not (wait and wait.kind in ("timer", "condition", "incident"))
        participant = (acted and (self.by or (wait and wait.assignee))) or element.lane
        claimed_at = wait.claimed_at if wait and wait.assignee == participant else 0
        self.add(
            kind,
            activity,
            data,
            participant=participant or None,
            enabled=wait.opened_at if wait else None,
            started=claimed_at or None,
            element=element.id,
            branch=branch,
        )
