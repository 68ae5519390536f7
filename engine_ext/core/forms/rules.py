"""Checks answers against JSON Schema, and puts what is wrong into words."""

import re
from collections.abc import Iterator, Mapping
from datetime import date
from fractions import Fraction
from functools import cache
from typing import Any

from engine_ext.core.expressions import patterns
from engine_ext.core.expressions.limits import Refused
from engine_ext.core.forms.conversion import has_type
from engine_ext.core.forms.model import Input, Schema
from engine_ext.core.forms.settings import Option, as_json, as_text
from engine_ext.core.text import counted, listed

MAX_FILES = 100  # in one field
MAX_FILE_BYTES = 5 * 2**20  # of those together

_FILE = {"type": "string", "format": "data-url"}
_TYPES: dict[str, tuple[Schema, str]] = {
    "text": ({"type": "string"}, "must be text"),
    "integer": ({"type": "integer"}, "must be a whole number"),
    "number": ({"type": "number"}, "must be a number such as 12.5"),
    "boolean": ({"type": "boolean"}, "must be true or false"),
    "date": ({}, "must be a date such as 2030-01-31"),
    "datetime": ({}, "must be a date and time such as 2030-01-31T09:30:00Z"),
    "time": ({}, "must be a time such as 09:30"),
    "choice": ({}, ""),
    "checklist": ({"type": "array"}, "must be a list"),
    "file": (_FILE, "must be a file, as a data: URL"),
    "files": ({"type": "array", "items": _FILE}, "must be a list of files, as data: URLs"),
}
_FORMATS = {
    "email": (r"[^@\s]+@[^@\s.]+(\.[^@\s.]+)*", "an email address"),
    "phone": (r"(\+|00)[1-9]([ -]?\d){5,22}", "an international number such as +47 22 00 00 00"),
    "uri": (r"[A-Za-z][A-Za-z0-9+.-]*:\S+", "an address such as https://example.org"),
    "uuid": (r"[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}", "a UUID"),
    "data-url": (r"data:[^,]*;base64,[A-Za-z0-9+/]*=*", "a file, as a data: URL"),
}
FORMATS = frozenset(_FORMATS)
_WORDING = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be more than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "must be a multiple of {}",
    "pattern": "must match the pattern {}",
    "const": "must be {}",
    "uniqueItems": "must not hold the same entry twice",
}
_SIZES = {
    "minLength": ("at least", "character", ""),
    "maxLength": ("at most", "character", ""),
    "minItems": ("at least", "entry", "entries"),
    "maxItems": ("at most", "entry", "entries"),
    "minProperties": ("at least", "answer", ""),
    "maxProperties": ("at most", "answer", ""),
}
_LIMITS = ("minimum", "maximum", "minLength", "maxLength")  # which an expression may give
_ESCAPE = re.compile(r"\\u([0-9A-Fa-f]{4})|\\.", re.S)


def for_re2(pattern: str) -> str:
    """JavaScript's spelling of a code point, as RE2 has it. Raises ValueError if RE2 refuses."""
    pattern = _ESCAPE.sub(lambda found: f"\\x{{{found[1]}}}" if found[1] else found[0], pattern)
    patterns.search("", pattern)
    return pattern


def faults_of(schema: Schema) -> dict[str, str]:
    """The keywords whose values JSON Schema does not allow, each with the reason."""
    validator = _validator()
    errors = validator(validator.META_SCHEMA).iter_errors(schema)
    return {error.path[0]: error.message for error in errors if error.path}


def satisfies(value: Any, schema: Schema) -> bool:
    return bool(_validator()(schema).is_valid(as_json(value)))


def complaint_about(
    part: Input, value: Any, rules: Mapping[str, Any], options: Mapping[str, Option]
) -> str | None:
    """The end of a sentence that begins with the field's label, if the answer is wrong."""
    schema, wrong_type = _TYPES[part.type]
    if part.type == "files" and isinstance(value, list) and len(value) > MAX_FILES:
        return f"must not have more than {MAX_FILES} files"
    if not has_type(part.type, value) or not satisfies(value, schema):
        return wrong_type
    entries = value if part.type in ("checklist", "files") else [value]
    if part.type in ("file", "files") and sum(map(len, entries)) > MAX_FILE_BYTES * 4 // 3 + 4096:
        return f"must not be larger than {MAX_FILE_BYTES >> 20} MB"
    if part.type == "text" and "\0" in value:
        return "must not hold a NUL character"
    if part.type in ("choice", "checklist"):
        texts = [as_text(entry) for entry in entries]
        if len(set(texts)) < len(texts):
            return _WORDING["uniqueItems"]
        for text, entry in zip(texts, entries, strict=True):
            if text not in options or not satisfies(entry, {"const": as_json(options[text].value)}):
                offered = listed([repr(option.value) for option in options.values()], 10)
                return f"has no choice {entry!r:.40}. It has {offered or 'none'}"
    return broken_rule(value, rules, part.mismatch)


def broken_rule(value: Any, rules: Mapping[str, Any], mismatch: str = "") -> str | None:
    schema = {
        keyword: as_json(rule)
        for keyword, rule in rules.items()
        if keyword not in _LIMITS or type(as_json(rule)) in (int, float)
    }
    for error in _validator()(schema).iter_errors(as_json(value)):
        keyword, rule = error.validator, error.validator_value
        if keyword == "pattern" and mismatch:
            return f"is not right: {mismatch.removesuffix('.')}"
        if keyword in _SIZES:
            bound, noun, plural = _SIZES[keyword]
            return f"must have {bound} {counted(rule, noun, plural)}"
        if keyword in _WORDING:
            return _WORDING[keyword].format(as_text(rule))
        if keyword in ("format", "minimumDate", "maximumDate", "decimals"):
            return str(error.message)
        return f"does not meet the rule {keyword}: {as_text(rule):.200}"
    return None


def date_limit(keyword: str, limits: Any) -> str | None:
    """The strictest of the limits that are dates, in ISO 8601."""
    days = []
    for limit in limits or ():
        try:
            days.append(date.fromisoformat(as_text(limit)[:10]).isoformat())
        except ValueError:
            continue  # it names a field that is still empty
    return (max if keyword == "minimumDate" else min)(days, default=None)


def _pattern(text: Any, pattern: str) -> str | None:
    try:
        return None if not isinstance(text, str) or patterns.search(text, pattern) else "no match"
    except Refused:
        return "too long to check"


def _format(text: Any, name: str) -> str | None:
    if not isinstance(text, str) or name not in _FORMATS:
        return None
    pattern, what = _FORMATS[name]
    if name == "data-url":  # `re` is linear on this one, and has no limit of size
        return None if re.fullmatch(pattern, text) else f"must be {what}"
    return _pattern(text, f"^(?:{pattern})$") and f"must be {what}"


def _multiple(number: Any, step: float) -> str | None:
    """By the decimals as they were written: in binary, 0.3 is no multiple of 0.1."""
    is_number = type(number) in (int, float)
    return "no multiple" if is_number and Fraction(str(number)) % Fraction(str(step)) else None


def _decimals(number: Any, digits: int) -> str | None:
    fault = _multiple(number, float(f"1e-{digits}"))
    return fault and f"must have at most {counted(digits, 'decimal')}"


def _not_before(text: Any, limits: Any) -> str | None:
    day = date_limit("minimumDate", limits)
    return f"must not be before {day}" if day and str(text)[:10] < day else None


def _not_after(text: Any, limits: Any) -> str | None:
    day = date_limit("maximumDate", limits)
    return f"must not be after {day}" if day and str(text)[:10] > day else None


@cache
def _validator() -> Any:
    from jsonschema import Draft7Validator, ValidationError, validators

    def keyword(check: Any) -> Any:
        def errors(validator: Any, rule: Any, value: Any, schema: Any) -> Iterator[Exception]:
            if message := check(value, rule):
                yield ValidationError(message)

        return errors

    checks = {
        "pattern": _pattern,
        "format": _format,
        "multipleOf": _multiple,
        "decimals": _decimals,
        "minimumDate": _not_before,
        "maximumDate": _not_after,
    }
    own = {name: keyword(check) for name, check in checks.items()}
    return validators.extend(Draft7Validator, own)  # type: ignore[no-untyped-call]
