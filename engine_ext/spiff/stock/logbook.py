"""Numbers a workflow's steps, and keeps the numbers in the workflow.

They lie in the tasks' `internal_data`, so the application saves or discards them along with the
steps themselves. A loaded workflow thus says exactly which steps it has behind it.
"""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from hashlib import blake2b
from operator import attrgetter
from typing import Any, Literal

import msgspec
from msgspec import Struct
from SpiffWorkflow import TaskState
from SpiffWorkflow.bpmn.specs.control import BoundaryEventJoin
from SpiffWorkflow.bpmn.specs.mixins.multiinstance_task import ParallelMultiInstanceTask

from engine_ext.spiff.stock.roles import (
    FORKS,
    LOOP,
    PLACES,
    TASKS,
    entered_by,
    id_of,
    name_of,
    tag_of,
)
from engine_ext.spiff.stock.variables import changes, is_same

Workflow = Any
Task = Any
StepKind = Literal["start", "task", "event", "edit"]

TOKEN_LENGTH = 8

# Applications have stored these, so they must stay readable.
_MARK = "engine_ext"  # of a task: "number time participant"; the root's number is -1
_STEPS = "engine_ext.steps"  # the rest are the root's
_STEERED = "engine_ext.steered"
_HEARD = "engine_ext.heard"

_LIVE = TaskState.WAITING | TaskState.READY | TaskState.STARTED
_COMPLETED = TaskState.COMPLETED
_canonical = msgspec.json.Encoder(order="sorted").encode


class Completion(Struct):
    number: int  # its place among the workflow's steps
    kind: StepKind
    element: str
    name: str
    data: dict[str, Any]  # what it wrote
    participant: str | None
    at: int  # in microseconds, like `enabled`
    enabled: int | None
    branch: list[tuple[str, str]]  # each fork that it lies behind, and the element taken there
    is_manual: bool
    is_present: bool  # its token has not moved on


class Progress(Struct):
    """How far a workflow has come."""

    workflow: str  # the id of its root task, which no load changes
    began: int
    steps: str  # a token for each, in order. A step that is repeated alike has the same token.
    places: list[str]  # the elements at which it waits
    ending: Literal["completed", "cancelled"] | None
    ended: int  # 0 without an ending
    completions: Callable[[int], list[Completion]]  # those from this number on


class Logbook:
    """A workflow at one moment. `completing` is the task whose event is being handled."""

    def __init__(self, workflow: Workflow, completing: Task | None = None) -> None:
        self._workflow = workflow
        self._completing = completing
        self._notes: dict[str, Any] = workflow.task_tree.internal_data

    def has_news(self) -> bool:
        """False for a completion that is no step, and does not change where the workflow waits."""
        if (task := self._completing) is None or _kind(task):
            return True
        cancels_an_activity = isinstance(task.task_spec, BoundaryEventJoin)
        return cancels_an_activity or any(tag_of(c.task_spec) in PLACES for c in task.children)

    def update(self, time_of: Callable[[float | None], int], by: str | None) -> Progress:
        """Numbers the steps that are new, those made while nobody listened included.

        `time_of` turns a `time.time()`, or None for the present, into the engine's time.
        """
        root, notes, completing = self._workflow.task_tree, self._notes, self._completing
        if _MARK not in notes:
            has_run = root.state == _COMPLETED
            notes[_MARK] = f"-1 {time_of(root.last_state_change if has_run else None)} "
        unmarked, waiting = [], []
        for task in self._tasks(finished_too=completing is None):
            if _MARK in task.internal_data:
                continue
            if (state := task.state) & _LIVE:
                waiting.append(task)
            elif state == _COMPLETED and _kind(task):
                unmarked.append(task)
        if completing:  # its children have yet to be told
            waiting += [child for child in completing.children if child.state == TaskState.FUTURE]
        new = [
            self._mark(task, time_of(None), by)
            if task is completing
            else self._mark(task, time_of(task.last_state_change), None)
            for task in sorted(unmarked, key=attrgetter("last_state_change"))
        ]
        specs = (task.task_spec for task in waiting)
        ending = self._ending(is_idle=not waiting)
        places = [] if ending else sorted({id_of(s) for s in specs if tag_of(s) in PLACES})

        def completions(since: int) -> list[Completion]:
            first_new = new[0].number if new else len(notes.get(_STEPS, "")) // TOKEN_LENGTH
            earlier = self._completions(range(since, first_new)) if since < first_new else []
            return earlier + [each for each in new if each.number >= since]

        steps, began = notes.get(_STEPS, ""), _read_mark(root)[1]
        ended = 0
        if ending:
            ended = time_of(max(task.last_state_change for task in self._workflow.tasks.values()))
        return Progress(str(root.id), began, steps, places, ending, ended, completions)

    def first_variables(self) -> dict[str, Any]:
        """Wherever an application puts them: on the workflow, its root or its start event."""
        root = self._workflow.task_tree
        data = {} if self._workflow.completed else dict(self._workflow.data)
        data.pop("data_objects", None)
        starts = (task for task in root.children if tag_of(task.task_spec) == "startEvent")
        for task in (root, *starts):
            data |= task.data
        return changes(data, self._notes.get(_STEERED, {}))

    def heard_up_to(self, source: str) -> int:
        """The position that `steer` was last given for this source."""
        return int(self._notes.get(_HEARD, {}).get(source, 0))

    def steer(self, variables: Mapping[str, Any], source: str, position: int) -> None:
        """Sets the variables on every token, since each carries its own copy of the data."""
        holders = [self._completing] if self._completing else []
        for task in self._tasks(finished_too=False):
            if task.state & _LIVE:
                holders.append(task)
            if task.state == TaskState.WAITING:  # it copies its parent's data again when it wakes
                holders.append(task.parent)
        for task in holders:
            task.data.update(deepcopy(variables))
        self._notes[_STEERED] = self._notes.get(_STEERED, {}) | deepcopy(dict(variables))
        self._notes[_HEARD] = self._notes.get(_HEARD, {}) | {source: position}

    def _tasks(self, *, finished_too: bool) -> list[Task]:
        tasks = list(self._workflow.tasks.values())
        for subprocess in self._workflow.subprocesses.values():
            if finished_too or not subprocess.completed:
                tasks += subprocess.tasks.values()
        return tasks

    def _ending(self, is_idle: bool) -> Literal["completed", "cancelled"] | None:
        workflow = self._workflow
        if not workflow.completed:
            return None
        if workflow.success:
            return "completed" if is_idle else None  # a reset does not clear `completed`
        last = workflow.last_task
        return "completed" if last and last.task_spec.name == "End" and is_idle else "cancelled"

    def _mark(self, task: Task, at: int, by: str | None) -> Completion:
        steps = self._notes.get(_STEPS, "")
        who = by if by and task.task_spec.manual else ""
        number = len(steps) // TOKEN_LENGTH
        done = self._completion(task, number, at, who)
        task.internal_data[_MARK] = f"{number} {at} {who}"
        content = _canonical((done.element, done.data, who))
        self._notes[_STEPS] = steps + blake2b(content, digest_size=TOKEN_LENGTH // 2).hexdigest()
        if steered := self._notes.get(_STEERED):
            self._notes[_STEERED] = {k: v for k, v in steered.items() if k not in done.data}
        return done

    def _completions(self, numbers: range) -> list[Completion]:
        """Without those that a reset has since removed from the workflow."""
        marked = (task for task in self._tasks(finished_too=True) if _MARK in task.internal_data)
        marks = ((task, _read_mark(task)) for task in marked)
        found = [self._completion(task, *mark) for task, mark in marks if mark[0] in numbers]
        return sorted(found, key=attrgetter("number"))

    def _completion(self, task: Task, number: int, at: int, who: str) -> Completion:
        spec, kind = task.task_spec, _kind(task)
        assert kind, "only steps are marked"
        if kind == "start":
            data = self.first_variables() | changes(task.data, {})
        else:
            data = _written(task)
        for name, value in self._notes.get(_STEERED, {}).items():
            if name in data and is_same(data[name], value):
                del data[name]
        waits = kind == "task" and tag_of(spec) in PLACES
        return Completion(
            number,
            kind,
            id_of(spec),
            name_of(spec),
            data,
            who or spec.lane or None,
            at,
            min(_opened_at(task), at) if waits else None,
            _branch(task),
            bool(spec.manual),
            task is self._completing,
        )


def _kind(task: Task) -> StepKind | None:
    """What the engine's own cases record of such an element. An edit only carries variables."""
    spec = task.task_spec
    tag = tag_of(spec)
    if tag in TASKS:
        return "task"
    if tag in (LOOP, "eventBasedGateway"):
        return "edit"
    if not tag or tag.endswith("Gateway"):
        return None
    if tag == "startEvent" and task.workflow.parent_task_id is None:
        return "start"
    return None if tag in ("startEvent", "endEvent") and not spec.bpmn_name else "event"


def _read_mark(task: Task) -> tuple[int, int, str]:
    number, at, who = task.internal_data[_MARK].split(" ", 2)
    return int(number), int(at), who


def _way_back(task: Task) -> Iterator[tuple[Task, Task]]:
    """Each task before it with the one that followed, through the subprocesses that it is in."""
    while True:
        if (before := task.parent) is None:
            if (container := task.workflow.parent_task_id) is None:
                return
            before = task.workflow.top_workflow.get_task_from_id(container)
        yield before, task
        task = before


def _written(task: Task) -> dict[str, Any]:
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


def _opened_at(task: Task) -> int:
    """When the step before it completed."""
    for before, after in _way_back(task):
        if _is_round(after):
            before = _previous_round(after)
        elif before.workflow is not after.workflow:
            continue
        if before and _MARK in before.internal_data:
            return _read_mark(before)[1]
    raise AssertionError("the root is marked")


def _is_round(task: Task) -> bool:
    """Whether it is one round of a loop, or one item of a multi-instance activity."""
    return bool(task.triggered and tag_of(task.parent.task_spec) == LOOP)


def _previous_round(task: Task) -> Task | None:
    """None for the first, and for items that run in parallel."""
    if isinstance(task.parent.task_spec, ParallelMultiInstanceTask):
        return None
    rounds = [each for each in task.parent.children if each.triggered]
    return rounds[place - 1] if (place := rounds.index(task)) else None


def _branch(task: Task) -> list[tuple[str, str]]:
    """Outermost first. A non-interrupting boundary event is a fork of its own."""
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
