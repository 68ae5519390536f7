"""Messages, which reach one case, and signals, which reach all that wait."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from engine_ext.core import values
from engine_ext.core.clock import DAY, Clock, to_micros
from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.core.model import Trigger
from engine_ext.core.text import check_name, one_of
from engine_ext.core.users import User, acting_user
from engine_ext.db import Database
from engine_ext.db.queries import page_size, where
from engine_ext.runtime.cases import Cases
from engine_ext.runtime.courier import Courier
from engine_ext.runtime.mailbox import COPY, KEEP_EXPIRED, Mailbox
from engine_ext.runtime.message_store import Message, MessageRow, MessageStatus
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.records import Case, check_case_id
from engine_ext.runtime.senders import Senders, messages_seen_by
from engine_ext.work.jobs import Job, Jobs

KEEP = timedelta(days=1)
MIN_KEEP, MAX_KEEP = timedelta(seconds=1), timedelta(days=366)


class Receipt(Struct):
    """What became of a message. `case` has taken it, or was started by it."""

    id: int
    status: MessageStatus
    case: Case | None
    repeat: bool = False  # its id had been sent before, and this tells of that message


@dataclass
class Messages:
    _db: Database
    _clock: Clock
    _processes: Processes
    _cases: Cases
    _mailbox: Mailbox
    _courier: Courier
    _senders: Senders
    _jobs: Jobs

    def __post_init__(self) -> None:
        self._store = self._mailbox.store
        self._jobs.register("throw", self._throw)

    def send(
        self, name: str, variables: Mapping[str, Any] | None = None, **options: Any
    ) -> Case | None:
        """Like `submit`, but returns only the case. None means that no case has taken it yet."""
        return self.submit(name, variables, **options).case

    def submit(
        self,
        name: str,
        variables: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        case_id: int | None = None,
        process: str | None = None,
        id: str | None = None,
        wait: int | None = None,
        keep: timedelta | None = None,
        by: str | None = None,
    ) -> Receipt:
        """Gives a message to a case that waits for it, starts a case with it, or keeps it.

        `key` is a case's key, or the correlation key that its diagram declares. A repeat of the
        same `id` changes nothing. With `wait`, the token of one of the case's waits, it is for that
        wait only. An early one is kept until its case ends, or a day if it has none, or for `keep`.
        """
        for what, text in {
            "A message's name": name or "",
            "A key": key,
            "An id": id,
            "A sender": by,
        }.items():
            check_name(what, text)
        if keep is not None and not (isinstance(keep, timedelta) and MIN_KEEP <= keep <= MAX_KEEP):
            raise InvalidInput(f"keep must be a timedelta of a second to {MAX_KEEP.days} days.")
        variables = values.own_copy(variables)
        message = self._new("message", name, variables, keep or KEEP, by)
        message.key, message.case_id, message.process, message.token = key, case_id, process, wait
        message.outlasts, message.may_be_copy = int(keep is None), int(id is None and wait is None)
        message.repeat_key = id and _digest([name, key, case_id, process, id])
        with self._db.transaction(queue=key or case_id):
            self._check_address(message)
            sender = _limited_sender(by)
            if earlier := self._sent_before(message, sender):
                return self._receipt(earlier, repeat=True)
            correlations = self._courier.correlations_in(name, variables)
            if sender:
                self._senders.confine(message, correlations, sender)
            if sender and variables:
                starts = [] if message.case_id else [message.process]
                self._senders.require_right_to_write(sender, [message.case_id], starts)
            if case_id is not None:
                self._require_open(case_id, wait, name, process)
            case = self._accept(message, correlations)
            if message.status == "held" and message.problem != COPY:
                raise InvalidInput(message.problem)
            if message.status == "kept":
                self._check_kept(message)
        return Receipt(message.id, message.status, case)

    def signal(
        self,
        name: str,
        variables: Mapping[str, Any] | None = None,
        *,
        case_id: int | None = None,
        wait: int | None = None,
        by: str | None = None,
    ) -> list[int]:
        """Returns the ids of the cases that were waiting for it, or that it started.

        With `wait`, it is refused unless the case still has the wait with that token.
        """
        check_name("A signal's name", name or "")
        check_name("A sender", by)
        signal = self._new("signal", name, values.own_copy(variables), KEEP, by)
        signal.case_id = case_id
        with self._db.transaction(queue=case_id):
            if (sender := _limited_sender(by)) and case_id is not None:
                self._senders.require_case(sender, case_id)
                if variables:
                    self._senders.require_right_to_write(sender, [case_id], [])
            if case_id is not None and wait is not None:
                self._require_open(case_id, wait, name)
            elif case_id is not None:
                self._cases.get(case_id)
            if sender and case_id is None:
                copies, started = self._broadcast_from(sender, signal)
            else:
                copies, started = self._courier.broadcast(signal)
        # It is safely stored, so each case can take it in a transaction of its own.
        for number in copies.values():
            self._courier.follow_up(number)
        return [*copies, *started]

    def evaluate_conditions(
        self, variables: Mapping[str, Any], *, process: str | None = None, by: str | None = None
    ) -> list[int]:
        """Starts a case at each conditional start event that holds, and returns their ids.

        It asks the active version of `process`, or of every process. All start, or none does.
        """
        check_name("A sender", by)
        variables, sender, started = values.own_copy(variables), _limited_sender(by), []
        if process is not None:
            self._processes.get(process)
        triggers = self._courier.triggers
        with self._db.transaction():
            for each in triggers.processes("condition"):
                if process in (None, each) and (sender is None or sender.has_process(each)):
                    active = str(self._processes.settings(each).active)
                    for trigger in triggers.met_by(each, active, variables):
                        if sender and variables:
                            self._senders.require_right_to_write(sender, [], [each])
                        started.append(
                            self._cases.start(each, variables, by=by, trigger=trigger).id
                        )
        return started

    def get(self, message_id: int, *, user: User | None = None) -> Message:
        return self._public(self._row(message_id, user))

    def release(self, message_id: int, *, by: str | None = None) -> Receipt:
        """Sends a message that is held or has expired once more, as one that is meant."""
        with self._db.transaction():
            message, now = self._row(message_id), to_micros(self._clock.now())
            changes = {"may_be_copy": 0, "problem": None, "due": now, "expires_at": now + DAY}
            if message.status == "expired" and message.key is not None:
                changes["case_id"] = None  # a later case may have its key
            self._decide("released", message, ("held", "expired"), by, status="kept", **changes)
            if message.case_id is not None:
                self._require_open(message.case_id, None, message.name)
            case = self._courier.offer(message)
            if message.status == "held":
                raise Conflict(f"The case cannot take it. {message.problem}")
        return Receipt(message.id, message.status, case)

    def discard(self, message_id: int, *, by: str | None = None) -> Message:
        with self._db.transaction():
            message = self._row(message_id)
            changes = {
                "status": "discarded",
                "variables": "{}",
                "due": to_micros(self._clock.now() + KEEP_EXPIRED),
            }
            self._decide("discarded", message, ("kept", "held", "expired"), by, **changes)
        return self._public(message)

    def _new(
        self,
        kind: Literal["message", "signal"],
        name: str,
        variables: dict[str, Any],
        keep: timedelta,
        by: str | None,
    ) -> MessageRow:
        now, text = self._clock.now(), values.dumps(variables)
        return MessageRow(
            kind=kind,
            name=name,
            variables=text,
            digest=_digest([name, msgspec.json.decode(text)]),
            sent_by=by,
            sent_at=to_micros(now),
            due=to_micros(now),
            expires_at=to_micros(now + keep),
        )

    def _broadcast_from(self, sender: User, signal: MessageRow) -> tuple[dict[int, int], list[int]]:
        """Only to the cases and processes that are open to the sender."""
        case_ids, processes = self._senders.audience(signal.name, sender)
        if variables := values.loads(signal.variables):
            self._senders.require_right_to_write(sender, case_ids, processes)
        copies: dict[int, int] = {}
        for case_id in case_ids:
            copies |= self._courier.broadcast(replace(signal, case_id=case_id))[0]
        trigger = Trigger("", "signal", signal.name)
        return copies, [
            self._cases.start(process, variables, by=sender.name, trigger=trigger).id
            for process in processes
        ]

    def _check_address(self, message: MessageRow) -> None:
        if message.process is not None:
            self._processes.get(message.process)
        if message.case_id is not None:
            check_case_id(message.case_id)
        elif message.token is not None:
            raise InvalidInput("A wait's token needs the id of its case.")
        # Else two that come together could both start a case, or both pass for the first.
        if address := message.key or message.case_id or message.repeat_key:
            self._db.lock(f"message:{address}")

    def _sent_before(self, message: MessageRow, sender: User | None) -> MessageRow | None:
        found = (
            self._store.select("repeat_key = ?", (message.repeat_key,))
            if message.repeat_key
            else []
        )
        if found and sender and not sender.is_called(found[0].sent_by):
            self._senders.require_case(sender, found[0].case_id, message)
        if found and found[0].digest != message.digest:
            raise Conflict(f"Message {found[0].id} was sent with this id and other variables.")
        return found[0] if found else None

    def _require_open(
        self, case_id: int, wait: int | None, name: str, process: str | None = None
    ) -> None:
        case = self._cases.get(case_id)
        if process not in (None, case.process):
            raise Conflict(f"Case {case.id} belongs to {case.process!r}, not to {process!r}.")
        if case.origin != "engine":
            raise Conflict(f"Case {case.id} belongs to another system; it takes no messages.")
        if case.ended_at:
            raise Conflict(f"Case {case.id} is {case.status}; it takes no more messages.")
        if wait is not None and not any((w.token, w.subject) == (wait, name) for w in case.waits):
            raise Conflict(f"Case {case.id} has moved on since it waited there for {name!r}.")

    def _accept(self, message: MessageRow, correlations: Sequence[str]) -> Case | None:
        self._store.add(message, correlations)
        case = self._courier.offer(message)
        if message.status != "delivered":
            self._mailbox.record(message.status, message, message.sent_by)
        return case

    def _check_kept(self, message: MessageRow) -> None:
        """Refuses one that no case can ever take, and reports one that no diagram knows."""
        name, key, process = message.name, message.key, message.process
        if key is None and message.case_id is None and not message.correlations:
            raise NotFound(f"No process starts on the message {name!r}. Give the case's key.")
        if message.token is not None and message.case_id is not None:
            self._require_open(message.case_id, message.token, name)  # a timer came first
        if key and process and not self._mailbox.addresses.is_awaited(message):
            for ended in self._cases.search(process=process, key=key, limit=1):
                self._require_open(ended.id, None, name)
        self._courier.report_if_unknown(message)

    def _decide(
        self,
        what: str,
        message: MessageRow,
        statuses: Sequence[str],
        by: str | None,
        **changes: Any,
    ) -> None:
        if message.status not in statuses or not self._store.change(message, **changes):
            raise Conflict(f"Message {message.id} is {self._row(message.id).status}.")
        self._mailbox.settle(message, by)
        self._mailbox.record(what, message, by)

    def _throw(self, job: Job) -> None:
        thrown = job.payload
        message = self._new(thrown["kind"], thrown["name"], thrown["variables"], KEEP, None)
        message.from_case = job.case_id
        if message.kind == "signal":
            self._courier.broadcast(message)
            return
        message.key = thrown["key"]
        self._check_address(message)
        borne = self._courier.correlations_in(message.name, thrown["variables"])
        self._accept(message, sorted({*borne, *thrown.get("correlations", ())}))

    def _row(self, message_id: int, user: User | None = None) -> MessageRow:
        valid = type(message_id) is int and 0 < message_id < 2**63
        seen, who = messages_seen_by(user)
        if found := self._store.select(f"id = ? AND {seen}", [message_id if valid else 0, *who]):
            return found[0]
        raise NotFound(f"There is no message {message_id!r:.40}.")

    def _receipt(self, message: MessageRow, *, repeat: bool) -> Receipt:
        taker = message.case_id if message.status == "delivered" else None
        return Receipt(
            message.id, message.status, self._cases.get(taker) if taker else None, repeat
        )

    def _public(self, message: MessageRow) -> Message:
        return message.public(
            message.status == "kept" and self._mailbox.addresses.is_awaited(message)
        )

    def list(
        self,
        *,
        process: str | None = None,
        case_id: int | None = None,
        status: MessageStatus | None = None,
        before: int | None = None,
        limit: int = 50,
        user: User | None = None,
    ) -> list[Message]:
        """Newest first. Without a status, those that are kept, held or have expired."""
        if status is not None:
            one_of("message status", status, get_args(MessageStatus))
        conditions, params = where({"process = ?": process, "status = ?": status, "id < ?": before})
        if status is None:
            conditions += " AND status IN ('kept', 'held', 'expired')"
        if case_id is not None:
            case = self._cases.get(case_id)
            conditions += """ AND (case_id = ? OR (case_id IS NULL AND key = ?
                                                   AND COALESCE(process, ?) = ?))"""
            params += [case.id, case.key, case.process, case.process]
        seen, who = messages_seen_by(user)
        rows = self._store.select(
            f"{conditions} AND {seen} ORDER BY id DESC LIMIT ?", [*params, *who, page_size(limit)]
        )
        return [self._public(row) for row in rows]


def _limited_sender(by: str | None) -> User | None:
    user = acting_user(by)
    return None if user is None or user.sees_everything else user


def _digest(parts: list[Any]) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:32]
