"""Makes a user's JSON Schema safe to run: nothing is fetched, and no pattern reaches `re`."""

from typing import Any
from urllib.parse import unquote

from engine_ext.core.forms.conversion import from_text
from engine_ext.core.forms.model import Schema
from engine_ext.core.forms.rules import faults_of
from engine_ext.spiff.forms.reader import FormReader

_PLAIN = frozenset({"type", "enum", "const", "required", "format", "uniqueItems"})
_NUMBERS = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength"}
    | {"minItems", "maxItems", "minProperties", "maxProperties", "multipleOf"}
)
_HOLD_SCHEMAS = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
    | {"items", "additionalItems", "contains", "additionalProperties", "propertyNames"}
)
_NOT_ENFORCED = (
    *("patternProperties", "prefixItems", "unevaluatedProperties", "unevaluatedItems"),
    *("dependentRequired", "dependentSchemas", "$dynamicRef", "$recursiveRef"),
)


class SchemaReader(FormReader):
    root: Any = None

    def resolved(
        self, name: str, schema: Any, trail: tuple[str, ...]
    ) -> tuple[Schema, tuple[str, ...]] | None:
        """With its `$ref` replaced by what that names, and the references that led here."""
        while isinstance(schema, dict) and "$ref" in schema:
            reference = str(schema["$ref"])
            if not reference.startswith("#"):
                self.note(name, f"It is left out: {reference!r:.80} is never fetched. Copy it in.")
                return None
            if reference in trail:
                self.note(name, f"It is left out where {reference!r:.80} refers to itself.")
                return None
            if not isinstance(target := _pointed_at(self.root, reference), dict):
                self.note(name, f"It is left out: the schema has no {reference!r:.80}.")
                return None
            self.count(0)
            trail += (reference,)
            schema = target | {key: value for key, value in schema.items() if key != "$ref"}
        return (schema if isinstance(schema, dict) else {}), trail

    def rules(self, name: str, schema: Schema, trail: tuple[str, ...], depth: int) -> Schema:
        """Only keywords that are known here get through, so no `$schema` swaps the validator."""
        self.count(depth)

        def inner(value: Any) -> Any:
            if isinstance(value, list):
                return [inner(each) for each in value]
            if not isinstance(value, dict):
                return value
            found = self.resolved(name, value, trail)
            return self.rules(name, *found, depth + 1) if found else {}

        rules = {}
        for keyword, value in schema.items():
            if keyword in _PLAIN or keyword in _NUMBERS:
                rules[keyword] = from_text("number", value, {}) if keyword in _NUMBERS else value
            elif keyword in _HOLD_SCHEMAS:
                rules[keyword] = inner(value)
            elif keyword in ("properties", "dependencies") and isinstance(value, dict):
                rules[keyword] = {key: inner(each) for key, each in value.items()}
            elif keyword == "pattern":
                rules |= self.pattern(name, str(value))
            elif keyword in _NOT_ENFORCED:
                self.note(name, f"Its rule {keyword} is not enforced.")
        for keyword, reason in faults_of(rules).items() if rules else ():
            self.note(name, f"Its rule {keyword} is not enforced: {reason:.200}.")
            del rules[keyword]
        return rules


def _pointed_at(root: Any, reference: str) -> Any:
    if reference != "#" and not reference.startswith("#/"):
        return None
    for key in unquote(reference).split("/")[1:]:
        if isinstance(root, list):
            root = {str(place): item for place, item in enumerate(root)}
        key = key.replace("~1", "/").replace("~0", "~")
        root = root.get(key) if isinstance(root, dict) else None
    return root
