"""The dated history of the model, read off the counts."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, get_args

from engine_ext.core.text import counted
from engine_ext.mining.counts import DAY
from engine_ext.mining.graph import Graph
from engine_ext.mining.model import Action, Change, Pair, Part, Side
from engine_ext.mining.retirement import Absence

_Dated = tuple[int, Change]


class _Stage(NamedTuple):
    time: int
    action: Action
    evidence: str


def changes(graph: Graph) -> list[Change]:
    """Newest first."""
    edges = sorted(graph.edges | graph.retired_edges)
    steps = [(step, pair) for pair in edges for step in _steps(graph, pair)]
    steps.sort(key=lambda each: (each[0].time, each[0].action == "retired"))
    dated = [
        *_task_changes(graph, steps),
        *(_dated(graph, step, "edge", *pair) for step, pair in steps),
        *_gateway_changes(graph, steps, "split"),
        *_gateway_changes(graph, steps, "join"),
        *_participant_changes(graph),
    ]
    dated.sort(key=lambda each: (each[0], -get_args(Part).index(each[1].what)))
    return [change for _, change in reversed(dated)]


def _steps(graph: Graph, pair: Pair) -> Iterator[_Stage]:
    evidence = "Only tasks of parallel branches come between them."
    if edge := graph.observed.get(pair):
        evidence = f"Taken {counted(edge.count, 'time')} in all; confidence {edge.confidence:.3f}."
    return _life(graph.first_seen(pair), evidence, graph.absences.get(pair, []))


def _life(first: int, evidence: str, absences: list[Absence]) -> Iterator[_Stage]:
    yield _Stage(first, "added", evidence)
    for absence in absences:
        # An absence is dated by the visits of the source, which may precede a slow first arrival.
        yield _Stage(max(absence.retired, first + 1), "retired", absence.evidence)
        if absence.returned is not None:
            yield _Stage(max(absence.returned, first + 2), "returned", "Seen again.")


def _task_changes(graph: Graph, steps: list[tuple[_Stage, Pair]]) -> Iterator[_Dated]:
    ways_in: dict[str, set[str]] = defaultdict(set)
    absences: dict[str, list[Absence]] = defaultdict(list)
    closed: dict[str, _Stage] = {}
    for step, (source, task) in steps:
        if source == task:
            continue
        if step.action == "retired":
            ways_in[task].discard(source)
            if not ways_in[task]:
                closed[task] = step
            continue
        ways_in[task].add(source)
        if (gone := closed.pop(task, None)) and not _ran(graph, task, gone.time, step.time):
            absences[task].append(Absence(gone.time, step.time, gone.evidence))
    for task in graph.seen.tasks:
        if task in graph.retired_tasks:
            last = graph.retired_tasks[task]
            absences[task] = [*(a for a in absences[task] if a.retired < last.retired), last]
        evidence = f"Ran {counted(graph.seen.occurrences[task], 'time')} in all."
        for step in _life(graph.seen.first_seen(task), evidence, absences[task]):
            yield _dated(graph, step, "task", task, None)


def _ran(graph: Graph, task: str, after: int, before: int) -> bool:
    """Whether a case came to the task in between, by an edge too weak for the model."""
    ends = graph.seen.period_ends
    return any(
        after < ends[period] < before and edge.first < before
        for edge in graph.seen.incoming[task].values()
        for period in edge.periods
    )


def _gateway_changes(
    graph: Graph, steps: list[tuple[_Stage, Pair]], side: Side
) -> Iterator[_Dated]:
    branches: dict[str, set[str]] = defaultdict(set)
    known = set()
    way = "on" if side == "split" else "in"
    for step, pair in steps:
        task, other = pair if side == "split" else pair[::-1]
        if step.action == "retired":
            branches[task].discard(other)
            if len(branches[task]) == 1:
                evidence = f"The only way {way} that is left is {min(branches[task])}."
                yield _dated(graph, _Stage(step.time, "retired", evidence), "gateway", task, side)
            continue
        branches[task].add(other)
        if len(branches[task]) == 2:
            gateway = graph.gateway(task, side, branches[task])
            one, another = gateway.branches
            how = "run in parallel" if gateway.kind == "and" else "are alternatives"
            action: Action = "returned" if task in known else "added"
            known.add(task)
            change = _Stage(step.time, action, f"{one} and {another} {how}.")
            yield _dated(graph, change, "gateway", task, side)


def _participant_changes(graph: Graph) -> Iterator[_Dated]:
    for task in graph.seen.tasks:
        work, appeared = graph.seen.work[task], graph.seen.first_seen(task)
        for name in sorted(name for name in work if name is not None):
            first = max(work[name].days[0] * DAY, appeared)
            evidence = f"Did it {counted(work[name].count, 'time')} in all."
            for step in _life(first, evidence, graph.participant_absences[task].get(name, [])):
                yield _dated(graph, step, "participant", task, name)


def _dated(graph: Graph, step: _Stage, what: Part, task: str, subject: str | None) -> _Dated:
    date = graph.seen.date(step.time)
    return step.time, Change(date, step.action, what, task, subject, step.evidence)
