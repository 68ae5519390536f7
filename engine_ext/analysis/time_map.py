"""A map of where the time goes, small enough for a printed page."""

from collections import Counter

from engine_ext.analysis.waits import CriticalPaths
from engine_ext.core.text import counted
from engine_ext.mining.heuristics import connect
from engine_ext.mining.map_drawing import MapDrawing, MapEdge, MapTask
from engine_ext.mining.model import END, START
from engine_ext.mining.process_map import costliest

_MOST_TASKS, _FEWEST_SHOWN = 14, 0.05  # an edge that this share of the cases takes is drawn


def draw_time_map(paths: CriticalPaths) -> str:
    work = {total.activity: total.total_seconds for total in paths.work}
    waits = {(wait.source, wait.target): wait.total_seconds for wait in paths.waits}
    counts = paths.successions()
    runs: Counter[str] = Counter()
    for (_, target), count in counts.items():
        runs[target] += count
    cases = runs.pop(END, 0)

    slow_tasks, slow_edges = costliest(work, waits)
    # Of a large process, a few frequent tasks would only stand about unconnected.
    others = [name for name, _ in runs.most_common()] if len(runs) <= 2 * _MOST_TASKS else []
    names = list(dict.fromkeys([*slow_tasks, *others]))[:_MOST_TASKS]
    possible = {pair: n for pair, n in counts.items() if {START, END, *names}.issuperset(pair)}
    frequent = (pair for pair in sorted(possible, key=lambda pair: -possible[pair])[:_MOST_TASKS])
    chosen = {pair for pair in frequent if possible[pair] >= _FEWEST_SHOWN * cases}
    shown = connect(chosen | (possible.keys() & slow_edges[: 2 * _MOST_TASKS]), possible)

    tasks = [MapTask(n, work.get(n, 0), f"{n}: {counted(runs[n], 'time')}") for n in names]
    edges = [
        MapEdge(*pair, count, waits.get(pair), f"{pair[0]} → {pair[1]}: {counted(count, 'time')}")
        for pair, count in possible.items()
        if pair in shown
    ]
    note = f"Other tasks not shown: {len(runs) - len(names):,}" if len(runs) > len(names) else ""
    return MapDrawing("time", tasks, edges, paths.total_seconds).svg(note)
