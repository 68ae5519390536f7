"""What differs between two versions of a process."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping

from msgspec import Struct

from engine_ext.diagrams import markup
from engine_ext.diagrams.markup import Xml, local_name
from engine_ext.spiff import Definition
from engine_ext.web.pages.layout import step_names

_BPMN = markup.qualified("bpmn:")
# What an element refers to at the top of the file counts as that element's setting.
_SHARED = ("message", "signal", "error", "escalation", "itemDefinition", "dataStore", "resource")
_IGNORED = ("incoming", "outgoing", "flowNodeRef", "BPMNDiagram", "textAnnotation", *_SHARED)
_WRAPPERS = ("extensionElements", "properties", "process", "laneSet", "collaboration")
_XSI_TYPE = markup.qualified("xsi:type")
_MOST_LINES = 5000  # of a text that is compared line by line

Settings = dict[str, str]  # by what a person would call each


class Part(Struct, frozen=True):
    id: str
    name: str
    is_flow: bool
    settings: Settings


class Changed(Struct, frozen=True):
    """A setting or a file. Of a text with several lines, only those that differ."""

    name: str
    was: str | None
    now: str | None


class VersionDiff(Struct, frozen=True):
    removed: list[Part]
    added: list[Part]
    changed: list[tuple[Part, Part, list[Changed]]]
    settings: list[Changed]  # of the process as a whole, such as its PPIs
    files: list[Changed]  # decision tables, forms and called processes

    @property
    def is_empty(self) -> bool:
        return not (self.removed or self.added or self.changed or self.settings or self.files)


def compare(old: Definition, new: Definition) -> VersionDiff:
    """Elements pair by id, as in a migration, and flows by their ends. Layout does not count."""
    (before, old_settings), (after, new_settings) = _read(old), _read(new)
    kept = [(part, after[key]) for key, part in before.items() if key in after]
    return VersionDiff(
        [part for key, part in before.items() if key not in after],
        [part for key, part in after.items() if key not in before],
        [(a, b, found) for a, b in kept if (found := _differing(a.settings, b.settings))],
        _differing(old_settings, new_settings),
        _differing(_other_files(old), _other_files(new)),
    )


def _read(definition: Definition) -> tuple[dict[object, Part], Settings]:
    root, names = markup.parse(definition.files[definition.diagram]), step_names(definition)
    nodes = {node.get("id", ""): node for node in root.iter(f"{_BPMN}*")}
    shared = {key: node for key, node in nodes.items() if local_name(node) in _SHARED}
    own = {*names, *(flow.id for flow in definition.flows)}
    defaults = {node.get("default") for node in nodes.values()}

    def settings(key: str, **more: str | None) -> Settings:
        found = _joined(_settings(nodes[key], (), own, shared)) if key in nodes else {}
        return found | {name: value for name, value in more.items() if value}

    parts: dict[object, Part] = {
        key: Part(key, names[key], False, settings(key, kind=_words(each.type), lane=each.lane))
        for key, each in definition.elements.items()
    }
    for flow in definition.flows:
        ends = (flow.source, flow.target)
        name = " → ".join(names.get(end, end) for end in ends)
        found = settings(flow.id, default="yes" if flow.id in defaults else None)
        parts[flow.id if ends in parts else ends] = Part(flow.id, name, True, found)
    return parts, _joined(_children(root, (), own, shared))


def _settings(
    node: Xml, path: tuple[str, ...], own: Collection[str], shared: Mapping[str, Xml], key: str = ""
) -> Iterator[tuple[str, str]]:
    """`own` are the ids of parts, which are compared apart. The attribute `key` is in the path."""
    skipped = (key, _XSI_TYPE, *(("id", "default") if str(node.tag).startswith(_BPMN) else ()))
    given = {str(k).rpartition("}")[2]: str(v) for k, v in sorted(node.items()) if k not in skipped}
    given["value"] = (node.text or "").strip() or given.get("value", "")
    if path and not (any(given.values()) or len(node) or local_name(node) in _WRAPPERS):
        yield " › ".join(path), "yes"
    for name, value in given.items():
        if name.endswith("Ref") and (named := shared.get(value.rpartition(":")[2])) is not None:
            others = {key: each for key, each in shared.items() if each is not named}
            yield from _settings(named, (_words(local_name(named)),), own, others)
        elif value:
            yield " › ".join(path if name == "value" and path else (*path, _words(name))), value
    yield from _children(node, path, own, shared)


def _children(
    node: Xml, path: tuple[str, ...], own: Collection[str], shared: Mapping[str, Xml]
) -> Iterator[tuple[str, str]]:
    for child in node.iterchildren("*"):
        tag, is_bpmn = local_name(child), str(child.tag).startswith(_BPMN)
        if tag in _IGNORED and (is_bpmn or tag == "BPMNDiagram"):
            continue
        if is_bpmn and child.get("id") in own:
            continue
        # A vendor's entry, such as a property, goes by its name and not by its place.
        key = next((k for k in ("name", "key", "target", "id") if child.get(k) and not is_bpmn), "")
        name = child.get(key, "") if key else ""
        step = name if tag == "property" and name else f"{_words(tag)} {name}".strip()
        yield from _settings(child, path if tag in _WRAPPERS else (*path, step), own, shared, key)


def _joined(pairs: Iterator[tuple[str, str]]) -> Settings:
    values: dict[str, list[str]] = {}
    for name, value in pairs:
        values.setdefault(name, []).append(value)
    return {name: "\n".join(each) for name, each in values.items()}


def _differing(old: Settings, new: Settings) -> list[Changed]:
    names = [name for name in old | new if old.get(name) != new.get(name)]
    return [Changed(name, *_without_common_lines(old.get(name), new.get(name))) for name in names]


def _without_common_lines(old: str | None, new: str | None) -> tuple[str | None, str | None]:
    if old is None or new is None:
        return old, new
    a, b = ([line.strip() for line in text.splitlines()][:_MOST_LINES] for text in (old, new))
    edits = [
        each for each in difflib.SequenceMatcher(None, a, b).get_opcodes() if each[0] != "equal"
    ]
    was = "\n".join(line for _, first, last, _, _ in edits for line in a[first:last])
    now = "\n".join(line for _, _, _, first, last in edits for line in b[first:last])
    return (was or None, now or None) if edits else (old, new)


def _words(tag: str) -> str:
    return re.sub(r"(?=[A-Z])", " ", tag).lower().removesuffix(" event definition").strip()


def _other_files(definition: Definition) -> Settings:
    others = {name: file for name, file in definition.files.items() if name != definition.diagram}
    return {name: file.decode(errors="backslashreplace") for name, file in others.items()}
