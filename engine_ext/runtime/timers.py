"""Wakes the cases whose timers are due."""

import logging
from dataclasses import dataclass
from datetime import timedelta

from engine_ext.core.clock import Clock, to_micros
from engine_ext.core.errors import Unavailable
from engine_ext.db import Database
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.records import task_id
from engine_ext.runtime.versions import Versions
from engine_ext.work.incidents import Incidents, describe
from engine_ext.work.watchdog import Watchdog
from engine_ext.work.worker import TIMERS, Stop

logger = logging.getLogger(__name__)

BATCH = 1000
POSTPONEMENT = timedelta(minutes=5)


@dataclass
class Timers:
    _db: Database
    _clock: Clock
    _versions: Versions
    _store: CaseStore
    _incidents: Incidents
    _watchdog: Watchdog

    def __post_init__(self) -> None:
        self._watchdog.watch(lambda before: [(TIMERS, due) for _, due in self._due(before, 1)])

    def run_due(self, stop: Stop) -> int:
        due = dict(self._due(to_micros(self._clock.now()), BATCH))
        return sum(self._wake(case_id) for case_id in due if not stop())

    def _due(self, by: int, limit: int) -> list[tuple[int, int]]:
        return self._db.rows(
            f"""SELECT case_id, due FROM waits JOIN cases ON id = case_id
                WHERE kind = 'timer' AND subject IS NULL AND due <= ? AND status = 'running'
                  AND {self._versions.runnable} ORDER BY due LIMIT ?""",
            (by, limit),
        )

    def _wake(self, case_id: int) -> bool:
        """Fires a case's due timers, unless another node is at it."""
        try:
            with self._db.transaction():
                if not self._db.row(
                    """SELECT 1 FROM cases WHERE id = ? AND status = 'running'
                       FOR UPDATE SKIP LOCKED""",
                    (case_id,),
                ):
                    return False
                with self._store.step(case_id, timers=False) as step:
                    step.running().fire_timers()
        except Unavailable:
            raise
        except Exception as error:
            logger.exception("Case %s could not be woken", case_id)
            self._postpone(case_id, error)
            return False
        return True

    def _postpone(self, case_id: int, error: Exception) -> None:
        """One case that cannot move must not hold up the timers of the others."""
        now = self._clock.now()
        with self._db.transaction():
            process = self._db.value(
                "SELECT process FROM cases WHERE id = ? FOR UPDATE", (case_id,)
            )
            for token, element in self._db.rows(
                """UPDATE waits SET due = ? WHERE case_id = ? AND kind = 'timer' AND due <= ?
                   RETURNING token, element""",
                (to_micros(now + POSTPONEMENT), case_id, to_micros(now)),
            ):
                message = f"The timer could not fire, and will try again: {describe(error)}"
                self._incidents.open(
                    "timer", task_id(case_id, token), message, process, case_id, element
                )
