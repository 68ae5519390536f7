"""Remembers which cases were erased, so that a repeated export or event cannot bring one back."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from engine_ext.db import Database, placeholders

_EVERY_KEY = ""


@dataclass
class ErasedKeys:
    """Holds a digest of each key, and when its case ended: a later case may have the same key."""

    _db: Database

    def add(self, process: str, ends: Iterable[tuple[str, int]]) -> None:
        self._db.execute_many(
            """INSERT INTO erased_keys (process, digest, ended_at) VALUES (?, ?, ?)
               ON CONFLICT (process, digest) DO UPDATE SET ended_at = excluded.ended_at
               WHERE excluded.ended_at > erased_keys.ended_at""",
            [(process, _digest(process, key), ended_at) for key, ended_at in ends],
        )

    def among(self, process: str, spans: Mapping[str, tuple[int, int | None]]) -> set[str]:
        """Given each key's first and last moment, those that reach back into an erased case."""
        if not self._db.row("SELECT 1 FROM erased_keys WHERE process = ? LIMIT 1", (process,)):
            return set()
        keys = {_digest(process, key): key for key in spans}
        found = self._db.rows(
            f"""SELECT digest, ended_at FROM erased_keys
                WHERE process = ? AND digest IN (?, {placeholders(keys) or "NULL"})""",
            [process, _EVERY_KEY, *keys],
        )
        erased = set()
        for digest, ended_at in found:
            if digest == _EVERY_KEY:
                erased |= {key for key, (_, last) in spans.items() if last and last < ended_at}
            elif spans[keys[digest]][0] <= ended_at:
                erased.add(keys[digest])
        return erased


def _digest(process: str, key: str) -> str:
    return hashlib.blake2b(f"{process}\0{key}".encode(), digest_size=12).hexdigest()
