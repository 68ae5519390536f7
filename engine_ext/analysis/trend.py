"""How cases have fared over time, by the period in which they began."""

from datetime import UTC, date, datetime, tzinfo
from typing import Literal

import numpy as np
from msgspec import Struct

from engine_ext.analysis.targets import Misses
from engine_ext.staff.arrays import Flags, Floats, groups
from engine_ext.staff.table import TaskTable
from engine_ext.staff.timetables import DAY

Unit = Literal["day", "week", "month", "year"]
_LONGEST: dict[Unit, float] = {"day": 45, "week": 400, "month": 6 * 365, "year": np.inf}  # in days


class TrendPoint(Struct, frozen=True):
    began: date  # the period's first day
    cases: int
    open: int
    median_seconds: float | None  # None until half of the cases are known to have ended
    missed_share: float | None


class Trend(Struct, frozen=True):
    unit: Unit
    points: list[TrendPoint]


def find_trend(table: TaskTable, cases: Flags, misses: Misses, zone: tzinfo = UTC) -> Trend:
    places = np.flatnonzero(cases)
    unit = next(
        unit for unit, most in _LONGEST.items() if np.ptp(table.began[places]) <= most * DAY
    )
    quarters, which = np.unique_inverse(table.began // 900)
    days = (datetime.fromtimestamp(900 * quarter, zone).date() for quarter in quarters.tolist())
    periods = np.array([_first_day(day, unit).toordinal() for day in days])[which]
    # An open case will take at least as long as it has, so it ranks above the ended ones.
    durations = np.where(table.open, np.inf, table.durations)
    points = [
        TrendPoint(
            began=date.fromordinal(period),
            cases=len(own),
            open=int(table.open[own].sum()),
            median_seconds=_median(durations[own[(table.finished | table.open)[own]]]),
            missed_share=misses.share(own),
        )
        for period, own in groups(periods, places)
    ]
    return Trend(unit, points)


def _median(durations: Floats) -> float | None:
    median = float(np.median(durations)) if len(durations) else np.inf
    return median if median < np.inf else None


def _first_day(day: date, unit: Unit) -> date:
    if unit == "week":
        return date.fromordinal(day.toordinal() - day.weekday())
    return day if unit == "day" else day.replace(month=1 if unit == "year" else day.month, day=1)
