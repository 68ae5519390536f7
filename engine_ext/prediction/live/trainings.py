"""Training runs, as rows that every node can read and one node works on."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, Literal

import msgspec
from msgspec import Struct

from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.errors import NotFound
from engine_ext.db import Database
from engine_ext.prediction.live.contest import Comparison
from engine_ext.prediction.live.targets import Target
from engine_ext.prediction.training.settings import Settings as Recipe

Status = Literal["queued", "running", "done", "skipped", "failed", "cancelled"]

SILENCE = timedelta(minutes=2)  # after which another node takes a training over


class Request(Struct, frozen=True):
    target: Target | None  # None lets training choose
    recipe: Recipe
    activate: bool | None = None  # None: if there is no active model, or it is better
    scheduled: bool = False


class Training(Struct):
    id: int
    process: str
    request: Request
    status: Status
    progress: float  # from 0 to 1
    requested_at: datetime
    requested_by: str | None
    ended_at: datetime | None
    model: int | None  # the number of the model that it made
    activated: bool
    comparison: Comparison | None  # with the model that was active
    message: str | None  # how it ended, in a sentence or two


class TrainingStore:
    def __init__(self, db: Database, clock: Clock) -> None:
        self._db = db
        self._clock = clock

    def add(self, process: str, request: Request, by: str | None) -> int | None:
        """None if the process has a training that has not ended."""
        number: int | None = self._db.value(
            """INSERT INTO trainings (process, request, status, requested_at, requested_by)
               VALUES (?, ?, 'queued', ?, ?) ON CONFLICT DO NOTHING RETURNING id""",
            (process, msgspec.json.encode(request).decode(), self._now(), by),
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

    def claim(self, training: int) -> int | None:
        """The number of this attempt, or None if the training has ended or is in other hands."""
        attempt: int | None = self._db.value(
            """UPDATE trainings SET status = 'running', attempt = attempt + 1, heard_at = ?
               WHERE id = ? AND ended_at IS NULL AND (status = 'queued' OR heard_at <= ?)
               RETURNING attempt""",
            (self._now(), training, to_micros(self._clock.now() - SILENCE)),
        )
        return attempt

    def report(self, training: int, attempt: int, progress: float) -> bool:
        """False once the training was cancelled or taken over."""
        changed = self._db.execute(
            """UPDATE trainings SET progress = ?, heard_at = ?
               WHERE id = ? AND attempt = ? AND status = 'running'""",
            (progress, self._now(), training, attempt),
        )
        return changed > 0

    def give_back(self, training: int, attempt: int) -> None:
        self._db.execute(
            """UPDATE trainings SET status = 'queued', progress = 0, attempt = attempt - 1
               WHERE id = ? AND attempt = ? AND status = 'running'""",
            (training, attempt),
        )

    def end(
        self,
        training: int,
        status: Status,
        message: str,
        model: int | None = None,
        activated: bool = False,
        comparison: Comparison | None = None,
    ) -> bool:
        compared = comparison and msgspec.json.encode(comparison).decode()
        changed = self._db.execute(
            """UPDATE trainings SET status = ?, message = ?, model = ?, activated = ?,
                   comparison = ?, ended_at = ? WHERE id = ? AND ended_at IS NULL""",
            (
                status,
                message.replace("\0", ""),
                model,
                int(activated),
                compared,
                self._now(),
                training,
            ),
        )
        return changed > 0

    def _now(self) -> int:
        return to_micros(self._clock.now())


def _training(row: Sequence[Any]) -> Training:
    number, process, request, status, progress, requested_at, by, ended_at, *result = row
    model, activated, comparison, message = result
    return Training(
        number,
        process,
        msgspec.json.decode(request, type=Request),
        status,
        progress,
        from_micros(requested_at),
        by,
        from_micros(ended_at),
        model,
        bool(activated),
        comparison and msgspec.json.decode(comparison, type=Comparison),
        message,
    )
