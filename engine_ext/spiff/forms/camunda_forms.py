"""Camunda Modeler's `.form` files, which are those of the form-js library."""

import re
from typing import Any

import msgspec

from engine_ext.core.errors import InvalidInput
from engine_ext.core.forms.model import Display, FieldType, Form, Group, Input, Part, Rows
from engine_ext.core.forms.settings import Setting, Text
from engine_ext.spiff.forms.reader import FormReader

_TYPES: dict[str, FieldType] = {
    **dict.fromkeys(("textfield", "textarea", "expression"), "text"),
    **dict.fromkeys(("select", "radio"), "choice"),
    **dict.fromkeys(("checklist", "taglist"), "checklist"),
    "number": "number",
    "checkbox": "boolean",
    "filepicker": "file",
}
_MOMENTS: dict[str, FieldType] = {"date": "date", "time": "time", "datetime": "datetime"}
_WIDGETS = {"textarea": "textarea", "radio": "radio", "checkbox": "tick", "expression": "hidden"}
_LIMITS = {"min": "minimum", "max": "maximum", "minLength": "minLength", "maxLength": "maxLength"}
_NOT_SHOWN = {
    "html": "HTML is not shown, because a form may put nothing but text into a page. Use a text.",
    "iframe": "A page from another address is not shown. Link to it from a text.",
    "documentPreview": "It is not shown, because there is no Camunda document store here.",
}
_LINE_BREAK = re.compile(r"<br\s*/?>", re.I)
_END_TAG = re.compile(r"</[a-z]+\d?>", re.I)


class _Component(msgspec.Struct, rename="camel"):
    type: str = ""
    id: str = ""
    key: str = ""
    path: str = ""
    subtype: str = ""
    label: str = ""
    date_label: str = ""
    time_label: str = ""
    description: str = ""
    text: str = ""
    source: str = ""
    alt: str = ""
    accept: str = ""
    expression: str = ""
    values_key: str = ""
    values_expression: str = ""
    data_source: str = ""
    columns_expression: str = ""
    values: list[Any] = []
    columns: Any = None
    components: list[dict[str, Any]] = []
    validate: dict[str, Any] = {}
    conditional: dict[str, Any] = {}
    appearance: dict[str, Any] = {}
    default_value: Any = None
    readonly: Any = False
    disabled: Any = False
    multiple: Any = False
    increment: Any = None
    decimal_digits: Any = None
    serialize_to_string: bool = False
    disallow_passed_dates: bool = False
    allow_add_remove: bool = True
    default_repetitions: int = 1

    @property
    def name(self) -> str:
        return self.key or self.path or self.id or self.type


def is_camunda_form(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("components"), list)


class CamundaFormReader(FormReader):
    def read(self, document: Any, source: bytes) -> Form:
        """Raises InvalidInput."""
        if not isinstance(document, dict):
            raise InvalidInput("The form cannot be read: it is no JSON object.")
        return self.form(self._parts_of(_component(document), 0), source)

    def _parts_of(self, holder: _Component, depth: int) -> list[Part]:
        parts = (self._part(_component(each), depth + 1) for each in holder.components)
        return [part for part in parts if part]

    def _part(self, own: _Component, depth: int) -> Part | None:
        self.count(depth)
        hide = own.conditional.get("hide")
        label = (own.date_label if own.subtype != "time" else own.time_label) or own.label
        shared: dict[str, Any] = {
            "label": self._text(own, label),
            "help": self._text(own, own.description),
            "hidden_if": self.expression(own.name, str(hide), feel=True) if hide else None,
            "read_only": own.disabled is True or self._read_only(own),
        }
        if own.type == "dynamiclist" and own.path:
            return Rows(
                path=self.path(own.path),
                parts=tuple(self._parts_of(own, depth)),
                at_first=min(max(own.default_repetitions, 0), 20),
                fixed=not own.allow_add_remove,
                **shared,
            )
        if own.components:
            path = self.path(own.path) if own.path else ()
            return Group(path=path, parts=tuple(self._parts_of(own, depth)), **shared)
        if own.key and own.type != "button":
            return self._input(own, shared)
        return self._display(own, shared)

    def _display(self, own: _Component, shared: dict[str, Any]) -> Display | None:
        match own.type:
            case "text":
                if _END_TAG.search(own.text):
                    self.note(own.name, "The HTML in it is shown as text. Use Markdown.")
                content = self._text(own, _LINE_BREAK.sub("\n", own.text))
                return Display(kind="markdown", content=content, **shared)
            case "image" if own.source.startswith(("=", "data:image/", "{{")):
                shared["label"] = self._text(own, own.alt)
                return Display(kind="image", content=self._text(own, own.source), **shared)
            case "image":
                self.note(own.name, "A picture from another address is not shown. Use a data: URL.")
            case "table":
                rows = self._setting(own, own.data_source)
                columns = self._setting(own, own.columns_expression or own.columns)
                return Display(kind="table", content=rows, columns=columns, **shared)
            case "separator":
                return Display(kind="separator", **shared)
            case "button" | "spacer" | "group":
                pass
            case kind:
                unknown = f"It is not shown: it has no key, or {kind!r:.40} is no known component."
                self.note(own.name, _NOT_SHOWN.get(kind, unknown))
        return None

    def _input(self, own: _Component, shared: dict[str, Any]) -> Input:
        kind = self._type(own)
        options = self._setting(own, own.values_expression) or own.values
        if own.type == "expression":
            shared |= {"formula": self.expression(own.name, own.expression), "read_only": True}
        return Input(
            path=self.path(own.key),
            type=kind,
            widget=_WIDGETS.get(own.type, ""),  # type: ignore[arg-type]
            required=bool(own.validate.get("required")),
            rules=self._rules(own, kind),
            # A disabled field is never submitted, so its default is only a sample.
            default=None if own.disabled is True else own.default_value,
            options=self.variable(own.values_key) if own.values_key else options,
            as_text=own.serialize_to_string and own.type == "number",
            prefix=self._text(own, str(own.appearance.get("prefixAdorner") or "")),
            suffix=self._text(own, str(own.appearance.get("suffixAdorner") or "")),
            accept="" if own.accept.startswith("=") else own.accept,
            mismatch=str(own.validate.get("patternErrorMessage") or ""),
            **shared,
        )

    def _type(self, own: _Component) -> FieldType:
        if own.type == "datetime":
            return _MOMENTS.get(own.subtype, "date")
        if own.type == "number" and own.decimal_digits in (0, "0"):
            return "integer"
        if own.type == "filepicker":
            self.note(own.name, "Files are kept in the variable as data: URLs, not as documents.")
            return "files" if own.multiple else "file"
        if own.type not in _TYPES:
            self.note(own.name, f"{own.type!r:.40} is no known component. A plain field stands in.")
        return _TYPES.get(own.type, "choice" if own.values else "text")

    def _rules(self, own: _Component, kind: FieldType) -> dict[str, Setting]:
        stated, rules = own.validate, {}
        for name, keyword in _LIMITS.items():
            if (limit := self._number(own, name, stated.get(name))) is not None:
                rules[keyword] = limit
        if stated.get("validationType") in ("email", "phone"):
            rules["format"] = stated["validationType"]
        elif stated.get("pattern"):
            rules |= self.pattern(own.name, str(stated["pattern"]))
        digits = self._number(own, "decimalDigits", own.decimal_digits)
        if kind == "number" and isinstance(digits, int) and 0 < digits < 100:
            rules["decimals"] = digits
        step = self._number(own, "increment", own.increment)
        if isinstance(step, int | float) and step > 0:
            rules["multipleOf"] = step
        if own.disallow_passed_dates and kind != "time":
            rules["minimumDate"] = (self.expression(own.name, "=today()"),)
        return rules

    def _number(self, own: _Component, what: str, stated: Any) -> Setting:
        if stated in (None, "") or str(stated).startswith("="):
            return self._setting(own, stated or None)
        return self.number(own.name, what, stated)

    def _read_only(self, own: _Component) -> Setting:
        """One whose condition cannot be read stays closed."""
        setting = self._setting(own, own.readonly)
        return setting is None or setting

    def _setting(self, own: _Component, stated: Any) -> Setting:
        is_expression = isinstance(stated, str) and stated.startswith("=")
        return self.expression(own.name, stated) if is_expression else stated

    def _text(self, own: _Component, source: str) -> Text:
        if source.startswith("="):
            return self.expression(own.name, source) or ""
        return self.template(own.name, source, feel=True)


def _component(stated: Any) -> _Component:
    given = {name: value for name, value in stated.items() if value is not None}
    try:
        return msgspec.convert(given, _Component, strict=False)
    except msgspec.ValidationError as error:
        name = given.get("key") or given.get("id") or given.get("type")
        raise InvalidInput(f"The form cannot be read at {name!r:.80}: {error}.") from None
