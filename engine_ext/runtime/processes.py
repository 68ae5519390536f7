"""Processes, and the settings that features keep for each.

A step reads its process's stamp along with its case, so every node sees a change at once
without asking for the settings again.
"""

import secrets
from typing import Any

import msgspec

from engine_ext.core.errors import NotFound
from engine_ext.core.stored import Format, Value
from engine_ext.core.text import check_name
from engine_ext.db import Database


class Process(msgspec.Struct):
    id: str
    name: str
    active: str | None  # None where only other systems run it


class ProcessSettings:
    """One process's settings at one moment. Values are shared: never change one in place."""

    def __init__(self, stamp: int, active: str | None, stored: dict[str, str]) -> None:
        self.stamp = stamp
        self.active = active
        self._stored = stored
        self._decoded: dict[str, Any] = {}

    def get(self, setting: Format[Value]) -> Value | None:
        name = setting.name
        if name in self._stored and name not in self._decoded:
            self._decoded[name] = setting.loads(self._stored[name])
        return self._decoded.get(name)

    def keep_unchanged(self, earlier: "ProcessSettings") -> None:
        """Reuses decoded values, so that what callers derive from them can stay cached."""
        for name, value in list(earlier._decoded.items()):
            if self._stored.get(name) == earlier._stored[name]:
                self._decoded[name] = value


class Processes:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._cache: dict[str, ProcessSettings] = {}

    def ensure(self, process: str, name: str | None = None) -> None:
        check_name("A process id", process)
        self._db.insert("processes", {"id": process, "name": name or process, "stamp": _stamp()})

    def get(self, process: str) -> Process:
        return Process(*self._row("id, name, active", process))

    def lock(self, process: str) -> None:
        """Within a transaction: call it before reading settings in order to change them."""
        self._row("id", process, " FOR UPDATE")

    def settings(self, process: str, stamp: int | None = None) -> ProcessSettings:
        if stamp is None:
            [stamp] = self._row("stamp", process)
        earlier = self._cache.get(process)
        if earlier and earlier.stamp == stamp:
            return earlier
        rows = self._db.rows(
            """SELECT stamp, active, settings.name, value
               FROM processes LEFT JOIN settings ON process = id WHERE id = ?""",
            (process,),
        )
        current = ProcessSettings(
            rows[0][0], rows[0][1], {row[2]: row[3] for row in rows if row[2]}
        )
        if earlier:
            current.keep_unchanged(earlier)
        self._cache[process] = current
        return current

    def setting(self, process: str, setting: Format[Value]) -> Value | None:
        return self.settings(process).get(setting)

    def exists(self, process: str) -> bool:
        return self._db.row("SELECT 1 FROM processes WHERE id = ?", (process,)) is not None

    def put(self, process: str, setting: Format[Value], value: Value | None) -> None:
        """None removes the setting."""
        name = setting.name
        with self._db.transaction():
            self.lock(process)
            self._db.execute("UPDATE processes SET stamp = ? WHERE id = ?", (_stamp(), process))
            self._db.execute("DELETE FROM settings WHERE process = ? AND name = ?", (process, name))
            if value is not None:
                text = setting.dumps(value)
                self._db.insert("settings", {"process": process, "name": name, "value": text})

    def restamp_all(self) -> None:
        """Makes every node read again what it has cached for any process."""
        self._db.execute("UPDATE processes SET stamp = ?", (_stamp(),))

    def set_active(self, process: str, label: str, name: str) -> None:
        self._db.execute(
            "UPDATE processes SET active = ?, name = ?, stamp = ? WHERE id = ?",
            (label, name, _stamp(), process),
        )

    def _row(self, columns: str, process: str, lock: str = "") -> tuple[Any, ...]:
        check_name("A process id", process)
        row = self._db.row(f"SELECT {columns} FROM processes WHERE id = ?{lock}", (process,))
        if row is None:
            known = ", ".join(other.id for other in self.list()[:20])
            hint = f"Known processes: {known}." if known else "Deploy a diagram first."
            raise NotFound(f"There is no process {process!r}. {hint}")
        return row

    def list(self) -> list[Process]:
        rows = self._db.rows("SELECT id, name, active FROM processes")
        return [Process(*row) for row in sorted(rows)]


def _stamp() -> int:
    # Not a counter: a change that is undone must not share its stamp with a later one.
    return secrets.randbits(63)
