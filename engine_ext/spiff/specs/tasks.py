"""Tasks that wait for a person or a worker, and tasks that the engine does itself."""

from typing import TYPE_CHECKING, Any

from SpiffWorkflow.bpmn.specs import defaults as spiff

from engine_ext.core.events import Kind
from engine_ext.core.model import Wait
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.mappings import Value
from engine_ext.spiff.tokens import Failure, Token, Variables

if TYPE_CHECKING:
    from engine_ext.spiff.decisions import Decision, DecisionResult


class _Addressed(Node):
    """A task for somebody: an assignee, or the workers of a topic."""

    event_kind: Kind | None = "task"
    addressee: str | None = None
    addressee_expression: Value | None = None

    def begin(self, token: Token) -> bool:
        if self.addressee_expression:
            found = token.workflow.script_engine.demand(token, self.addressee_expression)
            if type(found) not in (str, int, type(None)):
                raise Failure(f"An assignee or a topic must be text, not {found!r:.60}.")
            token.internal_data["addressee"] = None if found is None else str(found)
        return True

    def addressee_of(self, token: Token) -> str | None:
        return token.internal_data.get("addressee") or self.addressee


class UserTask(_Addressed, spiff.UserTask):
    wait_kind = "user"

    def wait(self, token: Token) -> Wait:
        assignee = self.addressee_of(token)
        return Wait(token.id, "user", self.element.id, assignee=assignee, inputs=token.inputs)


class ServiceTask(_Addressed, spiff.ServiceTask):
    wait_kind = "service"

    def _run_hook(self, token: Token) -> None:
        """No result tells Spiff that the work has started elsewhere."""

    def wait(self, token: Token) -> Wait:
        topic = self.addressee_of(token) or self.element.id
        return Wait(token.id, "service", self.element.id, topic, inputs=token.inputs)


class ScriptTask(Node, spiff.ScriptTask):
    event_kind = "task"

    def _run_hook(self, token: Token) -> bool:
        token.write(token.storable(token.workflow.script_engine.call(self.script.run, token)))
        return True


class ExpressionTask(Node, spiff.ScriptTask):
    """A script that is one expression, whose value goes to the result variable."""

    event_kind = "task"

    def _run_hook(self, token: Token) -> bool:
        value = token.workflow.script_engine.evaluate(token, self.script)
        if self.result_variable:
            token.write(token.storable({self.result_variable: value}))
        return True


class RuleTask(Node):
    event_kind = "decision"
    decision: "Decision"
    result_shape: str | None = None  # Camunda 7's mapDecisionResult

    def _run_hook(self, token: Token) -> bool:
        outcome = token.workflow.script_engine.call(self.decision.decide, token)
        written: Variables = outcome.variables
        if self.result_variable:
            written = {self.result_variable: self._shape(outcome)}
        for variables in (written, *(rule.outputs for rule in outcome.rules)):
            token.storable(variables)
        for rule in outcome.rules:
            token.workflow.host.record(
                "rule", self.element, rule.label, rule.outputs, token.branch, None
            )
        token.write(written)
        return True

    def _shape(self, outcome: "DecisionResult") -> Any:
        result, shape = outcome.result, self.result_shape
        if shape is None:
            return result
        if not outcome.rules and result in (None, []):
            rows = []
        elif isinstance(result, list):
            rows = [rule.outputs for rule in outcome.rules]
        else:
            rows = [outcome.variables]
        if shape == "resultList":
            return rows
        if shape != "collectEntries" and len(rows) > 1:
            raise Failure(f"The decision gave {len(rows)} results, but {shape} takes one.")
        if shape == "singleResult":
            return rows[0] if rows else None
        if any(len(row) > 1 for row in rows):
            raise Failure(f"The decision has several outputs, but {shape} takes one.")
        entries = [next(iter(row.values()), None) for row in rows]
        return entries if shape == "collectEntries" else next(iter(entries), None)
