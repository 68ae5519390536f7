"""Processes, and the settings that features keep for each.

A step reads its process's stamp along with its case, so every node sees a change at once
without asking for the settings again.
"""

import secrets
from collections.abc import Callable
from typing import Any

import msgspec

from engine_ext.core.errors import Conflict, NotFound
from engine_ext.core.stored import Format, Value
from engine_ext.core.text import check_name
from engine_ext.db import Database

_REMOVAL = Format("removal", bool)


class Process(msgspec.Struct):
    id: str
    name: str
    active: str | None  # None where only other systems run it


class ProcessSettings:
    """One process's settings at one moment. Values are shared: never change one in place."""

    def __init__(
        self, stamp: int, active: str | None, incarnation: int, stored: dict[str, str]
    ) -> None:
        self.stamp = stamp
        self.incarnation = incarnation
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
        self._replaced: list[Callable[[str], object]] = []

    def on_replaced(self, listener: Callable[[str], object]) -> None:
        """Calls `listener(process)` when this node finds a new process under a removed one's id.

        That is when it reads the settings, so read them before a cache that the listener clears.
        """
        self._replaced.append(listener)

    def ensure(self, process: str, name: str | None = None) -> None:
        check_name("A process id", process)
        row = {"id": process, "name": name or process, "stamp": _stamp(), "incarnation": _stamp()}
        if not self._db.insert("processes", row):
            self.for_new_cases(process)

    def for_new_cases(self, process: str, stamp: int | None = None) -> ProcessSettings:
        """Its settings, unless it is being removed."""
        settings = self.settings(process, stamp)
        if settings.get(_REMOVAL):
            raise Conflict(f"{process!r} is being removed.")
        return settings

    def begin_removal(self, process: str) -> None:
        self.put(process, _REMOVAL, True)

    def being_removed(self) -> list[str]:
        return self._db.column("SELECT process FROM settings WHERE name = ?", (_REMOVAL.name,))

    def finish_removal(self, process: str) -> None:
        self._db.execute("DELETE FROM processes WHERE id = ?", (process,))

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
            """SELECT stamp, active, incarnation, settings.name, value
               FROM processes LEFT JOIN settings ON process = id WHERE id = ?""",
            (process,),
        )
        if not rows:
            raise NotFound(f"The process {process!r} has been removed.")
        active, incarnation = rows[0][1:3]
        stored = {name: value for *_, name, value in rows if name}
        current = ProcessSettings(rows[0][0], active, incarnation, stored)
        if earlier and earlier.incarnation != incarnation:
            for listener in self._replaced:
                listener(process)
        elif earlier:
            current.keep_unchanged(earlier)
        self._cache[process] = current
        return current

    def setting(self, process: str, setting: Format[Value]) -> Value | None:
        return self.settings(process).get(setting)

    def any_has(self, setting: Format[Any]) -> bool:
        sql = "SELECT 1 FROM settings WHERE name = ? LIMIT 1"
        return self._db.row(sql, (setting.name,)) is not None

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
