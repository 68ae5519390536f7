"""Which cases a message is for, and which of their waits may take it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from engine_ext.core.model import Wait
from engine_ext.db import Database, placeholders
from engine_ext.runtime.message_store import MessageRow, correlations_of
from engine_ext.runtime.records import WaitRow

# The cases that a case has exchanged messages with. It takes the case's id twice.
PARTNERS = """SELECT from_case FROM messages WHERE case_id = ? AND from_case IS NOT NULL
    UNION SELECT case_id FROM messages WHERE from_case = ? AND status = 'delivered'"""
# A catcher whose name is an expression has none in the table, and may take any message.
NAMED = "name IN (?, '')"
OWN = 3  # the rank of a case's own message, which it takes only if nobody else does


class Addressee(NamedTuple):
    id: int
    key: str | None
    process: str


def rank(
    message: MessageRow, case: Addressee, wait: Wait | WaitRow, partners: Collection[int]
) -> int | None:
    """How well a message fits a wait: 0 is best, and None not at all.

    `partners` holds the sender if the two cases have exchanged messages.
    """
    if message.kind != "message":
        return 0 if message.case_id == case.id and _fits_token(message, wait) else None
    if (
        (wait.kind, wait.subject) != ("message", message.name)
        or message.process not in (None, case.process)
        or message.case_id not in (None, case.id)
        or message.token not in (None, wait.token)
    ):
        return None
    if message.token is None and wait.correlation is not None:
        borne = correlations_of(message)
        if wait.correlation in (borne or [message.key or ""]):
            return OWN if message.from_case == case.id else 0
        if borne or (message.from_case is None and message.key not in (None, case.key)):
            return None
    if message.from_case == case.id:
        return OWN
    if message.case_id == case.id or message.from_case in partners:
        return 1
    return 2 if message.key is not None and message.key == case.key else None


def _fits_token(message: MessageRow, wait: Wait | WaitRow) -> bool:
    if message.kind != "signal":
        return wait.kind == "service" and wait.token == message.token
    was_open = message.token is None or wait.token <= message.token
    return was_open and (wait.kind, wait.subject) == ("signal", message.name)


@dataclass
class Addresses:
    _db: Database

    def partners(self, case_id: int) -> list[int]:
        return self._db.column(PARTNERS, (case_id, case_id))

    def named(self, message: MessageRow) -> list[Addressee]:
        """The open cases that it names by their id or key, or that its sender is in touch with."""
        ids, key = [message.case_id or 0], None
        if message.case_id is None:
            key, sender = message.key, message.from_case
            ids += [sender, *self.partners(sender)] if sender else []
        rows = self._db.rows(
            f"""SELECT id, key, process FROM cases
                WHERE (key = ? OR id IN ({placeholders(ids)})) AND ended_at IS NULL
                  AND origin = 'engine' ORDER BY id""",
            [key, *ids],
        )
        return [Addressee(*row) for row in rows if message.process in (None, row[2])]

    def takers(self, message: MessageRow) -> list[tuple[int, int]]:
        """The rank and the id of each case that waits for it now, the best first."""
        named = [case.id for case in self.named(message)]
        correlations = correlations_of(message) or [message.key or ""]
        select = """SELECT id, key, process, token, kind, subject, correlation
                    FROM waits JOIN cases ON id = case_id"""
        rows = self._db.rows(
            f"""{select} WHERE case_id IN ({placeholders(named) or "NULL"})
                UNION {select} WHERE correlation IN ({placeholders(correlations)})""",
            [*named, *correlations],
        )
        sender = message.from_case
        in_touch = self.partners(sender) if sender else []
        ranks: dict[int, int] = {}
        for *fields, token, kind, subject, correlation in rows:
            case, wait = Addressee(*fields), Wait(token, kind, "", subject, correlation=correlation)
            found = rank(message, case, wait, [sender or 0] if case.id in in_touch else [])
            if found is not None:
                ranks[case.id] = min(found, ranks.get(case.id, found))
        return sorted((found, case_id) for case_id, found in ranks.items())

    def catchers(self, name: str, *, correlated: bool = False) -> list[tuple[str, str]]:
        """The processes and versions in which a running case can wait for this message."""
        sql = f"""SELECT DISTINCT process, version FROM message_catchers
                  WHERE {NAMED} AND correlated >= ?"""
        return self._db.rows(sql, (name, int(correlated)))

    def is_known(self, message: MessageRow) -> bool:
        """Whether a catcher has its name, or one that it may be meant for works its name out."""
        sql = """SELECT 1 FROM message_catchers WHERE name = ?
                 OR (name = '' AND correlated = 1 AND process = COALESCE(?, process)) LIMIT 1"""
        if self._db.row(sql, (message.name, message.process)):
            return True
        return any(self.can_catch(case.id, message.name) for case in self.named(message))

    def can_catch(self, case_id: int, name: str, *, by_expression: bool = True) -> bool:
        sql = f"""SELECT 1 FROM cases JOIN message_catchers USING (process, version)
                  WHERE id = ? AND {NAMED if by_expression else "name = ?"}"""
        return self._db.row(sql, (case_id, name)) is not None

    def is_awaited(self, message: MessageRow) -> bool:
        """Whether a case that it may be meant for is still open."""
        named = self.named(message)
        if message.from_case is not None:  # its sender alone is no reason to keep it
            named = [case for case in named if self.can_catch(case.id, message.name)]
        if named or message.case_id is not None:
            return bool(named)
        # A correlation shows whose it is only once that case waits for it.
        return bool(
            self._db.row(
                f"""SELECT 1 FROM message_catchers JOIN cases USING (process, version)
                   WHERE {NAMED} AND correlated = 1 AND status IN ('running', 'suspended')
                     AND process = COALESCE(?, process) AND started_at <= ? LIMIT 1""",
                (message.name, message.process, message.expires_at),
            )
        )
