"""What adapting really achieves.

Where cases do not queue, the alarms that were left untreated at random show it. The two groups are
compared as they were drawn, so an owner who declines the hopeless cases cannot flatter the result.
The intervals are those of Jeffreys' prior, widened by the cases whose outcome is still open. Where
cases queue, the whole office's tallies take their place. Both kinds allow for repeated looks.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from engine_ext.adaptation.intervals import CONFIDENCE, standard_errors
from engine_ext.adaptation.office import Basis, OfficeTally
from engine_ext.core.text import percent
from engine_ext.prediction.live.quality import settled_prefix
from engine_ext.prediction.policies import Costs, Numbers

MIN_PER_GROUP = 5
_DRAWS = 10_000
_LEAST_QUEUED = 0.1  # of the cases, for the untreated ones to be no yardstick

_OBSTACLES: dict[Basis, str] = {
    "few_untreated": "too few alarms were left untreated to show what happens without the action",
    "hidden_work": "the history does not show who worked on what. Have people claim their tasks",
    "other_target": "a replay can tell only whether a case ends late, which is not the target",
}

# The rows and columns of a table of counts.
_UNTREATED, _ADAPTED, _PASSED_OVER = range(3)
_KEPT, _VIOLATED, _UNKNOWN = range(3)


class AlarmCount(Struct):
    period: int  # when the alarms were raised; later is higher
    share: float  # the chance that they had of being left untreated
    status: str
    violated: int | None
    count: int
    costs: Costs | None = None  # when they were raised, if not the present ones


class Effect(Struct):
    value: float
    low: float
    high: float


class Group(Struct):
    cases: int = 0
    violations: int = 0


class OfficeCount(Struct):
    """The cases, alarmed or not, that are old enough and were replayed."""

    cases: int
    adapted: int
    late: int
    late_in_replay: int  # of what happened; the further from `late`, the wider the intervals
    late_without: float  # had none been adapted
    left_out: int  # cases that could not be replayed


class Savings(Struct):
    """The estimates are None until both groups have a few cases with a known outcome."""

    adapted: Group
    untreated: Group
    passed_over: Group  # drawn for treatment, but declined or not answered
    pending: int  # alarms that are too young to count, or whose outcome is open
    costs: Costs  # the present ones
    # The share of the adapted cases' violations, or the office's, that was prevented.
    # -1 is "doubled, or worse".
    effectiveness: Effect | None = None
    prevented: Effect | None = None  # violations, in all
    net_saving: Effect | None = None  # their penalties, less the cost of the adaptations
    saving_per_adaptation: Effect | None = None
    confidence: float = CONFIDENCE
    basis: Basis = "untreated"
    office: OfficeCount | None = None

    def __str__(self) -> str:
        if self.basis in _OBSTACLES:
            return (
                "The saving is not known. Cases wait for the same people, so adapting one affects "
                f"the others, and {_OBSTACLES[self.basis]}."
            )
        if self.office and not self.net_saving:
            return f"It is too early to say: {self.office.adapted:,} adapted cases are old enough."
        if not (self.effectiveness and (saving := self.net_saving)):
            return (
                f"It is too early to say: {self.adapted.cases:,} adapted and "
                f"{self.untreated.cases:,} untreated cases have a known outcome."
            )
        share = self.effectiveness
        verdict = "pays" if saving.low > 0 else "does not pay" if saving.high < 0 else "may pay"
        if (office := self.office) and (late := self.prevented):
            return (
                f"Adapting {verdict}: the office was late with {office.late:,} of {office.cases:,} "
                f"cases, against about {office.late + late.value:z,.0f} without it "
                f"({office.late + late.low:z,.0f} to {office.late + late.high:z,.0f}), for a net "
                f"saving of {saving.value:z,.1f} ({saving.low:z,.1f} to {saving.high:z,.1f}) "
                f"on {office.adapted:,} adapted cases."
            )
        return (
            f"Adapting {verdict}: it prevented {percent(share.value)} of the violations "
            f"({percent(share.low)} to {percent(share.high)}), for a net saving of "
            f"{saving.value:z,.1f} ({saving.low:z,.1f} to {saving.high:z,.1f}) "
            f"on {self.adapted.cases:,} cases."
        )


def estimate(alarms: Sequence[AlarmCount], costs: Costs) -> Savings:
    """From the untreated alarms. `costs` are the present ones."""
    strata = _strata(alarms, costs)
    # A stratum in which one group has no case yet allows no comparison.
    comparable = {
        key: table
        for key, table in strata.items()
        if table[_UNTREATED, :_UNKNOWN].any() and table[1:, :_UNKNOWN].any()
    }
    total = sum((comparable or strata).values(), np.zeros((3, 3)))
    untreated, adapted, passed_over = (
        Group(int(kept + violated), int(violated)) for kept, violated, _ in total
    )
    pending = sum(group.count for group in alarms) - int(total[:, :_UNKNOWN].sum())
    savings = Savings(adapted, untreated, passed_over, pending, costs)
    if not comparable or (fewest := min(adapted.cases, untreated.cases)) < MIN_PER_GROUP:
        return savings

    tables, penalties = list(comparable.values()), [penalty for _, penalty, _ in comparable]
    chance = np.random.default_rng(0)  # the same counts always give the same interval
    seen = _effects([table[None, :, :_UNKNOWN] for table in tables], penalties)
    worst = _effects([_draw(t, _VIOLATED, len(tables), chance) for t in tables], penalties)
    best = _effects([_draw(t, _KEPT, len(tables), chance) for t in tables], penalties)
    tail = (1 - CONFIDENCE) / 2
    stretch = standard_errors(fewest) / NormalDist().inv_cdf(1 - tail)
    prevented, avoided, effectiveness = (
        _estimate(value[0], _bound(low, tail, stretch), _bound(high, 1 - tail, stretch))
        for value, low, high in zip(seen, worst, best, strict=True)
    )
    spent = sum(cost * t[_ADAPTED, :_UNKNOWN].sum() for (*_, cost), t in comparable.items())
    return _priced(savings, effectiveness, prevented, avoided, float(spent), adapted.cases)


def for_the_office(savings: Savings, tallies: Sequence[OfficeTally]) -> Savings:
    """Where cases queue, replaces the estimates with those for all the office's cases."""
    cases = Counter[Basis]()
    for each in tallies:
        cases[each.basis] += each.cases
    everyone, independent = cases.total(), cases.pop("untreated", 0)
    if independent >= (1 - _LEAST_QUEUED) * everyone:
        return savings
    [(basis, _)] = cases.most_common(1)
    groups = savings.adapted, savings.untreated, savings.passed_over
    savings = Savings(*groups, savings.pending, savings.costs, basis=basis)
    if basis != "office":
        return savings

    tallies = [each for each in tallies if each.basis == "office"]
    adapted, late = sum(each.adapted for each in tallies), sum(each.late for each in tallies)
    errors = standard_errors(max(adapted, 1))
    prevented = _avoided(tallies, np.ones(len(tallies)), errors)
    replayed, left_out = sum(each.replayed for each in tallies), everyone - cases[basis]
    without = late + prevented.value
    savings.office = OfficeCount(cases[basis], adapted, late, replayed, without, left_out)
    if adapted < MIN_PER_GROUP:
        return savings
    avoided = _avoided(tallies, np.array([each.penalty for each in tallies]), errors)
    effectiveness = Effect(*(n / max(late + n, 1e-9) for n in astuple(prevented)))
    spent = sum(each.spent for each in tallies)
    return _priced(savings, effectiveness, prevented, avoided, spent, adapted)


def _avoided(tallies: Sequence[OfficeTally], weights: Numbers, errors: float) -> Effect:
    """The late cases that were avoided, each tally's weighted.

    A replay's flaw may show without the adaptations too, or come from them. So the interval spans
    both yardsticks: what happened, and its replay.
    """
    columns = [(each.cases, each.late, each.replayed, each.misjudged) for each in tallies]
    cases, late, replayed, misjudged = np.array(columns).T
    without = weights @ np.array([each.without for each in tallies])
    # A queue makes its cases late together, so a day's errors may add up.
    noise = weights**2 @ np.maximum(misjudged, (replayed - late) ** 2) + weights.max() ** 2
    margin = errors * math.sqrt(without.var(ddof=1) + noise)
    less, more = sorted(without.mean() - weights @ each for each in (late, replayed))
    least, most = weights @ np.array([(each.least, each.most) for each in tallies]) - without.mean()
    figures = [(less + more) / 2, less - math.hypot(margin, least), more + math.hypot(margin, most)]
    return Effect(*np.clip(figures, -weights @ late, weights @ (cases - late)).tolist())


def _priced(
    savings: Savings, share: Effect, prevented: Effect, avoided: Effect, spent: float, adapted: int
) -> Savings:
    net = [amount - spent for amount in astuple(avoided)]
    return replace(
        savings,
        effectiveness=Effect(*np.clip(astuple(share), -1, 1).tolist()),
        prevented=prevented,
        net_saving=Effect(*net),
        saving_per_adaptation=Effect(*(amount / adapted for amount in net)),
    )


def _bound(draws: Numbers, level: float, stretch: float) -> float:
    middle, end = np.quantile(draws, [0.5, level])
    return float(middle + stretch * (end - middle))


def _strata(
    alarms: Sequence[AlarmCount], present: Costs
) -> dict[tuple[float, float, float], Numbers]:
    """The counts of the alarms that are old enough, apart for each share, penalty and cost.

    Pooling the shares would mistake a change in the cases over time for an effect.
    """
    periods = np.zeros((2, max((group.period for group in alarms), default=0) + 1), int)
    for group in alarms:
        periods[int(group.violated is None), group.period] += group.count
    end = settled_prefix(*periods.tolist())
    tables: dict[tuple[float, float, float], Numbers] = defaultdict(lambda: np.zeros((3, 3)))
    for group in alarms:
        if group.period < end:
            row = {"untreated": _UNTREATED, "adapted": _ADAPTED}.get(group.status, _PASSED_OVER)
            column = _UNKNOWN if group.violated is None else group.violated
            costs = group.costs or present
            tables[group.share, costs.penalty, costs.adaptation][row, column] += group.count
    return {key: tables[key] for key in sorted(tables)}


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


def _effects(tables: Sequence[Numbers], penalties: Sequence[float]) -> tuple[Numbers, ...]:
    """The violations prevented, their penalties, and their share of the adapted cases' own."""
    prevented = avoided = remaining = np.zeros(len(tables[0]))
    for table, penalty in zip(tables, penalties, strict=True):
        untreated_rate = table[:, _UNTREATED, _VIOLATED] / table[:, _UNTREATED].sum(1)
        fewer = untreated_rate * table[:, 1:].sum((1, 2)) - table[:, 1:, _VIOLATED].sum(1)
        prevented, avoided = prevented + fewer, avoided + fewer * penalty
        remaining = remaining + table[:, _ADAPTED, _VIOLATED]
    return prevented, avoided, (prevented / np.maximum(prevented + remaining, 1e-9)).clip(-1, 1)


def _estimate(value: float, low: float, high: float) -> Effect:
    return Effect(float(value), float(min(low, value)), float(max(high, value)))
