"""Gives each node a column and a row, following Graphviz's layered layout."""

from collections.abc import Sequence

from engine_ext.core.errors import EngineError

Cell = tuple[int, int]

_PITCH = 72  # points between neighbours: nodes are half an inch, and so are the gaps


def place(nodes: Sequence[str], flows: Sequence[tuple[str, str]]) -> dict[str, Cell]:
    """No two nodes share a cell. Flows that come first are kept straight."""
    spots = _dot_positions(nodes, flows)
    columns = _bands([x for x, _ in spots])
    rows = _bands([y for _, y in spots])
    cells = [(columns[x], rows[y]) for x, y in spots]
    # Branches read best below the path that leaves the start, whichever way dot turned them.
    if cells and sum(row - cells[0][1] for _, row in cells) < 0:
        last = max(rows.values())
        cells = [(column, last - row) for column, row in cells]
    return dict(zip(nodes, cells, strict=True))


def _dot_positions(
    nodes: Sequence[str], flows: Sequence[tuple[str, str]]
) -> list[tuple[float, float]]:
    try:
        import pygraphviz
    except ImportError as error:
        raise EngineError(f"Laying out a diagram needs pygraphviz, which failed: {error}") from None

    # The limits bound dot's search, which can otherwise take minutes on a tangled graph.
    graph = pygraphviz.AGraph(
        directed=True, strict=True, rankdir="LR", nodesep=0.5, splines="none", nslimit=20
    )
    graph.node_attr.update(shape="box", fixedsize="true", width=0.5, height=0.5, label="")
    number = {node: str(place) for place, node in enumerate(nodes)}
    graph.add_nodes_from(number.values())
    left, entered = set(), set()
    for source, target in flows:
        if source != target and not graph.has_edge(number[source], number[target]):
            weight = (1 if source in left else 6) * (1 if target in entered else 6)
            graph.add_edge(number[source], number[target], weight=weight)
            left.add(source)
            entered.add(target)
    graph.layout("dot")
    places = (graph.get_node(name).attr["pos"].split(",") for name in number.values())
    spots = [(float(x), -float(y)) for x, y in places]
    graph.close()
    return spots


def _bands(values: list[float]) -> dict[float, int]:
    """Numbers the values, giving one number to those too close to be neighbours."""
    bands: dict[float, int] = {}
    band, began = -1, float("-inf")
    for value in sorted(set(values)):
        if value - began > _PITCH - 2:
            band, began = band + 1, value
        bands[value] = band
    return bands
