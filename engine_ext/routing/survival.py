"""The router that counts running cases, so that slow ones weigh in before they end."""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
from msgspec import Meta

from engine_ext.ppis.rewards import Floats
from engine_ext.routing.beliefs import Belief, Estimate, chances_of_best
from engine_ext.routing.evidence import Evidence
from engine_ext.routing.hazards import HazardModel, Outlook
from engine_ext.routing.ledger import Ints
from engine_ext.routing.routers import Positive, StoredRouter

# How far a segment's mean reward is expected to stray, in standard deviations of one case:
# for all versions alike, and for one version alone.
_SHARED_EFFECT = 0.2
_OWN_EFFECT = 0.2

_CHANGE_SIGMAS = 4.0
_FEWEST_AROUND_CHANGE = 10
_MOST_CHANGES = 8


class Survival(StoredRouter, frozen=True):
    """Thompson sampling on each version's long-run mean reward. It forgets only after a change."""

    boldness: Positive = 2.0
    history: Annotated[int, Meta(ge=0, le=1000)] = 300  # the past counts as this many cases at most

    def learn(self, evidence: Evidence) -> Belief:
        ledger = evidence.ledger
        weight = np.ones(ledger.size)
        weight[: ledger.past] = min(1.0, self.history / max(ledger.past, 1))
        models = [(part.weight, HazardModel(evidence, part)) for part in evidence.parts]
        for _ in range(_MOST_CHANGES):
            outlook = _mixed([(share, model.outlook(weight)) for share, model in models])
            spread = _spread(outlook)
            belief, explained = _by_context(evidence, outlook, spread)
            # A few very slow cases are no change, so each case's say is limited.
            unexplained = ((outlook.surprise - explained) / spread).clip(-2.5, 2.5)
            outdated = [
                _before_change(np.flatnonzero(evidence.version == version), unexplained, outlook)
                for version in range(ledger.versions)
            ]
            if not any(map(len, outdated)):
                break
            weight[np.concatenate(outdated)] = 0
        return belief

    def shares(self, estimates: Mapping[int, Estimate], number: int) -> dict[int, float]:
        return chances_of_best(estimates, self.boldness)


def _mixed(parts: list[tuple[float, Outlook]]) -> Outlook:
    if len(parts) == 1:
        return parts[0][1]
    return Outlook(
        np.sum([share * part.mean for share, part in parts], axis=0),
        np.sum([share**2 * part.variance for share, part in parts], axis=0),
        np.sum([share * part.surprise for share, part in parts], axis=0),
        np.sum([share * part.information for share, part in parts], axis=0),
    )


def _spread(outlook: Outlook) -> float:
    """The standard deviation of one case's reward, with a first guess worth two cases."""
    information = np.minimum(outlook.information, 1)
    squares = outlook.surprise**2 / np.maximum(information, 0.25)
    return float(np.sqrt((squares.sum() + 1) / (information.sum() + 2)))


def _by_context(evidence: Evidence, outlook: Outlook, spread: float) -> tuple[Belief, Floats]:
    """Adds each segment's effect, shrunk toward none. Also gives the surprise that they explain."""
    size = evidence.features.shape[1]
    if size == 1:
        return Belief.of(outlook.mean[:, None], outlook.variance[:, None, None]), np.zeros(1)
    gram, totals = evidence.moments(outlook.information > 0, outlook.information, outlook.surprise)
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
    explained = (coefficients @ evidence.features.T)[evidence.version, evidence.cell]
    covariance = spread**2 * centring @ doubt @ centring.transpose(0, 2, 1)
    coefficients[:, 0] += outlook.mean
    covariance[:, 0, 0] += outlook.variance
    return Belief.of(coefficients, covariance), explained * outlook.information


def _before_change(rows: Ints, surprise: Floats, outlook: Outlook) -> Ints:
    """Of one version's cases, those before the point where its rewards clearly shifted."""
    total, before = surprise[rows].cumsum(), outlook.information[rows].cumsum()
    if not len(rows) or before[-1] < 2 * _FEWEST_AROUND_CHANGE:
        return rows[:0]
    after = before[-1] - before
    gap = total - total[-1] * before / before[-1]
    squared_sigmas = gap**2 * before[-1] / np.maximum(before * after, 1)
    squared_sigmas[np.minimum(before, after) < _FEWEST_AROUND_CHANGE] = 0
    last = int(squared_sigmas.argmax())
    return rows[: last + 1] if squared_sigmas[last] > _CHANGE_SIGMAS**2 else rows[:0]
