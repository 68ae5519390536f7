"""Processes, and the elements that hold tokens of their own: subprocesses and calls."""

from typing import Any

from SpiffWorkflow.bpmn.specs import defaults as spiff
from SpiffWorkflow.bpmn.specs.bpmn_process_spec import BpmnProcessSpec
from SpiffWorkflow.util.task import TaskState

from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.tokens import Failure, Token, Variables

MAX_DEPTH = 100  # of subprocesses, calls and loops inside each other, while running
SNAPSHOT = "snapshot"  # a subprocess's own variables as it ended, for its compensation
ENDING = "ending"  # in the memory of a process whose end listeners have begun


class ProcessSpec(BpmnProcessSpec):
    """A process, or the inside of a subprocess."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.task_specs.clear()  # a diagram may use the ids Start and End itself
        self.start = Root(self, "")
        self.start.content = self
        self.entries: list[Node] = []  # where tokens begin, unless a start event is named
        self.handlers: list[Node] = []  # the start events of its event subprocesses
        self.compensator: Node | None = None  # its compensation event subprocess


class Scope(Node):
    content: ProcessSpec

    def begin(self, token: Token) -> bool:
        depth, outer = 0, token.parent
        while outer is not None:
            depth, outer = depth + 1, outer.parent
        if depth > MAX_DEPTH:
            raise Failure(f"Subprocesses and calls are nested more than {MAX_DEPTH} deep.")
        self.open(token, self.content.entries)
        return False

    def open(self, token: Token, entries: list[Node]) -> None:
        token._set_state(TaskState.STARTED)
        for handler in self.content.handlers:
            token.workflow.listen(handler, token)
        for entry in entries:
            token.workflow.spawn(entry, token)

    def pass_on(self, scope: Token, done: Token) -> None:
        """Moves a completed token along its flows, and closes the scope if it was the last."""
        spec = done.task_spec
        routes = spec.routes_told(done) if spec.listeners else spec.choose(done)
        scope.workflow._remove_task(done.id)
        for route in routes:
            route.target.arrive(scope, route.flow)
        if not routes and scope.workflow.conditions:  # as if an end event had followed
            scope.workflow.conditions.check()
            if scope.id not in scope.workflow.tasks:
                return
        if not routes and all(token.listening for token in scope.held.values()):
            for listener in scope.children:
                listener.cancel()
            ending = self.content.start.listeners.get("process")
            if ending and ENDING not in scope.internal_data:
                scope.internal_data[ENDING] = True
                ending.run_in(scope)
            else:
                self.close(scope)

    def close(self, scope: Token) -> None:
        scope.workflow.finish(scope)


class Root(Scope):
    """The case itself."""

    sealed = True

    def absorb(self, token: Token, variables: Variables) -> Variables:
        token.data.update(variables)
        return {}

    def close(self, scope: Token) -> None:
        scope.workflow.completed = True


class Subprocess(Scope, spiff.SubWorkflowTask):
    event_kind = "event"

    def close(self, scope: Token) -> None:
        if self.undo and scope.data:
            scope.internal_data[SNAPSHOT] = scope.data_text
        super().close(scope)


class EventSubprocess(Subprocess):
    def begin(self, token: Token) -> bool:
        """The start event that fired is inside already."""
        token.workflow.queue.extend(token.children)
        self.open(token, [])
        return False
