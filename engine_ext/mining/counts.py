"""All that the miner remembers of the events, and how a batch of events adds to it.

Everything is a sum, an extreme or a union, laid out by the events' own times. So the counts are
the same whichever way the cases are ordered, interleaved or cut into batches.
"""

import heapq
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import count
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import ACTIVITY_KINDS, Event
from engine_ext.mining.tally import Numbers, Tally, differs, distinct

MAX_ACTIVITIES = 2_000
MAX_PERIODS = 512  # history is cut into at most so many periods of equal length
RECENT_CASES = 500  # the finished cases that are kept whole
LONGEST_PATH = 500  # the activities kept of one case
DAY = 86_400_000  # times are milliseconds since 1970

START, END, CANCEL = range(3)  # activities are numbered after these
_CLOSINGS = {"end": END, "cancel": CANCEL}
MINED_KINDS = ACTIVITY_KINDS | set(_CLOSINGS)

# The parts of the tallies' keys, in bits.
TASK_BITS, PERIOD_BITS, PERSON_BITS, WORD_BITS = 12, 10, 32, 17
FIRST_DAY = -719_168  # just before the year 1, and divisible by 64

Path = tuple[int, ...]
OpenCase = tuple[int, int, Path]  # the last event's time, the number of events, the latest tasks
RecentCase = tuple[int, int, Path]  # the end, a checksum of the id that breaks ties, the tasks
_NEW_CASE: OpenCase = (0, 0, ())


class Numbering(dict[str | None, int]):
    """Gives each new name the next number."""

    def __init__(self, first: int, names: Iterable[str | None] = ()) -> None:
        super().__init__(zip(names, count(first)))
        self._first = first

    def __missing__(self, name: str | None) -> int:
        number = self[name] = self._first + len(self)
        return number


class _Steps(NamedTuple):
    """A batch's events, case by case, each beside what came before it in its case."""

    task: Numbers
    time: Numbers
    previous: Numbers
    previous_time: Numbers
    two_back: Numbers


class Counts:
    def __init__(self) -> None:
        self.tasks = Numbering(CANCEL + 1)
        self.people = Numbering(0, [None])
        # By source and target: count, waiting, work, a-b-a returns, first time, last time.
        self.edges = Tally(np.add, np.add, np.add, np.add, np.minimum, np.maximum)
        # By source, target and the period in which the source ran: count.
        self.timeline = Tally(np.add)
        self.periods: Numbers = np.empty(0, np.int64)  # those with events, as time >> coarseness
        self.coarseness = 0
        # By task, participant and run of 64 days: count, and a bit for each day worked.
        self.workdays = Tally(np.add, np.bitwise_or)
        self.recent: list[RecentCase] = []
        self.open: dict[str, OpenCase] = {}
        self.latest: int | None = None
        self.dated = False

    def add(self, events: Sequence[Event]) -> None:
        """Counts events of the mined kinds. Those of one case must be in their order."""
        task = self._number_tasks(events)
        time = self._times(events, task)
        work = _work(events, time)
        person = _numbers([self.people[event.participant] for event in events])
        keys = [event.case for event in events]
        order, begins, steps = self._steps(keys, task, time)

        counted = steps.task != CANCEL
        self._count_edges(_Steps(*(column[counted] for column in steps)), work[order][counted])
        done = task > CANCEL
        self._count_workdays(task[done], person[done], time[done])
        self._move_cases([keys[row] for row in order[begins].tolist()], begins, steps)

    def _number_tasks(self, events: Sequence[Event]) -> Numbers:
        tasks, known = self.tasks, len(self.tasks)
        numbers = [_CLOSINGS.get(event.kind) or tasks[event.activity] for event in events]
        if len(tasks) > MAX_ACTIVITIES:
            example = next(reversed(tasks))
            self.tasks = Numbering(CANCEL + 1, list(tasks)[:known])
            raise InvalidInput(
                f"There are more than {MAX_ACTIVITIES:,} different activities, such as "
                f"{example!r}. An activity should name a kind of step, without ids or values."
            )
        return _numbers(numbers)

    def _times(self, events: Sequence[Event], task: Numbers) -> Numbers:
        """An event without a time counts as a moment after all before it."""
        times = _milliseconds([event.time for event in events])
        undated = np.isnan(times)
        self.dated |= not undated.all()
        if undated.any():
            latest = np.nanmax(times, initial=self.latest or 0)
            times[undated] = latest + np.cumsum(task[undated] > CANCEL)
        return times.astype(np.int64)

    def _steps(
        self, keys: list[str], task: Numbers, time: Numbers
    ) -> tuple[Numbers, Numbers, _Steps]:
        """Sorts the batch by case. Also returns the order, and the first row of each case."""
        first_rows: dict[str, int] = {}
        group = _numbers(list(map(first_rows.setdefault, keys, count())))
        order = group.argsort(kind="stable")
        task, time, group = task[order], time[order], group[order]
        firsts = np.flatnonzero(differs(group))

        previous, previous_time = np.roll(task, 1), np.roll(time, 1)
        previous[firsts] = START
        previous[previous <= CANCEL] = START  # an id that is used again begins another case
        resumed = [key for key in first_rows if key in self.open]
        rows = group.searchsorted([first_rows[key] for key in resumed])
        tails = [self.open[key] for key in resumed]
        previous[rows] = [path[-1] for _, _, path in tails]
        previous_time[rows] = [last_time for last_time, _, _ in tails]

        two_back = np.roll(previous, 1)
        two_back[previous == START] = START
        two_back[rows] = [path[-2] if length > 1 else START for _, length, path in tails]
        previous_time = np.where(previous == START, time, previous_time)
        time = np.where(task <= CANCEL, previous_time, time)  # a case ends with its last task

        begins = previous == START
        begins[firsts] = True
        return order, np.flatnonzero(begins), _Steps(task, time, previous, previous_time, two_back)

    def _count_edges(self, steps: _Steps, work: Numbers) -> None:
        if not len(work):
            return
        edge = steps.previous << TASK_BITS | steps.task
        wait = np.maximum(steps.time - work - steps.previous_time, 0)
        returns = (steps.two_back == steps.task) & (steps.previous != steps.task)
        ones = np.ones_like(edge)
        self.edges.add(edge, ones, wait, work, returns, steps.time, steps.time)
        period = self._place(steps.previous_time)
        self.timeline.add(edge << PERIOD_BITS | period, ones)
        self.latest = int(self.edges.columns[-1].max())

    def _place(self, times: Numbers) -> Numbers:
        """The period of each time. Periods double in length until they are few enough."""
        periods = distinct(np.concatenate([self.periods, times >> self.coarseness]))
        doublings = 0
        while len(periods) > MAX_PERIODS:
            periods >>= 1
            periods = periods[differs(periods)]
            doublings += 1
        keys = self.timeline.columns[0]
        old = keys & (1 << PERIOD_BITS) - 1
        keys += periods.searchsorted(self.periods >> doublings)[old] - old
        self.periods = periods
        self.coarseness += doublings
        return periods.searchsorted(times >> self.coarseness)

    def _count_workdays(self, task: Numbers, person: Numbers, time: Numbers) -> None:
        day = time // DAY - FIRST_DAY
        key = (task << PERSON_BITS | person) << WORD_BITS | day >> 6
        self.workdays.add(key, np.ones_like(key), 1 << (day & 63))

    def _move_cases(self, cases: list[str], begins: Numbers, steps: _Steps) -> None:
        """Keeps the path of each case that is still open, or among the latest to finish."""
        lasts = np.append(begins[1:], len(steps.task)) - 1
        final, time, tasks = steps.task[lasts], steps.time[lasts], steps.task.tolist()
        resumed = steps.previous[begins] != START
        tails = {place: self.open.pop(cases[place]) for place in np.flatnonzero(resumed).tolist()}

        def spans(wanted: Numbers) -> Iterable[tuple[int, int, int, int]]:
            columns = (wanted, begins[wanted], lasts[wanted], time[wanted])
            return zip(*(column.tolist() for column in columns), strict=True)

        for place, begin, last, moment in spans(np.flatnonzero(final > CANCEL)):
            _, length, path = tails.get(place, _NEW_CASE)
            path += tuple(tasks[begin : last + 1])
            self.open[cases[place]] = (moment, length + last + 1 - begin, path[-LONGEST_PATH:])

        finished = np.flatnonzero(final == END)
        if len(finished) > RECENT_CASES:
            finished = finished[time[finished] >= np.sort(time[finished])[-RECENT_CASES]]
        for place, begin, last, moment in spans(finished):
            path = (tails.get(place, _NEW_CASE)[2] + tuple(tasks[begin:last]))[-LONGEST_PATH:]
            self.recent.append((moment, crc32(cases[place].encode(errors="replace")), path))
        self.recent = heapq.nlargest(RECENT_CASES, self.recent)


def _numbers(values: list[int]) -> Numbers:
    return np.fromiter(values, np.int64, len(values))


def _milliseconds(moments: list[datetime | None]) -> NDArray[np.float64]:
    seconds = [moment.timestamp() if moment else np.nan for moment in moments]
    return np.rint(np.fromiter(seconds, np.float64, len(seconds)) * 1000)


def _work(events: Sequence[Event], time: Numbers) -> Numbers:
    """How long each task was worked on; 0 where that is not known."""
    starts = [event.started for event in events]
    if not any(starts):
        return np.zeros_like(time)
    work: Numbers = np.fmax(time - _milliseconds(starts), 0).astype(np.int64)
    return work
