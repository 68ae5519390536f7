"""What differs between two versions of a process."""

import re
from collections.abc import Collection, Iterator

from msgspec import Struct

from engine_ext.core.model import Element
from engine_ext.diagrams import markup
from engine_ext.diagrams.markup import Xml, local_name
from engine_ext.spiff import Definition

_WIRING = ("incoming", "outgoing")
_REFERENCES = ("id", "default")


class Part(Struct, frozen=True):
    id: str
    name: str
    is_flow: bool
    content: tuple[object, ...]


class VersionDiff(Struct, frozen=True):
    removed: list[Part]
    added: list[Part]
    changed: list[tuple[Part, Part]]
    other_files: bool  # whether decision tables, forms or called processes differ


def compare(old: Definition, new: Definition) -> VersionDiff:
    """Elements pair by id, as in a migration, and flows by their ends. Layout does not count."""
    before, after = _parts(old), _parts(new)
    kept = [(part, after[key]) for key, part in before.items() if key in after]
    return VersionDiff(
        [part for key, part in before.items() if key not in after],
        [part for key, part in after.items() if key not in before],
        [(was, now) for was, now in kept if was.content != now.content],
        _other_files(old) != _other_files(new),
    )


def _parts(definition: Definition) -> dict[object, Part]:
    root, elements = markup.parse(definition.files[definition.diagram]), definition.elements
    nodes = {node.get("id", ""): node for node in root.iter(markup.qualified("bpmn:*"))}
    ids = {*elements, *(flow.id for flow in definition.flows)}
    defaults = {node.get("default") for node in nodes.values()}

    def content(key: str) -> tuple[object, ...]:
        return (key in defaults, *_content(nodes[key], ids)) if key in nodes else ()

    forms = {key: form.source for key, form in definition.forms.items()}
    parts: dict[object, Part] = {
        key: Part(key, _name(element), False, (element.lane, forms.get(key), *content(key)))
        for key, element in elements.items()
    }
    for flow in definition.flows:
        ends = (flow.source, flow.target)
        name = " → ".join(_name(elements[end]) if end in elements else end for end in ends)
        parts[flow.id if ends in parts else ends] = Part(flow.id, name, True, content(flow.id))
    return parts


def _name(element: Element) -> str:
    if element.name != element.id:
        return element.name
    return f"{re.sub(r'(?=[A-Z])', ' ', element.type).lower()} {element.id}"


def _content(node: Xml, own_parts: Collection[str]) -> Iterator[object]:
    attributes = sorted(pair for pair in node.items() if pair[0] not in _REFERENCES)
    yield node.tag, attributes, (node.text or "").strip()
    for child in node.iterchildren("*"):
        if child.get("id") not in own_parts and local_name(child) not in _WIRING:
            yield from _content(child, own_parts)


def _other_files(definition: Definition) -> set[bytes]:
    return {file for name, file in definition.files.items() if name != definition.diagram}
