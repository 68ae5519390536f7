"""Chooses what the process map shows. What was retired stays in the picture, dashed."""

import math
from collections.abc import Mapping
from typing import get_args

from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import counted, span
from engine_ext.mining.graph import Graph
from engine_ext.mining.heuristics import connect
from engine_ext.mining.map_drawing import MapDrawing, MapEdge, MapTask
from engine_ext.mining.map_drawing import View as View
from engine_ext.mining.model import END, START, Pair

# More than this cannot be read, and takes long to lay out.
MOST_TASKS, MOST_EDGES = 60, 110
_FEWEST_TASKS = 6
_NOTABLE = 0.01  # the time view shows whatever holds this share of all time


def draw_map(graph: Graph, view: View, detail: float) -> str:
    """The time view shows totals over all cases, so that a rare, long wait does not stand out."""
    if view not in get_args(View):
        raise InvalidInput(f"A map shows frequency or time, not {view!r}.")
    if not 0 <= detail <= 1:
        raise InvalidInput(f"A map's detail runs from 0 to 1, not {detail}.")
    seen, timed = graph.seen, view == "time"
    if timed and seen.tasks and not seen.dated:
        raise InvalidInput("The log has no timestamps, so the map cannot show time.")
    work = {task: seen.work_seconds(task) * seen.occurrences[task] for task in seen.tasks}
    inner = (pair for pair in seen.relations if pair[0] != START and pair[1] != END)
    waits = {pair: seen.wait_seconds(pair) * seen.count(*pair) for pair in inner}
    slow_tasks, slow_edges = costliest(work, waits) if timed else ([], [])

    shown = _tasks(graph, slow_tasks, detail)
    tasks = [
        MapTask(
            name=task,
            value=work[task] if timed else seen.occurrences[task],
            title=f"{task}: ran {counted(seen.occurrences[task], 'time')}",
            retired=task in graph.retired_tasks,
        )
        for task in shown
    ]
    edges = [
        MapEdge(
            *pair,
            count=seen.count(*pair),
            value=waits.get(pair) if timed else seen.count(*pair),
            title=_edge_title(graph, pair, timed),
            standing="retired" if graph.gone(pair) else "model" if pair in graph.edges else "rare",
        )
        for pair in _edges(graph, {START, END, *shown}, slow_edges, detail)
    ]
    hidden = len(seen.tasks) - len(tasks)
    note = f"Other tasks not shown: {hidden:,}" if hidden else "" if tasks else "No events yet"
    return MapDrawing(view, tasks, edges, sum(work.values()) + sum(waits.values())).svg(note)


def costliest(
    work: Mapping[str, float], waits: Mapping[Pair, float]
) -> tuple[list[str], list[Pair]]:
    """The tasks and edges that it takes to show where the time goes, the most needed first."""
    seconds = {(task,): total for task, total in work.items()} | dict(waits)
    least = _NOTABLE * sum(seconds.values())
    ranked = sorted((key for key in seconds if seconds[key] > least), key=lambda key: -seconds[key])
    tasks = dict.fromkeys(task for key in ranked for task in key if task not in (START, END))
    return list(tasks), [(key[0], key[1]) for key in ranked if len(key) == 2]


def _tasks(graph: Graph, needed: list[str], detail: float) -> list[str]:
    """All of them from half detail on."""
    frequent = sorted(graph.seen.tasks, key=lambda task: -graph.seen.occurrences[task])
    ranked = list(dict.fromkeys([*needed, *frequent]))[:MOST_TASKS]
    fewest = max(_FEWEST_TASKS, len(ranked) // 3)
    return ranked[: fewest + math.ceil(2 * detail * max(len(ranked) - fewest, 0))]


def _edges(graph: Graph, nodes: set[str], needed: list[Pair], detail: float) -> list[Pair]:
    """A skeleton at no detail, the model at half, and every succession in use at full detail."""
    pairs = filter(nodes.issuperset, [*graph.candidates, *needed])
    counts = {pair: graph.seen.count(*pair) for pair in pairs}
    ranked = sorted(counts, key=lambda pair: -counts[pair])
    model = [pair for pair in ranked if pair in graph.edges or pair in graph.retired_edges]
    others = [pair for pair in ranked if pair in graph.live and pair not in graph.edges]
    weights = dict.fromkeys(others, -1) | {pair: counts[pair] for pair in model}
    skeleton = connect((), weights) | (counts.keys() & needed)
    room = MOST_EDGES - len(skeleton)
    model = [pair for pair in model if pair not in skeleton][: max(room, 0)]
    others = [pair for pair in others if pair not in skeleton][: max(room - len(model), 0)]
    shown = {
        *skeleton,
        *model[: math.ceil(len(model) * 2 * detail)],
        *others[: math.ceil(len(others) * max(2 * detail - 1, 0))],
    }
    return [pair for pair in ranked if pair in shown]


def _edge_title(graph: Graph, pair: Pair, timed: bool) -> str:
    if absence := graph.gone(pair):
        return f"{pair[0]} → {pair[1]} was retired. {absence.evidence}"
    if pair not in graph.observed:
        return f"{pair[0]} → {pair[1]}: parallel work always came between them"
    wait = graph.seen.wait_seconds(pair) if timed else 0
    each = f", after {span(wait)} on average" if wait else ""
    return f"{pair[0]} → {pair[1]}: taken {counted(graph.seen.count(*pair), 'time')}{each}"
