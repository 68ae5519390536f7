"""Events that catch and events that throw."""

from collections.abc import Set
from copy import copy
from typing import Any, Literal

from SpiffWorkflow.bpmn.specs import defaults as spiff
from SpiffWorkflow.bpmn.specs.event_definitions.item_aware_event import (
    CodeEventDefinition,
    ErrorEventDefinition,
    SignalEventDefinition,
)
from SpiffWorkflow.bpmn.specs.event_definitions.message import MessageEventDefinition
from SpiffWorkflow.bpmn.specs.event_definitions.simple import (
    CancelEventDefinition,
    NoneEventDefinition,
    TerminateEventDefinition,
)
from SpiffWorkflow.bpmn.specs.mixins.events.event_types import CatchingEvent
from SpiffWorkflow.bpmn.util.event import BpmnEvent
from SpiffWorkflow.util.task import TaskState

from engine_ext.core.clock import from_micros
from engine_ext.core.events import Kind
from engine_ext.core.model import Wait, WaitKind
from engine_ext.core.text import MAX_NAME
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.calls import hand_back_on_the_way
from engine_ext.spiff.specs.conditions import HELD_TRUE, Condition
from engine_ext.spiff.specs.correlation import Correlation, as_key
from engine_ext.spiff.specs.mappings import Value
from engine_ext.spiff.specs.timers import Timer
from engine_ext.spiff.tokens import Failure, Token, Variables

BEGAN_CASE = "event_fired"  # in a token's memory, where SpiffWorkflow looks for it
OWN_CASE = "this case"  # the correlation of a wait for a signal that no broadcast reaches

_WAIT_KINDS: dict[type, WaitKind] = {
    Timer: "timer",
    MessageEventDefinition: "message",
    SignalEventDefinition: "signal",
    Condition: "condition",
}


class Event(Node):
    event_kind: Kind | None = "event"
    correlation: Correlation | None = None
    naming: Value | None = None  # works out a message's or signal's name, or a thrown code
    stays_in_process = False  # of a signal

    def work_out_name(self, token: Token, naming: Value) -> str:
        found = token.workflow.script_engine.demand(token, naming)
        if (name := as_key(found)) is None:
            raise Failure(
                f"A name or code must be text of 1 to {MAX_NAME} characters, not {found!r:.60}."
            )
        return name


class Catch(Event):
    code_variable: str | None = None  # takes the code of a caught error or escalation
    message_variable: str | None = None  # takes a caught error's message

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.wait_kind = _WAIT_KINDS.get(type(self.event_definition))

    def begin(self, token: Token) -> bool:
        if BEGAN_CASE in token.internal_data:
            return self.take_first_message(token)
        if self.naming:
            token.internal_data["name"] = self.work_out_name(token, self.naming)
        if self.correlation:
            token.internal_data["correlation"] = self.correlation.of_wait(token)
        return bool(CatchingEvent._update_hook(self, token))

    def take_first_message(self, token: Token) -> bool:
        """It gave the case its first variables."""
        if self.wait_kind == "message" and token.parent.parent is None:
            message = dict(token.parent.data)
            if self.correlation:
                self.correlation.remember(token, message)
            if self.result_variable and self.result_variable not in message:
                token.write(token.storable({self.result_variable: message}))
        return True

    def awaited(self, token: Token) -> str:
        """The name of its message or signal, or its condition."""
        return str(token.internal_data.get("name", self.event_definition.name))

    def catches(self, token: Token, event: BpmnEvent) -> bool:
        wanted = token.internal_data.get("correlation")
        fits = wanted is None or not event.correlations or wanted in event.correlations
        if self.naming:
            thrown = event.event_definition
            is_alike = type(thrown) is type(self.event_definition)
            return fits and is_alike and thrown.name == self.awaited(token)
        return fits and bool(super().catches(token, event))

    def restore(self, token: Token) -> None:
        if token.state == TaskState.WAITING:
            token.workflow.event_manager.add_task(token)
            if self.wait_kind == "condition":
                token.workflow.watch(token)

    def wait(self, token: Token) -> Wait | None:
        if token._state != TaskState.WAITING:
            return None
        if self.wait_kind == "timer":
            due = from_micros(token.internal_data["due"])
            held = "held" in token.internal_data
            return (
                Wait(token.id, "timer", self.element.id, due=due, paused=held)
                if due or held
                else None
            )
        if self.wait_kind:
            correlation = token.internal_data.get("correlation")
            return Wait(
                token.id,
                self.wait_kind,
                self.element.id,
                self.awaited(token),
                inputs=token.inputs,
                correlation=OWN_CASE if self.stays_in_process else correlation,
            )
        return None

    def follow(self, token: Token, changed: Set[str]) -> None:
        if self.wait_kind == "timer" and token._state == TaskState.WAITING:
            self.event_definition.follow(token, changed)

    def catch(self, token: Token, event: BpmnEvent) -> None:
        if isinstance(event.event_definition, CodeEventDefinition):
            hand_back_on_the_way(event, token)
        self.receive(token, event.payload, None)
        if self.code_variable:
            token.write({self.code_variable: event.event_definition.code})
        if self.message_variable and self.message_variable not in event.payload:
            token.write({self.message_variable: event.event_definition.description})

    def receive(self, token: Token, variables: Variables, choice: str | None) -> None:
        token.workflow.event_manager.remove_task(token)
        if token.listening:
            token.listening = False
            self.take_over(token)
        if self.correlation:
            self.correlation.remember(token, variables)
        super().receive(token, variables, choice)

    def take_over(self, token: Token) -> None:
        """Moves a listener that has fired onto its path. Here: from an event-based gateway."""
        gateway = token.parent
        token.move_into(gateway.parent)
        gateway.cancel()

    def listen_again(self, token: Token) -> None:
        memory = Timer.next_round(token) if self.wait_kind == "timer" else {}
        if self.wait_kind == "condition":
            memory = {HELD_TRUE: True}
        if memory is not None:
            token.workflow.listen(self, token.parent, **memory)


class IntermediateCatch(Catch, spiff.IntermediateCatchEvent):
    pass


class ReceiveTask(Catch, spiff.ReceiveTask):
    event_kind = "task"


class Boundary(Catch, spiff.BoundaryEvent):
    on_boundary = True

    @property
    def cancels_transaction(self) -> bool:
        return isinstance(self.event_definition, CancelEventDefinition)

    def take_over(self, token: Token) -> None:
        activity = token.parent
        if not self.cancel_activity:
            self.listen_again(token)
        token.move_into(activity.parent)
        if self.cancel_activity:
            activity.cancel()


class Start(Catch, spiff.StartEvent):
    interrupting = True  # matters in an event subprocess

    @property
    def starts_case(self) -> bool:  # type: ignore[override]
        return not self.opens

    def begin(self, token: Token) -> bool:
        return super().begin(token) if token.listening else self.take_first_message(token)

    def take_over(self, token: Token) -> None:
        assert self.opens
        scope = token.parent
        if self.interrupting:
            clear_scope(scope, but=token)
        else:
            self.listen_again(token)
        token.move_into(token.workflow.spawn(self.opens, scope))

    def _on_complete(self, token: Token) -> None:
        if token.parent._state == TaskState.STARTED:  # else its event subprocess calls again
            super()._on_complete(token)


def clear_scope(scope: Token, but: Token) -> None:
    """Cancels what runs in a process or subprocess; events on its boundary are not inside it."""
    for token in scope.children:
        if token is not but and not (token.listening and token.task_spec.on_boundary):
            token.cancel()


class Throw(Event):
    """Throws once its completion is recorded, so that the log has causes before effects."""

    payload: Value | None = None  # if there is none, its input mappings are sent
    error_message: Value | None = None
    terminates: Literal["scope", "items", "case"] = "scope"

    def _on_complete_hook(self, token: Token) -> None:
        definition, workflow = self.event_definition, token.workflow
        if isinstance(definition, NoneEventDefinition):
            super()._on_complete_hook(token)
        elif isinstance(definition, TerminateEventDefinition):
            super()._on_complete_hook(token)
            self._terminate(token)
        else:
            definition = self._thrown(token)
            event = BpmnEvent(definition, self._payload(token), target=token)
            if isinstance(definition, ErrorEventDefinition) and not workflow.nearest_catcher(event):
                raise Failure(f"Nothing catches the error {definition.code or definition.name!r}.")
            if self.correlation:
                event.correlations = self.correlation.of_throw(token, event.payload)
            super()._on_complete_hook(token)
            workflow.catch(event, token.process if self.stays_in_process else None)

    def _thrown(self, token: Token) -> Any:
        definition = self.event_definition
        if self.naming or self.error_message:
            definition = copy(definition)
        if self.naming:
            part = "code" if isinstance(definition, CodeEventDefinition) else "name"
            setattr(definition, part, self.work_out_name(token, self.naming))
        if self.error_message:
            message = token.workflow.script_engine.evaluate(token, self.error_message)
            definition.description = None if message is None else str(message)
        return definition

    def _terminate(self, token: Token) -> None:
        """Its scope ends with it. Flowable can also end all of its items, or the whole case."""
        item, root = token, token.workflow.task_tree
        while item is not root and not item.task_spec.item_rule:
            item = item.parent
        if self.terminates == "case":
            token.move_into(root)
        if self.terminates == "items" and item is not root:
            for each in item.parent.children:
                each.cancel()
            token.workflow.finish(item.parent)
        else:
            clear_scope(token.parent, but=token)

    def _payload(self, token: Token) -> Variables:
        if self.payload is None:
            return dict(token.data)
        value = token.workflow.script_engine.evaluate(token, self.payload)
        return token.storable(value if isinstance(value, dict) else {"payload": value})


class IntermediateThrow(Throw, spiff.IntermediateThrowEvent):
    pass


class SendTask(Throw, spiff.SendTask):
    event_kind = "task"


class End(Throw, spiff.EndEvent):
    pass
