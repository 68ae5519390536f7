"""Places the nodes and flows of one process: left to right, on a grid, with right angles."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count, pairwise

from msgspec import Struct

from engine_ext.diagrams.geometry import Box, Point, text_size
from engine_ext.diagrams.grid import Cell, place
from engine_ext.diagrams.lanes import Lanes
from engine_ext.diagrams.markup import Xml, children, family, local_name
from engine_ext.diagrams.wires import Port, Wiring

_MARGIN = 24  # between a node and the nearest line that flows may follow
_TRACK = 12  # between two such lines
PADDING = 40
_SIZES = {"activity": (100, 80), "gateway": (50, 50), "event": (36, 36)}
_SIZES["dataStoreReference"] = (50, 50)
# What it costs to leave or enter a node heading right, down, left and up.
_LEAVING = {"activity": (0, 130, 400, 140), "gateway": (0, 0, 400, 5), "event": (0, 300, 400, 130)}
_ENTERING = {"activity": (0, 50, 400, 40), "gateway": (0, 5, 400, 0), "event": (0, 40, 400, 300)}
_LEAVING["boundary"] = (10_000, 0, 10_000, 10_000)


class Drawing(Struct):
    shapes: dict[Xml, Box] = {}
    edges: dict[Xml, list[Point]] = {}
    labels: dict[Xml, Box] = {}

    @property
    def extent(self) -> Box:
        points = [Box(x, y, 0, 0) for edge in self.edges.values() for x, y in edge]
        return Box.holding([*self.shapes.values(), *self.labels.values(), *points])

    def insert(self, other: "Drawing", corner: Point) -> None:
        extent = other.extent
        dx, dy = round(corner[0] - extent.x), round(corner[1] - extent.y)
        self.shapes |= {node: box.moved(dx, dy) for node, box in other.shapes.items()}
        self.labels |= {node: box.moved(dx, dy) for node, box in other.labels.items()}
        for flow, points in other.edges.items():
            self.edges[flow] = [(x + dx, y + dy) for x, y in points]


def has_nodes(node: Xml) -> bool:
    return any(map(family, node.iterchildren("{*}*")))


class Container:
    """The nodes and flows directly inside one process or subprocess.

    `satellites` has, by a node's id, the annotations and data objects that go below it.
    """

    def __init__(
        self, container: Xml, pinned: Mapping[str, Cell], satellites: Mapping[str, Sequence[Xml]]
    ) -> None:
        found = [node for node in container.iterchildren("{*}*") if family(node)]
        found.sort(key=lambda node: local_name(node) != "startEvent")
        self.nodes = {node.get("id", ""): node for node in found}
        hosts = {key for key, node in self.nodes.items() if family(node) == "activity"}
        self.hosts = {
            key: host
            for key, node in self.nodes.items()
            if key not in hosts and (host := node.get("attachedToRef", "")) in hosts
        }
        self.flows = {
            flow: (source, target)
            for flow in children(container, "bpmn:sequenceFlow")
            if (source := flow.get("sourceRef", "")) in self.nodes
            and (target := flow.get("targetRef", "")) in self.nodes
        }
        self.inner = {
            key: Container(node, pinned, satellites).draw()
            for key, node in self.nodes.items()
            if has_nodes(node)
        }
        links = sorted(self.flows.values(), key=lambda ends: ends[0] in self.hosts)
        # A compensation handler goes where a flow from its boundary event would put it.
        handled = [
            (source, target)
            for link in children(container, "bpmn:association")
            if (source := link.get("sourceRef", "")) in self.hosts
            and (target := link.get("targetRef", "")) in hosts
        ]
        cells = place(
            [key for key in self.nodes if key not in self.hosts],
            [(self.hosts.get(a, a), self.hosts.get(b, b)) for a, b in links + handled],
        )
        self.lanes = Lanes(container)
        self._arrange({key: pinned.get(key, cell) for key, cell in cells.items()}, satellites)
        self.tracks = min(max(2, round(3 * len(links) / max(len(found), 1)) - 2), 8)
        self.boxes: dict[str, Box] = {}

    def _arrange(self, cells: dict[str, Cell], satellites: Mapping[str, Sequence[Xml]]) -> None:
        """Gives each lane rows of its own, and leaves out the columns and rows that stay empty."""
        spots = {key: (x, (self.lanes.place_of(key), y, 0)) for key, (x, y) in cells.items()}
        taken = set(spots.values())
        for key in list(self.nodes):
            x, (lane, y, _) = spots[self.hosts.get(key, key)]
            for node in satellites.get(key, ()):
                spot = next(s for depth in count(1) if (s := (x, (lane, y, depth))) not in taken)
                taken.add(spot)
                self.nodes[node.get("id", "")], spots[node.get("id", "")] = node, spot
        columns, rows = sorted({x for x, _ in taken}), {row for _, row in taken}
        empty_lanes = set(range(len(self.lanes))) - {lane for lane, _, _ in rows}
        self.rows = sorted(rows | {(lane, 0, 0) for lane in empty_lanes})
        self.cells: dict[str, Cell] = {
            key: (bisect_left(columns, x), bisect_left(self.rows, row))
            for key, (x, row) in spots.items()
        }

    def draw(self) -> Drawing:
        xs, ys = self._lines(0), self._lines(1)
        for key in self.cells:
            x, y = self._spot(key)
            self.boxes[key] = Box.around((xs[x], ys[y]), *self._size(key))
        self._attach_boundary_events()
        drawing = Drawing({self.nodes[key]: box for key, box in self.boxes.items()})
        wiring = Wiring(xs, ys, map(self._spot, self.cells), len(self.flows))
        for flow in sorted(self.flows, key=self._awkwardness):
            drawing.edges[flow] = self._wire(wiring, *self.flows[flow])
        self._label(drawing)
        for key, inner in self.inner.items():
            drawing.insert(inner, (self.boxes[key].x + PADDING, self.boxes[key].y + PADDING))
        if self.lanes:
            last = self.tracks + 1
            between = [(ys[at] + ys[at + self.tracks - 1]) / 2 for at in range(0, len(ys), last)]
            bands = self.lanes.boxes([lane for lane, _, _ in self.rows], between, drawing.extent)
            drawing.shapes = bands | drawing.shapes
        return drawing

    def _size(self, key: str) -> tuple[float, float]:
        if key in self.inner:
            extent = self.inner[key].extent.grown(PADDING)
            return 2 * round(max(extent.width, 100) / 2), 2 * round(extent.height / 2)
        node = self.nodes[key]
        if local_name(node) == "textAnnotation":
            return 140, 2 * round(text_size(node.findtext("{*}text") or "", 125)[1] / 2) + 16
        return _SIZES.get(family(node) or local_name(node), (36, 50))

    def _cell(self, key: str) -> Cell:
        return self.cells[self.hosts.get(key, key)]

    def _spot(self, key: str) -> tuple[int, int]:
        column, row = self._cell(key)
        return column * (self.tracks + 1) + self.tracks, row * (self.tracks + 1) + self.tracks

    def _lines(self, axis: int) -> list[float]:
        """The centres of the columns or rows, with tracks for flows before and after each."""
        sizes: dict[int, float] = defaultdict(
            float, dict.fromkeys(range(len(self.rows) * axis), 50)
        )
        for key, cell in self.cells.items():
            sizes[cell[axis]] = max(sizes[cell[axis]], self._size(key)[axis], 50)
        label_room: dict[int, float] = defaultdict(float)
        if axis == 0:
            for flow, (source, _) in self.flows.items():
                column, (width, _) = self._cell(source)[0], text_size(flow.get("name", ""))
                label_room[column] = max(label_room[column], width - 36)
        lines = [float(_TRACK * track) for track in range(self.tracks)]
        for band in range(len(sizes)):
            centre = lines[-1] + _MARGIN + sizes[band] / 2
            first = centre + sizes[band] / 2 + _MARGIN + round(label_room[band])
            lines += [centre, *(first + _TRACK * track for track in range(self.tracks))]
        return lines

    def _attach_boundary_events(self) -> None:
        attached = defaultdict(list)
        for key, host in self.hosts.items():
            attached[host].append(key)
        for host, keys in attached.items():
            box = self.boxes[host]
            for number, key in enumerate(keys):
                x = box.right - 20 - number * min(40, (box.width - 20) / len(keys))
                self.boxes[key] = Box.around((x, box.bottom), 36, 36)

    def _awkwardness(self, flow: Xml) -> tuple[bool, int]:
        """Short, forward flows choose their path first."""
        (x1, y1), (x2, y2) = map(self._cell, self.flows[flow])
        return x2 <= x1, abs(x2 - x1) + abs(y2 - y1)

    def _wire(self, wiring: Wiring, source: str, target: str) -> list[Point]:
        leaving = _LEAVING["boundary" if source in self.hosts else family(self.nodes[source])]
        points = wiring.connect(
            Port(source, self._spot(source), leaving),
            Port(target, self._spot(target), _ENTERING[family(self.nodes[target])]),
        )
        if source in self.hosts and len(points) > 2:
            points[0] = self.boxes[source].centre
            points[1] = points[0][0], points[1][1]
        points[0] = border(self.boxes[source], points[1])
        points[-1] = border(self.boxes[target], points[-2])
        return points

    def _label(self, drawing: Drawing) -> None:
        ends = {point for points in drawing.edges.values() for point in (points[0], points[-1])}
        for key, node in self.nodes.items():
            if node.get("name") and family(node) != "activity":
                drawing.labels[node] = _node_label(node, self.boxes[key], ends)
        for flow, points in drawing.edges.items():
            if flow.get("name"):
                drawing.labels[flow] = _flow_label(flow.get("name", ""), points)


def border(box: Box, toward: Point) -> Point:
    return min(max(toward[0], box.x), box.right), min(max(toward[1], box.y), box.bottom)


def _node_label(node: Xml, box: Box, ends: set[Point]) -> Box:
    """Above a gateway or below an event, unless a flow is in the way."""
    width, height = text_size(node.get("name", ""))
    x = box.centre[0]
    above = box.y, Box(x - width / 2, box.y - height - 6, width, height)
    below = box.bottom, Box(x - width / 2, box.bottom + 6, width, height)
    if local_name(node) == "boundaryEvent":
        return below[1].moved(-width / 2 - 6, -2)
    for side, label in (above, below) if family(node) == "gateway" else (below, above):
        if (x, side) not in ends:
            return label
    return above[1].moved(-width / 2 - 8, 8)


def _flow_label(name: str, points: list[Point]) -> Box:
    """Above the first level stretch that the flow does not share with its siblings, if any."""
    width, height = text_size(name)
    level = [(a, b) for a, b in pairwise(points) if a[1] == b[1]]
    own = [(a, b) for a, b in level if a != points[0] and abs(a[0] - b[0]) > width]
    if not level:
        return Box(points[0][0] + 8, (points[0][1] + points[-1][1] - height) / 2, width, height)
    (x, y), (toward, _) = (own or level)[0]
    return Box(x + 8 if toward >= x else x - width - 8, y - height - 4, width, height)
