"""Draws tasks and the edges between them as SVG, shaded by a figure."""

import html
import math
from collections.abc import Mapping, Sequence
from typing import Literal

from lxml import etree
from msgspec import Struct

from engine_ext.core.text import percent, printable, span
from engine_ext.diagrams.dot import graphviz
from engine_ext.diagrams.geometry import text_width, wrap
from engine_ext.mining.model import END, START

View = Literal["frequency", "time"]

_SHADES = {
    "frequency": ("#f1f6fe", "#dbeafe", "#b5d3fb", "#2f6fe4", "#1e40af"),
    "time": ("#fff8f1", "#ffedd5", "#fdd0a0", "#c9510c", "#9a3412"),
}
_INK, _FAINT, _RARE, _RETIRED = "#1e293b", "#64748b", "#b6c0ce", "#be123c"


class MapTask(Struct, frozen=True):
    name: str
    value: float  # a count, or the total seconds of work
    title: str  # the tooltip
    retired: bool = False


class MapEdge(Struct, frozen=True):
    source: str
    target: str
    count: int
    value: float | None  # a count, or the total seconds of waiting; None for no label
    title: str
    standing: Literal["model", "rare", "retired"] = "model"


class MapDrawing:
    """In the time view, `total` is all the time there is, and figures show their share of it."""

    def __init__(
        self, view: View, tasks: Sequence[MapTask], edges: Sequence[MapEdge], total: float = 0
    ) -> None:
        self._view, self._tasks, self._edges, self._total = view, tasks, edges, total
        names = [START, END, *(task.name for task in tasks)]
        self._ids = {name: f"n{number}" for number, name in enumerate(names)}
        self._most_work = max((task.value for task in tasks), default=0)
        self._most_flow = max((edge.value or 0 for edge in edges), default=0)
        if view == "time":  # work and waiting are on one scale
            self._most_work = self._most_flow = max(self._most_work, self._most_flow)

    def svg(self, note: str = "") -> str:
        """Fit to be inlined in a page: without ids, scripts or styles."""
        ids, font = self._ids, {"fontname": "Arial", "fontcolor": _INK}
        busiest = max((edge.count for edge in self._edges), default=0) or 1
        lines = [
            _statement(
                "graph", font, label=note, fontsize=11, ranksep=0.35, nodesep=0.35, pad=0.15
            ),
            _statement("graph", {}, nslimit=5, mclimit=0.5),
            _statement("node", font, fontsize=12, fixedsize="true", style="filled", color=_FAINT),
            _statement("edge", font, fontsize=10, arrowsize=0.7),
            _terminal(ids[START], "Start", "#dcfce7", "source"),
            _terminal(ids[END], "End", "#e2e8f0", "sink"),
            *map(self._task, self._tasks),
            *(self._edge(edge, busiest) for edge in self._edges),
        ]
        titles = {"map": "Process map", ids[START]: "Start", ids[END]: "End"}
        titles |= {ids[task.name]: task.title for task in self._tasks}
        titles |= {f"{ids[edge.source]}->{ids[edge.target]}": edge.title for edge in self._edges}
        with graphviz(string="digraph map {" + "\n".join(lines) + "}") as graph:
            drawn = graph.draw(format="svg", prog="dot")
        svg = etree.fromstring(drawn, etree.XMLParser(remove_comments=True))
        etree.strip_attributes(svg, "id")
        for title in svg.iter("{*}title"):
            title.text = printable(titles[str(title.text)])
        svg.set("class", "process-map")
        return etree.tostring(svg, encoding="unicode")

    def _task(self, task: MapTask) -> str:
        name = wrap(task.name if len(task.name) <= 120 else task.name[:119] + "…", 150)
        lines = [*name, self._figure(task.value)] if task.value else name
        shade = min(int(_strength(task.value, self._most_work) * 5), 4)
        style = {"fillcolor": _SHADES[self._view][shade], "style": "rounded,filled"}
        style["fontcolor"] = "white" if shade > 2 else _INK
        if task.retired:
            lines = [*name, "retired"]
            style = {"style": "rounded,dashed", "color": _RETIRED, "fontcolor": _RETIRED}
        width = (max(map(text_width, lines), default=0) + 28) / 72
        size = {"width": max(width, 1), "height": (len(lines) * 14.4 + 14) / 72}
        return _statement(self._ids[task.name], style, shape="box", label="\n".join(lines), **size)

    def _edge(self, edge: MapEdge, busiest: int) -> str:
        strength = _strength(edge.value or 0, self._most_flow)
        colour = _RARE if edge.standing == "rare" else _FAINT
        style: dict[str, object] = {
            "color": _SHADES[self._view][-1] if strength > 0.6 else colour,
            "penwidth": round(0.7 + 3 * strength, 1),
        }
        if edge.standing == "retired":
            style = {"color": _RETIRED, "fontcolor": _RETIRED, "style": "dashed"}
        label = f" {self._figure(edge.value)}" if edge.value else ""
        ends = f"{self._ids[edge.source]} -> {self._ids[edge.target]}"
        return _statement(
            ends, style, label=label, weight=1 + round(9 * _strength(edge.count, busiest))
        )

    def _figure(self, value: float) -> str:
        if self._view == "frequency":
            return f"{value:,}"
        share = value / (self._total or math.inf)
        return span(value) + (f" ({percent(share)})" if share >= 0.01 else "")


def _strength(value: float, most: float) -> float:
    """From 0 to 1. The root keeps small values apart."""
    return math.sqrt(max(value, 0) / (most or 1))


def _terminal(node: str, name: str, colour: str, rank: str) -> str:
    style = {"shape": "circle", "width": 0.52, "fontsize": 10, "fillcolor": colour}
    return f"{{rank={rank}; {_statement(node, style, label=name)}}}"


def _statement(subject: str, style: Mapping[str, object], /, **more: object) -> str:
    return subject + " [" + ", ".join(_quoted(*item) for item in {**style, **more}.items()) + "];"


def _quoted(name: str, value: object) -> str:
    # Graphviz reads entities and backslashes in any text.
    text = html.escape(printable(str(value))).replace("\\", "\\\\").replace("\n", "\\n")
    return f'{name}="{text}"'
