"""Calls `run_due` in the background. What is due lives in the database, not here."""

import logging
import os
import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from engine_ext.core.errors import Unavailable

logger = logging.getLogger(__name__)

# Calls may overlap, so that one slow handler or training run does not hold up the timers.
THREADS = 4


class Worker:
    def __init__(self, run_due: Callable[[Callable[[], bool]], object]) -> None:
        self._run_due = run_due
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self._schedulers: dict[int, Any] = {}  # by process, as threads do not survive a fork

    def start(self, every: timedelta = timedelta(seconds=1)) -> None:
        """Does nothing if it runs in this process already."""
        with self._lock:
            if os.getpid() not in self._schedulers and not self._stopping.is_set():
                self._schedulers[os.getpid()] = self._schedule(every)

    def stop(self) -> None:
        """Lets the work in hand finish."""
        with self._lock:
            self._stopping.set()
            scheduler = self._schedulers.pop(os.getpid(), None)
        if scheduler:
            scheduler.shutdown()

    def _schedule(self, every: timedelta) -> Any:
        from apscheduler.executors.pool import ThreadPoolExecutor
        from apscheduler.schedulers.background import BackgroundScheduler

        # APScheduler reports every tick, and warns of each that it skips while all threads work.
        quiet = logging.getLogger(f"{__name__}.scheduler")
        quiet.setLevel(logging.ERROR)
        logging.getLogger(f"apscheduler.executors.{__name__}").setLevel(logging.ERROR)
        scheduler = BackgroundScheduler(
            executors={__name__: ThreadPoolExecutor(THREADS)}, timezone=UTC, logger=quiet
        )
        scheduler.add_job(
            self._tick,
            "interval",
            seconds=every.total_seconds(),
            next_run_time=datetime.now(UTC),
            executor=__name__,
            max_instances=THREADS,
            misfire_grace_time=None,
        )
        scheduler.start()
        return scheduler

    def _tick(self) -> None:
        try:
            self._run_due(self._stopping.is_set)
        except Unavailable as error:
            logger.warning("Background work is waiting for the database: %s", error)
