"""Which tasks run side by side, and which lead to which, judged from whole recent cases.

Counts of direct succession cannot tell either once parallel branches are longer than a task or
two: most pairs of parallel tasks are then seldom neighbours, and so are a branch's own steps.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cache
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from engine_ext.mining.model import END, START, Pair
from engine_ext.mining.observations import Variant

Beside = Mapping[str, Set[str]]  # the tasks that run in parallel with each; a defaultdict

Flags = NDArray[np.bool_]

NOISE = 0.04  # the share of neighbours that may have been logged in the wrong order
_ENOUGH_RUNS = 8
_PAIRS_AT_ONCE = 2_000


def reversals(cases: Sequence[Variant]) -> dict[Pair, tuple[int, int]]:
    """For tasks that still come in both orders: the cases with the rarer order, and with either."""
    tasks = sorted({task for case in cases for task in case})
    numbers = {task: number for number, task in enumerate(tasks)}
    first, last = np.full((2, len(tasks), len(cases)), np.nan, np.float32)
    runs = np.zeros_like(first)
    for column, case in enumerate(cases):
        rows, places = np.array([numbers[task] for task in case], np.intp), np.arange(len(case))
        last[rows, column] = places  # of repeated rows, the last one stays
        first[rows[::-1], column] = places[::-1]
        runs[:, column] = np.bincount(rows, minlength=len(tasks))

    # A loop brings its tasks in any order. So tasks that may share one must have been seen wholly
    # before and wholly after each other, and both times with nothing repeated in between.
    apart = _in_different_loops(runs)
    candidates = np.argwhere(np.triu(apart | _met_both_ways(set(cases), numbers), 1))
    found = {}
    for start in range(0, len(candidates), _PAIRS_AT_ONCE):
        a, b = candidates[start : start + _PAIRS_AT_ONCE].T
        overlap = apart[a, b, None] & (first[a] < last[b]) & (first[b] < last[a])
        ahead, behind = overlap | (last[a] < first[b]), overlap | (last[b] < first[a])
        rarer, both = np.minimum(ahead.sum(1), behind.sum(1)), (ahead | behind).sum(1)
        a, b, rarer, both, ahead, behind = (
            x[rarer > 0] for x in (a, b, rarer, both, ahead, behind)
        )
        current = ~_stale(ahead, behind) & ~_stale(behind, ahead)
        for x, y, *counts in np.stack([a, b, rarer, both], 1)[current].tolist():
            found[tasks[x], tasks[y]] = (counts[0], counts[1])
    return found


def _in_different_loops(runs: NDArray[np.float32]) -> Flags:
    """For each two tasks, whether one repeats without the other running more often."""
    once, repeated = (runs == 1).astype(np.float32), (runs > 1).astype(np.float32)
    # How often the column's task ran in the cases where the row's task ran once, or repeated.
    usual, actual = once @ runs.T, repeated @ runs.T
    expected = usual * (repeated.sum(1) / np.maximum(once.sum(1), 1))[:, None]
    known = np.minimum(usual, expected) >= _ENOUGH_RUNS
    independent, shared = known & (actual < 1.4 * expected), actual > 1.4 * expected + 3
    apart: Flags = (independent | independent.T) & ~shared & ~shared.T
    return apart


def _stale(order: Flags, other: Flags) -> Flags:
    """Whether only the other order has been seen for too long, as after two tasks were swapped."""
    since = (other & ~np.logical_or.accumulate(order[:, ::-1], 1)[:, ::-1]).sum(1)
    seen, total = order.sum(1), (order | other).sum(1)
    span = total - since
    # The logarithm of the chance that retires edges. Parallel tasks shift in time, so it takes much
    # less of it to doubt two orders that never mixed.
    factorial = np.append(0, np.log(np.arange(1, order.shape[1] + 1)).cumsum())
    chance = factorial[span] - factorial[span - seen] - factorial[total] + factorial[total - seen]
    stale: Flags = chance < np.log(np.where(seen >= 0.9 * span, 1e-2, 1e-8))
    return stale


def alternating(
    cases: Sequence[Variant], swapped: Mapping[Pair, tuple[int, int]]
) -> Iterator[Pair]:
    """Of the reversals, the neighbours that swap places too often for it to be noise."""
    follows = Counter(chain.from_iterable(map(pairwise, cases)))
    for (a, b), (rarer, both) in swapped.items():
        fewer, more = sorted((follows[a, b], follows[b, a]))
        fewer = min(fewer, 3 * rarer)  # the rest may be a loop's way back
        if fewer >= max(2, NOISE * more + 1) or (fewer and rarer >= both / 5):
            yield a, b


def _met_both_ways(cases: Iterable[Variant], numbers: Mapping[str, int]) -> Flags:
    earlier = [0] * len(numbers)  # a bit for each task
    for case in cases:
        occurrences, passed = Counter(case), 0
        for task in case:
            number = numbers[task]
            earlier[number] |= passed
            passed = 1 << number | (passed if occurrences[task] == 1 else 0)
    size = len(numbers)
    raw = np.frombuffer(b"".join(bits.to_bytes(size // 8 + 1, "little") for bits in earlier), "u1")
    met = np.unpackbits(raw.reshape(size, size // 8 + 1), 1, size, "little") > 0
    return met & met.T


def causes(case: Variant, beside: Beside) -> Iterator[Pair]:
    """Each task with those that came just before it, not counting what ran beside them.

    Of several causes, as before a join, the latest comes first.
    """
    path = (START, *case, END)
    for place in range(1, len(path)):
        task = path[place]
        unrelated = beside[task]
        possible: Set[str] | None = None  # a direct cause runs beside every later cause
        for earlier in range(place - 1, -1, -1):
            other = path[earlier]
            if other in unrelated:
                continue
            if possible is None or other in possible:
                yield other, task
            possible = beside[other] if possible is None else possible & beside[other]
            if not possible:
                break


def causal_links(cases: Sequence[Variant], beside: Beside) -> dict[Pair, Counter[int]]:
    """How often each link occurs in each case, by the case's place."""
    links: dict[Pair, Counter[int]] = defaultdict(Counter)
    links_of = cache(lambda case: list(causes(case, beside)))
    for place, case in enumerate(cases):
        for link in links_of(case):
            links[link][place] += 1
    return dict(links)
