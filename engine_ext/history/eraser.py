"""Deletes cases with all that is stored about them, and lets features take part.

A case's own rows go in one transaction. Its traces elsewhere, such as a label in a report or an
old page in SQLite's log, go in a clean-up that this transaction notes, so it survives a crash.
"""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from msgspec import Struct

from engine_ext.core.clock import Clock, to_micros
from engine_ext.core.errors import Unavailable
from engine_ext.db import Database, placeholders
from engine_ext.history.case_names import export_name
from engine_ext.history.followers import Followers
from engine_ext.runtime.erased_keys import ErasedKeys
from engine_ext.runtime.event_log import PUBLISHED
from engine_ext.runtime.message_erasure import MessageErasure
from engine_ext.runtime.processes import Processes
from engine_ext.work.incidents import Incidents
from engine_ext.work.leases import new_nonce
from engine_ext.work.watchdog import Watchdog
from engine_ext.work.worker import Stop

logger = logging.getLogger(__name__)

_NOTED, _TIDIED, _REBUILT = range(3)  # a clean-up's stages; scrubbing the files comes last
_SCRUB_TRIES = 5  # most readers are gone in a moment

Reason = Literal["request", "retention", "undo", "removal"]


class Erasing(Struct, frozen=True):
    """Ended cases of one process that are about to be erased."""

    process: str
    case_ids: Sequence[int]
    reason: Literal["request", "retention"]


@dataclass
class Eraser:
    _db: Database
    _clock: Clock
    _processes: Processes
    _messages: MessageErasure
    _keys: ErasedKeys
    _followers: Followers
    _incidents: Incidents
    _watchdog: Watchdog

    def __post_init__(self) -> None:
        self._before: list[Callable[[Erasing], object]] = []
        self._after: list[Callable[[str, bool], object]] = []
        self._on_removal: list[Callable[[str], object]] = []
        self._awaited: list[str] = []
        self._watchdog.watch(self._overdue)

    def before_erasing(self, listener: Callable[[Erasing], object]) -> None:
        """Calls `listener(erasing)` in the transaction that erases cases, while they can be read.

        It is the place to keep anonymous totals. Rows with a `case_id` are deleted without it. If
        it raises, nothing is erased. It is not called for an undone import or a removed process.
        """
        self._before.append(listener)

    def after_erasing(self, listener: Callable[[str, bool], object]) -> None:
        """Calls `listener(process, requested)` after cases have gone, to remove copies of them.

        It runs outside any transaction, at least once, on any node. `requested` is False if only
        retention erased them.
        """
        self._after.append(listener)

    def before_removing(self, listener: Callable[[str], object]) -> None:
        """Calls `listener(process)` in the transaction that removes a process, which has no cases.

        Rows with a `process` are deleted without it.
        """
        self._on_removal.append(listener)

    def wait_for(self, follower: str) -> None:
        """Erases a case only once this follower, which every node must have, has seen all of it."""
        self._awaited.append(follower)

    def seen_by_all(self, case_ids: Sequence[int], *, patient: bool) -> list[int]:
        """Those that no awaited follower still needs. Only the `patient` wait for a failing one."""
        excused = set() if patient else self._followers.failing()
        positions = self._followers.positions()
        reached = [positions[name] for name in self._awaited if name not in excused]
        sql = f"""SELECT case_id FROM events
                  WHERE case_id IN ({placeholders(case_ids)}) AND id > ? AND {PUBLISHED}"""
        unseen = set(self._db.column(sql, [*case_ids, min(reached)]) if reached else ())
        return [case_id for case_id in case_ids if case_id not in unseen]

    def delete(self, process: str, case_ids: Sequence[int], reason: Reason) -> None:
        """Within a transaction that has locked the cases. Call `clean_up` after it."""
        among = f"IN ({placeholders(case_ids)})"
        if reason == "request" or reason == "retention":
            cases = self._db.rows(
                f"SELECT id, key, key_use, ended_at FROM cases WHERE id {among}", case_ids
            )
            for listener in self._before:
                listener(Erasing(process, case_ids, reason))
            self._keys.add(process, [(export_name(*case), ended) for *case, ended in cases])
        if reason != "undo":
            self._leave_ends(case_ids)
            self._messages.forget(process, case_ids, requested=reason != "retention")
        self._db.execute(f"DELETE FROM cases WHERE id {among}", case_ids)
        for table in self._tables_with["case_id"]:
            kept = " AND id NOT IN (SELECT position FROM erased_ends)" * (table == "events")
            self._db.execute(f"DELETE FROM {table} WHERE case_id {among}{kept}", case_ids)
        self.note_cleanup(process, requested=reason != "retention")

    def delete_process(self, process: str) -> None:
        """Within a transaction, once its cases have gone. The audit trail stays."""
        for follower in self._awaited:
            self._followers.lock(follower)  # a batch in hand may still write about the process
        for listener in self._on_removal:
            listener(process)
        self._messages.forget_process(process)
        for table in set(self._tables_with["process"]) - {"audit", "events"}:
            self._db.execute(f"DELETE FROM {table} WHERE process = ?", (process,))
        self._processes.finish_removal(process)
        self.note_cleanup(process, requested=True)

    def note_cleanup(self, process: str, *, requested: bool) -> None:
        self._db.execute(
            """INSERT INTO erasure_cleanups (erased_from, since, revision, requested)
               VALUES (?, ?, ?, ?)
               ON CONFLICT (erased_from) DO UPDATE SET stage = 0,
                   revision = excluded.revision,
                   requested = erasure_cleanups.requested | excluded.requested""",
            (process, to_micros(self._clock.now()), new_nonce(), int(requested)),
        )

    def clean_up(self) -> None:
        """Never fails: what it cannot finish now is left to `run_due`."""
        try:
            self._clean_up(_SCRUB_TRIES)
        except Unavailable as error:
            logger.warning("The clean-up after an erasure has to wait: %s", error)

    def run_due(self, stop: Stop) -> int:
        cleanups, first_end = self._db.rows(
            """SELECT (SELECT COUNT(*) FROM erasure_cleanups),
                      (SELECT MIN(position) FROM erased_ends)"""
        )[0]
        if first_end is not None and first_end <= (seen := self._followers.slowest()):
            with self._db.transaction():
                ends = "SELECT position FROM erased_ends WHERE position <= ?"
                self._db.execute(f"DELETE FROM events WHERE id IN ({ends})", (seen,))
                self._db.execute("DELETE FROM erased_ends WHERE position <= ?", (seen,))
        if cleanups:
            self._clean_up(1)
        return 0  # it makes nothing else due

    def _clean_up(self, scrub_tries: int) -> None:
        sql = "SELECT erased_from, revision, requested, stage FROM erasure_cleanups"
        progressed, finished = False, []
        for process, revision, requested, was in self._db.rows(sql):
            stage = _TIDIED if was == _NOTED and self._tidy(process, bool(requested)) else was
            stage = _REBUILT if stage == _TIDIED and self._db.rebuild() else stage
            if stage != was:
                progressed = True
                self._db.execute(
                    """UPDATE erasure_cleanups SET stage = ?, requested = 0
                       WHERE erased_from = ? AND revision = ?""",
                    (stage, process, revision),
                )
            finished += [(process, revision)] * (stage == _REBUILT)
        for attempt in range(scrub_tries if progressed or finished else 0):
            time.sleep(0.01 * attempt)
            if self._db.scrub():
                done = "DELETE FROM erasure_cleanups WHERE erased_from = ? AND revision = ?"
                self._db.execute_many(done, finished)
                return

    def _tidy(self, process: str, requested: bool) -> bool:
        try:
            for listener in self._after if self._processes.exists(process) else ():
                listener(process, requested)
        except Unavailable:
            raise
        except Exception:  # the watchdog tells if it never works
            logger.exception("The clean-up after an erasure in %r failed", process)
            return False
        self._incidents.erase_causes(process, spare_open=not requested)
        return True

    def _leave_ends(self, case_ids: Sequence[int]) -> None:
        """A follower that is behind, as on a node that is down, still learns that they ended."""
        unseen = f"""case_id IN ({placeholders(case_ids)}) AND id > ?
                     AND kind IN ('end', 'cancel') AND {PUBLISHED}"""
        params = [*case_ids, self._followers.slowest()]
        if self._db.execute(
            f"INSERT INTO erased_ends SELECT id FROM events WHERE {unseen}", params
        ):
            self._db.execute(f"UPDATE events SET participant = NULL WHERE {unseen}", params)

    def _overdue(self, before: int) -> list[tuple[str, int]]:
        since = self._db.value(
            "SELECT MIN(since) FROM erasure_cleanups WHERE since <= ?", (before,)
        )
        return [] if since is None else [("The clean-up after an erasure", since)]

    @cached_property
    def _tables_with(self) -> dict[str, list[str]]:
        columns = {table: self._db.column_names(table) for table in self._db.table_names()}
        return {
            name: [table for table in columns if name in columns[table]]
            for name in ("case_id", "process")
        }
