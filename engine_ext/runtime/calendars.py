"""Each process's calendar."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, datetime

from msgspec.structs import replace

from engine_ext.core.calendars import Calendar, make_calendar
from engine_ext.core.clock import Clock
from engine_ext.core.deadlines import calendar_in
from engine_ext.db import Database
from engine_ext.runtime.clock_rules import OWNERS_CLOCKS, OwnersClocks, clock_rules
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.records import Case
from engine_ext.runtime.versions import Versions
from engine_ext.work.audit import Audit


@dataclass
class Calendars:
    _db: Database
    _clock: Clock
    _processes: Processes
    _versions: Versions
    _audit: Audit

    def __post_init__(self) -> None:
        self._listeners: list[Callable[[str], object]] = []
        self._versions.before_deployment(lambda definition: calendar_in(definition.properties))

    def on_change(self, listener: Callable[[str], object]) -> None:
        """Calls `listener(process)` in the transaction in which an owner changes its calendar."""
        self._listeners.append(listener)

    def get(self, process: str) -> Calendar:
        """The owner's, or else the active diagram's, or else Monday to Friday, 9 to 17 UTC."""
        return self._of(process, None)

    def now(self, process: str, version: str | None = None) -> datetime:
        """In the process's zone."""
        return self._clock.now().astimezone(self._of(process, version).tzinfo)

    def of_case(self, case: Case) -> Calendar:
        """Its version's diagram may have another than the active one."""
        return self._of(case.process, case.version if case.origin == "engine" else None)

    def set(
        self,
        process: str,
        *,
        zone: str | None = None,
        hours: str | None = None,
        holidays: str | None = None,
        closed: str | Iterable[date | str] | None = None,
        by: str | None = None,
    ) -> Calendar:
        """Replaces the whole calendar. The deadlines of open cases follow it."""
        return self._put(process, make_calendar(zone, hours, holidays, closed), by)

    def reset(self, process: str, *, by: str | None = None) -> Calendar:
        """Drops the owner's calendar, so that the diagram's holds again."""
        return self._put(process, None, by)

    def is_owners(self, process: str) -> bool:
        owners = self._processes.setting(process, OWNERS_CLOCKS)
        return owners is not None and owners.calendar is not None

    def _of(self, process: str, label: str | None) -> Calendar:
        settings = self._processes.settings(process)
        owners, label = settings.get(OWNERS_CLOCKS), label or settings.active
        if label is None or (owners and owners.calendar):
            return (owners and owners.calendar) or Calendar()
        rules = clock_rules(self._versions.definition(process, label, settings.stamp), owners)
        return rules.calendar if rules else Calendar()

    def _put(self, process: str, calendar: Calendar | None, by: str | None) -> Calendar:
        with self._db.transaction():
            self._processes.lock(process)
            owners = self._processes.setting(process, OWNERS_CLOCKS) or OwnersClocks()
            if calendar != owners.calendar:
                self._processes.put(process, OWNERS_CLOCKS, replace(owners, calendar=calendar))
                self._audit.record("set calendar", by=by, process=process, calendar=calendar)
                for listener in self._listeners:
                    listener(process)
            return self.get(process)
