"""Tasks that wait for a person or a worker, and tasks that the engine does itself."""

from collections.abc import Set
from typing import TYPE_CHECKING, Any

from SpiffWorkflow.bpmn.specs import defaults as spiff

from engine_ext.core.clock import from_micros, to_micros
from engine_ext.core.events import Kind
from engine_ext.core.model import Candidates, Wait
from engine_ext.spiff.specs.assignment import Assignment, evaluate, item_of
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.mappings import ListOf, Value
from engine_ext.spiff.tokens import Failure, Token, Variables

if TYPE_CHECKING:
    from engine_ext.spiff.decisions import Decision, DecisionResult

_PARTS = {
    "users": "candidate users",
    "groups": "candidate groups",
    "due": "due date",
    "priority": "priority",
    "name": "name",
}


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
    """Its settings are worked out when it opens, and kept in the token with their source text.

    One whose text differs, as after a migration, is worked out anew.
    """

    wait_kind = "user"
    assignment: Assignment | None = None

    @property
    def names_someone(self) -> bool:
        has_candidates = self.assignment and self.assignment.has_candidates
        return bool(has_candidates or self.addressee or self.addressee_expression)

    def begin(self, token: Token) -> bool:
        memory = token.internal_data
        if "appointed" in memory:  # by a listener
            memory["addressee"] = memory["appointed"]
        else:
            super().begin(token)
        if assignment := self.assignment:
            memory["opened"] = to_micros(token.workflow.host.now)
            self._find_candidates(token, assignment)
            for part in ("due", "priority", "name"):
                if problem := self._work_out(token, part):
                    note, data = f"The task's {_PARTS[part]} is unknown", {"cause": problem}
                    token.workflow.host.record("note", self.element, note, data, token.branch, None)
        if "assigned" in self.listeners and self.addressee_of(token):
            self.listeners["assigned"].detach(token)
        return True

    def assignee_of(self, token: Token) -> str | None:
        name: str | None = token.internal_data.get("holder", self.addressee_of(token))
        return name

    def reassign(self, token: Token, assignee: str | None) -> None:
        """For its listeners; who holds a task is otherwise the runtime's business."""
        if assignee != self.assignee_of(token):
            token.internal_data["holder"] = assignee
            if "reassigned" in self.listeners:
                self.listeners["reassigned"].detach(token)

    def receive(self, token: Token, variables: Variables, choice: str | None) -> None:
        if self.listeners and not self.assignee_of(token):
            token.internal_data["holder"] = token.workflow.host.by
        super().receive(token, variables, choice)

    def follow(self, token: Token, changed: Set[str]) -> None:
        """A duration still counts from when the task opened. One that fails leaves no due date."""
        if self.assignment and not self.assignment.due_reads.isdisjoint(changed):
            self._work_out(token, "due")

    def wait(self, token: Token) -> Wait:
        element, assignee = self.element, self.addressee_of(token)
        item = item_of(token) if token.parent.parent else None
        if not (self.assignment or assignee or element.lane):
            return Wait(token.id, "user", element.id, inputs=token.inputs, item=item)
        due, deadlines = self._recall(token, "due"), token.workflow.deadlines
        reads = self.assignment.due_reads if self.assignment and deadlines and not due else ()
        return Wait(
            token.id,
            "user",
            element.id,
            due=from_micros(due),
            assignee=assignee,
            inputs=token.inputs,
            candidates=self._candidates(token, assignee),
            priority=self._recall(token, "priority") or 0,
            name=self._recall(token, "name") or None,
            item=item,
            paused=bool(reads) and deadlines.will_go_on(reads),
        )

    def _find_candidates(self, token: Token, assignment: Assignment) -> None:
        """Fails where it finds none, rather than open the task to everybody."""
        for part in ("users", "groups"):
            if problem := self._work_out(token, part):
                raise Failure(f"The {_PARTS[part]} are unknown. {problem}")
        settings = [each for each in (assignment.users, assignment.groups) if each]
        found = self._recall(token, "users") or self._recall(token, "groups")
        if not (found or self.addressee_of(token)) and any(s.value != ListOf(()) for s in settings):
            sources = ", ".join(each.source for each in settings)
            raise Failure(f"The candidates {sources!r:.200} name nobody in this case.")

    def _candidates(self, token: Token, assignee: str | None) -> Candidates | None:
        if self.assignment and self.assignment.has_candidates:
            users, groups = (tuple(self._recall(token, p) or ()) for p in ("users", "groups"))
            return Candidates(users, groups, assignee=assignee)
        lane = self.element.lane
        return Candidates(lane=lane, assignee=assignee) if lane or assignee else None

    def _recall(self, token: Token, part: str) -> Any:
        if not (setting := getattr(self.assignment, part, None)):
            return None
        if token.internal_data.get(f"task {part}", [None])[0] != setting.source:
            self._work_out(token, part)
        return token.internal_data[f"task {part}"][1]

    def _work_out(self, token: Token, part: str) -> str | None:
        """Keeps the setting's value, or None. Returns what went wrong, if anything."""
        if not (setting := getattr(self.assignment, part, None)):
            return None
        memory, workflow = token.internal_data, token.workflow
        opened = from_micros(int(memory.setdefault("opened", to_micros(workflow.host.now))))
        opened = workflow.local(opened)
        kept = memory[f"task {part}"] = [setting.source, None]
        reads = self.assignment.due_reads if part == "due" and self.assignment else ()
        if workflow.deadlines and workflow.deadlines.stands_still(reads):
            return None
        try:
            kept[1] = workflow.script_engine.call(
                lambda variables, _: evaluate(part, setting, variables, opened, workflow.calendar),
                token,
            )
        except Failure as failure:
            return str(failure)
        return None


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
