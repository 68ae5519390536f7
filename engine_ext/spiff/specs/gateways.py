"""Gateways. A join counts arrivals by incoming flow, in one token per scope."""

from functools import cached_property

from SpiffWorkflow.bpmn.specs import defaults as spiff
from SpiffWorkflow.util.task import TaskState

from engine_ext.core.errors import InvalidInput
from engine_ext.core.model import Candidates, Flow, Wait
from engine_ext.spiff.specs.assignment import item_of
from engine_ext.spiff.specs.base import Node, Route
from engine_ext.spiff.tokens import Token, Variables


class ExclusiveGateway(Node, spiff.ExclusiveGateway):
    """Takes the first flow, in the file's order, whose condition holds."""

    @property
    def forks(self) -> bool:
        return False

    def choose(self, token: Token) -> list[Route]:
        holds = token.workflow.script_engine.holds
        for route in self.routes:
            if route is not self.default and (not route.condition or holds(token, route.condition)):
                return [route]
        return self.fall_back() if self.routes else []


class Choice(ExclusiveGateway):
    """An exclusive gateway without conditions: the caller picks the flow."""

    event_kind = "event"
    wait_kind = "choice"

    @cached_property
    def options(self) -> tuple[Flow, ...]:
        return tuple(route.flow for route in self.routes)

    @cached_property
    def _answers(self) -> list[dict[str, list[Route]]]:
        """Routes by flow id, flow name, target id and target name, in that order of precedence."""
        tables: list[dict[str, list[Route]]] = [{}, {}, {}, {}]
        for route in self.routes:
            flow = route.flow
            keys = flow.id, flow.name.casefold(), flow.target, route.target.element.name.casefold()
            for table, key in zip(tables, keys, strict=True):
                if key:
                    table.setdefault(key, []).append(route)
        return tables

    def begin(self, token: Token) -> bool:
        token._set_state(TaskState.WAITING)
        return False

    def wait(self, token: Token) -> Wait:
        lane = self.element.lane
        return Wait(
            token.id,
            "choice",
            self.element.id,
            options=self.options,
            inputs=token.inputs,
            candidates=Candidates(lane=lane) if lane else None,
            item=item_of(token) if token.parent.parent else None,
        )

    def receive(self, token: Token, variables: Variables, choice: str | None) -> None:
        token.internal_data["chosen"] = self._route_for(choice).flow.id
        super().receive(token, variables, choice)

    def _route_for(self, choice: str | None) -> Route:
        if choice is None and self.default:
            return self.default
        problem = "needs a choice" if choice is None else f"has no option {choice!r}"
        if isinstance(choice, str):
            label = " ".join(choice.split()).casefold()
            for table, key in zip(self._answers, (choice, label, choice, label), strict=True):
                if routes := table.get(key):
                    if all(route.target is routes[0].target for route in routes):
                        return routes[0]
                    problem = f"has several options called {choice!r}"
                    break
        options = ", ".join(
            f"{route.flow.name or route.target.element.name!r} ({route.flow.id})"
            for route in self.routes
        )
        raise InvalidInput(f"{self.element.name!r} {problem}. Choose one of: {options}.")

    def choose(self, token: Token) -> list[Route]:
        return self._answers[0][token.internal_data["chosen"]]


class Join(Node):
    """Its waiting token holds the arrivals; each time it fires, a new token goes on."""

    def arrive(self, scope: Token, flow: Flow) -> None:
        workflow = scope.workflow
        if len(self.incoming) == 1:
            workflow.spawn(self, scope)
            return
        token = workflow.joins.get((scope.id, self.name))
        if token is None or token.id not in workflow.tasks:
            token = Token(workflow, self, scope, TaskState.WAITING, workflow.issue())
            token.internal_data["arrived"] = {}
            self.restore(token)
        elif token.incident:
            token.incident = None
            token._set_state(TaskState.WAITING)
        arrived = token.internal_data["arrived"]
        arrived[flow.id] = arrived.get(flow.id, 0) + 1
        if len(arrived) == len(self.incoming):
            self.fire(token)

    def restore(self, token: Token) -> None:
        if "arrived" in token.internal_data:
            token.workflow.joins[token.parent.id, self.name] = token

    def begin(self, token: Token) -> bool:
        if "arrived" not in token.internal_data:
            return True
        token._set_state(TaskState.WAITING)  # after a retry
        return False

    def fire(self, token: Token) -> None:
        left = {flow: n - 1 for flow, n in token.internal_data["arrived"].items() if n > 1}
        token.internal_data["arrived"] = left
        token.workflow.spawn(self, token.parent)
        if not left:
            token.cancel()

    def review(self, token: Token) -> None:
        """Called while all tokens stand still."""
        if self.may_fire(token):
            self.fire(token)
            return
        for other in token.parent.held.values():
            if other.listening:
                continue
            if "arrived" not in other.internal_data or other.task_spec.may_fire(other):
                return
        arrived = token.internal_data["arrived"]
        missing = ", ".join(flow.source for flow in self.incoming if flow.id not in arrived)
        cause = f"The gateway waits for a token from {missing}, but none is left to come."
        token.workflow.fail(token, cause)

    def may_fire(self, token: Token) -> bool:
        return len(token.internal_data["arrived"]) == len(self.incoming)

    def bits(self, flows: dict[str, int]) -> int:
        return sum(1 << index for index, flow in enumerate(self.incoming) if flow.id in flows)

    @cached_property
    def reach(self) -> dict[str, int]:
        """By element: the incoming flows, as bits, that a token there can get to directly."""
        specs = self._wf_spec.task_specs
        reach: dict[str, int] = {}
        work = [(flow.source, 1 << index) for index, flow in enumerate(self.incoming)]
        while work:
            name, bits = work.pop()
            known = reach.get(name, 0)
            if name != self.name and bits & ~known:
                reach[name] = known | bits
                spec = specs[name]
                work += [(flow.source, bits) for flow in spec.incoming]
                if spec.on_boundary:
                    work.append((spec.element.attached_to, bits))
        return reach


class ParallelGateway(Join, spiff.ParallelGateway):
    pass


class InclusiveGateway(Join, spiff.InclusiveGateway):
    def may_fire(self, token: Token) -> bool:
        """BPMN's rule: wait for each token that can reach an empty input and no filled one."""
        filled = self.bits(token.internal_data["arrived"])
        for other in token.parent.held.values():
            bits = self.reach.get(other.task_spec.name, 0)
            if bits and not bits & filled:
                return False
        return True


class EventGateway(Node, spiff.EventBasedGateway):
    """Each following event listens with a token of its own; the first to fire takes over."""

    @property
    def forks(self) -> bool:
        return False

    def begin(self, token: Token) -> bool:
        token._set_state(TaskState.STARTED)
        for route in self.routes:
            token.workflow.listen(route.target, token)
        return False


def starved_join(scope: Token) -> tuple[Join, Flow] | None:
    """A parallel gateway that some tokens are heading for, with a flow by which none can come."""
    tokens = [token for token in scope.held.values() if not token.listening]
    for join in scope.task_spec.content.task_specs.values():
        if isinstance(join, ParallelGateway) and len(join.incoming) > 1:
            coming = 0
            for token in tokens:
                coming |= join.reach.get(token.task_spec.name, 0)
                if token.task_spec is join:
                    coming |= join.bits(token.internal_data.get("arrived", {}))
            missing = [flow for i, flow in enumerate(join.incoming) if not coming >> i & 1]
            if coming and missing:
                return join, missing[0]
    return None
