"""Stores each open case's forecast, and ranks the cases by their risk at any moment.

A forecast's risk is a line through a few knots, which are stored as columns. So the database works
out today's risks itself, and nothing is scored or written as time passes.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from engine_ext.core.clock import to_micros
from engine_ext.core.stored import Format
from engine_ext.db import Database, placeholders
from engine_ext.history.log import OPEN_CASES
from engine_ext.prediction.live.risks import Forecast, RiskCounts

KNOTS = 24  # as in the table
_FORECAST = Format("forecast", Forecast)


class Basis(NamedTuple):
    """What a stored forecast was made from."""

    model: int
    checkpoint: int
    position: int  # the case's last event, or 0 if a step made the forecast


def _upsert(table: str, columns: Sequence[str]) -> str:
    changes = ", ".join(f"{name} = excluded.{name}" for name in columns)
    return f"""INSERT INTO {table} (case_id, {", ".join(columns)})
               VALUES (?, {placeholders(columns)}) ON CONFLICT (case_id) DO UPDATE SET {changes}"""


def _along(first: int, end: int) -> str:
    """The risk at `moment`, by a binary search among these knots. Those not in use are NULL."""
    if end - first > 1:
        middle = (first + end) // 2
        later, earlier = _along(middle, end), _along(first, middle)
        return f"CASE WHEN moment >= t{middle} THEN {later} ELSE {earlier} END"
    if end == KNOTS:
        return f"p{first}"
    rise = f"(p{end} - p{first}) * (moment - t{first}) / (t{end} - t{first})"
    return f"p{first} + COALESCE({rise}, 0)"


_PUT_FORECAST = _upsert("forecasts", [*Basis._fields, "forecast"])
_PUT_CURVE = _upsert(
    "risk_curves",
    ["model", "outcome", "deadline", *(f"{axis}{n}" for n in range(KNOTS) for axis in "tp")],
)
# These take the moment, the process and the model. A case that cannot be saved has the risk -1.
_CURVES = f"""(SELECT CAST(? AS BIGINT) AS moment) AS present CROSS JOIN {OPEN_CASES}
              JOIN risk_curves ON case_id = id AND model = ?"""
_RISK = f"""CASE WHEN outcome IS NOT NULL OR deadline < moment THEN -1
                 WHEN moment <= t0 THEN p0 ELSE {_along(0, KNOTS)} END"""


@dataclass
class Forecasts:
    _db: Database

    def put(self, forecasts: Sequence[tuple[Forecast, int]]) -> None:
        """Each comes with its `Basis.position`. The cases must be locked."""
        rows = [
            (f.score.case_id, f.score.model, f.score.checkpoint, position, _FORECAST.dumps(f))
            for f, position in forecasts
        ]
        self._db.execute_many(_PUT_FORECAST, rows)
        self._db.execute_many(_PUT_CURVE, [_curve(forecast) for forecast, _ in forecasts])

    def remove(self, case_ids: Collection[int]) -> None:
        for table in ("forecasts", "risk_curves") if case_ids else ():
            sql = f"DELETE FROM {table} WHERE case_id IN ({placeholders(case_ids)})"
            self._db.execute(sql, list(case_ids))

    def of(self, case_ids: Collection[int], model: int) -> dict[int, Forecast]:
        rows = self._select("model, forecast", case_ids)
        return {case_id: _FORECAST.loads(text) for case_id, by, text in rows if by == model}

    def bases(self, case_ids: Collection[int]) -> dict[int, Basis]:
        rows = self._select(", ".join(Basis._fields), case_ids)
        return {case_id: Basis(*basis) for case_id, *basis in rows}

    def riskiest(
        self, process: str, model: int, now: datetime, least: float, limit: int, offset: int
    ) -> list[int]:
        return self._db.column(
            f"""SELECT id FROM {_CURVES} WHERE {_RISK} >= ?
                ORDER BY {_RISK} DESC, id LIMIT ? OFFSET ?""",
            (to_micros(now), process, model, least, limit, offset),
        )

    def counts(self, process: str, model: int, now: datetime, least: float) -> RiskCounts:
        [(still_open, scored, at_risk, missed)] = self._db.rows(
            f"""SELECT (SELECT COUNT(*) FROM {OPEN_CASES}), COUNT(*),
                       COUNT(*) FILTER (WHERE {_RISK} >= ?),
                       COUNT(*) FILTER (WHERE outcome = 1 OR outcome IS NULL AND deadline < moment)
                FROM {_CURVES}""",
            (process, least, to_micros(now), process, model),
        )
        return RiskCounts(still_open, at_risk, missed, still_open - scored)

    def deadlines_since(
        self, process: str, model: int, since: datetime, now: datetime
    ) -> tuple[int, int]:
        """How many of the open cases' deadlines have passed since then, and how many have not."""
        [(passed, ahead)] = self._db.rows(
            f"""SELECT COUNT(*) FILTER (WHERE deadline < moment),
                       COUNT(*) FILTER (WHERE deadline >= moment)
                FROM {_CURVES} WHERE outcome IS NULL AND deadline >= ?""",
            (to_micros(now), process, model, to_micros(since)),
        )
        return passed, ahead

    def _select(self, columns: str, case_ids: Collection[int]) -> list[tuple[Any, ...]]:
        among = f"case_id IN ({placeholders(case_ids)})"
        sql = f"SELECT case_id, {columns} FROM forecasts WHERE {among}"
        return self._db.rows(sql, list(case_ids)) if case_ids else []


def _curve(forecast: Forecast) -> list[Any]:
    score, outlook = forecast.score, forecast.outlook
    since, used = to_micros(outlook.since), 2 * len(outlook.silences)
    assert used <= 2 * KNOTS, "more knots need more columns"
    knots: list[float | None] = [None] * (2 * KNOTS)
    knots[0:used:2] = [since + round(1e6 * seconds) for seconds in outlook.silences]
    knots[1:used:2] = outlook.probabilities
    outcome = None if score.outcome is None else int(score.outcome)
    return [score.case_id, score.model, outcome, to_micros(score.deadline), *knots]
