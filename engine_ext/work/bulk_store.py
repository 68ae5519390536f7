"""Bulk jobs and their files, as rows that every node can read."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO, Any, Literal

import msgspec
from msgspec import Struct

from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.errors import InvalidInput, NotFound
from engine_ext.core.stored import Format
from engine_ext.db import Database, placeholders
from engine_ext.db.queries import page_size, where
from engine_ext.logs import Upload

# "tried" is a dry run that has ended, and waits to be confirmed.
BulkStatus = Literal["queued", "running", "tried", "done", "failed", "cancelled"]

_PART = 2**20  # bytes of a file in one row, and so in one transaction
_VALUES = Format("bulk job", dict[str, Any])
_COLUMNS = (
    "id, process, kind, status, dry_run, progress, requested_at, requested_by, ended_at, message"
)


class BulkJob(Struct, frozen=True):
    id: int
    process: str
    kind: str  # "import" or "move"
    status: BulkStatus
    dry_run: bool
    progress: float  # from 0 to 1
    requested_at: datetime
    requested_by: str | None
    ended_at: datetime | None
    message: str | None  # what it did, or why it failed
    request: dict[str, Any] | None = None  # neither is in a list
    result: dict[str, Any] | None = None


@dataclass
class BulkStore:
    _db: Database
    _clock: Clock

    def add(self, process: str, kind: str, request: Struct, dry_run: bool, by: str | None) -> int:
        number: int = self._db.value(
            """INSERT INTO bulk_jobs (process, kind, status, dry_run, requested_at, requested_by,
                                      request) VALUES (?, ?, 'queued', ?, ?, ?, ?) RETURNING id""",
            (process, kind, int(dry_run), self._now(), by, _dumps(request)),
        )
        return number

    def get(self, process: str, number: int, *, lock: bool = False) -> BulkJob:
        valid = type(number) is int and 0 < number < 2**63
        sql = f"SELECT {_COLUMNS}, request, result FROM bulk_jobs WHERE process = ? AND id = ?"
        if row := self._db.row(sql + " FOR UPDATE" * lock, (process, number if valid else 0)):
            return _job(row)
        raise NotFound(f"{process!r} has no job {number!r:.40}. Old ones are cleared away.")

    def update(self, number: int, among: Sequence[BulkStatus], **changes: Any) -> bool:
        """False unless the job has one of these statuses."""
        stored = {k: _dumps(v) if isinstance(v, Struct) else v for k, v in changes.items()}
        sql = f"""UPDATE bulk_jobs SET {", ".join(f"{column} = ?" for column in stored)}
                  WHERE id = ? AND status IN ({placeholders(among)})"""
        return self._db.execute(sql, [*stored.values(), number, *among]) > 0

    def end(self, number: int, status: BulkStatus, message: str) -> bool:
        """Within a transaction. Its file goes with it. False if it has ended already."""
        changes = {"ended_at": self._now(), "message": message.replace("\0", "")}
        ended = self.update(number, ("queued", "running", "tried"), status=status, **changes)
        self._db.execute("DELETE FROM bulk_uploads WHERE job = ?", (number,))
        return ended

    def at_rest(self, process: str) -> list[BulkJob]:
        sql = f"""SELECT {_COLUMNS} FROM bulk_jobs
                  WHERE process = ? AND status NOT IN ('queued', 'running')"""
        return list(map(_job, self._db.rows(sql, (process,))))

    def delete(self, number: int) -> None:
        with self._db.transaction():
            self._db.execute("DELETE FROM bulk_jobs WHERE id = ?", (number,))
            self._db.execute("DELETE FROM bulk_uploads WHERE job = ?", (number,))

    def put_file(self, process: str, number: int, path: Path | Upload) -> None:
        try:
            with path.open("rb") as file:
                for place, part in enumerate(iter(lambda: file.read(_PART), b"")):
                    row = {"job": number, "part": place, "process": process}
                    self._db.insert("bulk_uploads", row | {"content": zlib.compress(part, 1)})
        except OSError as error:
            raise InvalidInput(f"{path.name} cannot be read: {error.strerror}.") from None

    def copy_file(self, number: int, file: IO[bytes]) -> None:
        sql, place = "SELECT content FROM bulk_uploads WHERE job = ? AND part = ?", 0
        while (part := self._db.value(sql, (number, place))) is not None:
            file.write(zlib.decompress(part))
            place += 1

    def _now(self) -> int:
        return to_micros(self._clock.now())

    def list(self, process: str | None, before: int | None, limit: int) -> list[BulkJob]:
        conditions, params = where({"process = ?": process, "id < ?": before})
        sql = f"SELECT {_COLUMNS} FROM bulk_jobs WHERE {conditions} ORDER BY id DESC LIMIT ?"
        return list(map(_job, self._db.rows(sql, [*params, page_size(limit)])))


def _dumps(values: Struct) -> str:
    return _VALUES.dumps(msgspec.to_builtins(values))


def _job(row: Sequence[Any]) -> BulkJob:
    number, process, kind, status, dry_run, progress, asked, by, ended, message, *values = row
    return BulkJob(
        *(number, process, kind, status, bool(dry_run), progress),
        *(from_micros(asked), by, from_micros(ended), message),
        *(text and _VALUES.loads(text) for text in values),
    )
