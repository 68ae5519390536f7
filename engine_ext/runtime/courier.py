"""Takes a stored message or signal to the cases that wait for it, or starts a case with it."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from engine_ext.core import values
from engine_ext.core.clock import DAY, Clock, to_micros
from engine_ext.core.errors import Conflict, InvalidInput, Unavailable
from engine_ext.core.model import Trigger
from engine_ext.core.text import suggestion
from engine_ext.db import Database
from engine_ext.db.queries import where
from engine_ext.runtime.addressing import OWN
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.cases import Cases
from engine_ext.runtime.mailbox import COPY, Mailbox
from engine_ext.runtime.message_store import MessageRow
from engine_ext.runtime.records import Case
from engine_ext.runtime.triggers import Triggers
from engine_ext.runtime.versions import Versions
from engine_ext.work.incidents import Incidents, describe
from engine_ext.work.jobs import BATCH
from engine_ext.work.worker import Stop

logger = logging.getLogger(__name__)

_SECOND = 1_000_000


@dataclass
class Courier:
    _db: Database
    _clock: Clock
    _versions: Versions
    _store: CaseStore
    _cases: Cases
    triggers: Triggers
    _mailbox: Mailbox
    _incidents: Incidents

    def __post_init__(self) -> None:
        self._messages, self._addresses = self._mailbox.store, self._mailbox.addresses

    def correlations_in(self, name: str, variables: dict[str, Any]) -> list[str]:
        """Those that a message bears in its own variables, as any of its catchers reads them."""
        catchers = self._addresses.catchers(name, correlated=True)
        definitions = (self._versions.definition(*catcher) for catcher in catchers)
        return sorted(
            {text for each in definitions for text in each.correlations_in(name, variables)}
        )

    def offer(self, message: MessageRow, *, may_start: bool = True) -> Case | None:
        """Within a transaction. Returns the case that took it, and leaves its status in the row."""
        takers = self._addresses.takers(message)
        others = [case_id for found, case_id in takers if found != OWN]
        case = self._hand_over(message, others)
        if message.status == "kept" and not others:
            self._hold_if_copy(message)
        if message.status == "kept" and not others and may_start and message.case_id is None:
            case = self._start(message)
        if message.status == "kept" and not others:
            case = self._hand_over(message, [case_id for _, case_id in takers])
        return case

    def broadcast(self, signal: MessageRow) -> tuple[dict[int, int], list[int]]:
        """Stores a copy for each case that waits. Returns those by case, and the cases started."""
        conditions, params = where(
            {"case_id = ?": signal.case_id, "case_id <> ?": signal.from_case}
        )
        if signal.case_id is None:  # a correlation keeps a signal's wait for its own case
            conditions += " AND correlation IS NULL"
        waiting = self._db.rows(
            f"""SELECT case_id, MAX(token) FROM waits
                WHERE kind = 'signal' AND subject = ? AND {conditions} GROUP BY 1 ORDER BY 1""",
            [signal.name, *params],
        )
        copies = {}
        for case_id, token in waiting:
            self._messages.add(copy := replace(signal, case_id=case_id, token=token))
            copies[case_id] = copy.id
        self._mailbox.record("sent", signal, signal.sent_by)
        starting = [] if signal.case_id else self.triggers.processes("signal", signal.name)
        started = []
        for process in starting:
            self._messages.add(copy := replace(signal, process=process))
            # If it cannot start here, as on a node without trust, it is kept and tried again.
            with suppress(Conflict, InvalidInput), self._db.transaction():
                started += [case.id for case in [self._start(copy)] if case]
        return copies, started

    def report_if_unknown(self, message: MessageRow) -> None:
        name = message.name
        if not (self._addresses.is_known(message) or self.triggers.processes("message", name)):
            known = self._db.column(
                """SELECT name FROM message_catchers WHERE name <> ''
                   UNION SELECT name FROM triggers WHERE kind = 'message' ORDER BY 1"""
            )
            text = f"A message {name!r} came, which no diagram knows. {suggestion(name, known)}"
            self._incidents.open("message", f"unknown {name}", text, message.process)

    def run_due(self, stop: Stop) -> int:
        """Offers kept messages again, as one may have passed its wait, and expires the old."""
        sql = f"SELECT id FROM messages WHERE due <= ? ORDER BY due, id LIMIT {10 * BATCH}"
        due = self._db.column(sql, (to_micros(self._clock.now()),))
        return sum(self.follow_up(number) for number in due if not stop())

    def follow_up(self, number: int) -> bool:
        """One that fails is tried again later, and holds up no other."""
        for message in self._messages.select("id = ?", (number,)):
            try:
                with self._db.transaction():
                    self._follow_up(replace(message))
            except Unavailable:
                raise
            except Exception as error:
                logger.exception("The %s %s could not be delivered", message.kind, number)
                with self._db.transaction():
                    self._postpone(message)
                    text = f"The {message.kind} {message.name!r} must wait"
                    place = message.process, message.case_id
                    self._incidents.open(
                        "message", f"held {number}", text, *place, cause=describe(error)
                    )
        return True

    def _follow_up(self, message: MessageRow) -> None:
        now = to_micros(self._clock.now())
        if message.status in ("expired", "discarded") or self._is_spent_signal(message):
            self._messages.delete(message)
            return
        in_time = message.expires_at >= now
        if message.status == "kept" and (in_time or message.outlasts):
            self.offer(message, may_start=message.kind == "signal")
        if message.status == "delivered":
            self._mailbox.settle(message)
        elif message.status == "kept":
            if in_time or (message.outlasts and self._addresses.is_awaited(message)):
                self._postpone(message)
            else:
                self._mailbox.expire(message, "No case took it in time.")

    def _is_spent_signal(self, message: MessageRow) -> bool:
        return (
            message.kind == "signal"
            and bool(message.case_id)
            and not self._addresses.takers(message)
        )

    def _postpone(self, message: MessageRow) -> None:
        """Soon at first, then ever more seldom."""
        now = to_micros(self._clock.now())
        due = now + min(max(now - (message.sent_at or 0), _SECOND), DAY)
        self._messages.change(
            message, due=min(due, message.expires_at + 1) if message.expires_at >= now else due
        )

    def _hand_over(self, message: MessageRow, case_ids: list[int]) -> Case | None:
        suspended = []
        for case_id in case_ids:
            with self._store.step(case_id) as step:
                if step.row.status == "suspended":
                    self._messages.change(message, outlasts=1)  # it is not the sender who is early
                    suspended.append(step.row)
                elif step.damage and message.kind == "signal":
                    step.running()
                elif step.can_move:
                    self._mailbox.deliver(step, message, step.present_waits())
            if message.status != "kept":
                return step.case() if message.status == "delivered" else None
        if suspended and message.case_id is None:
            # Only its correlation says whose it is. From now on it shows on that case.
            case = suspended[0]
            if all(named.id != case.id for named in self._addresses.named(message)):
                self._messages.change(message, case_id=case.id, process=case.process)
        return None

    def _hold_if_copy(self, message: MessageRow) -> None:
        for case in self._addresses.named(message) if message.may_be_copy else ():
            if self._mailbox.is_copy(message, case):
                self._mailbox.hold(message, case, COPY)
                return

    def _start(self, message: MessageRow) -> Case | None:
        """Unless the process's case with this key is running, and can wait for it later."""
        named = [
            case
            for case in self._addresses.named(message)
            if case.key is not None and case.key == message.key
        ]
        for process in self.triggers.processes(message.kind, message.name):
            own = [case.id for case in named if case.process == process]
            if message.process not in (None, process):
                continue
            can_catch = partial(self._addresses.can_catch, name=message.name, by_expression=False)
            if not any(map(can_catch, own)):
                trigger = Trigger(
                    "", "signal" if message.kind == "signal" else "message", message.name
                )
                variables, by = values.loads(message.variables), message.sent_by
                # Taken first, or the new case could take it a second time.
                if not self._mailbox.take(message, process):
                    return None
                case = self._cases.start(
                    process, variables, key=message.key, by=by, trigger=trigger
                )
                self._mailbox.delivered(message, case.id)
                return case
        return None
