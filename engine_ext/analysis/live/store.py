"""Questions that were put to the worker, with their answers, as rows that every node can read."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from engine_ext.analysis.live.questions import Answer, Question
from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.errors import EngineError, InvalidInput, NotFound
from engine_ext.core.stored import Format
from engine_ext.db import Database, placeholders

AnalysisStatus = Literal["queued", "running", "done", "failed", "cancelled"]

KEPT = 20  # of each kind, for each process

_QUESTION = Format("question", Question)
_ANSWER = Format("answer", Answer)
_COLUMNS = "id, process, question, status, progress, requested_at, requested_by, ended_at, message"


class Analysis(Struct, frozen=True):
    id: int
    process: str
    question: Question
    status: AnalysisStatus
    progress: float  # from 0 to 1
    requested_at: datetime
    requested_by: str | None
    ended_at: datetime | None
    message: str | None  # why it failed
    answer: Answer | None = None  # never in a list; a report's is there before it has proposals


class Coverage(Struct, frozen=True):
    """Shows later whether a case that an analysis may have read is gone."""

    last_case: int
    ended_since: datetime | None
    cases: int  # up to the last, that were open or had ended since then


@dataclass
class AnalysisStore:
    _db: Database
    _clock: Clock

    def add(self, process: str, question: Question, by: str | None) -> int:
        """Drops the oldest that have ended."""
        self._db.execute(
            f"""DELETE FROM analyses WHERE process = ? AND ended_at IS NOT NULL AND kind = ?
                AND id NOT IN (SELECT id FROM analyses WHERE process = ? AND kind = ?
                               ORDER BY id DESC LIMIT {KEPT - 1})""",
            (process, question.kind) * 2,
        )
        number: int = self._db.value(
            """INSERT INTO analyses (process, kind, question, status, requested_at, requested_by)
               VALUES (?, ?, ?, 'queued', ?, ?) RETURNING id""",
            (process, question.kind, _QUESTION.dumps(question), self._now(), by),
        )
        return number

    def get(self, process: str, number: int) -> Analysis:
        valid = type(number) is int and 0 < number < 2**63
        sql = f"SELECT {_COLUMNS}, answer FROM analyses WHERE process = ? AND id = ?"
        if (row := self._db.row(sql, (process, number if valid else 0))) is None:
            raise NotFound(
                f"{process!r} has no analysis {number!r:.40}. An analysis is deleted when a case "
                f"is erased, and after {KEPT} newer ones."
            )
        analysis, answer = _analysis(row[:-1]), row[-1]
        try:
            return replace(analysis, answer=answer and _ANSWER.loads(answer))
        except (msgspec.ValidationError, EngineError):
            message = "Another release of engine-ext has answered this. Ask again."
            return replace(analysis, status="failed", message=message)

    def all(self, process: str) -> list[Analysis]:
        sql = f"SELECT {_COLUMNS} FROM analyses WHERE process = ? ORDER BY id DESC"
        return list(map(_analysis, self._db.rows(sql, (process,))))

    def begin(self, number: int, coverage: Coverage) -> bool:
        """False if it has ended or is gone."""
        sql = """UPDATE analyses SET status = 'running', progress = 0, answer = NULL, last_case = ?,
                     ended_since = ?, cases = ? WHERE id = ? AND ended_at IS NULL"""
        params = coverage.last_case, to_micros(coverage.ended_since), coverage.cases, number
        return self._db.execute(sql, params) > 0

    def advance(self, number: int, progress: float, answer: Answer | None = None) -> bool:
        """False once it was cancelled, or put back by an erasure."""
        sql = """UPDATE analyses SET progress = ?, answer = COALESCE(?, answer)
                 WHERE id = ? AND status = 'running'"""
        return self._db.execute(sql, (progress, answer and _ANSWER.dumps(answer), number)) > 0

    def end(self, number: int, status: AnalysisStatus, message: str | None = None) -> bool:
        sql = """UPDATE analyses SET status = ?, message = ?, ended_at = ?
                 WHERE id = ? AND ended_at IS NULL"""
        text = message and message.replace("\0", "")
        return self._db.execute(sql, (status, text, self._now(), number)) > 0

    def coverages(self, process: str) -> dict[int, Coverage]:
        """One that never began covers no case."""
        sql = "SELECT id, last_case, ended_since, cases FROM analyses WHERE process = ?"
        rows = self._db.rows(sql, (process,))
        return {n: Coverage(last, from_micros(since), cases) for n, last, since, cases in rows}

    def put_back(self, numbers: Sequence[int]) -> None:
        """Those that have not ended begin again, with nothing of what they had found."""
        self._db.execute(
            f"""UPDATE analyses SET status = 'queued', progress = 0, answer = NULL
                WHERE id IN ({placeholders(numbers)}) AND ended_at IS NULL""",
            numbers,
        )

    def delete_ended(self, numbers: Sequence[int]) -> None:
        sql = f"DELETE FROM analyses WHERE id IN ({placeholders(numbers)}) AND ended_at IS NOT NULL"
        self._db.execute(sql, numbers)

    def _now(self) -> int:
        return to_micros(self._clock.now())


def as_stored(question: Question) -> Question:
    """Raises InvalidInput for one that could not be read back."""
    try:
        return _QUESTION.loads(_QUESTION.dumps(question))
    except (msgspec.MsgspecError, TypeError, UnicodeError) as error:
        raise InvalidInput(f"The question cannot be read: {error}.") from None


def _analysis(row: Sequence[Any]) -> Analysis:
    number, process, question, status, progress, requested_at, by, ended_at, message = row
    asked, ended = from_micros(requested_at), from_micros(ended_at)
    return Analysis(
        number, process, _QUESTION.loads(question), status, progress, asked, by, ended, message
    )
