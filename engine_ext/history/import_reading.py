"""An import's first stage: the whole log, checked and packed, before anything is written."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec

from engine_ext.core import values
from engine_ext.core.clock import to_micros
from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event, Status, Trace
from engine_ext.core.text import check_name
from engine_ext.history.batches import batches
from engine_ext.history.case_names import key_for_import
from engine_ext.logs.names import fold
from engine_ext.runtime.event_log import to_row

MAX_CASES = 1_000_000  # they all appear in one transaction, which SQLite's writers wait for

Row = list[Any]  # of an event, without its case's id
ACTIVITY, TIME = 3, 7


class LoggedCase(msgspec.Struct, array_like=True, gc=False):
    """A case as the log has it."""

    key: str
    version: str | None
    status: Status
    is_stated: bool  # whether the log itself says if the case has ended
    started_at: int
    ended_at: int | None
    variables: str
    start: Row
    activities: list[Row]
    end: Row | None


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(LoggedCase).decode


class PackedLog:
    """Holds the cases as bytes, which take a fraction of the memory."""

    def __init__(
        self, process: str, version: str | None, ends: Collection[str], prefix: str, is_file: bool
    ) -> None:
        self._process, self._version, self._prefix = process, version, prefix
        self._ends, self._is_file = frozenset(map(fold, ends)), is_file
        self._cases: dict[str, tuple[int, int, bytes]] = {}  # start, activities and the case
        self.activities: set[str] = set()

    def __len__(self) -> int:
        return len(self._cases)

    def __getitem__(self, key: str) -> LoggedCase:
        return _decode(self._cases[key][2])

    def add(self, traces: Iterable[Trace]) -> None:
        for trace in traces:
            if not (events := trace.activities):
                continue
            try:
                case = self._prepare(trace, events)
            except InvalidInput as error:
                raise InvalidInput(f"Case {trace.case[:80]!r}: {error}") from None
            if case.key in self._cases:
                raise InvalidInput(f"The log has two cases with the key {case.key!r}.")
            if len(self._cases) == MAX_CASES:
                raise InvalidInput(f"An import takes up to {MAX_CASES:,} cases. Split the log.")
            self._cases[case.key] = case.started_at, len(events), _encode(case)

    def batches(self) -> Iterator[list[LoggedCase]]:
        """The oldest case first."""
        in_order = sorted(self._cases.values(), key=lambda packed: packed[0])
        for batch in batches(in_order, lambda packed: packed[1]):
            yield [_decode(case) for _, _, case in batch]

    def _prepare(self, trace: Trace, events: list[Event]) -> LoggedCase:
        key, version = self._prefix + key_for_import(trace), self._version or trace.version
        check_name("Its key", key)
        check_name("Its version", version)
        times = [event.time for event in events if event.time]
        if len(times) < len(events):
            raise InvalidInput("A history needs times, and it has none. It can be mined as a file.")

        def row(event: Event) -> Row:
            own = msgspec.structs.replace(event, case="0", process=self._process, version=version)
            fields = list(to_row(own)[1:])
            if "\0" in f"{own.activity}{own.participant}{own.branch}{own.element}":
                return [f.replace("\0", "\ufffd") if type(f) is str else f for f in fields]
            return fields

        names = {event.activity for event in events}
        self.activities |= names
        started, status, end = trace.started or times[0], trace.status, None
        ended: datetime | None = trace.ended or times[-1]
        if status == "cancelled":
            end = row(Event("", "Cancelled", ended, "cancel"))
        elif status == "completed" and (not self._ends or self._ends & set(map(fold, names))):
            end = row(Event("", "Completed", ended, "end"))
        else:
            status, ended = "running", None
        variables = dict(trace.attributes)
        for event in events:
            variables |= event.data
        return LoggedCase(
            key,
            version,
            status,
            not self._is_file or bool(trace.key or trace.version),  # as our own exports have
            to_micros(started),
            to_micros(ended),
            values.dumps(variables),
            row(Event("", "Started", started, "start", data=trace.attributes)),
            list(map(row, events)),
            end,
        )
