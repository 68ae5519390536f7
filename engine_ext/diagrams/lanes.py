"""The lanes of a process, and the bands that they take in its drawing."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

from engine_ext.diagrams.geometry import Box
from engine_ext.diagrams.markup import Xml, children

HEADING = 30  # the strip that holds the name of a lane or a pool
_MARGIN = 20


class Lanes:
    """Its length is the number of lanes that hold no further ones. They go from top to bottom."""

    def __init__(self, container: Xml) -> None:
        self._spans: dict[Xml, tuple[int, int, int]] = {}  # depth, first and last plain lane
        self._places: dict[str, int] = {}
        self._count = 0
        for lane in _lanes_in(container, "bpmn:laneSet"):
            self._visit(lane, 0)

    def __len__(self) -> int:
        return self._count

    def place_of(self, node: str) -> int:
        return self._places.get(node, 0)

    def boxes(self, rows: Sequence[int], lines: Sequence[float], content: Box) -> dict[Xml, Box]:
        """`rows` has each row's lane, and `lines` the height above each row and below the last."""
        deepest = max(depth for depth, _, _ in self._spans.values())
        top, bottom = min(lines[0], content.y - _MARGIN), max(lines[-1], content.bottom + _MARGIN)
        lines = [round(line) for line in (top, *lines[1:-1], bottom)]
        boxes = {}
        for lane, (depth, first, last) in sorted(self._spans.items(), key=lambda item: item[1]):
            left = content.x - _MARGIN - HEADING * (deepest - depth + 1)
            top, bottom = lines[bisect_left(rows, first)], lines[bisect_right(rows, last)]
            boxes[lane] = Box(left, top, content.right + _MARGIN - left, bottom - top)
        return boxes

    def _visit(self, lane: Xml, depth: int) -> None:
        first = self._count
        self._places |= {
            (ref.text or "").strip(): first for ref in children(lane, "bpmn:flowNodeRef")
        }
        for inner in _lanes_in(lane, "bpmn:childLaneSet"):
            self._visit(inner, depth + 1)
        self._count = max(self._count, first + 1)
        self._spans[lane] = depth, first, self._count - 1


def _lanes_in(holder: Xml, tag: str) -> Iterator[Xml]:
    return (lane for lanes in children(holder, tag) for lane in children(lanes, "bpmn:lane"))
