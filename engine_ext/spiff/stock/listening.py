"""Hears SpiffWorkflow's events, which belong to specs that many workflows may share.

Each spec gets the same few functions once. They look up who listens to the workflow at hand, so a
spec holds on to no workflow and no engine, and other workflows pass through untouched.
"""

import threading
from typing import Any
from weakref import WeakKeyDictionary

from SpiffWorkflow.bpmn import BpmnWorkflow

from engine_ext.core.errors import InvalidInput
from engine_ext.spiff.stock.logbook import Logbook, is_news
from engine_ext.spiff.stock.roles import CONTAINERS, LOOP, TAGS, Spec, Task, Workflow

_listeners: WeakKeyDictionary[Workflow, dict[object, Any]] = WeakKeyDictionary()
_connecting = threading.Lock()


def check_workflow(workflow: object) -> None:
    if not isinstance(workflow, BpmnWorkflow):
        raise InvalidInput(
            f"Attach the BpmnWorkflow of a whole case, not a {type(workflow).__name__}."
        )


def listeners_of(workflow: Workflow) -> dict[object, Any]:
    """Its listeners by their owners, to add to.

    Each is called with a `Logbook` when there is news. It must not raise, or keep the workflow.
    """
    fresh: dict[object, Any] = {}
    if (listeners := _listeners.setdefault(workflow, fresh)) is fresh:
        if not workflow.completed_event.is_connected(_on_completed):  # as it is in a copy
            workflow.completed_event.connect(_on_completed)
        _connect(workflow.spec)
        for subprocess in workflow.subprocesses.values():
            _connect(subprocess.spec)
    return listeners


def _connect(process: Spec) -> None:
    """Most applications load the specs anew for each step, and `Event.connect` is slow."""
    completed: tuple[object, ...] = (_on_completed, (), {})
    cancelled: tuple[object, ...] = (_on_cancelled, (), {})
    with _connecting:
        if process.start.completed_event.is_connected(_on_completed):
            return
        loops = []
        for spec in process.task_specs.values():
            event = spec.completed_event
            event.hard_subscribers = [*(event.hard_subscribers or ()), completed]
            event = spec.cancelled_event
            event.hard_subscribers = [*(event.hard_subscribers or ()), cancelled]
            if (tag := TAGS[type(spec)]) in CONTAINERS:
                spec.update_event.connect(_on_entering)
            elif tag == LOOP:
                loops.append(spec)
        for loop in loops:
            # Before the loop's own listener, which tests whether to go on.
            event = process.task_specs[loop.task_spec].completed_event
            event.hard_subscribers = [completed, *event.hard_subscribers[:-1]]


# A listener that returned anything would silence those after it.


def _on_completed(workflow: Workflow, task: Task | None = None) -> None:
    top = workflow.top_workflow
    if (listeners := _listeners.get(top)) and (task is None or is_news(task)):
        for listener in list(listeners.values()):
            listener(Logbook(top, task))


def _on_cancelled(workflow: Workflow, task: Task) -> None:
    """Cancelling a whole workflow shows only in its tasks."""
    if workflow.top_workflow.completed:
        _on_completed(workflow)


def _on_entering(workflow: Workflow, task: Task) -> None:
    """An application may add a called process's spec as late as this."""
    top = workflow.top_workflow
    if top in _listeners and (called := top.subprocess_specs.get(task.task_spec.spec)):
        _connect(called)
