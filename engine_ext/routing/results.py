"""The figures of an experiment's report. They are worked out in the background and stored."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal

import numpy as np
from msgspec import Struct

from engine_ext.ppis.definition import Unit
from engine_ext.ppis.rewards import Floats
from engine_ext.routing.interim import InterimAnalysis
from engine_ext.routing.ledger import Flags
from engine_ext.routing.statistics import Z95, Interval, mann_whitney, mean_duration, mean_of
from engine_ext.routing.survival import overall_rewards

_TRAFFIC_POINTS = 40
_TRAIL_POINTS = 80


class PpiResult(Struct):
    name: str
    unit: Literal[Unit, "missed_share"]  # the last for a guardrail with a target
    guardrail: bool
    measured: int
    without_value: int
    estimate: Interval | None


class VersionResult(Struct):
    label: str
    cases: int
    open: int  # running, or waiting for a reported value
    cancelled: int
    stuck: int
    share: float
    reward: Interval | None  # in the long run, with open cases counted
    ppis: list[PpiResult]
    progress: float = 0.0  # toward the evidence that it needs to win, from 0 to 1
    removed_by: str | None = None  # a guardrail's name


class Traffic(Struct):
    """A run of consecutive cases."""

    until: datetime
    cases: int  # so far
    shares: dict[str, float]


class TrailPoint(Struct):
    """The first PPI as it looked at one time."""

    at: datetime
    by_version: dict[str, Interval | None]


class SegmentResult(Struct):
    variable: str
    segment: str
    cases: dict[str, int]
    estimates: dict[str, Interval | None]  # of the first PPI


class MannWhitney(Struct):
    """The incumbent against one challenger, on the first PPI's values."""

    challenger: str
    u: float
    p_value: float
    incumbent_cases: int
    challenger_cases: int


class Results(Struct, kw_only=True):
    as_of: datetime
    versions: list[VersionResult]  # the incumbent first
    traffic: list[Traffic]
    trail: list[TrailPoint]
    segments: list[SegmentResult]
    mann_whitney: list[MannWhitney]  # once the experiment has stopped and no case is open

    @property
    def open(self) -> int:
        return sum(version.open for version in self.versions)


def results_of(analysis: InterimAnalysis, earlier: Results | None, *, stopped: bool) -> Results:
    tables = _Tables(analysis)
    now, versions = datetime.fromtimestamp(analysis.now, UTC), tables.versions()
    point = TrailPoint(now, {each.label: each.ppis[0].estimate for each in versions})
    is_final = stopped and not any(version.open for version in versions)
    return Results(
        as_of=now,
        versions=versions,
        traffic=tables.traffic(),
        trail=_extended(earlier.trail if earlier else [], point),
        segments=list(tables.segments()),
        mann_whitney=tables.mann_whitney() if is_final else [],
    )


def _extended(trail: list[TrailPoint], point: TrailPoint) -> list[TrailPoint]:
    """The last point is always the present one. Earlier ones thin out as time goes by."""
    if len(trail) > 1 and trail[-1].at - trail[-2].at <= (point.at - trail[0].at) / _TRAIL_POINTS:
        trail = trail[:-1]
    return [*(trail[::2] if len(trail) >= _TRAIL_POINTS else trail), point]


class _PpiValues:
    """One PPI's values, sorted once for all the groups of cases that are estimated."""

    def __init__(self, analysis: InterimAnalysis, index: int, weights: Floats) -> None:
        criterion, outcomes = analysis.plan.criteria[index], analysis.outcomes[index]
        self.measured = ~np.isnan(outcomes.value) & ~outcomes.failed
        self.without_value = ~(self.measured | outcomes.open | outcomes.failed)
        self.values = outcomes.value
        self._is_clock = criterion.ppi.measure == "duration" and not criterion.by_target
        usable = self.measured
        if self._is_clock:
            self.values = np.where(self.measured, outcomes.value, outcomes.clock)
            usable = ~analysis.ledger.cancelled
        elif criterion.by_target:
            missed = self.values > 0 if criterion.ppi.better == "lower" else self.values < 0
            self.values = missed.astype(np.float64)
        rows = np.flatnonzero(usable[analysis.ledger.past :]) + analysis.ledger.past
        self._order = rows[np.lexsort((~self.measured[rows], self.values[rows]))]
        self._weights = weights

    def estimate(self, among: Flags) -> Interval | None:
        rows = self._order[among[self._order]]
        if self._is_clock:
            return mean_duration(self.values[rows], self.measured[rows], self._weights[rows])
        return mean_of(self.values[rows], self._weights[rows])


class _Tables:
    def __init__(self, analysis: InterimAnalysis) -> None:
        self._analysis, self._ledger = analysis, analysis.ledger
        self._labels = analysis.plan.versions
        version = analysis.ledger.version
        version[: analysis.ledger.past] = -1
        self._of = [version == index for index in range(len(self._labels))]
        weights = np.ones(analysis.ledger.size)
        if analysis.plan.context:
            # A version that is sent the easy cases must not look better for it.
            cell, routed = analysis.evidence.cell, version >= 0
            group = (version + 1) * len(analysis.evidence.features) + cell
            weights = np.bincount(cell, routed)[cell] / np.bincount(group)[group]
        self._samples = [
            _PpiValues(analysis, index, weights) for index in range(len(analysis.outcomes))
        ]

    def versions(self) -> list[VersionResult]:
        analysis, cancelled = self._analysis, self._ledger.cancelled
        findings = analysis.findings
        is_open = np.logical_or.reduce([outcomes.open for outcomes in analysis.outcomes])
        stuck = analysis.outcomes[0].failed & ~cancelled
        routed = self._ledger.size - self._ledger.past
        return [
            VersionResult(
                self._labels[index],
                cases=_count(own),
                open=_count(own & is_open),
                cancelled=_count(own & cancelled),
                stuck=_count(own & stuck),
                share=_count(own) / max(routed, 1),
                reward=reward if (own & ~is_open).any() else None,
                ppis=[self._ppi(place, own) for place in range(len(self._samples))],
                progress=findings.progress[index] if findings.progress else 0.0,
                removed_by=findings.removed.get(index),
            )
            for index, (own, reward) in enumerate(zip(self._of, self._rewards(), strict=True))
        ]

    def _ppi(self, index: int, own: Flags) -> PpiResult:
        criterion, sample = self._analysis.plan.criteria[index], self._samples[index]
        return PpiResult(
            criterion.ppi.name,
            "missed_share" if criterion.by_target else criterion.ppi.unit,
            guardrail=not criterion.weight,
            measured=_count(own & sample.measured),
            without_value=_count(own & sample.without_value),
            estimate=sample.estimate(own),
        )

    def _rewards(self) -> list[Interval | None]:
        """Whatever the router, by the survival model."""
        if not self._analysis.parts or self._ledger.size == self._ledger.past:
            return [None] * len(self._labels)
        return [
            Interval(mean, mean - Z95 * error, mean + Z95 * error)
            for mean, error in overall_rewards(self._analysis.evidence)
        ]

    def traffic(self) -> list[Traffic]:
        past, size = self._ledger.past, self._ledger.size
        if past == size:
            return []
        starts = np.arange(past, size, max(20, math.ceil((size - past) / _TRAFFIC_POINTS)))
        ends = np.append(starts[1:], size)
        shares = np.add.reduceat(self._of, starts, axis=1, dtype=np.float64) / (ends - starts)
        return [
            Traffic(
                datetime.fromtimestamp(self._ledger.started[end - 1], UTC),
                end - past,
                dict(zip(self._labels, column, strict=True)),
            )
            for end, column in zip(ends.tolist(), shares.T.tolist(), strict=True)
        ]

    def segments(self) -> Iterator[SegmentResult]:
        estimate, names = self._samples[0].estimate, self._analysis.plan.context
        for index, variable in enumerate(self._analysis.segments):
            segment = variable.of_all(self._ledger, index)
            for place, name in enumerate(variable.labels):
                groups = dict(zip(self._labels, self._of & (segment == place), strict=True))
                cases = {label: _count(rows) for label, rows in groups.items()}
                if any(cases.values()):
                    estimates = {label: estimate(rows) for label, rows in groups.items()}
                    yield SegmentResult(names[index], name, cases, estimates)

    def mann_whitney(self) -> list[MannWhitney]:
        sample = self._samples[0]
        incumbent, *challengers = (sample.values[own & sample.measured] for own in self._of)
        return [
            MannWhitney(label, *mann_whitney(incumbent, values), len(incumbent), len(values))
            for label, values in zip(self._labels[1:], challengers, strict=True)
            if len(incumbent) and len(values)
        ]


def _count(flags: Flags) -> int:
    return int(np.count_nonzero(flags))
