"""What the tasks before a stock task say about it: what it wrote, and on which branch it lies."""

from collections.abc import Iterator
from typing import Any

from SpiffWorkflow.bpmn.specs.mixins.multiinstance_task import ParallelMultiInstanceTask

from engine_ext.spiff.stock.roles import FORKS, LOOP, Task, entered_by, id_of, tag_of
from engine_ext.spiff.stock.variables import changes

BRANCHING = FORKS | {"boundaryEvent"}


def written_by(task: Task) -> dict[str, Any]:
    written = _changes(task)
    for output in task.task_spec.data_output_associations:  # it has moved these out of its data
        scope = task.workflow
        while scope and output.bpmn_id not in scope.data_objects:
            scope = scope.parent_workflow
        if scope:
            written |= changes({output.bpmn_id: scope.data_objects[output.bpmn_id]}, {})
    return written


def _changes(task: Task) -> dict[str, Any]:
    if not _is_round(task):
        return changes(task.data, task.parent.data)
    # The loop's own data changes with each round, so it does not say what this one was given.
    loop, previous = task.parent.task_spec, _previous_round(task)
    given = task.parent.parent.data
    if previous and not getattr(loop, "output_item", None):
        given = given | previous.data
    handed_in = (getattr(loop, part, None) for part in ("input_item", "data_input", "data_output"))
    names = {each.bpmn_id for each in handed_in if each}
    return changes({name: value for name, value in task.data.items() if name not in names}, given)


def predecessors(task: Task) -> Iterator[Task]:
    """Those that had to complete before it could open, the nearest first."""
    for before, after in _way_back(task):
        if _is_round(after):
            if previous := _previous_round(after):
                yield previous
        elif before.workflow is after.workflow:
            yield before


def branch_of(task: Task) -> list[tuple[str, str]]:
    """Each fork that it lies behind, outermost first, with the element that was taken there.

    A non-interrupting boundary event is a fork of its own.
    """
    branch, joins = [], 0
    for before, after in _way_back(task):
        spec = before.task_spec
        tag = tag_of(spec)
        if tag in FORKS:
            if len(spec.outputs) > 1 and joins:
                joins -= 1
            elif len(spec.outputs) > 1:
                branch.append((id_of(spec), entered_by(after.task_spec)))
            joins += len(spec.inputs) > 1
        elif tag == "boundaryEvent" and not spec.cancel_activity:
            branch.append((id_of(spec), id_of(spec)))
    return branch[::-1]


def _way_back(task: Task) -> Iterator[tuple[Task, Task]]:
    """Each task before it with the one that followed, through the subprocesses that it is in."""
    while True:
        if (before := task.parent) is None:
            if (container := task.workflow.parent_task_id) is None:
                return
            before = task.workflow.top_workflow.get_task_from_id(container)
        yield before, task
        task = before


def _is_round(task: Task) -> bool:
    """Whether it is one round of a loop, or one item of a multi-instance activity."""
    return bool(task.triggered and tag_of(task.parent.task_spec) == LOOP)


def _previous_round(task: Task) -> Task | None:
    """None for the first, and for items that run in parallel."""
    if isinstance(task.parent.task_spec, ParallelMultiInstanceTask):
        return None
    rounds = [each for each in task.parent.children if each.triggered]
    return rounds[place - 1] if (place := rounds.index(task)) else None
