"""An experiment's cases in arrival order, held in columns so that a refit is a few array steps."""

import copy
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine_ext.ppis.rewards import Floats
from engine_ext.routing.variables import VariableColumns

Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]
ContextValue = str | float | None

_VERSION, _STARTED, _ENDED, _CANCELLED, _RESCUED, _CLUSTER, _SHARES = range(7)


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
        self.start_variables: VariableColumns | None = VariableColumns()  # None once some are gone
        self.endings, self.decisions = VariableColumns(), VariableColumns()
        self.models: dict[Hashable, Any] = {}  # fitted to rows that can no longer change
        self._outcomes = _SHARES + versions
        self._context = self._outcomes + 2 * ppis
        self._no_outcomes = [math.nan] * (2 * ppis)
        self._columns = np.empty((self._context + 2 * context_variables, 256))

    def add(
        self,
        version: int,
        started: float,
        shares: Sequence[float],
        context: Sequence[ContextValue],
        cluster: int | None = None,
    ) -> int:
        """A routed case, with the chance that each version had. Returns its row."""
        if self.size == self._columns.shape[1]:
            self._columns = np.hstack([self._columns, np.empty_like(self._columns)])
        together = math.nan if cluster is None else cluster
        row = [version, started, math.nan, 0, 0, together, *shares, *self._no_outcomes]
        for value, levels in zip(context, self.levels, strict=True):
            if isinstance(value, str):
                row += [math.nan, levels.setdefault(value, len(levels))]
            else:
                row += [math.nan if value is None else value, -1]
        self._columns[:, self.size] = row
        self.size += 1
        self.changes += 1
        return self.size - 1

    def add_past(
        self, started: float, context: Sequence[ContextValue], cluster: int | None = None
    ) -> int:
        """A case from before the experiment. These come first."""
        self.past += 1
        return self.add(0, started, [0.0] * self.versions, context, cluster)

    def close(
        self,
        row: int | slice,
        ended: float | Floats,
        *,
        cancelled: bool | Flags = False,
        rescued: bool = False,
    ) -> None:
        self._columns[_ENDED, row] = ended
        self._columns[_CANCELLED, row] = cancelled
        self._columns[_RESCUED, row] = rescued
        self.changes += 1

    def record(
        self, row: int | slice, ppi: int, value: float | Floats | None, known: float | Floats
    ) -> None:
        """A PPI's value, or None once it is certain that the case has none."""
        self._columns[self._outcomes + 2 * ppi, row] = math.nan if value is None else value
        self._columns[self._outcomes + 2 * ppi + 1, row] = known

    def of_rows(self, rows: Ints) -> "Ledger":
        """A copy with these rising rows alone, and without the variables that nobody named."""
        part = copy.copy(self)
        part._columns, part.size, part.past = (
            self._columns[:, rows],
            len(rows),
            int(rows.searchsorted(self.past)),
        )
        part.start_variables, part.endings, part.decisions = (VariableColumns() for _ in range(3))
        return part

    def known_at_start(self) -> Iterator[tuple[str, Floats, list[str]]]:
        return self.start_variables.read(self.size) if self.start_variables else iter(())

    def concurrent_weights(self, versions: Sequence[int]) -> Floats:
        """Weights under which these versions' cases stand for the same stretches of time.

        A case weighs more the less likely its version was, and nothing if a rival had no chance.
        These are the overlap weights of Li, Morgan and Zaslavsky (2018). They are at most 1.
        """
        with np.errstate(divide="ignore", over="ignore"):
            overlap = 1 / (1 / self.shares[list(versions)]).sum(axis=0)
        own = self.shares[self.version, np.arange(self.size)]
        weights: Floats = np.minimum(overlap / np.maximum(own, 1e-300), 1)
        return weights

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
    def rescued(self) -> Flags:
        return self._column(_RESCUED) > 0

    @property
    def cluster(self) -> Floats:
        """The same for cases that got their version together, and NaN for the others."""
        return self._column(_CLUSTER)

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
