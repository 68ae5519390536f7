"""Chooses how much to leave out of a model, so that it says much about the log and can be read.

A tidy model is left alone. Scores would always reward cutting it down, because precision is low
for parallel work and rare branches even where the model has them exactly right.
"""

from collections import Counter
from collections.abc import Iterator
from statistics import harmonic_mean

from engine_ext.mining.graph import Graph
from engine_ext.mining.net import Net, build_net, choices
from engine_ext.mining.replay import replay

_NOISE_LEVELS = (0.7, 0.45, 0.3, 0.2, 0.1, 0.05, 0.02, 0.0)
_MILD_LEVELS = _NOISE_LEVELS[4:]
# Ways on for each task or block. Diagrams made of nested blocks have about 1.15.
_TIDY, _TANGLED = 1.5, 2.3
_FEWEST_CASES = 20  # with fewer, nothing can be called noise
_EQUALLY_GOOD = 0.005  # the difference in F-score that does not justify leaving more out


def untangled(graph: Graph) -> Graph:
    """The fullest simplification with about the best F-score on the latest finished cases."""
    cases = Counter(graph.seen.recent)
    if cases.total() < _FEWEST_CASES or (ways := _ways_per_node(build_net(graph))) <= _TIDY:
        return graph
    # A block that is no true one hides the tangle from the diagram, but not from the graph.
    tangled = max(ways, len(graph.edges) / (len(graph.tasks) + 1)) > _TANGLED
    scored: list[tuple[float, Graph]] = []
    enough = 0.0
    for blocks in (False, True) if tangled and graph.blocks else (True,):
        for noise in _NOISE_LEVELS if tangled else _MILD_LEVELS:
            option = graph.simplified(noise, blocks)
            check = replay(build_net(option), cases)
            score = harmonic_mean([check.fitness or 0, check.precision or 0])
            scored.append((score, option))
            enough = max(enough, score - _EQUALLY_GOOD)
            if harmonic_mean([1, check.precision or 0]) < enough:
                break  # further edges would only lower the precision
    good = (option for score, option in scored if score >= enough)
    return min(good, key=lambda option: (option.thresholds.noise, not option.blocks))


def _ways_per_node(whole: Net) -> float:
    nets = list(_nested(whole))
    ways = sum(len(onward) for net in nets for _, onward in choices(net))
    return ways / sum(len({source for source, _ in net.flows}) for net in nets)


def _nested(net: Net) -> Iterator[Net]:
    yield net
    for branches in net.blocks.values():
        for branch in branches:
            yield from _nested(branch)
