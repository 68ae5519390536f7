"""Camunda 7's form fields, which are written into the diagram itself."""

from contextlib import suppress
from datetime import datetime
from typing import Any

from engine_ext.core.forms.model import FieldType, Form, Input
from engine_ext.core.forms.settings import Setting, Template
from engine_ext.spiff.forms.reader import FormReader
from engine_ext.spiff.parser.xml import CAMUNDA, Xml, extensions, flag

_TYPES: dict[str, FieldType] = {
    **dict.fromkeys(("", "string"), "text"),
    **dict.fromkeys(("long", "integer"), "integer"),
    **dict.fromkeys(("double", "number"), "number"),
    **dict.fromkeys(("boolean", "checkbox"), "boolean"),
    "date": "date",
}
_LIMITS = {"min": "minimum", "max": "maximum", "minlength": "minLength", "maxlength": "maxLength"}


def fields_of(node: Xml) -> list[Xml]:
    fields = (
        *extensions(node, CAMUNDA + "formData", CAMUNDA + "formField"),
        *extensions(node, CAMUNDA + "formProperty"),
    )
    return [field for field in fields if field.get("id")]


class FormFieldReader(FormReader):
    def read(self, fields: list[Xml]) -> Form:
        for holder in fields[0].iterancestors(CAMUNDA + "formData"):
            if name := holder.get("businessKey"):
                self.note(name, "It does not become the case's key. Give the key with the start.")
        nodes = [node for field in fields for node in field.iter("*")]
        source = repr([(node.tag, sorted(node.items())) for node in nodes]).encode()
        return self.form([self._input(field) for field in fields], source)

    def _input(self, field: Xml) -> Input:
        name, stated = field.get("id", ""), field.get("type", "").lower()
        options = [
            {"value": value.get("id"), "label": value.get("name")}
            for value in field.iterchildren(CAMUNDA + "value")
        ]
        if not options and stated not in _TYPES:
            self.note(name, f"Its type {stated!r:.40} is not known, so it is asked for as text.")
        kind = "choice" if options else _TYPES.get(stated, "text")
        switches = {
            "required": flag(field, "required"),
            "readonly": not flag(field, "writable", default=True),
        }
        rules: dict[str, Any] = {}
        for constraint in field.iter(CAMUNDA + "constraint"):
            rule, config = constraint.get("name", "").strip().lower(), constraint.get("config", "")
            if rule in switches:
                switches[rule] = config.strip().lower() not in ("false", "0")
            elif rule in _LIMITS and (limit := self._limit(name, rule, config)) is not None:
                rules[_LIMITS[rule]] = limit
            elif rule == "pattern":
                rules |= self.pattern(name, config)
            elif rule not in _LIMITS:
                self.note(name, f"Its constraint {rule!r:.40} is not enforced: that takes Java.")
        default = self._setting(name, field.get("defaultValue") or field.get("default", ""))
        if kind == "date" and isinstance(default, str):
            with suppress(ValueError):
                default = datetime.strptime(default, "%d/%m/%Y").date()  # Camunda's own spelling
        return Input(
            path=self.path(name),
            label=self._setting(name, field.get("label") or field.get("name", "")) or name,
            type=kind,
            required=switches["required"],
            read_only=switches["readonly"],
            rules=rules,
            default=default,
            options=options,
        )

    def _limit(self, name: str, rule: str, config: str) -> Setting:
        setting = self._setting(name, config)
        return self.number(name, rule, setting) if isinstance(setting, str) else setting

    def _setting(self, name: str, source: str) -> Setting:
        """Plain text, unless it holds `${…}`."""
        if "${" not in source and "#{" not in source:
            return source or None
        if source.strip()[:2] in ("${", "#{"):
            return self.expression(name, source)
        return Template((self.expression(name, "${''}" + source) or source,))
