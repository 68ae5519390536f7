"""Hears SpiffWorkflow's events, which belong to specs that many workflows may share.

Each spec gets the same few functions once. They look up who listens to the workflow at hand, so a
spec holds on to no workflow and no engine, and other workflows pass through untouched.
"""

import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from SpiffWorkflow.bpmn import BpmnWorkflow

from engine_ext.core.errors import InvalidInput
from engine_ext.spiff.stock.logbook import Task, Workflow
from engine_ext.spiff.stock.roles import CONTAINERS, LOOP, Spec, tag_of

# Gets the workflow and the task that has just completed, if one has. It must not raise.
Listener = Callable[[Workflow, Task | None], object]

_listeners: WeakKeyDictionary[Workflow, dict[object, Any]] = WeakKeyDictionary()
_connecting = threading.Lock()


def check_workflow(workflow: object) -> None:
    if not isinstance(workflow, BpmnWorkflow):
        raise InvalidInput(
            f"Attach the BpmnWorkflow of a whole case, not a {type(workflow).__name__}."
        )


def listeners_of(workflow: Workflow) -> dict[object, Any]:
    """Its `Listener`s by their owners, to add to. None may hold on to the workflow."""
    if (listeners := _listeners.get(workflow)) is None:
        listeners = _listeners[workflow] = {}
        if not workflow.completed_event.is_connected(_on_completed):  # as it is in a copy
            workflow.completed_event.connect(_on_completed)
        _connect(workflow.spec)
        for subprocess in workflow.subprocesses.values():
            if not subprocess.completed:
                _connect(subprocess.spec)
    return listeners


def _connect(process: Spec) -> None:
    with _connecting:
        if process.start.completed_event.is_connected(_on_completed):
            return
        loops = []
        for spec in process.task_specs.values():
            spec.completed_event.connect(_on_completed)
            spec.cancelled_event.connect(_on_cancelled)
            if (tag := tag_of(spec)) in CONTAINERS:
                spec.update_event.connect(_on_entering)
            elif tag == LOOP:
                loops.append(spec)
        for loop in loops:
            # Before the loop's own listener, which tests whether to go on.
            event = process.task_specs[loop.task_spec].completed_event
            *others, ours = event.hard_subscribers
            event.hard_subscribers = [ours, *others]


# A listener that returned anything would silence those after it.


def _on_completed(workflow: Workflow, task: Task | None = None) -> None:
    top = workflow.top_workflow
    if listeners := _listeners.get(top):
        for listener in list(listeners.values()):
            listener(top, task)


def _on_cancelled(workflow: Workflow, task: Task) -> None:
    """Cancelling a whole workflow shows only in its tasks."""
    if workflow.top_workflow.completed:
        _on_completed(workflow)


def _on_entering(workflow: Workflow, task: Task) -> None:
    """An application may add a called process's spec as late as this."""
    top = workflow.top_workflow
    if top in _listeners and (called := top.subprocess_specs.get(task.task_spec.spec)):
        _connect(called)
