"""Gives each node a column and a row.

Graphviz ranks the nodes into columns. Rows follow the habit of people who draw BPMN: the main path
runs straight, and each branch runs straight below the path that it leaves.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import count

from engine_ext.diagrams.dot import graphviz

Cell = tuple[int, int]
Link = tuple[str, str]


def place(nodes: Sequence[str], flows: Sequence[Link]) -> dict[str, Cell]:
    """No two nodes share a cell. A node's first flow is the one that stays in its row."""
    columns = _columns(nodes, flows)
    ahead: dict[str, list[str]] = {node: [] for node in nodes}
    for source, target in flows:
        if columns[target] > columns[source]:
            ahead[source].append(target)
    _hang_dead_ends(columns, ahead, flows)
    rows: dict[str, int] = {}
    taken: dict[int, set[int]] = defaultdict(set)
    pending: list[tuple[str | None, str]] = [(None, node) for node in reversed(nodes)]
    while pending:
        parent, first = pending.pop()
        if first in rows:
            continue
        path = [first]
        while (options := ahead[path[-1]]) and options[0] not in rows:
            path.append(options[0])
        # The row is also kept free for the flows that lead to the path and away from it.
        left = columns[first] if parent is None else min(columns[parent] + 1, columns[first])
        right = columns[options[0]] if options else columns[path[-1]] + 1
        top = 0 if parent is None else rows[parent]
        row = next(row for row in count(top) if taken[row].isdisjoint(range(left, right)))
        taken[row].update(range(left, right))
        rows |= dict.fromkeys(path, row)
        pending += [(node, branch) for node in path for branch in reversed(ahead[node])]
    return {node: (columns[node], rows[node]) for node in nodes}


def _hang_dead_ends(
    columns: dict[str, int], ahead: Mapping[str, list[str]], flows: Sequence[Link]
) -> None:
    """A branch that just ends goes below its node, where it would bar the way to a join."""
    touching = Counter(node for flow in flows for node in flow)
    entering = Counter(target for _, target in flows)
    for node, options in ahead.items():
        for branch in options[1:] if options and entering[options[0]] > 1 else ():
            if touching[branch] == 1 and columns[branch] <= columns[options[0]]:
                columns[branch] = columns[node]


def _columns(nodes: Sequence[str], flows: Sequence[Link]) -> dict[str, int]:
    number = {node: str(place) for place, node in enumerate(nodes)}
    # Phase 1 stops dot once it has ranked the nodes.
    with graphviz(directed=True, strict=True, phase=1) as graph:
        graph.node_attr.update(shape="box", fixedsize="true", label="", rank="")
        graph.add_nodes_from(number.values())
        graph.add_edges_from((number[a], number[b]) for a, b in flows if a != b)
        graph.layout("dot")
        return {node: int(graph.get_node(number[node]).attr["rank"]) for node in nodes}
