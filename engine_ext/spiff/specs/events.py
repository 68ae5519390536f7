"""Events that catch and events that throw."""

from collections.abc import Set
from datetime import UTC, date, datetime, timedelta
from typing import Any

from SpiffWorkflow.bpmn.specs import defaults as spiff
from SpiffWorkflow.bpmn.specs.event_definitions.item_aware_event import (
    ErrorEventDefinition,
    SignalEventDefinition,
)
from SpiffWorkflow.bpmn.specs.event_definitions.message import MessageEventDefinition
from SpiffWorkflow.bpmn.specs.event_definitions.simple import (
    NoneEventDefinition,
    TerminateEventDefinition,
)
from SpiffWorkflow.bpmn.specs.event_definitions.timer import TimerEventDefinition
from SpiffWorkflow.bpmn.specs.mixins.events.event_types import CatchingEvent
from SpiffWorkflow.bpmn.util.event import BpmnEvent
from SpiffWorkflow.util.task import TaskState

from engine_ext.core.calendars import Calendar
from engine_ext.core.clock import from_micros, to_micros
from engine_ext.core.durations import Schedule
from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Kind
from engine_ext.core.expressions import Expression
from engine_ext.core.model import Wait, WaitKind
from engine_ext.core.terms import is_working_term, parse_term
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.correlation import Correlation
from engine_ext.spiff.specs.mappings import Value
from engine_ext.spiff.tokens import Failure, Token, Variables

SKIPPED_ROUNDS = "Missed rounds skipped"


class Timer(TimerEventDefinition):
    """Goes by the host's clock. Its `expression` is text, or something to evaluate."""

    def __init__(self, name: str, expression: str | Value) -> None:
        super().__init__(name, expression)
        self.reads = expression.names if isinstance(expression, Expression) else frozenset()
        self.source = expression.text if isinstance(expression, Expression) else expression
        if isinstance(expression, str):
            (parse_term if is_working_term(expression) else Schedule.parse)(expression)

    def update_task(self, token: Token) -> None:
        if "due" not in token.internal_data:
            self._set(token)
        token.workflow.new_timers.append(token)

    def follow(self, token: Token, changed: Set[str]) -> None:
        """As if the variables had had their new values when the timer was set."""
        if not self.reads.isdisjoint(changed):
            self.reset(token)

    def reset(self, token: Token) -> None:
        """Unless an owner has rescheduled it."""
        memory = token.internal_data
        if "rescheduled" not in memory:
            for key in ("due", "held", "cycle"):
                memory.pop(key, None)
            self.update_task(token)

    def _set(self, token: Token) -> None:
        memory, workflow, text = token.internal_data, token.workflow, self.expression
        since = workflow.host.now
        if not isinstance(text, str):
            set_at = memory.setdefault("set_at", to_micros(since))
            since = workflow.local(from_micros(set_at))
            if workflow.deadlines and workflow.deadlines.stands_still(self.reads):
                memory.update(due=None, held=True)
                return
            text = timer_text(workflow.script_engine.demand(token, text, since))
        try:
            schedule = read_schedule(text, since, token.workflow.calendar)
        except InvalidInput as error:
            raise Failure(str(error)) from None
        due = schedule.due(since, 0)
        # A spent cycle beside an activity holds nothing up; any other timer would, for ever.
        if due is None and not (token.task_spec.on_boundary or token.task_spec.opens):
            raise Failure(f"The timer {text!r} would never fire.")
        memory["due"] = to_micros(due)
        if schedule.repetitions != 1:
            memory["cycle"] = [text, to_micros(since), 0]

    @staticmethod
    def next_round(token: Token) -> dict[str, Any] | None:
        """What the token that waits for a cycle's next round has to remember.

        Rounds that were missed, as while no node ran, count as fired with this one.
        """
        if "cycle" not in token.internal_data:
            return None
        text, since, fired = token.internal_data["cycle"]
        start, host = from_micros(int(since)), token.workflow.host
        schedule = read_schedule(text, start, token.workflow.calendar)
        over = schedule.rounds_over(start, fired + 1, host.now)
        if skipped := over - fired - 1:
            data = {"skipped": skipped}
            host.record("note", token.task_spec.element, SKIPPED_ROUNDS, data, token.branch, None)
        due = schedule.due(start, over)
        return {"due": to_micros(due), "cycle": [text, since, over]} if due else None


def read_schedule(text: str, since: datetime, calendar: Calendar | None) -> Schedule:
    if is_working_term(text):
        return Schedule(first=parse_term(text).after(since, calendar or Calendar()))
    return Schedule.parse(text, calendar.tzinfo if calendar else UTC)


def timer_text(value: Any) -> str:
    if isinstance(value, timedelta):
        span = max(value, timedelta(0))
        return f"P{span.days}DT{span.seconds}.{span.microseconds:06}S"
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, str):
        return value
    raise Failure(f"A timer needs a date, a duration or ISO 8601 text, not {value!r:.60}.")


_WAIT_KINDS: dict[type, WaitKind] = {
    Timer: "timer",
    MessageEventDefinition: "message",
    SignalEventDefinition: "signal",
}


class Catch(Node):
    event_kind: Kind | None = "event"
    code_variable: str | None = None  # takes the code of a caught error or escalation
    correlation: Correlation | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.wait_kind = _WAIT_KINDS.get(type(self.event_definition))

    def begin(self, token: Token) -> bool:
        if self.correlation:
            token.internal_data["correlation"] = self.correlation.of_wait(token)
        return bool(CatchingEvent._update_hook(self, token))

    def catches(self, token: Token, event: BpmnEvent) -> bool:
        wanted = token.internal_data.get("correlation")
        fits = wanted is None or not event.correlations or wanted in event.correlations
        return fits and bool(super().catches(token, event))

    def restore(self, token: Token) -> None:
        if token.state == TaskState.WAITING:
            token.workflow.event_manager.add_task(token)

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
            name, correlation = self.event_definition.name, token.internal_data.get("correlation")
            return Wait(
                token.id,
                self.wait_kind,
                self.element.id,
                name,
                inputs=token.inputs,
                correlation=correlation,
            )
        return None

    def follow(self, token: Token, changed: Set[str]) -> None:
        if self.wait_kind == "timer" and token._state == TaskState.WAITING:
            self.event_definition.follow(token, changed)

    def catch(self, token: Token, event: BpmnEvent) -> None:
        self.receive(token, event.payload, None)
        if self.code_variable:
            token.write({self.code_variable: event.event_definition.code})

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
        if memory is not None:
            token.workflow.listen(self, token.parent, **memory)


class IntermediateCatch(Catch, spiff.IntermediateCatchEvent):
    pass


class ReceiveTask(Catch, spiff.ReceiveTask):
    event_kind = "task"


class Boundary(Catch, spiff.BoundaryEvent):
    on_boundary = True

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
        if token.listening:
            return super().begin(token)
        if self.wait_kind == "message" and token.parent.parent is None:
            message = dict(token.parent.data)  # it gave the case its first variables
            if self.correlation:
                self.correlation.remember(token, message)
            if self.result_variable and self.result_variable not in message:
                token.write(token.storable({self.result_variable: message}))
        return True

    def take_over(self, token: Token) -> None:
        assert self.opens
        scope = token.parent
        if self.interrupting:
            clear_scope(scope, but=token)
        else:
            self.listen_again(token)
        token.move_into(token.workflow.spawn(self.opens, scope))

    def _on_complete(self, token: Token) -> None:
        if not token.parent.incident:  # else its event subprocess calls again, once it can begin
            super()._on_complete(token)


def clear_scope(scope: Token, but: Token) -> None:
    """Cancels what runs in a process or subprocess; events on its boundary are not inside it."""
    for token in scope.children:
        if token is not but and not (token.listening and token.task_spec.on_boundary):
            token.cancel()


class Throw(Node):
    """Throws once its completion is recorded, so that the log has causes before effects."""

    event_kind: Kind | None = "event"
    payload: Value | None = None  # if there is none, its input mappings are sent
    correlation: Correlation | None = None

    def _on_complete_hook(self, token: Token) -> None:
        definition, workflow = self.event_definition, token.workflow
        if isinstance(definition, NoneEventDefinition):
            super()._on_complete_hook(token)
        elif isinstance(definition, TerminateEventDefinition):
            super()._on_complete_hook(token)
            clear_scope(token.parent, but=token)
        else:
            event = BpmnEvent(definition, self._payload(token), target=token)
            if isinstance(definition, ErrorEventDefinition) and not workflow.nearest_catcher(event):
                raise Failure(f"Nothing catches the error {definition.code or definition.name!r}.")
            if self.correlation:
                event.correlations = self.correlation.of_throw(token, event.payload)
            super()._on_complete_hook(token)
            workflow.catch(event)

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
