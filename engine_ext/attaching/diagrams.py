"""Tells which deployed version a workflow runs, and draws one whose diagram was not deployed."""

from collections.abc import Mapping
from functools import lru_cache

from lxml import etree
from msgspec import Struct

from engine_ext.core.model import Element, Flow, Wait
from engine_ext.diagrams.markup import NAMESPACES, Xml, append, family, qualified
from engine_ext.spiff import Definition
from engine_ext.spiff.parser.xml import read_xml
from engine_ext.spiff.stock import Outline


class Drawing(Struct):
    """An attached case's diagram, and where on it the case waits."""

    bpmn: bytes
    elements: dict[str, Element]
    flows: list[Flow]
    waits: list[Wait]  # only their elements are known


def matching(outline: Outline, versions: Mapping[str, Definition]) -> list[str]:
    """The labels of the versions with these elements and flows. Texts settle a tie."""
    shaped = [label for label in versions if _has_shape(outline, versions[label])]
    if len(shaped) < 2:
        return shaped
    likeness = {label: _likeness(outline, versions[label]) for label in shaped}
    return [label for label in likeness if likeness[label] == max(likeness.values())]


@lru_cache(maxsize=256)
def _has_shape(outline: Outline, definition: Definition) -> bool:
    """SpiffWorkflow leaves out what no flow reaches."""
    elements = outline.elements.keys()
    flows = {(flow.source, flow.target) for flow in definition.flows if flow.source in elements}
    boundaries = {key for key, each in definition.elements.items() if each.attached_to in elements}
    return boundaries <= elements <= definition.elements.keys() and flows == {
        (flow.source, flow.target) for flow in outline.flows
    }


@lru_cache(maxsize=256)
def _likeness(outline: Outline, definition: Definition) -> int:
    texts, deployed = _texts(definition), definition.elements
    return sum(text in texts for text in outline.expressions) + sum(
        (each.name == deployed[key].name)
        + (each.type == deployed[key].type)
        + (each.lane == deployed[key].lane)
        for key, each in outline.elements.items()
    )


@lru_cache(maxsize=256)
def _texts(definition: Definition) -> frozenset[str]:
    nodes = read_xml(definition.files[definition.diagram]).iter("{*}*")
    return frozenset(node.text.strip() for node in nodes if node.text)


def to_bpmn(outline: Outline) -> bytes:
    """Without coordinates. The ids stay as they are, since the case's events name them."""
    root = etree.Element(qualified("bpmn:definitions"), nsmap=NAMESPACES)
    process = append(root, "bpmn:process", {"id": outline.process, "name": outline.name})
    nodes: dict[str, Xml] = {}
    for key, element in outline.elements.items():
        attributes = {"id": key, "attachedToRef": element.attached_to or ""}
        nodes[key] = append(nodes.get(element.parent, process), f"bpmn:{element.type}", attributes)
        if element.name != key or family(nodes[key]) == "activity":
            nodes[key].set("name", element.name)
        if symbol := outline.symbols.get(key):
            append(nodes[key], f"bpmn:{symbol}EventDefinition")
    for flow in outline.flows:
        holder = nodes.get(outline.elements[flow.source].parent, process)
        ends = {"sourceRef": flow.source, "targetRef": flow.target}
        append(holder, "bpmn:sequenceFlow", {"id": flow.id, **ends})
    return etree.tostring(root)
