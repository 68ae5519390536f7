"""Takes back an import, a batch at a time. Any node finishes an undo that was cut short."""

from dataclasses import dataclass

from msgspec import Struct

from engine_ext.core.clock import Clock, from_micros
from engine_ext.core.errors import Conflict
from engine_ext.core.events import ACTIVITY_KINDS, Event
from engine_ext.core.text import counted
from engine_ext.db import Database, placeholders
from engine_ext.history.batches import EVENTS, batches_of_cases
from engine_ext.history.eraser import Eraser
from engine_ext.history.followers import Followers
from engine_ext.history.import_drafts import EARLIER, Earlier
from engine_ext.history.import_matching import closing
from engine_ext.history.log import ACTOR, History
from engine_ext.runtime.event_log import to_row
from engine_ext.runtime.external_cases import ExternalCases
from engine_ext.work.worker import Stop

_RESTORED_AT_ONCE = 100  # cases; each takes several statements


class Undone(Struct):
    removed: int = 0  # cases that the import had added
    restored: int = 0  # cases that it had changed
    kept: int = 0  # cases that stay as they are, because something was posted to them since

    def __str__(self) -> str:
        done = f"Removed {counted(self.removed, 'case')}, and put {self.restored:,} back as before."
        kept = f" Kept {counted(self.kept, 'case')} to which something has been posted since."
        return done + kept * bool(self.kept)


@dataclass
class Undoing:
    _db: Database
    _clock: Clock
    _log: History
    _external: ExternalCases
    _followers: Followers
    _eraser: Eraser

    def begin(self, number: int) -> None:
        """Within a transaction, for the holder of the bulk lock."""
        if later := self._db.value(
            """SELECT MAX(import_id) FROM import_changes AS later WHERE import_id > ? AND (
                   EXISTS (SELECT 1 FROM events WHERE case_id = later.case_id AND import_id = ?)
                   OR EXISTS (SELECT 1 FROM import_changes
                              WHERE case_id = later.case_id AND import_id = ?))""",
            (number, number, number),
        ):
            raise Conflict(f"Import {later} has changed some of these cases since. Undo it first.")
        self._db.execute("UPDATE imports SET status = 'undoing' WHERE id = ?", (number,))

    def finish(self, stop: Stop = lambda: False) -> Undone:
        """For the holder of the bulk lock."""
        undone = Undone()
        sql = "SELECT id, process, after_event, last_event FROM imports WHERE status = 'undoing'"
        for number, process, after, last in self._db.rows(sql):
            for first in range(after, last, EVENTS):
                if stop():
                    return undone
                self._remove_cases(number, process, first, last, undone)
            while self._restore_cases(number, process, last, undone):
                if stop():
                    return undone
            with self._db.transaction():
                self._db.execute("UPDATE imports SET status = 'undone' WHERE id = ?", (number,))
                self._eraser.note_cleanup(process, requested=True)
        return undone

    def _remove_cases(
        self, number: int, process: str, first: int, last: int, undone: Undone
    ) -> None:
        """Those that the import began in one stretch of the log."""
        begun = """id IN (SELECT case_id FROM events
                          WHERE id > ? AND id <= ? AND import_id = ? AND kind = 'start')"""
        for batch in batches_of_cases(self._db, begun, [first, first + EVENTS, number]):
            with self._db.transaction():
                if case_ids := self._untouched(process, batch, last, undone):
                    among = f"case_id IN ({placeholders(case_ids)}) ORDER BY id"
                    self._followers.retract(self._log.read(among, case_ids))
                    self._eraser.delete(process, case_ids, "undo")
            undone.removed += len(case_ids)

    def _restore_cases(self, number: int, process: str, last: int, undone: Undone) -> bool:
        """False once there are none left."""
        sql = "SELECT case_id, earlier FROM import_changes WHERE import_id = ? LIMIT ?"
        if not (earlier := dict(self._db.rows(sql, (number, _RESTORED_AT_ONCE)))):
            return False
        with self._db.transaction():
            if case_ids := self._untouched(process, list(earlier), last, undone):
                among = f"case_id IN ({placeholders(case_ids)}) AND import_id = ? ORDER BY id"
                added = self._log.read(among, [*case_ids, number])
                self._followers.retract([e for e in added if e.kind in ACTIVITY_KINDS])
            for case_id in case_ids:
                self._restore(case_id, process, EARLIER.loads(earlier[case_id]))
            self._db.execute_many(
                "DELETE FROM import_changes WHERE case_id = ? AND import_id = ?",
                [(case_id, number) for case_id in earlier],
            )
        undone.restored += len(case_ids)
        return True

    def _untouched(self, process: str, case_ids: list[int], last: int, undone: Undone) -> list[int]:
        """Locks the cases, and returns those that have had no news since the import."""
        self._external.lock(process)
        self._log.lock(case_ids)
        # An event that an undo has put back is no news. It has its import, or 0 for none.
        # Nor is an adaptation, which the import itself has set off.
        news = f"""SELECT DISTINCT case_id FROM events WHERE case_id IN ({placeholders(case_ids)})
                   AND id > ? AND import_id IS NULL AND COALESCE(participant, '') <> ?
                   AND kind IN ('task', 'rule', 'edit', 'report')"""
        touched = set(self._db.column(news, [*case_ids, last, ACTOR]))
        undone.kept += len(touched)
        return sorted(self._log.summaries(case_ids).keys() - touched)

    def _restore(self, case_id: int, process: str, earlier: Earlier) -> None:
        was = earlier.standing
        sql = "SELECT version, ended_at FROM cases WHERE id = ?"
        [(version, ended_at)] = self._db.rows(sql, (case_id,))
        if ended_at is not None:
            self._external.reopen(case_id, process, version, from_micros(ended_at))
        self._log.append_imported([(*row[:-1], row[-1] or 0) for row in earlier.replaced])
        self._external.move_start(case_id, from_micros(was.started_at))
        self._db.execute(
            """UPDATE cases SET status = ?, activity_count = ?, ended_at = ?, variables = ?
               WHERE id = ?""",
            (was.status, was.activity_count, was.ended_at, was.variables, case_id),
        )
        events = [Event(str(case_id), "Import undone", self._clock.now(), "note")]
        if was.ended_at is None:
            self._external.heard_of(process, [case_id])
        else:
            self._external.forget(case_id)
            events.append(closing(case_id, was))
        for event in events:
            event.process, event.version = process, version
        self._log.append(list(map(to_row, events)))
