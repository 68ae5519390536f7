"""Draws the dependency graph as SVG. What was retired stays in the picture, dashed."""

import html
import math
from collections.abc import Mapping
from datetime import timedelta
from typing import Literal, TypeVar

from lxml import etree

from engine_ext.core.durations import format_duration
from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import counted, printable
from engine_ext.diagrams.dot import graphviz
from engine_ext.diagrams.geometry import text_width, wrap
from engine_ext.mining.graph import Graph
from engine_ext.mining.heuristics import connect
from engine_ext.mining.model import END, START, Pair

View = Literal["frequency", "time"]
Key = TypeVar("Key")

# More than this cannot be read, and takes long to lay out.
MOST_TASKS, MOST_EDGES = 60, 110
_FEWEST_TASKS = 6
_SHADES = {
    "frequency": ("#f1f6fe", "#dbeafe", "#b5d3fb", "#2f6fe4", "#1e40af"),
    "time": ("#fff8f1", "#ffedd5", "#fdd0a0", "#c9510c", "#9a3412"),
}
_INK, _FAINT, _RETIRED = "#1e293b", "#64748b", "#be123c"


def draw_map(graph: Graph, view: View, detail: float) -> str:
    if view not in _SHADES:
        raise InvalidInput(f"A map shows frequency or time, not {view!r}.")
    if not 0 <= detail <= 1:
        raise InvalidInput(f"A map's detail runs from 0 to 1, not {detail}.")
    if view == "time" and graph.seen.tasks and not graph.seen.dated:
        raise InvalidInput("The log has no timestamps, so the map cannot show time.")
    tasks = _tasks(graph, detail)
    edges = _edges(graph, {START, END, *tasks}, detail)
    ids = {task: f"n{number}" for number, task in enumerate([START, END, *tasks])}
    hidden = len(graph.seen.tasks) - len(tasks)
    note = f"Rarer tasks not shown: {hidden:,}" if hidden else "" if tasks else "No events yet"
    font = {"fontname": "Arial", "fontcolor": _INK}
    lines = [
        _statement("graph", font, label=note, fontsize=11, ranksep=0.35, nodesep=0.35, pad=0.15),
        _statement("graph", {}, nslimit=5, mclimit=0.5),
        _statement("node", font, fontsize=12, fixedsize="true", style="filled", color=_FAINT),
        _statement("edge", font, fontsize=10, arrowsize=0.7),
        _terminal(ids[START], "Start", "#dcfce7", "source"),
        _terminal(ids[END], "End", "#e2e8f0", "sink"),
        *_task_statements(graph, view, tasks, ids),
        *_edge_statements(graph, view, edges, ids),
    ]
    titles = {"map": "Process map", ids[START]: "Start", ids[END]: "End"}
    titles |= {
        ids[task]: f"{task}: ran {counted(graph.seen.occurrences[task], 'time')}" for task in tasks
    }
    titles |= {f"{ids[a]}->{ids[b]}": _edge_title(graph, (a, b)) for a, b in edges}
    return _render("digraph map {" + "\n".join(lines) + "}", titles)


def _tasks(graph: Graph, detail: float) -> list[str]:
    """All of them from half detail on."""
    runs = graph.seen.occurrences
    ranked = sorted(graph.seen.tasks, key=lambda task: -runs[task])[:MOST_TASKS]
    fewest = max(_FEWEST_TASKS, len(ranked) // 3)
    return ranked[: fewest + math.ceil(2 * detail * max(len(ranked) - fewest, 0))]


def _edges(graph: Graph, nodes: set[str], detail: float) -> list[Pair]:
    """A skeleton at no detail, the model at half, and every succession in use at full detail."""
    counts = {pair: graph.seen.count(*pair) for pair in graph.candidates if nodes.issuperset(pair)}
    ranked = sorted(counts, key=lambda pair: -counts[pair])
    model = [pair for pair in ranked if pair in graph.edges or pair in graph.retired_edges]
    others = [pair for pair in ranked if pair in graph.live and pair not in graph.edges]
    skeleton = connect((), dict.fromkeys(others, -1) | {pair: counts[pair] for pair in model})
    room = MOST_EDGES - len(skeleton)
    model = [pair for pair in model if pair not in skeleton][: max(room, 0)]
    others = [pair for pair in others if pair not in skeleton][: max(room - len(model), 0)]
    shown = {
        *skeleton,
        *model[: math.ceil(len(model) * 2 * detail)],
        *others[: math.ceil(len(others) * max(2 * detail - 1, 0))],
    }
    return [pair for pair in ranked if pair in shown]


def _task_statements(graph: Graph, view: View, tasks: list[str], ids: dict[str, str]) -> list[str]:
    seen = graph.seen
    values = {t: seen.work_seconds(t) if view == "time" else seen.occurrences[t] for t in tasks}
    statements = []
    for task, strength in _strengths(values).items():
        name = wrap(task if len(task) <= 120 else task[:119] + "…", 150)
        lines = [*name, _figure(view, values[task])] if values[task] else name
        shade = min(int(strength * 5), 4)
        style = {"fillcolor": _SHADES[view][shade], "fontcolor": "white" if shade > 2 else _INK}
        style["style"] = "rounded,filled"
        if task in graph.retired_tasks:
            lines = [*name, "retired"]
            style = {"style": "rounded,dashed", "color": _RETIRED, "fontcolor": _RETIRED}
        width = (max(map(text_width, lines), default=0) + 28) / 72
        size = {"width": max(width, 1), "height": (len(lines) * 14.4 + 14) / 72}
        label = "\n".join(lines)
        statements.append(_statement(ids[task], style, shape="box", label=label, **size))
    return statements


def _edge_statements(graph: Graph, view: View, edges: list[Pair], ids: dict[str, str]) -> list[str]:
    seen = graph.seen
    values = {p: seen.wait_seconds(p) if view == "time" else seen.count(*p) for p in edges}
    statements = []
    for pair, strength in _strengths(values).items():
        untimed = view == "time" and (pair[0] == START or pair[1] == END)
        label = "" if untimed or not seen.count(*pair) else f" {_figure(view, values[pair])}"
        colour = _SHADES[view][-1] if strength > 0.6 else _FAINT
        style: dict[str, object] = {"color": colour, "penwidth": round(0.7 + 3 * strength, 1)}
        if graph.gone(pair):
            style = {"color": _RETIRED, "fontcolor": _RETIRED, "style": "dashed"}
        elif pair not in graph.edges:
            style["color"] = "#b6c0ce"
        weight = 1 + round(9 * math.sqrt(seen.count(*pair) / (seen.count(*edges[0]) or 1)))
        ends = f"{ids[pair[0]]} -> {ids[pair[1]]}"
        statements.append(_statement(ends, style, label=label, weight=weight))
    return statements


def _edge_title(graph: Graph, pair: Pair) -> str:
    if absence := graph.gone(pair):
        return f"{pair[0]} → {pair[1]} was retired. {absence.evidence}"
    if pair not in graph.observed:
        return f"{pair[0]} → {pair[1]}: parallel work always came between them"
    return f"{pair[0]} → {pair[1]}: taken {counted(graph.seen.count(*pair), 'time')}"


def _strengths(values: Mapping[Key, float]) -> dict[Key, float]:
    """From 0 to 1. The root keeps small values apart."""
    most = max(values.values(), default=0) or 1
    return {key: math.sqrt(value / most) for key, value in values.items()}


def _figure(view: View, value: float) -> str:
    return format_duration(timedelta(seconds=value)) if view == "time" else f"{value:,}"


def _terminal(node: str, name: str, colour: str, rank: str) -> str:
    style = {"shape": "circle", "width": 0.52, "fontsize": 10, "fillcolor": colour}
    return f"{{rank={rank}; {_statement(node, style, label=name)}}}"


def _statement(subject: str, style: Mapping[str, object], /, **more: object) -> str:
    return subject + " [" + ", ".join(_quoted(*item) for item in {**style, **more}.items()) + "];"


def _quoted(name: str, value: object) -> str:
    # Graphviz reads entities and backslashes in any text.
    text = html.escape(printable(str(value))).replace("\\", "\\\\").replace("\n", "\\n")
    return f'{name}="{text}"'


def _render(dot: str, titles: Mapping[str, str]) -> str:
    """Fit to be inlined in a page: without ids, scripts or styles."""
    with graphviz(string=dot) as graph:
        drawn = graph.draw(format="svg", prog="dot")
    svg = etree.fromstring(drawn, etree.XMLParser(remove_comments=True))
    etree.strip_attributes(svg, "id")
    for title in svg.iter("{*}title"):
        title.text = printable(titles[str(title.text)])
    svg.set("class", "process-map")
    return etree.tostring(svg, encoding="unicode")
