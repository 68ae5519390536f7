"""Names for the arrays that hold a log's columns, and the grouping that numpy lacks."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


def groups(keys: Ints, rows: Ints | None = None) -> Iterator[tuple[int, Ints]]:
    """Each key with the rows that have it. With `rows`, only those are looked at.

    >>> [(key, rows.tolist()) for key, rows in groups(np.array([7, 3, 7]))]
    [(3, [1]), (7, [0, 2])]
    """
    rows = np.arange(len(keys)) if rows is None else rows
    rows = rows[keys[rows].argsort(kind="stable")]
    found, firsts = np.unique(keys[rows], return_index=True)
    return zip(found.tolist(), np.split(rows, firsts[1:]), strict=False)


def stretches(flags: Flags) -> list[tuple[int, int]]:
    """Where each run of true flags begins, and where it has ended.

    >>> stretches(np.array([True, True, False, True]))
    [(0, 2), (3, 4)]
    """
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def share(flags: Flags) -> float:
    """Of true flags; 0 if there are no flags."""
    return float(flags.mean()) if len(flags) else 0.0
