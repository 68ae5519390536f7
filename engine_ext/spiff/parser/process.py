"""Parsers of a file and of a process, plugged into SpiffWorkflow's."""

from collections import defaultdict
from functools import cached_property
from typing import Any, ClassVar

from msgspec.structs import replace
from SpiffWorkflow.bpmn.parser.BpmnParser import BpmnParser
from SpiffWorkflow.bpmn.parser.ProcessParser import ProcessParser

from engine_ext.core.errors import InvalidModel, Problem
from engine_ext.core.forms import Form
from engine_ext.core.model import Flow
from engine_ext.spiff.parser import activities, compensation, flows, nodes
from engine_ext.spiff.parser.calls import CallParser
from engine_ext.spiff.parser.captions import read_captions
from engine_ext.spiff.parser.context import ParseContext, Place
from engine_ext.spiff.parser.documents import Process
from engine_ext.spiff.parser.events import CatchParser, ThrowParser
from engine_ext.spiff.parser.extensions import read_properties
from engine_ext.spiff.parser.listeners import read_process_listeners
from engine_ext.spiff.parser.settings import check_settings
from engine_ext.spiff.parser.xml import BPMN, Xml, flag, label, tag
from engine_ext.spiff.specs import events, gateways, scopes, tasks
from engine_ext.spiff.specs.base import Node, Route

MAX_ELEMENTS = 50_000  # elements and flows together
MAX_NESTING = 25  # of subprocesses

_CLASSES: dict[str, tuple[type[nodes.ElementParser], type[Node]]] = {
    "task": (activities.UserTaskParser, tasks.UserTask),
    "userTask": (activities.UserTaskParser, tasks.UserTask),
    "manualTask": (activities.UserTaskParser, tasks.UserTask),
    "serviceTask": (activities.ServiceTaskParser, tasks.ServiceTask),
    "scriptTask": (activities.ScriptTaskParser, tasks.ScriptTask),
    "businessRuleTask": (activities.RuleTaskParser, tasks.RuleTask),
    "sendTask": (ThrowParser, events.SendTask),
    "receiveTask": (CatchParser, events.ReceiveTask),
    "subProcess": (activities.SubprocessParser, scopes.Subprocess),
    "transaction": (activities.SubprocessParser, scopes.Subprocess),
    "callActivity": (CallParser, scopes.Scope),
    "exclusiveGateway": (nodes.ExclusiveGatewayParser, gateways.ExclusiveGateway),
    "parallelGateway": (nodes.ElementParser, gateways.ParallelGateway),
    "inclusiveGateway": (nodes.ElementParser, gateways.InclusiveGateway),
    "eventBasedGateway": (nodes.EventGatewayParser, gateways.EventGateway),
    "startEvent": (CatchParser, events.Start),
    "intermediateCatchEvent": (CatchParser, events.IntermediateCatch),
    "boundaryEvent": (CatchParser, events.Boundary),
    "intermediateThrowEvent": (ThrowParser, events.IntermediateThrow),
    "endEvent": (ThrowParser, events.End),
    "adHocSubProcess": (nodes.UnsupportedParser, Node),
    "complexGateway": (nodes.UnsupportedParser, Node),
    "implicitThrowEvent": (nodes.UnsupportedParser, Node),
    "choreographyTask": (nodes.UnsupportedParser, Node),
    "subChoreography": (nodes.UnsupportedParser, Node),
    "callChoreography": (nodes.UnsupportedParser, Node),
    "event": (nodes.UnsupportedParser, Node),
}


class ScopeParser(ProcessParser):
    """Reads a process or a subprocess in passes over its children, without following flows."""

    node: Xml
    spec: scopes.ProcessSpec
    outer: "ScopeParser"  # of a subprocess

    def __init__(
        self, parser: "FileParser", node: Xml, key: str, process: str, lane: str | None = None
    ) -> None:
        self.context = parser.context
        self.key = key
        self.process = process  # the id of the outermost one
        super().__init__(parser, node, parser.namespaces, {}, parser.file, lane)

    def inner_parser(self, node: Xml, key: str, lane: str | None) -> "ScopeParser":
        if sum(1 for _ in node.iterancestors()) > MAX_NESTING + 1:
            message = f"Subprocesses are nested more than {MAX_NESTING} deep."
            raise InvalidModel([Problem(message, key, self.filename)])
        inner = ScopeParser(self.parser, node, key, self.process, lane)
        inner.outer = self
        return inner

    def place(self, node: Xml) -> Place:
        return Place(self.context, node, self.filename)

    def _index_process_nodes(self) -> None:
        self.keys: dict[str, str] = {}  # by id in the file: the id in the definition
        self.nodes: list[Xml] = []
        self.flows: list[Xml] = []
        self.links: dict[Xml, str] = {}  # link events, with their names
        for node in self.node.iterchildren(BPMN + "*"):
            if tag(node) == "sequenceFlow":
                if not node.get("id"):
                    node.set("id", f"{self.key}-flow-{len(self.flows) + 1}")
                if self._claim(node):
                    self.flows.append(node)
                    self.outgoing_sequence_flows.setdefault(node.get("sourceRef"), []).append(node)
            elif tag(node) in _CLASSES and self._claim(node):
                self.nodes.append(node)
                self.nodes_by_id[node.get("id")] = node

    def _claim(self, node: Xml) -> bool:
        name, owners = node.get("id", ""), self.context.owners
        key = name if owners.get(name, self.process) == self.process else f"{self.process}:{name}"
        if not name or " [" in name:
            self.place(node).refuse("It has no valid id.")
        elif key in owners:
            self.place(node).refuse("Another element has the same id.")
        elif len(owners) >= MAX_ELEMENTS:
            message = f"A deployment takes at most {MAX_ELEMENTS:,} elements and flows."
            raise InvalidModel([Problem(message, file=self.filename)])
        else:
            owners[key], self.keys[name] = self.process, key
            return True
        return False

    def _parse(self) -> None:
        """Whatever isExecutable says, since few modelers set it."""
        self.spec = scopes.ProcessSpec(
            name=self.key, description=self.get_name(), filename=self.filename
        )
        for source, alternatives in self.outgoing_sequence_flows.items():
            read_captions(list(map(self.place, alternatives)), self.nodes_by_id.get(source))
        specs = {node: self.parse_node(node) for node in self.nodes}
        by_id = {node.get("id"): spec for node, spec in specs.items()}
        for flow in self.flows:
            self._connect(flow, by_id)
        self._connect_links(specs)
        for node, spec in specs.items():
            if spec.on_boundary:
                self._attach(node, spec, by_id)
        self.undoing = compensation.Wiring(self, specs).connect()
        for node, spec in specs.items():
            flows.check_gateway(self.place(node), spec)
            if node.get("default") and spec.default is None and len(spec.routes) > 1:
                self.place(node).refuse("Its default flow is not one of its outgoing flows.")
        self._find_entries(specs)
        for node, spec in specs.items():
            if flag(node, "instantiate") and not self.place(node).keeps_first_edition():
                self._instantiate(node, spec)

    def parse_node(self, node: Xml) -> Node:
        parser_class, spec_class = self.parser._get_parser_class(node.tag)
        spec: Node = parser_class(self, spec_class, node, self.nsmap, self.lane).parse_node()
        if form := self.context.forms.get(node):
            key = self.keys[node.get("id", "")]
            own = self.context.specs.get(f"{key} [round]", spec)
            self.context.element_forms[key] = _as_used_by(own, form)
        return spec

    def _connect(self, node: Xml, specs: dict[str | None, Node]) -> None:
        place = self.place(node)
        source, target = specs.get(node.get("sourceRef")), specs.get(node.get("targetRef"))
        if source is None or target is None:
            end = "sourceRef" if source is None else "targetRef"
            place.refuse(f"Its {end} {node.get(end, '')!r} is no element of {self.bpmn_id}.")
        elif scopes.EventSubprocess in (type(source), type(target)):
            place.refuse("An event subprocess cannot have incoming or outgoing flows.")
        else:
            flow = Flow(self.keys[node.get("id", "")], source.name, target.name, label(node))
            self.context.flows.append(flow)
            is_default = self.get_node_by_id(node.get("sourceRef")).get("default") == node.get("id")
            flows.connect(place, flow, source, target, is_default)

    def _connect_links(self, specs: dict[Xml, Node]) -> None:
        """A link is a sequence flow that is not drawn."""
        throws: list[tuple[str, Xml]] = []
        catches: dict[str, list[Node]] = {}
        for node, name in self.links.items():
            if tag(node) == "intermediateCatchEvent":
                catches.setdefault(name, []).append(specs[node])
            else:
                throws.append((name, node))
        for name, node in throws:
            source, targets = specs[node], catches.get(name, [])
            if len(targets) == 1:
                flow = Flow(f"{source.name} [link]", source.name, targets[0].name)
                source.add_route(Route(flow, targets[0]))
            else:
                self.place(node).refuse(f"The link {name!r} has {len(targets)} targets, not one.")

    def _attach(self, node: Xml, boundary: Node, specs: dict[str | None, Node]) -> None:
        activity = specs.get(node.get("attachedToRef"))
        if activity is None or activity.element.type.endswith(("Event", "Gateway")):
            self.place(node).refuse("The boundary event is not attached to an activity.")
        elif node not in self.parser.compensating:
            activity.boundaries += (boundary,)

    def _find_entries(self, specs: dict[Xml, Node]) -> None:
        place = self.place(self.node)
        starts: list[Node] = self.spec.bpmn_start_events
        if starts:
            self.spec.entries = ([start for start in starts if not start.wait_kind] or starts)[:1]
            is_handler = flag(self.node, "triggeredByEvent")
            if not is_handler and sum(not start.wait_kind for start in starts) > 1:
                place.note(f"Of its start events, {self.spec.entries[0].name} is the default.")
        elif flag(self.node, "triggeredByEvent"):
            place.refuse("The event subprocess has no start event.")
        else:
            starts = self.spec.entries = [
                spec
                for node, spec in specs.items()
                if _may_begin(node, spec) and spec not in self.undoing
            ]
            if not starts:
                place.refuse("It has no start event, and no element without an incoming flow.")
            for spec in starts if len(starts) > 1 else ():
                spec.branch = (spec.name,)
        reached = flows.assign_branches(starts + self._instantiating(specs)) | self.undoing
        for node, spec in specs.items():
            if isinstance(spec, scopes.EventSubprocess):
                if not all(start.interrupting for start in spec.content.bpmn_start_events):
                    spec.branch = (spec.name,)
            elif spec not in reached:
                self.place(node).note("No path from a start leads here, so it never runs.")

    def _instantiating(self, specs: dict[Xml, Node]) -> list[Node]:
        """Those beside a start event, which no flow leads to."""
        marked = (spec for node, spec in specs.items() if flag(node, "instantiate"))
        return [spec for spec in marked if not (spec.incoming or spec in self.spec.entries)]

    def _instantiate(self, node: Xml, spec: Node) -> None:
        """The message of a receive task, or any event of a gateway, then starts a case."""
        place = self.place(node).sparing_stored()
        is_gateway = isinstance(spec, gateways.EventGateway)
        catches = [route.target for route in spec.routes] if is_gateway else [spec]
        is_first = all(
            isinstance(source, events.Start) and not source.wait_kind and len(source.routes) == 1
            for source in spec.inputs
        )
        if tag(self.node) != "process" or not is_first:
            place.refuse("Only the first step of a process can start its cases.")
        elif any(each.wait_kind not in ("message", "signal") or each.naming for each in catches):
            place.refuse("It can start cases only on messages and signals with names.")
        else:
            for each in catches:
                each.starts_case = True
            self.spec.bpmn_start_events += catches


def _as_used_by(spec: Node, form: Form) -> Form:
    outputs = (value for _, value in spec.output_mappings.targets)
    return replace(
        form,
        steering=frozenset(name for value in outputs for name in getattr(value, "names", ())),
        handed_in=frozenset(path[0] for path, _ in spec.input_mappings.targets),
        variable=spec.result_variable if isinstance(spec, tasks.UserTask) else None,
    )


def _may_begin(node: Xml, spec: Node) -> bool:
    """In a process without a start event, every element without an incoming flow begins."""
    return not (
        spec.incoming
        or spec.on_boundary
        or isinstance(spec, scopes.EventSubprocess)
        or (tag(node).endswith("CatchEvent") and not spec.wait_kind)
    )


class FileParser(BpmnParser):
    OVERRIDE_PARSER_CLASSES: ClassVar[dict[str, Any]] = {
        BPMN + name: classes for name, classes in _CLASSES.items()
    }

    def __init__(self, context: ParseContext, root: Xml, file: str) -> None:
        super().__init__()
        self.context, self.root, self.file = context, root, file
        self.compensating: dict[Xml, Xml] = {}  # compensation events, with their definitions
        self.declarations = {node.get("id"): node for node in root.iterchildren(BPMN + "*")}
        self.operations = {
            node.get("id", ""): label(node) for node in root.iter(BPMN + "operation")
        }
        self.operations.pop("", None)
        self.document_lanes[id(root)] = {
            reference.text: lane.get("name")
            for lane in root.iter(BPMN + "lane")
            for reference in lane.iterchildren(BPMN + "flowNodeRef")
            if label(lane)
        }

    @cached_property
    def associated(self) -> dict[str, list[str]]:
        """By id, the ids that an association links it with, in either direction."""
        found = defaultdict(list)
        for link in self.root.iter(BPMN + "association"):
            source, target = (link.get(end, "") for end in ("sourceRef", "targetRef"))
            found[source].append(target)
            found[target].append(source)
        return {key: list(dict.fromkeys(linked)) for key, linked in found.items()}

    @cached_property
    def handlers(self) -> set[str | None]:
        """The ids of the activities that are marked for compensation."""
        return {node.get("id") for node in self.root.iter() if flag(node, "isForCompensation")}


def _sets_clocks(process: Process) -> set[str]:
    keys = read_properties(process.node)
    return {key for key in keys if key.startswith(("calendar.", "deadline."))}


def parse_processes(context: ParseContext, main: Process) -> scopes.ProcessSpec:
    """Reads the main process and all that it calls."""
    parsers: dict[str, FileParser] = {}
    specs: dict[str, scopes.ProcessSpec] = {}

    def spec_of(process: Process) -> scopes.ProcessSpec:
        if process.id not in specs:
            if process.file not in parsers:
                root = process.node.getroottree().getroot()
                parsers[process.file] = FileParser(context, root, process.file)
            parser = ScopeParser(parsers[process.file], process.node, process.id, process.id)
            check_settings(parser.place(process.node))
            if process is not main and _sets_clocks(process) - _sets_clocks(main):
                parser.place(process.node).note(
                    "It sets a calendar or deadline, but while it is called, only those of "
                    f"{main.id!r} hold. Set it there."
                )
            specs[process.id] = parser.get_spec()
            read_process_listeners(parser.place(process.node), specs[process.id])
        return specs[process.id]

    spec = spec_of(main)
    for call in context.calls:  # which grows as the called processes are read
        call.content = spec_of(context.bundle.processes[call.spec])
        if cancelling := call.content.start.listeners.get("cancel"):
            call.listeners = {"cancel": cancelling}
    return spec
