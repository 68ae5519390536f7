"""Finds the parallel blocks in cases: sets of tasks that run as branches, side by side.

Knowing the branches fills in what the cases leave open. The first task of one branch may never be
seen after the last task of another, and still it is no cause of it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from itertools import groupby, pairwise, permutations, product
from typing import NamedTuple

from engine_ext.mining.branches import split_branches
from engine_ext.mining.concurrency import NOISE, alternating, reversals
from engine_ext.mining.heuristics import components, undirected
from engine_ext.mining.model import START, Pair
from engine_ext.mining.observations import Variant

_DEEPEST = 20  # blocks within blocks
_TOGETHER = 0.6  # the least share of a block's runs in which several branches take part


class Branch(NamedTuple):
    tasks: frozenset[str]
    blocks: list["Block"]


Block = list[Branch]


def find_blocks(cases: Sequence[Variant], depth: int = _DEEPEST) -> list[Block]:
    beside = undirected(alternating(cases, reversals(cases))) if depth else {}
    free = {task for case in cases for task in case} - beside.keys()
    blocks = []
    for group in components(beside, beside):
        members = group | (_enclosed(group, cases) & free)
        while more := _continuations(members, cases) & free:
            members |= more
        free -= members
        runs = runs_of(members, cases)
        branches = split_branches(members, runs)
        if _run_together(branches, runs):
            inner = [find_blocks(project(runs, own), depth - 1) for own in branches]
            blocks.append(list(map(Branch, map(frozenset, branches), inner)))
    return blocks


def parallel_pairs(blocks: list[Block]) -> Iterator[Pair]:
    for block in blocks:
        for one, other in permutations(block, 2):
            yield from product(one.tasks, other.tasks)
        for branch in block:
            yield from parallel_pairs(branch.blocks)


def runs_of(tasks: set[str], cases: Sequence[Variant]) -> list[Variant]:
    """Each unbroken stretch of these tasks."""
    return [run for case in cases for inside, run in _stretches(case, tasks) if inside]


def project(cases: Sequence[Variant], tasks: Set[str]) -> list[Variant]:
    return [tuple(filter(tasks.__contains__, case)) for case in cases]


def _stretches(case: Variant, tasks: set[str]) -> list[tuple[bool, Variant]]:
    return [(inside, tuple(run)) for inside, run in groupby(case, tasks.__contains__)]


def _enclosed(group: set[str], cases: Sequence[Variant]) -> set[str]:
    """Tasks that mostly interrupt the group, other than to begin it again."""
    variants = Counter(cases)
    openers = Counter(next(filter(group.__contains__, case), START) for case in cases)
    del openers[START]
    usual = {task for task, count in openers.items() if count >= NOISE * openers.total()}
    votes: Counter[str] = Counter()
    for case, count in variants.items():
        stretches = [run for _, run in _stretches(case, group)]
        for place, run in enumerate(stretches):
            within = 0 < place < len(stretches) - 1
            if within and (following := stretches[place + 1])[0] in usual:
                within = set(stretches[place - 1]).isdisjoint(following)
            for task in run:
                votes[task] += count if within else -count
    return {task for task, balance in votes.items() if balance > 0}


def _continuations(members: set[str], cases: Sequence[Variant]) -> set[str]:
    """Tasks that follow the block just when it took a certain alternative: they belong to it."""
    runs: list[Variant] = []
    followed: dict[str, list[Variant]] = defaultdict(list)
    for case in cases:
        stretches = _stretches(case, members)
        runs += (run for inside, run in stretches if inside)
        for (inside, run), (_, after) in pairwise(stretches):
            if inside:
                followed[after[0]].append(run)
    everywhere = Counter(task for run in runs for task in set(run))
    return {
        follower
        for follower, own in followed.items()
        for task, count in Counter(task for run in own for task in set(run)).items()
        if count >= max(5, 0.9 * len(own), 0.9 * everywhere[task]) and count < len(runs) * 0.7
    }


def _run_together(branches: list[set[str]], runs: list[Variant]) -> bool:
    """Alternatives in a loop also come in any order, but mostly alone."""
    several = [not any(branch.issuperset(run) for branch in branches) for run in runs]
    if not any(several):
        return False
    # The block may have been added or removed among these cases.
    lifetime = len(runs) - several.index(True) - several[::-1].index(True)
    return sum(several) >= max(_TOGETHER * lifetime, min(3, len(runs)))
