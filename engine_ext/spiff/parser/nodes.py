"""What the parsers of all elements do, and the parsers of gateways."""

from typing import Any, TypeVar

from SpiffWorkflow.bpmn.parser.TaskParser import TaskParser
from SpiffWorkflow.bpmn.specs.event_definitions.multiple import MultipleEventDefinition

from engine_ext.core.model import Element
from engine_ext.spiff.parser.assignment import read_four_eyes
from engine_ext.spiff.parser.context import Place
from engine_ext.spiff.parser.extensions import read_data_handling, read_properties, read_skip
from engine_ext.spiff.parser.forms import read_form
from engine_ext.spiff.parser.listeners import read_listeners
from engine_ext.spiff.parser.loops import loop_of, read_loop
from engine_ext.spiff.parser.retries import read_retries
from engine_ext.spiff.parser.xml import BPMN, Xml, flag, label, tag, text
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.gateways import Choice
from engine_ext.spiff.specs.mappings import Constant, Value
from engine_ext.spiff.specs.tasks import ServiceTask, UserTask

Spec = TypeVar("Spec", bound=Node)
Addressed = TypeVar("Addressed", UserTask, ServiceTask)


class ElementParser(TaskParser):
    """Reads one element and follows no flow, where Spiff's parser recurses along all of them."""

    node: Xml
    spec_class: type[Node]

    def parse_node(self) -> Node:
        node, process = self.node, self.process_parser
        self.place = place = Place(process.context, node, self.filename)
        self.key = process.keys[self.bpmn_id]
        loop = loop_of(place)
        self.spec_name = self.key if loop is None else f"{self.key} [round]"
        spec = self.create_task()
        spec.element = element = Element(
            id=self.key,
            name=label(node) or self.key,
            type=tag(node),
            parent=self.spec.name,
            lane=self.lane_name(),
            attached_to=process.keys.get(node.get("attachedToRef")),
            properties=read_properties(node),
            form=read_form(place)
            if isinstance(spec, UserTask) or tag(node) == "startEvent"
            else (),
            four_eyes=read_four_eyes(place),
        )
        self.read_data(spec)
        spec.skip = read_skip(place)
        if isinstance(spec, ServiceTask) and (retries := read_retries(place)):
            process.context.retries[self.key, None] = retries
        if {node.get("startQuantity"), node.get("completionQuantity")} - {None, "", "0", "1"}:
            place.refuse("A start or completion quantity above 1 is not supported.", "unsupported")
        if loop is not None and flag(node, "triggeredByEvent"):
            place.refuse("An event subprocess cannot be a loop.")
        process.context.elements[self.key] = element
        process.context.specs[spec.name] = spec
        repeated = None if loop is None else read_loop(place, loop, spec)
        read_listeners(place, spec, repeated, loop)
        outermost = process.context.specs[self.key] = repeated or spec
        return outermost

    def read_data(self, spec: Node) -> None:
        read_data_handling(self.place, spec)

    def lane_name(self) -> str | None:
        return " ".join((self._get_lane() or self.lane or "").split()) or None

    @property
    def bpmn_attributes(self) -> dict[str, Any]:
        """Leaves out data associations: data objects document, and variables have one scope."""
        return {"bpmn_name": self.node.get("name"), "lane": self.lane}

    def create_task(self) -> Node:
        return self.build(self.spec_class)

    def build(self, spec_class: type[Spec], **arguments: Any) -> Spec:
        return spec_class(self.spec, self.spec_name, **arguments, **self.bpmn_attributes)

    def addressed(self, spec_class: type[Addressed], addressee: Value | None) -> Addressed:
        spec = self.build(spec_class)
        if isinstance(addressee, Constant):
            spec.addressee = addressee.value
        else:
            spec.addressee_expression = addressee
        return spec


class UnsupportedParser(ElementParser):
    def create_task(self) -> Node:
        self.place.refuse(f"The element {tag(self.node)} is not supported.", "unsupported")
        return super().create_task()


class ExclusiveGatewayParser(ElementParser):
    def create_task(self) -> Node:
        process = self.process_parser
        flows = process.get_outgoing_sequence_flows(self.bpmn_id)
        default = self.node.get("default")
        conditional = any(
            text(flow.find(BPMN + "conditionExpression"))
            for flow in flows
            if flow.get("id") != default
        )
        return self.build(self.spec_class if conditional or len(flows) < 2 else Choice)


class EventGatewayParser(ElementParser):
    def create_task(self) -> Node:
        if self.node.get("eventGatewayType") == "Parallel":
            self.place.refuse(
                "A gateway that waits for all of its events is not supported.", "unsupported"
            )
        return self.build(self.spec_class, event_definition=MultipleEventDefinition())
