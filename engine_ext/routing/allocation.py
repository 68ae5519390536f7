"""Shares out one new case: the router's wish, within the goal, the verdict and the owner's cap."""

import hashlib
import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Literal

from engine_ext.routing.beliefs import Estimate
from engine_ext.routing.context import Segments, features_of
from engine_ext.routing.ledger import ContextValue
from engine_ext.routing.plan import ExperimentPlan, Findings
from engine_ext.routing.routers import Router, Split

Basis = Literal["early", "router", "weights", "verdict", "guardrail", "cap"]

# Under the goal "decide", this much of the traffic is spread evenly whatever the router thinks.
RESERVED_FOR_VERDICT = 0.3
_CLEAR_LEAD = 2.5  # standard errors
_MOST_CELLS_KEPT = 4096


class Allocator:
    def __init__(self, plan: ExperimentPlan, findings: Findings) -> None:
        self._plan, self._findings = plan, findings
        self._router: Router = plan.router
        self._in_play = [v for v in range(len(plan.versions)) if v not in findings.removed]
        beaten = {worse for better, worse in findings.beats if better in self._in_play}
        self._undecided = [version for version in self._in_play if version not in beaten]
        if findings.doubt:
            self._undecided.append(0)  # the guardrail still needs cases to compare with
        self._estimates = lru_cache(_MOST_CELLS_KEPT)(self._estimates_in)

    def shares(self, context: Sequence[ContextValue], routed: int) -> tuple[list[float], Basis]:
        """Each version's chance of getting the experiment's case of this number, and why."""
        plan, winner = self._plan, self._findings.winner
        estimates = self._estimates(tuple(map(Segments.of, self._findings.segments, context)))
        basis: Basis
        if len(estimates) == 1:
            wanted, basis = dict.fromkeys(estimates, 1.0), "guardrail"
        elif plan.goal == "decide" and winner is not None and not self._findings.doubt:
            wanted, basis = {self._best_given(winner, estimates): 1.0}, "verdict"
        elif isinstance(plan.router, Split):
            wanted, basis = self._router.shares(estimates, routed), "weights"
        else:
            basis = "router" if self._findings.belief else "early"
            wanted = self._router.shares(estimates, routed)
            if plan.goal == "decide":
                wanted = self._with_floor(wanted)
        shares = [wanted.get(version, 0.0) for version in range(len(plan.versions))]
        challengers = sum(shares[1:])
        if challengers > plan.cap + 1e-12:
            shares = [1 - plan.cap, *(share * plan.cap / challengers for share in shares[1:])]
            basis = "cap"
        return shares, basis

    def _estimates_in(self, cell: tuple[int, ...]) -> dict[int, Estimate]:
        if (belief := self._findings.belief) is None:
            return dict.fromkeys(self._in_play, Estimate(0.0, 1.0))
        estimates = belief.estimates(features_of(self._findings.segments, cell))
        return {version: estimates[version] for version in self._in_play}

    def _best_given(self, winner: int, estimates: dict[int, Estimate]) -> int:
        """The winner, unless another is clearly better in this segment, or since a change."""
        best = max(estimates, key=lambda version: estimates[version].mean)
        lead = estimates[best].mean - estimates[winner].mean
        error = math.hypot(estimates[best].error, estimates[winner].error)
        return best if lead > _CLEAR_LEAD * error else winner

    def _with_floor(self, wanted: dict[int, float]) -> dict[int, float]:
        floor = RESERVED_FOR_VERDICT / len(wanted)
        least = {version: floor * (version in self._undecided) for version in wanted}
        above = {version: max(share - least[version], 0) for version, share in wanted.items()}
        scale = (1 - sum(least.values())) / sum(above.values())
        return {version: least[version] + scale * above[version] for version in wanted}


def draw(seed: int, case: object) -> float:
    """A number in [0, 1) that depends only on these two, so any node draws the same."""
    digest = hashlib.blake2b(f"{seed} {case}".encode(), digest_size=8).digest()
    return (int.from_bytes(digest) >> 11) / 2**53


def pick(shares: Sequence[float], drawn: float) -> int:
    for version, reached in enumerate(accumulate(shares)):
        if drawn < reached:
            return version
    return shares.index(max(shares))  # rounding left the sum just under 1
