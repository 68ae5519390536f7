"""Notices when a version's cases have begun to behave differently, so that older ones can go."""

import numpy as np

from engine_ext.ppis.rewards import Floats
from engine_ext.routing.evidence import Evidence, Rewards
from engine_ext.routing.ledger import Flags

SIGMAS = 4.0
_FEWEST_ON_EACH_SIDE = 10
_CELL_SHRINKAGE = 5  # cases


class Pace:
    """Log-rank scores: did each case end sooner than its version's other cases of the same age?

    They assume nothing about the durations, so a version with a slow tail does not pass for one
    that is getting quicker merely because its recent cases are young.
    """

    def __init__(self, evidence: Evidence, rewards: Rewards) -> None:
        ages, rank = np.unique(rewards.age, return_inverse=True)
        self._shape = (evidence.ledger.versions, len(ages))
        self._group = evidence.version * len(ages) + rank
        self._ended = ~rewards.open

    def scores(self, kept: Flags) -> tuple[Floats, Floats]:
        """Each case's score, and its variance."""
        size, ended = self._shape[0] * self._shape[1], self._ended & kept
        cases = np.bincount(self._group, kept, size).reshape(self._shape)
        ends = np.bincount(self._group, ended, size).reshape(self._shape)
        at_risk = cases[:, ::-1].cumsum(axis=1)[:, ::-1]
        expected = (ends / np.maximum(at_risk, 1)).cumsum(axis=1).ravel()[self._group] * kept
        return ended - expected, (ended + expected) / 2


def outdated(evidence: Evidence, score: Floats, variance: Floats) -> Flags:
    """Per version, the cases before the point where their scores most clearly shifted, if any."""
    if len(evidence.features) > 1:
        # A shift in the kinds of case that a version gets is no change in the version.
        group = evidence.version * len(evidence.features) + evidence.cell
        usual = np.bincount(group, score) / (np.bincount(group, variance) + _CELL_SHRINKAGE)
        score = score - variance * usual[group]
    found = np.zeros(len(score), dtype=bool)
    for rows in evidence.rows:
        before = variance[rows].cumsum()
        if not len(rows) or before[-1] < 2 * _FEWEST_ON_EACH_SIDE:
            continue
        total, after = score[rows].cumsum(), before[-1] - before
        gap = total - total[-1] * before / before[-1]
        squared_sigmas = gap**2 * before[-1] / np.maximum(before * after, 1)
        squared_sigmas[np.minimum(before, after) < _FEWEST_ON_EACH_SIDE] = 0
        last = int(squared_sigmas.argmax())
        if squared_sigmas[last] > SIGMAS**2:
            found[rows[: last + 1]] = True
    return found
