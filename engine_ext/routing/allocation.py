"""Shares out one new case: the router's wish, within the goal, the verdict and the owner's cap."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Literal

from engine_ext.routing.beliefs import Estimate
from engine_ext.routing.context import Segments, features_of
from engine_ext.routing.ledger import ContextValue
from engine_ext.routing.plan import ExperimentPlan, Findings
from engine_ext.routing.routers import Router, Split
from engine_ext.routing.survival import Survival

Basis = Literal[
    "early", "router", "weights", "verdict", "guardrail", "cap", "held", "recheck", "period", "unit"
]

# Under the goal "decide", this much of the traffic is spread evenly whatever the router thinks.
RESERVED_FOR_VERDICT = 0.3
# More is, under the default router, while a challenger has a good chance to win.
_RESERVED_FOR_CONTENDERS = 0.85
_OUT_OF_CONTENTION = 1.5  # standard errors behind
_CLEAR_LEAD = 2.5  # standard errors
_MOST_CELLS_KEPT = 4096

# The most that a challenger gets while the owner has not accepted a difference.
_ON_A_SIGN = 0.5
_ON_OTHER_TIMES = RESERVED_FOR_VERDICT / 2  # its PPI may yet make it lose
_ON_OTHER_OUTCOMES = 0.05


class Allocator:
    def __init__(self, plan: ExperimentPlan, findings: Findings) -> None:
        self._plan, self._findings = plan, findings
        self._router: Router = plan.router
        self._in_play = [v for v in range(len(plan.versions)) if v not in findings.removed]
        self._held = {each.version for each in findings.differences if each.holds_back}
        self._winner = findings.standing if not findings.doubt else None
        beaten = {
            worse
            for better, worse in findings.beats
            if better in self._in_play and better not in self._held
        }
        self._undecided = [version for version in self._in_play if version not in beaten]
        if findings.doubt:
            self._undecided.append(0)  # the guardrail still needs cases to compare with
        self._is_default = isinstance(plan.router, Survival)
        self._limits = {v: limit for v in self._in_play if (limit := self._limit_of(v)) < 1}
        self._period = findings.office.period if plan.can_use_periods else None
        self._estimates = lru_cache(_MOST_CELLS_KEPT)(self._estimates_in)

    def period_of(self, routed: int) -> int:
        """For the basis "period": the number of the first case that shares this one's draw."""
        return routed - routed % (self._period or 1)

    def shares(self, context: Sequence[ContextValue], routed: int) -> tuple[list[float], Basis]:
        """Each version's chance of getting the experiment's case of this number, and why."""
        plan = self._plan
        estimates = self._estimates(tuple(map(Segments.of, self._findings.segments, context)))
        wanted, basis = self._wanted(estimates, routed)
        shares = [wanted.get(version, 0.0) for version in range(len(plan.versions))]
        # A named router keeps its published routing, until a verdict takes over.
        for version, limit in self._limits.items():
            if shares[version] > limit and (self._is_default or basis == "verdict"):
                shares[0], shares[version] = shares[0] + shares[version] - limit, limit
                basis = "held"
        challengers = sum(shares[1:])
        if challengers > plan.cap + 1e-12:
            shares = [1 - plan.cap, *(share * plan.cap / challengers for share in shares[1:])]
            basis = "cap"
        return shares, basis

    def _wanted(
        self, estimates: dict[int, Estimate], routed: int
    ) -> tuple[dict[int, float], Basis]:
        if len(estimates) == 1:
            return dict.fromkeys(estimates, 1.0), "guardrail"
        if self._winner is not None and (self._plan.goal == "decide" or self._period):
            return self._after_verdict(self._winner, self._not_held(estimates))
        if isinstance(self._router, Split):
            return self._router.shares(estimates, routed), "weights"
        if self._period:
            versions = self._undecided or self._in_play
            return dict.fromkeys(versions, 1 / len(set(versions))), "period"
        # What a version that is held back would get must go to the best of the others.
        free = self._not_held(estimates)
        among = free if self._is_default and len(free) > 1 else estimates
        wanted = self._router.shares(among, routed)
        if self._plan.goal == "decide":
            wanted = self._with_floor(wanted, among)
        kept = {version: _ON_OTHER_OUTCOMES for version in estimates if version not in among}
        wanted = {version: share * (1 - sum(kept.values())) for version, share in wanted.items()}
        return wanted | kept, "router" if self._findings.belief else "early"

    def _not_held(self, estimates: dict[int, Estimate]) -> dict[int, Estimate]:
        return {v: own for v, own in estimates.items() if v not in self._held}

    def _limit_of(self, version: int) -> float:
        if kinds := {each.kind for each in self._findings.holding_back(version)}:
            is_about_time = kinds <= {"stuck", "slow", "returned", "load"}
            return _ON_OTHER_TIMES if is_about_time else _ON_OTHER_OUTCOMES
        return _ON_A_SIGN if self._findings.unsettled(version) else 1.0

    def _estimates_in(self, cell: tuple[int, ...]) -> dict[int, Estimate]:
        if (belief := self._findings.belief) is None:
            return dict.fromkeys(self._in_play, Estimate(0.0, 1.0))
        estimates = belief.estimates(features_of(self._findings.segments, cell))
        return {version: estimates[version] for version in self._in_play}

    def _after_verdict(
        self, winner: int, estimates: dict[int, Estimate]
    ) -> tuple[dict[int, float], Basis]:
        """The winner, unless another is clearly better in this segment, or since a change."""
        recheck = self._findings.recheck
        if recheck and not recheck.confirmed and recheck.rival in estimates:
            return {winner: 0.5, recheck.rival: 0.5}, "recheck"
        if (best := clearly_ahead_of(winner, estimates)) is not None:
            return {best: 1.0}, "verdict"
        # An early verdict may leave a small segment with too few cases to show its own best.
        if self._findings.segments and (best := clearly_ahead_of(winner, estimates, 1)) is not None:
            return {winner: 0.5, best: 0.5}, "recheck"
        return {winner: 1.0}, "verdict"

    def _with_floor(
        self, wanted: dict[int, float], estimates: dict[int, Estimate]
    ) -> dict[int, float]:
        floor = RESERVED_FOR_VERDICT / len(wanted)
        least = {version: floor * (version in self._undecided) for version in wanted}
        if self._is_default and self._findings.winner is None and not self._findings.segments:
            for version in self._undecided:
                if version and version in estimates and self._contends(version, estimates):
                    least[version] = least[0] = _RESERVED_FOR_CONTENDERS / len(wanted)
        above = {version: max(share - least[version], 0) for version, share in wanted.items()}
        scale = (1 - sum(least.values())) / sum(above.values())
        return {version: least[version] + scale * above[version] for version in wanted}

    @staticmethod
    def _contends(version: int, estimates: dict[int, Estimate]) -> bool:
        return clearly_ahead_of(version, estimates, _OUT_OF_CONTENTION) is None


def clearly_ahead_of(
    version: int, estimates: Mapping[int, Estimate], errors: float = _CLEAR_LEAD
) -> int | None:
    """The best version, if it leads this one by so many standard errors."""
    best = max(estimates, key=lambda each: estimates[each].mean)
    lead = estimates[best].mean - estimates[version].mean
    doubt = math.hypot(estimates[best].error, estimates[version].error)
    return best if lead > errors * doubt else None


def draw(seed: int, case: object) -> float:
    """A number in [0, 1) that depends only on these two, so any node draws the same."""
    digest = hashlib.blake2b(f"{seed} {case}".encode(), digest_size=8).digest()
    return (int.from_bytes(digest) >> 11) / 2**53


def pick(shares: Sequence[float], drawn: float) -> int:
    for version, reached in enumerate(accumulate(shares)):
        if drawn < reached:
            return version
    return shares.index(max(shares))  # rounding left the sum just under 1
