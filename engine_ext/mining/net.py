"""The dependency graph as a net that cannot deadlock.

One token walks each net, and every node lies on a path from START to END. A node is a task, or a
block of nets that start together and are all awaited. Such nesting is sound whatever the log.
Concurrency that forms no block is kept as the orders in which it was seen.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from msgspec import Struct

from engine_ext.mining.blocks import Block, Branch, project, runs_of
from engine_ext.mining.graph import Graph
from engine_ext.mining.heuristics import connect, without_noise
from engine_ext.mining.model import END, START, Pair
from engine_ext.mining.observations import Variant, steps_of


class Net(Struct):
    flows: dict[Pair, int]  # with how often each was taken
    blocks: dict[str, list["Net"]] = {}  # each named after a task in it
    places: dict[str, str] = {}  # the node that is or holds each task


def build_net(graph: Graph) -> Net:
    flows = {pair: graph.candidates[pair].count for pair in sorted(graph.edges)}
    return _nest(graph, set(graph.tasks), graph.blocks, flows, graph.current_cases)


def choices(net: Net) -> list[tuple[list[str], Counter[str]]]:
    """The nodes' ways on. Nodes that offer the same choice share one gateway."""
    onward: dict[str, Counter[str]] = defaultdict(Counter)
    for (source, target), count in net.flows.items():
        onward[source][target] = count
    shared: dict[object, tuple[list[str], Counter[str]]] = {}
    for source, ways in onward.items():
        key = frozenset(ways) if len(ways) > 1 else source
        sources, total = shared.setdefault(key, ([], Counter()))
        sources.append(source)
        total.update(ways)
    return list(shared.values())


def _nest(
    graph: Graph,
    tasks: set[str],
    blocks: list[Block],
    flows: Mapping[Pair, int],
    cases: list[Variant],
) -> Net:
    net = Net({}, places={task: task for task in sorted(tasks)})
    for block in _without_retired(blocks, tasks):
        members = {task for branch in block for task in branch.tasks}
        runs = runs_of(members, cases)
        net.places |= dict.fromkeys(members, min(members))
        net.blocks[min(members)] = [
            _nest(graph, set(own), inner, _inside(own, members, flows), project(runs, own))
            for own, inner in block
        ]
    net.flows = _flows(graph, net, flows, cases)
    return net


def _without_retired(blocks: list[Block], tasks: set[str]) -> Iterator[Block]:
    for block in blocks:
        left = [Branch(own & tasks, inner) for own, inner in block if own & tasks]
        if len(left) > 1:
            yield left
        elif left:
            yield from _without_retired(left[0].blocks, tasks)


def _flows(
    graph: Graph, net: Net, edges: Mapping[Pair, int], cases: list[Variant]
) -> dict[Pair, int]:
    """The graph's edges between the net's nodes, and the steps that recent cases often took."""
    place = {START: START, END: END, **net.places}

    def between_nodes(steps: Iterable[tuple[Pair, int]]) -> Counter[Pair]:
        counts: Counter[Pair] = Counter()
        for (source, target), count in steps:
            if place[source] != place[target] or place[source] not in net.blocks:
                counts[place[source], place[target]] += count
        return counts

    flows = between_nodes(edges.items())
    taken = between_nodes(Counter(chain.from_iterable(map(steps_of, cases))).items())
    left, entered = Counter[str](), Counter[str]()
    for (source, target), count in taken.items():
        left[source] += count
        entered[target] += count
    for pair in without_noise(taken, graph.thresholds.noise):
        count = taken[pair]
        often = count > 1 and count >= graph.thresholds.share * min(left[pair[0]], entered[pair[1]])
        if often and pair not in flows:
            flows[pair] = count * max(graph.seen.occurrences[END] // len(graph.seen.recent), 1)

    # As a last resort, a node is tied to the start or the end: first those with the fewest flows.
    nodes = set(net.places.values())
    ins, outs = Counter(b for _, b in flows), Counter(a for a, _ in flows)
    ties = {(START, n): -1 - ins[n] for n in nodes} | {(n, END): -1 - outs[n] for n in nodes}
    chosen = connect(flows, {**ties, **taken, **flows}) or {(START, END)}
    return {pair: flows[pair] or taken[pair] for pair in sorted(chosen)}


def _inside(branch: frozenset[str], block: set[str], flows: Mapping[Pair, int]) -> Counter[Pair]:
    inside: Counter[Pair] = Counter()
    for (source, target), count in flows.items():
        if source in branch and (target in branch or target not in block):
            inside[source, target if target in branch else END] += count
        elif target in branch and source not in block:
            inside[START, target] += count
    return inside
