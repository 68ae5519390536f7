"""Does what is due, when asked or in the background. What is due lives in the database."""

import atexit
import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, wait
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from msgspec import Struct

from engine_ext.core.errors import InvalidInput, Unavailable
from engine_ext.work.watchdog import Overdue, Watchdog

logger = logging.getLogger(__name__)

MAX_ROUNDS = 100  # work can make more work without end, such as a loop of service tasks
PATIENCE = 10.0  # seconds at a stop; work that is cut off runs again when its lease is over

TIMERS = "A timer"  # as overdue work

Stop = Callable[[], bool]
Lane = Callable[[Stop], int]


class Health(Struct, omit_defaults=True):
    """A node is "stuck" if one of its calls hangs, or its worker leaves timers overdue."""

    status: Literal["ok", "overdue", "stuck"]
    overdue: list[Overdue] = []


class _DaemonPool(Executor):
    """The standard pool refuses work once the main thread has ended, and holds up the exit."""

    def __init__(self) -> None:
        self.running: set[Future[Any]] = set()

    def submit(self, call: Callable[..., Any], /, *args: Any, **_: Any) -> Future[Any]:
        done: Future[Any] = Future()
        threading.Thread(target=lambda: done.set_result(call(*args)), daemon=True).start()
        self.running.add(done)
        done.add_done_callback(self.running.discard)
        return done


class Worker:
    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self.stopping = threading.Event()  # long work watches it
        self._lanes: dict[Lane, int] = {}
        self._lock = threading.Lock()
        self._running: dict[int, tuple[Any, _DaemonPool]] = {}  # by process, in case of a fork

    def add_lane(self, lane: Lane, threads: int = 1) -> None:
        """`lane(stop)` does a batch of due work until `stop()`, and returns how many things it did.

        In the background each lane has its own threads, so that none waits for another.
        """
        self._lanes[lane] = threads

    def run_due(self) -> int:
        """Does what is due, and what that makes due. Returns how many things it did."""
        done = self._drain(*self._lanes)
        self._watchdog.check()
        return done

    def health(self) -> Health:
        overdue = self._watchdog.overdue()
        works = os.getpid() in self._running
        stuck = any(each.hung or (works and each.work == TIMERS) for each in overdue)
        return Health("stuck" if stuck else "overdue" if overdue else "ok", overdue)

    def start(self, every: timedelta = timedelta(seconds=1)) -> None:
        """Does due work in background threads until `close`. A second call does nothing."""
        if not isinstance(every, timedelta) or every <= timedelta(0):
            raise InvalidInput(f"every must be a timedelta above 0, not {every!r}.")
        with self._lock:
            if os.getpid() not in self._running and not self.stopping.is_set():
                self._running[os.getpid()] = self._schedule(every)
                atexit.register(self.stop)

    def stop(self, patience: float | None = PATIENCE) -> None:
        """Lets the work in hand finish, for up to so many seconds."""
        atexit.unregister(self.stop)
        with self._lock:
            self.stopping.set()
            running = self._running.pop(os.getpid(), None)
        if running:
            running[0].shutdown()
            wait(running[1].running.copy(), patience)

    def _schedule(self, every: timedelta) -> tuple[Any, _DaemonPool]:
        from apscheduler.executors.pool import BasePoolExecutor
        from apscheduler.schedulers.background import BackgroundScheduler

        quiet = logging.getLogger(f"apscheduler.executors.{__name__}")
        quiet.setLevel(logging.ERROR)  # it reports every tick

        class DaemonExecutor(BasePoolExecutor):
            def __init__(self) -> None:
                super().__init__(pool)

        pool = _DaemonPool()
        scheduler = BackgroundScheduler(
            executors={__name__: DaemonExecutor()}, timezone=UTC, logger=quiet
        )
        for lane, threads in (self._lanes | {self._watch: 1}).items():
            scheduler.add_job(
                self._run_lane,
                "interval",
                [lane],
                seconds=every.total_seconds(),
                next_run_time=datetime.now(UTC),
                executor=__name__,
                max_instances=threads,
                misfire_grace_time=None,
            )
        scheduler.start()
        return scheduler, pool

    def _watch(self, stop: Stop) -> int:
        self._watchdog.check(patient=True)
        return 0

    def _run_lane(self, lane: Lane) -> None:
        try:
            self._drain(lane)
        except Unavailable as error:
            logger.warning("Background work is waiting for the database: %s", error)
        except Exception:
            if not self.stopping.is_set():  # else the engine was closed under it
                logger.exception("Background work failed, and will be tried again")

    def _drain(self, *lanes: Lane) -> int:
        total, stop = 0, self.stopping.is_set
        for _ in range(MAX_ROUNDS):
            if not (done := sum(lane(stop) for lane in lanes if not stop())):
                break
            total += done
        return total
