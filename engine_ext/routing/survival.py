"""The router that counts running cases, so that slow ones weigh in before they end."""

import math
from collections.abc import Mapping
from typing import Annotated

import numpy as np
from msgspec import Meta

from engine_ext.ppis.rewards import Floats
from engine_ext.routing.beliefs import Belief, Estimate, chances_of_best
from engine_ext.routing.change_points import Pace, outdated
from engine_ext.routing.evidence import Evidence
from engine_ext.routing.hazards import Forecast, HazardModel
from engine_ext.routing.ledger import Flags
from engine_ext.routing.routers import Positive, Router

# How far a segment's mean reward is expected to stray, in standard deviations of one case:
# for all versions alike, and for one version alone.
_SHARED_EFFECT = 0.2
_OWN_EFFECT = 0.35

_TRACE_OF_HISTORY = 1e-6  # enough to tell what a case of each age gets
_MOST_CHANGES = 8


class Survival(Router, frozen=True, tag="survival"):
    """Thompson sampling on each version's long-run mean reward. It forgets only after a change."""

    boldness: Positive = 3.0
    history: Annotated[int, Meta(ge=0, le=1000)] = 300  # the past counts as this many cases at most

    def learn(self, evidence: Evidence) -> Belief:
        coefficients, covariance, spread = _long_run_rewards(evidence, self.history)
        return Belief((coefficients / spread).tolist(), (covariance / spread**2).tolist())

    def shares(self, estimates: Mapping[int, Estimate], routed: int) -> dict[int, float]:
        # The doubt about a version grows while it gets few of the cases, so a good version
        # with an unlucky start is tried again. 1/error² is about its count of cases.
        cases = 1 << routed.bit_length()
        widened = {
            version: Estimate(mean, error * math.sqrt(1 + math.log1p(cases * error**2)))
            for version, (mean, error) in estimates.items()
        }
        return chances_of_best(widened, self.boldness)


def overall_rewards(evidence: Evidence, weights: Floats | None = None) -> list[Estimate]:
    """Each version's long-run reward on the experiment's own mix of cases, the past left out.

    Without `weights`, it counts each version's cases since that last changed.
    """
    if weights is None:
        coefficients, covariance, _ = _long_run_rewards(evidence, history=0)
    else:
        weight = np.append(np.full(past := evidence.ledger.past, _TRACE_OF_HISTORY), weights[past:])
        forecast = _mixed(
            [(p.weight, HazardModel(evidence, p).forecast(weight)) for p in evidence.parts]
        )
        coefficients, covariance = _by_context(evidence, forecast, _spread(forecast))
    return on_usual_mix(evidence, coefficients, covariance)


def on_usual_mix(evidence: Evidence, coefficients: Floats, covariance: Floats) -> list[Estimate]:
    cases = np.bincount(evidence.cell[evidence.ledger.past :], minlength=len(evidence.features))
    typical = cases @ evidence.features / cases.sum()
    errors = np.sqrt(np.maximum(covariance @ typical @ typical, 0))
    return list(map(Estimate, (coefficients @ typical).tolist(), errors.tolist()))


def _long_run_rewards(evidence: Evidence, history: int) -> tuple[Floats, Floats, float]:
    """Per version, a linear model of the reward and its covariance; and one case's spread."""
    weight, past = _current_cases(evidence).astype(np.float64), evidence.ledger.past
    weight[:past] *= min(1.0, max(history / max(past, 1), _TRACE_OF_HISTORY))
    models = [(part.weight, HazardModel(evidence, part)) for part in evidence.parts]
    for _ in range(_MOST_CHANGES):
        forecast = _mixed([(share, model.forecast(weight)) for share, model in models])
        spread = _spread(forecast)
        # A few very poor cases are no change, so each case's say is limited.
        score = (forecast.unusual / spread).clip(-2.5, 2.5)
        old = outdated(evidence, score, (score != 0).astype(np.float64))
        if not old.any():
            break
        weight[old] = 0
    return *_by_context(evidence, forecast, spread), spread


def _current_cases(evidence: Evidence) -> Flags:
    """Those since their version's pace last changed."""
    kept = np.ones(evidence.ledger.size, dtype=bool)
    pace = Pace(evidence, max(evidence.parts, key=lambda part: part.weight))
    for _ in range(_MOST_CHANGES):
        old = outdated(evidence, *pace.scores(kept))
        if not old.any():
            break
        kept &= ~old
    return kept


def _mixed(parts: list[tuple[float, Forecast]]) -> Forecast:
    if len(parts) == 1:
        return parts[0][1]
    return Forecast(
        np.sum([share * part.mean for share, part in parts], axis=0),
        np.sum([share**2 * part.variance for share, part in parts], axis=0),
        np.sum([share * part.surprise for share, part in parts], axis=0),
        np.sum([share * part.information for share, part in parts], axis=0),
        np.sum([share * part.unusual for share, part in parts], axis=0),
    )


def _spread(forecast: Forecast) -> float:
    """The standard deviation of one case's reward, with a first guess worth two cases."""
    information = np.minimum(forecast.information, 1)
    squares = forecast.surprise**2 / np.maximum(information, 0.25)
    return float(np.sqrt((squares.sum() + 1) / (information.sum() + 2)))


def _by_context(evidence: Evidence, forecast: Forecast, spread: float) -> tuple[Floats, Floats]:
    """Adds each segment's effect, shrunk toward none."""
    size = evidence.features.shape[1]
    if size == 1:
        return forecast.mean[:, None], forecast.variance[:, None, None]
    gram, totals = evidence.moments(
        forecast.information > 0, forecast.information, forecast.surprise
    )
    # Centring within each version leaves its overall mean to the hazard model.
    cases = gram[:, 0, 0] + 1
    mix = gram[:, 0, 1:] / cases[:, None]
    gram = gram[:, 1:, 1:] - gram[:, 1:, :1] * mix[:, None, :]
    totals = totals[:, 1:] - totals[:, :1] * mix
    identity = np.eye(size - 1)
    shared = np.linalg.solve(gram.sum(axis=0) + identity / _SHARED_EFFECT**2, totals.sum(axis=0))
    doubt = np.linalg.inv(gram + identity / _OWN_EFFECT**2)
    effects = shared + (doubt @ (totals - gram @ shared)[..., None])[..., 0]

    centring = np.concatenate([-mix[:, None, :], np.broadcast_to(identity, doubt.shape)], axis=1)
    coefficients = (centring @ effects[..., None])[..., 0]
    covariance = spread**2 * centring @ doubt @ centring.transpose(0, 2, 1)
    coefficients[:, 0] += forecast.mean
    covariance[:, 0, 0] += forecast.variance
    return coefficients, covariance
