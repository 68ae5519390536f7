"""Finds a PPI's reward scale: from the incumbent's history or, without one, its first cases."""

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from engine_ext.ppis.rewards import STEPS, Floats, QuantileReward, RangeReward, Reward, TargetReward
from engine_ext.routing.evidence import PATIENCE_FACTOR, Criterion, Outcomes
from engine_ext.routing.ledger import Flags, Ledger

FEWEST_CASES = 20
MOST_CASES = 1000
_ONE_IN_A_THOUSAND = (3.09 - 1.645) / 1.645  # normal scores: past the 95th percentile, and up to it


class Scale(Struct, frozen=True):
    reward: Reward
    own_cases: int | None = None  # if made from the experiment's own cases, how many


def calibrate(
    now: float, ledger: Ledger, criterion: Criterion, outcomes: Outcomes, present: Scale | None
) -> Scale | None:
    """None until there are enough cases. A scale without a history is redone as they double."""
    better = criterion.ppi.better
    if present and present.own_cases in (None, MOST_CASES):
        return present
    if criterion.by_target:
        return Scale(TargetReward(better))
    if criterion.range:
        return Scale(RangeReward(*criterion.range, better))
    valued = ~np.isnan(outcomes.value) & ~outcomes.failed
    history = outcomes.value[: ledger.past][valued[: ledger.past]]
    if len(history) >= FEWEST_CASES:
        return Scale(_ranks(history, criterion))
    incumbent = ledger.version == 0
    values = outcomes.value[_mature(now, ledger, outcomes, incumbent, valued)][:MOST_CASES]
    earlier = (present and present.own_cases) or 0
    if len(values) >= max(FEWEST_CASES, min(2 * earlier, MOST_CASES)):
        return Scale(_ranks(values, criterion), len(values))
    if present:
        return present
    # An incumbent that finishes next to nothing must not block the experiment.
    others = _mature(now, ledger, outcomes, ~incumbent, valued)
    if others.sum() >= FEWEST_CASES:
        overdue = outcomes.age > PATIENCE_FACTOR * outcomes.age[others].max()
        if (incumbent & (overdue | outcomes.failed | outcomes.cancelled)).sum() >= FEWEST_CASES:
            return Scale(_ranks(outcomes.value[others], criterion), 0)
    return None


def _ranks(values: Floats, criterion: Criterion) -> QuantileReward:
    """The longest of a few times is not very long, and a scale that ends there is mostly noise.

    So it ends where the longest of a thousand would be, if the times were lognormal.
    """
    reward = QuantileReward.from_history(values, criterion.ppi.better)
    median, (*_, slow, longest) = reward.cuts[STEPS // 2], reward.cuts
    if not criterion.is_waiting or len(values) >= MOST_CASES / 2 or median <= 0:
        return reward
    expected = min(slow * (slow / median) ** _ONE_IN_A_THOUSAND, PATIENCE_FACTOR * longest)
    return QuantileReward((*reward.cuts[:-1], max(longest, expected)), reward.better)


def time_to_settle(durations: ArrayLike) -> float:
    """The age by which nearly all cases have ended, judging by those that have."""
    return 1.25 * float(np.quantile(np.asarray(durations), 0.95, method="higher"))


def _mature(now: float, ledger: Ledger, outcomes: Outcomes, rows: Flags, valued: Flags) -> Flags:
    """The first cases to finish are the quick ones. Keeps those whose peers have had their time."""
    finished = rows & valued
    if finished.sum() < FEWEST_CASES:
        return np.zeros_like(rows)
    old_enough = now - ledger.started >= time_to_settle(outcomes.age[finished])
    mature: Flags = finished & (old_enough | ~np.logical_or.accumulate(rows & outcomes.open))
    return mature
