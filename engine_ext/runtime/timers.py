"""Wakes the cases whose timers are due."""

import logging
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING

from engine_ext.core.clock import to_micros
from engine_ext.core.errors import Unavailable
from engine_ext.runtime.incidents import describe
from engine_ext.runtime.records import task_id

if TYPE_CHECKING:
    from engine_ext.runtime import Runtime

logger = logging.getLogger(__name__)

BATCH = 1000
POSTPONEMENT = timedelta(minutes=5)


class Timers:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._db = runtime.db

    def run_due(self, stop: Callable[[], bool]) -> int:
        due = self._db.column(
            f"""SELECT case_id FROM waits JOIN cases ON id = case_id
                WHERE kind = 'timer' AND subject IS NULL AND due <= ? AND status = 'running'
                ORDER BY due LIMIT {BATCH}""",
            (to_micros(self._runtime.clock.now()),),
        )
        return sum(self.wake(case_id) for case_id in dict.fromkeys(due) if not stop())

    def wake(self, case_id: int) -> bool:
        """Lets a case take its due timers and kept messages, unless another node is at it."""
        try:
            with self._db.transaction():
                if not self._db.row(
                    """SELECT 1 FROM cases WHERE id = ? AND status = 'running'
                       FOR UPDATE SKIP LOCKED""",
                    (case_id,),
                ):
                    return False
                with self._runtime.steps.open(case_id) as step:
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
        now = self._runtime.clock.now()
        with self._db.transaction():
            process = self._db.value(
                "SELECT process FROM cases WHERE id = ? FOR UPDATE", (case_id,)
            )
            for token, element in self._db.rows(
                """UPDATE waits SET due = ? WHERE case_id = ? AND kind = 'timer' AND due <= ?
                   RETURNING token, element""",
                (to_micros(now + POSTPONEMENT), case_id, to_micros(now)),
            ):
                self._runtime.incidents.open(
                    "timer",
                    task_id(case_id, token),
                    f"The timer could not fire, and will try again: {describe(error)}",
                    process=process,
                    case_id=case_id,
                    element=element,
                )
