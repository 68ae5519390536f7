"""BPMN's small symbols, each drawn around the origin."""

from engine_ext.diagrams.geometry import Box
from engine_ext.diagrams.pen import Pen, Value, circle, path, rectangle, tag

_BOLT = "M-9,9 -3.5,-9 3,1 9,-8 4,9 -3,-1Z"
_PENTAGON = "M0,-10 10,-2.5 6,9 -6,9 -10,-2.5Z"
_PLUS = "M-3,-10H3V-3H10V3H3V10H-3V3H-10V-3H-3Z"
_REWIND = "M-10,0 -1,-7V7ZM-1,0 8,-7V7Z"

# Outlines that are hollow where an event catches and solid where it throws.
_EVENTS = {
    "signal": "M0,-10 9,6H-9Z",
    "error": _BOLT,
    "escalation": "M0,-10 8,9 0,1 -8,9Z",
    "link": "M-8,-3H2V-8L10,0 2,8V3H-8Z",
    "compensate": _REWIND,
    "cancel": "M-9,-5 -5,-9 0,-4 5,-9 9,-5 4,0 9,5 5,9 0,4 -5,9 -9,5 -4,0Z",
    "conditional": "M-7,-8H7V8H-7ZM-5,-4.5H5M-5,-1.5H5M-5,1.5H5M-5,4.5H5",
    "multiple": _PENTAGON,
    "parallelMultiple": _PLUS,
}
_TASKS = {
    "userTask": "M-8,9V3Q-7,0 -3,-1H3Q7,0 8,3V9ZM-4,9V5M4,9V5M-4,-4.5A4,4 0 1 1 -4,-4.4Z",
    "manualTask": "M-9,-2 -5,-6H2V-3.5H9V-1H8V1.5H7V4H5V6H-9ZM-3,-3.5H2M0,-1H8M0,1.5H7M0,4H5",
    "scriptTask": "M-3,-8H8C1,-3 10,3 3,8H-8C-1,3 -10,-3 -3,-8ZM-3,-4H3M-2.5,0H3M-2.5,4H3",
    "businessRuleTask": "M-9,-7H10V7H-9ZM-9,-3H10M-9,-5H10M-9,2H10M-4,-3V7",
}
_MARKERS = {
    "collapsed": "M-7,-7H7V7H-7ZM-4,0H4M0,-4V4",
    "loop": "M-3.5,4.9A6,6 0 1 1 2,5.7M-3.5,0.9V4.9H-7.5",
    "parallel": "M-5,-6V6M0,-6V6M5,-6V6",
    "sequential": "M-6,-5H6M-6,0H6M-6,5H6",
    "adHoc": "M-7,2Q-4,-5 0,0T7,-2",
    "compensation": "M-7,0 0,-5V5ZM0,0 7,-5V5Z",
}


def envelope(pen: Pen, *, solid: bool) -> str:
    return rectangle(Box(-9, -6.5, 18, 13), fill=pen.ink if solid else pen.paper) + path(
        "M-9,-6.5 0,0.5 9,-6.5", fill="none", stroke=pen.paper if solid else pen.ink
    )


def event_symbol(trigger: str, pen: Pen, *, solid: bool) -> str:
    if trigger == "message":
        return envelope(pen, solid=solid)
    if trigger == "timer":
        hours = "".join(path("M0,-10V-8", transform=f"rotate({30 * hour})") for hour in range(12))
        return circle(10.5, stroke_width=1.6) + hours + path("M2,-7 0,0H5", stroke_width=1.6)
    if trigger == "terminate":
        return circle(10, fill=pen.ink)
    return path(_EVENTS[trigger], fill=pen.ink if solid else None) if trigger in _EVENTS else ""


def task_symbol(kind: str, pen: Pen) -> str:
    if kind in ("sendTask", "receiveTask"):
        return envelope(pen, solid=kind == "sendTask")
    if kind == "serviceTask":
        teeth = circle(7.5, stroke_width=3, stroke_dasharray="2.95", stroke_linecap="butt")
        return teeth + circle(6) + circle(2.5)
    return path(_TASKS[kind]) if kind in _TASKS else ""


def gateway_symbol(kind: str) -> str:
    bold: dict[str, Value] = {"stroke_width": 3.5, "stroke_linecap": "butt"}
    cross, plus = path("M-8,-9 8,9M8,-9 -8,9", **bold), path("M-12,0H12M0,-12V12", **bold)
    rings = circle(14) + circle(11) + tag("g", path(_PENTAGON), transform="scale(0.75)")
    return {
        "exclusiveGateway": cross,
        "parallelGateway": plus,
        "inclusiveGateway": circle(12, stroke_width=2.5),
        "complexGateway": cross + plus,
        "eventBasedGateway": rings,
    }.get(kind, "")


def marker(name: str) -> str:
    heavy = name in ("parallel", "sequential", "adHoc")
    return path(_MARKERS[name], fill="none", stroke_width=2 if heavy else 1.2)
