"""A replay in which some tasks jump the queue.

The staff model's replay knows a task's turn when it joins the queue, which makes it quick. Here a
later task may overtake, so the choice is made only when someone is free.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from heapq import heappop, heappush
from math import inf

import numpy as np

from engine_ext.staff import ReplayCase, Seat
from engine_ext.staff.arrays import Floats

_EXPEDITED, _USUAL = range(2)


class ExpeditedReplay:
    """Tasks are numbered through all the cases. `jumps` has the seconds in line until one jumps.

    >>> from engine_ext.staff import ReplayTask, Timetable
    >>> kim = Seat("Kim", frozenset({"Check"}), Timetable(np.array([0, 1e9]), np.ones(1)))
    >>> cases = 3 * [ReplayCase((ReplayTask("Check", work=10),))]
    >>> ExpeditedReplay([kim], cases, jumps={2: 5}).ends(np.array([0.0, 1, 2])).tolist()
    [10.0, 30.0, 20.0]
    """

    def __init__(
        self, seats: Sequence[Seat], cases: Sequence[ReplayCase], jumps: Mapping[int, float]
    ) -> None:
        self._seats, self._jumps = seats, jumps
        self._served = frozenset[str]().union(*(seat.activities for seat in seats))
        self._tasks = [task for case in cases for task in case.tasks]
        self._sizes = [len(case.tasks) for case in cases]
        self._missing = [len(task.after) for task in self._tasks]
        self._successors: dict[int, list[int]] = defaultdict(list)
        first = 0
        for case in cases:
            for number, task in enumerate(case.tasks, first):
                for earlier in task.after:
                    self._successors[first + earlier].append(number)
            first += len(case.tasks)
        self._agenda: list[tuple[float, int, int, Callable[[int, float], None]]] = []
        self._lines: dict[str, list[tuple[int, float, int]]] = defaultdict(list)
        self._joined: dict[int, float] = {}  # when each task that is in line came
        self._idle = dict.fromkeys(range(len(seats)), -inf)  # longest first; when each wakes
        self._ends = np.zeros(len(self._tasks))
        self._planned = 0

    def ends(self, arrivals: Floats) -> Floats:
        """When the last task of each case ends. It can be asked once."""
        for task, arrival in enumerate(arrivals.repeat(self._sizes).tolist()):
            if not self._missing[task]:
                self._open(task, arrival)
        while self._agenda:
            now, _, subject, action = heappop(self._agenda)
            action(subject, now)
            if self._joined and not (self._agenda and self._agenda[0][0] == now):
                self._hand_out(now)
        return np.maximum.reduceat(self._ends, np.cumsum([0, *self._sizes[:-1]]))

    def _at(self, moment: float, action: Callable[[int, float], None], subject: int) -> None:
        self._planned += 1
        heappush(self._agenda, (moment, self._planned, subject, action))

    def _open(self, task: int, now: float) -> None:
        delay, hours = self._tasks[task].delay, self._tasks[task].delay_hours
        self._at(hours.after(now, delay) if hours and delay else now + delay, self._join, task)

    def _join(self, task: int, now: float) -> None:
        own = self._tasks[task]
        if own.queues and own.activity in self._served:
            self._joined[task] = now
            heappush(self._lines[own.activity], (_USUAL, now, task))
            if task in self._jumps:
                self._at(now + self._jumps[task], self._jump, task)
        else:
            end = (
                own.hours.after(own.hours.shift(now)[0], own.work) if own.hours else now + own.work
            )
            self._at(end, self._finish, task)

    def _jump(self, task: int, now: float) -> None:
        if task in self._joined:
            heappush(
                self._lines[self._tasks[task].activity], (_EXPEDITED, self._joined[task], task)
            )

    def _finish(self, task: int, now: float) -> None:
        self._ends[task] = now
        for later in self._successors[task]:
            self._missing[later] -= 1
            if not self._missing[later]:
                self._open(later, now)

    def _free(self, place: int, now: float) -> None:
        self._idle[place] = now

    def _hand_out(self, now: float) -> None:
        for place, wakes in list(self._idle.items()):
            seat = self._seats[place]
            if wakes > now or (task := self._first_in_line(seat)) is None:
                continue
            if (opens := seat.hours.shift(now)[0]) > now:
                self._idle[place] = opens
                self._at(opens, self._free, place)
                continue
            del self._idle[place], self._joined[task]
            end = seat.hours.after(now, self._tasks[task].work * seat.pace)
            self._at(end, self._finish, task)
            self._at(end, self._free, place)

    def _first_in_line(self, seat: Seat) -> int | None:
        lines = [self._lines[activity] for activity in seat.activities]
        for line in lines:
            while line and line[0][2] not in self._joined:
                heappop(line)
        return min((line[0] for line in lines if line), default=(0, 0, None))[2]
