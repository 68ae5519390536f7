"""The incremental miner: events in, and a model out whenever it is asked for."""

import zlib
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from itertools import chain

import msgspec
import numpy as np

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event, Kind, Trace
from engine_ext.mining.count_table import from_bytes, to_bytes
from engine_ext.mining.counts import Counts, RecentCase
from engine_ext.mining.discovery import Discovery
from engine_ext.mining.intake import Intake, People, TaskNumbers
from engine_ext.mining.model import AUTOMATIC, Thresholds
from engine_ext.mining.observations import Observations

FORMAT = 1
_BATCH = 30_000  # events; large enough to spread the cost of merging, small enough to hold

_Path = list[tuple[int, int]]  # the times and tasks of an open case


class _FormatTag(msgspec.Struct):
    miner_format: int


class _State(_FormatTag):
    tasks: dict[str, int]
    people: list[str | None]
    cases: dict[str, int]
    open: bytes
    edges: bytes
    timeline: bytes
    workdays: bytes
    periods: list[int]
    coarseness: int
    recent: list[RecentCase]
    latest: int | None
    dated: bool
    sources: list[str]


class Miner:
    """Its memory follows the activities, the participants and the open cases.

    >>> miner = Miner()
    >>> miner.update(Event("1", name, None) for name in ["Apply", "Decide"])
    >>> miner.discover().follows
    {('Apply', 'Decide'): 1}
    """

    def __init__(self) -> None:
        self._intake = Intake(TaskNumbers(), People(), {})
        self._counts = Counts()
        self.sources: list[str] = []  # checksums of the files that were mined

    def update(self, events: Iterable[Event]) -> None:
        """Takes the events of interleaved cases, each case's in order. An "end" event closes it."""
        events = iter(events)
        # Each batch passes over the open cases once, so it grows with them.
        while self._intake.take(events, max(_BATCH, self._counts.open.shape[1] // 4)):
            self._flush()

    def add(self, traces: Iterable[Trace]) -> None:
        """Takes whole cases, in any order. Those that have not finished stay open."""
        self.update(chain.from_iterable(map(_events, traces)))

    def extend(self, traces: Iterable[Trace]) -> None:
        """Takes the cases of an export that later ones may continue or repeat. All stay open."""
        known = self._paths()
        self.update(e for trace in traces for e in self._unseen(trace, known.get(trace.case)))

    def close(self, idle: timedelta = timedelta(0), *, ends: Iterable[str] = ()) -> None:
        """Ends the open cases whose last event is at least so much older than the latest of all.

        If `ends` names activities, only the cases that have reached one of them end.
        """
        paths = self._paths()
        limit = (self._counts.latest or 0) - idle // timedelta(milliseconds=1)
        last_tasks = {self._intake.tasks.get(name) for name in ends}
        self.update(
            Event(case, "", None, "end")
            for case, path in paths.items()
            if path[-1][0] <= limit and (not last_tasks or any(t in last_tasks for _, t in path))
        )

    def resume(self, events: Iterable[Event]) -> None:
        """Opens cases again from their earlier events, which are not counted a second time."""
        self._weigh(events, 0)

    def take_back(self, events: Iterable[Event]) -> None:
        """Undoes the counting of whole cases, such as one whose events came in the wrong order."""
        self._weigh(events, -1)

    @property
    def activities(self) -> list[str]:
        return list(self._intake.tasks)

    @property
    def open_cases(self) -> int:
        return len(self._intake.cases)

    def discover(
        self, thresholds: Thresholds | None = None, labels: Mapping[str, str] | None = None
    ) -> Discovery:
        """A snapshot, which later events do not change. Without thresholds, it chooses them.

        `labels` gives some activities another name, which no other activity may have.
        """
        self._flush()
        names = [(labels or {}).get(name, name) for name in self.activities]
        seen = Observations(self._counts, names, list(self._intake.people))
        return Discovery(seen, thresholds or AUTOMATIC)

    def dump(self) -> bytes:
        self._flush()
        counts, intake = self._counts, self._intake
        state = _State(
            miner_format=FORMAT,
            tasks=dict(intake.tasks),
            people=list(intake.people),
            cases=intake.cases,
            open=to_bytes(counts.open),
            edges=to_bytes(counts.edges.columns),
            timeline=to_bytes(counts.timeline.columns),
            workdays=to_bytes(counts.workdays.columns),
            periods=counts.periods.tolist(),
            coarseness=counts.coarseness,
            recent=counts.recent,
            latest=counts.latest,
            dated=counts.dated,
            sources=self.sources,
        )
        return zlib.compress(msgspec.msgpack.encode(state), level=1)

    @classmethod
    def load(cls, saved: bytes) -> "Miner":
        state, miner = _decode(saved), cls()
        people = People((name, number) for number, name in enumerate(state.people))
        miner._intake = Intake(TaskNumbers(state.tasks), people, state.cases)
        miner.sources = state.sources
        counts = miner._counts
        counts.open = from_bytes(state.open, like=counts.open)
        counts.edges.columns = from_bytes(state.edges, like=counts.edges.columns)
        counts.timeline.columns = from_bytes(state.timeline, like=counts.timeline.columns)
        counts.workdays.columns = from_bytes(state.workdays, like=counts.workdays.columns)
        counts.periods, counts.coarseness = np.array(state.periods, np.int64), state.coarseness
        counts.recent, counts.latest, counts.dated = state.recent, state.latest, state.dated
        return miner

    def _flush(self, weight: int = 1) -> None:
        if (rows := self._intake.drain()).size:
            self._counts.add(rows, weight)

    def _weigh(self, events: Iterable[Event], weight: int) -> None:
        self._flush()
        events = iter(events)
        while self._intake.take(events, _BATCH):
            self._flush(weight)
        self._flush(weight)

    def _paths(self) -> dict[str, _Path]:
        self._flush()
        paths = defaultdict(list)
        for case, task, time in zip(*self._counts.open.tolist(), strict=True):
            paths[case].append((time, task))
        return {case: paths[number] for case, number in self._intake.cases.items()}

    def _unseen(self, trace: Trace, known: _Path | None) -> list[Event]:
        events = trace.activities
        if not known or not events or events[0].time is None:
            return events
        number = self._intake.tasks.get
        path = [(round(e.time.timestamp() * 1000), number(e.activity)) for e in events if e.time]
        times, last_time = [time for time, _ in path], known[-1][0]
        # An export repeats a case from its beginning, or from where an overlap of dates begins.
        for overlap in range(bisect_right(times, last_time), bisect_left(times, last_time), -1):
            shared = min(overlap, len(known))
            if path[overlap - shared : overlap] == known[-shared:]:
                return events[overlap:]
        if times[0] >= last_time:
            return events
        if set(path) <= set(known):
            return []
        raise InvalidInput(
            f"The case {trace.case!r} has new events from before those already mined. Mine the "
            "files from the oldest on, and give different cases different ids."
        )


def _events(trace: Trace) -> Iterator[Event]:
    yield from trace.events
    if trace.status in ("completed", "cancelled"):
        closing: Kind = "end" if trace.status == "completed" else "cancel"
        yield Event(trace.case, "", trace.started, closing)


def _decode(saved: bytes) -> _State:
    try:
        raw = zlib.decompress(saved)
        if (found := msgspec.msgpack.decode(raw, type=_FormatTag).miner_format) > FORMAT:
            raise InvalidInput(
                f"The miner's state has format {found}, and this release reads up to {FORMAT}. "
                "Upgrade engine-ext."
            )
        return msgspec.msgpack.decode(raw, type=_State)
    except (zlib.error, msgspec.DecodeError):
        raise InvalidInput("This is not a miner's saved state, or it is damaged.") from None
