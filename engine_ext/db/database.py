"""The one code path that both databases share.

SQL is written once, with `?` placeholders, `BIGSERIAL PRIMARY KEY`, `FOR UPDATE [SKIP LOCKED]`
and `WITHOUT ROWID`; each subclass translates what it lacks. Pass no booleans, and rely on neither
the order of NULLs nor the letter case of LIKE.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence, Sized
from contextlib import AbstractContextManager, suppress
from types import TracebackType
from typing import Any, TypeVar

from engine_ext.core.errors import EngineError, InvalidInput

Row = Any  # a tuple; what it holds depends on the query
Result = TypeVar("Result")


def placeholders(values: Sized) -> str:
    return ", ".join("?" * len(values))


def _execute(connection: Any, sql: str, params: Sequence[Any]) -> Any:
    return connection.execute(sql, params).rowcount


def _fetch(connection: Any, sql: str, params: Sequence[Any]) -> Any:
    return connection.execute(sql, params).fetchall()


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.connection: Any = None  # set while this thread is in a transaction
        self.depth = 0  # nested blocks entered
        self.savepoints = 0  # how many of those have run a statement
        self.after_commit: list[Callable[[], object]] = []


class Database(ABC):
    """Statements join the calling thread's transaction; outside one, each commits by itself."""

    driver_error: type[Exception]

    def __init__(self) -> None:
        self._thread = _ThreadState()
        self._closed = False

    def transaction(self, queue: Hashable = None) -> "_Transaction":
        """All or nothing. A block within a block is undone alone when it fails.

        `queue` names what it will lock. This node's callers who name the same thing wait for each
        other without holding a connection, so that one locked case cannot use them all up.
        """
        return _Transaction(self, queue)

    def after_commit(self, callback: Callable[[], object]) -> None:
        """Calls back once the present transaction has committed, and never if it is undone."""
        if self._thread.connection is None:
            callback()
        else:
            self._thread.after_commit.append(callback)

    def execute(self, sql: str, params: Sequence[Any] = ()) -> int:
        """Returns the number of rows changed."""
        if self._thread.connection is None:
            with self.transaction():  # so that it waits its turn like every other writer
                return self.execute(sql, params)
        changed: int = self._use(_execute, self._translate(sql), params)
        return changed

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        if len(rows) == 1:
            self.execute(sql, rows[0])
        elif rows:
            with self.transaction():
                self._use(lambda link: link.cursor().executemany(self._translate(sql), rows))

    def rows(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        found: list[Row] = self._use(_fetch, self._translate(sql), params)
        return found

    def recent_rows(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        """As `rows`, for a quick look at what this node is likely to have written."""
        return self.rows(sql, params)

    def row(self, sql: str, params: Sequence[Any] = ()) -> tuple[Any, ...] | None:
        found = self.rows(sql, params)
        return found[0] if found else None

    def value(self, sql: str, params: Sequence[Any] = ()) -> Any:
        found = self.rows(sql, params)
        return found[0][0] if found else None

    def column(self, sql: str, params: Sequence[Any] = ()) -> list[Any]:
        return [row[0] for row in self.rows(sql, params)]

    def insert(self, table: str, row: Mapping[str, Any]) -> bool:
        """False if a unique key is taken. The names are the program's, never a user's."""
        sql = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({placeholders(row)})"
        return self.execute(f"{sql} ON CONFLICT DO NOTHING", tuple(row.values())) > 0

    def close(self) -> None:
        self._closed = True
        self._disconnect()

    @abstractmethod
    def lock(self, name: str) -> None:
        """Waits for, then holds to the transaction's end, a lock that all nodes share."""

    @abstractmethod
    def bulk_lock(self, *, wait: bool = True) -> AbstractContextManager[bool]:
        """The one lock for work that spans many transactions. It holds up no other writer.

        Unlike a lease it is free the moment its holder dies. Yields False if it is held and
        `wait` is off.
        """

    @abstractmethod
    def reserve_ids(self, table: str, count: int) -> Sequence[int]:
        """Rising ids that the table will not give out itself. Call it within a transaction."""

    @abstractmethod
    def settled_id(self, table: str) -> int:
        """An id at or below which no row can still appear. Call it outside a transaction."""

    @abstractmethod
    def table_names(self) -> list[str]: ...

    @abstractmethod
    def run_script(self, script: str) -> None:
        """Runs several statements within the present transaction."""

    @abstractmethod
    def prepare(self) -> None:
        """Sets up a database that is about to be migrated."""

    @abstractmethod
    def rebuild(self) -> bool:
        """Writes the data anew, if that is quick, so that no stray copy of a deleted row stays.

        False if it has been done so often of late that other writers need their turn first.
        Call it outside a transaction, and `scrub` after it.
        """

    @abstractmethod
    def scrub(self) -> bool:
        """Removes deleted rows from the files, as far as a client can, and waits for no reader.

        False if a reader was in the way. Call it outside a transaction.
        """

    @abstractmethod
    def set_next_id(self, table: str, next_id: int) -> None: ...

    def column_names(self, table: str) -> list[str]:
        cursor = self._use(lambda link: link.execute(f"SELECT * FROM {table} LIMIT 0").description)
        return [column[0] for column in cursor]

    @abstractmethod
    def _translate(self, sql: str) -> str: ...

    @abstractmethod
    def _borrow(self) -> Any: ...

    @abstractmethod
    def _give_back(self, connection: Any) -> None: ...

    @abstractmethod
    def _begin(self, queue: Hashable) -> Any:
        """Borrows a connection and starts a writing transaction on it."""

    @abstractmethod
    def _finish(self, connection: Any) -> None:
        """Gives back what `_begin` took."""

    @abstractmethod
    def _explain(self, error: Exception) -> EngineError | None:
        """The user's version of a driver's error; None for a fault in the program."""

    @abstractmethod
    def _disconnect(self) -> None: ...

    def _use(self, work: Callable[..., Result], *arguments: Any) -> Result:
        thread = self._thread
        try:
            if (connection := thread.connection) is not None:
                # Savepoints wait for a first statement, so a block without SQL costs nothing.
                while thread.savepoints < thread.depth:
                    connection.execute(f"SAVEPOINT level_{thread.savepoints + 1}")
                    thread.savepoints += 1
                return work(connection, *arguments)
            self._require_open()
            connection = self._borrow()
            try:
                return work(connection, *arguments)
            finally:
                self._give_back(connection)
        except self.driver_error as error:
            raise self._explain(error) or error from error
        except (OverflowError, UnicodeEncodeError) as error:
            raise InvalidInput(f"The database cannot hold this value: {error}") from error

    def _require_open(self) -> None:
        if self._closed:
            raise EngineError("The engine is closed.")


class _Transaction:
    __slots__ = ("_callbacks", "_db", "_queue")

    def __init__(self, db: Database, queue: Hashable) -> None:
        self._db = db
        self._queue = queue

    def __enter__(self) -> None:
        db, thread = self._db, self._db._thread
        self._callbacks = len(thread.after_commit)
        if thread.connection is not None:
            thread.depth += 1
            return
        db._require_open()
        try:
            thread.connection = db._begin(self._queue)
        except db.driver_error as error:
            raise db._explain(error) or error from error

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        thread = self._db._thread
        if error is not None:
            del thread.after_commit[self._callbacks :]
        if thread.depth:
            self._leave_nested(failed=error is not None)
        else:
            self._leave_outermost(failed=error is not None)

    def _leave_nested(self, failed: bool) -> None:
        db, thread = self._db, self._db._thread
        level = thread.depth
        thread.depth -= 1
        if thread.savepoints < level:
            return
        thread.savepoints -= 1
        try:
            if failed:
                thread.connection.execute(f"ROLLBACK TO SAVEPOINT level_{level}")
            thread.connection.execute(f"RELEASE SAVEPOINT level_{level}")
        except db.driver_error as error:
            # The whole transaction is lost. Closing keeps later statements from committing alone.
            thread.connection.close()
            if not failed:
                raise db._explain(error) or error from error

    def _leave_outermost(self, failed: bool) -> None:
        db, thread = self._db, self._db._thread
        connection, callbacks = thread.connection, thread.after_commit
        thread.after_commit = []
        try:
            if not failed:
                db._use(_execute, "COMMIT", ())
        except BaseException:
            failed = True
            raise
        finally:
            thread.connection = None
            if failed:
                with suppress(db.driver_error):  # a broken connection has rolled back already
                    connection.rollback()
            db._finish(connection)
        for callback in callbacks:
            callback()
