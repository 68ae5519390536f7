"""Rewires somebody's BPMN file, and leaves all else in it as it was."""

from copy import deepcopy
from itertools import count

from lxml import etree

from engine_ext.diagrams import markup
from engine_ext.diagrams.layout import renew_layout
from engine_ext.diagrams.markup import Xml, append, children, family, local_name, qualified

# In a node, these come before its incoming and outgoing flows.
_LEADING = ("documentation", "extensionElements", "auditing", "monitoring", "categoryValueRef")
# In a process or a subprocess, these come after its nodes and flows.
_TRAILING = ("association", "group", "textAnnotation", "resourceRole", "correlationSubscription")


class DiagramEditor:
    """Nodes and flows are elements of the file. What is added joins the lane of its `near` node."""

    def __init__(self, bpmn: bytes) -> None:
        self.root = markup.parse(bpmn, keep_comments=True)
        self.elements = {node.get("id", ""): node for node in self.root.iterfind(".//*[@id]")}
        self._flows = list(self.root.iter(qualified("bpmn:sequenceFlow")))
        self._rewired: set[Xml] = set()

    def incoming(self, node: Xml) -> list[Xml]:
        return [flow for flow in self._flows if flow.get("targetRef") == node.get("id")]

    def outgoing(self, node: Xml) -> list[Xml]:
        return [flow for flow in self._flows if flow.get("sourceRef") == node.get("id")]

    def onward(self, flow: Xml) -> Xml:
        return self.elements.get(flow.get("targetRef", ""), flow)

    def add(self, kind: str, near: Xml, name: str = "", **attributes: str) -> Xml:
        """Into the process or subprocess that holds `near`."""
        node = append(self.root, f"bpmn:{kind}", {"name": name, **attributes})
        return self._adopt(node, near)

    def add_copy(self, original: Xml, near: Xml) -> Xml:
        node = deepcopy(original)
        for inner in node.iterfind(".//*[@id]"):
            del inner.attrib["id"]
        return self._adopt(node, near)

    def add_error(self, stem: str) -> str:
        """Declares an error with a code of its own, and returns its id."""
        taken = {error.get("errorCode") for error in children(self.root, "bpmn:error")}
        codes = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
        code = next(code for code in codes if code not in taken)
        error = append(self.root, "bpmn:error", {"id": self._new_id(stem), "errorCode": code})
        next(children(self.root, "bpmn:process")).addprevious(error)
        return error.get("id", "")

    def connect(self, source: Xml, target: Xml, name: str = "") -> Xml:
        flow = self.add("sequenceFlow", source, name)
        self.reroute(flow, source, target)
        return flow

    def reroute(self, flow: Xml, source: Xml | None = None, target: Xml | None = None) -> None:
        """The flow keeps its name and its condition."""
        for end, node in (("sourceRef", source), ("targetRef", target)):
            if node is not None:
                self._rewired |= {node, self.elements.get(flow.get(end, ""), node)}
                flow.set(end, node.get("id", ""))

    def move(self, element: Xml, holder: Xml) -> None:
        last = (child for child in holder.iterchildren("{*}*") if local_name(child) in _TRAILING)
        holder.insert(next(map(holder.index, last), len(holder)), element)

    def remove(self, element: Xml) -> None:
        """With its place in a lane, and its links to annotations and pools."""
        name = element.get("id")
        links = self.root.iter(qualified("bpmn:association"), qualified("bpmn:messageFlow"))
        doomed = [link for link in links if name in (link.get("sourceRef"), link.get("targetRef"))]
        for each in (element, *doomed, *self._lane_entries(element)):
            holder_of(each).remove(each)
        if element in self._flows:
            self._flows.remove(element)
            ends = (self.elements.get(element.get(end, "")) for end in ("sourceRef", "targetRef"))
            self._rewired |= {node for node in ends if node is not None}

    def to_xml(self, changed: Xml) -> bytes:
        """Lays out the process that holds the changed node."""
        for node in self._rewired:
            self._list_flows(node)
        renew_layout(self.root, next(changed.iterancestors(qualified("bpmn:process"))))
        drawing = {prefix: markup.NAMESPACES[prefix] for prefix in ("bpmndi", "dc", "di")}
        declared = [prefix for node in self.root.iter("{*}*") for prefix in node.nsmap if prefix]
        unbound = {p: uri for p, uri in drawing.items() if uri not in self.root.nsmap.values()}
        kept = [prefix for prefix in set(declared) if not prefix.startswith("ns")]
        etree.cleanup_namespaces(self.root, top_nsmap=unbound, keep_ns_prefixes=kept)
        etree.indent(self.root)
        return etree.tostring(self.root.getroottree(), xml_declaration=True, encoding="UTF-8")

    def _adopt(self, element: Xml, near: Xml) -> Xml:
        element.set("id", self._new_id(local_name(element)))
        self.elements[element.get("id", "")] = element
        self.move(element, holder_of(near))
        if local_name(element) == "sequenceFlow":
            self._flows.append(element)
        for entry in self._lane_entries(near) if family(element) else ():
            entry.addnext(append(holder_of(entry), "bpmn:flowNodeRef", text=element.get("id")))
        return element

    def _new_id(self, stem: str) -> str:
        return next(
            name for number in count(1) if (name := f"{stem}_{number}") not in self.elements
        )

    def _lane_entries(self, node: Xml) -> list[Xml]:
        entries = self.root.iter(qualified("bpmn:flowNodeRef"))
        return [entry for entry in entries if (entry.text or "").strip() == node.get("id")]

    def _list_flows(self, node: Xml) -> None:
        for entry in [*children(node, "bpmn:incoming"), *children(node, "bpmn:outgoing")]:
            node.remove(entry)
        leading = (child for child in node.iterchildren("{*}*") if local_name(child) in _LEADING)
        place = max(map(node.index, leading), default=-1) + 1
        for direction, flows in (
            ("outgoing", self.outgoing(node)),
            ("incoming", self.incoming(node)),
        ):
            for flow in reversed(flows):
                node.insert(place, append(node, f"bpmn:{direction}", text=flow.get("id")))


def holder_of(element: Xml) -> Xml:
    holder = element.getparent()
    assert holder is not None
    return holder
