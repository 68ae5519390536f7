"""The attributes, steps and people that go with missing a target.

Cases are compared only with others that began around the same time, by the Mantel-Haenszel method,
so a busy season is not blamed on whatever was common then. The threshold is Bonferroni's for all
the factors tried. These are associations: only an experiment proves a cause.
"""

import math
from statistics import NormalDist

import numpy as np
from msgspec import Struct

from engine_ext.analysis import factors
from engine_ext.analysis.factors import FEWEST_CASES, Factor, FactorKind
from engine_ext.analysis.targets import Misses
from engine_ext.staff import StaffModel
from engine_ext.staff.arrays import Floats, Ints

ALPHA = 0.01  # the chance that a log without any cause names one
MOST_CAUSES = 10
_PERIOD_CASES, _MOST_PERIODS = 100, 50
_SHORTLIST = 150  # so many of the strongest factors are checked against each other


class Cause(Struct, frozen=True):
    kind: FactorKind
    name: str  # of the attribute or the activity
    value: str
    summary: str
    cases: int  # that have it
    missed: int
    missed_share: float
    other_cases: int  # with which they are compared
    other_missed: int
    other_missed_share: float
    difference: float  # in the missed share, between cases of the same period
    low: float  # of the difference. The intervals of all factors tried hold together at 99%
    high: float
    z: float


class _Comparison(Struct, frozen=True):
    z: float
    difference: float = 0.0


def find_causes(model: StaffModel, misses: Misses) -> list[Cause]:
    """The strongest evidence first. A factor that stronger ones of its kind explain is left out."""
    table, cases = model.table, np.flatnonzero(misses.judged)
    rows = np.flatnonzero(misses.judged[table.case])
    tried = [
        factor
        for found in (
            factors.attribute_factors(table, cases, misses.named),
            factors.step_factors(table, rows, misses.named),
            factors.staff_factors(model.roster, rows),
        )
        for factor in found
        if FEWEST_CASES <= len(factor.having) <= len(_among(factor, cases)) - FEWEST_CASES
    ]
    threshold = NormalDist().inv_cdf(1 - ALPHA / 2 / max(len(tried), 1))
    missed, periods = misses.missed.astype(np.float64), _periods(table.began, cases)
    scored = [(_compare(factor, cases, missed, periods), factor) for factor in tried]
    strong = [(found, factor) for found, factor in scored if found.z > threshold]
    strong.sort(key=lambda pair: -round(pair[0].z, 6))

    causes: list[Cause] = []
    named: list[Factor] = []
    for found, factor in strong[:_SHORTLIST]:
        rivals = [other for other in named if _competes(other, factor)]
        cause = _cause(factor, _among(factor, cases), missed, found, threshold)
        # The counts that are shown must bear the finding out.
        is_plain = cause.missed_share - cause.other_missed_share >= found.difference / 2
        if not is_plain or any(_is_nested(rival, factor) for rival in rivals):
            continue
        given = (_split(periods, rival) for rival in rivals)
        if all(_compare(factor, cases, missed, strata).z > threshold for strata in given):
            named.append(factor)
            causes.append(cause)
        if len(causes) == MOST_CAUSES:
            break
    return causes


def _competes(stronger: Factor, weaker: Factor) -> bool:
    """An attribute that works through an extra step is still worth naming."""
    return weaker.kind != "attribute" or stronger.kind == "attribute"


def _is_nested(one: Factor, other: Factor) -> bool:
    """As two thresholds on one number are."""
    shared = len(np.intersect1d(one.having, other.having, assume_unique=True))
    return one.name == other.name and shared == min(len(one.having), len(other.having))


def _compare(factor: Factor, cases: Ints, missed: Floats, strata: Ints) -> _Comparison:
    size, among = strata.max() + 1, _among(factor, cases)
    own, own_missed = _tally(factor.having, missed, strata, size)
    every, every_missed = _tally(among, missed, strata, size)
    mixed = (own > 0) & (own < every)
    own, own_missed, every, every_missed = (
        x[mixed] for x in (own, own_missed, every, every_missed)
    )
    weights, rate = own * (every - own) / every, every_missed / every
    excess = float((own_missed - own * rate).sum())
    variance = float((weights * every / (every - 1) * rate * (1 - rate)).sum())
    if excess <= 0.5 or variance <= 0:
        return _Comparison(0.0)
    # The normal curve would overrate a few misses among few cases. The Poisson tail of the same
    # variance and skew does not.
    skew = float((weights * rate * (1 - rate) * (1 - 2 * rate) * (1 - 2 * own / every)).sum())
    reach = (excess - 0.5) * max(skew, 1e-6 * variance) / variance**2
    deviance = 2 * ((1 + reach) * math.log1p(reach) - reach) / reach**2
    z = (excess - 0.5) * math.sqrt(deviance / variance)
    return _Comparison(z, excess / float(weights.sum()))


def _cause(factor: Factor, among: Ints, missed: Floats, found: _Comparison, z: float) -> Cause:
    cases, others = len(factor.having), len(among) - len(factor.having)
    own_missed = int(missed[factor.having].sum())
    other_missed = int(missed[among].sum()) - own_missed
    # The standard error is Agresti and Caffo's.
    shares = np.array([own_missed + 1, other_missed + 1]) / [cases + 2, others + 2]
    error = math.sqrt((shares * (1 - shares) / [cases + 2, others + 2]).sum())
    return Cause(
        *(factor.kind, factor.name, factor.value, factor.summary),
        *(cases, own_missed, own_missed / cases),
        *(others, other_missed, other_missed / others),
        difference=found.difference,
        low=max(found.difference - z * error, 0),
        high=min(found.difference + z * error, 1),
        z=found.z,
    )


def _among(factor: Factor, cases: Ints) -> Ints:
    return cases if factor.among is None else factor.among


def _tally(cases: Ints, missed: Floats, strata: Ints, size: int) -> Floats:
    """The cases in each stratum, and their misses."""
    own = strata[cases]
    return np.array([np.bincount(own, minlength=size), np.bincount(own, missed[cases], size)])


def _periods(began: Floats, cases: Ints) -> Ints:
    """A number for each case. Periods hold equally many of the given cases."""
    count = min(max(len(cases) // _PERIOD_CASES, 1), _MOST_PERIODS)
    periods = np.zeros(len(began), np.int64)
    periods[cases[began[cases].argsort(kind="stable")]] = (
        np.arange(len(cases)) * count // len(cases)
    )
    return periods


def _split(strata: Ints, factor: Factor) -> Ints:
    split = 2 * strata
    split[factor.having] += 1
    return split
