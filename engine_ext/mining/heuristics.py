"""The five heuristics of the IncrementalMiner, and the choice of edges by its thresholds.

Kalsing, Iochpe, Thom and do Nascimento: Evolutionary Learning of Business Process Models from
Legacy Systems using Incremental Process Mining, ICEIS 2013.
"""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct

from engine_ext.mining.model import END, START, Pair, Thresholds


def dependency(forward: int, backward: int) -> float:
    """Heuristic 1: that b depends on a, from how often b follows a and a follows b.

    >>> round(dependency(11, 0), 4)
    0.9167
    """
    return (forward - backward) / (forward + backward + 1)


def short_loop(rounds: int) -> float:
    """Heuristics 2 and 3: that there is a loop, from the count of a-a, or of a-b-a and b-a-b."""
    return rounds / (rounds + 1)


def parallelism(between: int, from_split: int) -> float:
    """Heuristic 4: that two branches both run, from how often they follow each other."""
    return between / (from_split + 1)


def obsolescence(count: int, sibling_count: int, sibling_since: int) -> float:
    """Heuristic 5: that an edge is obsolete, from how often a sibling was taken since it last was.

    >>> round(obsolescence(6, 23, 23), 4)
    0.9911
    """
    weight = (1 + sibling_count / count) * sibling_since
    return weight / (weight + 1)


class Candidate(Struct):
    count: int
    dependency: float
    loop: float  # of one task if source and target are the same, else of two
    share: float  # of the rarer task's recent runs
    incidental: bool  # the tasks follow each other only because they run side by side

    @property
    def confidence(self) -> float:
        return max(self.dependency, self.loop) if self.loop else self.dependency


def select(candidates: Mapping[Pair, Candidate], thresholds: Thresholds) -> set[Pair]:
    """Each task's best successors and best causes, and the edges that pass the thresholds."""
    ordered = {pair: each for pair, each in candidates.items() if not each.incidental}
    best_successor: dict[str, float] = defaultdict(float)
    best_cause: dict[str, float] = defaultdict(float)
    for (source, target), edge in ordered.items():
        if source != target:
            best_successor[source] = max(best_successor[source], edge.confidence)
            best_cause[target] = max(best_cause[target], edge.confidence)

    def passes(source: str, target: str, edge: Candidate) -> bool:
        if edge.share >= thresholds.share and edge.share and edge.confidence >= 0.5:
            return True
        if source == target:
            return edge.loop >= thresholds.loop1
        if edge.loop >= thresholds.loop2 and edge.loop:
            return True
        return edge.confidence in (best_successor[source], best_cause[target]) or (
            edge.dependency >= thresholds.dependency
            and edge.count >= thresholds.observations
            and best_successor[source] - edge.dependency <= thresholds.relative_to_best
        )

    chosen = {pair for pair, edge in ordered.items() if passes(*pair, edge)}
    weights = {pair: 0 if each.incidental else each.count for pair, each in candidates.items()}
    return connect(chosen, weights)


def without_noise(counts: Mapping[Pair, int], noise: float) -> set[Pair]:
    """The edges that reach this share of the commonest from their source, and to their target.

    >>> sorted(without_noise({("A", "B"): 50, ("A", "C"): 45, ("A", "D"): 4, ("D", "B"): 4}, 0.1))
    [('A', 'B'), ('A', 'C')]
    """
    most_from: dict[str, int] = defaultdict(int)
    most_to: dict[str, int] = defaultdict(int)
    for (a, b), count in counts.items():
        most_from[a], most_to[b] = max(most_from[a], count), max(most_to[b], count)
    return {(a, b) for (a, b), n in counts.items() if n >= noise * max(most_from[a], most_to[b])}


def connect(chosen: Collection[Pair], weights: Mapping[Pair, float]) -> set[Pair]:
    """Adds the heaviest edges that it takes to put each task on a path from start to end."""
    edges = set(chosen)
    edges |= _span(START, edges, weights)
    backward = {(target, source): weight for (source, target), weight in weights.items()}
    added = _span(END, {(target, source) for source, target in edges}, backward)
    return edges | {(source, target) for target, source in added}


def _span(root: str, chosen: set[Pair], weights: Mapping[Pair, float]) -> set[Pair]:
    """The edges of a spanning tree that takes chosen edges first and then the heaviest."""
    onward = neighbours(weights)
    tree, reached, frontier = set(), set(), [(False, 0.0, root, root)]
    while frontier:
        _, _, source, task = heapq.heappop(frontier)
        if task in reached:
            continue
        reached.add(task)
        tree.add((source, task))
        for target in onward[task] - reached:
            edge = (task, target)
            heapq.heappush(frontier, (edge not in chosen, -weights[edge], *edge))
    return tree - {(root, root)}


def neighbours(edges: Iterable[Pair]) -> defaultdict[str, set[str]]:
    targets = defaultdict(set)
    for source, target in edges:
        targets[source].add(target)
    return targets


def reachable(roots: Iterable[str], onward: Mapping[str, Collection[str]]) -> set[str]:
    reached = set(roots)
    pending = list(reached)
    while pending:
        for target in onward.get(pending.pop(), ()):
            if target not in reached:
                reached.add(target)
                pending.append(target)
    return reached


def undirected(edges: Iterable[Pair]) -> defaultdict[str, set[str]]:
    return neighbours(pair for edge in edges for pair in (edge, (edge[1], edge[0])))


def components(tasks: Iterable[str], linked: Mapping[str, Collection[str]]) -> list[set[str]]:
    found: list[set[str]] = []
    placed: set[str] = set()
    for task in sorted(tasks):
        if task not in placed:
            found.append(reachable([task], linked))
            placed |= found[-1]
    return found
