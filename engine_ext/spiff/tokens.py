"""SpiffWorkflow's task, reduced to what a live token needs.

The tree holds no history and no prediction. A token's parent is what contains it: the process,
a subprocess, a loop, or the activity or gateway on whose behalf it listens.
"""

from collections import ChainMap
from collections.abc import Mapping
from typing import Any, NamedTuple

from SpiffWorkflow.bpmn.specs.defaults import CallActivity
from SpiffWorkflow.bpmn.workflow import BpmnWorkflow
from SpiffWorkflow.specs.base import TaskSpec
from SpiffWorkflow.task import Task
from SpiffWorkflow.util.task import TaskState

from engine_ext.core import values
from engine_ext.core.errors import InvalidInput

Variables = dict[str, Any]

_OVER = TaskState.COMPLETED | TaskState.CANCELLED


class Failure(Exception):
    """An element cannot go on. Its token stays there, as an incident."""


class TokenIncident(NamedTuple):
    number: int  # from the tokens' own series, because an incident is a wait of its own
    cause: str
    done: bool  # whether the element's work is done, so that a retry only leaves it


class Token(Task):
    """`data` holds only the variables that are local to this token and to those inside it."""

    parent: Any = None  # a plain reference, in place of Spiff's look-up by id
    triggered = False
    thread_id = 0
    last_state_change = 0.0

    listening = False  # for an event, and so neither on a path nor keeping its scope alive
    incident: TokenIncident | None = None
    data_text = ""  # `data` as it is stored
    # These two last only until the token's event is recorded.
    written: Variables | None = None
    ended_wait: int | None = None

    def __init__(
        self,
        workflow: BpmnWorkflow,
        task_spec: TaskSpec,
        parent: "Token | None",
        state: int,
        number: int,
    ) -> None:
        # Task.__init__ would draw a UUID and read the wall clock.
        self.id = number
        self.workflow = workflow
        self.task_spec = task_spec
        self._state = state
        self.data: Variables = {}
        self.internal_data: dict[str, Any] = {}
        self.held: dict[int, Token] = {}
        workflow.tasks[number] = self
        if parent is not None:
            self.parent = parent
            parent.held[number] = self

    @property
    def children(self) -> list["Token"]:
        return list(self.held.values())

    def _set_state(self, value: int) -> None:
        self._state = value  # and no log record is prepared

    def _ready(self) -> None:
        if not self._state & _OVER:
            self._state = TaskState.READY  # the spec was tested at deployment, so not each time

    def complete(self) -> None:
        self._state = TaskState.COMPLETED
        self.task_spec._on_complete(self)

    def _inherit_data(self) -> None:
        """Variables are looked up in the enclosing scopes, never copied from them."""

    def cancel(self) -> None:
        if self.task_spec.is_listener and self.task_spec.survives(self):
            return
        state = self._state
        self._set_state(TaskState.CANCELLED)
        self.workflow._remove_task(self.id)
        if self.task_spec.listeners:
            self.task_spec.interrupted(self, state)

    def move_into(self, parent: "Token") -> None:
        del self.parent.held[self.id]
        self.parent = parent
        parent.held[self.id] = self

    def scopes(self) -> list[Variables]:
        """The variables that this token can read, innermost first."""
        found = [self.data] if self.data else []
        token = self.parent
        if self.listening and self.task_spec.on_boundary:
            token = token.parent
        while not token.task_spec.sealed:
            if token.data:
                found.append(token.data)
            token = token.parent
        found.append(token.data)
        return found

    @property
    def variables(self) -> Mapping[str, Any]:
        scopes = self.scopes()
        if self.task_spec.reads_built_ins:
            scopes = self.task_spec.with_built_ins(self, scopes)
        return scopes[0] if len(scopes) == 1 else ChainMap(*scopes)

    @property
    def inputs(self) -> Variables:
        """What it can read besides the case's own variables."""
        inputs: Variables = {}
        root = self.workflow.data
        for scope in reversed(self.scopes()):
            if scope is not root:
                inputs |= scope
        return inputs

    def to_text(self, variables: Mapping[str, Any]) -> str:
        try:
            text = values.dumps(variables)
        except InvalidInput as error:
            raise Failure(str(error)) from None
        self.workflow.count_output(len(text))
        return text

    def storable(self, variables: Variables) -> Variables:
        """Fails at the element that made a value, not later, when the case is stored."""
        self.to_text(variables)
        return variables

    def keep(self, variables: Mapping[str, Any]) -> None:
        """Sets local variables."""
        if variables:
            data = {**self.data, **variables}
            self.data_text = self.to_text(data)
            self.data = data
            if self.workflow.conditions:
                self.workflow.conditions.local_names.update(variables)

    def write(self, variables: Variables) -> None:
        """Sets each variable in the scope that it belongs to, and notes it for the event log."""
        if variables:
            self.pass_out(self.task_spec.absorb(self, self._note(variables)))

    def export(self, variables: Variables) -> None:
        """Like `write`, for results that the element itself may not hold back."""
        if variables:
            self.pass_out(self._note(variables))

    def _note(self, variables: Variables) -> Variables:
        if self.workflow.deadlines:
            variables = self.workflow.deadlines.writable(variables)
        if self.workflow.conditions:
            self.workflow.conditions.note(self, variables)
        self.written = self.written | variables if self.written else variables
        return variables

    def pass_out(self, variables: Variables) -> None:
        token = self
        while variables:
            if token.task_spec.item_rule:
                variables = token.task_spec.item_rule.absorb(token, variables)
            token = token.parent
            variables = token.task_spec.absorb(token, variables)

    @property
    def process(self) -> "Token":
        """The case's own token, or that of the call whose process it is in."""
        token = self.parent
        if self.listening and self.task_spec.on_boundary:
            token = token.parent
        while token.parent is not None and not isinstance(token.task_spec, CallActivity):
            token = token.parent
        found: Token = token
        return found

    @property
    def branch(self) -> str | None:
        """The parallel branches that it is on, outermost first, joined by slashes."""
        path = self.task_spec.branch
        token = self.parent
        while token.parent is not None:
            path = token.task_spec.branch + path
            token = token.parent
        return "/".join(path) or None
