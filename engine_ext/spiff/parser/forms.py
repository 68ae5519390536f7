"""A user task's form: Camunda 7's fields, or a Camunda 8 form embedded in the diagram."""

from typing import Any, Literal

import msgspec

from engine_ext.core.forms import Field
from engine_ext.spiff.parser.context import Place
from engine_ext.spiff.parser.xml import CAMUNDA, ZEEBE, Xml, extensions, flag, setting, text

_TYPES: dict[str, Literal["text", "integer", "number", "boolean", "date", "choice"]] = {
    "long": "integer",
    "integer": "integer",
    "double": "number",
    "number": "number",
    "boolean": "boolean",
    "checkbox": "boolean",
    "date": "date",
}


class _Option(msgspec.Struct):
    value: str | int | float | bool
    label: str = ""


class _Component(msgspec.Struct, rename="camel"):
    type: str = ""
    subtype: str = ""
    key: str = ""
    label: str = ""
    date_label: str = ""
    validate: dict[str, Any] = {}
    values: list[_Option] = []
    components: list["_Component"] = []


def read_form(place: Place) -> tuple[Field, ...]:
    node, parsed = place.node, place.context.forms
    if key := setting(node, ZEEBE + "formDefinition", "formKey").rpartition(":")[2]:
        if place.file not in parsed:
            parsed[place.file] = {
                form.get("id", ""): _embedded_fields(Place(place.context, form, place.file))
                for form in node.getroottree().getroot().iter(ZEEBE + "userTaskForm")
            }
        return parsed[place.file].get(key, ())
    fields = (
        *extensions(node, CAMUNDA + "formData", CAMUNDA + "formField"),
        *extensions(node, CAMUNDA + "formProperty"),
    )
    if defaulted := [field.get("id", "") for field in fields if field.get("defaultValue")]:
        place.note(f"The form's default values are not applied: {', '.join(defaulted)}.")
    return tuple(_camunda_field(field) for field in fields if field.get("id"))


def _camunda_field(field: Xml) -> Field:
    name = field.get("id", "")
    choices = tuple(
        (value.get("id", ""), value.get("name") or value.get("id", ""))
        for value in field.iterchildren(CAMUNDA + "value")
    )
    required = flag(field, "required") or any(
        rule.get("name") == "required" and flag(rule, "config", default=True)
        for rule in field.iter(CAMUNDA + "constraint")
    )
    kind = "choice" if choices else _TYPES.get(field.get("type", ""), "text")
    return Field(name, field.get("label") or field.get("name") or name, kind, required, choices)


def _embedded_fields(place: Place) -> tuple[Field, ...]:
    try:
        work = [msgspec.json.decode(text(place.node), type=_Component)]
    except (msgspec.DecodeError, RecursionError) as error:
        place.refuse(f"The form cannot be read: {error}.")
        return ()
    fields = []
    while work:
        part = work.pop()
        work += reversed(part.components)
        if part.key:
            choices = tuple((str(one.value), one.label or str(one.value)) for one in part.values)
            kind = "choice" if choices else _TYPES.get(part.subtype or part.type, "text")
            required = bool(part.validate.get("required"))
            name = part.label or part.date_label or part.key
            fields.append(Field(part.key, name, kind, required, choices))
    return tuple(fields)
