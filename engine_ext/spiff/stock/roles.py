"""What a stock task spec stands for in its diagram. All three parsers build on these classes."""

from typing import Any

from SpiffWorkflow.bpmn.specs import mixins
from SpiffWorkflow.bpmn.specs.control import BoundaryEventSplit
from SpiffWorkflow.bpmn.specs.mixins.bpmn_spec_mixin import BpmnSpecMixin
from SpiffWorkflow.bpmn.specs.mixins.multiinstance_task import LoopTask
from SpiffWorkflow.dmn.specs.business_rule_task_mixin import BusinessRuleTaskMixin

Spec = Any
Task = Any
Workflow = Any

LOOP = "loop"  # repeats an activity, which has a spec of its own
_TYPES = {
    LoopTask: LOOP,
    mixins.UserTaskMixin: "userTask",
    mixins.ManualTaskMixin: "manualTask",
    mixins.ServiceTaskMixin: "serviceTask",
    mixins.ScriptTaskMixin: "scriptTask",
    BusinessRuleTaskMixin: "businessRuleTask",
    mixins.SendTaskMixin: "sendTask",
    mixins.ReceiveTaskMixin: "receiveTask",
    mixins.CallActivityMixin: "callActivity",
    mixins.SubWorkflowTaskMixin: "subProcess",
    mixins.ExclusiveGatewayMixin: "exclusiveGateway",
    mixins.InclusiveGatewayMixin: "inclusiveGateway",
    mixins.ParallelGatewayMixin: "parallelGateway",
    mixins.EventBasedGatewayMixin: "eventBasedGateway",
    mixins.StartEventMixin: "startEvent",
    mixins.EndEventMixin: "endEvent",
    mixins.BoundaryEventMixin: "boundaryEvent",
    mixins.IntermediateCatchEventMixin: "intermediateCatchEvent",
    mixins.IntermediateThrowEventMixin: "intermediateThrowEvent",
    BpmnSpecMixin: "task",
}
CONTAINERS = frozenset({"callActivity", "subProcess"})
FORKS = frozenset({"parallelGateway", "inclusiveGateway"})
TASKS = frozenset(tag for tag in _TYPES.values() if tag.lower().endswith("task"))
# Where a token may stay for a while.
PLACES = CONTAINERS | {LOOP, "intermediateCatchEvent", "eventBasedGateway"}
PLACES |= TASKS - {"scriptTask", "businessRuleTask", "sendTask"}


class _Tags(dict[type, str]):
    def __missing__(self, spec_class: type) -> str:
        fitting = (tag for base, tag in _TYPES.items() if issubclass(spec_class, base))
        return self.setdefault(spec_class, next(fitting, ""))


TAGS = _Tags()  # `tag_of` by a spec's class, for the loops that run at every step


def tag_of(spec: Spec) -> str:
    """Its BPMN tag, or "" for the starts, splits and joins that SpiffWorkflow adds."""
    return TAGS[type(spec)]


def id_of(spec: Spec) -> str:
    return str(spec.bpmn_id or spec.name)


def name_of(spec: Spec) -> str:
    return " ".join((spec.bpmn_name or "").split()) or id_of(spec)


def entered_by(spec: Spec) -> str:
    """The id of the element that a flow to this spec leads to."""
    if isinstance(spec, BoundaryEventSplit):
        spec = next(each for each in spec.outputs if tag_of(each) != "boundaryEvent")
    return id_of(spec)
