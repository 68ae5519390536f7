"""Lets SQLite's writers take turns.

SQLite's own waiting only sleeps and tries again, so a writer that commits and begins in a loop
would keep all others out. A writer that has to wait therefore leaves a file beside the database,
and the others stand back until it is gone.
"""

import os
import sqlite3
import threading
import time
from contextlib import suppress
from pathlib import Path

BUSY_TIMEOUT = 0.004  # seconds that a writer's connection waits by itself
_LOOK_EVERY = 0.001  # so that a run of quick steps does not ask the file system at each
_STAND_BACK = 0.05  # at most, as the file may be that of a process that was killed


class Turns:
    def __init__(self, database: Path | None) -> None:
        self._marker = database and f"{database}-waiting"
        self._next_look = 0.0
        self.reset()

    def reset(self) -> None:
        self._next, self._writer = threading.Lock(), threading.Lock()

    def enter(self, timeout: float) -> bool:
        """Among this process's threads. With one lock, its holder could take it straight back."""
        if not (self._next.acquire(False) or self._next.acquire(timeout=timeout)):
            return False
        try:
            return self._writer.acquire(False) or self._writer.acquire(timeout=timeout)
        finally:
            self._next.release()

    def leave(self) -> None:
        self._writer.release()

    def begin(self, connection: sqlite3.Connection, give_up: float) -> None:
        """Among processes."""
        if self._marker and (now := time.monotonic()) > self._next_look:
            self._next_look = now + _LOOK_EVERY
            self._stand_back(self._marker)
        waited = False
        try:
            while True:
                try:
                    connection.execute("BEGIN IMMEDIATE")
                    return
                except sqlite3.OperationalError as error:
                    busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                    if not (busy and self._marker) or time.monotonic() > give_up:
                        raise
                waited = True
                with suppress(OSError):
                    Path(self._marker).touch()
        finally:
            if waited:
                self._clear()

    def _stand_back(self, marker: str) -> None:
        until = time.monotonic() + _STAND_BACK
        while os.access(marker, os.F_OK):
            if time.monotonic() > until:
                return self._clear()
            time.sleep(0.0005)
        return None

    def _clear(self) -> None:
        with suppress(OSError):
            Path(self._marker or "").unlink()
