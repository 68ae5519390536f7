"""Conditional events: which changes of variables concern them, and when they fire."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, NamedTuple

from SpiffWorkflow.bpmn.specs.event_definitions.conditional import ConditionalEventDefinition
from SpiffWorkflow.util.task import TaskState

from engine_ext.core.expressions import Expression, ExpressionError
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.tokens import Failure, Token, Variables

# In a waiting token's memory.
UNCHECKED = "unchecked"  # it is new, or a change concerns it
HELD_TRUE = "true"  # it has fired, and its condition has not been false since

_UNSET = object()


class Write(NamedTuple):
    """Of a variable that a waiting event watches."""

    event: Token
    writer: Token | None  # None: from outside the diagram
    name: str
    value: Any
    before: Any  # as the event saw it

    @property
    def kind(self) -> Literal["create", "update", "rewrite"] | None:
        """To the event, once it is written. A rewrite keeps the value. None: it is out of sight."""
        scope = next((each for each in _viewer(self.event).scopes() if self.name in each), None)
        if scope is None:
            return None
        if self.before is _UNSET:
            return "create"
        now = scope[self.name]
        if type(now) is not type(self.before) or now != self.before:
            return "update"
        is_reached = now is self.value and (not self.writer or _is_within(self.writer, scope))
        return "rewrite" if is_reached else None


class Condition(ConditionalEventDefinition):
    """BPMN fires it when it turns true. Camunda does at every change while it is true."""

    expression: Expression
    repeats = False
    variables: frozenset[str] | None = None  # whose changes count; None: every variable's
    kinds: frozenset[str] = frozenset({"create", "update"})

    def __init__(self, expression: Expression) -> None:
        super().__init__(expression, name=expression.text)

    def has_fired(self, token: Token) -> bool:
        return False

    def update_task(self, token: Token) -> None:
        if HELD_TRUE not in token.internal_data:
            token.internal_data[UNCHECKED] = True
        token.workflow.watch(token)

    def holds(self, variables: Mapping[str, Any], now: datetime) -> bool:
        """It is false as long as it fails for want of a variable."""
        try:
            if self.expression.language == "feel":
                return self.expression.evaluate(variables, now) is True
            return self.expression.test(variables, now)
        except ExpressionError as error:
            if error.needs_trust or all(
                variables.get(n) is not None for n in self.expression.names
            ):
                raise
            return False

    def watches(self, name: str) -> bool:
        if self.variables is not None:
            return name in self.variables
        return self.repeats or name in self.expression.text


class Watch:
    """A case's waiting conditional events. A case that has none has no watch."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._waiting: dict[Node, dict[int, Token]] = {}  # a loop's items share one element
        self._unchecked: dict[int, Token] = {}
        self._writes: list[Write] = []

    def add(self, token: Token) -> None:
        self._waiting.setdefault(token.task_spec, {})[token.id] = token
        if UNCHECKED in token.internal_data:
            self._unchecked[token.id] = token

    @property
    def has_news(self) -> bool:
        return bool(self._writes or (self._unchecked and not self._workflow.suspended))

    def note(self, writer: Token | None, variables: Variables) -> None:
        """Comes before they are written."""
        for spec, events in self._waiting.items():
            names = list(filter(spec.event_definition.watches, variables))
            for event in list(events.values()) if names else ():
                if not self._is_waiting(event):
                    del events[event.id]
                    continue
                seen = _viewer(event).variables
                self._writes += [
                    Write(event, writer, name, variables[name], seen.get(name, _UNSET))
                    for name in names
                ]

    def check(self) -> None:
        """Fires those that hold, the outermost first, since it may interrupt the others."""
        workflow = self._workflow
        if not self.has_news:
            return
        if workflow.queue and any(_is_completing(write.writer) for write in self._writes):
            return
        if self._writes:
            self._mark_concerned()
        if workflow.suspended:
            return
        unchecked, self._unchecked = self._unchecked, {}
        for token in sorted(unchecked.values(), key=_depth):
            if self._is_waiting(token):
                try:
                    self._check(token)
                except Failure as failure:
                    workflow.fail(token, str(failure))

    def _mark_concerned(self) -> None:
        writes, self._writes = self._writes, []
        for write in writes:
            event = write.event
            if self._is_waiting(event) and write.kind in event.task_spec.event_definition.kinds:
                event.internal_data[UNCHECKED] = True
                self._unchecked[event.id] = event

    def _is_waiting(self, token: Token) -> bool:
        """An activity that has completed is past interrupting."""
        is_armed = token.id in self._workflow.event_manager.tasks
        return is_armed and token.parent._state != TaskState.COMPLETED

    def _check(self, token: Token) -> None:
        condition, memory = token.task_spec.event_definition, token.internal_data
        del memory[UNCHECKED]
        if not self._workflow.script_engine.call(condition.holds, _viewer(token)):
            memory.pop(HELD_TRUE, None)
        elif condition.repeats or HELD_TRUE not in memory:
            token.ended_wait = token.id
            token.task_spec.receive(token, {}, None)


def _viewer(token: Token) -> Token:
    """A boundary event reads its activity's own variables, but not those of a called process."""
    holder: Token = token.parent
    is_inside = token.task_spec.on_boundary and holder.task_spec.element.type != "callActivity"
    return holder if is_inside else token


def _is_completing(writer: Token | None) -> bool:
    """Its completion is recorded before anything reacts to what it wrote."""
    if writer is None or "recorded" in writer.internal_data:
        return False
    return bool(writer._state == TaskState.COMPLETED and writer.id in writer.workflow.tasks)


def _is_within(token: Token | None, scope: Variables) -> bool:
    while token is not None and token.data is not scope:
        token = token.parent
    return token is not None


def _depth(token: Token) -> tuple[int, bool, int]:
    depth, outer = 0, token.parent
    while outer is not None:
        depth, outer = depth + 1, outer.parent
    return depth, not token.task_spec.on_boundary, token.id
