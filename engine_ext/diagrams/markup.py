"""BPMN's namespaces, and the little XML handling that reading and writing share."""

from collections.abc import Iterator, Mapping

from lxml import etree

from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import printable

Xml = etree._Element

NAMESPACES = {
    "bpmn": "http://www.omg.org/spec/BPMN/20100524/MODEL",
    "bpmndi": "http://www.omg.org/spec/BPMN/20100524/DI",
    "dc": "http://www.omg.org/spec/DD/20100524/DC",
    "di": "http://www.omg.org/spec/DD/20100524/DI",
    "camunda": "http://camunda.org/schema/1.0/bpmn",
    "xsi": "http://www.w3.org/2001/XMLSchema-instance",
}
SUBPROCESSES = frozenset({"subProcess", "transaction", "adHocSubProcess"})


def qualified(name: str) -> str:
    prefix, _, local = name.rpartition(":")
    return f"{{{NAMESPACES[prefix]}}}{local}" if prefix else name


def local_name(element: Xml) -> str:
    return element.tag.rpartition("}")[2]


def append(
    parent: Xml, tag: str, attributes: Mapping[str, str] | None = None, text: str | None = None
) -> Xml:
    """Adds a child. Attributes without a value are left out."""
    given = {qualified(key): printable(value) for key, value in (attributes or {}).items() if value}
    child = etree.SubElement(parent, qualified(tag), given)
    child.text = text and printable(text)
    return child


def children(parent: Xml, tag: str) -> Iterator[Xml]:
    return parent.iterchildren(qualified(tag))


def family(node: Xml) -> str:
    """Of a flow node: "activity", "gateway" or "event". Of anything else: ""."""
    kind = local_name(node)
    if kind.endswith("Task") or kind in ("task", "callActivity", *SUBPROCESSES):
        return "activity"
    return "gateway" if kind.endswith("Gateway") else "event" if kind.endswith("Event") else ""


def parse(bpmn: bytes, *, keep_comments: bool = False) -> Xml:
    parser = etree.XMLParser(
        resolve_entities=False, remove_comments=not keep_comments, remove_pis=True
    )
    try:
        root = etree.fromstring(bpmn, parser)
    except etree.XMLSyntaxError as error:
        cause = " ".join(error.msg.split())
        raise InvalidInput(f"The diagram is not well-formed XML: {cause}.") from None
    if root.tag != qualified("bpmn:definitions"):
        raise InvalidInput(f"This is not a BPMN 2.0 diagram: it begins with <{local_name(root)}>.")
    return root
