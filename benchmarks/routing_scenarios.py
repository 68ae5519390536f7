"""The processes on which routers are compared. Durations are in days; version 0 is in use."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from benchmarks.common import SHARED
from engine_ext.logs import LogOptions, read_log
from engine_ext.ppis.definition import Ppi
from engine_ext.routing.evidence import Criterion

DAY = 86400.0
CYCLE_TIME = Criterion(Ppi("cycle_time", "duration", "lower"), weight=1.0)
SATISFACTION = Criterion(Ppi("score", "variable", "higher", variable="score"), weight=1.0)

# Draws cases: how many days each takes, and its PPI value.
Draw = Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Scenario:
    name: str
    # Per kind of case, a draw per version. The kinds are context categories or, with `drifts`,
    # the first and the second half of the run.
    kinds: list[list[Draw]]
    per_day: float = 1.0
    drifts: bool = False
    history: int = 1000
    criterion: Criterion = field(default=CYCLE_TIME)

    @property
    def has_context(self) -> bool:
        return len(self.kinds) > 1 and not self.drifts


def timed_by(days: Callable[[np.random.Generator, int], np.ndarray]) -> Draw:
    def draw(rng, n):
        drawn = days(rng, n)
        return drawn, drawn * DAY

    return draw


def lognormal(median: float, sigma: float) -> Draw:
    return timed_by(lambda rng, n: rng.lognormal(math.log(median), sigma, n))


def trap(unit: float = 1.0) -> Draw:
    """Quick for three cases in four, and very slow for the rest."""
    quick, slow = lognormal(12 * unit, 0.5), lognormal(150 * unit, 0.4)
    return timed_by(
        lambda rng, n: np.where(rng.random(n) < 0.75, quick(rng, n)[0], slow(rng, n)[0])
    )


def licensing(parallel: bool) -> Draw:
    """The helicopter licence of Satyal et al. (2017), Tables 2 and 3, with five-day weeks."""
    fees = np.array([190, 75, 455, 1145])

    def draw(rng, n):
        days = rng.uniform([1, 1, 10, 5], [3, 3, 25, 10], (n, 4))
        passed = rng.random((n, 4)) < [0.85, 0.85, 0.68, 0.71]
        approved = passed.all(axis=1)
        if parallel:
            stop = np.where(passed, days.max(axis=1, keepdims=True), days).min(axis=1)
            duration, cost = 1 + stop, 25 + (days <= stop[:, None]) @ fees
        else:
            taken = np.hstack([np.ones((n, 1), bool), passed[:, :3].cumprod(axis=1) > 0])
            duration, cost = ((1 + days) * taken).sum(axis=1), taken @ (25 + fees)
        cost, late = cost + 100 * approved, duration > 25
        score = np.where(approved, np.where(late, 3, 5 - (cost > 1990)), 3 - late - (cost > 1890))
        return duration, score.astype(float)

    return draw


def permits(municipality: int) -> Draw:
    options = LogOptions(activity="activityNameEN", where=("activity=phase*",), attributes=False)
    traces = read_log(SHARED / "logs" / f"bpic2015_{municipality}.xes.gz", options)
    days = np.array([(trace.ended - trace.started).total_seconds() / DAY for trace in traces])
    return timed_by(lambda rng, n: rng.choice(days, n))


LONG_TAIL = Scenario("Long tail", [[lognormal(21, 0.82), lognormal(21.85, 1.29)]])
TRAP = Scenario("Trap", [[lognormal(30, 0.5), trap()]])
BUSY_TRAP = replace(TRAP, name="Trap, 20 a day", per_day=20)
CLOSE = Scenario("Close", [[lognormal(33.8, 0.99), lognormal(29.8, 1.06)]])
CONTEXT = Scenario("Context", [[lognormal(30, 0.8), lognormal(b, 0.8)] for b in (20, 26, 45)])
DRIFT = Scenario("Drift", [[lognormal(30, 0.8), lognormal(b, 0.8)] for b in (22, 42)], drifts=True)
SAME = Scenario("A/A", [[lognormal(30, 0.8)] * 2])
HELICOPTER = Scenario(
    "Helicopter, no range or history",
    [[licensing(False), licensing(True)]],
    history=0,
    criterion=SATISFACTION,
)
RANGED_HELICOPTER = replace(
    HELICOPTER, name="Helicopter, scores 1 to 5", criterion=Criterion(SATISFACTION.ppi, 1.0, (1, 5))
)


def main_scenarios() -> list[Scenario]:
    """The eight on which `survival` was tuned. The last needs the BPIC 2015 logs."""
    busy_tail = replace(LONG_TAIL, name="Long tail, 20 a day", per_day=20)
    scenarios = [LONG_TAIL, busy_tail, TRAP, BUSY_TRAP, CLOSE, CONTEXT, DRIFT]
    if SHARED.is_dir():
        scenarios.append(Scenario("BPIC 2015, 1 against 2", [[permits(1), permits(2)]]))
    return scenarios


def further_scenarios() -> list[Scenario]:
    """Never used for tuning."""
    minute = 1 / 1440
    return [
        Scenario("Three versions", [[lognormal(30, 0.7), lognormal(24, 0.7), trap()]], per_day=3),
        Scenario("No history", [[lognormal(25, 0.6), lognormal(20, 0.6)]], per_day=2, history=0),
        replace(TRAP, name="No history, trap", per_day=2, history=0),
        Scenario(
            "Minutes",
            [[lognormal(12 * minute, 0.9), lognormal(10 * minute, 0.7)]],
            per_day=1440,
        ),
        Scenario("Better challenger, 20 a day", [[lognormal(40, 0.7), lognormal(31, 0.7)]], 20),
        replace(HELICOPTER, name="Helicopter satisfaction"),
    ]
