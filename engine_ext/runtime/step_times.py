"""How long steps take, added up over all nodes so that any of them can report it."""

import threading
import time
from bisect import bisect_left
from contextlib import suppress

from engine_ext.core.errors import Unavailable
from engine_ext.db import Database

BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)  # seconds
_SAVE_EVERY = 10.0


class StepTimes:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._lock = threading.Lock()
        self._unsaved: list[float] = []
        self._saved_at = time.perf_counter()

    def add(self, began: float) -> None:
        """Takes a step that began at this `time.perf_counter()`, and has just been stored."""
        now = time.perf_counter()
        self._unsaved.append(now - began)
        if now - self._saved_at > _SAVE_EVERY:
            self._saved_at = now
            self._db.after_commit(self.save)

    def save(self) -> None:
        with self._lock:
            taken = self._unsaved[:]
            del self._unsaved[: len(taken)]
        buckets: dict[int, list[float]] = {}
        for seconds in taken:
            buckets.setdefault(bisect_left(BOUNDS, seconds), []).append(seconds)
        if buckets:
            # The step before this has committed, and must not seem to have failed.
            with suppress(Unavailable), self._db.transaction():
                self._db.execute_many(
                    """INSERT INTO step_times (bucket, steps, seconds) VALUES (?, ?, ?)
                       ON CONFLICT (bucket) DO UPDATE
                       SET steps = step_times.steps + excluded.steps,
                           seconds = step_times.seconds + excluded.seconds""",
                    [(number, len(each), sum(each)) for number, each in sorted(buckets.items())],
                )

    def totals(self) -> tuple[list[int], float]:
        """The steps up to each of `BOUNDS` and above the last, and their seconds together."""
        self.save()
        rows = self._db.rows("SELECT bucket, steps, seconds FROM step_times")
        steps = {bucket: count for bucket, count, _ in rows}
        return [steps.get(n, 0) for n in range(len(BOUNDS) + 1)], sum(row[2] for row in rows)
