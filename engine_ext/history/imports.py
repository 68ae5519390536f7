"""Makes an event log the history of a process."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from engine_ext.core import values
from engine_ext.core.clock import from_micros, to_micros
from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.core.events import Event, Trace
from engine_ext.core.text import check_name
from engine_ext.db import Database, placeholders
from engine_ext.history.log import History
from engine_ext.logs import LogOptions, read_log
from engine_ext.runtime.event_log import from_row, to_row
from engine_ext.runtime.external_cases import Ending, ExternalCases
from engine_ext.runtime.processes import Processes
from engine_ext.work.audit import Audit

_CASES_PER_WRITE = 500
_READING_SHARE = 0.6
_VARIABLES = "SELECT variables FROM cases WHERE id = ?"


class Imported(msgspec.Struct):
    process: str
    cases: int = 0  # new ones
    events: int = 0  # new activities, of new and extended cases
    extended: int = 0  # known cases that went on or ended
    unchanged: int = 0


class _Case(msgspec.Struct, array_like=True, gc=False):
    """A case as the database will hold it. Its rows lack the case's id."""

    key: str
    version: str | None
    status: str
    started_at: int
    ended_at: int | None
    variables: str
    start: list[Any]
    activities: list[list[Any]]
    end: list[Any] | None

    def rows(self) -> Iterator[list[Any]]:
        yield self.start
        yield from self.activities
        if self.end:
            yield self.end


@dataclass
class Imports:
    _db: Database
    _processes: Processes
    _log: History
    _external: ExternalCases
    _audit: Audit

    def add(
        self,
        process: str,
        log: str | os.PathLike[str] | Iterable[Trace],
        options: LogOptions | None = None,
        *,
        version: str | None = None,
        end_activities: Iterable[str] | None = None,
        key_prefix: str = "",
        by: str | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Imported:
        """Adds what the process lacks of a log file, or of traces: all of it or nothing.

        A case is known by its id in the log. It counts as completed, unless there are
        `end_activities` (by default those of the options or the process) and it reached none.
        No hook runs, as all of this lies in the past.
        """
        check_name("A process id", process)
        check_name("A version", version)
        report = progress or (lambda share: None)
        if isinstance(log, str | os.PathLike):
            log = read_log(log, options, progress=lambda share: report(share * _READING_SHARE))
        if end_activities is None and options and options.end:
            end_activities = options.end
        ends = self._end_activities(process, end_activities)
        # Read everything first: a fault then costs nothing, and the write lock is held briefly.
        packed = _pack(log, process, version, ends, key_prefix)
        if end_activities and packed and not any(ended for _, ended, _ in packed):
            raise InvalidInput(f"No case in the log reaches {' or '.join(sorted(ends))}.")
        decode = msgspec.msgpack.Decoder(_Case).decode
        result = Imported(process)
        with self._db.transaction():
            self._external.lock(process)
            self._processes.ensure(process)
            for first in range(0, len(packed), _CASES_PER_WRITE):
                batch = packed[first : first + _CASES_PER_WRITE]
                self._write([decode(case) for _, _, case in batch], ends, result)
                report(_READING_SHARE + (1 - _READING_SHARE) * (first + len(batch)) / len(packed))
            if result.cases or result.extended:
                self._audit.record("log imported", by=by, **msgspec.structs.asdict(result))
        return result

    def _end_activities(self, process: str, given: Iterable[str] | None) -> frozenset[str]:
        if given is not None:
            return frozenset([given] if isinstance(given, str) else given)
        is_known = self._processes.exists(process)
        return frozenset((self._external.ending(process) if is_known else Ending()).activities)

    def _write(self, cases: list[_Case], ends: frozenset[str], result: Imported) -> None:
        by_key = {case.key: case for case in cases}
        for key in self._exported_from_here(result.process, by_key):
            del by_key[key]
            result.unchanged += 1
        if not by_key:
            return
        origins: dict[int, str] = dict(
            self._db.rows(
                f"""SELECT id, origin FROM cases WHERE key IN ({placeholders(by_key)})
                    AND process = ? AND key_use = 0 FOR UPDATE""",
                [*by_key, result.process],
            )
        )
        for stored in self._log.traces_of(list(origins)):
            case, origin = by_key.pop(str(stored.key)), origins[int(stored.case)]
            if origin == "engine":
                if to_micros(stored.started) != case.started_at:
                    raise _another_case(case.key, result.process)
                result.unchanged += 1
            else:
                if origin == "posted" and not ends:  # its own system says when it ends
                    case.status, case.ended_at, case.end = "running", None, None
                resumes = origin == "import" and self._was_cut_short(stored, case, ends)
                self._extend(stored, case, resumes, result)
        if by_key:
            self._insert(list(by_key.values()), result)

    def _exported_from_here(self, process: str, by_key: dict[str, _Case]) -> list[str]:
        ids = [int(key[1:]) for key in by_key if key[0] == "#" and _is_case_id(key[1:])]
        if not ids:
            return []
        sql = f"SELECT id, started_at FROM cases WHERE id IN ({placeholders(ids)}) AND process = ?"
        found = self._db.rows(sql, [*ids, process])
        return [f"#{number}" for number, at in found if by_key[f"#{number}"].started_at == at]

    def _insert(self, cases: list[_Case], result: Imported) -> None:
        params: list[Any] = []
        for case in cases:
            params += result.process, case.version, case.key, case.status, len(case.activities)
            params += case.started_at, case.ended_at, case.variables
        each = "('import', ?, ?, ?, ?, ?, ?, ?, ?)"
        ids: dict[str, int] = dict(
            self._db.rows(
                f"""INSERT INTO cases (origin, process, version, key, status, activity_count,
                                       started_at, ended_at, variables)
                    VALUES {", ".join([each] * len(cases))}
                    ON CONFLICT DO NOTHING RETURNING key, id""",
                params,
            )
        )
        if len(ids) < len(cases):
            raise Conflict("One of the log's cases was posted during the import. Import it again.")
        self._log.append([(ids[case.key], *row) for case in cases for row in case.rows()])
        self._external.heard_of(result.process, [ids[case.key] for case in cases if not case.end])
        result.cases += len(cases)
        result.events += sum(len(case.activities) for case in cases)

    def _was_cut_short(self, stored: Trace, case: _Case, ends: frozenset[str]) -> bool:
        """Whether it counts as completed only because an earlier import knew no end activities."""
        if case.end or not ends or stored.status != "completed":
            return False
        last = stored.activities[-1]
        return (
            stored.ended == last.time == from_row(0, (stored.case, *case.activities[-1])).time
            and not any(event.activity in ends for event in stored.activities)
            and not self._may_have_idled(str(last.process))
        )

    def _may_have_idled(self, process: str) -> bool:
        ending = self._external.ending(process)
        return bool(ending.idle_limit and not ending.activities)

    def _extend(self, stored: Trace, case: _Case, resumes: bool, result: Imported) -> None:
        case_id, process = int(stored.case), result.process
        events = _new_events(stored, case, process)
        if not events and not resumes and (stored.ended or not case.end):
            result.unchanged += 1
            return
        result.extended += 1
        result.events += len(events)
        latest = max((e.time for e in stored.activities if e.time), default=None)
        goes_on = (
            resumes or not stored.ended or any(e.time and e.time > stored.ended for e in events)
        )
        if stored.ended and goes_on:
            self._external.reopen(case_id, process, stored.version, stored.ended)
        if (started := from_micros(case.started_at)) < (stored.started or started):
            self._external.move_start(case_id, started)
        variables = values.loads(self._db.value(_VARIABLES, (case_id,)))
        latest_values = values.loads(case.variables)
        variables = variables | latest_values if goes_on else latest_values | variables
        self._db.execute(
            "UPDATE cases SET variables = ?, activity_count = activity_count + ? WHERE id = ?",
            (values.dumps(variables), len(events), case_id),
        )
        if goes_on and case.end:
            end = from_row(0, (case_id, *case.end))
            end.time = max(filter(None, (end.time, latest)))
            events.append(end)
            self._db.execute(
                "UPDATE cases SET status = ?, ended_at = ? WHERE id = ?",
                (case.status, to_micros(end.time), case_id),
            )
            self._external.forget(case_id)
        elif goes_on:
            self._external.heard_of(process, [case_id])
        for event in events:
            event.version = stored.version
        self._log.append(list(map(to_row, events)))


def _new_events(stored: Trace, case: _Case, process: str) -> list[Event]:
    """Those of the log's events that the stored case lacks, told by activity and time."""
    had = stored.activities
    unmatched = Counter((event.activity, event.time) for event in had)
    events = [from_row(0, (stored.case, *row)) for row in case.activities]
    new = []
    for event in events:
        unmatched[event.activity, event.time] -= 1
        if unmatched[event.activity, event.time] < 0:
            new.append(event)
    if had and len(new) == len(events):
        # With nothing in common, the log can only be the next period's export of this case.
        is_later = all(new[0].time and old.time and new[0].time >= old.time for old in had)
        if not is_later or new[0].activity == had[0].activity:
            raise _another_case(case.key, process)
    return new


def _another_case(key: str, process: str) -> Conflict:
    return Conflict(
        f"{process!r} has another case {key!r} already. If this is the same log, read it with "
        "the same options as before. If its ids merely repeat, give a key prefix (--key-prefix)."
    )


def _pack(
    traces: Iterable[Trace], process: str, version: str | None, ends: frozenset[str], prefix: str
) -> list[tuple[int, bool, bytes]]:
    """Each case's start, whether it has ended, and its rows in compact form; the oldest first."""
    encode = msgspec.msgpack.Encoder().encode
    packed, keys = [], set()
    for trace in traces:
        if not trace.activities:
            continue
        try:
            case = _prepare(trace, process, version or trace.version, ends, prefix + _key(trace))
        except InvalidInput as error:
            raise InvalidInput(f"Case {trace.case[:80]!r}: {error}") from None
        if case.key in keys:
            raise InvalidInput(f"The log has two cases with the key {case.key!r}.")
        keys.add(case.key)
        packed.append((case.started_at, case.end is not None, encode(case)))
    packed.sort(key=lambda entry: entry[0])
    return packed


def _key(trace: Trace) -> str:
    # An engine's own number for a case must not meet another system's key.
    is_engines = trace.version is not None and _is_case_id(trace.case)
    return trace.key or (f"#{trace.case}" if is_engines else trace.case)


def _is_case_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and text[0] != "0" and len(text) < 19


def _prepare(
    trace: Trace, process: str, version: str | None, ends: frozenset[str], key: str
) -> _Case:
    check_name("Its key", key)
    events = trace.activities
    times = [event.time for event in events if event.time]
    if len(times) < len(events):
        raise InvalidInput("A history needs times, and it has none. It can be mined as a file.")

    def row(event: Event) -> list[Any]:
        own = msgspec.structs.replace(event, case="0", process=process, version=version)
        return list(to_row(own)[1:])

    started = trace.started or times[0]
    ended: datetime | None = trace.ended or times[-1]
    status, end = trace.status, None
    has_ended = not ends or any(event.activity in ends for event in events)
    if status == "cancelled":
        end = row(Event("", "Cancelled", ended, "cancel"))
    elif status == "completed" and has_ended:
        end = row(Event("", "Completed", ended, "end"))
    else:
        status, ended = "running", None
    variables = dict(trace.attributes)
    for event in events:
        variables |= event.data
    return _Case(
        key,
        version,
        status,
        to_micros(started),
        to_micros(ended),
        values.dumps(variables),
        row(Event("", "Started", started, "start", data=trace.attributes)),
        list(map(row, events)),
        end,
    )
