"""Conditional events: which changes of variables concern them, and when they fire."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, NamedTuple

from SpiffWorkflow.bpmn.specs.event_definitions.conditional import ConditionalEventDefinition
from SpiffWorkflow.util.task import TaskState

from engine_ext.core.expressions import Expression, ExpressionError
from engine_ext.spiff.tokens import Failure, Token, Variables

# In a waiting token's memory.
UNCHECKED = "unchecked"  # it is new, or a change concerns it
HELD_TRUE = "true"  # it has fired, and its condition has not been false since

Kind = Literal["create", "update", "rewrite"]  # a rewrite leaves the value as it was


class Change(NamedTuple):
    writer: Token | None  # None: from outside the diagram
    name: str
    value: Any
    kind: Kind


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

    def is_concerned(self, viewer: Token, change: Change) -> bool:
        if change.kind not in self.kinds or change.name not in (self.variables or [change.name]):
            return False
        scope = next((each for each in viewer.scopes() if change.name in each), None)
        if scope is None or scope[change.name] is not change.value:
            return False
        return change.writer is None or _is_within(change.writer, scope)


class Watch:
    """A case's waiting conditional events. A case that has none has no watch."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._waiting: dict[int, Token] = {}
        self._unchecked: dict[int, Token] = {}
        self._changes: list[Change] = []

    def add(self, token: Token) -> None:
        self._waiting[token.id] = token
        if UNCHECKED in token.internal_data:
            self._unchecked[token.id] = token

    @property
    def has_news(self) -> bool:
        return bool(self._changes or (self._unchecked and not self._workflow.suspended))

    def note(self, writer: Token | None, variables: Variables) -> None:
        """Comes before they are written."""
        before = writer.variables if writer else self._workflow.data
        for name, value in variables.items():
            kind: Kind = "update" if name in before else "create"
            if name in before and type(before[name]) is type(value) and before[name] == value:
                kind = "rewrite"
            self._changes.append(Change(writer, name, value, kind))

    def check(self) -> None:
        """Fires those that hold, the outermost first, since it may interrupt the others."""
        workflow = self._workflow
        if not self.has_news or any(_is_completing(change.writer) for change in self._changes):
            return
        if self._changes:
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
        changes, self._changes = self._changes, []
        self._waiting = {n: token for n, token in self._waiting.items() if self._is_waiting(token)}
        for token in self._waiting.values():
            condition, viewer = token.task_spec.event_definition, _viewer(token)
            if any(condition.is_concerned(viewer, change) for change in changes):
                token.internal_data[UNCHECKED] = True
                self._unchecked[token.id] = token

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
    return bool(
        writer and writer._state == TaskState.COMPLETED and writer.id in writer.workflow.tasks
    )


def _is_within(token: Token | None, scope: Variables) -> bool:
    while token is not None and token.data is not scope:
        token = token.parent
    return token is not None


def _depth(token: Token) -> tuple[int, bool, int]:
    depth, outer = 0, token.parent
    while outer is not None:
        depth, outer = depth + 1, outer.parent
    return depth, not token.task_spec.on_boundary, token.id
