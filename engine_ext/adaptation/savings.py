"""What adapting really achieves, from the alarms that were left untreated at random.

The two groups are compared as they were drawn, so an owner who declines the hopeless cases cannot
flatter the result. The intervals are those of Jeffreys' prior, widened by the cases whose outcome
is still open.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from engine_ext.core.text import percent
from engine_ext.prediction.live.quality import settled_prefix
from engine_ext.prediction.policies import Costs, Numbers

CONFIDENCE = 0.95
MIN_PER_GROUP = 5
_DRAWS = 10_000

# The rows and columns of a table of counts.
_UNTREATED, _ADAPTED, _PASSED_OVER = range(3)
_KEPT, _VIOLATED, _UNKNOWN = range(3)


class AlarmCount(Struct):
    period: int  # when the alarms were raised; later is higher
    share: float  # the chance that they had of being left untreated
    status: str
    violated: int | None
    count: int


class Effect(Struct):
    value: float
    low: float
    high: float


class Group(Struct):
    cases: int = 0
    violations: int = 0


class Savings(Struct):
    """The estimates are None until both groups have a few cases with a known outcome."""

    adapted: Group
    untreated: Group
    passed_over: Group  # drawn for treatment, but declined or not answered
    pending: int  # alarms that are too young to count, or whose outcome is open
    costs: Costs
    # The share of the adapted cases' violations that was prevented. -1 is "doubled, or worse".
    effectiveness: Effect | None = None
    prevented: Effect | None = None  # violations, in all
    net_saving: Effect | None = None  # their penalties, less the cost of the adaptations
    saving_per_adaptation: Effect | None = None
    confidence: float = CONFIDENCE

    def __str__(self) -> str:
        if not (self.effectiveness and (saving := self.net_saving)):
            return (
                f"It is too early to say: {self.adapted.cases:,} adapted and "
                f"{self.untreated.cases:,} untreated cases have a known outcome."
            )
        share = self.effectiveness
        verdict = "pays" if saving.low > 0 else "does not pay" if saving.high < 0 else "may pay"
        return (
            f"Adapting {verdict}: it prevented {percent(share.value)} of the violations "
            f"({percent(share.low)} to {percent(share.high)}), for a net saving of "
            f"{saving.value:z,.1f} ({saving.low:z,.1f} to {saving.high:z,.1f}) "
            f"on {self.adapted.cases:,} cases."
        )


def estimate(alarms: Sequence[AlarmCount], costs: Costs) -> Savings:
    tables = _tables(alarms)
    # A share under which one group has no case yet allows no comparison.
    comparable = [t for t in tables if t[_UNTREATED, :_UNKNOWN].any() and t[1:, :_UNKNOWN].any()]
    total = sum(comparable or tables, np.zeros((3, 3)))
    untreated, adapted, passed_over = (
        Group(int(kept + violated), int(violated)) for kept, violated, _ in total
    )
    pending = sum(group.count for group in alarms) - int(total[:, :_UNKNOWN].sum())
    savings = Savings(adapted, untreated, passed_over, pending, costs)
    if not comparable or min(adapted.cases, untreated.cases) < MIN_PER_GROUP:
        return savings

    tail = (1 - CONFIDENCE) / 2
    chance = np.random.default_rng(0)  # the same counts always give the same interval
    seen = _effects([table[None, :, :_UNKNOWN] for table in comparable])
    worst = _effects([_draw(table, _VIOLATED, len(comparable), chance) for table in comparable])
    best = _effects([_draw(table, _KEPT, len(comparable), chance) for table in comparable])
    prevented, savings.effectiveness = (
        _estimate(value[0], np.quantile(low, tail), np.quantile(high, 1 - tail))
        for value, low, high in zip(seen, worst, best, strict=True)
    )
    spent = adapted.cases * costs.adaptation
    net = [n * costs.penalty - spent for n in (prevented.value, prevented.low, prevented.high)]
    savings.prevented, savings.net_saving = prevented, Effect(*net)
    savings.saving_per_adaptation = Effect(*(amount / adapted.cases for amount in net))
    return savings


def _tables(alarms: Sequence[AlarmCount]) -> list[Numbers]:
    """The counts of the alarms that are old enough, apart for each share.

    Pooling the shares would mistake a change in the cases over time for an effect.
    """
    periods = np.zeros((2, max((group.period for group in alarms), default=0) + 1), int)
    for group in alarms:
        periods[int(group.violated is None), group.period] += group.count
    end = settled_prefix(*periods.tolist())
    tables: dict[float, Numbers] = defaultdict(lambda: np.zeros((3, 3)))
    for group in alarms:
        if group.period < end:
            row = {"untreated": _UNTREATED, "adapted": _ADAPTED}.get(group.status, _PASSED_OVER)
            column = _UNKNOWN if group.violated is None else group.violated
            tables[group.share][row, column] += group.count
    return [tables[share] for share in sorted(tables)]


def _draw(table: Numbers, open_as: int, tables: int, chance: np.random.Generator) -> Numbers:
    """Plausible tables, if the open cases end as `open_as`, and the untreated ones otherwise."""
    counts = table[:, :_UNKNOWN].copy()
    counts[1:, open_as] += table[1:, _UNKNOWN]
    counts[_UNTREATED, 1 - open_as] += table[_UNTREATED, _UNKNOWN]
    counts[table.any(1)] += 0.5 / tables
    draws = chance.gamma(counts, size=(_DRAWS, *counts.shape))
    # How many were drawn for treatment is known; only their make-up is in doubt.
    draws[:, 1:] *= table[1:, :_UNKNOWN].sum() / draws[:, 1:].sum((1, 2), keepdims=True)
    return draws


def _effects(tables: Sequence[Numbers]) -> tuple[Numbers, Numbers]:
    """The violations prevented, and their share of those that the adapted cases would have had."""
    prevented = remaining = np.zeros(len(tables[0]))
    for table in tables:
        untreated_rate = table[:, _UNTREATED, _VIOLATED] / table[:, _UNTREATED].sum(1)
        expected = untreated_rate * table[:, 1:].sum((1, 2))
        prevented = prevented + expected - table[:, 1:, _VIOLATED].sum(1)
        remaining = remaining + table[:, _ADAPTED, _VIOLATED]
    return prevented, (prevented / np.maximum(prevented + remaining, 1e-9)).clip(-1, 1)


def _estimate(value: float, low: float, high: float) -> Effect:
    return Effect(float(value), float(min(low, value)), float(max(high, value)))
