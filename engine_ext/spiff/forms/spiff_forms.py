"""SpiffWorkflow's forms: a JSON Schema and a UI schema, as react-jsonschema-form shows them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from engine_ext.core.errors import InvalidInput
from engine_ext.core.forms.model import FieldType, Form, Group, Input, Part, Rows, Schema
from engine_ext.core.forms.rules import FORMATS
from engine_ext.core.forms.settings import Path, Setting, Text, Variable
from engine_ext.spiff.forms.schemas import SchemaReader

_OPTIONS_FROM = "options_from_task_data_var:"
_HIDDEN_FIELDS = "form_ui_hidden_fields"
_FORMATS: dict[str, FieldType] = {
    "date": "date",
    "date-time": "datetime",
    "time": "time",
    "data-url": "file",
}
_WIDGET_FORMATS = {"alt-date": "date", "alt-datetime": "date-time", "file": "data-url"}
_OWN_WIDGETS = ("textarea", "radio", "password", "hidden")
_PLAIN_WIDGETS = (
    *("text", "select", "checkbox", "checkboxes", "updown", "range", "color", "markdown"),
    *("date", "date-time", "time", "email", "uri", *_WIDGET_FORMATS),
)
_GROUP_RULES = ("not", "anyOf", "oneOf", "minProperties", "maxProperties", "patternProperties")
_LIST_RULES = ("minItems", "maxItems", "uniqueItems", "contains")


@dataclass(frozen=True)
class _Node:
    """A place in the schema, with the same place in the UI schema."""

    schema: Schema
    ui: dict[str, Any]
    name: str = ""
    trail: tuple[str, ...] = ()  # the references that led here
    depth: int = 0

    def option(self, name: str) -> Any:
        return self.ui.get(f"ui:{name}", _object(self.ui.get("ui:options")).get(name))


@dataclass(frozen=True)
class _Layer:
    """Properties and requirements that an object has always, or under conditions."""

    conditions: tuple[Schema, ...]
    properties: dict[str, Any]
    required: list[Any]
    trail: tuple[str, ...]


class SpiffFormReader(SchemaReader):
    def read(self, schema: Any, ui: Any, source: bytes) -> Form:
        """Raises InvalidInput."""
        if not isinstance(schema, dict):
            raise InvalidInput("The form cannot be read: its schema is no JSON object.")
        self.root = schema
        top, trail = self.resolved("", schema, ()) or ({}, ())
        node = _Node(top, _object(ui), trail=trail)
        group = self._group(node, self._shared(node, ()))
        if not group.parts:
            self.note("", "The form's schema has no properties, so it asks for nothing.")
        return self.form([group], source)

    def _part(self, node: _Node, path: Path, **settings: Any) -> Part:
        self.count(node.depth)
        shared, kind = self._shared(node, path) | settings, _type_of(node.schema)
        if widget := node.option("field"):
            self.note(node.name, f"The field {widget!r:.40} is not known. A plain one stands in.")
        if kind == "object":
            return self._group(node, shared | {"required": False})
        if kind != "array":
            return self._input(node, kind, shared)
        stated = node.schema.get("items")
        if isinstance(stated, list) and not _variable_in(stated):
            self.note(node.name, "Every item is asked for like the first that the schema lists.")
        first = stated[0] if isinstance(stated, list) and stated else stated
        items, trail = self.resolved(node.name, first, node.trail) or ({}, node.trail)
        item = _Node(items, _object(node.ui.get("items")), node.name, trail, node.depth + 1)
        shared["rules"] = self._rules(node, _LIST_RULES)
        options = self._options({"anyOf": stated}) or self._options(items)
        if options or items.get("format") == "data-url":
            return Input(
                type="checklist" if options else "files",
                options=options,
                default=node.schema.get("default"),
                accept=str(node.option("accept") or ""),
                **shared,
            )
        if node.schema.get("default"):
            self.note(node.name, "A list's default rows are not filled in.")
        return Rows(
            parts=(self._part(item, ()),),
            at_first=min(int(shared["rules"].get("minItems", 0)), 20),
            fixed=node.option("addable") is False and node.option("removable") is False,
            **shared,
        )

    def _shared(self, node: _Node, path: Path) -> dict[str, Any]:
        schema = node.schema
        helps = (node.option("description") or schema.get("description"), node.option("help"))
        closed = schema.get("readOnly") or node.option("readonly") or node.option("disabled")
        shared: dict[str, Any] = {
            "path": path,
            "label": self._text(node, node.option("title") or schema.get("title", ".".join(path))),
            "help": self._text(node, "\n\n".join(str(text) for text in helps if text)),
            "read_only": bool(closed),
        }
        if path:
            name = msgspec.json.encode(node.name).decode()
            shared["hidden_if"] = self.expression("", f"=list contains({_HIDDEN_FIELDS}, {name})")
        return shared

    def _group(self, node: _Node, shared: dict[str, Any]) -> Group:
        layers = list(self._layers(node, node.schema, (), node.trail, node.depth))
        names = list(dict.fromkeys(name for layer in layers for name in layer.properties))
        for name in dict.fromkeys(str(name) for layer in layers for name in layer.required):
            if name not in names:
                self.note(name, "It is required but is no property, so it is not asked for.")
        if _object(node.schema.get("additionalProperties")):
            self.note(node.name, "Only its named properties are asked for, no additional ones.")
        rules = self._rules(node, _GROUP_RULES)
        if rules or any(layer.conditions for layer in layers):
            self.reads.update(names)
        order = _list(node.option("order"))
        rest = order.index("*") if "*" in order else len(order)
        names.sort(key=lambda name: order.index(name) if name in order else rest)
        parts = tuple(part for name in names for part in self._variants(node, name, layers))
        return Group(parts=parts, rules=rules, **shared)

    def _variants(self, node: _Node, name: str, layers: list[_Layer]) -> Iterator[Part]:
        """One part for each condition under which the property differs, and one for otherwise."""
        own = [layer for layer in layers if name in layer.properties or name in layer.required]
        always = [layer for layer in own if not layer.conditions]
        conditional = [layer for layer in own if layer.conditions]
        holds = [{"allOf": list(layer.conditions)} for layer in conditional]
        variants: list[tuple[list[_Layer], Schema | None]] = [
            ([*always, layer], condition)
            for layer, condition in zip(conditional, holds, strict=True)
        ]
        variants.append((always, {"not": {"anyOf": holds}} if holds else None))
        full_name = f"{node.name}.{name}".removeprefix(".")
        for applying, only_if in variants:
            found = [
                self.resolved(full_name, layer.properties[name], layer.trail)
                for layer in applying
                if name in layer.properties
            ]
            if pieces := [piece for piece in found if piece]:
                schema = {key: value for piece, _ in pieces for key, value in piece.items()}
                trail = tuple(reference for _, led in pieces for reference in led)
                inner = _Node(schema, _object(node.ui.get(name)), full_name, trail, node.depth + 1)
                required = any(name in layer.required for layer in applying)
                yield self._part(inner, self.path(name), required=required, only_if=only_if)

    def _layers(
        self, node: _Node, schema: Any, when: tuple[Schema, ...], trail: tuple[str, ...], depth: int
    ) -> Iterator[_Layer]:
        self.count(depth)
        schema, trail = self.resolved(node.name, schema, trail) or ({}, trail)
        yield _Layer(when, _object(schema.get("properties")), _list(schema.get("required")), trail)

        def under(inner: Any, *conditions: Schema) -> Iterator[_Layer]:
            safe = tuple(self.rules(node.name, each, trail, depth) for each in conditions)
            return self._layers(node, inner, when + safe, trail, depth + 1)

        for each in _list(schema.get("allOf")):
            yield from under(each)
        if "if" in schema:
            yield from under(schema.get("then"), {"allOf": [schema["if"]]})
            yield from under(schema.get("else"), {"not": schema["if"]})
        for name, needs in _object(schema.get("dependencies")).items():
            given = {"required": [name]}
            needs = {"required": needs} if isinstance(needs, list) else _object(needs)
            yield from under({key: needs[key] for key in needs.keys() - {"oneOf"}}, given)
            for stated in _list(needs.get("oneOf")):
                branch, _ = self.resolved(node.name, stated, trail) or ({}, trail)
                properties = dict(_object(branch.get("properties")))
                chosen = {"properties": {name: properties.pop(name, {})}}
                yield from under(branch | {"properties": properties}, given, chosen)
        for stated in _list(schema.get("oneOf")) + _list(schema.get("anyOf")):
            # The group's own rule decides which of these must be answered.
            branch, led = self.resolved(node.name, stated, trail) or ({}, trail)
            offered = {
                name: own
                for name, own in _object(branch.get("properties")).items()
                if name not in _object(schema.get("properties"))
            }
            yield _Layer(when, offered, [], led)

    def _input(self, node: _Node, kind: str, shared: dict[str, Any]) -> Input:
        schema, widget = node.schema, str(node.option("widget") or "")
        if widget and widget not in _OWN_WIDGETS + _PLAIN_WIDGETS:
            self.note(node.name, f"The widget {widget!r:.40} is not known. A plain one stands in.")
            schema = {key: value for key, value in schema.items() if key != "format"}
        named = str(schema.get("format") or _WIDGET_FORMATS.get(widget, widget))
        options = None if kind == "boolean" else self._options(schema)
        own_type = _FORMATS.get(named, "text") if kind == "string" else kind
        skipped = {"type", "format", "required", *(("enum", "anyOf", "oneOf") if options else ())}
        rules = self._rules(node, tuple(keyword for keyword in schema if keyword not in skipped))
        if own_type == "text" and named in FORMATS:
            rules["format"] = named
        elif own_type == "text" and "format" in schema:
            self.note(node.name, f"Its format {named!r:.40} is not enforced.")
        for keyword in ("minimumDate", "maximumDate"):
            if keyword in schema:
                rules[keyword] = tuple(map(self._date, str(schema[keyword]).split(",")))
        default = schema.get("default", schema.get("const") if widget == "hidden" else None)
        shared["read_only"] |= widget == "hidden"
        return Input(
            type="choice" if options else own_type,  # type: ignore[arg-type]
            widget=widget if widget in _OWN_WIDGETS else "textarea" * (widget == "markdown"),  # type: ignore[arg-type]
            rules=rules,
            default=self._text(node, default) if isinstance(default, str) else default,
            options=options,
            as_text=own_type in ("date", "datetime") and not options,
            placeholder=str(node.option("placeholder") or ""),
            accept=str(node.option("accept") or ""),
            mismatch=str(schema.get("validationErrorMessage") or ""),
            **shared,
        )

    def _options(self, schema: Schema) -> Setting:
        alternatives = _list(schema.get("anyOf")) or _list(schema.get("oneOf"))
        if name := _variable_in(alternatives):
            return self.variable(name)
        if values := _list(schema.get("enum")):
            labels = dict(enumerate(_list(schema.get("enumNames"))))
            return [{"value": value, "label": labels.get(at)} for at, value in enumerate(values)]
        options = [
            {"value": value, "label": each.get("title")}
            for each in map(_object, alternatives)
            for value in ([each["const"]] if "const" in each else _list(each.get("enum")))
        ]
        return options if len(options) >= len(alternatives) > 0 else None

    def _date(self, limit: str) -> Setting:
        """`today`, a date, or `field:name` for an answer beside it."""
        if (limit := limit.strip()).startswith("field:"):
            return Variable(("this", *self.variable(limit.split(":")[1]).path))
        return self.expression("", "=today()") if limit == "today" else limit

    def _rules(self, node: _Node, keywords: tuple[str, ...]) -> Schema:
        stated = {keyword: node.schema[keyword] for keyword in keywords if keyword in node.schema}
        return self.rules(node.name, stated, node.trail, node.depth)

    def _text(self, node: _Node, source: Any) -> Text:
        return self.template(node.name, str(source or ""), feel=False)


def _type_of(schema: Schema) -> str:
    stated = schema.get("type")
    for kind in stated if isinstance(stated, list) else [stated]:
        if kind in ("string", "integer", "number", "boolean", "object", "array"):
            return str(kind)
    return "object" if "properties" in schema else "array" if "items" in schema else "string"


def _variable_in(listed: Any) -> str:
    """Of `["options_from_task_data_var:name"]`."""
    first = str(listed[0]) if listed else ""
    return first.removeprefix(_OPTIONS_FROM) if first.startswith(_OPTIONS_FROM) else ""


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
