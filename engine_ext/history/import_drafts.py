"""An import's last stages: it is written in many short transactions, then published in one.

Until then its events are hidden and its cases wait in a table of their own. The writer holds the
bulk lock, so there is one draft at a time, and whoever else gets that lock may discard it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from engine_ext.core.clock import Clock, to_micros
from engine_ext.core.errors import Conflict, InvalidInput, Unavailable
from engine_ext.core.stored import Format
from engine_ext.db import Database, placeholders
from engine_ext.history.batches import EVENTS
from engine_ext.history.followers import Followers
from engine_ext.history.import_matching import Change, Standing
from engine_ext.history.import_records import RESULT, Imported
from engine_ext.history.log import History
from engine_ext.runtime.event_log import to_row
from engine_ext.runtime.external_cases import ExternalCases
from engine_ext.runtime.processes import Processes
from engine_ext.work.worker import Stop

MAX_CORRECTIONS = 20_000  # followers take them back in the transaction that publishes

_STANDING = ", ".join(Standing.__struct_fields__)


class Earlier(Struct):
    """What it takes to undo an import's change to a known case."""

    standing: Standing
    replaced: list[list[Any]]  # rows of events, each with its own import last


EARLIER = Format("case before an import", Earlier)


@dataclass
class Drafts:
    _db: Database
    _clock: Clock
    _processes: Processes
    _log: History
    _external: ExternalCases
    _followers: Followers

    def begin(self, result: Imported, file: str | None, by: str | None) -> int:
        """Returns the import's id."""
        self._clear_cases()
        with self._db.transaction():
            number: int = self._db.value(
                """INSERT INTO imports (process, status, file, at, actor, after_event, result)
                   VALUES (?, 'writing', ?, ?, ?, 0, ?) RETURNING id""",
                (result.process, file, to_micros(self._clock.now()), by, RESULT.dumps(result)),
            )
            after = self._log.begin_draft(number)
            self._db.execute("UPDATE imports SET after_event = ? WHERE id = ?", (after, number))
        return number

    def write(self, number: int, changes: Sequence[Change]) -> None:
        """Gives the new cases their ids. Of each change, only what publishing needs is left."""
        changes = [change for change in changes if change.after]
        if not changes:
            return
        with self._db.transaction():
            self._hold(number)
            new = [change for change in changes if change.effect == "new"]
            ids = self._db.reserve_ids("cases", len(new))
            for change, case_id in zip(new, ids, strict=True):
                change.case_id = case_id
            rows = [(change.case_id, *row, number) for change in changes for row in change.rows]
            if is_short := len(rows) <= 2 * EVENTS:
                self._log.append_imported(rows)
                self._write_cases(number, changes)
        if not is_short:  # one very long case
            for first in range(0, len(rows), EVENTS):
                with self._db.transaction():
                    self._hold(number)
                    self._log.append_imported(rows[first : first + EVENTS])
            with self._db.transaction():
                self._hold(number)
                self._write_cases(number, changes)

    def publish(
        self,
        number: int,
        process: str,
        changes: dict[str, Change],
        match_again: Callable[[str], Change],
    ) -> bool:
        """Within a transaction. True if a case had changed meanwhile, and was matched again."""
        self._hold(number)
        self._external.lock(process)
        self._processes.ensure(process)
        for key in (stale := self._stale(process, changes)):
            for table in ("events", "import_changes"):
                sql = f"DELETE FROM {table} WHERE case_id = ? AND import_id = ?"
                self._db.execute(sql, (changes[key].case_id, number))
            self._db.execute("DELETE FROM draft_cases WHERE case_id = ?", (changes[key].case_id,))
            changes[key] = match_again(key)
            self.write(number, [changes[key]])
        drafted = [(change, change.after) for change in changes.values() if change.after]
        replaced = [event for change, _ in drafted for event in change.replaced]
        check_corrections(len(replaced))
        if replaced:
            self._followers.retract(replaced)
        self._add_cases(process, sum(change.effect == "new" for change, _ in drafted))
        self._change_cases(number)
        self._external.heard_of(process, [c.case_id for c, to in drafted if to.ended_at is None])
        self._external.forget(
            *(c.case_id for c, to in drafted if c.before and to.ended_at is not None)
        )
        self._log.end_draft(number)
        return bool(stale)

    def conclude(self, number: int, result: Imported) -> None:
        """In the transaction that publishes it."""
        self._db.execute(
            """UPDATE imports SET status = 'done', result = ?,
                   last_event = (SELECT COALESCE(MAX(id), 0) FROM events) WHERE id = ?""",
            (RESULT.dumps(result), number),
        )

    def clear_away(self) -> None:
        """Discards the draft of an import that was killed. One that is being written stays."""
        if self._db.row("SELECT 1 FROM imports WHERE status = 'writing' LIMIT 1"):
            with self._db.bulk_lock(wait=False) as is_abandoned:
                if is_abandoned:
                    self.discard_abandoned()

    def discard_abandoned(self, stop: Stop = lambda: False) -> None:
        """For the holder of the bulk lock."""
        sql = """UPDATE imports SET last_event = (SELECT COALESCE(MAX(id), 0) FROM events)
                 WHERE status = 'writing' RETURNING id, after_event, last_event"""
        with self._db.transaction():
            abandoned = self._db.rows(sql)
        for number, after, last in abandoned:
            for first in range(after, last, EVENTS):
                if stop():
                    return
                self._db.execute(
                    "DELETE FROM events WHERE id > ? AND id <= ? AND import_id = ?",
                    (first, first + EVENTS, number),
                )
            self._delete_in_batches("import_changes", "import_id = ?", [number])
            self._clear_cases()
            with self._db.transaction():
                self._db.execute("DELETE FROM imports WHERE id = ?", (number,))
                self._log.end_draft(number)

    def tidy(self) -> None:
        """After publishing. What a failure leaves goes with its case, or before the next draft."""
        with suppress(Unavailable):
            self._clear_cases()

    def _hold(self, number: int) -> None:
        """Fences out a writer that lost the bulk lock along with its connection."""
        sql = "SELECT 1 FROM imports WHERE id = ? AND last_event IS NULL FOR UPDATE"
        if not self._db.row(sql, (number,)):
            raise Unavailable("The import lost its lock, and nothing was added. Try again.")

    def _write_cases(self, number: int, changes: Sequence[Change]) -> None:
        self._db.execute_many(
            f"""INSERT INTO draft_cases (case_id, seen, reopens, key, version, {_STANDING})
                VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
            [
                (c.case_id, c.seen, int(c.reopens), c.key, c.version, *astuple(c.after))
                for c in changes
                if c.after
            ],
        )
        self._db.execute_many(
            "INSERT INTO import_changes (case_id, import_id, earlier) VALUES (?, ?, ?)",
            [
                (c.case_id, number, EARLIER.dumps(Earlier(c.before, self._rows_replaced(c))))
                for c in changes
                if c.before
            ],
        )
        for change in changes:
            change.rows = []
            for standing in filter(None, (change.before, change.after)):
                standing.variables = ""

    def _rows_replaced(self, change: Change) -> list[list[Any]]:
        if not change.replaced:
            return []
        sql = "SELECT id, import_id FROM events WHERE case_id = ?"
        imports = dict(self._db.rows(sql, (change.case_id,)))
        return [[*to_row(event), imports.get(event.position)] for event in change.replaced]

    def _stale(self, process: str, changes: dict[str, Change]) -> list[str]:
        known = "SELECT case_id FROM draft_cases WHERE seen IS NOT NULL"
        self._db.value(
            f"SELECT COUNT(*) FROM (SELECT 1 FROM cases WHERE id IN ({known}) FOR UPDATE) AS held"
        )
        fresh = set(
            self._db.column(
                """SELECT case_id FROM draft_cases AS draft JOIN cases ON id = case_id
                   WHERE seen IS NOT NULL AND NOT EXISTS (
                       SELECT 1 FROM events WHERE events.case_id = draft.case_id
                       AND events.id > seen AND import_id IS NULL)"""
            )
        )
        taken = self._db.column(
            """SELECT key FROM draft_cases AS draft WHERE seen IS NULL AND EXISTS (
                   SELECT 1 FROM cases WHERE cases.key = draft.key
                   AND process = ? AND key_use = 0)""",
            (process,),
        )
        return taken + [key for key, c in changes.items() if c.before and c.case_id not in fresh]

    def _add_cases(self, process: str, count: int) -> None:
        added = self._db.execute(
            f"""INSERT INTO cases (id, process, origin, key, version, {_STANDING})
                SELECT case_id, ?, 'import', key, version, {_STANDING} FROM draft_cases
                WHERE seen IS NULL ORDER BY case_id ON CONFLICT DO NOTHING""",
            (process,),
        )
        if added < count:
            raise Conflict("One of the log's cases was posted during the import. Import it again.")

    def _change_cases(self, number: int) -> None:
        self._db.execute(
            """DELETE FROM events WHERE kind IN ('end', 'cancel') AND COALESCE(import_id, 0) <> ?
               AND case_id IN (SELECT case_id FROM draft_cases WHERE reopens = 1)""",
            (number,),
        )
        self._db.execute(
            """UPDATE events
               SET at = (SELECT started_at FROM draft_cases WHERE case_id = events.case_id)
               WHERE kind = 'start' AND case_id IN (
                   SELECT case_id FROM draft_cases AS draft JOIN cases ON id = case_id
                   WHERE seen IS NOT NULL AND draft.started_at <> cases.started_at)"""
        )
        self._db.execute(
            f"""UPDATE cases SET ({_STANDING}) =
                    (SELECT {_STANDING} FROM draft_cases WHERE case_id = cases.id)
                WHERE id IN (SELECT case_id FROM draft_cases WHERE seen IS NOT NULL)"""
        )

    def _clear_cases(self) -> None:
        self._delete_in_batches("draft_cases", "1 = 1", [])

    def _delete_in_batches(self, table: str, condition: str, params: list[int]) -> None:
        some = f"SELECT case_id FROM {table} WHERE {condition} LIMIT {EVENTS}"
        while ids := self._db.column(some, params):
            sql = f"DELETE FROM {table} WHERE {condition} AND case_id IN ({placeholders(ids)})"
            self._db.execute(sql, [*params, *ids])


def check_corrections(count: int) -> None:
    if count > MAX_CORRECTIONS:
        raise InvalidInput(
            f"The log corrects {count:,} events, and an import corrects up to "
            f"{MAX_CORRECTIONS:,}. Undo the earlier import, then import this log."
        )
