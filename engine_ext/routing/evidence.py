"""What an experiment's cases show at one moment: rewards, and bounds for those still to come."""

import math
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np
from msgspec import Struct

from engine_ext.core.calendars import Calendar
from engine_ext.ppis.definition import Measurement, Ppi
from engine_ext.ppis.rewards import Floats, QuantileReward, Reward
from engine_ext.routing.ledger import Flags, Ints, Ledger

SHORTEST_PATIENCE = 30 * 86400.0
PATIENCE_FACTOR = 3


class Criterion(Struct, frozen=True, omit_defaults=True):
    """A PPI as an experiment uses it: as a part of the reward, or as a guardrail."""

    ppi: Ppi
    weight: float = 0.0  # the parts' weights sum to 1; a guardrail has none
    range: tuple[float, float] | None = None

    @property
    def by_target(self) -> bool:
        """A guardrail with a target asks only whether the target was met."""
        return not self.weight and self.ppi.target is not None

    def value_of(self, measured: Measurement) -> float | None:
        """What the ledger holds for a case."""
        if not self.by_target or measured.value is None:
            return measured.value
        if measured.target is None:
            return None
        margin = measured.value - measured.target
        # In working time, a case can be past its date by nothing.
        return margin or (measured.missed or 0) * (1.0 if self.ppi.better == "lower" else -1.0)

    @property
    def is_waiting(self) -> bool:
        """Whether it is a time that should be short."""
        return (self.ppi.is_time or bool(self.ppi.per_second)) and self.ppi.better == "lower"

    @property
    def clock_offset(self) -> float | None:
        """Where a running case's value only worsens with age: the age at which the value is 0."""
        if self.ppi.measure != "duration" or self.ppi.better != "lower":
            return None
        return self.ppi.fixed_target if self.by_target else 0.0


class Outcomes(Struct, frozen=True):
    """One PPI over all cases. A case is open, has a value, has failed, or will never have one."""

    value: Floats
    open: Flags
    failed: Flags  # stuck
    cancelled: Flags
    age: Floats  # when the outcome became known, or the age so far
    clock: Floats  # that age as the PPI counts time


class Rewards(Struct, frozen=True):
    """One PPI's outcomes on its reward scale."""

    reward: Floats  # NaN while open, and for a case that will never have a value
    open: Flags
    age: Floats
    ceiling: Floats | float  # the most that an open case can still get
    worst: float
    best: float
    weight: float
    is_rank: bool = False  # among the incumbent's cases, whose mean reward is therefore about 0
    predicted: Floats | float = 0.0  # by the start variables, relative to the mean


@dataclass(frozen=True)
class Evidence:
    """All that a router learns from."""

    ledger: Ledger
    parts: list[Rewards]
    cell: Ints
    features: Floats  # one row per cell

    @cached_property
    def version(self) -> Ints:
        return self.ledger.version

    @cached_property
    def rows(self) -> list[Ints]:
        """Each version's."""
        return [np.flatnonzero(self.version == each) for each in range(self.ledger.versions)]

    @cached_property
    def reward(self) -> Floats:
        """The weighted mix, once every part is in. A part without a value counts as average."""
        if len(self.parts) == 1:
            return self.parts[0].reward
        total = np.zeros(self.ledger.size)
        any_value = np.zeros(self.ledger.size, dtype=bool)
        for part in self.parts:
            has_value = ~np.isnan(part.reward)
            average = part.reward[has_value].mean() if has_value.any() else 0.0
            total += part.weight * np.where(has_value, part.reward, average)
            total[part.open] = math.nan
            any_value |= has_value
        return np.where(any_value, total, math.nan)

    def moments(self, rows: Flags, weight: Floats | float, total: Floats) -> tuple[Floats, Floats]:
        """For a regression on the features, per version: Σ weight·xxᵀ and Σ total·x."""
        shape = (self.ledger.versions, len(self.features))
        group = (self.version * shape[1] + self.cell)[rows]
        weights, totals = (
            np.bincount(group, np.broadcast_to(column, rows.shape)[rows], math.prod(shape))
            for column in (weight, total)
        )
        gram = np.array([(self.features.T * own) @ self.features for own in weights.reshape(shape)])
        return gram, totals.reshape(shape) @ self.features


def usual_patience(ledger: Ledger) -> float:
    """How long a case may run before it counts as stuck, if the owner has not said."""
    durations = (ledger.ended - ledger.started)[~ledger.cancelled]
    return max(SHORTEST_PATIENCE, PATIENCE_FACTOR * float(np.fmax.reduce(durations, initial=0.0)))


def outcomes_at(
    now: float, ledger: Ledger, index: int, criterion: Criterion, patience: float
) -> Outcomes:
    value, known, ppi = ledger.values(index), ledger.known(index), criterion.ppi
    if ppi.measure == "reported":
        limit = ledger.ended + ppi.waiting_limit.total_seconds()
        known = np.where(np.isnan(known) & (limit < now), limit, known)
    running_time = np.fmin(ledger.ended, now) - ledger.started
    failed = running_time > patience
    cancelled = ledger.cancelled & ~failed
    is_over = failed | cancelled
    age = np.where(
        is_over, np.minimum(running_time, patience), np.fmin(known, now) - ledger.started
    )
    age = clock = np.maximum(age, 0)
    if ppi.working_time and ppi.measure == "duration":
        clock = clock_between(ppi, ledger.started, ledger.started + age)
    value = np.where(cancelled, math.nan, value)
    return Outcomes(value, np.isnan(known) & ~is_over, failed, cancelled, age, clock)


def clock_between(ppi: Ppi, starts: Floats, ends: Floats) -> Floats:
    """In seconds, as the PPI counts time."""
    if ppi.working_time and len(starts):
        return _working_seconds(ppi.calendar or Calendar(), starts, ends)
    return ends - starts


def _working_seconds(calendar: Calendar, starts: Floats, ends: Floats) -> Floats:
    first, last = (datetime.fromtimestamp(at, calendar.tzinfo) for at in (starts.min(), ends.max()))
    shifts = [shift for year in range(first.year, last.year + 1) for shift in calendar.shifts(year)]
    spans = np.array([(opens.timestamp(), closes.timestamp()) for opens, closes in shifts])
    worked = np.cumsum(np.diff(spans), dtype=np.float64)
    curve = spans.ravel(), np.concatenate(([0], worked.repeat(2)[:-1]))
    return np.asarray(np.interp(ends, *curve) - np.interp(starts, *curve), np.float64)


def rewards_of(outcomes: Outcomes, criterion: Criterion, scale: Reward) -> Rewards:
    value, is_open, age = outcomes.value, outcomes.open, outcomes.age
    offset = criterion.clock_offset
    if offset is not None:
        value = np.where(is_open | outcomes.cancelled, outcomes.clock - offset, value)
    reward = np.where(np.isnan(value), math.nan, scale(value))
    reward[outcomes.failed] = scale.worst
    ceiling: Floats | float = scale.best
    if offset is not None:
        # A case that is older than the whole scale has its reward, however it ends.
        ceiling, is_open = reward, is_open & (reward > scale.worst)
        if not criterion.ppi.working_time:
            age = np.minimum(age, max(scale.worst_value + offset, 0))
    # Cancellations are watched apart. One counts here only if the case was slow by then, so that
    # giving up on slow cases gains nothing.
    reward = np.where(is_open | (outcomes.cancelled & (reward >= 0)), math.nan, reward)
    weight, is_rank = criterion.weight or 1.0, isinstance(scale, QuantileReward)
    return Rewards(reward, is_open, age, ceiling, scale.worst, scale.best, weight, is_rank)
