"""The routers that learn from finished cases, and the fixed split."""

import math
from collections.abc import Mapping
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from engine_ext.ppis.rewards import Floats
from engine_ext.routing.beliefs import Belief, Estimate, chances_of_best
from engine_ext.routing.evidence import Evidence

Positive = Annotated[float, Meta(gt=0, le=1e9)]
NotNegative = Annotated[float, Meta(ge=0, le=1e9)]


class Router(Struct, frozen=True, forbid_unknown_fields=True, tag_field="name"):
    """A way to share new cases among versions. Its fields are its options, its tag is its name."""

    def learn(self, evidence: Evidence) -> Belief | None:
        """Fits each version's reward, in the background. With None, all versions look alike."""
        raise NotImplementedError

    def shares(self, estimates: Mapping[int, Estimate], routed: int) -> dict[int, float]:
        """Each version's chance of getting a new case. It must be quick, and change nothing.

        `estimates` has the versions still in play, and `routed` counts the cases so far.
        """
        raise NotImplementedError


class Split(Router, frozen=True, tag="split"):
    """Fixed weights, one per version, as for a canary. Even without any."""

    weights: tuple[Positive, ...] = ()

    def learn(self, evidence: Evidence) -> None:
        return None

    def shares(self, estimates: Mapping[int, Estimate], routed: int) -> dict[int, float]:
        weights = {version: self.weights[version] if self.weights else 1 for version in estimates}
        return {version: weight / sum(weights.values()) for version, weight in weights.items()}


class LinUCB(Router, frozen=True, tag="linucb"):
    """The version with the highest upper confidence bound."""

    alpha: NotNegative = 1.0

    def learn(self, evidence: Evidence) -> Belief:
        return _regression(evidence)

    def shares(self, estimates: Mapping[int, Estimate], routed: int) -> dict[int, float]:
        return _optimistic(estimates, self.alpha)


class Thompson(Router, frozen=True, tag="thompson"):
    """Linear Thompson sampling: each version as often as it is likely to be the best."""

    def learn(self, evidence: Evidence) -> Belief:
        return _regression(evidence)

    def shares(self, estimates: Mapping[int, Estimate], routed: int) -> dict[int, float]:
        return chances_of_best(estimates)


class LTAvgR(Router, frozen=True, tag="ltavgr"):
    """Satyal et al. (2017): LinUCB on average rewards, with a warm-up, frozen afterwards."""

    warm_up: Annotated[int, Meta(gt=0, le=10**9)] = 1000  # the paper's M, in cases
    decay: Positive = 500.0
    alpha: NotNegative = 1.0

    def learn(self, evidence: Evidence) -> Belief:
        return _regression(evidence, cases=self.warm_up, shrinkage=1e-3)

    def shares(self, estimates: Mapping[int, Estimate], routed: int) -> dict[int, float]:
        exploring = math.exp(-routed / self.decay) if routed < self.warm_up else 0.0
        return {
            version: exploring / len(estimates) + (1 - exploring) * share
            for version, share in _optimistic(estimates, self.alpha).items()
        }


def _optimistic(estimates: Mapping[int, Estimate], alpha: float) -> dict[int, float]:
    """All to the highest upper bound. Ties share evenly."""
    bounds = {version: mean + alpha * error for version, (mean, error) in estimates.items()}
    best = [version for version, bound in bounds.items() if bound == max(bounds.values())]
    return {version: (version in best) / len(best) for version in bounds}


def _regression(evidence: Evidence, cases: int | None = None, shrinkage: float = 1.0) -> Belief:
    """Ridge regression on the standardised rewards of the experiment's first `cases`."""
    rows = ~np.isnan(evidence.reward)
    past = evidence.ledger.past
    if cases is not None:
        rows[past + cases :] = False
    rewards = _standardised(evidence.reward, evidence.reward[rows])
    rows[:past] = False
    gram, totals = evidence.moments(rows, 1.0, rewards)
    identity = np.eye(gram.shape[1])
    coefficients = np.linalg.solve(gram + shrinkage * identity, totals[..., None])[..., 0]
    return Belief(coefficients.tolist(), np.linalg.inv(gram + identity).tolist())


def _standardised(rewards: Floats, seen: Floats) -> Floats:
    if not len(seen):
        return rewards
    return (rewards - float(seen.mean())) / max(float(seen.std()), 1e-6)
