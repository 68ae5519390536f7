"""The figures of an experiment's report. They are worked out in the background and stored."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from engine_ext.ppis.definition import Unit
from engine_ext.ppis.rewards import Floats
from engine_ext.routing.evidence import outcomes_at
from engine_ext.routing.interim import InterimAnalysis
from engine_ext.routing.ledger import Flags, Ints, Ledger
from engine_ext.routing.office import Rollout
from engine_ext.routing.ppi_values import PpiValues
from engine_ext.routing.statistics import (
    Z95,
    Gain,
    Interval,
    effective_count,
    mann_whitney,
)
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
    gain: Gain | None = None  # side by side, on the first PPI
    rollout: Rollout | None = None  # where cases queue for the same people
    units: int | None = None  # if the experiment names a unit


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
    without_unit: int = 0  # cases that lacked the variable which names the unit

    @property
    def open(self) -> int:
        return sum(version.open for version in self.versions)


def results_of(analysis: InterimAnalysis, earlier: Results | None, *, stopped: bool) -> Results:
    tables, cases = _Tables(analysis), analysis.cases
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
        without_unit=_count(np.isnan(cases.cluster[cases.past :])) if analysis.units else 0,
    )


def recounted(analysis: InterimAnalysis, earlier: Results) -> Results:
    """With the present numbers of cases, and the earlier estimates."""
    versions = [
        replace(version, **counts)
        for version, counts in zip(earlier.versions, _counts(analysis), strict=True)
    ]
    return replace(earlier, as_of=datetime.fromtimestamp(analysis.now, UTC), versions=versions)


def _counts(analysis: InterimAnalysis) -> Iterator[dict[str, Any]]:
    cases, outcomes = analysis.cases, analysis.outcomes
    if analysis.units:
        outcomes = [
            outcomes_at(analysis.now, cases, index, criterion, analysis.patience)
            for index, criterion in enumerate(analysis.plan.criteria)
        ]
    is_open = np.logical_or.reduce([each.open for each in outcomes])
    version = _routed_versions(cases)
    for index in range(cases.versions):
        own = version == index
        yield {
            "cases": _count(own),
            "open": _count(own & is_open),
            "cancelled": _count(own & cases.cancelled),
            "stuck": _count(own & outcomes[0].failed & ~cases.cancelled),
            "share": _count(own) / max(cases.size - cases.past, 1),
            "units": _count(own[analysis.units.first_rows]) if analysis.units else None,
        }


def _routed_versions(ledger: Ledger) -> Ints:
    """-1 for the history."""
    version = ledger.version
    version[: ledger.past] = -1
    return version


def _extended(trail: list[TrailPoint], point: TrailPoint) -> list[TrailPoint]:
    """The last point is always the present one. Earlier ones thin out as time goes by."""
    if len(trail) > 1 and trail[-1].at - trail[-2].at <= (point.at - trail[0].at) / _TRAIL_POINTS:
        trail = trail[:-1]
    return [*(trail[::2] if len(trail) >= _TRAIL_POINTS else trail), point]


class _Tables:
    def __init__(self, analysis: InterimAnalysis) -> None:
        self._analysis, self._ledger = analysis, analysis.ledger
        self._labels = analysis.plan.versions
        self._version = _routed_versions(analysis.ledger)
        self._of = [self._version == index for index in range(len(self._labels))]
        self._weights = self._balanced(self._ledger.concurrent_weights(analysis.in_play))
        self._samples = [PpiValues(analysis, index) for index in range(len(analysis.outcomes))]

    def _balanced(self, concurrent: Floats) -> Floats:
        """A version that is sent the easy cases, or those of a calm season, gains nothing by it."""
        version, cell = self._version, self._analysis.evidence.cell
        # Only concurrent cases count, unless a version has had none.
        group = (version + 1) * len(self._analysis.evidence.features) + cell
        concurrent = concurrent * ~self._analysis.in_periods
        weights = np.where(np.bincount(group, concurrent)[group] > 0, concurrent, 1.0)
        weights *= np.bincount(cell, version >= 0)[cell] / np.bincount(group, weights)[group]
        for own in self._of:
            if own.any():
                weights[own] *= effective_count(weights[own]) / weights[own].sum()
        return weights

    def versions(self) -> list[VersionResult]:
        findings, rewards = self._analysis.findings, self._rewards()
        is_known = ~np.logical_or.reduce([outcomes.open for outcomes in self._analysis.outcomes])
        return [
            VersionResult(
                self._labels[index],
                **counts,
                reward=rewards[index] if (own & is_known).any() else None,
                ppis=[self._ppi(place, own) for place in range(len(self._samples))],
                progress=findings.progress[index] if findings.progress else 0.0,
                removed_by=findings.removed.get(index),
                gain=self._gain(index) if index else None,
                rollout=findings.office.rollouts.get(index),
            )
            for index, (own, counts) in enumerate(
                zip(self._of, _counts(self._analysis), strict=True)
            )
        ]

    def _gain(self, version: int) -> Gain | None:
        analysis, weights = self._analysis, self._weights
        concurrent = self._ledger.concurrent_weights([0, version]) * ~analysis.in_periods
        if not concurrent.any():
            return None
        if len(self._labels) > 2:
            weights = self._balanced(concurrent)
        predicted = np.zeros(self._ledger.size)
        predicted += analysis.adjusted[0].predicted if analysis.adjusted else 0
        own, usual = weights * self._of[version], weights * self._of[0]
        return self._samples[0].gain(own, usual, predicted, analysis.plan.alpha)

    def _ppi(self, index: int, own: Flags) -> PpiResult:
        criterion, sample = self._analysis.plan.criteria[index], self._samples[index]
        return PpiResult(
            criterion.ppi.name,
            "missed_share" if criterion.by_target else criterion.ppi.unit,
            guardrail=not criterion.weight,
            measured=_count(own & sample.measured),
            without_value=_count(own & sample.without_value),
            estimate=sample.estimate(self._weights * own),
        )

    def _rewards(self) -> list[Interval | None]:
        """Whatever the router, by the survival model."""
        if not self._analysis.parts or self._ledger.size == self._ledger.past:
            return [None] * len(self._labels)
        parts = self._analysis.parts
        worst, best = (
            sum(p.weight * p.worst for p in parts),
            sum(p.weight * p.best for p in parts),
        )
        return [
            Interval(mean, mean - Z95 * error, mean + Z95 * error).within(worst, best)
            for mean, error in overall_rewards(self._analysis.evidence, self._weights)
        ]

    def traffic(self) -> list[Traffic]:
        cases = self._analysis.cases
        past, size = cases.past, cases.size
        if past == size:
            return []
        starts = np.arange(past, size, max(20, math.ceil((size - past) / _TRAFFIC_POINTS)))
        ends = np.append(starts[1:], size)
        chosen = cases.version == np.arange(cases.versions)[:, None]
        shares = np.add.reduceat(chosen, starts, axis=1, dtype=np.float64) / (ends - starts)
        return [
            Traffic(
                datetime.fromtimestamp(cases.started[end - 1], UTC),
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
                    estimates = {
                        label: estimate(self._weights * rows) for label, rows in groups.items()
                    }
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
