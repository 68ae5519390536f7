"""Which earlier tasks of its case each task had to wait for."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise

import numpy as np

from engine_ext.staff.arrays import Flags, Floats, Ints

PartialOrder = tuple[tuple[int, ...], ...]  # for each task, the places of its direct predecessors

_WINDOW = 12  # tasks further apart in a case are not compared
# What shows two steps to be concurrent. Behind a long queue, they seldom overlap.
_OVERLAPPING, _REVERSED, _LEAST_COUNT = 0.01, 0.05, 3


def partial_orders(
    bounds: Ints, step: Ints, person: Ints, begin: Floats, end: Floats
) -> list[PartialOrder]:
    """One for each case, whose rows lie between two `bounds` in order of their ends.

    A task follows those that ended before it began, unless the two are concurrent.
    """
    case = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    concurrent = concurrent_steps(case, step, person, begin, end)
    order_of = cache(lambda steps, ended: _order(steps, ended, concurrent))
    steps, ends = step.tolist(), end.tolist()
    ended = (np.arange(len(case)) - bounds[case]).tolist()  # how many tasks had ended by then
    for row in (1 + np.flatnonzero((begin[1:] < end[:-1]) & (case[1:] == case[:-1]))).tolist():
        first = row - ended[row]
        ended[row] = bisect_right(ends, begin[row], first, row) - first
    return [order_of(tuple(steps[a:b]), tuple(ended[a:b])) for a, b in pairwise(bounds.tolist())]


def concurrent_steps(
    case: Ints, step: Ints, person: Ints, begin: Floats, end: Floats
) -> Mapping[int, set[int]]:
    """Steps that, in different hands, often overlap or come in either order without a loop."""
    size = int(step.max()) + 1
    visits = np.unique_all(case * size + step)
    once = visits.counts[visits.inverse_indices] == 1
    near = [np.flatnonzero(case[lag:] == case[:-lag]) for lag in range(1, _WINDOW + 1)]
    first = np.concatenate(near)
    second = np.concatenate([rows + lag for lag, rows in enumerate(near, 1)])
    low, high = np.minimum(step[first], step[second]), np.maximum(step[first], step[second])
    pairs, pair = np.unique_inverse(low * size + high)

    def tally(flags: Flags) -> Ints:
        return np.bincount(pair[flags], minlength=len(pairs))

    other_hands = (person[first] != person[second]) | (person[first] < 0)
    overlaps = tally((begin[second] < end[first]) & other_hands)
    single = once[first] & once[second]
    ordered, rising = single & other_hands & (end[first] < end[second]), step[first] < step[second]
    rarer_order = np.minimum(tally(ordered & rising), tally(ordered & ~rising))
    # In a loop, each round of one step meets every round of the other, but overlaps only one.
    meetings = np.bincount(step)[np.array(np.divmod(pairs, size))].min(axis=0)
    meetings = np.minimum(meetings, np.bincount(pair, minlength=len(pairs)))
    overlapping = overlaps >= np.maximum(_LEAST_COUNT, _OVERLAPPING * meetings)
    unordered = rarer_order >= np.maximum(_LEAST_COUNT, _REVERSED * tally(single))
    found = defaultdict(set)
    for both in pairs[overlapping | unordered].tolist():
        one, other = divmod(both, size)
        if one != other:
            found[one].add(other)
            found[other].add(one)
    return found


def _order(
    steps: Sequence[int], ended: Sequence[int], concurrent: Mapping[int, set[int]]
) -> PartialOrder:
    """Sets of tasks are the bits of an integer here."""
    places: dict[int, int] = defaultdict(int)
    ancestors: list[int] = []
    order = []
    for place, step in enumerate(steps):
        candidates = (1 << ended[place]) - 1
        for other in places.keys() & concurrent.get(step, ()):
            candidates &= ~places[other]
        direct, reached = [], 0
        while candidates:
            latest = candidates.bit_length() - 1
            direct.append(latest)
            reached |= ancestors[latest] | 1 << latest
            candidates &= ~reached
        order.append(tuple(direct))
        ancestors.append(reached)
        places[step] |= 1 << place
    return tuple(order)
