"""Connections and transactions for SQLite and PostgreSQL. No business SQL lives here."""

import os
from typing import Literal

from engine_ext.core.errors import EngineError, InvalidInput
from engine_ext.db.database import Database, placeholders
from engine_ext.db.migrations import migrate
from engine_ext.db.sqlite import SQLite

__all__ = ["Database", "Durability", "is_postgres", "open_database", "placeholders"]

Durability = Literal["full", "normal"]


def is_postgres(location: str | os.PathLike[str]) -> bool:
    return os.fspath(location).startswith(("postgresql://", "postgres://"))


def open_database(location: str | os.PathLike[str], durability: Durability = "full") -> Database:
    """Opens a SQLite file, ":memory:" or a PostgreSQL URL, and brings its schema up to date."""
    if durability not in ("full", "normal"):
        raise InvalidInput(f'durability must be "full" or "normal", not {durability!r}.')
    db = _connect(os.fspath(location), durability == "full")
    try:
        migrate(db)
    except BaseException:
        db.close()
        raise
    return db


def _connect(location: str, sync_each_commit: bool) -> Database:
    if is_postgres(location):
        try:
            from engine_ext.db.postgres import Postgres
        except ImportError as error:
            raise EngineError("PostgreSQL needs the extra: engine-ext[postgres].") from error
        return Postgres(location, sync_each_commit)
    if not location or "://" in location:
        raise InvalidInput("The database must be the path of a SQLite file or a postgresql:// URL.")
    return SQLite(location, sync_each_commit)
