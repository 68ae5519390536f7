"""Measures each unit, such as a customer, as a whole: its cases make one row of a ledger."""

import numpy as np

from engine_ext.ppis.rewards import Floats
from engine_ext.routing.calibration import time_to_settle
from engine_ext.routing.evidence import Criterion, clock_between
from engine_ext.routing.ledger import Flags, Ints, Ledger

_FEWEST_UNITS = 5


class Units:
    """Where most units have one case, a second means that the first did not settle the matter.

    A unit's duration then runs from its first start to its last end, and what should be low, such
    as a cost, adds up. Where most units come back as a matter of course, their cases are averaged.
    """

    def __init__(self, cases: Ledger, now: float) -> None:
        self._cases, self._now = cases, now
        rows = np.arange(cases.size)
        alone = np.isnan(cases.cluster)
        # The history's units are not the experiment's.
        keys = np.where(alone, rows, cases.cluster) * 4 + 2 * alone + (rows < cases.past)
        _, firsts, unit = np.unique(keys, return_index=True, return_inverse=True)
        self.first_rows: Ints = np.sort(firsts)
        self._unit = firsts.argsort().argsort()[unit]
        self.sizes: Ints = np.bincount(self._unit)
        self._started = -self._latest(-cases.started)  # the history comes shuffled
        self._ended = self._latest(cases.ended)
        is_incumbent = cases.version[self.first_rows] == 0
        self.settled = self._old_enough(self._settling(cases.ended - cases.started))
        usual = self.sizes[self.settled & is_incumbent]
        self.usual_size = int(np.quantile(usual, 0.4, method="lower")) if len(usual) else 1
        if self.usual_size == 1:
            spans = (self._ended - self._started)[self.sizes > 1]
            self.settled &= self._old_enough(self._settling(spans) / 2)

    def ledger(self, criteria: tuple[Criterion, ...]) -> Ledger:
        """Of the units that have had their time to come back."""
        cases, whole = self._cases, self._cases.of_rows(self.first_rows)
        whole.started[:] = self._started
        is_cancelled = self._total(~cases.cancelled) == 0
        has_regulars = self.usual_size > 1
        ended = cases.ended[self.first_rows] if has_regulars else self._ended
        whole.close(slice(whole.size), ended, cancelled=is_cancelled)
        for index, criterion in enumerate(criteria):
            values = np.where(cases.cancelled, np.nan, cases.values(index))
            known = cases.known(index)
            known = known[self.first_rows] if has_regulars else self._latest(known)
            whole.record(slice(whole.size), index, self._combined(criterion, values), known)
        return whole.of_rows(np.flatnonzero(self.settled))

    def _combined(self, criterion: Criterion, values: Floats) -> Floats:
        ppi, count = criterion.ppi, self._total(~np.isnan(values))
        total = np.where(count > 0, self._total(np.nan_to_num(values)), np.nan)
        if self.usual_size > 1 or ppi.better == "higher" or ppi.measure == "reported":
            return np.asarray(total / np.maximum(count, 1), np.float64)
        if criterion.clock_offset is not None:
            until = np.fmin(self._ended, self._now)
            span = clock_between(ppi, self._started, until) - criterion.clock_offset
            return np.where(np.isnan(self._ended + total), np.nan, span)
        if criterion.by_target:  # margins do not add up
            return np.where(count > 0, self._latest(np.nan_to_num(values, nan=-np.inf)), np.nan)
        return total

    def _old_enough(self, age: float) -> Flags:
        is_past = self.first_rows < self._cases.past
        old: Flags = is_past | (self._started <= self._now - age)
        return old

    @staticmethod
    def _settling(spans: Floats) -> float:
        """Long enough for a case to end, and for another to follow it."""
        spans = spans[~np.isnan(spans)]
        return 2 * time_to_settle(spans) if len(spans) >= _FEWEST_UNITS else 0.0

    def _total(self, values: Floats | Flags) -> Floats:
        return np.asarray(np.bincount(self._unit, values), np.float64)

    def _latest(self, values: Floats) -> Floats:
        """NaN for a unit with a case that has none."""
        latest = np.full(len(self.first_rows), -np.inf)
        with np.errstate(invalid="ignore"):
            np.maximum.at(latest, self._unit, values)
        return latest
