"""Brings a database's schema up to date, once, however many nodes start together.

A migration is a numbered SQL script, or a Python file with a function `migrate(db)`.
"""

import runpy
from pathlib import Path

from engine_ext.core.errors import InvalidInput
from engine_ext.core.resources import data_folder
from engine_ext.db.database import Database

LEDGER = "engine_ext_migrations"


def migrate(db: Database) -> None:
    scripts = {path.stem: path for path in sorted(data_folder("migrations").glob("0*"))}
    if not _pending(db, list(scripts)):
        return
    db.prepare()
    with db.transaction():
        db.lock(LEDGER)
        pending = _pending(db, list(scripts))
        db.execute(f"CREATE TABLE IF NOT EXISTS {LEDGER} (name TEXT PRIMARY KEY)")
        for name in pending:
            apply(db, scripts[name])
            db.insert(LEDGER, {"name": name})


def apply(db: Database, script: Path) -> None:
    if script.suffix == ".py":
        runpy.run_path(str(script))["migrate"](db)
    else:
        db.run_script(script.read_text(encoding="utf-8"))


def _pending(db: Database, known: list[str]) -> list[str]:
    tables = db.table_names()
    if tables and LEDGER not in tables:
        raise InvalidInput(
            f"This database holds another program's tables, such as {min(tables)!r}. "
            "Give engine-ext a SQLite file or a PostgreSQL schema of its own."
        )
    applied = db.column(f"SELECT name FROM {LEDGER}") if tables else []
    if unknown := sorted(set(applied).difference(known)):
        raise InvalidInput(
            f"A newer release of engine-ext wrote this database (migration {unknown[-1]}). "
            "Upgrade engine-ext; the database was left untouched."
        )
    return [name for name in known if name not in applied]
