"""What a router has learned, in the one form that all routers share."""

import math
from collections.abc import Mapping
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from engine_ext.ppis.rewards import Floats

_NODES = [NormalDist().inv_cdf((node + 0.5) / 48) for node in range(48)]
_SMALLEST_ERROR = 1e-9


class Estimate(NamedTuple):
    """A version's expected reward for one kind of case."""

    mean: float
    error: float


class Belief(Struct, frozen=True):
    """Per version, a linear model of the reward over the context's features."""

    coefficients: list[list[float]]
    covariance: list[list[list[float]]]

    def estimates(self, features: Floats) -> list[Estimate]:
        used = np.flatnonzero(features).tolist()
        return [
            Estimate(
                sum(coefficients[i] for i in used),
                math.sqrt(max(sum(spread[i][j] for i in used for j in used), _SMALLEST_ERROR**2)),
            )
            for coefficients, spread in zip(self.coefficients, self.covariance, strict=True)
        ]


def chances_of_best(estimates: Mapping[int, Estimate], boldness: float = 1.0) -> dict[int, float]:
    """The chance that each version is the best. Boldness above 1 treats errors as smaller."""
    return dict(zip(estimates, _chances(tuple(estimates.values()), boldness), strict=True))


@lru_cache(maxsize=1024)
def _chances(estimates: tuple[Estimate, ...], boldness: float) -> list[float]:
    if len(estimates) == 2:
        first, second = estimates
        chance = _phi(boldness * (first.mean - second.mean) / math.hypot(first.error, second.error))
        return [chance, 1 - chance]
    chances = []
    for index, own in enumerate(estimates):
        rivals = estimates[:index] + estimates[index + 1 :]
        lines = [(boldness * (own.mean - r.mean) / r.error, own.error / r.error) for r in rivals]
        chances.append(
            sum(math.prod([_phi(lead + slope * z) for lead, slope in lines]) for z in _NODES)
        )
    return [chance / sum(chances) for chance in chances]


def _phi(z: float) -> float:
    return math.erfc(-z / math.sqrt(2)) / 2
