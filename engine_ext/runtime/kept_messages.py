"""Messages that came early, and signals for suspended cases."""

from dataclasses import dataclass
from typing import Any, Literal

from engine_ext.core import values
from engine_ext.core.clock import to_micros
from engine_ext.core.model import Wait
from engine_ext.core.values import own_copy
from engine_ext.db import Database
from engine_ext.runtime.step import Step


@dataclass
class KeptMessages:
    _db: Database

    def deliver(self, step: Step, waits: list[Wait]) -> bool:
        """Gives the case the oldest message that came early for one of its waits, if any."""
        wanted = {(w.kind, w.subject) for w in waits if w.kind in ("message", "signal")}
        row = step.row
        if not wanted or row.status != "running":
            return False
        kept = self._db.rows(
            """SELECT id, kind, name, variables, sent_by FROM kept_messages
               WHERE (key = ? OR case_id = ?) AND COALESCE(process, ?) = ?
                 AND COALESCE(from_case, 0) <> ? AND expires_at >= ? ORDER BY id""",
            (row.key, row.id, row.process, row.process, row.id, to_micros(step.now)),
        )
        for number, kind, name, variables, sender in kept:
            if (kind, name) in wanted and self._db.execute(
                "DELETE FROM kept_messages WHERE id = ?", (number,)
            ):
                actor, step.by = step.by, sender
                deliver(step, kind, name, values.loads(variables))
                step.by = actor
                return True
        return False

    def forget(self, process: str, case_id: int, key: str | None) -> None:
        """Drops those for an erased case's key, unless another case may still take them."""
        self._db.execute(
            """DELETE FROM kept_messages
               WHERE key = ? AND (process = ? OR from_case = ? OR NOT EXISTS (
                   SELECT 1 FROM cases WHERE key = kept_messages.key AND ended_at IS NULL))""",
            (key, process, case_id),
        )


def deliver(
    step: Step, kind: Literal["message", "signal"], name: str, variables: dict[str, Any]
) -> None:
    """A message ends the oldest wait for it; a signal ends all that are open now."""
    execution = step.running()
    tokens = [wait.token for wait in execution.waits() if (wait.kind, wait.subject) == (kind, name)]
    for token in tokens if kind == "signal" else tokens[:1]:
        if any(wait.token == token for wait in execution.waits()):  # unless one interrupted it
            execution.complete(token, own_copy(variables))
