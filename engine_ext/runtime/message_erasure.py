"""Which messages go when a case is erased, a retention period passes or a process is removed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from engine_ext.core.clock import to_micros
from engine_ext.core.errors import EngineError
from engine_ext.db import Database, placeholders
from engine_ext.runtime.addressing import NAMED
from engine_ext.runtime.event_log import read_data
from engine_ext.runtime.mailbox import Mailbox
from engine_ext.runtime.message_store import MessageRow, correlations_of
from engine_ext.runtime.versions import Versions

_UNADDRESSED = "case_id IS NULL AND COALESCE(process, ?) = ?"  # takes the process twice
_RECEIVERS = """(SELECT name, process FROM message_catchers
                 UNION SELECT name, process FROM triggers WHERE kind = 'message') AS receivers"""
# The processes that a message may be for. A name that none knows may be one that a case works out.
_TAKERS = f"""SELECT receivers.process FROM {_RECEIVERS} WHERE (receivers.name = messages.name
              OR (receivers.name = '' AND messages.name NOT IN (SELECT name FROM {_RECEIVERS})))"""


@dataclass
class MessageErasure:
    _db: Database
    _versions: Versions
    _mailbox: Mailbox

    def __post_init__(self) -> None:
        self._store, self._addresses = self._mailbox.store, self._mailbox.addresses

    def forget(self, process: str, case_ids: Sequence[int], *, requested: bool) -> None:
        """Drops the messages to and from ended cases, which must still be stored.

        What another case has taken or may yet take stays, but not under an erased key.
        """
        among, ids = placeholders(case_ids), set(case_ids)
        # One that came after a case's end is younger than that case, and has its own period.
        as_old = "" if requested else "AND COALESCE(sent_at, 0) <= ended_at"
        found = self._store.select(
            f"""id IN (SELECT id FROM messages WHERE case_id IN ({among})
                       UNION SELECT id FROM messages WHERE from_case IN ({among})
                       UNION SELECT messages.id FROM cases JOIN messages USING (key)
                           WHERE cases.id IN ({among}) AND case_id IS NULL {as_old}
                             AND COALESCE(messages.process, cases.process) = cases.process)""",
            [*case_ids] * 3,
        )
        if requested:
            found += self._correlated_with(process, case_ids)
        awaited = cache(self._of_open_cases)
        for message in found:
            if message.case_id in ids or not (message.case_id or self._is_wanted(message, awaited)):
                self._drop(message)
            elif message.from_case in ids and message.key is not None:
                named = self._addresses.named(message)
                if message.status == "delivered" or all(c.key != message.key for c in named):
                    self._store.change(message, key=None)

    def forget_undelivered(self, process: str, before: datetime) -> int:
        """For retention: drops the messages that no case took and that are past the period."""
        sql = f"""case_id IS NULL AND status IN ('expired', 'discarded') AND due IS NOT NULL
                  AND COALESCE(sent_at, expires_at) < ?
                  AND (process = ? OR (process IS NULL AND ? IN ({_TAKERS})))"""
        old = self._store.select(sql, (to_micros(before), process, process))
        return sum(map(self._drop, old))

    def forget_process(self, process: str) -> None:
        """Also those that name no process, if no other could take them."""
        sql = f"""process = ? OR ({_UNADDRESSED} AND kind = 'message' AND ? IN ({_TAKERS})
                      AND NOT EXISTS ({_TAKERS} AND receivers.process <> ?))"""
        for message in self._store.select(sql, [process] * 5):
            self._drop(message)

    def _correlated_with(self, process: str, case_ids: Sequence[int]) -> Iterator[MessageRow]:
        """Those that no case took, such as a second payment of an invoice."""
        are_these = f"cases.id IN ({placeholders(case_ids)})"
        sql = "SELECT DISTINCT name FROM message_catchers WHERE process = ? AND correlated = 1"
        names = self._db.column(sql, (process,))
        if "" in names:  # a catcher whose name is an expression may have wanted any
            names = self._db.column("SELECT DISTINCT name FROM messages WHERE due IS NOT NULL")
        for name in names:
            sql = f"name = ? AND due IS NOT NULL AND {_UNADDRESSED}"
            if untaken := self._store.select(sql, (name, process, process)):
                own = self._correlations(name, are_these, case_ids)
                yield from (message for message in untaken if _borne(message) & own)

    def _correlations(self, name: str, condition: str, params: Sequence[object]) -> set[str]:
        """Those by which a message of this name finds some cases, or has found them."""
        cases = f"""FROM cases JOIN message_catchers USING (process, version)
                    WHERE {NAMED} AND correlated = 1 AND {condition}"""
        params, found = [name, *params], set()
        for process, version, text in self._db.rows(
            f"SELECT process, version, variables {cases}", params
        ):
            with suppress(EngineError):  # a damaged version must not stop an erasure
                definition = self._versions.definition(process, version)
                found |= definition.correlations_awaited(name, read_data(text))
        own = f"case_id IN (SELECT cases.id {cases})"
        for message in self._store.select(f"{own} AND status = 'delivered'", params):
            found |= _borne(message)
        waited_for = f"SELECT correlation FROM waits WHERE {own} AND correlation IS NOT NULL"
        return found | set(self._db.column(waited_for, params))

    def _of_open_cases(self, name: str, process: str | None) -> set[str]:
        is_open = "status IN ('running', 'suspended') AND process = COALESCE(?, process)"
        return self._correlations(name, is_open, [process])

    def _is_wanted(
        self, message: MessageRow, awaited: Callable[[str, str | None], set[str]]
    ) -> bool:
        if self._addresses.named(message):
            return True
        if message.from_case is not None and message.status == "kept":
            return self._addresses.is_awaited(message)
        return bool(_borne(message) & awaited(message.name, message.process))

    def _drop(self, message: MessageRow) -> bool:
        if message.status != "delivered":
            self._mailbox.settle(message)
        return self._store.delete(message)


def _borne(message: MessageRow) -> set[str]:
    return set(correlations_of(message) or filter(None, [message.key]))
