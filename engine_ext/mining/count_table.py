"""A table of whole numbers that merges rows with equal keys."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]


class CountTable:
    """Each column merges by its own operation. All commute, so the order of rows is immaterial.

    The first column counts, and a row whose count falls to 0 is dropped.

    >>> table = CountTable(np.add, np.maximum)
    >>> table.add(np.array([7, 3, 7]), np.array([1, 1, 1]), np.array([20, 30, 10]))
    >>> list(table)
    [(3, 1, 30), (7, 2, 20)]
    """

    def __init__(self, *merges: np.ufunc) -> None:
        self._merges = merges
        self.columns: Numbers = np.empty((1 + len(merges), 0), np.int64)  # the keys come first

    def add(self, *columns: NDArray[Any]) -> None:
        keys, *values = (np.concatenate(pair) for pair in zip(self.columns, columns, strict=True))
        order = keys.argsort()
        starts = np.flatnonzero(differs(keys[order]))
        merged = (
            merge.reduceat(column[order], starts)
            for merge, column in zip(self._merges, values, strict=True)
        )
        self.columns = np.stack([keys[order[starts]], *merged])
        if not self.columns[1].all():
            self.columns = self.columns[:, self.columns[1] != 0]

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return zip(*self.columns.tolist(), strict=True)


def to_bytes(table: Numbers) -> bytes:
    return table.astype("<i8").tobytes()


def from_bytes(raw: bytes, like: Numbers) -> Numbers:
    return np.frombuffer(raw, "<i8").reshape(len(like), -1).astype(np.int64)


def differs(values: Numbers) -> NDArray[np.bool_]:
    """True where a run of equal values begins."""
    begins = np.ones(len(values), np.bool_)
    begins[1:] = values[1:] != values[:-1]
    return begins


def distinct(values: Numbers) -> Numbers:
    """Sorted. Several times faster than `np.unique`, which hashes."""
    ordered = np.sort(values)
    return ordered[differs(ordered)]
