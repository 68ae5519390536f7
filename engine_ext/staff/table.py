"""A log as columns, with one row for each task that was done."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cached_property
from itertools import count
from math import nan

import numpy as np

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import ACTIVITY_KINDS, Event, Trace
from engine_ext.logs.columns import plain
from engine_ext.staff.arrays import Flags, Floats, Ints, groups, share
from engine_ext.staff.precedence import PartialOrder, partial_orders
from engine_ext.staff.timetables import DAY

MAX_ACTIVITIES = 2000
MAX_YEARS = 100
NOBODY = -1

_HANDOVER = 300  # seconds from one task of a queue to the next
_ENABLED_COLUMNS = frozenset(
    {"enabled", "enabledat", "enabledtime", "enabledtimestamp", "enabletime", "enabletimestamp"}
)


class TaskTable:
    """Rows go case by case, and within a case by completion. Times are seconds since 1970.

    case, activity, person  Places in `traces`, `activities` and `people`.
    step        A number for the activity on its parallel branch.
    start, end  Of the work. Where `has_start` is false, `start` is the end.
    source      The row of the last task that this one had to wait for; -1 for none.
    ready       The end of that task, or else the beginning of the case.
    enabled     When the log says that the task became possible, or else `ready`.

    `bounds`, `orders`, `began`, `ended`, `finished` and `open` have one entry for each case.
    """

    def __init__(self, traces: Iterable[Trace]) -> None:
        cases = [(trace, events) for trace in traces if (events := trace.activities)]
        if not cases:
            raise InvalidInput("The log has no events.")
        self.traces = [trace for trace, _ in cases]
        self.bounds: Ints = np.cumsum([0, *(len(events) for _, events in cases)])
        self.case: Ints = np.repeat(np.arange(len(cases)), np.diff(self.bounds))
        events = [event for _, events in cases for event in events]
        ends = _seconds(event.time for event in events)
        self._check_times(ends)
        rows = np.lexsort((ends, self.case))
        self.events = events = [events[row] for row in rows.tolist()]
        self.end: Floats = ends[rows]

        self.activities, self.activity = _numbered(event.activity for event in events)
        if len(self.activities) > MAX_ACTIVITIES:
            raise InvalidInput(
                f"The log has {len(self.activities):,} different activities, and the limit is "
                f"{MAX_ACTIVITIES:,}. Is the right column chosen as the activity?"
            )
        self.people, self.person = _numbered(event.participant for event in events)
        _, branch = _numbered(event.branch for event in events)
        self.step: Ints = np.unique_inverse(branch * MAX_ACTIVITIES + self.activity).inverse_indices

        self.has_start, self.start = self._starts()
        recorded = np.minimum(_enabled_times(events), self.start)
        self.has_enabled: Flags = ~np.isnan(recorded)
        self._time_cases(recorded)
        begin = np.fmin(recorded, self.start)
        if self.has_enabled.any() and (awaited := dict(_awaited_since(self.traces))):
            begin = np.fmin(begin, _seconds(awaited.get(id(event)) for event in events))
        self.orders: list[PartialOrder] = partial_orders(
            self.bounds, self.step, self.person, begin, self.end
        )
        latest = np.array([max(after, default=-1) for order in self.orders for after in order])
        self.source: Ints = np.where(latest < 0, -1, latest + self.bounds[self.case])
        self.ready: Floats = np.where(latest < 0, self.began[self.case], self.end[self.source])
        self.enabled: Floats = np.fmax(recorded, self.ready)

    def __len__(self) -> int:
        return len(self.events)

    @property
    def durations(self) -> Floats:
        """Of each case, from its first recorded moment to its last."""
        return self.ended - self.began

    @cached_property
    def opens_case(self) -> Flags:
        """Whether the log begins a case with this task, and so hides how long it had waited."""
        is_first: Flags = (self.source < 0) & (self.start == self.ready)
        return is_first & (not self.records_arrivals)

    @cached_property
    def openings_follow_on(self) -> bool:
        """Unless the log shows that people seldom begin a case straight after their last task."""
        follows_on = ~self.has_start
        for _, rows in groups(self.person):
            rows = rows[self.start[rows].argsort()]
            follows_on[rows[1:]] |= self.start[rows[1:]] - self.end[rows[:-1]] < _HANDOVER
        return not self.opens_case.any() or share(follows_on[self.opens_case]) > 0.1

    @cached_property
    def edge(self) -> Ints:
        """A number for the pair of the source's activity and the row's own."""
        sources: Ints = np.where(self.source < 0, MAX_ACTIVITIES, self.activity[self.source])
        return sources * MAX_ACTIVITIES + self.activity

    def _starts(self) -> tuple[Flags, Floats]:
        """An activity whose starts all but equal its ends has none."""
        starts = np.minimum(_seconds(event.started for event in self.events), self.end)
        given = ~np.isnan(starts)
        lasting = np.bincount(self.activity, starts < self.end)
        shows_work = lasting > 0.05 * np.bincount(self.activity, given)
        return given & shows_work[self.activity], np.fmin(starts, self.end)

    def _time_cases(self, enabled: Floats) -> None:
        firsts = self.bounds[:-1]
        first_start = np.minimum.reduceat(self.start, firsts)
        first_enabled = np.fmin.reduceat(enabled, firsts)
        given = np.fmin(_seconds(trace.started for trace in self.traces), first_enabled)
        self.began: Floats = np.fmin(given, first_start)
        last_end = self.end[self.bounds[1:] - 1]
        self.ended: Floats = np.fmax(_seconds(trace.ended for trace in self.traces), last_end)
        self.finished: Flags = np.array([trace.status == "completed" for trace in self.traces])
        self.open: Flags = np.array([t.status in ("running", "suspended") for t in self.traces])
        self.records_arrivals = share((self.began < first_start) | (first_enabled == given)) > 0.05
        earliest, latest = self.began.argmin(), self.ended.argmax()
        if self.ended[latest] - self.began[earliest] > MAX_YEARS * 365 * DAY:
            raise InvalidInput(
                f"Over {MAX_YEARS} years lie between the cases {self.traces[earliest].case!r} and "
                f"{self.traces[latest].case!r}. Does one of them hold a placeholder for a date?"
            )

    def _check_times(self, ends: Floats) -> None:
        missing = np.isnan(ends)
        if missing.all():
            raise InvalidInput(
                "The log has no timestamps, so it cannot show where time goes. "
                "If it has a column of times, choose that as the timestamp."
            )
        if missing.any():
            case = self.traces[self.case[missing.argmax()]].case
            raise InvalidInput(f"The case {case!r} has an event without a time.")


def is_enabled_column(name: str) -> bool:
    return plain(name) in _ENABLED_COLUMNS


def _enabled_times(events: Sequence[Event]) -> Floats:
    """When each task became possible, if the engine noted it or the log has a column for it."""
    names: set[str] = set().union(*(event.data for event in events))
    column = min(filter(is_enabled_column, names), default="")
    values = (event.enabled or event.data.get(column) for event in events)
    return _seconds(value if isinstance(value, datetime) else None for value in values)


def _awaited_since(traces: Iterable[Trace]) -> Iterator[tuple[int, datetime]]:
    """For a task behind a message or a timer: its event's `id`, and when that wait began.

    What other branches did meanwhile, such as sending a reminder, did not hold the task up.
    """
    for trace in traces:
        waits: dict[str | None, tuple[datetime, datetime]] = {}  # by branch: from and to
        for event in trace.events:
            if event.time is None:
                continue
            since, until = waits.get(event.branch, (None, None))
            follows = since is not None and event.enabled == until
            if event.kind in ACTIVITY_KINDS:
                if since and follows and since != until:
                    yield id(event), since
                waits[event.branch] = event.time, event.time
            elif event.kind == "event" and since and follows:
                waits[event.branch] = since, event.time


def _seconds(moments: Iterable[datetime | None]) -> Floats:
    return np.array([moment.timestamp() if moment else nan for moment in moments])


def _numbered(names: Iterable[str | None]) -> tuple[list[str], Ints]:
    """The different names in order of appearance, and each one's place among them."""
    places: dict[str, int] = defaultdict(count().__next__)
    numbers = np.array([places[name] if name else NOBODY for name in names])
    return list(places), numbers
