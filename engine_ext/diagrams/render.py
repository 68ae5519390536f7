"""Draws a BPMN file as SVG from its own coordinates, with live figures laid over it."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from msgspec import Struct

from engine_ext.core.errors import InvalidInput
from engine_ext.diagrams import markup
from engine_ext.diagrams.geometry import FONT_SIZE, Box, Point, text_width
from engine_ext.diagrams.layout import add_layout
from engine_ext.diagrams.markup import Xml, children, local_name, qualified
from engine_ext.diagrams.pen import FONT, INK, PAPER, Pen, at, rectangle, safe, tag
from engine_ext.diagrams.shapes import Connector, Shape

_MARGIN = 32
_BETWEEN_PLANES = 40
_HIGHLIGHTED = Pen("#1d4ed8", "#e3edff")
_ADDED = Pen("#15703a", "#dcfce7")
_REMOVED = Pen("#a3123a", "#ffe9ec")
_PROBLEM = Pen("#c81e1e", "#fee2e2")
_COLD, _HOT = (255, 248, 225), (247, 125, 70)


class Overlays(Struct, frozen=True, kw_only=True):
    """What to show on the diagram, by element id. Ids that it does not draw are ignored."""

    tokens: Mapping[str, int] = {}  # a count on the lower left corner
    notes: Mapping[str, str] = {}  # a few words on the upper edge
    heat: Mapping[str, float] = {}  # any unit; the largest is hottest
    highlighted: Collection[str] = ()  # blue; a flow between two such elements is blue too
    added: Collection[str] = ()  # green
    removed: Collection[str] = ()  # red and dashed
    problems: Mapping[str, str] = {}  # red, with the text as tooltip


def render_svg(bpmn: bytes, overlays: Overlays | None = None) -> str:
    """Every diagram in the file, one below the other. A file without coordinates is laid out.

    Each element's group carries `data-element`. Nothing needs a style sheet or a script.
    """
    root = markup.parse(bpmn)
    if next(root.iter(qualified("bpmndi:BPMNShape")), None) is None:
        add_layout(root)
    elements = {node.get("id", ""): node for node in root.iter(qualified("bpmn:*"))}
    painter = _Painter(overlays or Overlays())
    planes: list[str] = []
    names: list[str] = []
    width, top = 2.0 * _MARGIN, float(_MARGIN)
    for plane in root.iter(qualified("bpmndi:BPMNPlane")):
        items = list(_read(plane, elements))
        if not items:
            continue
        names.append(_name(elements.get(plane.get("bpmnElement", ""), root), elements))
        if planes:
            heading = Pen().text(names[-1], Box(_MARGIN, top, 600, 0), top=True, left=True)
            planes.append(tag("g", heading, font_weight="bold"))
            top += 30
        extent = _extent(items)
        planes.append(at((_MARGIN - extent.x, top - extent.y), painter.paint(items, extent.width)))
        width = max(width, extent.width + 2 * _MARGIN)
        top += extent.height + _BETWEEN_PLANES
    width, height = math.ceil(width), math.ceil(max(top - _BETWEEN_PLANES, 0) + _MARGIN)
    return tag(
        "svg",
        rectangle(Box(0, 0, width, height), stroke="none") + "".join(planes),
        fill=PAPER,
        stroke=INK,
        stroke_linejoin="round",
        stroke_linecap="round",
        text_anchor="middle",
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width} {height}",
        width=width,
        height=height,
        role="img",
        aria_label=f"BPMN diagram {names[0] if names else ''}".strip(),
        font_family=FONT,
        font_size=FONT_SIZE,
        **{"class": "diagram"},
    )


def _read(plane: Xml, elements: Mapping[str, Xml]) -> Iterator[Shape | Connector]:
    for placement in plane.iterchildren(qualified("bpmndi:*")):
        reference = placement.get("bpmnElement", "").rpartition(":")[2]
        if not reference or (element := elements.get(reference)) is None:
            continue
        name = _name(element, elements)
        label = next(filter(None, map(_bounds, children(placement, "bpmndi:BPMNLabel"))), None)
        points = [_point(corner) for corner in children(placement, "di:waypoint")]
        if box := _bounds(placement):
            yield Shape(element, placement, box, name, label)
        elif len(points) > 1:
            source = elements.get(element.get("sourceRef", "?"))
            yield Connector(element, points, name, label, source)


def _name(element: Xml, elements: Mapping[str, Xml]) -> str:
    if local_name(element) == "textAnnotation":
        return element.findtext(qualified("bpmn:text")) or ""
    if (category := elements.get(element.get("categoryValueRef", "?"))) is not None:
        return category.get("value", "")
    return element.get("name", "")


def _number(node: Xml, name: str) -> float:
    with suppress(ValueError):
        if math.isfinite(value := float(node.get(name, "0"))):
            return value
    raise InvalidInput(f"Line {node.sourceline}: {name}={node.get(name)!r} is not a coordinate.")


def _point(node: Xml) -> Point:
    return _number(node, "x"), _number(node, "y")


def _bounds(holder: Xml) -> Box | None:
    for node in children(holder, "dc:Bounds"):
        return Box(*_point(node), abs(_number(node, "width")), abs(_number(node, "height")))
    return None


def _extent(items: list[Shape | Connector]) -> Box:
    boxes = [caption for item in items if (caption := item.caption)]
    for item in items:
        boxes += [item.box] if isinstance(item, Shape) else [Box(*p, 0, 0) for p in item.points]
    return Box.holding(boxes)


class _Painter:
    def __init__(self, overlays: Overlays) -> None:
        self._overlays = overlays
        self._highlighted = frozenset(overlays.highlighted)
        self._heat = {key: heat for key, heat in overlays.heat.items() if 0 <= heat < math.inf}
        self._hottest = max(self._heat.values(), default=0) or 1

    def paint(self, items: list[Shape | Connector], width: float) -> str:
        # A wide diagram is shrunk to fit its page, and its badges must stay legible.
        scale = min(max(width / 1100, 1), 1.8)
        ordered = sorted(items, key=self._depth)
        captions = (
            self._pen(item).caption(item.name, caption)
            for item in ordered
            if (caption := item.caption)
        )
        badges = (self._badges(item, scale) for item in ordered if isinstance(item, Shape))
        return "".join((*map(self._element, ordered), *captions, *badges))

    def _element(self, item: Shape | Connector) -> str:
        key, pen = item.element.get("id", ""), self._pen(item)
        problem = self._overlays.problems.get(key)
        return tag(
            "g",
            (tag("title", safe(problem)) if problem else "") + item.draw(pen),
            data_element=key,
            stroke=None if pen.ink == INK else pen.ink,
            fill=None if pen.paper == PAPER else pen.paper,
            stroke_dasharray="5 4" if pen is _REMOVED else None,
        )

    def _pen(self, item: Shape | Connector) -> Pen:
        key, overlays = item.element.get("id", ""), self._overlays
        ends = {item.element.get("sourceRef"), item.element.get("targetRef")}
        if key in overlays.problems:
            return _PROBLEM
        if key in overlays.removed:
            return _REMOVED
        if key in overlays.added:
            return _ADDED
        if key in self._highlighted or ends <= self._highlighted:
            return _HIGHLIGHTED
        if key in self._heat:
            share = self._heat[key] / self._hottest
            mixed = (
                round(cold + (hot - cold) * share) for cold, hot in zip(_COLD, _HOT, strict=True)
            )
            return Pen(paper=f"#{bytes(mixed).hex()}")
        return Pen()

    def _depth(self, item: Shape | Connector) -> tuple[bool, float]:
        """What holds others is drawn first. A coloured flow covers those that share its line."""
        if isinstance(item, Connector) or item.kind == "group":
            return True, self._pen(item).ink != INK
        return False, -item.box.width * item.box.height

    def _badges(self, shape: Shape, scale: float) -> str:
        key, box, overlays = shape.element.get("id", ""), shape.box, self._overlays
        drawn = ""
        if count := overlays.tokens.get(key):
            drawn += at((box.x + 4, box.bottom - 2), _badge(f"{count:,}", _HIGHLIGHTED.ink, scale))
        if note := overlays.notes.get(key):
            drawn += at((box.centre[0], box.y + 6 - 10 * scale), _badge(note, "#475569", scale))
        if key in overlays.problems:
            drawn += at((box.right - 2, box.y + 2), _badge("!", _PROBLEM.ink, scale))
        return drawn


def _badge(text: str, colour: str, scale: float) -> str:
    box = Box.around((0, 0), max(text_width(text) + 12, 20), 20)
    pill = rectangle(box, rx=10, fill=colour, stroke=PAPER, stroke_width=1.5)
    words = tag("text", safe(text), y=4.2, fill=PAPER, stroke="none")
    return tag("g", pill + words, transform=f"scale({scale:.2f})")
