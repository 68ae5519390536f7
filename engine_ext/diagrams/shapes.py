"""Draws one BPMN element, as the specification's chapter on notation shows it."""

import math

from msgspec import Struct

from engine_ext.diagrams import markup, symbols
from engine_ext.diagrams.geometry import LABEL_WIDTH, Box, Point, text_size
from engine_ext.diagrams.markup import Xml, children, family, local_name
from engine_ext.diagrams.pen import CAPTION_SCALE, Pen, at, circle, path, polyline, rectangle, tag

CONTAINERS = frozenset({"participant", "lane"})

_HEADER = 30
_THROWING = frozenset({"endEvent", "intermediateThrowEvent"})
_DATA = frozenset({"dataObjectReference", "dataObject", "dataInput", "dataOutput"})
_DOTTED = "0.1 5"


def is_true(element: Xml, attribute: str, *, default: bool = False) -> bool:
    value = element.get(attribute)
    return default if value is None else value in ("true", "1")


class Shape(Struct, frozen=True):
    element: Xml
    placement: Xml  # its BPMNShape
    box: Box
    name: str
    label: Box | None

    @property
    def kind(self) -> str:
        return local_name(self.element)

    @property
    def is_open(self) -> bool:
        """Whether other elements are drawn inside it."""
        expanded = self.kind in markup.SUBPROCESSES and is_true(self.placement, "isExpanded")
        return expanded or self.kind in CONTAINERS

    @property
    def caption(self) -> Box | None:
        """Where its name stands, if that is outside it."""
        inside = family(self.element) == "activity" or self.kind in (*CONTAINERS, "textAnnotation")
        if inside or not self.name:
            return None
        top = self.box.y + 6 if self.kind == "group" else self.box.bottom + 5
        return _caption(self.name, self.label or Box(self.box.centre[0], top, 0, 0))

    def draw(self, pen: Pen) -> str:
        if self.kind in CONTAINERS:
            return _container(self, pen)
        drawers = {"activity": _activity, "event": _event, "gateway": _gateway}
        return drawers.get(family(self.element), _artifact)(self, pen)


class Connector(Struct, frozen=True):
    element: Xml
    points: list[Point]
    name: str
    label: Box | None
    source: Xml | None

    @property
    def caption(self) -> Box | None:
        if not self.name:
            return None
        middle = (len(self.points) - 1) // 2
        (x1, y1), (x2, y2) = self.points[middle : middle + 2]
        width, height = text_size(self.name)
        x, y = (x1 + x2) / 2, (y1 + y2) / 2
        beside = (x, y - height - 3) if y1 == y2 else (x + width / 2 + 6, y - height / 2)
        return _caption(self.name, self.label or Box(*beside, 0, 0))

    def draw(self, pen: Pen) -> str:
        kind = local_name(self.element)
        chevron = path("M-9,-5 0,0 -9,5", fill="none")
        if kind == "sequenceFlow":
            dashes, tail = None, self._condition_mark()
            head = path("M0,0 -9,-4.5V4.5Z", fill=pen.ink)
        elif kind == "messageFlow":
            dashes, tail, head = "8 7", circle(3.5, (3, 0)), path("M0,0 -10,-5V5Z")
        else:
            direction = self.element.get("associationDirection", "None")
            pointed = kind.startswith("data") or direction != "None"
            tail = at((0, 0), chevron, 180) if direction == "Both" else ""
            dashes, head = _DOTTED, chevron if pointed else ""
        first, second, before, last = *self.points[:2], *self.points[-2:]
        return (
            polyline(self.points, fill="none", stroke_width=1.7, stroke_dasharray=dashes)
            + (tail and at(first, tail, _angle(first, second)))
            + (head and at(last, head, _angle(before, last)))
        )

    def _condition_mark(self) -> str:
        if self.source is None:
            return ""
        if self.source.get("default") == self.element.get("id"):
            return path("M7,5 13,-5", stroke_width=1.5)
        conditional = any(True for _ in children(self.element, "bpmn:conditionExpression"))
        if conditional and family(self.source) == "activity":
            return path("M0,0 8,-5 16,0 8,5Z")
        return ""


def _caption(name: str, label: Box) -> Box:
    # Modelers store the text's own width, in their font: allow a little more than that.
    room = max(label.width + 4, LABEL_WIDTH + 2)
    width, height = (size * CAPTION_SCALE for size in text_size(name, room / CAPTION_SCALE))
    return Box(label.centre[0] - width / 2 - 1, label.y, width + 2, height)


def _angle(start: Point, end: Point) -> float:
    return math.degrees(math.atan2(end[1] - start[1], end[0] - start[0]))


def _container(shape: Shape, pen: Pen) -> str:
    box, pool = shape.box, shape.kind == "participant"
    drawn = rectangle(box, stroke_width=1.5, fill=None if pool else "none")
    if pool and not shape.element.get("processRef"):
        return drawn + pen.text(shape.name, box)
    if not is_true(shape.placement, "isHorizontal", default=True):
        rule = polyline([(box.x, box.y + _HEADER), (box.right, box.y + _HEADER)]) if pool else ""
        return drawn + rule + pen.text(shape.name, box._replace(height=_HEADER))
    rule = polyline([(box.x + _HEADER, box.y), (box.x + _HEADER, box.bottom)]) if pool else ""
    title = pen.text(shape.name, Box(0, 0, box.height, _HEADER))
    return drawn + rule + at((box.x, box.bottom), title, -90)


def _activity(shape: Shape, pen: Pen) -> str:
    box, kind = shape.box, shape.kind
    dashes = _DOTTED if is_true(shape.element, "triggeredByEvent") else None
    weight = 4.5 if kind == "callActivity" else 2
    drawn = rectangle(box, rx=10, stroke_width=weight, stroke_dasharray=dashes)
    if kind == "transaction":
        drawn += rectangle(box.grown(-4), rx=7)
    if symbol := symbols.task_symbol(kind, pen):
        drawn += at((box.x + 15, box.y + 14), symbol)
    markers = _markers(shape)
    for place, name in enumerate(markers):
        x = box.centre[0] + 18 * (place - (len(markers) - 1) / 2)
        drawn += at((x, box.bottom - 11), symbols.marker(name))
    room = box.grown(-4)
    if symbol and text_size(shape.name, room.width)[1] > box.height - 46:
        room = Box(room.x, room.y + 18, room.width, room.height - 18)
    return drawn + pen.text(shape.name, room, top=shape.is_open)


def _markers(shape: Shape) -> list[str]:
    found = ["loop" for _ in children(shape.element, "bpmn:standardLoopCharacteristics")]
    for loop in children(shape.element, "bpmn:multiInstanceLoopCharacteristics"):
        found.append("sequential" if is_true(loop, "isSequential") else "parallel")
    if is_true(shape.element, "isForCompensation"):
        found.append("compensation")
    holds_more = shape.kind in markup.SUBPROCESSES or shape.kind == "callActivity"
    if holds_more and not is_true(shape.placement, "isExpanded"):
        found.append("collapsed")
    return [*found, "adHoc"] if shape.kind == "adHocSubProcess" else found


def _event(shape: Shape, pen: Pen) -> str:
    element, radius = shape.element, min(shape.box.width, shape.box.height) / 2
    interrupts = all(
        is_true(element, a, default=True) for a in ("isInterrupting", "cancelActivity")
    )
    dashes = None if interrupts else "5 4"
    weight = {"startEvent": 2, "endEvent": 4}.get(shape.kind)
    drawn = circle(radius, stroke_width=weight or 1.4, stroke_dasharray=dashes)
    if weight is None:
        drawn += circle(radius - 3, stroke_width=1.4, stroke_dasharray=dashes)
    names = map(local_name, element.iterchildren("{*}*"))
    triggers = [name.removesuffix("EventDefinition") for name in names if "EventDef" in name]
    if len(triggers) > 1:
        triggers = ["parallelMultiple" if is_true(element, "parallelMultiple") else "multiple"]
    for trigger in triggers:
        symbol = symbols.event_symbol(trigger, pen, solid=shape.kind in _THROWING)
        drawn += tag("g", symbol, transform=f"scale({radius / 18:.2f})")
    return at(shape.box.centre, drawn)


def _gateway(shape: Shape, pen: Pen) -> str:
    x, y = shape.box.width / 2, shape.box.height / 2
    drawn = path(f"M{-x},0 0,{-y} {x},0 0,{y}Z", stroke_width=2)
    if shape.kind != "exclusiveGateway" or is_true(shape.placement, "isMarkerVisible"):
        symbol = symbols.gateway_symbol(shape.kind)
        drawn += tag("g", symbol, transform=f"scale({min(x, y) / 25:.2f})")
    return at(shape.box.centre, drawn)


def _artifact(shape: Shape, pen: Pen) -> str:
    box = shape.box
    width, height = box.width, box.height
    if shape.kind == "group":
        return rectangle(box, rx=10, fill="none", stroke_width=1.5, stroke_dasharray="10 6 0.1 6")
    if shape.kind == "textAnnotation":
        bracket = at((box.x, box.y), path(f"M10,0H0V{height}H10", fill="none"))
        return bracket + pen.text(shape.name, Box(box.x + 6, box.y, width - 6, height), left=True)
    if shape.kind == "dataStoreReference":
        arc = f"A{width / 2},6 0 0 0 {width}"
        body = f"M0,6V{height - 6}{arc},{height - 6}V6A{width / 2},6 0 0 0 0,6Z"
        rims = "".join(f"M0,{y}{arc},{y}" for y in (6, 11, 16))
        return at((box.x, box.y), path(body, stroke_width=1.7) + path(rims, fill="none"))
    if shape.kind in _DATA:
        fold = width - 11
        page = path(f"M0,0H{fold}L{width},11V{height}H0ZM{fold},0V11H{width}", stroke_width=1.7)
        if shape.kind in ("dataInput", "dataOutput"):
            solid = pen.ink if shape.kind == "dataOutput" else None
            page += path("M4,8H11V4L17,10 11,16V12H4Z", fill=solid)
        if is_true(shape.element, "isCollection"):
            page += at((width / 2, height - 9), symbols.marker("parallel"))
        return at((box.x, box.y), page)
    if shape.kind == "message":
        return at(box.centre, symbols.envelope(pen, solid=False))
    return rectangle(box, rx=4)
