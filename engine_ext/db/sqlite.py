"""SQLite, in write-ahead mode: many readers beside one writer."""

import os
import re
import sqlite3
import threading
import time
import uuid
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from engine_ext.core.errors import EngineError, InvalidInput, Unavailable
from engine_ext.db.database import Database, Row

if TYPE_CHECKING:
    import sqlite_utils

LOCK_TIMEOUT = 30.0  # seconds

_open: "weakref.WeakSet[SQLite]" = weakref.WeakSet()


@lru_cache(maxsize=1024)
def _translate(sql: str) -> str:
    # A writer holds the whole file, so it needs no row locks.
    sql = re.sub(r"\sFOR UPDATE( OF \w+)?( SKIP LOCKED)?", "", sql)
    return sql.replace("BIGSERIAL PRIMARY KEY", "INTEGER PRIMARY KEY AUTOINCREMENT")


def _utilities(connection: sqlite3.Connection) -> "sqlite_utils.Database":
    import sqlite_utils  # late, because it imports pandas wherever that is installed

    return sqlite_utils.Database(connection, execute_plugins=False)


class SQLite(Database):
    driver_error = sqlite3.Error
    _translate = staticmethod(_translate)

    def __init__(self, path: str, sync_each_commit: bool) -> None:
        super().__init__()
        self.path = None if path == ":memory:" else Path(path).absolute()
        self._uri = self.path.as_uri() if self.path else f"file:/{uuid.uuid4().hex}?vfs=memdb"
        self._synchronous = "FULL" if sync_each_commit else "NORMAL"
        self._idle: deque[sqlite3.Connection] = deque()
        # Threads queue here, because SQLite's own waiting sleeps and is not fair.
        self._writer = threading.Lock()
        _open.add(self)

    def lock(self, name: str) -> None:
        """The transaction already excludes every other writer."""

    def settled_id(self, table: str) -> int:
        return self.value(f"SELECT MAX(id) FROM {table}") or 0

    def table_names(self) -> list[str]:
        return self.column(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
        )

    def run_script(self, script: str) -> None:
        self._use(lambda link: _utilities(link).executescript(_translate(script)))

    def prepare(self) -> None:
        # Switching the journal ignores the busy timeout, so processes that start together retry.
        give_up = time.monotonic() + LOCK_TIMEOUT
        while self.path:
            try:
                return self._use(lambda link: _utilities(link).enable_wal())
            except _Locked:
                if time.monotonic() > give_up:
                    raise
                time.sleep(0.02)
        return None

    def scrub(self) -> None:
        if self._thread.connection is None:
            self.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def batches(self, sql: str) -> Iterator[list[Row]]:
        """Within a transaction: a large result, a part at a time."""
        cursor = self._use(lambda link: link.execute(sql))
        while rows := self._use(lambda _: cursor.fetchmany(2000)):
            yield rows

    def next_id(self, table: str) -> int | None:
        """The id that the table will give out next, if it has given out any."""
        last = self.value("SELECT seq FROM sqlite_sequence WHERE name = ?", (table,))
        return None if last is None else int(last) + 1

    def set_next_id(self, table: str, next_id: int) -> None:
        self.execute("DELETE FROM sqlite_sequence WHERE name = ?", (table,))
        self.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (table, next_id - 1))

    def backup(self, target: Path) -> None:
        """Writes one consistent moment to a new file, while others go on writing."""
        self.execute("VACUUM INTO ?", (str(target),))
        with closing(sqlite3.connect(target)) as copy:
            _utilities(copy).enable_wal()

    def _borrow(self) -> sqlite3.Connection:
        with suppress(IndexError):
            return self._idle.pop()
        connection = sqlite3.connect(
            self._uri,
            uri=True,
            timeout=LOCK_TIMEOUT,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )
        try:
            connection.execute(f"PRAGMA synchronous = {self._synchronous}")
            connection.execute("PRAGMA secure_delete = ON")  # erased data leaves the file
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _give_back(self, connection: sqlite3.Connection) -> None:
        with suppress(sqlite3.ProgrammingError):  # closed after a failure
            if connection.in_transaction or self._closed:
                connection.close()
            else:
                self._idle.append(connection)

    def _begin(self) -> sqlite3.Connection:
        connection = self._borrow()
        if not self._writer.acquire(timeout=LOCK_TIMEOUT):
            self._give_back(connection)
            raise _Locked(self.path)
        try:
            connection.execute("BEGIN IMMEDIATE")
        except BaseException:
            self._finish(connection)
            raise
        return connection

    def _finish(self, connection: sqlite3.Connection) -> None:
        self._writer.release()
        self._give_back(connection)

    def _explain(self, error: Exception) -> EngineError | None:
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                return _Locked(self.path)
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                return Unavailable(
                    f"Cannot write to {self.path}: {error}. Nothing was changed. "
                    "Check that the disk has room, then try again."
                )
            case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
                return InvalidInput(
                    f"Cannot use {self.path}: {error}. Its folder must exist and be writable."
                )
            case sqlite3.SQLITE_NOTADB | sqlite3.SQLITE_CORRUPT:
                return InvalidInput(f"{self.path} is damaged, or no SQLite database: {error}.")
        return None

    def _disconnect(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()


class _Locked(Unavailable):
    def __init__(self, path: Path | None) -> None:
        super().__init__(
            f"The database {path} is locked by another writer. Nothing was changed; try again."
        )


def _close_before_fork() -> None:
    # A connection that crosses a fork loses its file locks, which can corrupt the database.
    for db in list(_open):
        if db.path:
            db._disconnect()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_before_fork)
