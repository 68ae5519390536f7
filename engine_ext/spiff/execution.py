"""One case on one definition. Every call runs on to the next waits."""

import heapq
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from datetime import datetime
from operator import attrgetter
from typing import Any, Self

from SpiffWorkflow.bpmn.specs.event_definitions.item_aware_event import ErrorEventDefinition
from SpiffWorkflow.bpmn.util.event import BpmnEvent
from SpiffWorkflow.util.task import TaskState

from engine_ext.core.clock import from_micros, to_micros
from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.core.expressions import ExpressionError
from engine_ext.core.model import Element, Wait
from engine_ext.spiff import migration, repair
from engine_ext.spiff import state as stored
from engine_ext.spiff.deadlines import DeadlineKeeper, release_unruled
from engine_ext.spiff.definition import Definition
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.events import BEGAN_CASE
from engine_ext.spiff.specs.listeners import cancel_case
from engine_ext.spiff.tokens import Failure, Token
from engine_ext.spiff.workflow import Host, Workflow

_by_token = attrgetter("token")


class Execution:
    """A failing element raises nothing: it becomes a wait of the kind "incident"."""

    __slots__ = ("_workflow", "definition")

    def __init__(self, definition: Definition, workflow: Workflow) -> None:
        self.definition = definition
        self._workflow = workflow

    @classmethod
    def start(
        cls, definition: Definition, variables: dict[str, Any], host: Host, start: str | None = None
    ) -> Self:
        """`start` is the id of the element whose trigger has come.

        By default it is the plain start event, else one whose condition holds, else the first.
        """
        spec = definition.spec
        entries = spec.entries
        if start is None and entries[0].starts_case and entries[0].wait_kind:
            start = next(iter(met_conditions(definition, variables, host.now)), None)
        if start is not None:
            entries = [event for event in spec.bpmn_start_events if event.name == start]
            if not entries:
                raise InvalidInput(f"{definition.process} has no start event {start!r}.")
            entries += [each for each in spec.entries if not _is_alternative(each)]
        workflow = Workflow(spec, variables, host)
        if workflow.deadlines:
            with _as_invalid_input():
                workflow.deadlines.begin()
        spec.start.open(workflow.task_tree, entries)
        for token in workflow.queue:
            if token.task_spec.name == start and token.task_spec.element.type != "startEvent":
                token.internal_data[BEGAN_CASE] = True
        workflow.do_engine_steps()
        return cls(definition, workflow)

    @classmethod
    def load(
        cls, definition: Definition, state: bytes, variables: dict[str, Any], host: Host
    ) -> Self:
        workflow = Workflow(definition.spec, variables, host)
        stored.restore(workflow, stored.read(state), definition.specs)
        return cls(definition, workflow)

    def dump(self) -> bytes:
        return stored.dump(self._workflow)

    @property
    def variables(self) -> dict[str, Any]:
        return self._workflow.data

    @property
    def ended(self) -> bool:
        return bool(self._workflow.completed)

    def waits(self) -> list[Wait]:
        """In the order of their tokens."""
        waits = []
        for token in self._workflow.tasks.values():
            spec = token.task_spec
            if incident := token.incident:
                number, cause, _ = incident
                waits.append(Wait(number, "incident", spec.element.id, cause, inputs=token.inputs))
            elif spec.listeners and token._state & (TaskState.FUTURE | TaskState.COMPLETED):
                continue  # it waits for a listener
            elif spec.wait_kind and (wait := spec.wait(token)):
                waits.append(wait)
        waits.sort(key=_by_token)
        return waits

    def complete(self, token: int, variables: Mapping[str, Any], choice: str | None = None) -> None:
        """Ends a wait for a person, a worker, a choice, a message or a signal."""
        found = self._waiting(token)
        self._workflow.renew_allowance()
        spec = found.task_spec
        if choice is not None and spec.wait_kind != "choice":
            raise InvalidInput(f"{spec.element.name!r} is not a choice.")
        try:
            spec.receive(found, dict(variables), choice)
        except Failure as failure:
            raise InvalidInput(str(failure)) from None
        found.ended_wait = token
        self._workflow.do_engine_steps()

    def cancel(self) -> None:
        """Runs the listeners that tell of it. It has ended unless some of those still wait."""
        self._workflow.renew_allowance()
        with _as_invalid_input():
            cancel_case(self._workflow.task_tree)

    def has_listeners(self, token: int) -> bool:
        found = self._workflow.tasks.get(token)
        return bool(found and found.task_spec.listeners)

    def reassign(self, token: int, assignee: str | None) -> None:
        """Tells a person's task, and so its listeners, who holds it now."""
        found = self._waiting(token)
        self._workflow.renew_allowance()
        found.task_spec.reassign(found, assignee)
        self._workflow.do_engine_steps()

    def throw_error(
        self, token: int, code: str, variables: Mapping[str, Any], message: str | None = None
    ) -> bool:
        """Fails a task with a business error. False, with nothing changed, if none catches it."""
        found = self._waiting(token)
        self._workflow.renew_allowance()
        error = ErrorEventDefinition(code, code, description=message)
        event = BpmnEvent(error, dict(variables), target=found)
        catcher = self._workflow.nearest_catcher(event)
        if catcher is None:
            return False
        with _as_invalid_input():
            catcher.task_spec.catch(catcher, event)
        catcher.ended_wait = token
        self._workflow.do_engine_steps()
        return True

    def fire_timers(self, until: datetime | None = None) -> None:
        """Fires all that are due, earliest first, each after the one before has run its course."""
        workflow = self._workflow
        workflow.renew_allowance()
        if deadlines := workflow.deadlines:  # an owner may have changed their rules meanwhile
            deadlines.update()
        now = to_micros(min(until or workflow.host.now, workflow.host.now))
        armed = workflow.event_manager.tasks
        workflow.new_timers = list(armed.values())
        due: list[tuple[int, int]] = []
        while not workflow.runaway:
            for token in workflow.new_timers:
                moment = token.internal_data.get("due")
                if moment is not None and moment <= now:
                    heapq.heappush(due, (moment, token.id))
            workflow.new_timers.clear()
            if not due:
                break
            moment, number = heapq.heappop(due)
            if (timer := armed.get(number)) and timer.internal_data["due"] == moment:  # not moved
                timer.ended_wait = timer.id
                timer.task_spec.receive(timer, {}, None)
                with deadlines.as_of(from_micros(moment)) if deadlines else nullcontext():
                    workflow.do_engine_steps()

    def retry(self, token: int, variables: Mapping[str, Any] | None = None) -> None:
        """Tries an incident's element again, with `variables` written in its own scope."""
        for found in self._workflow.tasks.values():
            if found.incident and found.incident.number == token:
                break
        else:
            raise Conflict(f"The case has no incident with the token {token}.")
        self._workflow.renew_allowance()
        with _as_invalid_input():
            found.write(dict(variables or {}))
        found.task_spec.record_writes(found)
        found._set_state(TaskState.COMPLETED if found.incident.done else TaskState.FUTURE)
        found.incident = None
        self._workflow.queue.append(found)
        self._workflow.do_engine_steps()

    def steer(self, variables: dict[str, Any]) -> None:
        """Sets variables for the whole case, its called processes included."""
        with _as_invalid_input():
            self._workflow.steer(variables)

    def edit(self, variables: dict[str, Any]) -> None:
        """Sets the case's own variables for an operator. Timers and due dates follow them."""
        workflow = self._workflow
        workflow.renew_allowance()
        if workflow.deadlines:
            with _as_invalid_input():
                workflow.deadlines.correct_starts(variables)
        if workflow.conditions:
            workflow.conditions.note(None, variables)
        workflow.data.update(variables)
        workflow.follow(variables.keys())
        workflow.do_engine_steps()

    def suspend_conditions(self) -> None:
        """Until `react`, changes of variables are only noted for the conditional events."""
        self._workflow.suspended = True

    def react(self, *, suspended: bool) -> None:
        """Fires the conditional events that `steer`, a deadline or a suspension has left."""
        workflow = self._workflow
        if workflow.conditions:
            workflow.suspended = suspended
            if workflow.conditions.has_news:
                workflow.renew_allowance()
                workflow.do_engine_steps()

    def writable(self, variables: dict[str, Any]) -> dict[str, Any]:
        """Those of them that are to be written. Raises InvalidInput if a deadline refuses one."""
        with _as_invalid_input():
            return self.deadlines.writable(variables) if self.deadlines else variables

    def check_answer(self, token: int, variables: dict[str, Any]) -> None:
        """Raises InvalidInput if a deadline would refuse what ends this wait."""
        name = self._workflow.tasks[token].task_spec.result_variable
        self.writable({name: variables} if name else variables)

    @property
    def deadlines(self) -> DeadlineKeeper | None:
        return self._workflow.deadlines

    def apply_clock_rules(self) -> None:
        """After an owner has changed them. What followed a deadline that is gone runs again."""
        workflow = self._workflow
        workflow.renew_allowance()
        if workflow.deadlines:
            with _as_invalid_input():
                workflow.deadlines.check_starts()
        workflow.follow(release_unruled(workflow))
        workflow.do_engine_steps()

    def reschedule(self, token: int, due: datetime) -> None:
        """The timer then follows no variable. A cycle's later rounds stay where they are."""
        memory = self._workflow.tasks[token].internal_data
        memory.pop("held", None)
        memory.update(due=to_micros(due), rescheduled=True)

    def destinations(self) -> list[Element]:
        return [spec.element for spec in repair.destinations(self.definition)]

    def send_to(self, element: str) -> None:
        """Withdraws the case from its path to or from the element, and goes on there."""
        self._workflow.renew_allowance()
        repair.send_to(self._workflow, self.definition, element)

    def migrate(self, target: Definition, mapping: Mapping[str, str]) -> "Execution":
        """The same case on another version; this one is left as it is. Raises Conflict."""
        moved = migration.migrate(self._workflow, self.definition, target, mapping)
        return Execution(target, moved)

    def _waiting(self, number: int) -> Token:
        token = self._workflow.tasks.get(number)
        if (
            token is None
            or token._state & TaskState.FINISHED_MASK
            or token.task_spec.wait_kind in (None, "timer", "condition")
        ):
            raise Conflict(f"The case has no open task, message or signal with the token {number}.")
        return token


def met_conditions(
    definition: Definition, variables: Mapping[str, Any], now: datetime
) -> list[str]:
    """The ids of its conditional start events that hold. Raises InvalidInput if one fails."""
    try:
        return [
            start.name
            for start in definition.spec.bpmn_start_events
            if start.wait_kind == "condition" and start.event_definition.holds(variables, now)
        ]
    except ExpressionError as error:
        raise InvalidInput(f"A start condition of {definition.process!r}: {error}") from None


def _is_alternative(entry: Node) -> bool:
    """Where there is no start event, the other elements without an incoming flow begin too."""
    return entry.starts_case or any(route.target.starts_case for route in entry.routes)


@contextmanager
def _as_invalid_input() -> Iterator[None]:
    """What the caller gave is refused, where an element's own failure would be an incident."""
    try:
        yield
    except Failure as failure:
        raise InvalidInput(str(failure)) from None
