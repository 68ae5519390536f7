"""Training runs, as rows that every node can read and one node works on."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.errors import NotFound
from engine_ext.core.stored import Format
from engine_ext.db import Database
from engine_ext.prediction.live.comparison import Comparison
from engine_ext.prediction.live.targets import Target
from engine_ext.prediction.training.settings import Settings

Status = Literal["queued", "running", "done", "skipped", "failed", "cancelled"]


class TrainingRequest(Struct, frozen=True):
    target: Target | None  # None lets training choose
    recipe: Settings
    activate: bool | None = None  # None: if there is no active model, or it is better
    scheduled: bool = False


class Training(Struct):
    id: int
    process: str
    request: TrainingRequest
    status: Status
    progress: float  # from 0 to 1
    requested_at: datetime
    requested_by: str | None
    ended_at: datetime | None
    model: int | None  # the number of the model that it made
    activated: bool
    comparison: Comparison | None  # with the model that was active
    message: str | None  # how it ended, in a sentence or two


_REQUEST = Format("training request", TrainingRequest)
_ERASED = "The reason was erased, as it may have quoted an erased case."
_COMPARISON = Format("comparison", Comparison)


@dataclass
class TrainingStore:
    _db: Database
    _clock: Clock

    def add(self, process: str, request: TrainingRequest, by: str | None) -> int | None:
        """None if the process has a training that has not ended."""
        number: int | None = self._db.value(
            """INSERT INTO trainings (process, request, status, requested_at, requested_by)
               VALUES (?, ?, 'queued', ?, ?) ON CONFLICT DO NOTHING RETURNING id""",
            (process, _REQUEST.dumps(request), to_micros(self._clock.now()), by),
        )
        return number

    def get(self, training: int) -> Training:
        valid = type(training) is int and 0 < training < 2**63
        if found := self.select("id = ?", [training if valid else 0]):
            return found[0]
        raise NotFound(f"There is no training {training!r:.40}.")

    def select(self, condition: str, params: Sequence[Any]) -> list[Training]:
        rows = self._db.rows(
            f"""SELECT id, process, request, status, progress, requested_at, requested_by,
                       ended_at, model, activated, comparison, message
                FROM trainings WHERE {condition}""",
            params,
        )
        return [_training(row) for row in rows]

    def report(self, training: int, progress: float, status: Status = "running") -> bool:
        """False once the training has ended, as by being cancelled."""
        sql = "UPDATE trainings SET progress = ?, status = ? WHERE id = ? AND ended_at IS NULL"
        return self._db.execute(sql, (progress, status, training)) > 0

    def end(
        self,
        training: int,
        status: Status,
        message: str,
        model: int | None = None,
        activated: bool = False,
        comparison: Comparison | None = None,
    ) -> bool:
        compared = comparison and _COMPARISON.dumps(comparison)
        result = status, message.replace("\0", ""), model, int(activated), compared
        sql = """UPDATE trainings SET status = ?, message = ?, model = ?, activated = ?,
                     comparison = ?, ended_at = ? WHERE id = ? AND ended_at IS NULL"""
        return self._db.execute(sql, (*result, to_micros(self._clock.now()), training)) > 0

    def erase_failures(self, process: str, requested: bool) -> None:
        """Why a training failed may quote a case. Retention spares the latest training's reason."""
        latest = "AND id < (SELECT MAX(id) FROM trainings WHERE process = ?)"
        self._db.execute(
            f"""UPDATE trainings SET message = ? WHERE process = ? AND status = 'failed'
                {"" if requested else latest}""",
            [_ERASED, process, *([] if requested else [process])],
        )


def _training(row: Sequence[Any]) -> Training:
    number, process, request, status, progress, requested_at, by, ended_at, *result = row
    model, activated, comparison, message = result
    return Training(
        number,
        process,
        _REQUEST.loads(request),
        status,
        progress,
        from_micros(requested_at),
        by,
        from_micros(ended_at),
        model,
        bool(activated),
        comparison and _COMPARISON.loads(comparison),
        message,
    )
