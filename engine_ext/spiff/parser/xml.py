"""Reads XML safely, and evens out the ways in which modelers write the same BPMN."""

from collections.abc import Iterator
from typing import Any, TypeAlias

from lxml import etree
from SpiffWorkflow.bpmn.parser.util import BPMN_MODEL_NS

from engine_ext.core.errors import InvalidInput

MAX_BYTES = 20 * 2**20

Xml: TypeAlias = etree._Element

BPMN = f"{{{BPMN_MODEL_NS}}}"
CAMUNDA = "{http://camunda.org/schema/1.0/bpmn}"
ZEEBE = "{http://camunda.org/schema/zeebe/1.0}"
SPIFF = "{http://spiffworkflow.org/bpmn/schema/1.0/core}"
# Engines that share Camunda 7's ancestry, and its extension attributes.
FLOWABLE = ("{http://activiti.org/bpmn}", "{http://flowable.org/bpmn}")
OPERATON = "{http://operaton.org/schema/1.0/bpmn}"
_CAMUNDA_KIN = (*FLOWABLE, OPERATON)
_IDS = frozenset({"id", "sourceRef", "targetRef", "default"})
_QUALIFIED_IDS = frozenset(
    {"attachedToRef", "calledElement", "processRef", "operationRef"}
    | {"messageRef", "signalRef", "errorRef", "escalationRef"}
)


def read_xml(content: bytes) -> Xml:
    """Raises InvalidInput."""
    if len(content) > MAX_BYTES:
        raise InvalidInput(f"The file is larger than {MAX_BYTES >> 20} MB.")
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(content.lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise InvalidInput(f"The file is not well-formed XML: {error.msg}.") from None
    info: Any = root.getroottree().docinfo
    if info.system_url or (info.internalDTD is not None and info.internalDTD.entities()):
        raise InvalidInput("The file declares XML entities or a DTD, which are never read.")
    return root


def normalise(root: Xml) -> None:
    for node in root.iter("{*}*"):
        if node.tag.startswith(_CAMUNDA_KIN):
            node.set(node.tag, "")  # it stays known whose extension this was
            node.tag = CAMUNDA + tag(node)
        elif node.tag.startswith(BPMN):
            _normalise_attributes(node)
    for reference in root.iter(BPMN + "flowNodeRef"):
        reference.text = text(reference)


def _normalise_attributes(node: Any) -> None:
    for name, value in node.items():
        if name in _IDS:
            node.set(name, value.strip())
        elif name in _QUALIFIED_IDS:
            prefix, colon, local = value.strip().partition(":")
            node.set(name, local if colon and prefix in node.nsmap else value.strip())
        elif name.startswith(_CAMUNDA_KIN):
            node.set(CAMUNDA + name.partition("}")[2], value)


def tag(node: Xml) -> str:
    return node.tag.rpartition("}")[2]


def text(node: Xml | None) -> str:
    """Its own text, which may follow a child such as its documentation."""
    if node is None:
        return ""
    return "".join([node.text or "", *(child.tail or "" for child in node)]).strip()


def label(node: Xml) -> str:
    return " ".join(node.get("name", "").split())


def flag(node: Xml, attribute: str, default: bool = False) -> bool:
    value = node.get(attribute)
    return default if not value else value.strip().lower() in ("true", "1")


def extensions(node: Xml, *path: str) -> Iterator[Xml]:
    """The extension elements at a path of tags."""
    for holder in node.iterchildren(BPMN + "extensionElements"):
        yield from holder.iterfind("/".join(path))


def extension(node: Xml, *path: str) -> Xml | None:
    return next(extensions(node, *path), None)


def setting(node: Xml, name: str, attribute: str) -> str:
    """An attribute of an extension element, or nothing."""
    found = extension(node, name)
    return "" if found is None else found.get(attribute, "").strip()


def uses(node: Xml, namespace: str) -> bool:
    """Whether the file declares a modeler's namespace."""
    return namespace[1:-1] in node.nsmap.values()
