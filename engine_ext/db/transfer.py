"""Backs up a SQLite database, or copies it to another database."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.core.text import located
from engine_ext.db import is_postgres, open_database
from engine_ext.db.database import Database, placeholders
from engine_ext.db.migrations import LEDGER, migrate
from engine_ext.db.sqlite import SQLite

Location = str | os.PathLike[str]


def backup(source: Location, target: Location) -> None:
    """Safe while the source is in use. The target appears whole or not at all."""
    target = Path(target)
    if target.exists():
        raise Conflict(f"{target} exists already. Choose another name.")
    if not target.absolute().parent.is_dir():
        raise InvalidInput(f"There is no folder {target.parent}.")
    with (
        closing(_open_file(source)) as db,
        tempfile.TemporaryDirectory(dir=target.parent) as folder,
    ):
        draft = Path(folder) / "backup.db"
        db.backup(draft)
        shutil.copymode(source, draft)
        draft.rename(target)


def copy(
    source: Location, target: Location, progress: Callable[[float], None] | None = None
) -> dict[str, int]:
    """Copies everything, running cases included, or nothing. Returns the rows of each table."""
    if not is_postgres(target) and Path(target).resolve() == Path(source).resolve():
        raise InvalidInput("The source and the target are the same file.")
    with closing(_open_file(source)) as old:
        if not old.keep_others_out():
            raise Conflict(
                f"{source} is in use, and what is written from now on would be left behind. "
                "Stop its nodes first. For a trial, copy a backup."
            )
        with old.transaction(), closing(open_database(target)) as new, new.transaction():
            migrate(old)
            return _copy_tables(old, new, progress)


def _copy_tables(
    old: SQLite, new: Database, progress: Callable[[float], None] | None
) -> dict[str, int]:
    tables = [table for table in old.table_names() if table != LEDGER]
    new.lock(LEDGER)
    if used := [table for table in tables if new.row(f"SELECT 1 FROM {table} LIMIT 1")]:
        raise Conflict(f"The target is not empty: it has rows in {used[0]!r}.")
    sizes = {table: old.value(f"SELECT COUNT(*) FROM {table}") for table in tables}
    copied = 0
    for table in tables:
        columns = old.column_names(table)
        names = ", ".join(columns)
        insert = f"INSERT INTO {table} ({names}) VALUES ({placeholders(columns)})"
        for rows in old.batches(f"SELECT {names} FROM {table}"):
            with located(f"The table {table}"):
                new.execute_many(insert, [list(map(_without_nul, row)) for row in rows])
            copied += len(rows)
            if progress:
                progress(copied / sum(sizes.values()))
        if next_id := old.next_id(table):
            new.set_next_id(table, next_id)
    return sizes


def _without_nul(value: object) -> object:
    """SQLite's text can hold one, and PostgreSQL's cannot."""
    return value.replace("\0", "\ufffd") if type(value) is str else value


def _open_file(source: Location) -> SQLite:
    if is_postgres(source):
        raise InvalidInput("The source must be a SQLite file. For PostgreSQL, use pg_dump.")
    if not Path(source).is_file():
        raise InvalidInput(f"There is no database at {source}.")
    return SQLite(os.fspath(source), sync_each_commit=True)  # unmigrated, for a backup
