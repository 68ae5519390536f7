"""PostgreSQL, through a pool of psycopg connections."""

import hashlib
import os
import selectors
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import psycopg
from psycopg import errors
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg_pool import ConnectionPool, PoolTimeout

from engine_ext.core.errors import EngineError, InvalidInput, Unavailable
from engine_ext.db.database import Database

POOL_SIZE = 16
CONNECT_TIMEOUT = 5  # seconds
LOCK_TIMEOUT = 30
SETTLE_TIMEOUT = 2
TRUSTED_IDLE = 5  # seconds for which a quiet connection is taken to be alive


class Connection(psycopg.Connection[Any]):
    used_at = 0.0
    finish: Callable[[], None]  # gives back what its transaction holds

    def is_alive(self) -> bool:
        """Asks the server only if it has spoken unasked, or has been quiet for a while."""
        try:
            with (
                selectors.SelectSelector() if os.name == "nt" else selectors.PollSelector() as poll
            ):
                poll.register(self.fileno(), selectors.EVENT_READ)
                if poll.select(0) or time.monotonic() - self.used_at > TRUSTED_IDLE:
                    self.execute("")
        except psycopg.OperationalError:
            return False
        return True


# A server takes no writes for a moment when its standby takes over.
_PASSING = (
    psycopg.OperationalError,
    errors.ReadOnlySqlTransaction,
    errors.IdleInTransactionSessionTimeout,
)


@lru_cache(maxsize=1024)
def _translate(sql: str) -> str:
    return sql.replace(" WITHOUT ROWID", "").replace("%", "%%").replace("?", "%s")


def _lock_number(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), signed=True)


class _PlainNumber(Loader):
    """SUM and AVG give an int or a float, as on SQLite."""

    def load(self, data: Buffer) -> int | float:
        digits = bytes(data)
        return int(digits) if digits.lstrip(b"-").isdigit() else float(digits)


class Postgres(Database):
    driver_error = psycopg.Error
    _translate = staticmethod(_translate)

    def __init__(self, url: str, sync_each_commit: bool) -> None:
        super().__init__()
        self._url = url
        self._sync_each_commit = sync_each_commit
        self._pools: dict[int, ConnectionPool[Connection]] = {}  # by process, in case of a fork
        self._queues: WeakValueDictionary[Hashable, threading.Semaphore] = WeakValueDictionary()
        try:
            # A pool would hide a wrong password or host behind its timeout.
            psycopg.connect(url, connect_timeout=CONNECT_TIMEOUT).close()
        except psycopg.ProgrammingError:
            # The driver's message repeats the URL, password included.
            raise InvalidInput("The PostgreSQL URL is malformed.") from None
        except psycopg.OperationalError as error:
            raise Unavailable(f"Cannot connect to PostgreSQL: {error}") from error
        self._pool()

    def lock(self, name: str) -> None:
        self.execute("SELECT pg_advisory_xact_lock(?)", (_lock_number(name),))

    @contextmanager
    def bulk_lock(self, *, wait: bool = True) -> Iterator[bool]:
        number = _lock_number(f"bulk:{self.value('SELECT current_schema()')}")
        with ExitStack() as held:
            try:
                # Outside the pool, so that callers who wait here leave it to the holder.
                link = held.enter_context(
                    psycopg.connect(self._url, autocommit=True, connect_timeout=CONNECT_TIMEOUT)
                )
                attempt = "SELECT 1 WHERE pg_try_advisory_lock(%s)"
                while not (taken := bool(link.execute(attempt, (number,)).rowcount)) and wait:
                    time.sleep(0.05)
            except psycopg.Error as error:
                raise self._explain(error) or error from error
            try:
                yield taken
            finally:
                with suppress(psycopg.Error):  # closing would free it only a moment later
                    link.execute("SELECT pg_advisory_unlock_all()")

    def reserve_ids(self, table: str, count: int) -> Sequence[int]:
        sql = "SELECT nextval(pg_get_serial_sequence(?, 'id')) FROM generate_series(1, ?)"
        return sorted(self.column(sql, (table, count)))

    def settled_id(self, table: str) -> int:
        # Ids are drawn before commit, so a lower one may still be on its way. Whoever drew it
        # holds this lock on the table until then. Watching the locks delays no writer.
        highest = self.value(f"SELECT MAX(id) FROM {table}") or 0
        writers = set(self._writers(table))
        give_up = time.monotonic() + SETTLE_TIMEOUT
        while writers:
            if time.monotonic() > give_up:
                return 0
            time.sleep(0.002)
            writers.intersection_update(self._writers(table))
        return highest

    def _writers(self, table: str) -> list[str]:
        return self.column(
            """SELECT virtualtransaction FROM pg_locks
               WHERE relation = CAST(? AS regclass) AND mode = 'RowExclusiveLock'
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
                 AND pid IS DISTINCT FROM pg_backend_pid()""",
            (table,),
        )

    def table_names(self) -> list[str]:
        return self.column("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")

    def run_script(self, script: str) -> None:
        self.execute(script)

    def prepare(self) -> None:
        """The server needs nothing."""

    def rebuild(self) -> bool:
        """`VACUUM FULL` would lock every reader out."""
        return True

    def scrub(self) -> bool:
        """The server's autovacuum does it."""
        return True

    def set_next_id(self, table: str, next_id: int) -> None:
        self.execute("SELECT setval(pg_get_serial_sequence(?, 'id'), ?, false)", (table, next_id))

    def _pool(self) -> ConnectionPool[Connection]:
        process = os.getpid()
        if process not in self._pools:
            pool: ConnectionPool[Connection] = ConnectionPool(
                self._url,
                connection_class=Connection,
                kwargs={"autocommit": True, "connect_timeout": CONNECT_TIMEOUT},
                configure=self._configure,
                min_size=1,
                max_size=POOL_SIZE,
                timeout=CONNECT_TIMEOUT,
                reconnect_timeout=2,  # then the next call tries anew, without a long back-off
                open=False,
            )
            self._pools.setdefault(process, pool)
        pool = self._pools[process]
        if pool.closed:
            pool.open()
        return pool

    def _configure(self, connection: Connection) -> None:
        connection.adapters.register_loader("numeric", _PlainNumber)
        connection.execute(f"SET lock_timeout = '{LOCK_TIMEOUT}s'")
        connection.execute("SET default_transaction_isolation = 'read committed'")
        if not self._sync_each_commit:
            connection.execute("SET synchronous_commit = off")

    def _borrow(self) -> Connection:
        connection = self._pool().getconn()
        if connection.is_alive():
            return connection
        connection.close()
        self._give_back(connection)
        return self._pool().getconn()

    def _give_back(self, connection: Connection) -> None:
        pool, lost = self._pools[os.getpid()], connection.closed
        connection.used_at = time.monotonic()
        pool.putconn(connection)
        if lost and not self._closed:
            pool.check()  # after a restart of the server, the idle ones are dead too

    def _begin(self, queue: Hashable) -> Connection:
        with ExitStack() as undo:
            if queue is not None:
                turn = self._queues.setdefault((os.getpid(), queue), threading.Semaphore())
                if not turn.acquire(timeout=LOCK_TIMEOUT):
                    raise Unavailable("Another call has held this case for too long. Try again.")
                undo.callback(turn.release)
            connection = self._borrow()
            undo.callback(self._give_back, connection)
            connection.execute("BEGIN")
            connection.finish = undo.pop_all().close
        return connection

    def _finish(self, connection: Connection) -> None:
        connection.finish()

    def _explain(self, error: Exception) -> EngineError | None:
        cause = str(error).partition("\n")[0]
        if isinstance(error, psycopg.DataError | errors.ProgramLimitExceeded):
            return InvalidInput(f"The database cannot hold this value: {cause}")
        if isinstance(error, PoolTimeout):
            return Unavailable("PostgreSQL is out of reach or too busy. Try again.")
        if isinstance(error, errors.InsufficientPrivilege | errors.InvalidSchemaName):
            return InvalidInput(
                f"PostgreSQL refused: {cause}. The engine needs a schema that exists, "
                "in which its user may create and change tables."
            )
        if isinstance(error, _PASSING):
            return Unavailable(f"PostgreSQL did not finish the call: {cause}. Try again.")
        return None

    def _disconnect(self) -> None:
        if pool := self._pools.get(os.getpid()):
            pool.close()
