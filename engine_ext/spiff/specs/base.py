"""The life of a token at any element: enter, work or wait, record, leave."""

from collections.abc import Mapping, Set
from types import MappingProxyType
from typing import Any, NamedTuple

from SpiffWorkflow.bpmn.specs.mixins import BpmnSpecMixin
from SpiffWorkflow.specs.base import TaskSpec
from SpiffWorkflow.util.task import TaskState

from engine_ext.core.events import Kind
from engine_ext.core.expressions import Expression, Script
from engine_ext.core.model import Element, Flow, Wait, WaitKind
from engine_ext.spiff.specs.items import ItemRule
from engine_ext.spiff.specs.mappings import Assignments
from engine_ext.spiff.specs.moments import (
    HEARD,
    ListenerChain,
    notify,
    notify_completion,
    notify_leaving,
)
from engine_ext.spiff.tokens import Failure, Token, Variables

SKIPPED = "Skipped by its expression"


class Route(NamedTuple):
    """A sequence flow, ready to be followed."""

    flow: Flow
    target: "Node"
    condition: Expression | None = None


class Node(BpmnSpecMixin):
    """Comes before Spiff's own class among the bases of each of our specs."""

    name: str  # unique in the whole definition
    element: Element
    event_kind: Kind | None = None  # what its completion is recorded as
    wait_kind: WaitKind | None = None
    branch: tuple[str, ...] = ()  # within its own process or subprocess

    default: Route | None = None
    boundaries: tuple["Node", ...] = ()
    on_boundary = False
    opens: "Node | None" = None  # of a start event: the event subprocess that it begins
    starts_case = False  # its trigger begins a new case, so no running one waits for that
    undo: "Node | None" = None  # what compensates it, once it has completed

    input_mappings = Assignments()
    output_mappings = Assignments()
    pre_script: Script | None = None
    post_script: Script | None = None
    result_variable: str | None = None  # takes all that the caller gives, as one value
    local_inputs: frozenset[str] = frozenset()  # writes to these do not leave the element
    keeps_writes = False  # only the output mappings leave the element
    sealed = False  # tokens inside it cannot read the variables around it
    item_rule: ItemRule | None = None  # of the activity inside a multi-instance loop
    skip: Expression | None = None  # Flowable's skipExpression
    reads_built_ins = False  # the diagram has expressions that read `execution` or `task`

    listeners: Mapping[str, ListenerChain] = MappingProxyType({})  # by moment
    is_listener = False
    arms_late = False  # its boundary events may read what its start listeners write

    def __init__(self, wf_spec: Any, name: str, *args: Any, **kwargs: Any) -> None:
        super().__init__(wf_spec, name, *args, **kwargs)
        self.routes: list[Route] = []  # all outgoing flows, the default included
        self.incoming: list[Flow] = []

    def add_route(self, route: Route) -> None:
        TaskSpec.connect(self, route.target)
        self.routes.append(route)
        route.target.incoming.append(route.flow)

    @property
    def forks(self) -> bool:
        """Whether several of its outgoing flows may be taken at once."""
        return len(self.routes) - (self.default is not None) > 1

    # Entering.

    def arrive(self, scope: Token, flow: Flow) -> None:
        scope.workflow.spawn(self, scope)

    def _update_hook(self, token: Token) -> bool:
        if HEARD not in token.internal_data:  # else it is back from a listener
            if self.boundaries and not self.arms_late:
                self._arm_boundaries(token)
            if self.pre_script and "prepared" not in token.internal_data:
                token.workflow.script_engine.execute(token, self.pre_script)
                token.internal_data["prepared"] = True
                self.record_writes(token)
            if self.input_mappings.targets:
                self._map_inputs(token)
        if (self.listeners or self.skip) and not (token.listening or self._may_begin(token)):
            return False
        return self.begin(token)

    def _arm_boundaries(self, token: Token) -> None:
        if not token.held:  # on a retry they are armed already
            for boundary in self.boundaries:
                token.workflow.listen(boundary, token)

    def _may_begin(self, token: Token) -> bool:
        if not notify(token, "process", "start"):
            return False
        if self.arms_late:
            self._arm_boundaries(token)
        if self.skip and token.workflow.script_engine.holds(token, self.skip):
            token.internal_data.update(skipped=True, recorded=True)
            token.workflow.host.record("note", self.element, SKIPPED, {}, token.branch, None)
            token.workflow.finish(token)
            return False
        return notify(token, "create")

    def _map_inputs(self, token: Token) -> None:
        for path, _ in self.input_mappings.targets:  # so that a retry reads them afresh
            if not (self.item_rule and path[0] in self.item_rule.given):
                token.data.pop(path[0], None)
        token.keep(token.workflow.script_engine.evaluate(token, self.input_mappings))

    def begin(self, token: Token) -> bool:
        """Whether the token is ready. If not, this sets the state in which it waits."""
        return True

    def _run_hook(self, token: Token) -> bool | None:
        return True

    # Waiting.

    def wait(self, token: Token) -> Wait | None:
        """How the token shows to the outside while it stands here."""
        return None

    def restore(self, token: Token) -> None:
        """Enters a loaded token in the workflow's indexes."""

    def follow(self, token: Token, changed: Set[str]) -> None:
        """Works its time out again, if that came from one of these variables."""

    def receive(self, token: Token, variables: Variables, choice: str | None) -> None:
        """Ends the wait with what the caller gave."""
        token.write({self.result_variable: variables} if self.result_variable else variables)
        token.workflow.finish(token)

    def absorb(self, token: Token, variables: Variables) -> Variables:
        """Keeps the writes that are local to the element, and returns the others."""
        if self.keeps_writes:
            token.keep(variables)
            return {}
        if token.data and (known := variables.keys() & token.data.keys()):
            token.keep({name: variables[name] for name in known})
            begins_anew = token.incident and not token.incident.done  # and maps its inputs again
            if not begins_anew and (local := known & self.local_inputs):
                return {name: value for name, value in variables.items() if name not in local}
        return variables

    def with_built_ins(self, token: Token, scopes: list[Variables]) -> list[Variables]:
        """Adds what Camunda 7 lets an expression read besides the variables."""
        return [*scopes, {"execution": self.execution_of(token)}]

    def execution_of(self, token: Token) -> Variables:
        host, element = token.workflow.host, self.element
        number = token.internal_data.get("of", token.id)  # a listener goes by its element's
        execution = dict.fromkeys(("businessKey", "processBusinessKey"), host.key)
        execution |= dict.fromkeys(("currentActivityId", "activityId"), element.id)
        return execution | {
            "currentActivityName": element.name,
            "processInstanceId": str(host.case_id),
            "id": f"{host.case_id}-{number}",
            "tenantId": None,
        }

    # Listeners.

    def assignee_of(self, token: Token) -> str | None:
        """Who holds the task, as its listeners are told."""
        return None

    def survives(self, token: Token) -> bool:
        """Asked of a listener's token before it is cancelled."""
        return False

    def interrupted(self, token: Token, state: int) -> None:
        """The token was cancelled in this state."""
        is_done = state == TaskState.COMPLETED or (token.incident and token.incident.done)
        if HEARD in token.internal_data and "cancel" in self.listeners and not is_done:
            self.listeners["cancel"].detach(token)

    def routes_told(self, token: Token) -> list[Route]:
        """In place of `choose`, as the listeners of a flow may change what its condition reads."""
        taken = token.internal_data.get("taken", ())
        return [route for route in self.routes if route.flow.id in taken] or self.choose(token)

    # Completing. Each stage notes in `internal_data` when it fails, so a retry repeats no other.

    def _on_complete(self, token: Token) -> None:
        if "leaving" not in token.internal_data:
            if self.listeners and not notify_completion(token):
                self._record_completion(token)  # at once, under the name of whoever did it
                return
            self._on_complete_hook(token)
            if token.id not in token.workflow.tasks:  # it threw something that interrupted it
                return
            if self.undo and "skipped" not in token.internal_data:
                self.undo.remember(token)
            token.internal_data["leaving"] = True
        if not self.listeners or notify_leaving(token):
            token.parent.task_spec.pass_on(token.parent, token)

    def _on_complete_hook(self, token: Token) -> None:
        try:
            self.deliver_outputs(token)
        except Failure:
            self._record_completion(token)  # the work is done, whatever follows
            raise
        self._record_completion(token)
        if token.data and not (self.item_rule or self.listeners):
            token.data, token.data_text = {}, ""

    def deliver_outputs(self, token: Token) -> None:
        if self.output_mappings.targets and "mapped" not in token.internal_data:
            outputs = self.outputs_of(token)
            if token.data:
                token.keep(outputs)
            token.export(outputs)
            token.internal_data["mapped"] = True
        if self.post_script:
            token.workflow.script_engine.execute(token, self.post_script)

    def outputs_of(self, token: Token) -> Variables:
        return token.storable(token.workflow.script_engine.evaluate(token, self.output_mappings))

    def _record_completion(self, token: Token) -> None:
        kind = self.event_kind
        if kind is None or "recorded" in token.internal_data:
            self.record_writes(token)
            return
        token.internal_data["recorded"] = True
        workflow, element = token.workflow, self.element
        written, token.written = token.written or {}, None
        if workflow.deadlines:  # first, so that the checkpoint and the next gateway see the date
            workflow.deadlines.update()
        workflow.host.record(kind, element, element.name, written, token.branch, token.ended_wait)
        if kind != "event" and (steering := workflow.host.checkpoint(element)):
            workflow.steer(steering)

    def record_writes(self, token: Token) -> None:
        """Records writes that are not part of a completion."""
        if written := token.written:
            token.written = None
            element = self.element
            token.workflow.host.record("edit", element, element.name, written, token.branch, None)

    # Leaving.

    def choose(self, token: Token) -> list[Route]:
        """Every flow whose condition holds or that has none; failing those, the default."""
        routes = self.routes
        if not routes or (len(routes) == 1 and routes[0].condition is None):
            return routes
        holds = token.workflow.script_engine.holds
        taken = [
            route
            for route in routes
            if route is not self.default and (not route.condition or holds(token, route.condition))
        ]
        return taken or self.fall_back()

    def fall_back(self) -> list[Route]:
        if self.default is None:
            raise Failure("No outgoing flow's condition holds, and there is no default flow.")
        return [self.default]
