"""Gives a case its messages within its step, and holds back or expires those it must not take."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from engine_ext.core import values
from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.core.model import Wait
from engine_ext.db import Database, placeholders
from engine_ext.runtime.addressing import PARTNERS, Addressee, Addresses, rank
from engine_ext.runtime.message_store import WAITING, MessageRow, MessageStore
from engine_ext.runtime.records import CaseRow, task_id
from engine_ext.runtime.step import Step
from engine_ext.work.audit import Audit
from engine_ext.work.incidents import Incidents

KEEP_EXPIRED = timedelta(days=90)  # for an owner to look at, and perhaps release
COPY = "The case has already received a message with this name and these variables."
_MESSAGE = "message of the error"  # its key among the variables of one that is kept


@dataclass
class Mailbox:
    _db: Database
    _clock: Clock
    _incidents: Incidents
    _audit: Audit

    def __post_init__(self) -> None:
        self.store = MessageStore(self._db)
        self.addresses = Addresses(self._db)

    def deliver_kept(self, step: Step) -> None:
        """Answers the waits that the step has opened with what came early, the oldest first."""
        while waits := [wait for wait in step.new_waits() if _may_have_mail(step, wait)]:
            if not step.can_move or not any(
                self.deliver(step, message, waits) for message in self._kept_for(step.row, waits)
            ):
                return

    def deliver(self, step: Step, message: MessageRow, waits: Sequence[Wait]) -> bool:
        """Whether the case has moved: by this message, or by a timer that was due before it."""
        case, execution = Addressee(step.row.id, step.row.key, step.row.process), step.running()
        partners = self.addresses.partners(case.id) if message.from_case else []
        ranks = {wait.token: rank(message, case, wait, partners) for wait in waits}
        fitting = sorted((found, token) for token, found in ranks.items() if found is not None)
        if not fitting:
            return False
        sent_at = from_micros(message.sent_at)
        timers = [wait.due for wait in execution.waits() if wait.kind == "timer" and wait.due]
        if step.was_suspended and sent_at and min(timers, default=step.now) <= sent_at < step.now:
            before = execution.waits()
            execution.fire_timers(until=sent_at)
            if execution.waits() != before:
                return True
        tokens = [token for _, token in (fitting if message.kind == "signal" else fitting[:1])]
        if message.status == "held" or (problem := self._objection(step, message, tokens)):
            self.hold(message, case, message.problem if message.status == "held" else problem)
            self._report_held(message)
            return False
        variables = message.variables
        if not self.take(message, case.process):
            return False
        self.delivered(message, case.id)
        actor, step.by = step.by, message.sent_by
        for token in tokens:
            if any(wait.token == token for wait in execution.waits()):  # unless one interrupted it
                self._answer(step, message, token, values.loads(variables))
        step.by = actor
        return True

    def take(self, message: MessageRow, process: str) -> bool:
        """False if another call was first."""
        return self.store.change(
            message, status="delivered", process=process, variables="{}", due=None
        )

    def delivered(self, message: MessageRow, case_id: int) -> None:
        """A message's row stays, to tell repeats and to route replies."""
        if message.kind == "message":
            self.store.change(message, case_id=case_id)
            self.record("delivered", message, message.sent_by)
        else:
            self.store.delete(message)

    def keep_result(
        self,
        step: Step,
        token: int,
        variables: dict[str, Any],
        error: str | None = None,
        error_message: str | None = None,
    ) -> bool:
        """Keeps what a leased service task reports while its case is suspended, for the resume."""
        row, wait = step.row, step.stored_waits[token]
        if row.status != "suspended" or not wait.leased_until:
            return False
        if self.store.select("case_id = ? AND token = ?", (row.id, token)):
            raise Conflict(f"Task {task_id(row.id, token)} has its result already.")
        step.running(or_suspended=True).check_answer(token, variables)
        now = to_micros(step.now)
        result = MessageRow(
            kind="result" if error is None else "error",
            name=error or wait.element,
            case_id=row.id,
            process=row.process,
            token=token,
            sent_by=step.by,
            sent_at=now,
            expires_at=now,
            variables=values.dumps(
                variables | {_MESSAGE: error_message} if error_message else variables
            ),
        )
        self.store.add(result)
        step.add("note", "Result kept until resumed", participant=step.by, element=wait.element)
        return True

    def is_copy(self, message: MessageRow, case: Addressee) -> bool:
        sql = """SELECT 1 FROM messages WHERE case_id = ? AND status = 'delivered' AND digest = ?
                 AND COALESCE(key, ?) = ?"""
        own_key = case.key or ""
        params = (case.id, message.digest, own_key, message.key or own_key)
        return bool(message.may_be_copy and self._db.row(sql, params))

    def hold(self, message: MessageRow, case: Addressee, problem: str | None) -> None:
        address = {"case_id": case.id, "process": case.process}
        self.store.change(message, status="held", problem=problem, due=None, **address)

    def settle(self, message: MessageRow, by: str | None = None) -> None:
        """For a message that is held no longer."""
        self._incidents.resolve("message", f"held {message.id}", by)

    def close(self, case: CaseRow) -> None:
        """Expires what was kept for a case that has ended, unless another case may want it."""
        sql = f"(case_id = ? OR key = ?) AND {WAITING}"
        for message in self.store.select(sql, (case.id, case.key)):
            now = to_micros(self._clock.now())
            was_its = message.case_id == case.id or message.process == case.process
            if (was_its or message.expires_at < now) and not self.addresses.is_awaited(message):
                self.expire(message, "Its case ended without taking it.", case)

    def expire(self, message: MessageRow, problem: str, case: CaseRow | None = None) -> None:
        was_held, now = message.status == "held", self._clock.now()
        address = {"case_id": case.id, "process": case.process} if case else {}
        if not self.store.change(
            message,
            status="expired",
            problem=problem,
            expires_at=to_micros(now),
            due=to_micros(now + KEEP_EXPIRED),
            **address,
        ):
            return
        self.record("expired", message, None)
        self.settle(message)
        # A diagram may well throw to a pool that runs elsewhere.
        unheard = message.from_case is not None and not self.addresses.is_known(message)
        if message.kind == "message" and not (was_held or unheard):
            text = f"A message {message.name!r} expired. {problem} The list of messages shows each."
            self._incidents.open("message", f"expired {message.name}", text, message.process)

    def record(self, what: str, message: MessageRow, by: str | None) -> None:
        case_id = message.case_id or message.from_case
        self._audit.record(
            f"{message.kind} {what}",
            by=by,
            process=message.process,
            case_id=case_id,
            name=message.name,
            message=message.id or None,
        )

    def _kept_for(self, case: CaseRow, waits: list[Wait]) -> list[MessageRow]:
        correlations = [wait.correlation for wait in waits if wait.correlation is not None]
        among = placeholders(correlations) or "NULL"
        return self.store.select(
            f"""id IN (SELECT id FROM messages WHERE case_id = ? AND {WAITING}
                       UNION SELECT id FROM messages WHERE key IN (?, {among}) AND {WAITING}
                       UNION SELECT id FROM messages WHERE status = 'kept'
                           AND from_case IN ({PARTNERS} UNION SELECT ?)
                       UNION SELECT message FROM message_correlations
                           WHERE correlation IN ({among}))
                AND {WAITING} AND (outlasts = 1 OR expires_at >= ?) ORDER BY id""",
            [
                *(case.id, case.key, *correlations),
                *(case.id, case.id, case.id, *correlations),
                to_micros(self._clock.now()),
            ],
        )

    def _objection(self, step: Step, message: MessageRow, tokens: list[int]) -> str | None:
        if self.is_copy(message, Addressee(step.row.id, step.row.key, step.row.process)):
            return COPY
        variables = values.loads(message.variables)
        try:
            values.dumps(step.variables | variables)
            for token in tokens:
                step.running().check_answer(token, variables)
        except InvalidInput as error:
            return str(error)
        return None

    def _answer(
        self, step: Step, message: MessageRow, token: int, variables: dict[str, Any]
    ) -> None:
        if message.kind != "error":
            step.running().complete(token, variables)
            return
        error_message = variables.pop(_MESSAGE, None)
        if not step.running().throw_error(token, message.name, variables, error_message):
            # Its lease runs out, so it is tried again, and then fails in the usual way.
            step.add("note", "Nothing catches the service's error", {"error": message.name})

    def _report_held(self, message: MessageRow) -> None:
        text = f"The case waits for {message.name!r}, and one is held. {message.problem}"
        self._incidents.open(
            "message", f"held {message.id}", text, message.process, message.case_id
        )


def _may_have_mail(step: Step, wait: Wait) -> bool:
    return wait.kind == "message" or (step.was_suspended and wait.kind in ("signal", "service"))
