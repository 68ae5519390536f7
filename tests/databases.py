"""Empty, migrated databases that are quick to get, as most tests begin with one."""

import sqlite3
import uuid
from contextlib import closing, contextmanager

from engine_ext.db import open_database
from engine_ext.db.migrations import LEDGER, migrate


class SQLiteTemplate:
    def __init__(self, path):
        self.path, self._without_log = path, path.with_suffix(".plain")
        with closing(open_database(path)) as db:
            db.rows("VACUUM INTO ?", [str(self._without_log)])

    def migrate(self, db):
        """Stands in for `migrate`: a database in memory starts as a copy."""
        if getattr(db, "path", "on a server") is None:
            with closing(sqlite3.connect(self._without_log)) as template:
                db._use(template.backup)
        migrate(db)


class Schemas:
    """On one PostgreSQL server."""

    def __init__(self, server, connection):
        self._server, self._connection = server, connection
        self._reused = None

    def _create(self):
        schema = f"test_{uuid.uuid4().hex}"
        self._connection.execute(f"CREATE SCHEMA {schema}")
        return schema

    def _url(self, schema):
        return f"{self._server}?options=-csearch_path%3D{schema}"

    def _drop(self, schema):
        self._connection.execute(f"DROP SCHEMA {schema} CASCADE")

    def _parts(self, schema):
        """Each has a new `xmin` once it is altered."""
        return self._connection.execute(
            """SELECT relname, relkind, xmin::text FROM pg_class
               WHERE relnamespace = %s::regnamespace ORDER BY 1""",
            [schema],
        ).fetchall()

    @contextmanager
    def bare(self):
        schema = self._create()
        yield self._url(schema)
        self._drop(schema)

    @contextmanager
    def migrated(self):
        """Emptied for the next test, unless this one has changed its tables."""
        schema, self._reused = self._reused, None
        if schema is None:
            open_database(self._url(schema := self._create())).close()
        parts = self._parts(schema)
        yield self._url(schema)
        if self._parts(schema) != parts:
            self._drop(schema)
            return
        undo = {"r": "DELETE FROM {}", "S": "SELECT setval('{}', 1, false)"}
        self._connection.execute(
            "SET LOCAL session_replication_role = replica;"  # so foreign keys ask for no order
            + ";".join(
                undo[kind].format(f"{schema}.{name}")
                for name, kind, _ in parts
                if kind in undo and name != LEDGER
            )
        )
        self._reused = schema

    def close(self):
        if self._reused:
            self._drop(self._reused)
