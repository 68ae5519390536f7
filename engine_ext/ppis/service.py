"""Plugs PPIs into the runtime: definitions per process, a stored value per ended case."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, cast

from msgspec import Struct
from msgspec.structs import replace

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
from engine_ext.ppis.steps import follow
from engine_ext.ppis.store import ValueStore
from engine_ext.ppis.summaries import PERIOD_DAYS, Offer, PeriodName, Preview, Summary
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
    by_owner: bool | None = None  # or by a diagram; None if it was stored without saying
    offer: Offer | None = None
    declined: bool = False  # whether the owner has turned that offer down


# What becomes of an experiment that uses a PPI when that is edited.
ExperimentChoice = Literal["keep", "stop"]
EditListener = Callable[[str, Ppi, ExperimentChoice | None, str | None], object]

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
        self._edit_listeners: list[EditListener] = []
        self._hooks.follow("ppis", only_if=lambda: self._processes.any_has(_SETTING))(self._follow)
        self._erasure.wait_for("ppis")
        self._erasure.before_erasing(self._keep_values)
        self._erasure.before_removing(self._forget_values)
        self._jobs.register(_JOB, self._catch_up, lease=timedelta(minutes=10))
        self._versions.before_deployment(_check_diagram)
        self._versions.on_activation(self._adopt)
        self._calendars.on_change(self._follow_calendar)

    def define(
        self,
        process: str,
        name: str,
        *,
        experiment: ExperimentChoice | None = None,
        by: str | None = None,
        **settings: Any,
    ) -> Ppi:
        """Adds or replaces a PPI. `settings` are the fields of `Ppi`. Past cases get values too.

        To change one that an experiment is using, say what becomes of the `experiment`: "keep"
        lets it go on with the definition that it started with, and "stop" ends it.
        """
        ppi = self._checked(process, name, settings)
        self._edit(process, ppi, experiment, by)
        return self.following(process, ppi)

    def answer_offer(
        self,
        process: str,
        name: str,
        accept: bool,
        *,
        experiment: ExperimentChoice | None = None,
        by: str | None = None,
    ) -> Ppi:
        """Chooses between the owner's definition and the diagram's, which is `summary.offer`."""
        with self._db.transaction():
            self._processes.lock(process)
            if (offer := self._find(process, name).offer) is None:
                raise Conflict(f"The active version offers no other definition of {name!r}.")
            if accept:
                ppi = offer.ppi.with_calendar(self._calendars.get(process))
                self._edit(process, ppi, experiment, by)
                self._mark(process, name, by_owner=False, offer=None)
            else:
                self._mark(process, name, declined=True)
                self._audit.record("keep ppi", by=by, process=process, name=name)
            return self.get(process, name)

    def before_edit(self, listener: EditListener) -> None:
        """Calls `listener(process, ppi, experiment, by)` in the transaction that edits a PPI.

        `experiment` is as it was given to `define`. An error refuses the edit.
        """
        self._edit_listeners.append(listener)

    def remove(self, process: str, name: str, *, by: str | None = None) -> None:
        """An experiment that uses the PPI keeps its own copy."""
        self.get(process, name)
        self._put(process, name, None, by)

    def get(self, process: str, name: str) -> Ppi:
        return self.following(process, self._find(process, name).ppi)

    def following(self, process: str, ppi: Ppi) -> Ppi:
        """The PPI, able to find its steps in each version that is deployed by now."""
        if not ppi.elements:
            return ppi
        versions = {
            label: [each for each in definition.elements.values() if each.leaves_event]
            for label, definition in self._definitions(process).items()
        }
        steps = {step: ids for step in ppi.elements if (ids := follow(step, versions))}
        return replace(ppi, steps=steps)

    def preview(self, process: str, name: str, **settings: Any) -> Preview:
        """Tries a definition on the latest cases, and stores nothing."""
        ppi = self.following(process, self._checked(process, name, settings))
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
        ppi, periods = self.following(process, defined.ppi), summaries.figures(days, length)
        offer = None if defined.declined else defined.offer
        return Summary(ppi, length, versions, periods, complete, offer)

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

    def _edit(
        self, process: str, ppi: Ppi, experiment: ExperimentChoice | None, by: str | None
    ) -> None:
        if experiment is not None:
            one_of("choice for the experiment called", experiment, ("keep", "stop"))
        with self._db.transaction():
            self._processes.lock(process)
            earlier = _defined(self._processes.settings(process)).get(ppi.name)
            if earlier is None or earlier.ppi != ppi:
                for listener in self._edit_listeners:
                    listener(process, ppi, experiment, by)
                self._put(process, ppi.name, ppi, by)
            else:
                self._mark(process, ppi.name, by_owner=True)

    def _mark(self, process: str, name: str, **fields: Any) -> None:
        defined = _defined(self._processes.settings(process))
        if (marked := replace(defined[name], **fields)) != defined[name]:
            self._processes.put(process, _SETTING, defined | {name: marked})

    def _put(
        self, process: str, name: str, ppi: Ppi | None, by: str | None, *, by_owner: bool = True
    ) -> None:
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
                defined[name] = _Defined(number := secrets.randbits(53), ppi, by_owner)
                if latest := self._log.ended_cases(process, PREVIEW_CASES):
                    self._values.add(process, {number: self.following(process, ppi)}, latest)
                self._schedule(process, number)
            self._processes.put(process, _SETTING, defined)
            action = "define ppi" if ppi else "remove ppi"
            self._audit.record(action, by=by, process=process, name=name, definition=ppi)

    def calendar(self, process: str) -> Calendar:
        """The one by which the process's times are measured."""
        return self._calendars.get(process)

    def _follow_calendar(self, process: str) -> None:
        """Measures again under the same numbers, so that the values of erased cases stay."""
        calendar = self._calendars.get(process)
        if calendar == (self._processes.setting(process, _MEASURED_BY) or Calendar()):
            return
        self._processes.put(process, _MEASURED_BY, calendar)
        defined = dict(_defined(self._processes.settings(process)))
        for name, each in defined.items():
            defined[name] = replace(each, ppi=each.ppi.with_calendar(calendar))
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
            self._values.add(erasing.process, behind, erasing.case_ids, again=True)
        if ppis:
            self._values.detach(erasing.case_ids)

    def _forget_values(self, process: str) -> None:
        replaced = [
            job.payload["ppi"] for job in self._jobs.pending(_JOB) if job.process == process
        ]
        for number in {*self._by_number(process), *replaced}:
            while self._values.forget_some(number, 4 * _BATCH):
                pass

    def _adopt(self, definition: Definition, by: str | None) -> str:
        """A diagram's PPIs replace those of earlier diagrams. About the owner's own, it asks."""
        process, remarks = definition.process, []
        self._follow_calendar(process)
        settings, calendar = self._processes.settings(process), self._calendars.get(process)
        drawn = {ppi.name: ppi for ppi in ppis_in(definition.properties, deployed=True)}
        for name in _defined(settings).keys() - drawn.keys():
            self._mark(process, name, offer=None)
        for name, plain in drawn.items():
            ppi, earlier = plain.with_calendar(calendar), _defined(settings).get(name)
            if earlier is None:
                self._put(process, name, ppi, by, by_owner=False)
            elif earlier.ppi == ppi:
                self._mark(process, name, offer=None)
            elif not self._is_owners(process, earlier):
                self._put(process, name, ppi, by, by_owner=False)
                remarks.append(f"Its diagram has changed the PPI {name}.")
            elif not (earlier.declined and earlier.offer and earlier.offer.ppi == plain):
                self._mark(process, name, offer=Offer(str(settings.active), plain), declined=False)
                remarks.append(
                    f"The PPI {name} stays as its owner set it, though this diagram defines it "
                    "otherwise. Choose between the two on the PPIs page."
                )
        return " ".join(remarks)

    def _is_owners(self, process: str, defined: _Defined) -> bool:
        if defined.by_owner is not None:
            return defined.by_owner
        return replace(defined.ppi, calendar=None) not in [
            ppi
            for definition in self._definitions(process).values()
            for ppi in ppis_in(definition.properties, deployed=True)
        ]

    def _definitions(self, process: str) -> dict[str, Definition]:
        labels = (version.label for version in self._versions.list(process))
        return {label: self._versions.definition(process, label) for label in labels}

    def _by_number(self, process: str) -> dict[int, Ppi]:
        defined = _defined(self._processes.settings(process))
        return {each.number: self.following(process, each.ppi) for each in defined.values()}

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
