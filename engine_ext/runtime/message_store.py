"""Every message that was accepted, and what became of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from engine_ext.core import values
from engine_ext.core.clock import from_micros
from engine_ext.db import Database, placeholders

# A service's result or error is kept like a message while its case is suspended.
Kind = Literal["message", "signal", "result", "error"]
MessageStatus = Literal[
    "kept",  # until a case waits for it
    "held",  # until an owner releases or discards it
    "delivered",
    "expired",
    "discarded",
]
WAITING = "status IN ('kept', 'held')"


class Message(Struct):
    id: int
    kind: Kind
    name: str
    status: MessageStatus
    problem: str | None  # why it is held, or has expired
    key: str | None
    case_id: int | None  # the case that it names, was held for or was delivered to
    process: str | None
    from_case: int | None  # if a diagram threw it
    sent_by: str | None
    sent_at: datetime | None
    expires_at: datetime | None  # None while it is kept for a case, until that ends
    variables: dict[str, Any]  # dropped once it is delivered or discarded


class MessageRow(Struct, kw_only=True):
    id: int = 0
    kind: Kind = "message"
    name: str
    status: MessageStatus = "kept"
    problem: str | None = None
    key: str | None = None
    case_id: int | None = None
    process: str | None = None
    from_case: int | None = None
    token: int | None = None  # the one wait that it is for; of a signal, the last that it reaches
    correlations: str | None = None  # a JSON list of those in its own variables
    sent_by: str | None = None
    sent_at: int | None = None
    expires_at: int
    outlasts: int = 1  # whether a running case keeps it beyond that
    due: int | None = None  # when to look at it again
    digest: str | None = None  # of its name and variables
    may_be_copy: int = 0  # it came from outside, without an id
    repeat_key: str | None = None  # a digest of its id and its address
    variables: str

    def public(self, awaited: bool) -> Message:
        shared = {name: getattr(self, name) for name in Message.__struct_fields__}
        lasts = self.status == "held" or (self.status == "kept" and awaited and self.outlasts)
        shared["expires_at"] = None if lasts else from_micros(self.expires_at)
        shared |= {"sent_at": from_micros(self.sent_at), "variables": values.loads(self.variables)}
        return Message(**shared)


_FIELDS = MessageRow.__struct_fields__


@dataclass
class MessageStore:
    _db: Database

    def add(self, row: MessageRow, correlations: Sequence[str] = ()) -> None:
        row.correlations = values.dumps({"": list(correlations)}) if correlations else None
        columns = {name: value for name, value in asdict(row).items() if name != "id"}
        row.id = self._db.value(
            f"""INSERT INTO messages ({", ".join(columns)})
                VALUES ({placeholders(columns)}) RETURNING id""",
            list(columns.values()),
        )
        self._db.execute_many(
            "INSERT INTO message_correlations (correlation, message) VALUES (?, ?)",
            [(correlation, row.id) for correlation in correlations],
        )

    def select(self, condition: str, params: Sequence[Any]) -> list[MessageRow]:
        rows = self._db.rows(f"SELECT {', '.join(_FIELDS)} FROM messages WHERE {condition}", params)
        return [MessageRow(**dict(zip(_FIELDS, row, strict=True))) for row in rows]

    def change(self, row: MessageRow, **changes: Any) -> bool:
        """False, with nothing changed, if another call has changed its status first."""
        assignments = ", ".join(f"{name} = ?" for name in changes)
        sql = f"UPDATE messages SET {assignments} WHERE id = ? AND status = ?"
        if not self._db.execute(sql, [*changes.values(), row.id, row.status]):
            return False
        for name, value in changes.items():
            setattr(row, name, value)
        if row.correlations and row.status in ("delivered", "discarded"):
            self._db.execute("DELETE FROM message_correlations WHERE message = ?", (row.id,))
        return True

    def delete(self, row: MessageRow) -> bool:
        self._db.execute("DELETE FROM message_correlations WHERE message = ?", (row.id,))
        return self._db.execute("DELETE FROM messages WHERE id = ?", (row.id,)) > 0


def correlations_of(row: MessageRow) -> list[str]:
    return values.loads(row.correlations)[""] if row.correlations else []
