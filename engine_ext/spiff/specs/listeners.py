"""What a diagram runs beside an element, at a moment of its life.

Each listener is a token of its own, so it waits, fails and is retried like any other. The element's
token holds it and stands still meanwhile. Where the element cannot wait, as when it is cancelled,
the listener is detached: the enclosing process or subprocess holds it.
"""

from collections.abc import Callable
from typing import Any, Literal

from SpiffWorkflow.util.task import TaskState

from engine_ext.core.model import Wait
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.mappings import Assignments, Value
from engine_ext.spiff.specs.scopes import ENDING, ProcessSpec, Scope
from engine_ext.spiff.tokens import Failure, Token, Variables


class Listener(Node):
    is_listener = True
    following: "Listener | None" = None  # the next one of the same moment
    # Camunda 8 keeps a start listener's variables in the element, and lets an end listener's out.
    writes_to: Literal["element", "local", "outside"] = "element"

    def __init__(self, event: str) -> None:
        super().__init__(ProcessSpec(), "listener")  # it is on no path, and is named by its place
        self.event = event  # as the diagram names it

    def attach(self, token: Token) -> None:
        spawned = token.workflow.spawn(self, token)
        spawned.internal_data.update(of=token.id, assignee=token.task_spec.assignee_of(token))

    def detach(self, token: Token) -> None:
        spawned = self.run_in(token.parent)
        spawned.keep(token.data)
        spec = token.task_spec
        spawned.internal_data.update(
            of=token.id, assignee=spec.assignee_of(token), confined=spec.keeps_writes
        )
        _move_to_safety(spawned)

    def run_in(self, scope: Token) -> Token:
        spawned: Token = scope.workflow.spawn(self, scope)
        spawned.internal_data.update(detached=True, confined=False)
        return spawned

    def survives(self, token: Token) -> bool:
        """A detached listener tells of what has happened, so no interruption takes it back."""
        is_over = token._state & (TaskState.COMPLETED | TaskState.ERROR)
        if is_over or "detached" not in token.internal_data:
            return False
        _move_to_safety(token)
        return True

    def with_built_ins(self, token: Token, scopes: list[Variables]) -> list[Variables]:
        execution = self.execution_of(token) | {"eventName": self.event}
        task = {
            "id": execution["id"],
            "assignee": token.internal_data.get("assignee"),
            "eventName": self.event,
            "name": self.element.name,
            "taskDefinitionKey": self.element.id,
        }
        return [*scopes, {"execution": execution, "task": task}]

    def absorb(self, token: Token, variables: Variables) -> Variables:
        if "detached" in token.internal_data:
            local = variables.keys() if token.internal_data["confined"] else token.data.keys()
            outward = {name: value for name, value in variables.items() if name not in local}
            token.keep({name: variables[name] for name in variables.keys() - outward.keys()})
            return outward
        if self.writes_to == "element":
            return variables
        if self.writes_to == "local" or token.parent.data:
            token.parent.keep(variables)
        if self.writes_to == "outside":
            token.parent.pass_out(variables)
        return {}

    def _on_complete(self, token: Token) -> None:
        if not token.internal_data.get("confined"):
            self.record_writes(token)
        workflow, holder = token.workflow, token.parent
        if self.following:
            following = workflow.spawn(self.following, holder)
            workflow.queue.rotate()  # it is next, before those of the elements around
            following.internal_data = token.internal_data
            following.keep(
                {name: value for name, value in token.data.items() if name != "listener"}
            )
        elif "detached" in token.internal_data:
            holder.task_spec.pass_on(holder, token)
            return
        else:
            workflow.queue.append(holder)
        token.cancel()


def _move_to_safety(token: Token) -> None:
    """Into the nearest scope that goes on, along with the local variables of those that do not."""
    scope, memory = token.parent, token.internal_data
    while scope.state == TaskState.CANCELLED or not isinstance(scope.task_spec, Scope):
        token.keep(scope.data | token.data)
        memory["confined"] |= scope.task_spec.keeps_writes
        scope = scope.parent
    token.move_into(scope)


def cancel_case(root: Token) -> None:
    """Withdraws every token. Listeners for workers remain, but can no longer change the case."""
    workflow, process = root.workflow, root.task_spec
    workflow.deadlines = workflow.conditions = None
    for token in root.children:
        token.cancel()
    if "cancel" in process.listeners and ENDING not in root.internal_data:
        process.listeners["cancel"].run_in(root)
    root.internal_data = {ENDING: True}
    workflow.do_engine_steps()
    for token in root.children:
        token.internal_data["confined"] = True
    workflow.completed = not root.held


class InlineListener(Listener):
    """Runs in the step. Its `action` gives the variables to write."""

    def __init__(self, event: str, action: Callable[[Token], Variables]) -> None:
        super().__init__(event)
        self.action = action

    def _run_hook(self, token: Token) -> bool:
        token.write(token.storable(self.action(token)))
        return True


class TopicListener(Listener):
    """Waits for a handler or a worker, which learns the occasion from the variable `listener`."""

    wait_kind = "service"

    def __init__(self, event: str, topic: Value, fields: Assignments) -> None:
        super().__init__(event)
        self.topic, self.fields = topic, fields

    def begin(self, token: Token) -> bool:
        engine, memory = token.workflow.script_engine, token.internal_data
        topic = engine.demand(token, self.topic)
        if not (isinstance(topic, str) and topic):
            raise Failure(f"A listener's topic must be text, not {topic!r:.60}.")
        memory["topic"] = topic
        occasion: dict[str, Any] = engine.evaluate(token, self.fields)
        occasion |= {"event": self.event, "assignee": memory.get("assignee")}
        token.keep({"listener": occasion})
        return True

    def _run_hook(self, token: Token) -> None:
        """No result tells Spiff that the work has started elsewhere."""

    def wait(self, token: Token) -> Wait:
        element, topic = self.element, token.internal_data["topic"]
        name = f"{element.name} ({self.event} listener)"
        return Wait(
            token.id,
            "service",
            element.id,
            topic,
            inputs=token.inputs,
            name=name,
            listener=self.event,
        )

    def receive(self, token: Token, variables: Variables, choice: str | None) -> None:
        """A handler may well hand back all that it was given."""
        super().receive(token, {k: v for k, v in variables.items() if k != "listener"}, choice)
