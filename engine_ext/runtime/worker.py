"""Calls `run_due` in the background. What is due lives in the database, not here."""

import atexit
import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from engine_ext.core.errors import InvalidInput, Unavailable

logger = logging.getLogger(__name__)

# Calls may overlap, so that one slow handler or training run does not hold up the timers.
THREADS = 4
EXIT_PATIENCE = 10  # seconds; work that is cut off runs again when its lease is over


class Worker:
    """Its threads are daemons: Python would join a pool's before any exit handler can stop them."""

    def __init__(
        self, run_due: Callable[[Callable[[], bool]], object], interrupt: Callable[[], object]
    ) -> None:
        self._run_due = run_due
        self._interrupt = interrupt  # ends work that is too long to wait for
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self._schedulers: dict[int, Any] = {}  # by process, as threads do not survive a fork
        self._calls: list[threading.Thread] = []

    def start(self, every: timedelta = timedelta(seconds=1)) -> None:
        """Does nothing if it runs in this process already."""
        if not isinstance(every, timedelta) or every <= timedelta(0):
            raise InvalidInput(f"every must be a timedelta above 0, not {every!r}.")
        with self._lock:
            if os.getpid() not in self._schedulers and not self._stopping.is_set():
                self._schedulers[os.getpid()] = self._schedule(every)
                atexit.register(self.stop, EXIT_PATIENCE)

    def stop(self, patience: float = threading.TIMEOUT_MAX) -> None:
        """Lets the work in hand finish."""
        atexit.unregister(self.stop)
        self._interrupt()
        with self._lock:
            self._stopping.set()
            scheduler = self._schedulers.pop(os.getpid(), None)
        if scheduler:
            scheduler.shutdown()
        began = time.monotonic()
        for call in self._calls:
            if call is not threading.current_thread():
                call.join(patience - (time.monotonic() - began))

    def _schedule(self, every: timedelta) -> Any:
        from apscheduler.executors.debug import DebugExecutor as InlineExecutor
        from apscheduler.schedulers.background import BackgroundScheduler

        # APScheduler reports every tick.
        quiet = logging.getLogger(f"{__name__}.scheduler")
        quiet.setLevel(logging.ERROR)
        logging.getLogger(f"apscheduler.executors.{__name__}").setLevel(logging.ERROR)
        scheduler = BackgroundScheduler(
            executors={__name__: InlineExecutor()}, timezone=UTC, logger=quiet
        )
        scheduler.add_job(
            self._tick,
            "interval",
            seconds=every.total_seconds(),
            next_run_time=datetime.now(UTC),
            executor=__name__,
            misfire_grace_time=None,
        )
        scheduler.start()
        return scheduler

    def _tick(self) -> None:
        self._calls = [call for call in self._calls if call.is_alive()]
        if len(self._calls) < THREADS:
            call = threading.Thread(target=self._call, name="engine-ext worker", daemon=True)
            with suppress(RuntimeError):  # Python 3.12 starts no thread while it exits
                call.start()
                self._calls.append(call)

    def _call(self) -> None:
        try:
            self._run_due(self._stopping.is_set)
        except Unavailable as error:
            logger.warning("Background work is waiting for the database: %s", error)
        except Exception:
            logger.exception("Background work failed, and will be tried again")
