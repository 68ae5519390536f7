"""Builds an executable BPMN file from nodes and flows."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from copy import deepcopy
from itertools import pairwise

from lxml import etree

from engine_ext.core.forms import Field
from engine_ext.core.model import PROCESS_ID
from engine_ext.core.text import printable
from engine_ext.diagrams.grid import Cell
from engine_ext.diagrams.layout import add_layout
from engine_ext.diagrams.markup import NAMESPACES, Xml, append, qualified

_CONSTRAINTS = {
    "minimum": "min",
    "maximum": "max",
    "minLength": "minlength",
    "maxLength": "maxlength",
    "pattern": "pattern",
}
_FIELD_TYPES = {"text": "string", "integer": "long", "number": "double", "choice": "enum"}


class Diagram:
    """One process. A node's first outgoing flow is drawn straight on, where there is room.

    >>> diagram = Diagram("leave")
    >>> start, end = diagram.add("startEvent"), diagram.add("endEvent")
    >>> diagram.chain(start, diagram.add("userTask", "Approve leave"), end)
    >>> b'<bpmn:userTask id="approve_leave"' in diagram.to_xml()
    True
    """

    def __init__(self, process: str, name: str = "", *, documentation: str = "") -> None:
        self._taken: dict[str, int] = {}
        self._nodes: dict[str, Xml] = {}
        self._inside: dict[str, str | None] = {}
        self.process = self._new_id(process, "process")
        self._root = etree.Element(qualified("bpmn:definitions"), nsmap=NAMESPACES)
        self._root.set("id", self._new_id(f"{self.process}_definitions", ""))
        self._root.set("targetNamespace", "http://bpmn.io/schema/bpmn")
        attributes = {"id": self.process, "name": name, "isExecutable": "true"}
        self._process = append(self._root, "bpmn:process", attributes)
        if documentation:
            append(self._process, "bpmn:documentation", text=documentation)
        if self.process != process:
            properties = append(
                append(self._process, "bpmn:extensionElements"), "camunda:properties"
            )
            append(properties, "camunda:property", {"name": PROCESS_ID, "value": process})

    def add(
        self,
        kind: str,
        name: str = "",
        *,
        id: str | None = None,
        inside: str | None = None,
        attributes: Mapping[str, str] | None = None,
        form: Sequence[Field] = (),
        timer: str | None = None,
    ) -> str:
        """Adds a node whose BPMN tag is `kind`. Returns its id, made valid and unique.

        `attributes` are written as given, such as `attachedToRef` or `camunda:decisionRef`.
        `inside` names a subprocess, and `timer` is an ISO 8601 duration.
        """
        node_id = self._new_id(id or name.lower(), kind)
        given = {"id": node_id, "name": name, **(attributes or {})}
        node = self._nodes[node_id] = append(self._holder(inside), f"bpmn:{kind}", given)
        self._inside[node_id] = inside
        if form:
            _add_form(node, form)
        if timer is not None:
            _expression(append(node, "bpmn:timerEventDefinition"), "bpmn:timeDuration", timer)
        return node_id

    def connect(
        self,
        source: str,
        target: str,
        name: str = "",
        *,
        condition: str | None = None,
        default: bool = False,
    ) -> str:
        """Adds a sequence flow and returns its id."""
        flow_id = self._new_id(f"{source}_to_{target}", "")
        attributes = {"id": flow_id, "name": name, "sourceRef": source, "targetRef": target}
        flow = append(self._holder(self._inside[source]), "bpmn:sequenceFlow", attributes)
        if condition is not None:
            _expression(flow, "bpmn:conditionExpression", condition)
        if default:
            self._nodes[source].set("default", flow_id)
        _refer(self._nodes[source], "outgoing", flow_id)
        _refer(self._nodes[target], "incoming", flow_id)
        return flow_id

    def chain(self, *nodes: str) -> None:
        """Connects each node to the next."""
        for source, target in pairwise(nodes):
            self.connect(source, target)

    def to_xml(self, *, layout: bool = True, cells: Mapping[str, Cell] | None = None) -> bytes:
        """Without `layout` the file has no coordinates, and Graphviz is not loaded.

        `cells` gives the column and row of each node, where the automatic ones will not do.
        """
        root = deepcopy(self._root)
        if layout:
            add_layout(root, cells)
        return etree.tostring(root, xml_declaration=True, encoding="UTF-8", pretty_print=True)

    def _holder(self, subprocess: str | None) -> Xml:
        return self._process if subprocess is None else self._nodes[subprocess]

    def _new_id(self, wish: str, fallback: str) -> str:
        letters = unicodedata.normalize("NFKD", printable(wish)).encode("ascii", "ignore").decode()
        stem = re.sub(r"[^\w.-]+", "_", letters).strip("_") or fallback
        stem = made = stem if stem[0].isalpha() else f"{fallback}_{stem}"
        while made in self._taken:
            self._taken[stem] += 1
            made = f"{stem}_{self._taken[stem]}"
        self._taken[made] = 1
        return made


def _add_form(task: Xml, fields: Sequence[Field]) -> None:
    form = append(append(task, "bpmn:extensionElements"), "camunda:formData")
    for field in fields:
        kind = _FIELD_TYPES.get(field.type, field.type)
        node = append(
            form, "camunda:formField", {"id": field.name, "label": field.label, "type": kind}
        )
        switches = {"required": field.required, "readonly": field.read_only}
        constraints = [{"name": name} for name, is_on in switches.items() if is_on]
        constraints += [
            {"name": _CONSTRAINTS[rule], "config": str(limit)}
            for rule, limit in field.rules.items()
        ]
        if constraints:
            validation = append(node, "camunda:validation")
            for constraint in constraints:
                append(validation, "camunda:constraint", constraint)
        for value, label in field.choices:
            append(node, "camunda:value", {"id": value, "name": label})


def _expression(parent: Xml, tag: str, text: str) -> None:
    append(parent, tag, {"xsi:type": "bpmn:tFormalExpression"}, text)


def _refer(node: Xml, direction: str, flow: str) -> None:
    """The schema wants incoming flows, then outgoing ones, before event definitions."""
    earlier = {qualified(f"bpmn:{tag}") for tag in ("extensionElements", "incoming", direction)}
    place = sum(child.tag in earlier for child in node)
    node.insert(place, append(node, f"bpmn:{direction}", text=flow))
