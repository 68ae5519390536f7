"""Compensation: undoing the activities that have completed, the last one first.

A scope's token remembers what has completed in it. A throw takes that over, and runs one `Undo`
token for each completion, which holds the handler and the variables that the activity ended with.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from SpiffWorkflow.bpmn.specs import defaults as spiff
from SpiffWorkflow.util.task import TaskState

from engine_ext.core import values
from engine_ext.core.model import Element
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.calls import CallActivity, CallFrame
from engine_ext.spiff.specs.events import Throw, clear_scope
from engine_ext.spiff.specs.loops import Loop, MultiInstance
from engine_ext.spiff.specs.scopes import SNAPSHOT, EventSubprocess
from engine_ext.spiff.tokens import Failure, Token, Variables

MAX_REMEMBERED = 50_000  # completions in a case; each 1,000 characters of variables count as one

# In a token's memory, each as a list of completions with the earliest first.
COMPLETED = "completed"  # what can be undone within it
PENDING = "pending"  # what it has yet to undo
HANDLED = "handled"  # of an `Undo` token: its handler has begun


class Completion(NamedTuple):
    number: int  # from the tokens' series, so it gives the order
    activity: str
    variables: str  # its own, as text
    inner: list[Any]  # the completions within it


def completions(token: Token, key: str = COMPLETED) -> list[Completion]:
    return [Completion(*each) for each in token.internal_data.get(key, ())]


def undo_of(name: str) -> str:
    return f"{name} [undo]"


class Undo(Node):
    """Runs an activity's handler, and undoes what is pending. Its `owner` may also be a throw."""

    handler: Node | None = None
    boundary: Element | None = None  # the event that links the handler
    descends = True  # whether what completed inside the activity is undone too
    overlaps = False  # whether the next undoing begins while this one waits

    def __init__(self, owner: Node, specs: Mapping[str, Node]) -> None:
        super().__init__(owner._wf_spec, undo_of(owner.name))
        self.owner, self.element = owner, owner.element
        self._specs = specs

    def remember(self, token: Token) -> None:
        """Its activity has completed."""
        # Compensation stops at a called process.
        is_call = isinstance(self.owner, CallActivity | CallFrame)
        inner = [] if is_call else token.internal_data.get(COMPLETED, [])
        if self.handler or inner:
            done = Completion(token.workflow.issue(), self.owner.name, _snapshot(token), inner)
            _make_room(token.workflow, done)
            token.parent.internal_data.setdefault(COMPLETED, []).append(done)

    def start(self, parent: Token, pending: list[Completion]) -> Token:
        token: Token = parent.workflow.spawn(self, parent)
        token.internal_data[PENDING] = pending
        return token

    def begin(self, token: Token) -> bool:
        token._set_state(TaskState.STARTED)
        if self.handler and HANDLED not in token.internal_data:
            token.internal_data[HANDLED] = True
            self._await(token, self._start_handler(token, self.handler), self.overlaps)
        else:
            self.go_on(token)
        return False

    def _start_handler(self, token: Token, handler: Node) -> Token:
        if event := self.boundary:
            token.workflow.host.record("event", event, event.name, {}, token.branch, None)
        started: Token = token.workflow.spawn(handler, token)
        if isinstance(handler, EventSubprocess):
            start = handler.content.bpmn_start_events[0]
            Token(token.workflow, start, started, TaskState.FUTURE, token.workflow.issue())
        return started

    def go_on(self, token: Token) -> None:
        """Begins the next undoing, unless it waits for one. Ends after the last."""
        memory = token.internal_data
        if token._state != TaskState.STARTED or memory.get("awaited") in token.held:
            return
        if memory[PENDING]:
            number, activity, variables, inner = memory[PENDING].pop()
            undo = self._specs[undo_of(activity)]
            started = undo.start(token, inner if undo.descends else [])
            started.internal_data["number"] = number
            if not undo.descends:
                started.internal_data[COMPLETED] = inner
            if variables:
                started.data, started.data_text = values.loads(variables), variables
            self._await(token, started, undo.overlaps)
        elif not token.held:
            token.workflow.finish(token)

    def _await(self, token: Token, started: Token, overlaps: bool) -> None:
        if overlaps:
            token.workflow.postponed.append(token)  # until `started` has come to its waits
        else:
            token.internal_data["awaited"] = started.id

    def pass_on(self, token: Token, done: Token) -> None:
        done.cancel()
        token.workflow.postponed.append(token)

    def absorb(self, token: Token, variables: Variables) -> Variables:
        """What the handler writes to the activity's own variables does not reach the case's."""
        token.keep({name: value for name, value in variables.items() if name in token.data})
        return {name: value for name, value in variables.items() if name not in token.data}


def _make_room(workflow: Any, done: Completion) -> None:
    """Counts all only once for each loaded case, and again before it refuses."""
    if not workflow.remembered or workflow.remembered + _size(done) > MAX_REMEMBERED:
        kept = [each for token in workflow.tasks.values() for each in completions(token)]
        for each in kept:
            kept += (Completion(*inner) for inner in each.inner)
        workflow.remembered = sum(map(_size, kept))
    if workflow.remembered + _size(done) > MAX_REMEMBERED:
        raise Failure(
            f"The case remembers {MAX_REMEMBERED:,} completions that it may have to undo, which is "
            "the limit. Compensation forgets those within a call activity when that ends."
        )
    workflow.remembered += _size(done)


def _size(done: Completion) -> int:
    return 1 + len(done.variables) // 1000


def _snapshot(token: Token) -> str:
    """A subprocess's own variables, and the item or the round."""
    own, spec = values.loads(token.internal_data.get(SNAPSHOT, "{}")), token.task_spec
    if spec.item_rule:
        own |= {name: token.data[name] for name in spec.item_rule.private if name in token.data}
    elif isinstance(token.parent.task_spec, Loop):
        own = token.parent.data | own
    return token.to_text(own) if own else ""


def hand_back(token: Token) -> bool:
    """Before a token is withdrawn: what it has not undone can then be undone by another."""
    if left := _unfinished(token):
        token.parent.internal_data[COMPLETED] = sorted(completions(token.parent) + left)
    return bool(left)


def _unfinished(token: Token) -> list[Completion]:
    left = completions(token, PENDING)
    for child in token.held.values():
        if isinstance(undo := child.task_spec, Undo):
            number = child.internal_data.get("number")
            inner = _unfinished(child) + completions(child)
            if number is None:
                left += inner
            else:
                left.append(Completion(number, undo.owner.name, child.data_text, inner))
    return sorted(left)


class Compensate(Throw, spiff.IntermediateThrowEvent):
    """An intermediate or end event that has its scope, or one activity in it, undone."""

    runner: Undo
    activity: str | None = None
    waits = True  # until the handlers are done

    def begin(self, token: Token) -> bool:
        self._record_completion(token)  # the history has the cause before its effects
        pending = self._collect(token)
        if pending:
            self.runner.start(token if self.waits else token.parent, pending)
        if pending and self.waits:
            token._set_state(TaskState.STARTED)
            return False
        return True

    def _collect(self, token: Token) -> list[Completion]:
        taken = []
        for scope in _scopes_in_sight(token):
            found = completions(scope)
            taken += [each for each in found if self.activity in (None, each.activity)]
            if found:
                left = [each for each in found if self.activity not in (None, each.activity)]
                scope.internal_data[COMPLETED] = left
        return sorted(taken)

    def pass_on(self, token: Token, done: Token) -> None:
        done.cancel()
        token.workflow.finish(token)


def _scopes_in_sight(token: Token) -> Iterator[Token]:
    """An event subprocess also undoes what the scope around it has done."""
    yield (scope := token.parent)
    while isinstance(scope.task_spec, EventSubprocess):
        yield (scope := scope.parent)


class CancelEnd(Compensate):
    """Stops its transaction, undoes it, and then leaves it by its cancel boundary event."""

    def _collect(self, token: Token) -> list[Completion]:
        transaction = self._transaction_of(token)
        taken, inner = [], token
        if isinstance(transaction.parent.task_spec, MultiInstance):  # one item cancels them all
            transaction = transaction.parent
            taken = [each for item in transaction.children for each in _take(item)]
        while inner is not transaction:
            taken += _take(inner.parent)
            clear_scope(inner.parent, but=inner)
            inner = inner.parent
        return sorted(taken)

    def _transaction_of(self, token: Token) -> Token:
        while token.task_spec.element.type != "transaction":
            token = token.parent
        return token

    def _on_complete_hook(self, token: Token) -> None:
        super()._on_complete_hook(token)
        holder = self._transaction_of(token)
        if isinstance(holder.parent.task_spec, Loop):
            holder = holder.parent
        for listener in holder.children:
            if listener.task_spec.on_boundary and listener.task_spec.cancels_transaction:
                listener.task_spec.receive(listener, {}, None)


def _take(scope: Token) -> list[Completion]:
    """Each with the scope's variables, as its handler will run outside the scope."""
    for token in scope.children:
        if hand_back(token):
            token.cancel()
    taken = completions(scope)
    scope.internal_data.pop(COMPLETED, None)
    if not scope.data:
        return taken
    return [
        each._replace(variables=scope.to_text(scope.data | values.loads(each.variables or "{}")))
        for each in taken
    ]
