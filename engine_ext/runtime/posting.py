"""Events that other systems add as they happen."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import dropwhile
from typing import Any

from msgspec import Struct, structs

from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.core.text import check_name
from engine_ext.core.values import own_copy
from engine_ext.db import Database
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.erased_keys import ErasedKeys
from engine_ext.runtime.external_cases import ExternalCases
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.step import Step

MAX_BATCH = 10_000


class PostedEvent(Struct, forbid_unknown_fields=True):
    """Names an activity or a rule; or neither, only to end the case."""

    case: str  # the other system's id, which becomes the case's key
    activity: str | None = None
    rule: str | None = None
    participant: str | None = None
    time: datetime | None = None  # now, unless given
    id: str | None = None  # an id that the case has seen before is dropped
    started: datetime | None = None
    data: dict[str, Any] = {}
    attributes: dict[str, Any] = {}  # of the case
    branch: str | None = None
    version: str | None = None  # counts in the case's first event
    end: bool = False
    enabled: datetime | None = None  # when the task opened; `started` is when work on it began


class Posted(Struct):
    added: int = 0
    duplicates: int = 0
    case_ids: dict[str, int] = {}  # by key


@dataclass
class Posting:
    _db: Database
    _clock: Clock
    _processes: Processes
    _store: CaseStore
    _external: ExternalCases
    _erased: ErasedKeys

    def __post_init__(self) -> None:
        self.ending = self._external.ending
        self.set_ending = self._external.set_ending

    def post(
        self,
        process: str,
        case: str,
        activity: str | None = None,
        *,
        by: str | None = None,
        **fields: Any,
    ) -> Posted:
        """Adds one event. `fields` are those of `PostedEvent`."""
        if unknown := fields.keys() - PostedEvent.__struct_fields__:
            known = ", ".join(PostedEvent.__struct_fields__)
            raise InvalidInput(f"An event has no {min(unknown)!r}, only {known}.")
        return self.post_many(process, [PostedEvent(case, activity, **fields)], by=by)

    def post_many(
        self, process: str, events: Iterable[PostedEvent], *, by: str | None = None
    ) -> Posted:
        """Adds all of the events or none. A new process or case begins with its first event."""
        by_case = _by_case(list(events), self._clock.now())
        posted = Posted()
        with self._db.transaction(queue=next(iter(by_case), None)):
            if len(by_case) > 1:
                self._external.lock(process)
            for key, own in by_case.items():
                self._post_to_case(process, key, own, posted, by)
        return posted

    def handler(self, process: str) -> logging.Handler:
        """Posts each log record whose `extra` names a case and an activity, a rule or the end."""
        check_name("A process id", process)
        return _Handler(self, process)

    def _post_to_case(
        self, process: str, key: str, events: list[PostedEvent], posted: Posted, by: str | None
    ) -> None:
        find = "SELECT id, origin, version, ended_at FROM cases WHERE key = ? AND process = ?"
        check_name("A process id", process)
        if not (found := self._db.row(f"{find} FOR UPDATE", (key, process))):
            if not (events := self._not_erased(process, key, events, posted)):
                return
            self._processes.ensure(process)
            first = events[0]
            with self._store.first_step(
                process,
                first.version,
                first.attributes,
                key=key,
                origin="posted",
                started_at=_earliest(events),
                by=by,
            ) as step:
                if step is not None:
                    self._add(step, self._unseen(step.row.id, key, events, posted), None)
                    return
            [found] = self._db.rows(f"{find} FOR UPDATE", (key, process))  # another node was first
        case_id, origin, version, ended_at = found
        if origin == "engine":
            raise Conflict(f"The case {key!r} of {process!r} runs here; it takes no posted events.")
        if not (events := self._unseen(case_id, key, events, posted)):
            return
        last = self._external.last_activity(case_id)
        ended = from_micros(ended_at)
        if ended and any(_name(event) and _time(event) > ended for event in events):
            self._external.reopen(case_id, process, version, ended)
        with self._store.step(case_id, by) as step:
            if (earliest := _earliest(events)) < from_micros(step.row.started_at):
                self._external.move_start(case_id, earliest)
                step.row.started_at = to_micros(earliest)
            self._add(step, events, last[1] if last else None)

    def _not_erased(
        self, process: str, key: str, events: list[PostedEvent], posted: Posted
    ) -> list[PostedEvent]:
        """An erased case's ids are gone, so a repeat of one of its events is told by its time."""

        def is_repeat(event: PostedEvent) -> bool:
            span = {key: (to_micros(_time(event)), None)}
            is_past = _time(event) < self._clock.now()
            return event.id is not None and is_past and bool(self._erased.among(process, span))

        new = list(dropwhile(is_repeat, events))
        posted.duplicates += len(events) - len(new)
        return new

    def _unseen(
        self, case_id: int, key: str, events: list[PostedEvent], posted: Posted
    ) -> list[PostedEvent]:
        unseen = [
            event
            for event in events
            if event.id is None
            or self._db.insert("posted_ids", {"case_id": case_id, "event_id": event.id})
        ]
        posted.added += len(unseen)
        posted.duplicates += len(events) - len(unseen)
        posted.case_ids[key] = case_id
        return unseen

    def _add(self, step: Step, events: list[PostedEvent], latest: datetime | None) -> None:
        """`latest` is the time of the case's last activity so far."""
        case_id, process = step.row.id, step.row.process
        is_open = step.row.ended_at is None
        end = _end(events, latest, self._external.ending(process).activities)
        # Before the checkpoints, so that no alarm is raised for a case that is over.
        if is_open and end:
            self._external.forget(case_id)
        elif is_open:
            self._external.heard_of(process, [case_id])
        for event in events:
            is_late = latest is not None and _time(event) < latest
            _record(step, event, is_late)
            if is_open and _name(event) and not is_late:
                step.variables.update(step.checkpoint())
        if is_open and end:
            step.close("completed", end)


def _end(
    events: list[PostedEvent], latest: datetime | None, end_activities: tuple[str, ...]
) -> datetime | None:
    """When these events end their case, unless it goes on after that."""
    end = None
    for event in events:
        time = _time(event)
        is_late = latest is not None and time < latest
        if _name(event) and (latest is None or time > latest):
            end, latest = None, time
        if event.end or (_name(event) in end_activities and not is_late):
            end = max(time, latest or time)
    return end


def _record(step: Step, event: PostedEvent, is_late: bool) -> None:
    variables = step.variables
    if news := {name: value for name, value in event.attributes.items() if name not in variables}:
        step.add("edit", "Variables set", news, at=event.time)
        variables.update(news)
    if name := _name(event):
        step.add(
            "rule" if event.rule else "task",
            name,
            event.data,
            participant=event.participant,
            at=event.time,
            enabled=to_micros(event.enabled),
            started=to_micros(event.started),
            branch=event.branch,
        )
    elif event.data:
        step.add("edit", "Variables set", event.data, participant=event.participant, at=event.time)
    # What a late event wrote may have been overwritten since.
    variables.update(event.data | variables if is_late else event.data)


def _by_case(events: list[PostedEvent], now: datetime) -> dict[str, list[PostedEvent]]:
    """Checked copies, in order of time."""
    if len(events) > MAX_BATCH:
        raise InvalidInput(f"A batch holds up to {MAX_BATCH:,} events, not {len(events):,}.")
    checked = []
    for number, event in enumerate(events, 1):
        try:
            checked.append(_checked(event, now))
        except InvalidInput as error:
            raise InvalidInput(f"Event {number}: {error}" if len(events) > 1 else error) from None
    by_case = defaultdict(list)
    for event in sorted(checked, key=_time):
        by_case[event.case].append(event)
    return by_case


def _checked(event: PostedEvent, now: datetime) -> PostedEvent:
    if not isinstance(event, PostedEvent):
        raise InvalidInput(f"An event must be a PostedEvent, not a {type(event).__name__}.")
    check_name("The case", event.case or "")
    for field in ("activity", "rule", "participant", "id", "branch", "version"):
        check_name(f"The {field}", getattr(event, field))
    if (event.activity and event.rule) or not (_name(event) or event.end):
        raise InvalidInput("An event names either an activity or a rule, or ends the case.")
    time = now if event.time is None else event.time
    for moment in (time, *(at for at in (event.enabled, event.started) if at is not None)):
        if not isinstance(moment, datetime) or moment.utcoffset() is None:
            raise InvalidInput(f"A time must be a datetime with a time zone, not {moment!r:.80}.")
        if not 1 < moment.year < 9999:
            raise InvalidInput(f"The year {moment.year} is out of range.")
    if event.started and event.started > time:
        raise InvalidInput(f"The event ends at {time}, before its start at {event.started}.")
    if event.enabled and event.enabled > (begun := event.started or time):
        raise InvalidInput(f"The task was in hand at {begun}, before it opened at {event.enabled}.")
    data, attributes = own_copy(event.data), own_copy(event.attributes)
    return structs.replace(event, time=time, data=data, attributes=attributes)


def _name(event: PostedEvent) -> str | None:
    return event.activity or event.rule


def _time(event: PostedEvent) -> datetime:
    assert event.time is not None, "checking fills it in"
    return event.time


def _earliest(events: list[PostedEvent]) -> datetime:
    return min(event.enabled or event.started or _time(event) for event in events)


class _Handler(logging.Handler):
    def __init__(self, posting: Posting, process: str) -> None:
        super().__init__()
        self._posting = posting
        self._process = process

    def handle(self, record: logging.LogRecord) -> bool:
        # Without the usual lock: a thread that logs inside a transaction would wait for it,
        # while its holder waits for that transaction.
        if passes := bool(self.filter(record)):
            self.emit(record)
        return passes

    def emit(self, record: logging.LogRecord) -> None:
        extra: Mapping[str, Any] = vars(record)
        if "case" not in extra or not any(map(extra.get, ("activity", "rule", "end"))):
            return
        fields = {name: extra[name] for name in PostedEvent.__struct_fields__ if name in extra}
        fields.setdefault("time", from_micros(round(record.created * 1e6)))
        for name in ("case", "id", "participant"):
            if fields.get(name) is not None:
                fields[name] = str(fields[name])  # often a number or a UUID
        try:
            self._posting.post(self._process, **fields)
        except Exception:
            self.handleError(record)  # logging must never break the program that logs
