"""Learns what a case's age alone says about its outcome, and at which silences to look."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from engine_ext.core.events import Trace
from engine_ext.prediction.encoding import Encoder
from engine_ext.prediction.habits import waits
from engine_ext.prediction.policies import Numbers
from engine_ext.prediction.timescale import AfterActivity, Timescale
from engine_ext.prediction.truth import Truth, finished
from engine_ext.prediction.values import as_seconds

_AGES = 40
_REST_SHARES = (np.arange(16) + 0.5) / 16
_PRIOR_CASES = 4  # the rate at the age before counts as so many
_SILENCE_SHARES = (0.02, 0.08, 0.16, 0.25, 0.35, 0.45, 0.55, 0.65, 0.75, 0.85, 0.93, 0.99)


def learn_timescale(truth: Truth, outcomes: Numbers, now: float, has_deadlines: bool) -> Timescale:
    """`outcomes` is NaN for the cases to leave out of the rates."""
    durations = truth.ended - truth.started
    unit = float(np.median(durations[durations > 0])) if (durations > 0).any() else 1.0
    has_deadlines = has_deadlines and not np.isnan(truth.last_deadline - truth.started).all()
    blank = Timescale(unit, has_deadlines, [], [], [])
    known = ~np.isnan(outcomes)
    reached, outcomes = _ages_in_doubt(truth, blank, now)[known], outcomes[known]
    spaced = np.linspace(0, 1, _AGES // 2)
    ages = np.unique([*np.quantile(reached, spaced), *(spaced if has_deadlines else [0])])
    rates = [float(outcomes.mean())]
    for age in ages[1:]:
        older = outcomes[reached >= age]
        rates.append(float(older.sum() + _PRIOR_CASES * rates[-1]) / (len(older) + _PRIOR_CASES))
    return Timescale(unit, has_deadlines, ages.tolist(), rates, _silences(truth, unit))


def fill_in(truth: Truth, outcomes: Numbers, scale: Timescale, now: float) -> Numbers:
    """Gives each case without an outcome the rate of the cases that stayed in doubt for longer.

    That is Kaplan and Meier's estimate, in Efron's form: redistribution to the right.
    """
    filled, total, count = outcomes.copy(), 0.0, 0
    for case in np.lexsort((np.isnan(outcomes), -_ages_in_doubt(truth, scale, now))):
        if np.isnan(filled[case]) and count:
            filled[case] = total / count
        if not np.isnan(filled[case]):
            total, count = total + filled[case], count + 1
    return filled


def _ages_in_doubt(truth: Truth, scale: Timescale, now: float) -> Numbers:
    age = np.fmin(truth.decided, now) - truth.started
    return scale.relative_age(age.clip(0), truth.last_deadline - truth.started)


def learn_times_after(
    encoder: Encoder, sample: Sequence[Trace], unit: float
) -> list[AfterActivity]:
    """For `Timescale.after`, from finished cases. The start counts as an unknown activity."""
    times = defaultdict(list)
    for trace in filter(finished, sample):
        left = as_seconds(trace.ended) - as_seconds(trace.started)
        for previous, _, wait in waits(trace):
            if wait >= 0 and left == left:
                times[encoder.activity_token(previous)].append((wait, left, left - wait))
            left -= wait

    def summary(token: int) -> AfterActivity:
        wait, *rests = np.transpose(times[token] or [(unit, unit, 0)])
        quantiles = (np.quantile(rest, _REST_SHARES).round(3).tolist() for rest in rests)
        return AfterActivity(float(np.quantile(wait, 0.9)), *quantiles)

    tokens = range(max(map(encoder.activity_token, encoder.schema.activities)) + 1)
    return [summary(token) for token in tokens]


def _silences(truth: Truth, unit: float) -> list[float]:
    """Spread as the silences of open cases are, where a very long wait counts less."""
    case = np.repeat(np.arange(len(truth.lengths)), truth.lengths)
    follows = case == np.append(-1, case[:-1])
    previous = np.where(follows, np.roll(truth.time, 1), truth.started[case])
    gaps = (truth.time - previous)[:: len(case) // 100_000 + 1]
    stretches = np.log1p(gaps[gaps > 0] / unit)
    if not len(stretches):
        return []
    grid = np.linspace(0, stretches.max(), 2000)
    waiting = np.cumsum(len(stretches) - np.sort(stretches).searchsorted(grid))
    silences = unit * np.expm1(np.interp(_SILENCE_SHARES, waiting / waiting[-1], grid))
    return [*silences.tolist(), float(max(gaps[gaps > 0].max(), 3 * silences[-1]))]
