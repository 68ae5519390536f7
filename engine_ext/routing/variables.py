"""Variables that nobody named in advance, in columns beside a ledger's own."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from engine_ext.ppis.rewards import Floats

MOST_NAMES = 24
MOST_LEVELS = 32


class VariableColumns:
    """A variable holds numbers or texts, as its first value does. Any other value is missing.

    >>> columns = VariableColumns()
    >>> columns.put(0, {"region": "north"})
    >>> columns.put(2, {"region": "south", "amount": 7.0})
    >>> [(name, values.tolist(), levels) for name, values, levels in columns.read(3)]
    [('region', [0.0, nan, 1.0], ['north', 'south']), ('amount', [nan, nan, 7.0], [])]
    """

    def __init__(self) -> None:
        self._places: dict[str, int] = {}
        self._levels: dict[str, dict[str, int]] = {}
        self._columns = np.empty((0, 256), np.float32)

    def put(self, row: int, values: Mapping[str, str | float | None]) -> None:
        """In place of all that the row held."""
        if not (values or self._places):
            return
        self._make_room(row + 1)
        self._columns[:, row] = math.nan
        for name, value in values.items():
            if value is not None and (name in self._places or self._add(name, value)):
                self._columns[self._places[name], row] = self._coded(name, value)

    def read(self, rows: int) -> Iterator[tuple[str, Floats, list[str]]]:
        """Each name with its column. That holds places in the list of texts, if there are any."""
        self._make_room(rows)
        for name, place in self._places.items():
            column = self._columns[place, :rows].astype(np.float64)
            yield name, column, list(self._levels.get(name, ()))

    def _add(self, name: str, first: str | float) -> bool:
        if len(self._places) == MOST_NAMES:
            return False
        self._places[name] = len(self._places)
        self._columns = np.pad(self._columns, ((0, 1), (0, 0)), constant_values=math.nan)
        if isinstance(first, str):
            self._levels[name] = {}
        return True

    def _coded(self, name: str, value: str | float) -> float:
        levels = self._levels.get(name)
        if not isinstance(value, str):
            return value if levels is None else math.nan
        if levels is None or (value not in levels and len(levels) == MOST_LEVELS):
            return math.nan
        return levels.setdefault(value, len(levels))

    def _make_room(self, rows: int) -> None:
        if rows > self._columns.shape[1]:
            self._columns = np.pad(self._columns, ((0, 0), (0, rows)), constant_values=math.nan)
