"""Reads what an analysis needs from the database: the ledger, and the office's latest events."""

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from engine_ext.core.clock import from_micros
from engine_ext.core.events import Trace
from engine_ext.db import placeholders
from engine_ext.history.log import History
from engine_ext.ppis.service import Ppis
from engine_ext.routing.context import context_of
from engine_ext.routing.endings import Endings
from engine_ext.routing.entries import SECOND, ledger_with, shuffled
from engine_ext.routing.live.store import Experiment, ExperimentStore
from engine_ext.routing.office import FOREIGN, Observation
from engine_ext.routing.plan import ExperimentPlan
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.versions import Versions
from engine_ext.spiff import Definition

_MOST_TASKS = 40_000  # of a process, in one examination of the office
_PROBED_TASKS = 200  # of another process, to see whether it shares people
_MOST_OTHER_PROCESSES = 5
_EARLIER_CASES = 300
_CASES_PER_READ = 500


@dataclass
class Sources:
    store: ExperimentStore
    log: History
    processes: Processes
    versions: Versions
    ppis: Ppis

    def __post_init__(self) -> None:
        self._endings: dict[str, tuple[dict[str, Definition], Endings]] = {}

    def endings(self, process: str, plan: ExperimentPlan, *, outside: bool) -> Endings:
        labels = () if outside else plan.versions
        diagrams = {label: self.versions.definition(process, label) for label in labels}
        kept = self._endings.get(process)
        if kept is None or list(kept[0].items()) != list(diagrams.items()):
            kept = self._endings[process] = diagrams, Endings(plan.versions[0], diagrams)
        return kept[1]


class LedgerLoader:
    """Keeps a ledger in step with the stored rows, reading each of them once."""

    def __init__(self, sources: Sources, experiment: Experiment) -> None:
        self._sources, self._experiments, self._id = sources, sources.store, experiment.id
        self._process = experiment.process
        self._erasures = sources.store.erasures(experiment.id)
        history = shuffled(sources.store.history(experiment.id))
        self.ledger = ledger_with(experiment.plan, history)
        self._read_start_variables([case.case_id or 0 for case in history])
        # The last cases before the experiment can show a queue before its own do.
        ends = sorted(case.outcome.ended_at for case in history if case.case_id)[-_EARLIER_CASES:]
        self._since = from_micros(ends[0]) if ends else experiment.started_at
        self._case_ids = array("q")  # of the routed rows; a dict would outweigh the ledger
        self._decision = self._outcome = 0

    def has_erased_cases(self) -> bool:
        cases = self._experiments.count_cases(self._id, self._decision)
        return (cases, self._experiments.erasures(self._id)) != (self.ledger.size, self._erasures)

    def catch_up(self) -> bool:
        """False if some rows have to wait for the next time."""
        outcomes = self._experiments.outcomes_after(self._id, self._outcome)
        decisions = self._experiments.decisions_after(self._id, self._decision)
        new = []
        for position, case_id, version, started, shares, context, cluster in decisions:
            self.ledger.add(version, started / SECOND, shares, context, cluster)
            new.append(case_id)
            self._decision = position
        self._case_ids.extend(new)
        # Retention takes the quick cases first, so whose variables are missing would tell tales.
        if min(new, default=0) < 0:
            self.ledger.start_variables = None
        self._read_start_variables(new)
        rows = self._rows_of([case_id for _, case_id, _ in outcomes])
        for position, case_id, outcome in outcomes:
            if case_id not in rows:
                return False
            outcome.enter(self.ledger, rows[case_id])
            self._outcome = position
        return True

    def observe(self) -> Observation | None:
        """None once retention has erased cases, as the rest would show an idle office."""
        if min(self._case_ids, default=-1) < 0:
            return None
        log, since = self._sources.log, self._since
        case_ids = log.latest_cases(self._process, _MOST_TASKS, since)
        traces = list(log.traces_of(case_ids or self._case_ids[-_MOST_TASKS // 4 :].tolist()))
        rows = {str(case): row for case, row in self._rows_of(case_ids).items()}
        foreign = list(self._sharing_people(traces, since))
        rows |= {trace.case: FOREIGN for trace in foreign}
        zone = self._sources.ppis.calendar(self._process).tzinfo
        return Observation(traces + foreign, rows, zone)

    def _sharing_people(self, own: list[Trace], since: datetime) -> Iterator[Trace]:
        """Other processes' cases. Without them, people who are busy there would seem idle."""
        log, people = self._sources.log, _people_in(own)
        shared = Counter[str]()
        for process in self._sources.processes.list() if people else ():
            if process.id != self._process:
                latest = log.traces_of(log.latest_cases(process.id, _PROBED_TASKS, since))
                shared[process.id] = len(people & _people_in(list(latest)))
        for other, _ in (+shared).most_common(_MOST_OTHER_PROCESSES):
            yield from log.traces_of(log.latest_cases(other, _MOST_TASKS, since))

    def _rows_of(self, case_ids: Sequence[int]) -> dict[int, int]:
        places = np.flatnonzero(np.isin(np.array(self._case_ids), case_ids)).tolist()
        return {self._case_ids[at]: self.ledger.past + at for at in places}

    def _read_start_variables(self, case_ids: list[int]) -> None:
        """Of the ledger's last rows. They are read from the history, so no copy needs erasing."""
        columns, first_row = self.ledger.start_variables, self.ledger.size - len(case_ids)
        for first in range(0, len(case_ids) if columns else 0, _CASES_PER_READ):
            ids = case_ids[first : first + _CASES_PER_READ]
            rows = {str(case_id): first_row + first + at for at, case_id in enumerate(ids)}
            condition = f"case_id IN ({placeholders(ids)}) AND kind = 'start' ORDER BY case_id"
            for event in self._sources.log.read(condition, ids):
                values = context_of(names := list(event.data), event.data)
                if columns:
                    columns.put(rows[event.case], dict(zip(names, values, strict=True)))


def _people_in(traces: list[Trace]) -> set[str]:
    return {task.participant for trace in traces for task in trace.activities if task.participant}
