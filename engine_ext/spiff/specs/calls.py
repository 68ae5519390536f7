"""Call activities, and how variables come back from the process that they run."""

from SpiffWorkflow.bpmn.specs import defaults as spiff
from SpiffWorkflow.bpmn.util.event import BpmnEvent
from SpiffWorkflow.util.task import TaskState

from engine_ext.core.events import Kind
from engine_ext.core.text import listed
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.mappings import Assignments, Constant, Value
from engine_ext.spiff.specs.scopes import ENDING, Scope
from engine_ext.spiff.tokens import Failure, Token


class CallActivity(Scope, spiff.CallActivity):
    """The called process writes to a scope of its own, and reads the caller's unless sealed."""

    event_kind: Kind | None = "event"
    keeps_writes = True
    takes_locals = False  # it begins with a copy of its frame's variables
    returns_all = True
    # Camunda 7's `out` mappings. They see only what the called process sees.
    outs = Assignments()
    local_outs = Assignments()  # these end in its frame
    returns_all_locally = False
    returns_when_thrown = False  # an error or an escalation that leaves it sets them off too

    def begin(self, token: Token) -> bool:
        if self.takes_locals:
            token.keep(token.parent.data | token.data)
        return super().begin(token)

    def interrupted(self, token: Token, state: int) -> None:
        """Its listeners are those of the process that it runs."""
        if state == TaskState.STARTED and ENDING not in token.internal_data:
            self.listeners["cancel"].detach(token)

    def deliver_outputs(self, token: Token) -> None:
        if "returned" not in token.internal_data:
            self.hand_back(token)
            token.internal_data["returned"] = True
        super().deliver_outputs(token)

    def hand_back(self, token: Token) -> None:
        seen = token.data if self.sealed else token.variables
        if self.reads_built_ins:
            seen = {"execution": self.execution_of(token), **seen}
        call = token.workflow.script_engine.call
        outs = call(lambda _, now: self.outs.evaluate(seen, now), token)
        local = call(lambda _, now: self.local_outs.evaluate(seen, now), token)
        token.parent.keep(token.data | local if self.returns_all_locally else local)
        if self.returns_all:
            outs = {k: v for k, v in token.data.items() if k not in self.local_inputs} | outs
        token.export(token.storable(outs))


class CallFrame(Scope):
    """A call activity that needs a scope beside that of the process which it runs.

    It has variables or listeners of its own, or picks the process by an expression. It holds one
    `CallActivity` for each process that it may run.
    """

    event_kind = "event"
    callee: Value = Constant("")
    calls: dict[str, CallActivity]

    def open(self, token: Token, entries: list[Node]) -> None:
        name = token.workflow.script_engine.demand(token, self.callee)
        if not isinstance(name, str) or name not in self.calls:
            raise Failure(
                f"It cannot call {name!r:.80}: this version was deployed with "
                f"{listed(list(self.calls), 20)}."
            )
        super().open(token, [self.calls[name]])


def hand_back_on_the_way(event: BpmnEvent, catcher: Token) -> None:
    """For an error or an escalation: each Camunda 7 call that it leaves maps its `out` variables.

    What was thrown along with it belongs to the innermost of these calls, like any other write.
    """
    last = catcher.parent.parent if catcher.task_spec.on_boundary else catcher.parent
    token = event.target.parent
    while event.target is not catcher.parent and token is not last:
        call = token.task_spec
        if isinstance(call, CallActivity) and call.returns_when_thrown:
            token.keep(event.payload)
            event.payload = {}
            call.hand_back(token)
            call.record_writes(token)
            if call.local_outs or call.returns_all_locally:
                frame = token.parent
                frame.export(frame.task_spec.outputs_of(frame))
                frame.task_spec.record_writes(frame)
        token = token.parent
