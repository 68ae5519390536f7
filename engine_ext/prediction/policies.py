"""When to raise an alarm, and what that costs (Metzger et al., 2019)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import suggestion

Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]
PolicyKind = Literal["threshold", "reliability", "static", "always", "never"]

RELIABILITIES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0)
MAX_COST = 1e15
_LAST_STATIC = 50
_NEARLY = 0.99


class Costs(Struct, frozen=True):
    """The owner's figures. `penalty` and `adaptation` are in the same unit.

    `effectiveness` is the chance that adapting prevents a violation, at a case's first checkpoint
    and at its last but one; it falls linearly between them. At the last one nothing is left to do.
    """

    adaptation: float = 0.25
    effectiveness: tuple[float, float] = (0.9, 0.5)
    penalty: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.penalty <= MAX_COST:
            raise InvalidInput(
                f"The penalty must be above 0 and at most {MAX_COST:g}, not {self.penalty}."
            )
        if not 0 <= self.adaptation <= MAX_COST:
            raise InvalidInput(
                f"The adaptation cost must be from 0 to {MAX_COST:g}, not {self.adaptation}."
            )
        if not all(0 <= share <= 1 for share in self.effectiveness):
            first, last = self.effectiveness
            raise InvalidInput(f"The effectiveness must be from 0 to 1, not {first}:{last}.")


# `fires` takes one checkpoint's figures, or arrays of them. `votes` is the share of the members
# that predict a violation.


class Never(Struct, frozen=True, tag="never"):
    def fires(self, checkpoint: Any, probability: Any, votes: Any) -> Any:
        return checkpoint < 0

    def __str__(self) -> str:
        return "never"


class Always(Struct, frozen=True, tag="always"):
    def fires(self, checkpoint: Any, probability: Any, votes: Any) -> Any:
        return checkpoint > 0

    def __str__(self) -> str:
        return "always, at the first checkpoint"


class Static(Struct, frozen=True, tag="static"):
    """The paper's baseline: the majority's word at one fixed checkpoint."""

    checkpoint: int

    def fires(self, checkpoint: Any, probability: Any, votes: Any) -> Any:
        return (checkpoint == self.checkpoint) & (votes > 0.5)

    def __str__(self) -> str:
        return f"a majority at checkpoint {self.checkpoint}"


class Reliability(Struct, frozen=True, tag="reliability"):
    """The paper's rule: the first predicted violation whose reliability reaches θ."""

    threshold: float

    def fires(self, checkpoint: Any, probability: Any, votes: Any) -> Any:
        return (votes > 0.5) & (votes >= self.threshold - 1e-6)  # votes come as float32

    def __str__(self) -> str:
        return f"a majority with reliability ≥ {self.threshold:g}"


class Threshold(Struct, frozen=True, tag="threshold"):
    """The first checkpoint at which the calibrated probability is high enough."""

    probability: float

    def fires(self, checkpoint: Any, probability: Any, votes: Any) -> Any:
        return probability >= self.probability

    def __str__(self) -> str:
        return f"probability ≥ {self.probability:g}"


Policy = Never | Always | Static | Reliability | Threshold


@dataclass(frozen=True)
class ScoredCases:
    """Cases with known outcomes, and the scores at their checkpoints, one case after the other."""

    lengths: Indices  # per case, at least 1
    violated: Flags  # per case
    probability: Numbers
    votes: Numbers
    open: Flags  # an alarm may be raised here: the outcome has not shown
    usual_rate: float | None = None  # of violations in all periods, if it swings between them

    @cached_property
    def firsts(self) -> Indices:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def checkpoint(self) -> Indices:
        return np.arange(1, len(self.open) + 1) - np.repeat(self.firsts, self.lengths)

    @cached_property
    def last(self) -> Flags:
        last: Flags = self.checkpoint == self.per_event(self.lengths)
        return last

    def per_event(self, per_case: NDArray[Any]) -> NDArray[Any]:
        return np.repeat(per_case, self.lengths)

    def effectiveness(self, costs: Costs) -> Numbers:
        first, last = costs.effectiveness
        along = (self.checkpoint - 1) / np.maximum(self.per_event(self.lengths) - 2, 1)
        return np.where(self.last, 0, first + (last - first) * along)

    def alarms(self, policy: Policy) -> Indices:
        """The row of each case's first alarm, for the cases that have one."""
        rows = len(self.open)
        fires = self.open & policy.fires(self.checkpoint, self.probability, self.votes)
        first = np.minimum.reduceat(np.where(fires, np.arange(rows), rows), self.firsts)
        return first[first < rows]

    def cost(self, policy: Policy, costs: Costs) -> float:
        """The expected cost per case."""
        savings = self._savings(self.per_event(self.violated), costs)
        return self._cost_after(savings[self.alarms(policy)], costs)

    def oracle_cost(self, costs: Costs) -> float:
        """The cost for someone who knows every outcome, and adapts where that pays most."""
        savings = np.where(self.open, self._savings(self.per_event(self.violated), costs), 0)
        return self._cost_after(np.maximum.reduceat(savings, self.firsts).clip(0), costs)

    def tune(self, costs: Costs, kind: PolicyKind = "threshold") -> Policy:
        """The cheapest policy of a kind. "threshold" may also come out as never or always.

        Where the rate swings, one calm period does not show that alarms never pay. The paper's
        rule is then taken if it would pay halfway back to the usual rate.
        """
        violated = self.per_event(self.violated)
        candidates = self._candidates(kind)
        if kind == "threshold":
            # A calibrated probability has the outcome's mean and far less noise, so a few hundred
            # cases are enough to place the threshold. The outcomes alone say whether it pays.
            best = self._cheapest(candidates, (violated + self.probability) / 2, costs)
            best = self._cheapest([Never(), Always(), best], violated, costs)
            return self._instead_of_idling(best, costs) or best
        return self._cheapest(candidates, violated, costs)

    def _instead_of_idling(self, best: Policy, costs: Costs) -> Policy | None:
        idle, rate, usual = self.cost(Never(), costs), self.violated.mean(), self.usual_rate
        if usual is None or not 0 < rate < usual or self.cost(best, costs) < idle * _NEARLY:
            return None
        papers = self.tune(costs, "reliability")
        violated, coming = self.per_event(self.violated), (rate + usual) / 2
        weights = np.where(violated, coming / rate, (1 - coming) / (1 - rate))
        saved = (weights * self._savings(violated, costs))[self.alarms(papers)].sum()
        return papers if saved > 0 else None

    def _cheapest(self, candidates: Sequence[Policy], risk: NDArray[Any], costs: Costs) -> Policy:
        savings = self._savings(risk, costs)
        return max(candidates, key=lambda policy: savings[self.alarms(policy)].sum())

    def _candidates(self, kind: PolicyKind) -> Sequence[Policy]:
        match kind:
            case "threshold":
                return [Threshold(step / 100) for step in range(99, 0, -1)]
            case "reliability":
                return [Reliability(threshold) for threshold in reversed(RELIABILITIES)]
            case "static":
                return [Static(at + 1) for at in range(min(self.lengths.max(), _LAST_STATIC))]
            case "always":
                return [Always()]
            case "never":
                return [Never()]
        raise InvalidInput(f"There is no policy {kind!r}. {suggestion(kind, get_args(PolicyKind))}")

    def _savings(self, risk: NDArray[Any], costs: Costs) -> Numbers:
        savings: Numbers = risk * self.effectiveness(costs) * costs.penalty - costs.adaptation
        return savings

    def _cost_after(self, savings: Numbers, costs: Costs) -> float:
        return float((self.violated.sum() * costs.penalty - savings.sum()) / len(self.lengths))
