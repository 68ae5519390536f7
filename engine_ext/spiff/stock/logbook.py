"""Numbers a workflow's steps, and keeps the numbers in the workflow.

They lie in the tasks' `internal_data`, so the application saves or discards them along with the
steps themselves. A loaded workflow thus says exactly which steps it has behind it.
"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from hashlib import blake2b
from operator import attrgetter
from typing import Any, Literal

import msgspec
from msgspec import Struct
from SpiffWorkflow import TaskState
from SpiffWorkflow.bpmn.specs.control import BoundaryEventJoin

from engine_ext.core import values
from engine_ext.spiff.stock.lineage import BRANCHING, branch_of, predecessors, written_by
from engine_ext.spiff.stock.roles import (
    LOOP,
    PLACES,
    TAGS,
    TASKS,
    Task,
    Workflow,
    id_of,
    name_of,
    tag_of,
)
from engine_ext.spiff.stock.rules import FiredRules, fired_rules
from engine_ext.spiff.stock.variables import changes, is_same

StepKind = Literal["start", "task", "event", "edit"]
Ending = Literal["completed", "cancelled"]

TOKEN_LENGTH = 8

# Applications have stored these, so they must stay readable.
_MARK = "engine_ext"  # of a task: "number time participant"; the root's number is -1
_RULES = "engine_ext.rules"  # of a business rule task
_STEPS = "engine_ext.steps"  # the rest are the root's
_STEERED = "engine_ext.steered"
_HEARD = "engine_ext.heard"

_LIVE = TaskState.WAITING | TaskState.READY | TaskState.STARTED
_COMPLETED = TaskState.COMPLETED
_last_change = attrgetter("last_state_change")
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
    rules: FiredRules | None  # of a business rule task, if they are known


class Progress(Struct):
    """How far a workflow has come."""

    steps: str  # a token for each, in order. A step that is repeated alike has the same token.
    places: str  # the elements at which it waits, with spaces between
    ending: Ending | None
    ended: int  # 0 without an ending
    heard: dict[str, int]  # for each source, the position that `steer` was last given
    completions: Callable[[int], list[Completion]]  # those from this number on


def is_news(task: Task) -> bool:
    """False for a completion that is no step, and does not change where the workflow waits."""
    if _kind(task) or isinstance(task.task_spec, BoundaryEventJoin):  # that cancels an activity
        return True
    return any(tag_of(child.task_spec) in PLACES for child in task.children)


class Logbook:
    """A workflow at one moment. `completing` is the task whose event is being handled."""

    __slots__ = ("_completing", "_new", "_notes", "_tasks", "workflow")

    def __init__(self, workflow: Workflow, completing: Task | None = None) -> None:
        self.workflow = workflow
        self._completing = completing
        self._notes: dict[str, Any] = workflow.task_tree.internal_data
        self._new: list[Completion] = []
        self._tasks: list[Task] = list(workflow.tasks.values())
        for subprocess in workflow.subprocesses.values():
            # A step needs no look at those that have ended, unless a reset has led into one.
            if not (completing and subprocess.completed) or subprocess is completing.workflow:
                self._tasks += subprocess.tasks.values()

    @property
    def began(self) -> int:
        return _read_mark(self.workflow.task_tree)[1]

    def update(self, time_of: Callable[[float | None], int], by: str | None) -> Progress:
        """Numbers the steps that are new, those made while nobody listened included.

        `time_of` turns a `time.time()`, or None for the present, into the engine's time.
        """
        notes, completing = self._notes, self._completing
        if _MARK not in notes:
            root = self.workflow.task_tree
            has_run = root.state == _COMPLETED
            notes[_MARK] = f"-1 {time_of(root.last_state_change if has_run else None)} "
        unmarked, waiting = [], []
        for task in self._tasks:
            if _MARK in task.internal_data:
                continue
            if (state := task.state) & _LIVE:
                waiting.append(task)
            elif state == _COMPLETED and _kind(task):
                unmarked.append(task)
        if completing:  # its children have yet to be told
            for task in completing.children:
                if task.state == TaskState.FUTURE:
                    waiting.append(task)
        unmarked.sort(key=_last_change)
        for task in unmarked:
            if task is completing:
                self._mark(task, time_of(None), by)
            else:
                self._mark(task, time_of(task.last_state_change), None)
        steps, heard = notes.get(_STEPS, ""), notes.get(_HEARD, {})
        if self.workflow.completed and (ending := self._ending(is_idle=not waiting)):
            ended = time_of(max(map(_last_change, self.workflow.tasks.values())))
            return Progress(steps, "", ending, ended, heard, self._completions)
        places = {id_of(t.task_spec) for t in waiting if TAGS[type(t.task_spec)] in PLACES}
        return Progress(steps, " ".join(sorted(places)), None, 0, heard, self._completions)

    def first_variables(self) -> dict[str, Any]:
        """Wherever an application puts them: on the workflow, its root or its start event."""
        root = self.workflow.task_tree
        data = {} if self.workflow.completed else dict(self.workflow.data)
        data.pop("data_objects", None)
        starts = (task for task in root.children if tag_of(task.task_spec) == "startEvent")
        for task in (root, *starts):
            data |= task.data
        return changes(data, self._notes.get(_STEERED, {}))

    def steer(self, variables: Mapping[str, Any], source: str, position: int) -> None:
        """Sets the variables on every token, since each carries its own copy of the data."""
        holders = [self._completing] if self._completing else []
        for task in self._tasks:
            if task.state & _LIVE:
                holders.append(task)
            if task.state == TaskState.WAITING:  # it copies its parent's data again when it wakes
                holders.append(task.parent)
        for task in holders:
            task.data.update(deepcopy(variables))
        self._notes[_STEERED] = self._notes.get(_STEERED, {}) | deepcopy(dict(variables))
        self._notes[_HEARD] = self._notes.get(_HEARD, {}) | {source: position}

    def _ending(self, is_idle: bool) -> Ending | None:
        workflow = self.workflow
        if workflow.success:
            return "completed" if is_idle else None  # a reset does not clear `completed`
        last = workflow.last_task
        return "completed" if last and last.task_spec.name == "End" and is_idle else "cancelled"

    def _mark(self, task: Task, at: int, by: str | None) -> None:
        steps = self._notes.get(_STEPS, "")
        who = by if by and task.task_spec.manual else ""
        number = len(steps) // TOKEN_LENGTH
        if (
            tag_of(task.task_spec) == "businessRuleTask"
            and (rules := fired_rules(task)) is not None
        ):
            task.internal_data[_RULES] = values.dumps({"rules": list(map(list, rules))})
        self._new.append(done := self._completion(task, number, at, who))
        task.internal_data[_MARK] = f"{number} {at} {who}"
        content = _canonical((done.element, done.data, who))
        self._notes[_STEPS] = steps + blake2b(content, digest_size=TOKEN_LENGTH // 2).hexdigest()
        if steered := self._notes.get(_STEERED):
            self._notes[_STEERED] = {k: v for k, v in steered.items() if k not in done.data}

    def _completions(self, since: int) -> list[Completion]:
        """Without those that a reset has since removed from the workflow."""
        new = self._new
        first_new = len(self._notes.get(_STEPS, "")) // TOKEN_LENGTH - len(new)
        if since >= first_new:
            return new[since - first_new :]
        tasks = (task for task in Logbook(self.workflow)._tasks if _MARK in task.internal_data)
        marks = ((task, _read_mark(task)) for task in tasks)
        found = [self._completion(t, *mark) for t, mark in marks if since <= mark[0] < first_new]
        return sorted(found, key=attrgetter("number")) + new

    def _completion(self, task: Task, number: int, at: int, who: str) -> Completion:
        spec, kind = task.task_spec, _kind(task)
        assert kind, "only steps are marked"
        if kind == "start":
            data = self.first_variables() | changes(task.data, {})
        else:
            data = written_by(task)
        for name, value in self._notes.get(_STEERED, {}).items():
            if name in data and is_same(data[name], value):
                del data[name]
        waits = kind == "task" and tag_of(spec) in PLACES
        rules = task.internal_data.get(_RULES)
        return Completion(
            number,
            kind,
            id_of(spec),
            name_of(spec),
            data,
            who or spec.lane or None,
            at,
            min(_opened_at(task), at) if waits else None,
            branch_of(task) if self._may_branch() else [],
            bool(spec.manual),
            task is self._completing,
            rules and values.loads(rules)["rules"],
        )

    def _may_branch(self) -> bool:
        """Quicker than a walk back to the start."""
        if self._completing is None or self.workflow.subprocesses:
            return True
        return not BRANCHING.isdisjoint([TAGS[type(task.task_spec)] for task in self._tasks])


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


def _opened_at(task: Task) -> int:
    """When the step before it completed."""
    for before in predecessors(task):
        if _MARK in before.internal_data:
            return _read_mark(before)[1]
    raise AssertionError("the root is marked")
