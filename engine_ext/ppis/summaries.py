"""A PPI over many cases, by version and by period. Times are in seconds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from operator import attrgetter
from statistics import fmean, median
from typing import Literal

from msgspec import Struct

from engine_ext.core.events import Trace
from engine_ext.ppis.definition import Measurement, Ppi, version_path

PeriodName = Literal["day", "week", "month", "quarter", "year"]

PERIOD_DAYS: dict[PeriodName, int] = {"day": 1, "week": 7, "month": 31, "quarter": 92, "year": 366}
_MOST_PERIODS = 60
_EPOCH = date(1970, 1, 1)


class DailyTotals(Struct, gc=False):
    """The cases of one version that started on one day."""

    version: str
    day: int  # since 1970, in the calendar's zone
    ended: int = 0
    cancelled: int = 0
    measured: int = 0
    total: float = 0.0
    judged: int = 0  # against a target
    missed: int = 0
    open: int = 0


class Figures(Struct):
    version: str | None
    period: date | None  # its first day; None for all time
    cases: int
    open: int
    cancelled: int
    measured: int  # completed, with a value
    mean: float | None
    missed: int
    missed_share: float | None  # of the cases that had a target
    median: float | None = None  # these two only for all time
    p90: float | None = None


class Offer(Struct, frozen=True):
    """How an activated version's diagram defines a PPI that the owner has set otherwise."""

    version: str
    ppi: Ppi


class Summary(Struct):
    """A case counts for the period in which it started, so open ones show where slow ones hide."""

    ppi: Ppi
    period: PeriodName
    versions: list[Figures]
    periods: list[Figures]
    complete: bool  # False while earlier cases are still being measured
    offer: Offer | None = None  # until the owner has chosen between the two


class Sample(Struct):
    case_id: int
    key: str | None
    version: str | None
    reading: Measurement


class Preview(Struct):
    """What a definition gives on the latest completed cases."""

    ppi: Ppi
    samples: list[Sample]
    measured: int
    mean: float | None
    median: float | None
    missed: int
    problem: str | None  # the first, if any case had one


def preview(ppi: Ppi, traces: Iterable[Trace]) -> Preview:
    samples = [Sample(int(t.case), t.key, version_path(t), ppi.read(t)) for t in traces][::-1]
    found = [sample.reading for sample in samples]
    values = [each.value for each in found if each.value is not None]
    return Preview(
        ppi,
        samples,
        measured=len(values),
        mean=fmean(values) if values else None,
        median=median(values) if values else None,
        missed=sum(bool(each.missed) for each in found),
        problem=next((each.problem for each in found if each.problem), None),
    )


def fitting_period(days: Sequence[DailyTotals]) -> PeriodName:
    numbers = [totals.day for totals in days] or [0]
    span = max(numbers) - min(numbers)
    return next((key for key, n in PERIOD_DAYS.items() if span < n * _MOST_PERIODS), "year")


def figures(days: Iterable[DailyTotals], period: PeriodName | None) -> list[Figures]:
    groups = defaultdict(list)
    for totals in days:
        groups[period and _first_day(totals.day, period), totals.version].append(totals)
    found = []
    for (first_day, version), group in sorted(groups.items()):
        counts = DailyTotals.__struct_fields__[2:]
        sums = DailyTotals(version, 0, *(sum(map(attrgetter(name), group)) for name in counts))
        found.append(
            Figures(
                version or None,
                first_day,
                cases=sums.ended + sums.open,
                open=sums.open,
                cancelled=sums.cancelled,
                measured=sums.measured,
                mean=sums.total / sums.measured if sums.measured else None,
                missed=sums.missed,
                missed_share=sums.missed / sums.judged if sums.judged else None,
            )
        )
    return found


def day_number(day: date) -> int:
    return (day - _EPOCH).days


def _first_day(days_since_1970: int, period: PeriodName) -> date:
    day = _EPOCH + timedelta(days_since_1970)
    if period == "day":
        return day
    if period == "week":
        return day - timedelta(day.weekday())
    months = {"month": 1, "quarter": 3, "year": 12}[period]
    return date(day.year, day.month - (day.month - 1) % months, 1)
