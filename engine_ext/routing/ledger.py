"""An experiment's cases in arrival order, held in columns so that a refit is a few array steps."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from engine_ext.ppis.rewards import Floats

Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]
ContextValue = str | float | None

_VERSION, _STARTED, _ENDED, _CANCELLED, _SHARES = range(5)


class Ledger:
    """Times are in seconds, and NaN stands for "not known".

    The first `past` rows are the incumbent's cases from before the experiment. The incumbent is
    version 0.
    """

    def __init__(self, versions: int, ppis: int, context_variables: int) -> None:
        self.versions = versions
        self.size = 0
        self.past = 0
        self.changes = 0
        # Per context variable, a code for each text value.
        self.levels: list[dict[str, int]] = [{} for _ in range(context_variables)]
        self._outcomes = _SHARES + versions
        self._context = self._outcomes + 2 * ppis
        self._no_outcomes = [math.nan] * (2 * ppis)
        self._columns = np.empty((self._context + 2 * context_variables, 256))

    def add(
        self, version: int, started: float, shares: Sequence[float], context: Sequence[ContextValue]
    ) -> int:
        """A routed case, with the chance that each version had. Returns its row."""
        if self.size == self._columns.shape[1]:
            self._columns = np.hstack([self._columns, np.empty_like(self._columns)])
        row = [version, started, math.nan, 0, *shares, *self._no_outcomes]
        for value, levels in zip(context, self.levels, strict=True):
            if isinstance(value, str):
                row += [math.nan, levels.setdefault(value, len(levels))]
            else:
                row += [math.nan if value is None else value, -1]
        self._columns[:, self.size] = row
        self.size += 1
        self.changes += 1
        return self.size - 1

    def add_past(self, started: float, context: Sequence[ContextValue]) -> int:
        """A case from before the experiment. These come first."""
        self.past += 1
        return self.add(0, started, [0.0] * self.versions, context)

    def close(self, row: int, ended: float, *, cancelled: bool = False) -> None:
        self._columns[_ENDED, row] = ended
        self._columns[_CANCELLED, row] = cancelled
        self.changes += 1

    def record(self, row: int, ppi: int, value: float | None, known: float) -> None:
        """A PPI's value, or None once it is certain that the case has none."""
        self._columns[self._outcomes + 2 * ppi, row] = math.nan if value is None else value
        self._columns[self._outcomes + 2 * ppi + 1, row] = known

    @property
    def version(self) -> Ints:
        return self._column(_VERSION).astype(np.intp)

    @property
    def started(self) -> Floats:
        return self._column(_STARTED)

    @property
    def ended(self) -> Floats:
        return self._column(_ENDED)

    @property
    def cancelled(self) -> Flags:
        return self._column(_CANCELLED) > 0

    @property
    def shares(self) -> Floats:
        """One row per version."""
        return self._columns[_SHARES : self._outcomes, : self.size]

    def values(self, ppi: int) -> Floats:
        return self._column(self._outcomes + 2 * ppi)

    def known(self, ppi: int) -> Floats:
        return self._column(self._outcomes + 2 * ppi + 1)

    def numbers(self, variable: int) -> Floats:
        return self._column(self._context + 2 * variable)

    def codes(self, variable: int) -> Ints:
        """-1 where the value is not text."""
        return self._column(self._context + 2 * variable + 1).astype(np.intp)

    def _column(self, index: int) -> Floats:
        return self._columns[index, : self.size]
