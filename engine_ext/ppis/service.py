"""Plugs PPIs into the runtime: definitions per process, a stored value per ended case."""

import secrets
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, cast

from msgspec import Struct

from engine_ext.core.calendars import Calendar
from engine_ext.core.clock import from_micros
from engine_ext.core.durations import format_duration
from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.core.events import Event
from engine_ext.core.model import Element
from engine_ext.core.stored import Format
from engine_ext.core.text import located, one_of
from engine_ext.db import Database
from engine_ext.history.eraser import Erasing
from engine_ext.history.erasure import Erasure
from engine_ext.history.log import History
from engine_ext.ppis import summaries
from engine_ext.ppis.checking import make_ppi, ppis_in
from engine_ext.ppis.definition import Ppi, as_number
from engine_ext.ppis.store import ValueStore
from engine_ext.ppis.summaries import PERIOD_DAYS, PeriodName, Preview, Summary
from engine_ext.runtime.calendars import Calendars
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.hooks import Hooks
from engine_ext.runtime.processes import Processes, ProcessSettings
from engine_ext.runtime.versions import Versions
from engine_ext.spiff import Definition
from engine_ext.work.audit import Audit
from engine_ext.work.jobs import Job, Jobs

MAX_PPIS = 50
PREVIEW_CASES = 200
_BATCH = 500
_JOB = "measure_ppi"


class _Defined(Struct, frozen=True):
    number: int  # under which its values are stored
    ppi: Ppi


_SETTING = Format("ppis", dict[str, _Defined])
_MEASURED_BY = Format("ppi_calendar", Calendar)


@dataclass
class Ppis:
    _db: Database
    _processes: Processes
    _versions: Versions
    _calendars: Calendars
    _store: CaseStore
    _log: History
    _hooks: Hooks
    _erasure: Erasure
    _jobs: Jobs
    _audit: Audit

    def __post_init__(self) -> None:
        self._values = ValueStore(self._db, self._log, self._calendars)
        self._hooks.follow("ppis")(self._follow)
        self._erasure.wait_for("ppis")
        self._erasure.before_erasing(self._keep_values)
        self._erasure.before_removing(self._forget_values)
        self._jobs.register(_JOB, self._catch_up, lease=timedelta(minutes=10))
        self._versions.before_deployment(_check_diagram)
        self._versions.on_activation(self._adopt)
        self._calendars.on_change(self._follow_calendar)

    def define(self, process: str, name: str, *, by: str | None = None, **settings: Any) -> Ppi:
        """Adds or replaces a PPI. `settings` are the fields of `Ppi`. Past cases get values too."""
        ppi = self._checked(process, name, settings)
        self._put(process, ppi.name, ppi, by)
        return ppi

    def remove(self, process: str, name: str, *, by: str | None = None) -> None:
        """An experiment that uses the PPI keeps its own copy."""
        self.get(process, name)
        self._put(process, name, None, by)

    def get(self, process: str, name: str) -> Ppi:
        return self._find(process, name).ppi

    def preview(self, process: str, name: str, **settings: Any) -> Preview:
        """Tries a definition on the latest cases, and stores nothing."""
        ppi = self._checked(process, name, settings)
        traces = self._log.traces_of(self._log.ended_cases(process, PREVIEW_CASES))
        return summaries.preview(ppi, (trace for trace in traces if trace.status == "completed"))

    def summary(self, process: str, name: str, *, period: str | None = None) -> Summary:
        """As of the last `run_due`. Without a period, picks one that gives up to 60 points."""
        defined = self._find(process, name)
        days = self._values.days(process, defined.number)
        length = cast(
            PeriodName, one_of("period", period or summaries.fitting_period(days), PERIOD_DAYS)
        )
        versions = summaries.figures(days, None)
        for each in versions:
            each.median, each.p90 = (
                self._values.quantile(defined.number, each.version or "", share, each.measured)
                for share in (0.5, 0.9)
            )
        complete = not self._jobs.is_pending(f"{_JOB}:{defined.number}")
        return Summary(defined.ppi, length, versions, summaries.figures(days, length), complete)

    def report(self, case_id: int, name: str, value: float, *, by: str | None = None) -> None:
        """Gives a case its value of a "reported" PPI. The same value again changes nothing."""
        number = as_number(value)
        if number is None:
            raise InvalidInput(f"The value of {name!r} is missing.")
        with self._store.step(case_id, by) as step:
            ppi = self.get(step.row.process, name)
            if ppi.measure != "reported":
                raise InvalidInput(f"The PPI {name!r} is worked out from the case, not reported.")
            earlier = ppi.report_in(self._log.events_of(case_id))
            if earlier and earlier.data[name] == number:
                return
            if earlier:
                raise Conflict(f"Case {case_id} has {earlier.data[name]:g} for {name!r} already.")
            if step.row.status == "cancelled":
                raise Conflict(f"Case {case_id} was cancelled, so it has no PPI values.")
            if step.now > (from_micros(step.row.ended_at) or step.now) + ppi.waiting_limit:
                limit = format_duration(ppi.waiting_limit)
                raise Conflict(f"{name!r} is accepted only up to {limit} after a case's end.")
            step.add("report", "PPI reported", {name: number}, participant=by)
            step.audit("report ppi")

    def _checked(self, process: str, name: str, settings: dict[str, Any]) -> Ppi:
        ppi = make_ppi(name, **settings).with_calendar(self._calendars.get(process))
        if self._versions.list(process) and ppi.elements:
            known = self._versions.elements(process)
            in_diagrams = {name for element in known for name in (element.id, element.name)}
            # Rules, and the activities of other systems, are known only from the log.
            names = [
                name
                for name in ppi.elements
                if name in in_diagrams or not self._log.has_activity(process, name)
            ]
            _check_elements(ppi, names, known)
        return ppi

    def _put(self, process: str, name: str, ppi: Ppi | None, by: str | None) -> None:
        with self._db.transaction():
            self._processes.lock(process)
            defined = dict(_defined(self._processes.settings(process)))
            earlier = defined.get(name)
            if earlier and earlier.ppi == ppi:
                return
            if earlier:
                self._schedule(process, earlier.number)
            if ppi is None:
                defined.pop(name, None)
            elif len(defined) >= MAX_PPIS and not earlier:
                raise InvalidInput(f"A process can have up to {MAX_PPIS} PPIs. Remove one first.")
            else:
                defined[name] = _Defined(number := secrets.randbits(53), ppi)
                if latest := self._log.ended_cases(process, PREVIEW_CASES):
                    self._values.add(process, {number: ppi}, latest)
                self._schedule(process, number)
            self._processes.put(process, _SETTING, defined)
            action = "define ppi" if ppi else "remove ppi"
            self._audit.record(action, by=by, process=process, name=name, definition=ppi)

    def _follow_calendar(self, process: str) -> None:
        """Measures again under the same numbers, so that the values of erased cases stay."""
        calendar = self._calendars.get(process)
        if calendar == (self._processes.setting(process, _MEASURED_BY) or Calendar()):
            return
        self._processes.put(process, _MEASURED_BY, calendar)
        defined = dict(_defined(self._processes.settings(process)))
        for name, each in defined.items():
            defined[name] = _Defined(each.number, each.ppi.with_calendar(calendar))
            self._schedule(process, each.number, again=True)
        self._processes.put(process, _SETTING, defined)

    def _schedule(self, process: str, number: int, *, again: bool = False) -> None:
        self._jobs.schedule(
            _JOB, {"ppi": number, "again": again}, key=f"{_JOB}:{number}", process=process
        )

    def _catch_up(self, job: Job) -> None:
        """Measures the past cases of a new definition, or clears away an old one's values."""
        process, number, store = str(job.process), job.payload["ppi"], self._values
        case_ids = self._log.ended_cases(process, _BATCH)
        while case_ids and (ppi := self._by_number(process).get(number)):
            store.add(
                process, {number: ppi}, case_ids, lock=True, again=job.payload.get("again", False)
            )
            case_ids = self._log.ended_cases(process, _BATCH, before=case_ids[-1])
        if number not in self._by_number(process):
            while store.forget_some(number, 4 * _BATCH):
                pass

    def _follow(self, events: list[Event]) -> None:
        changed: dict[str, set[int]] = defaultdict(set)
        # Not only at the end: an event may be posted late, or a value reported.
        for event in events:
            changed[str(event.process)].add(int(event.case))
        for process, cases in changed.items():
            if self._processes.exists(process) and (ppis := self._by_number(process)):
                case_ids = sorted(cases)
                self._values.forget_cases(case_ids)
                self._values.add(process, ppis, case_ids)

    def _keep_values(self, erasing: Erasing) -> None:
        ppis = self._by_number(erasing.process)
        if behind := {n: ppi for n, ppi in ppis.items() if self._jobs.is_pending(f"{_JOB}:{n}")}:
            self._values.add(erasing.process, behind, erasing.case_ids)
        if ppis:
            self._values.detach(erasing.case_ids)

    def _forget_values(self, process: str) -> None:
        replaced = [
            job.payload["ppi"] for job in self._jobs.pending(_JOB) if job.process == process
        ]
        for number in {*self._by_number(process), *replaced}:
            while self._values.forget_some(number, 4 * _BATCH):
                pass

    def _adopt(self, definition: Definition, by: str | None) -> None:
        process = definition.process
        self._follow_calendar(process)
        for ppi in ppis_in(definition.properties):
            self._put(process, ppi.name, ppi.with_calendar(self._calendars.get(process)), by)

    def _by_number(self, process: str) -> dict[int, Ppi]:
        defined = _defined(self._processes.settings(process))
        return {each.number: each.ppi for each in defined.values()}

    def _find(self, process: str, name: str) -> _Defined:
        defined = _defined(self._processes.settings(process))
        if not isinstance(name, str) or name not in defined:
            hint = f"Its PPIs: {', '.join(defined)}." if defined else "Define one first."
            raise NotFound(f"{process!r} has no PPI {name!r:.90}. {hint}")
        return defined[name]

    def list(self, process: str) -> list[Ppi]:
        return list(self._by_number(process).values())


def _defined(settings: ProcessSettings) -> dict[str, _Defined]:
    return settings.get(_SETTING) or {}


def _check_diagram(definition: Definition) -> None:
    for ppi in ppis_in(definition.properties):
        _check_elements(ppi, ppi.elements, definition.elements.values())


def _check_elements(ppi: Ppi, names: Iterable[str], elements: Iterable[Element]) -> None:
    """Each name must be that of an element that leaves an event in a case's history."""
    recorded = [element for element in elements if element.leaves_event]
    known = dict.fromkeys([each.name for each in recorded] + [each.id for each in recorded])
    with located(f"PPI {ppi.name!r}"):
        for name in names:
            one_of("task, subprocess or named event", name, known)
