"""The incremental miner: events in, and a model out whenever it is asked for."""

import zlib
from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import islice

import msgspec
import numpy as np

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event, Trace
from engine_ext.mining.counts import CANCEL, MINED_KINDS, Counts, Numbering, OpenCase, RecentCase
from engine_ext.mining.discovery import Discovery
from engine_ext.mining.model import Thresholds
from engine_ext.mining.observations import Observations

FORMAT = 1
_BATCH = 30_000  # events; large enough to spread the cost of merging, small enough to hold


class _Header(msgspec.Struct):
    miner_format: int


class _State(_Header):
    tasks: list[str | None]
    people: list[str | None]
    tallies: tuple[bytes, bytes, bytes]
    periods: list[int]
    coarseness: int
    recent: list[RecentCase]
    open: dict[str, OpenCase]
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
        self._counts = Counts()
        self._pending: list[Event] = []
        self.sources: list[str] = []  # checksums of the files that were mined

    def update(self, events: Iterable[Event]) -> None:
        """Takes the events of interleaved cases, each case's in order. An "end" event closes it."""
        mined = (event for event in events if event.kind in MINED_KINDS)
        while True:
            self._pending += islice(mined, _BATCH - len(self._pending))
            if len(self._pending) < _BATCH:
                return
            self._flush()

    def add(self, traces: Iterable[Trace]) -> None:
        """Takes whole cases, in any order. Those that have not finished stay open."""
        self.update(event for trace in traces for event in _events(trace))

    def extend(self, traces: Iterable[Trace]) -> None:
        """Takes the cases of an export that later ones may continue or repeat. All stay open."""
        known = dict(self.open_cases)
        self.update(e for trace in traces for e in self._unseen(trace, known.get(trace.case)))

    def close(self, idle: timedelta = timedelta(0)) -> None:
        """Ends the open cases whose last event is at least so much older than the latest of all."""
        cases = self.open_cases
        limit = (self._counts.latest or 0) - idle // timedelta(milliseconds=1)
        quiet = [case for case, (time, _, _) in cases.items() if time <= limit]
        self.update(Event(case, "", None, "end") for case in quiet)

    @property
    def open_cases(self) -> dict[str, OpenCase]:
        """The live table, so that a caller may keep the cases elsewhere between batches."""
        self._flush()
        return self._counts.open

    def discover(self, thresholds: Thresholds | None = None) -> Discovery:
        """A snapshot, which later events do not change."""
        self._flush()
        return Discovery(Observations(self._counts), thresholds or Thresholds())

    def dump(self) -> bytes:
        self._flush()
        counts = self._counts
        state = _State(
            FORMAT,
            list(counts.tasks),
            list(counts.people),
            (counts.edges.dump(), counts.timeline.dump(), counts.workdays.dump()),
            counts.periods.tolist(),
            counts.coarseness,
            counts.recent,
            counts.open,
            counts.latest,
            counts.dated,
            self.sources,
        )
        return zlib.compress(msgspec.msgpack.encode(state), level=1)

    @classmethod
    def load(cls, saved: bytes) -> "Miner":
        try:
            raw = zlib.decompress(saved)
            if (found := msgspec.msgpack.decode(raw, type=_Header).miner_format) > FORMAT:
                raise InvalidInput(
                    f"The miner's state has format {found}, and this release reads up to "
                    f"{FORMAT}. Upgrade engine-ext."
                )
            state = msgspec.msgpack.decode(raw, type=_State)
        except (zlib.error, msgspec.DecodeError):
            raise InvalidInput("This is not a miner's saved state, or it is damaged.") from None
        miner = cls()
        counts = miner._counts
        counts.tasks = Numbering(CANCEL + 1, state.tasks)
        counts.people = Numbering(0, state.people)
        tallies = (counts.edges, counts.timeline, counts.workdays)
        for tally, columns in zip(tallies, state.tallies, strict=True):
            tally.load(columns)
        counts.periods, counts.coarseness = np.array(state.periods, np.int64), state.coarseness
        counts.recent, counts.open = state.recent, state.open
        counts.latest, counts.dated, miner.sources = state.latest, state.dated, state.sources
        return miner

    def _flush(self) -> None:
        batch, self._pending = self._pending, []
        if batch:
            self._counts.add(batch)

    def _unseen(self, trace: Trace, known: OpenCase | None) -> list[Event]:
        events = trace.activities
        if known is None or not events or events[0].time is None:
            return events
        last_time, length, path = known
        times = [round(event.time.timestamp() * 1000) for event in events if event.time]
        tasks = [self._counts.tasks.get(event.activity) for event in events]
        # The export may repeat the case from any event on, or stop before the last one known.
        for overlap in range(min(length, len(times)), 0, -1):
            shared = min(overlap, len(path))
            same = tuple(tasks[overlap - shared : overlap]) == path[-shared:]
            if (
                same
                and times[overlap - 1] == last_time
                and (overlap == length or times[0] < last_time)
            ):
                return events[overlap:]
        if times[0] < last_time:
            raise InvalidInput(
                f"The case {trace.case!r} has events from before those already mined. Mine the "
                "files from the oldest on, and give different cases different ids."
            )
        return events


def _events(trace: Trace) -> Iterator[Event]:
    yield from trace.activities
    if trace.status in ("completed", "cancelled"):
        ended = None if trace.events else trace.started
        yield Event(trace.case, "", ended, "end" if trace.status == "completed" else "cancel")
