"""Conditional events: which changes of variables concern them, and when they fire."""

import re
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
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
        is_reached = not self.writer or any(each.data is scope for each in _outward(self.writer))
        return "rewrite" if is_reached and now is self.value else None


class Condition(ConditionalEventDefinition):
    """BPMN fires it when it turns true. Camunda does at every change while it is true."""

    expression: Expression
    repeats = False
    variables: frozenset[str] | None = None  # whose changes count; None: every variable's
    kinds: frozenset[str] = frozenset({"create", "update"})

    def __init__(self, expression: Expression) -> None:
        super().__init__(expression, name=expression.text)
        self.reads = expression.names  # all that it may read
        if "[" in expression.text:  # a FEEL filter hides which of its names are variables
            self.reads |= set(re.findall(r"\w+", expression.text))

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
        # Events that read only the case's own variables all give the same answer. So that many
        # items do not each check all the others, one of them stands for its element at first.
        self.local_names: set[str] = set()
        self._shared_writes: list[Write] = []
        self._held_true: set[Node] = set()
        # Nor does a write concern the other items if each of them has that variable as its own.
        self._always_own: dict[Node, Set[str]] = {}
        self._by_item: dict[tuple[Node, int], dict[int, Token]] = {}

    def add(self, token: Token) -> None:
        self._waiting.setdefault(token.task_spec, {})[token.id] = token
        self.local_names.update(_viewer(token).inputs)
        item = next((each for each in _outward(token) if each.task_spec.item_rule), None)
        own = set(item.data if item else ())
        self._always_own[token.task_spec] = self._always_own.get(token.task_spec, own) & own
        if item:
            self._by_item.setdefault((token.task_spec, item.id), {})[token.id] = token
        if HELD_TRUE in token.internal_data:
            self._held_true.add(token.task_spec)
        if UNCHECKED in token.internal_data:
            self._unchecked[token.id] = token

    @property
    def has_news(self) -> bool:
        is_due = self._unchecked and not self._workflow.suspended
        return bool(self._writes or self._shared_writes or is_due)

    def note(self, writer: Token | None, variables: Variables) -> None:
        """Comes before they are written."""
        for spec, events in self._waiting.items():
            names = list(filter(spec.event_definition.watches, variables))
            if not names:
                continue
            if len(events) > 1 and self.local_names.isdisjoint(names):
                any_one, seen = next(reversed(events.values())), self._workflow.data
                self._shared_writes += _writes(any_one, writer, names, variables, seen)
            elif writer and self._always_own[spec] >= set(names):
                for around in _outward(writer):
                    self._note_for(
                        self._by_item.get((spec, around.id), {}), writer, names, variables
                    )
            else:
                self._note_for(events, writer, names, variables)

    def _note_for(
        self, events: dict[int, Token], writer: Token | None, names: list[str], new: Variables
    ) -> None:
        for event in list(events.values()):
            if self._is_waiting(event):
                self._writes += _writes(event, writer, names, new, _viewer(event).variables)
            else:
                del events[event.id]

    def check(self) -> None:
        """Fires those that hold, the outermost first, since it may interrupt the others."""
        workflow = self._workflow
        if not self.has_news:
            return
        writers = (write.writer for write in self._writes + self._shared_writes)
        if workflow.queue and any(map(_is_completing, writers)):
            return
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
        writes, shared = self._writes, self._shared_writes
        self._writes, self._shared_writes = [], []
        for write in shared:
            if not self._is_false_for_all(spec := write.event.task_spec):
                writes += (write._replace(event=each) for each in self._waiting[spec].values())
        for write in writes:
            event = write.event
            if self._is_waiting(event) and write.kind in event.task_spec.event_definition.kinds:
                event.internal_data[UNCHECKED] = True
                self._unchecked[event.id] = event

    def _is_false_for_all(self, spec: Node) -> bool:
        workflow, condition = self._workflow, spec.event_definition
        reads = condition.reads
        if spec in self._held_true or workflow.suspended or "execution" in reads:
            return False
        with suppress(ExpressionError):  # each event then reports it
            return self.local_names.isdisjoint(reads) and not condition.holds(
                workflow.data, workflow.host.now
            )
        return False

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


def _writes(
    event: Token, writer: Token | None, names: list[str], new: Variables, old: Mapping[str, Any]
) -> list[Write]:
    return [Write(event, writer, name, new[name], old.get(name, _UNSET)) for name in names]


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


def _outward(token: Token | None) -> Iterator[Token]:
    while token is not None:
        yield token
        token = token.parent


def _depth(token: Token) -> tuple[int, bool, int]:
    return len(list(_outward(token))), not token.task_spec.on_boundary, token.id
