"""Time as an input: what the network is told about a moment at which a case is waiting.

All times are seconds, and NaN where there is none. Each function takes arrays of any one shape.
"""

from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from engine_ext.prediction.encoding import Floats, Tokens
from engine_ext.prediction.policies import Numbers

TIME_INPUTS = 11  # the first is the plain rate's logit, which the network corrects
_FINE = 16
_SUREST = 0.995
# Risk changes fastest just before a deadline.
_SHARES_OF_TIME_LEFT = np.array([0.15, 0.3, 0.45, 0.6, 0.75, 0.85, 0.93, 0.98, 1])


class AfterActivity(Struct, frozen=True):
    """How long cases took after one activity."""

    long_wait: float  # 9 in 10 waits for the next activity are shorter
    to_end: list[float]  # evenly spaced quantiles of the time until the case's end
    from_next_to_end: list[float]  # the same, without the wait for the next activity


class Timescale(Struct, frozen=True, dict=True):
    """What training learned about how long cases take and wait."""

    unit: float  # a usual case's duration
    has_deadlines: bool
    ages: list[float]  # as shares of a case's time limit, or else in units
    rates: list[float]  # the plain rate: of the cases in doubt at that age, the share that violated
    silences: list[float]  # at which an outlook is worked out
    after: list[AfterActivity] = []  # by the activity's token

    @cached_property
    def _tables(self) -> list[Floats]:
        columns = zip(*map(astuple, self.after), strict=True)
        return [np.array(column, np.float32) for column in columns]

    def relative_age(self, age: Any, limit: Any) -> Numbers:
        if self.has_deadlines:
            return _or_zero(age / np.maximum(limit, 1e-6))
        return _or_zero(age / self.unit)

    def plain_rate(self, age: Any, limit: Any) -> Numbers:
        """`limit` is the time from a case's start to its deadline."""
        rates: Numbers = np.interp(self.relative_age(age, limit), self.ages, self.rates)
        return rates

    def inputs(self, silence: Numbers, age: Numbers, limit: Numbers, activity: Tokens) -> Floats:
        """With one more axis, for the `TIME_INPUTS`. `activity` is the token of the last one."""
        spans = np.stack(np.broadcast_arrays(silence, limit - age, age), -1) / self.unit
        spans = _or_zero(spans).clip(-1e3, 1e3).astype(np.float32)
        long_wait, to_end, from_next = (table.take(activity, 0) for table in self._tables)
        least, left = self.unit / 1000, limit - age
        overlong = np.log((silence + least) / (long_wait + least))[..., None]
        too_slow = _longer(to_end, left + silence) / _longer(to_end, silence)
        columns = (
            _logit(self.plain_rate(age, limit))[..., None],
            self.relative_age(age, limit).clip(0, 2)[..., None],
            np.arcsinh(spans),
            np.arcsinh(spans[..., :2] * _FINE) / 2,
            overlong.clip(-4, 4) / 2,
            2 * np.tanh(2 * overlong),
            _logit(too_slow)[..., None],
            _logit(_longer(from_next, left))[..., None],
        )
        return np.concatenate(columns, -1, dtype=np.float32)

    def knots(self, time_left: Numbers) -> Numbers:
        """For each case a row of silences, from 0 and ascending. One falls on its deadline."""
        reach = np.where(time_left > 0, time_left, self.unit)[:, None]
        fixed = np.broadcast_to([0, *self.silences], (len(reach), len(self.silences) + 1))
        return np.sort(np.concatenate((fixed, reach * _SHARES_OF_TIME_LEFT), 1))


def _longer(quantiles: Floats, seconds: Numbers) -> Numbers:
    """The share of the times that are longer; never quite 0."""
    count = np.count_nonzero(quantiles > seconds.astype(np.float32)[..., None], axis=-1)
    shares: Numbers = (count + 0.1) / quantiles.shape[-1]
    return shares


def _logit(shares: Numbers) -> Numbers:
    shares = shares.clip(1 - _SUREST, _SUREST)
    return np.log(shares / (1 - shares))


def _or_zero(values: Any) -> Numbers:
    return np.where(np.isnan(values), 0, values)
