"""SpiffWorkflow's workflow, driven from a queue in place of walks through the task tree."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set
from datetime import datetime
from typing import Any, Literal, Protocol, TypeVar

from SpiffWorkflow.bpmn.specs.event_definitions.item_aware_event import (
    CodeEventDefinition,
    SignalEventDefinition,
)
from SpiffWorkflow.bpmn.util.event import BpmnEvent
from SpiffWorkflow.bpmn.workflow import BpmnWorkflow
from SpiffWorkflow.util.task import TaskState

from engine_ext.core.calendars import Calendar
from engine_ext.core.deadlines import ClockRules, Pause
from engine_ext.core.errors import EngineError
from engine_ext.core.events import Kind
from engine_ext.core.expressions import Expression, Script
from engine_ext.core.model import Element
from engine_ext.spiff.deadlines import DeadlineKeeper
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.conditions import Watch
from engine_ext.spiff.specs.mappings import Value
from engine_ext.spiff.tokens import Failure, Token, TokenIncident, Variables

MAX_STEPS = 100_000  # elements that one call may run
MAX_SECONDS = 10  # of processor time in one call
MAX_OUTPUT = 128 * 2**20  # characters of variables that one call may produce
MAX_TOKENS = 50_000
_UNCHECKED_STEPS = 50  # most calls end sooner

T = TypeVar("T")


class Host(Protocol):
    """What a running case needs from its surroundings."""

    now: datetime
    key: str | None  # the case's
    by: str | None  # who acts
    clocks: ClockRules | None  # its calendar and deadlines

    def record(
        self,
        kind: Kind,
        element: Element,
        activity: str,
        data: dict[str, Any],
        branch: str | None,
        token: int | None,
    ) -> None:
        """Takes each event in order. `token` is the wait that ended with it, if any."""

    def checkpoint(self, element: Element) -> Mapping[str, Any]:
        """A task is done and its token has not moved. Returns variables to set in the case."""

    @property
    def started_at(self) -> datetime: ...

    @property
    def case_id(self) -> int: ...

    def edited(self, action: str, variables: Variables) -> None:
        """Takes a change of variables that no element made."""

    def stays_at(self, elements: frozenset[str]) -> list[Pause]:
        """When the case has waited at these elements before this call, earliest first."""

    def lacks_trust(self) -> None:
        """A script needs full Python. Raising leaves the step to a node that has it."""

    def throw(
        self,
        kind: Literal["message", "signal"],
        name: str,
        data: dict[str, Any],
        correlations: list[str],
    ) -> None:
        """Passes a message or a signal on to other cases."""


class ScriptEngine:
    """Runs what was compiled at deployment, at the host's time. Errors become failures."""

    def call(self, function: Callable[[Mapping[str, Any], datetime], T], token: Token) -> T:
        token.workflow.check_time()
        try:
            return function(token.variables, token.workflow.host.now)
        except EngineError as error:
            if getattr(error, "needs_trust", False):
                token.workflow.host.lacks_trust()
            raise Failure(str(error)) from None

    def evaluate(self, token: Token, value: Value) -> Any:
        return self.call(value.evaluate, token)

    def demand(self, token: Token, value: Value, as_of: datetime | None = None) -> Any:
        """Like `evaluate`, but a variable that FEEL would silently read as null is a failure."""
        found = self.call(lambda variables, now: value.evaluate(variables, as_of or now), token)
        if found is None and isinstance(value, Expression):
            self.call(lambda variables, _: value.require(variables), token)
        return found

    def holds(self, token: Token, condition: Expression) -> bool:
        return self.call(condition.test, token)

    def execute(self, token: Token, script: Script) -> bool:
        token.export(token.storable(self.call(script.run, token)))
        return True


_SCRIPT_ENGINE = ScriptEngine()


class Workflow(BpmnWorkflow):
    """One case. Subprocesses are branches of its one tree, and `data` is its variables."""

    script_engine = _SCRIPT_ENGINE
    task_tree: Token
    tasks: dict[int, Token]
    # What one call has used of its allowance.
    steps = output = 0
    cpu_limit = 0.0
    runaway: str | None = None
    remembered = 0  # at least what it keeps for compensation, once that has been counted
    suspended = False  # conditional events then wait, whatever is written

    def __init__(self, spec: Any, variables: Variables, host: Host) -> None:
        super().__init__(spec, script_engine=_SCRIPT_ENGINE, deserializing=True)
        self.data = variables
        self.host = host
        self.issued = 0  # the highest token number so far
        self.queue: deque[Token] = deque()
        self.postponed: list[Token] = []  # each goes on when the queue is empty, the last first
        self.joins: dict[tuple[int, str], Token] = {}  # by scope and gateway
        self.conditions: Watch | None = None
        self.new_timers: list[Token] = []
        self.task_tree = Token(self, spec.start, None, TaskState.STARTED, 0)
        self.task_tree.data = variables
        self.deadlines = DeadlineKeeper(self, host.clocks) if host.clocks else None

    def renew_allowance(self) -> None:
        self.steps = 0
        self.output = 0
        self.cpu_limit = 0.0
        self.runaway = None

    @property
    def calendar(self) -> Calendar | None:
        return self.host.clocks.calendar if self.host.clocks else None

    def local(self, moment: datetime) -> datetime:
        """For an expression that is evaluated as of an earlier moment."""
        return self.host.clocks.calendar.local(moment) if self.host.clocks else moment

    def issue(self) -> int:
        self.issued += 1
        return self.issued

    def spawn(self, spec: Node, parent: Token) -> Token:
        """Puts a new token before an element."""
        token = Token(self, spec, parent, TaskState.FUTURE, self.issue())
        self.queue.append(token)
        return token

    def listen(self, spec: Node, parent: Token, **memory: Any) -> None:
        """Arms an event at once, so that it catches whatever its parent does next."""
        token = Token(self, spec, parent, TaskState.FUTURE, self.issue())
        token.listening = True
        token.internal_data = memory
        try:
            spec._update(token)
        except Failure as failure:
            self.fail(token, str(failure))

    def watch(self, token: Token) -> None:
        """Has a conditional event checked whenever variables change."""
        self.conditions = self.conditions or Watch(self)
        self.conditions.add(token)

    def finish(self, token: Token) -> None:
        """What the token waited for is over; it completes in its turn."""
        token._set_state(TaskState.COMPLETED)
        self.queue.append(token)

    def steer(self, variables: Variables) -> None:
        """Sets variables so that called processes and subprocesses with their own see them too."""
        if self.conditions:
            self.conditions.note(None, variables)
        self.data.update(variables)
        for token in self.tasks.values():
            spec = token.task_spec
            if token.held and token.parent is not None:
                given = spec.item_rule.given if spec.item_rule else ()
                hidden = variables.keys() if spec.sealed else variables.keys() & token.data.keys()
                token.keep({name: variables[name] for name in hidden if name not in given})

    def follow(self, changed: Set[str]) -> None:
        """Sets again the timers and due dates that were worked out from these variables."""
        for token in list(self.tasks.values()):
            if not token.has_state(TaskState.FINISHED_MASK | TaskState.FUTURE):
                try:
                    token.task_spec.follow(token, changed)
                except Failure as failure:
                    self.fail(token, str(failure))

    def fail(self, token: Token, cause: str) -> None:
        done = token.state == TaskState.COMPLETED
        if done:
            for child in token.children:
                child.cancel()
        self.event_manager.remove_task(token)
        token.incident = TokenIncident(self.issue(), cause, done)
        token._set_state(TaskState.ERROR)

    def _remove_task(self, task_id: int) -> None:
        token = self.tasks.pop(task_id)
        if token.held:
            for child in token.children:
                child.cancel()
        del token.parent.held[task_id]
        self.event_manager.tasks.pop(task_id, None)

    def do_engine_steps(self) -> None:
        """Runs until every token waits."""
        queue = self.queue
        if self.conditions:
            self.conditions.check()
        while queue or self._find_work():
            token = queue.popleft()
            if token.id not in self.tasks or token.incident:
                continue
            self.steps += 1
            try:
                if self.steps > _UNCHECKED_STEPS:
                    self._check_allowance()
                if token._state == TaskState.FUTURE:
                    if token.task_spec._update_hook(token):  # `_update` would only add prediction
                        token._ready()
                    if self.conditions:  # one on its boundary may hold already
                        self.conditions.check()
                    if token._state == TaskState.READY and not token.task_spec.manual:
                        token.run()
                elif token._state == TaskState.STARTED:
                    token.task_spec.go_on(token)
                else:
                    token.complete()
            except Failure as failure:
                self.fail(token, str(failure))
            if self.conditions:
                self.conditions.check()

    def _find_work(self) -> bool:
        """What is to be done only once all tokens stand still."""
        if self.postponed:
            self.queue.append(self.postponed.pop())
        elif not (self.joins and self._review_joins()):
            if self.deadlines:
                self.deadlines.update()
            if self.conditions:
                self.conditions.check()
        return bool(self.queue)

    def _check_allowance(self) -> None:
        if not self.runaway:
            if self.steps > MAX_STEPS:
                self.runaway = f"ran {MAX_STEPS:,} elements without waiting"
            elif len(self.tasks) > MAX_TOKENS:
                self.runaway = f"has more than {MAX_TOKENS:,} tokens"
            elif not self.steps % 16:
                self.check_time()
        if self.runaway:
            raise Failure(f"The case {self.runaway}. Look for an endless loop.")

    def check_time(self) -> None:
        """Also before each expression, since one alone may take seconds."""
        used = time.thread_time()
        self.cpu_limit = self.cpu_limit or used + MAX_SECONDS
        if used > self.cpu_limit:
            self.runaway = f"computed for {MAX_SECONDS} seconds without waiting"
            self._check_allowance()

    def count_output(self, size: int) -> None:
        self.output += size
        if self.output > MAX_OUTPUT:
            self.runaway = f"wrote {MAX_OUTPUT >> 20} MB of variables without waiting"
            self._check_allowance()

    def _review_joins(self) -> bool:
        """Lets the joins that depend on where other tokens are decide, now that all stand still."""
        for key, token in list(self.joins.items()):
            if token.id not in self.tasks:
                del self.joins[key]
            elif token.incident is None:
                token.task_spec.review(token)
        return bool(self.queue)

    def catch(self, event: BpmnEvent, within: Token | None = None) -> None:
        """Delivers a thrown event. Its `target` is the token that threw it.

        With `within`, it reaches only that run of a process, and no other case.
        """
        definition = event.event_definition
        if isinstance(definition, CodeEventDefinition):
            if catcher := self.nearest_catcher(event):
                catcher.task_spec.catch(catcher, event)
            return
        is_signal = isinstance(definition, SignalEventDefinition)
        for token in list(self.event_manager.tasks.values()):
            # An earlier catcher of the same signal may have cancelled this one.
            if (
                token.id in self.event_manager.tasks
                and token.task_spec.catches(token, event)
                and (within is None or token.process is within)
            ):
                token.ended_wait = token.id
                token.task_spec.catch(token, event)
                if not is_signal:
                    return
        kind: Literal["message", "signal"] = "signal" if is_signal else "message"
        if within is None:
            self.host.throw(kind, definition.name, event.payload, list(event.correlations))

    def nearest_catcher(self, event: BpmnEvent) -> Token | None:
        """For an error or an escalation: the closest fit in the innermost scope that has one."""
        thrown = event.event_definition

        def looseness(token: Token) -> tuple[bool, bool]:
            caught = token.task_spec.event_definition
            return caught.code is None, caught.name != thrown.name

        for listeners in self._listeners_around(event.target):
            if fits := [token for token in listeners if token.task_spec.catches(token, event)]:
                return min(fits, key=looseness)
        return None

    def _listeners_around(self, token: Token) -> Iterator[list[Token]]:
        handler = None  # an event subprocess does not catch what it throws itself
        while token is not None:
            armed = [t for t in token.held.values() if t.listening and t.incident is None]
            yield [t for t in armed if t.task_spec.opens not in (None, handler)]
            yield [t for t in armed if t.task_spec.on_boundary]
            handler, token = token.task_spec, token.parent
