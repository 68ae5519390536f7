"""All that the miner remembers of the events, and how a batch of events adds to it.

Everything is a sum, an extreme or a union, laid out by the events' own times. So the counts are
the same whichever way the cases are ordered, interleaved or cut into batches.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine_ext.mining.count_table import CountTable, Numbers, differs, distinct
from engine_ext.mining.intake import CANCEL, END, START

MAX_PERIODS = 512  # history is cut into at most so many periods of equal length
RECENT_CASES = 500  # the finished cases that are kept whole
LONGEST_PATH = 500  # the activities kept of one case
DAY = 86_400_000  # times are milliseconds since 1970

# The parts of the count tables' keys, in bits.
TASK_BITS, PERIOD_BITS, PERSON_BITS, WORD_BITS = 12, 10, 32, 17
FIRST_DAY = -719_168  # just before the year 1, and divisible by 64

RecentCase = tuple[int, int, tuple[int, ...]]  # the end, a number that breaks ties, the tasks


class _Steps(NamedTuple):
    """Events, each beside what came before it in its case."""

    task: Numbers
    time: Numbers
    previous: Numbers
    previous_time: Numbers
    two_back: Numbers


class Counts:
    def __init__(self) -> None:
        # By source and target: count, waiting, work, a-b-a returns, first time, last time.
        self.edges = CountTable(np.add, np.add, np.add, np.add, np.minimum, np.maximum)
        # By source, target and the period in which the source ran: count.
        self.timeline = CountTable(np.add)
        self.periods: Numbers = np.empty(0, np.int64)  # those with events, as time >> coarseness
        self.coarseness = 0
        # By task, participant and run of 64 days: count, and a bit for each day worked.
        self.workdays = CountTable(np.add, np.bitwise_or)
        self.recent: list[RecentCase] = []
        self.open: Numbers = np.empty((3, 0), np.int64)  # case, task and time of their events
        self.latest: int | None = None
        self.dated = False

    def add(self, rows: NDArray[np.void], weight: int = 1) -> None:
        """Counts the intake's rows. Weight -1 undoes that, and 0 only continues their cases."""
        case, task, person = rows["case"], rows["task"], rows["person"]
        time = self._times(rows["time"], task)
        work = np.fmax(time - np.rint(rows["start"] * 1000), 0).astype(np.int64)
        if not weight:
            self.open = np.hstack([self.open, [case, task, time]])
            return
        done = task > CANCEL
        self._count_workdays(task[done], person[done], time[done], weight)

        earlier = self._resume(case)
        events = np.hstack([earlier, [case, task, time]])
        order = events[0].argsort(kind="stable")
        events = events.take(order, axis=1)
        begins = differs(events[0])
        steps = _steps(events[1], events[2], begins)
        row = order - earlier.shape[1]
        fresh = np.flatnonzero((row >= 0) & (steps.task != CANCEL))
        self._count_edges(_Steps(*(column[fresh] for column in steps)), work[row[fresh]], weight)

        firsts = np.flatnonzero(begins)
        lasts = np.append(firsts[1:], len(begins)) - 1
        last = np.repeat(lasts, lasts - firsts + 1)
        kept = (steps.task[last] > CANCEL) & (last - np.arange(len(last)) < LONGEST_PATH)
        self.open = np.hstack([self.open, events.compress(kept, axis=1)])
        self._keep_recent(steps, person[row[lasts]], firsts, lasts, weight)

    def _times(self, seconds: NDArray[np.float64], task: Numbers) -> Numbers:
        """An event without a time counts as a moment after all before it."""
        times = np.rint(seconds * 1000)
        undated = np.isnan(times)
        self.dated |= not undated.all()
        latest = np.nanmax(times, initial=self.latest or 0)
        times[undated] = latest + np.cumsum(task[undated] > CANCEL)
        return times.astype(np.int64)

    def _resume(self, cases: Numbers) -> Numbers:
        """Takes out the earlier events of these cases."""
        cases = distinct(cases)
        resumed = cases.take(cases.searchsorted(self.open[0]), mode="clip") == self.open[0]
        earlier = self.open.compress(resumed, axis=1)
        self.open = self.open.compress(~resumed, axis=1)
        return earlier

    def _count_edges(self, steps: _Steps, work: Numbers, weight: int) -> None:
        if not len(work):
            return
        edge = steps.previous << TASK_BITS | steps.task
        wait = np.maximum(steps.time - work - steps.previous_time, 0)
        returns = (steps.two_back == steps.task) & (steps.previous != steps.task)
        ones = np.full_like(edge, weight)
        self.edges.add(edge, ones, wait * ones, work * ones, returns * ones, steps.time, steps.time)
        period = self._place(steps.previous_time)
        self.timeline.add(edge << PERIOD_BITS | period, ones)
        latest = int(steps.time.max())
        self.latest = latest if self.latest is None else max(self.latest, latest)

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

    def _count_workdays(self, task: Numbers, person: Numbers, time: Numbers, weight: int) -> None:
        day = time // DAY - FIRST_DAY
        key = (task << PERSON_BITS | person) << WORD_BITS | day >> 6
        self.workdays.add(key, np.full_like(key, weight), 1 << (day & 63))

    def _keep_recent(
        self, steps: _Steps, ties: Numbers, firsts: Numbers, lasts: Numbers, weight: int
    ) -> None:
        ends = steps.time[lasts]
        finished = np.flatnonzero(steps.task[lasts] == END)
        known = np.append(ends[finished], [end for end, _, _ in self.recent])
        if len(known) > RECENT_CASES and weight > 0:
            finished = finished[ends[finished] >= np.sort(known)[-RECENT_CASES]]
        columns = np.stack([ends, ties, np.maximum(firsts, lasts - LONGEST_PATH), lasts])
        cases = [
            (end, tie, tuple(steps.task[first:last].tolist()))
            for end, tie, first, last in columns[:, finished].T.tolist()
        ]
        if weight > 0:
            self.recent = sorted(self.recent + cases, reverse=True)[:RECENT_CASES]
        else:
            self.recent = list((Counter(self.recent) - Counter(cases)).elements())


def _steps(task: Numbers, time: Numbers, begins: NDArray[np.bool_]) -> _Steps:
    previous = np.where(begins, START, np.roll(task, 1))
    previous_time = np.where(begins, time, np.roll(time, 1))
    two_back = np.where(begins, START, np.roll(previous, 1))
    return _Steps(
        task, np.where(task == END, previous_time, time), previous, previous_time, two_back
    )
