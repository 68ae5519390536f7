"""Plays cases through an office's queues.

Tasks are served in the order in which they become possible, each at the seat that can begin it
first, or that has been idle longest. Work pauses outside that seat's hours.
"""

from collections import defaultdict
from collections.abc import Sequence
from heapq import heappop, heappush, heapreplace
from itertools import chain
from math import inf

import numpy as np
from msgspec import Struct

from engine_ext.staff.arrays import Floats, Ints
from engine_ext.staff.office import ReplayCase, Seat
from engine_ext.staff.timetables import Timetable

# Of a task: the teams that serve it, its hours otherwise, its delay with that delay's hours, and
# how many places further on its successors are.
_Plan = tuple[tuple[int, ...], Timetable | None, float, Timetable | None, tuple[int, ...]]


class ReplayRun(Struct, frozen=True):
    """One replay. The tasks of the case that arrived i-th are `bounds[i]` to `bounds[i + 1]`."""

    arrivals: Floats
    durations: Floats  # of each case, from the first moment that a log would show to the last
    bounds: Ints
    start: Floats
    end: Floats
    work: Floats
    seat: Ints  # a place in the seats; -1 for a task that did not queue


class QueueReplay:
    """Prepares seats and cases once, for any number of runs.

    >>> from engine_ext.staff import ReplayTask
    >>> kim = Seat("Kim", frozenset({"Check"}), hours=Timetable(np.array([0, 1e9]), np.ones(1)))
    >>> replay = QueueReplay([kim], [ReplayCase((ReplayTask("Check", work=10),))])
    >>> replay.run(arrivals=np.array([0.0, 4.0]), cases=np.array([0, 0])).durations.tolist()
    [10.0, 16.0]
    """

    def __init__(self, seats: Sequence[Seat], cases: Sequence[ReplayCase]) -> None:
        self.seats, self.cases = seats, cases
        teams = defaultdict(list)
        for place, seat in enumerate(seats):
            teams[seat.activities].append(place)
        self.teams: list[list[int]] = list(teams.values())  # seats with the same activities
        self._serving: dict[str, tuple[int, ...]] = {}
        for team, activities in enumerate(teams):
            for activity in activities:
                self._serving[activity] = (*self._serving.get(activity, ()), team)

        tasks = [task for case in cases for task in case.tasks]
        self._plans = [self._plan(case) for case in cases]
        self._sizes = np.array([len(case.tasks) for case in cases])
        self._firsts = self._sizes.cumsum() - self._sizes
        self._work = np.array([task.work for task in tasks], np.float64)
        self._predecessors = np.array([len(task.after) for task in tasks])
        self._shows_start = np.array([task.shows_start for task in tasks])
        self._shows_end = np.array([task.shows_end for task in tasks])
        self._shows_arrival = np.array([case.shows_arrival for case in cases])
        self._tail = np.array([case.tail for case in cases])

    def run(self, arrivals: Floats, cases: Ints, work_factor: float | Floats = 1.0) -> ReplayRun:
        """Starts empty. At each of the rising `arrivals` comes the case with that place in `cases`.

        `work_factor` scales all work, or with one factor for each arrival, that case's work.
        """
        sizes = self._sizes[cases]
        bounds = np.append(0, sizes.cumsum())
        rows = np.arange(bounds[-1]) + (self._firsts[cases] - bounds[:-1]).repeat(sizes)
        work = self._work[rows] * np.broadcast_to(work_factor, len(cases)).repeat(sizes)
        plans = list(chain.from_iterable(map(self._plans.__getitem__, cases.tolist())))
        start, end, seat = self._play(plans, work, self._predecessors[rows], arrivals.repeat(sizes))

        shown_end = np.where(self._shows_end[rows], end, np.nan)
        first = np.fmin.reduceat(np.where(self._shows_start[rows], start, shown_end), bounds[:-1])
        first = np.where(self._shows_arrival[cases], arrivals, first)
        durations = np.nan_to_num(np.fmax.reduceat(shown_end, bounds[:-1]) - first)
        return ReplayRun(arrivals, durations + self._tail[cases], bounds, start, end, work, seat)

    def work_and_hours(self, run: ReplayRun) -> Floats:
        """Of each seat: all the work that it got, and its hours while cases were arriving."""
        queued, window = run.seat >= 0, run.arrivals[[0, -1]]
        work = np.bincount(run.seat[queued], run.work[queued], len(self.seats))
        hours = [np.ptp(seat.hours.elapsed(window)) for seat in self.seats]
        return np.array([work * [seat.pace for seat in self.seats], hours])

    def _plan(self, case: ReplayCase) -> list[_Plan]:
        successors: list[list[int]] = [[] for _ in case.tasks]
        for place, task in enumerate(case.tasks):
            for earlier in task.after:
                successors[earlier].append(place - earlier)
        return [
            (
                self._serving.get(task.activity, ()) if task.queues else (),
                task.hours,
                task.delay,
                task.delay_hours if task.delay else None,
                tuple(onward),
            )
            for task, onward in zip(case.tasks, successors, strict=True)
        ]

    def _play(  # noqa: C901 - calls would double the time of this loop
        self, plans: list[_Plan], amounts: Floats, predecessors: Ints, arrivals: Floats
    ) -> tuple[Floats, Floats, Ints]:
        work, missing, ready = amounts.tolist(), predecessors.tolist(), arrivals.tolist()
        starts, ends, done_by = ready.copy(), ready.copy(), [-1] * len(plans)
        timetables = [seat.hours for seat in self.seats]
        paces = [seat.pace for seat in self.seats]
        shift_ends = [-inf] * len(self.seats)
        # For each team, a heap of (free from, seat).
        teams = [[(-inf, seat) for seat in team] for team in self.teams]
        # First tasks wait in a sorted list, so that the heap holds only the open cases' tasks.
        firsts = np.flatnonzero(predecessors == 0).tolist()
        coming = sorted(
            ((_enabled(plans[task], ready[task]), task) for task in firsts), reverse=True
        )
        enabled: list[tuple[float, int]] = []

        for _ in plans:
            if coming and (not enabled or coming[-1] < enabled[0]):
                now, task = coming.pop()
            else:
                now, task = heappop(enabled)
            serving, hours, _, _, successors = plans[task]
            if serving:
                soonest = inf
                for number in serving:
                    team = teams[number]
                    free, seat = team[0]
                    while now >= shift_ends[seat] or free >= shift_ends[seat]:
                        moment = free if free > now else now
                        opens, shift_ends[seat] = timetables[seat].shift(moment)
                        if opens > moment:
                            heapreplace(team, (opens, seat))
                            free, seat = team[0]
                    if free < soonest:
                        soonest, chosen, chosen_team = free, seat, team
                start = soonest if soonest > now else now
                amount = work[task] * paces[chosen]
                end = start + amount
                if end > shift_ends[chosen]:
                    end = timetables[chosen].after(start, amount)
                heapreplace(chosen_team, (end, chosen))
                done_by[task] = chosen
            elif hours:
                start = hours.shift(now)[0]
                end = hours.after(start, work[task])
            else:
                start, end = now, now + work[task]
            starts[task], ends[task] = start, end

            for step in successors:
                later = task + step
                if end > ready[later]:
                    ready[later] = end
                missing[later] -= 1
                if not missing[later]:
                    plan = plans[later]
                    moment = _enabled(plan, ready[later]) if plan[2] else ready[later]
                    heappush(enabled, (moment, later))
        return np.array(starts, float), np.array(ends, float), np.array(done_by, int)


def _enabled(plan: _Plan, ready: float) -> float:
    _, _, delay, hours, _ = plan
    return hours.after(ready, delay) if hours else ready + delay
