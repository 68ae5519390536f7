"""Everything that a log says about where its time goes."""

from datetime import datetime

from msgspec import Struct

from engine_ext.analysis.causes import Cause
from engine_ext.analysis.factors import FEWEST_CASES
from engine_ext.analysis.paths import ReworkLoop, VariantSummary
from engine_ext.analysis.trend import Trend
from engine_ext.analysis.waits import WaitTotal, WorkTotal
from engine_ext.staff import Fit, TeamSummary


class Overview(Struct, frozen=True):
    """Of the cases that pass the filter. Durations are those of the finished ones."""

    filter: str
    cases: int
    finished: int
    open: int
    events: int
    first: datetime
    last: datetime
    total_seconds: float  # what the waits and the work add up to
    mean_seconds: float | None
    median_seconds: float | None
    p90_seconds: float | None
    target: str  # what counts as a miss
    judged: int
    missed: int
    has_target: bool = True  # if not, the slowest quarter of the cases counts as missing it

    @property
    def can_show_causes(self) -> bool:
        """If not, finding none says nothing about the process."""
        return self.judged >= 2 * FEWEST_CASES and 0 < self.missed < self.judged


class TimeReport(Struct, frozen=True):
    overview: Overview
    waits: list[WaitTotal]
    work: list[WorkTotal]
    loops: list[ReworkLoop]
    variants: list[VariantSummary]
    causes: list[Cause]
    teams: list[TeamSummary]  # of the whole log, as all its cases share them
    trend: Trend
    fit: Fit | None
    notes: list[str]  # what the log lacks, and what had to be estimated
