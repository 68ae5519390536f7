"""SQLite, in write-ahead mode: many readers beside one writer."""

import os
import re
import sqlite3
import threading
import time
import uuid
import weakref
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engine_ext.core.errors import EngineError, InvalidInput, Unavailable
from engine_ext.db.database import Database, Row
from engine_ext.db.turns import BUSY_TIMEOUT, Turns

if TYPE_CHECKING:
    import sqlite_utils

LOCK_TIMEOUT = 30.0  # seconds
MAX_REBUILT_BYTES = 32 * 2**20  # writers wait for it
_WAL_HEADERS = 32 + 24  # bytes: the file's and one frame's

# Otherwise sqlite3 raises and drops two AttributeErrors for each NULL that it binds.
sqlite3.register_adapter(type(None), {None: None}.get)

_open: "weakref.WeakSet[SQLite]" = weakref.WeakSet()
_connecting = threading.RLock()  # held across a fork


@lru_cache(maxsize=1024)
def _translate(sql: str) -> str:
    # A writer holds the whole file, so it needs no row locks.
    sql = re.sub(r"\sFOR UPDATE( OF \w+)?( SKIP LOCKED)?", "", sql)
    return sql.replace("BIGSERIAL PRIMARY KEY", "INTEGER PRIMARY KEY AUTOINCREMENT")


def _utilities(connection: sqlite3.Connection) -> "sqlite_utils.Database":
    import sqlite_utils  # late, because it imports pandas wherever that is installed

    return sqlite_utils.Database(connection, execute_plugins=False)


def _try_to_lock(connection: sqlite3.Connection) -> bool:
    try:
        connection.execute("PRAGMA journal_mode = OFF")
        connection.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True


class SQLite(Database):
    driver_error = sqlite3.Error
    _translate = staticmethod(_translate)

    def __init__(self, path: str, sync_each_commit: bool) -> None:
        super().__init__()
        self.path = None if path == ":memory:" else Path(path).absolute()
        self._uri = self.path.as_uri() if self.path else f"file:/{uuid.uuid4().hex}?vfs=memdb"
        self._synchronous = "FULL" if sync_each_commit else "NORMAL"
        self._idle: deque[sqlite3.Connection] = deque()
        self._idle_writer: deque[sqlite3.Connection] = deque()
        self._connections: set[sqlite3.Connection] = set()
        self._turns = Turns(self.path)
        self._cuts_log = False
        self._next_rebuild = float("-inf")
        _open.add(self)

    def lock(self, name: str) -> None:
        """The transaction already excludes every other writer."""

    def recent_rows(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        # Each commit empties the page cache of every connection but the one that made it.
        if self._thread.connection is None and self._idle_writer:
            with suppress(Exception):  # `rows` then waits longer, or explains it
                connection = self._idle_writer.pop()
                try:
                    return connection.execute(_translate(sql), params).fetchall()
                finally:
                    self._put_away(connection, self._idle_writer)
        return self.rows(sql, params)

    def settled_id(self, table: str) -> int:
        return self.value(f"SELECT MAX(id) FROM {table}") or 0

    def table_names(self) -> list[str]:
        return self.column(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
        )

    def run_script(self, script: str) -> None:
        # `executescript` would commit, and that of sqlite-utils takes quadratic time to avoid it.
        statement = ""
        for piece in script.split(";"):
            statement += f"{piece};"
            if sqlite3.complete_statement(statement):
                self.execute(statement)
                statement = ""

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

    def rebuild(self) -> bool:
        # `secure_delete` misses the copies that moving rows between pages leaves in unused space.
        pages = self.value("PRAGMA page_count") - self.value("PRAGMA freelist_count")
        if not self.path or pages * self.value("PRAGMA page_size") > MAX_REBUILT_BYTES:
            return True
        if (began := time.monotonic()) < self._next_rebuild:
            return False
        if not self._turns.enter(LOCK_TIMEOUT):
            raise _Locked(self.path)
        try:
            self.rows("VACUUM")
        finally:
            self._turns.leave()
        # It may take a twentieth of the time, and can save up for a minute.
        self._next_rebuild = max(self._next_rebuild, began - 60) + 20 * (time.monotonic() - began)
        return True

    def scrub(self) -> bool:
        """Copies the write-ahead log into the file, then starts it anew and cuts it off.

        `wal_checkpoint(TRUNCATE)` would keep writers out while it waits for readers. And if it does
        not get the write lock, it runs beside the writer, which before SQLite 3.51.3 can lose
        commits (the WAL-reset bug). So this holds the write lock itself.
        """
        log = Path(f"{self.path}-wal")
        if not (self.path and log.exists()):
            return True
        with self.transaction():
            busy, frames, copied = self._use(lambda _: self._checkpoint())
            size = log.stat().st_size
        if busy or copied < frames:
            return False
        with self.transaction():
            self.rows("PRAGMA journal_size_limit = 0")
            self._cuts_log = True
            self.rows(f"PRAGMA user_version = {self.value('PRAGMA user_version')}")  # any write
            one_page = _WAL_HEADERS + self.value("PRAGMA page_size")
        return log.stat().st_size < max(size, one_page + 1)

    @contextmanager
    def bulk_lock(self, *, wait: bool = True) -> Iterator[bool]:
        # An empty database beside this one: SQLite's file locks work on every system.
        uri = self._uri.replace("?", "-bulk?") if not self.path else f"{self._uri}-bulk"
        with ExitStack() as held:
            try:
                link = held.enter_context(closing(sqlite3.connect(uri, uri=True, timeout=0)))
                while not (taken := _try_to_lock(link)) and wait:
                    time.sleep(0.05)
            except sqlite3.Error as error:
                raise self._explain(error) or error from error
            yield taken

    def reserve_ids(self, table: str, count: int) -> Sequence[int]:
        first = self.next_id(table) or 1
        self.set_next_id(table, first + count)
        return range(first, first + count)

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
        self.rows("VACUUM INTO ?", (str(target),))
        with closing(sqlite3.connect(target)) as copy:
            _utilities(copy).enable_wal()

    def keep_others_out(self) -> bool:
        """Until `close`, no other connection can use the file. False if one has it open now.

        After this, use the database only within transactions.
        """
        self._disconnect()
        connection = self._connect(self._idle_writer, 0)
        try:
            # In write-ahead mode every open connection holds a shared lock, even while idle.
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            connection.execute("BEGIN EXCLUSIVE")
            connection.execute("COMMIT")
        except sqlite3.Error as error:
            self._close(connection)
            if isinstance(explained := self._explain(error), _Locked):
                return False
            raise explained or error from error
        self._idle_writer.append(connection)
        return True

    def _checkpoint(self) -> Row:
        # On a connection of its own: taking one from the pool could wait for a fork.
        with closing(sqlite3.connect(self._uri, uri=True, timeout=LOCK_TIMEOUT)) as beside:
            return beside.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()[0]

    def _borrow(self) -> sqlite3.Connection:
        return self._connect(self._idle, LOCK_TIMEOUT)

    def _give_back(self, connection: sqlite3.Connection) -> None:
        self._put_away(connection, self._idle)

    def _begin(self, queue: Hashable) -> sqlite3.Connection:
        give_up = time.monotonic() + LOCK_TIMEOUT
        if not self._turns.enter(LOCK_TIMEOUT):
            raise _Locked(self.path)
        try:
            # In memory a commit waits for the readers, and there is no other process.
            connection = self._connect(
                self._idle_writer, BUSY_TIMEOUT if self.path else LOCK_TIMEOUT
            )
        except BaseException:
            self._turns.leave()
            raise
        try:
            self._turns.begin(connection, give_up)
        except BaseException:
            self._finish(connection)
            raise
        return connection

    def _finish(self, connection: sqlite3.Connection) -> None:
        if self._cuts_log:  # for one commit only: a log that has to grow again is slower
            self._cuts_log = False
            with suppress(sqlite3.Error):
                connection.execute("PRAGMA journal_size_limit = -1")
        self._put_away(connection, self._idle_writer)
        self._turns.leave()

    def _connect(self, idle: deque[sqlite3.Connection], timeout: float) -> sqlite3.Connection:
        try:
            return idle.pop()
        except IndexError:
            return self._connect_anew(timeout)

    def _connect_anew(self, timeout: float) -> sqlite3.Connection:
        with _connecting:
            connection = sqlite3.connect(
                self._uri,
                uri=True,
                timeout=LOCK_TIMEOUT,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=512,
            )
            self._connections.add(connection)
        try:
            connection.execute(f"PRAGMA synchronous = {self._synchronous}")
            connection.execute("PRAGMA secure_delete = ON")  # erased data leaves the file
            connection.execute(f"PRAGMA busy_timeout = {timeout * 1000:.0f}")
        except sqlite3.Error:
            self._close(connection)
            raise
        return connection

    def _put_away(self, connection: sqlite3.Connection, idle: deque[sqlite3.Connection]) -> None:
        try:
            reusable = not (connection.in_transaction or self._closed)
        except sqlite3.ProgrammingError:  # closed after a failure
            reusable = False
        if reusable:
            idle.append(connection)
        else:
            self._close(connection)

    def _close(self, connection: sqlite3.Connection) -> None:
        connection.close()
        self._connections.discard(connection)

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
        for idle in (self._idle, self._idle_writer):
            with suppress(IndexError):
                while True:
                    self._close(idle.pop())


class _Locked(Unavailable):
    def __init__(self, path: Path | None) -> None:
        super().__init__(
            f"The database {path} is locked by another writer. Nothing was changed; try again."
        )


def _before_fork() -> None:
    """A connection that crosses a fork loses its file locks, and leaves the child locked out."""
    give_up = time.monotonic() + LOCK_TIMEOUT
    _connecting.acquire()
    # A thread that forks within its own transaction would wait for itself.
    if any(db._thread.connection for db in list(_open)):
        give_up = 0
    for db in [db for db in list(_open) if db.path]:
        db._disconnect()
        while db._connections and time.monotonic() < give_up:
            time.sleep(0.0005)
            db._disconnect()


def _in_child() -> None:
    global _connecting
    _connecting = threading.RLock()
    for db in list(_open):
        if db._thread.connection is None:
            db._turns.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=lambda: _connecting.release(), after_in_child=_in_child
    )
