"""What to try: candidates are screened, and the best are confirmed on fresh random draws."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
from msgspec import Struct

from engine_ext.analysis import candidates
from engine_ext.analysis.challenger import Challenger
from engine_ext.analysis.changes import OfficeChange, tasks_without_work
from engine_ext.analysis.data_use import LoggedData
from engine_ext.analysis.dependencies import PassesData, check_independent
from engine_ext.analysis.experiment_length import ExperimentLength, experiment_length
from engine_ext.analysis.forecasts import Forecaster
from engine_ext.analysis.progress import Progress, between, silent
from engine_ext.analysis.restructuring import Stages
from engine_ext.analysis.sections import CannotEdit, activities_named
from engine_ext.analysis.waits import CriticalPaths
from engine_ext.analysis.whatif import Outlook, Shift, WhatIf, compare, outlook
from engine_ext.analysis.wording import cost, joined
from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import listed, percent
from engine_ext.diagrams.editing import DiagramEditor
from engine_ext.mining.model import END
from engine_ext.staff.arrays import Flags

MOST_PROPOSALS = 6

_SCREENING_RUNS = 4
_LEAST_GAIN = 0.005
_MOST_PAIRS = 3
_MUCH_OUTSIDE = 0.3  # of all time


class Proposal(Struct, frozen=True):
    change: list[str]  # as flags of `engine-ext whatif`
    summary: str
    difference: Shift
    changed: Outlook
    extra_people: int
    extra_work_share: float  # at most; below zero, work is saved
    questions: list[str]  # for the owner, about what events cannot show
    experiment: ExperimentLength | None = None  # of a change that a new version can make
    bpmn: str | None = None  # that version, if a diagram was given
    cuts_unknown_time: bool = False  # which may be no work, and not in the office's hands

    @property
    def cost(self) -> str:
        if self.cuts_unknown_time:
            return "an unknown cost"
        return cost(self.extra_people, self.extra_work_share)


class RuledOut(Struct, frozen=True):
    change: list[str]
    summary: str
    reason: str


class Suggestions(Struct, frozen=True):
    proposals: list[Proposal]  # the largest gain first
    baseline: Outlook
    cases: int  # in each run
    tried: int
    ruled_out: list[RuledOut]
    out_of_reach: str = ""  # says so if outside delays hold much of the time


class ProposalSearch:
    def __init__(
        self,
        forecaster: Forecaster,
        selected: Flags,
        paths: CriticalPaths,
        diagram: bytes | None,
        logged: LoggedData,
    ) -> None:
        self._forecaster, self._model, table = forecaster, forecaster.model, forecaster.model.table
        self._selected, self._paths, self._diagram = selected, paths, diagram
        self._logged = logged
        self._ruled_out: list[RuledOut] = []
        if diagram is not None:
            _check_belongs(diagram, table.activities)

    def run(self, progress: Progress = silent) -> Suggestions:
        model, forecaster = self._model, self._forecaster
        tried = [
            *candidates.staffing_changes(model),
            *candidates.speedups(model, self._paths),
            *self._structural_changes(),
        ]
        best = self._screen(tried, between(progress, 0, 0.25))
        proposals = []
        for done, change in enumerate(best):
            share = between(between(progress, 0.25, 1), done / len(best), (done + 1) / len(best))
            answer = compare(forecaster, change, share)
            if answer.difference.high < 0 and answer.difference.share <= -_LEAST_GAIN:
                proposals.append(self._proposal(change, answer))
        proposals.sort(key=lambda proposal: proposal.difference.mean_seconds)
        baseline = outlook(forecaster, forecaster.baseline())
        progress(1)
        return Suggestions(
            proposals=proposals[:MOST_PROPOSALS],
            baseline=baseline,
            cases=forecaster.length,
            tried=len(tried),
            ruled_out=self._ruled_out,
            out_of_reach=_out_of_reach(self._paths),
        )

    def _screen(self, changes: list[OfficeChange], progress: Progress) -> list[OfficeChange]:
        """The best of each kind stays, as kinds differ too much in price to push each other out."""
        if not self._model.has_queues or len(changes) <= MOST_PROPOSALS:
            return changes
        forecaster = self._forecaster.rough(_SCREENING_RUNS)
        means = []
        for change in changes:
            means.append(forecaster.forecast(change).mean)
            progress(len(means) / len(changes))
        today = forecaster.baseline().mean
        ranked = [changes[at] for at in np.argsort(means) if means[at] < today]
        firsts = {frozenset(change.arguments[::2]): change for change in reversed(ranked)}
        ranked.sort(key=lambda change: change not in firsts.values())
        return ranked[:MOST_PROPOSALS]

    def _structural_changes(self) -> Iterator[OfficeChange]:
        table = self._model.table
        successions = candidates.Successions(table, self._selected & table.finished)
        chains = list(map(self._only_checks, successions.check_chains()))
        for names in (part for chain in chains[:_MOST_PAIRS] for part in self._free_parts(chain)):
            try:
                order = Stages(table, self._forecaster.cases, names).best_order()
            except InvalidInput:
                continue  # too rare for the replayed cases to hold it
            yield OfficeChange(parallel=names)
            yield from [OfficeChange(order=order)] if order != names else []
        checks = {name for chain in chains for name in chain}
        pairs = candidates.parallel_pairs(successions, self._paths, checks)
        for pair in islice(filter(self._is_free, pairs), _MOST_PAIRS):
            yield OfficeChange(parallel=pair)

    def _only_checks(self, chain: tuple[str, ...]) -> tuple[str, ...]:
        """By its path alone, what the checks allow, such as a payment, looks like a last check."""
        with suppress(InvalidInput):
            if Stages(self._model.table, self._forecaster.cases, chain).last_rejects:
                return chain
            if self._diagram is not None:
                Challenger(self._diagram, chain[-2:], self._logged)
                return chain
        return chain[:-1]

    def _free_parts(self, chain: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        """The longest stretches of the chain in which no task needs another's data."""
        while len(chain) > 1:
            ends = range(len(chain), 1, -1)
            end = next((end for end in ends if self._is_free(chain[:end])), 1)
            yield from [chain[:end]] if end > 1 else []
            chain = chain[end:]

    def _is_free(self, names: tuple[str, ...]) -> bool:
        try:
            check_independent([(name, self._logged.use(name)) for name in names])
            if self._diagram is not None:
                Challenger(self._diagram, names, self._logged)
        except PassesData as error:
            if all(known.reason != str(error) for known in self._ruled_out):
                change = OfficeChange(parallel=names)
                self._ruled_out.append(RuledOut(change.arguments, change.summary, str(error)))
            return False
        except CannotEdit:
            pass
        return True

    def _proposal(self, change: OfficeChange, answer: WhatIf) -> Proposal:
        work, new_work = answer.baseline.work_seconds, answer.changed.work_seconds
        questions, experiment, bpmn = self._questions(change), None, None
        if names := change.parallel or change.order:
            forecaster, arrivals = self._forecaster, self._model.arrival_times[self._selected]
            old, new = forecaster.baseline(), forecaster.forecast(change)
            gap = float(np.ptp(arrivals)) / len(arrivals)
            experiment = experiment_length(old.durations, new.durations, gap)
            if not self._model.activities_with_work.issuperset(names):
                work, new_work = old.effort_seconds, new.effort_seconds
            if self._diagram is not None:
                present = Stages(self._model.table, forecaster.cases, names).names
                try:
                    challenger = Challenger(self._diagram, present, self._logged)
                    edited = (
                        challenger.in_order(names) if change.order else challenger.in_parallel()
                    )
                    questions, bpmn = questions + challenger.questions, edited.decode()
                except CannotEdit as error:
                    questions.append(f"{error} Can you make this change in the diagram yourself?")
        return Proposal(
            change=answer.change,
            summary=answer.summary,
            difference=answer.difference,
            changed=answer.changed,
            extra_people=len(change.hire) - len(change.without),
            extra_work_share=round(new_work / work - 1, 6) + 0 if work else 0.0,
            questions=questions,
            experiment=experiment,
            bpmn=bpmn,
            cuts_unknown_time=bool(change.time and tasks_without_work(self._model, change)),
        )

    def _questions(self, change: OfficeChange) -> list[str]:
        if names := change.parallel or change.order:
            return [f"Can each of {joined(names)} be done without the result of the others?"]
        if change.without:
            return [f"Could {change.without[0]} learn the tasks of {change.hire[0]}?"]
        return [
            f"The log shows no work for {name}. The time before it may be work, a queue or a wait "
            "for somebody outside. Is it in the office's hands, and would less be better?"
            for name in tasks_without_work(self._model, change)
        ]


def _out_of_reach(paths: CriticalPaths) -> str:
    outside = sum(wait.outside_seconds for wait in paths.waits) / (paths.total_seconds or 1)
    if outside < _MUCH_OUTSIDE:
        return ""
    most = max(paths.waits, key=lambda wait: wait.outside_seconds)
    where = f"after {most.source}" if most.target == END else f"before {most.target}"
    return (
        f"For {percent(outside)} of the time, cases wait although somebody is free, most of all "
        f"{where}. No change of staff shortens that. What do they wait for?"
    )


def _check_belongs(diagram: bytes, activities: Sequence[str]) -> None:
    editor = DiagramEditor(diagram)
    if not any(activities_named(editor, name) for name in activities):
        raise InvalidInput(
            f"No task of the diagram is named like an activity of the log: {listed(activities, 3)}."
        )
