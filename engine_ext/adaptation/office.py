"""Counts a whole office's late cases with and without its adaptations.

Where cases wait for the same people, the untreated ones are no yardstick: expediting pushes them
back, and a shortcut lets them move up. So the recorded arrivals and work are replayed twice: as
they were, which checks the replay, and with nobody expedited and each adapted case going on from
its alarm as some untreated one did.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, tzinfo
from functools import cached_property
from math import exp, inf, sqrt
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from engine_ext.adaptation.expediting import ExpeditedReplay
from engine_ext.adaptation.intervals import standard_errors
from engine_ext.core.events import Trace
from engine_ext.staff import QueueReplay, ReplayCase, ReplayTask, StaffModel, queueing
from engine_ext.staff.arrays import Flags, Floats, Ints, groups, share
from engine_ext.staff.timetables import DAY

DRAWS = 8  # stored tallies hold this many
FEWEST_UNTREATED = 5
_LEAST_QUEUEING = 0.05  # of the cases' time
_LEAST_SPILL = 0.005  # of the cases
_LEAST_BACKLOG_EFFECT = 0.2

Basis = Literal[
    "untreated",  # cases do not queue, so the untreated alarms show what would have happened
    "office",  # they queue, and were replayed
    "few_untreated",  # they queue, and too few show what a case does without the action
    "hidden_work",  # they queue, but the history does not show who worked when
    "other_target",  # they queue, but a violation is not a late end
]


class Treatment(Struct, frozen=True):
    """What a case's alarm led to."""

    raised_at: datetime
    cause: str
    untreated: bool
    changes_case: bool  # whether its actions do more than raise the priority
    expedited_at: datetime | None
    cost: float | None  # None unless it was adapted


class OfficeCase(Struct, frozen=True):
    trace: Trace
    counts: bool  # or is there only for the work that it takes
    late: bool
    deadline: datetime | None
    penalty: float
    treatment: Treatment | None


class OfficeTally(Struct, omit_defaults=True):
    """The cases that started on one day under one penalty. It holds nothing about any one."""

    day: int  # since 1970
    penalty: float
    basis: Basis
    cases: int
    late: int
    adapted: int
    spent: float
    replayed: int = 0  # late in the replay of what happened
    misjudged: int = 0  # late there or in fact, but not both
    without: list[int] = []  # late in each of the replays without adaptations
    # Their mean, if what the adaptations spared is as little, or as much, as it may well be.
    least: float = 0
    most: float = 0


def tally(cases: Sequence[OfficeCase], zone: tzinfo, *, has_deadlines: bool) -> list[OfficeTally]:
    """Takes cases that have done some task."""
    office = _Office(cases, zone)
    basis = office.basis if has_deadlines else "untreated"
    rows = defaultdict(list)
    for place, case in enumerate(cases):
        if case.counts:
            rows[int(office.model.table.began[place] // DAY), case.penalty].append(place)
    tallies = []
    for (day, penalty), own in rows.items():
        treatments = filter(None, (cases[place].treatment for place in own))
        costs = [each.cost for each in treatments if each.cost is not None]
        late = office.late[own]
        each = OfficeTally(day, penalty, basis, len(own), int(late.sum()), len(costs), sum(costs))
        if basis == "office":
            each.replayed = int(office.late_as_replayed[own].sum())
            each.misjudged = int((office.late_as_replayed[own] != late).sum())
            least, likely, most = office.late_without[:, :, own].sum(2)
            each.without, each.least, each.most = (
                likely.tolist(),
                float(least.mean()),
                float(most.mean()),
            )
        tallies.append(each)
    return tallies


def _doubt(amounts: Sequence[float]) -> float:
    """The factor by which the mean of all such amounts may differ from the mean of these."""
    if not any(amounts):
        return 1.0
    relative_error = float(np.std(amounts, ddof=1) / np.mean(amounts)) / sqrt(len(amounts))
    return exp(standard_errors(len(amounts)) * relative_error)


class _Office:
    def __init__(self, cases: Sequence[OfficeCase], zone: tzinfo) -> None:
        self._cases = cases
        self.model = StaffModel((case.trace for case in cases), zone)
        self.late: Flags = np.array([case.late for case in cases])
        self._deadlines = np.array([c.deadline.timestamp() if c.deadline else inf for c in cases])
        self._alarms = {at: case.treatment for at, case in enumerate(cases) if case.treatment}
        # Declined alarms are among them, so that the owner's choice cannot flatter the result.
        self._changed = [at for at, a in self._alarms.items() if a.changes_case and not a.untreated]
        finished = self.model.table.finished
        self._untreated = [at for at, a in self._alarms.items() if a.untreated and finished[at]]

    @cached_property
    def basis(self) -> Basis:
        model, table = self.model, self.model.table
        expedites = any(alarm.expedited_at for alarm in self._alarms.values())
        if self._has_hidden_queue() or (expedites and not model.has_queues):
            return "hidden_work"
        if not (expedites or self._affect_each_other()):
            return "untreated"
        if share((self._late_if(table.ended) != self.late)[table.finished]) > queueing.EXCEPTIONS:
            return "other_target"
        return "few_untreated" if self._lacks_examples else "office"

    @property
    def _lacks_examples(self) -> bool:
        return bool(self._changed) and len(self._untreated) < FEWEST_UNTREATED

    def _affect_each_other(self) -> bool:
        """Whether cases queue, or would do so without the work that the adaptations spare."""
        model = self.model
        in_line = (model.work.start - model.available)[model.work.queues].sum()
        if in_line > _LEAST_QUEUEING * model.table.durations.sum():
            return True
        if self._lacks_examples or not model.has_queues:
            return False
        pushed_back = self.late_without[-1].mean(0) - self.late_as_replayed
        return bool(np.delete(pushed_back, self._changed).sum() > _LEAST_SPILL * len(self._cases))

    def _has_hidden_queue(self) -> bool:
        """Whether tasks that the replay cannot queue take longer the more of them are open."""
        table = self.model.table
        unseated = np.flatnonzero(~self.model.work.queues & ~table.opens_case)
        for rows in [unseated, *(own for _, own in groups(table.activity, unseated))]:
            if len(rows) >= queueing.FEWEST_TASKS:
                in_order = rows[table.enabled[rows].argsort(kind="stable")]
                enabled, end = table.enabled[in_order], table.end[in_order]
                backlog = queueing.backlog_at(enabled, enabled, end)
                effect, _ = queueing.backlog_effect(
                    backlog, end - enabled, table.activity[in_order]
                )
                takes = (end - enabled).sum() / (table.durations.sum() + 1)
                if effect >= _LEAST_BACKLOG_EFFECT and effect * takes > _LEAST_QUEUEING:
                    return True
        return False

    @cached_property
    def late_as_replayed(self) -> Flags:
        model, table, jumps = self.model, self.model.table, {}
        for place, alarm in self._alarms.items():
            moment = alarm.expedited_at.timestamp() if alarm.expedited_at else inf
            for row in range(table.bounds[place], table.bounds[place + 1]):
                if model.work.start[row] >= moment:
                    jumps[row] = max(moment - model.available[row], 0.0)
        replay = ExpeditedReplay(model.past_seats, self._recorded, jumps)
        return self._late_if(replay.ends(model.arrival_times) + [c.tail for c in self._recorded])

    @cached_property
    def late_without(self) -> Flags:
        """By lean, draw and case. The leans are to little work, to the likely amount, and to much.

        A busy office turns a small doubt about the work into a large one about the late cases, and
        not in proportion. So it is replayed at both ends of what the few untreated cases allow.
        """
        shape = 3, DRAWS, len(self._cases)
        if not self._changed:
            return np.broadcast_to(self._replay({}, 1, 1), shape)
        rests = [self._rest(place) for place in self._untreated]
        work = _doubt([sum(task.work for task in rest) for rest in rests])
        delay = _doubt([sum(task.delay for task in rest) for rest in rests])
        examples = self._draw_examples()
        late = [self._replay(examples, work**lean, delay**lean) for lean in (-1, 0, 1)]
        return np.broadcast_to(late, shape)

    def _replay(self, examples: dict[int, Ints], work: float, delay: float) -> Flags:
        rests = {
            place: [
                replace(t, work=t.work * work, delay=t.delay * delay) for t in self._rest(place)
            ]
            for place in self._untreated
        }
        cases = list(self._recorded)
        picks = np.tile(np.arange(len(cases)), (DRAWS if examples else 1, 1))
        for place, drawn in examples.items():
            picks[:, place] = len(cases) + np.arange(DRAWS)
            cases += [self._going_on_as(place, each, rests[each]) for each in drawn.tolist()]
        replay = QueueReplay(self.model.past_seats, cases)
        tails, late = np.array([case.tail for case in cases]), []
        for own in picks:
            run = replay.run(self.model.arrival_times, own)
            late.append(self._late_if(np.maximum.reduceat(run.end, run.bounds[:-1]) + tails[own]))
        return np.array(late)

    def _draw_examples(self) -> dict[int, Ints]:
        """For each changed case, in each draw, an untreated one that stood at the same point."""
        alike = defaultdict(list)
        for place in self._untreated:
            for point in self._points(place):
                alike[point].append(place)
        chance, examples = np.random.default_rng(0), {}
        for place in self._changed:
            if self.model.table.finished[place]:
                point = next(p for p in self._points(place) if len(alike[p]) >= FEWEST_UNTREATED)
                examples[place] = np.take(
                    alike[point], chance.integers(len(alike[point]), size=DRAWS)
                )
        return examples

    def _points(self, place: int) -> list[tuple[object, ...]]:
        """Where a case stood at its alarm, told ever less exactly."""
        done = self._recorded[place].tasks[: self._done_at_alarm(place)]
        point = (done and done[-1].activity, self._alarms[place].cause)
        return [(*point, self._cases[place].trace.events[0].version), point, point[:1], ()]

    def _going_on_as(self, place: int, example: int, tasks: list[ReplayTask]) -> ReplayCase:
        own, other = self._recorded[place], self._recorded[example]
        done, skipped = own.tasks[: self._done_at_alarm(place)], self._done_at_alarm(example)
        last = tuple(sorted(set(range(len(done))) - {at for task in done for at in task.after}))
        rest = []
        for task in tasks:
            after = tuple(at - skipped + len(done) for at in task.after if at >= skipped)
            rest.append(replace(task, after=after or last))
        return replace(own, tasks=(*done, *rest) or own.tasks, tail=other.tail)

    def _rest(self, place: int) -> tuple[ReplayTask, ...]:
        return self._recorded[place].tasks[self._done_at_alarm(place) :]

    def _done_at_alarm(self, place: int) -> int:
        table = self.model.table
        ends = table.end[table.bounds[place] : table.bounds[place + 1]]
        return int(ends.searchsorted(self._alarms[place].raised_at.timestamp(), "right"))

    @cached_property
    def _recorded(self) -> list[ReplayCase]:
        return self.model.cases(np.arange(len(self._cases)))

    def _late_if(self, ends: Floats) -> Flags:
        """A case that was cancelled or is stuck stays as it was."""
        return np.where(self.model.table.finished, ends > self._deadlines, self.late)
