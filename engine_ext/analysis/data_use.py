"""Which variables a task reads and writes, as far as its events and its diagram show."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

from msgspec import Struct

from engine_ext.core.events import Trace
from engine_ext.diagrams.editing import DiagramEditor
from engine_ext.diagrams.markup import Xml, local_name

if TYPE_CHECKING:  # a log alone is analysed without loading SpiffWorkflow
    from engine_ext.spiff import Definition

_SAMPLE = 2000  # cases
_MANY_VALUES = 5  # among more, the same value twice is no coincidence

# Where a diagram names a variable that is written: attributes by their tag, and tags by their text.
_WRITING_ATTRIBUTES = {
    "outputParameter": "name",
    "output": "target",
    "out": "target",
    "loopCharacteristics": "outputCollection",
}
_WRITING_TAGS = ("resultVariable", "variableName", "messageVariable", "loopDataOutputRef")
_SILENT_TAGS = ("incoming", "outgoing", "sourceRef", "targetRef", *_WRITING_TAGS)
_SILENT_ATTRIBUTES = ("id", "name", "label", "type", "target", "default", "resultVariable")
_ASSIGNED = re.compile(
    r"""(\w+)(?:\[[^\]]*\]|\.\w+)*\s*(?:[-+*/|&%]?=(?!=)|\.(?:append|extend|update|add|pop)\()"""
    r"""|setVariable\(\s*["'](\w+)"""
)
_PLACEHOLDER = re.compile(r"[$#{]\{.*?\}", re.DOTALL)


class DataUse(Struct, frozen=True):
    """Reads are overestimated: any mention of a name counts."""

    writes: frozenset[str] = frozenset()
    mentions: str = ""
    reads_all: bool = False  # a decision or a called process, whose inputs are in another file

    def reads(self, variable: str) -> bool:
        pattern = rf"(?<!\w){re.escape(variable)}(?!\w)"
        return self.reads_all or re.search(pattern, self.mentions) is not None


class FormUse(Struct, frozen=True):
    """The variables of a task's form, which may lie in a file that the diagram only names."""

    editable: frozenset[str] = frozenset()
    shown: frozenset[str] = frozenset()  # in locked fields, texts and conditions


def forms_of(definition: "Definition") -> dict[str, FormUse]:
    """By the task's name."""
    forms = {}
    for element in definition.elements.values():
        if form := definition.forms.get(element.id):
            fields = {field.name.partition(".")[0]: field.read_only for field in form.fields}
            editable = frozenset(name for name, is_locked in fields.items() if not is_locked)
            forms[element.name] = FormUse(editable, form.reads.union(fields))
    return forms


class LoggedData:
    """A task writes a variable if it ever changes it, and reads one that it mostly hands on.

    That says nothing where an export repeats the variable on every later event.
    """

    def __init__(
        self,
        traces: Iterable[Trace],
        forms: Mapping[str, FormUse] | None = None,
        pauses: Iterable[str] = (),
    ) -> None:
        """`forms` go by activity. At the `pauses`, an owner's deadline stands still."""
        self._forms, self.pauses = forms or {}, frozenset(pauses)
        self.values: dict[str, set[str]] = defaultdict(set)
        self._changed: Counter[tuple[str, str]] = Counter()
        self._kept: Counter[tuple[str, str]] = Counter()
        self._sparse: set[str] = set()
        for trace in islice(traces, _SAMPLE):
            known = dict(trace.attributes)
            for event in trace.activities:
                self._sparse |= known.keys() - event.data.keys()
                for name, value in event.data.items():
                    is_kept = name in known and known[name] == value
                    (self._kept if is_kept else self._changed)[event.activity, name] += 1
                    self.values[name].add(repr(value))
                known |= event.data

    def use(self, activity: str) -> DataUse:
        writes = {name for name in self.values if self._changed[activity, name]}
        varied = (name for name in self._sparse if len(self.values.get(name, ())) > _MANY_VALUES)
        handed_on = (n for n in varied if self._kept[activity, n] > self._changed[activity, n])
        form = self._forms.get(activity, FormUse())
        writes |= form.editable - self.values.keys()
        seen = (form.shown - form.editable) | (form.editable - writes)
        return DataUse(frozenset(writes), "\n".join([*handed_on, *seen]))


def element_use(editor: DiagramEditor, element: Xml, logged: LoggedData) -> DataUse:
    """Of a node with all that it holds, or of a flow."""
    observed = logged.use(label(element))
    writes, mentions = set(observed.writes), [observed.mentions]
    for part in element.iter("{*}*"):
        writes.update(_written(part))
        mentions += _mentioned(part)
        for name, is_editable in _form_fields(editor, part):
            # A field that the log never shows this task to change is only there to be seen.
            if is_editable and (name in observed.writes or name not in logged.values):
                writes.add(name)
            else:
                mentions.append(name)
        if local_name(part) == "dataOutputAssociation":
            writes.update(_data_objects(editor, part, "targetRef"))
        if local_name(part) == "dataInputAssociation":
            mentions += _data_objects(editor, part, "sourceRef")
    opaque = ("businessRuleTask", "callActivity")
    reads_all = any(local_name(part) in opaque for part in element.iter("{*}*"))
    return DataUse(frozenset(writes - {""}), "\n".join(mentions), reads_all)


def label(node: Xml) -> str:
    """What the engine calls it in a history."""
    return " ".join(node.get("name", "").split()) or node.get("id", "")


def _written(part: Xml) -> Iterator[str]:
    kind = local_name(part)
    for key, value in part.items():
        if str(key).rpartition("}")[2] in ("resultVariable", _WRITING_ATTRIBUTES.get(kind)):
            yield str(value).partition(".")[0]
        yield from (found[2] for found in _ASSIGNED.finditer(str(value)) if found[2])
    if kind in _WRITING_TAGS:
        yield (part.text or "").strip()
    if kind.lower().endswith("script"):
        yield from (found[1] or found[2] for found in _ASSIGNED.finditer(part.text or ""))


def _mentioned(part: Xml) -> Iterator[str]:
    """In prose, such as names and documentation, only placeholders count."""
    kind, text = local_name(part), part.text or ""
    for key, value in part.items():
        is_silent = str(key).rpartition("}")[2] in _SILENT_ATTRIBUTES or str(key).endswith("Ref")
        yield from _PLACEHOLDER.findall(str(value)) if is_silent else [str(value)]
    if kind not in _SILENT_TAGS:
        yield from _PLACEHOLDER.findall(text) if kind == "documentation" else [text]


def _form_fields(editor: DiagramEditor, part: Xml) -> Iterator[tuple[str, bool]]:
    """Each field's variable, and whether it can be changed. An embedded form's texts cannot."""
    if local_name(part) in ("formField", "formProperty"):
        locked = part.find(".//{*}constraint[@name='readonly']") is not None
        yield part.get("id", ""), not locked and part.get("writable") != "false"
    form = editor.elements.get(part.get("formKey", "?").rpartition(":")[2])
    if form is not None:
        components: list[dict[str, object]] = []
        with suppress(ValueError, RecursionError):
            json.loads(form.text or "", object_hook=components.append)
        for component in components:
            if key := component.get("key"):
                locked = bool(component.get("readonly") or component.get("disabled"))
                yield str(key).partition(".")[0], not locked
            texts = (value for value in component.values() if isinstance(value, str))
            yield from ((text, False) for text in texts if text.startswith("=") or "{{" in text)


def _data_objects(editor: DiagramEditor, association: Xml, end: str) -> Iterator[str]:
    for entry in association.iterchildren(f"{{*}}{end}"):
        if (reference := editor.elements.get((entry.text or "").strip())) is not None:
            shared = reference.get("dataObjectRef") or reference.get("dataStoreRef")
            yield from filter(None, [" ".join(reference.get("name", "").split()), shared])
            yield reference.get("id", "")
