"""Between what is typed or sent, and the value that a case stores."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, tzinfo
from decimal import Decimal
from typing import Any

from engine_ext.core.durations import parse_moment
from engine_ext.core.errors import InvalidInput
from engine_ext.core.forms.model import FieldType, Input
from engine_ext.core.forms.settings import Option, as_json, as_text, is_empty

_LARGEST = 1e100
_WHOLE = re.compile(r"[-+]?[0-9]{1,100}")
_READERS: dict[str, Callable[[str, tzinfo], Any]] = {
    "date": lambda text, zone: parse_moment(text, zone).date(),
    "datetime": parse_moment,
    "time": lambda text, _: time.fromisoformat(text).isoformat(
        "minutes" if len(text) < 6 else "auto"
    ),
}


def from_text(kind: FieldType, typed: Any, options: Mapping[str, Option]) -> Any:
    """What cannot be read stays text, for the field's rules to refuse.

    >>> from_text("number", "2.5", {}), from_text("number", "2,5", {})
    (2.5, '2,5')
    """
    if isinstance(typed, list):
        return [from_text(kind, each, options) for each in typed]
    if not isinstance(typed, str):
        return typed
    if typed in options:
        return options[typed].value
    typed = typed.replace("\r\n", "\n").strip()
    if kind == "boolean":
        return {"true": True, "false": False}.get(typed.lower(), typed)
    if kind in ("integer", "number"):
        with suppress(ValueError):
            if math.isfinite(number := float(typed)):
                return int(typed) if _WHOLE.fullmatch(typed) else number
    return typed


def to_text(kind: FieldType, value: Any, zone: tzinfo) -> str:
    """As the field's input takes it."""
    value = _moment(kind, value, zone)
    if isinstance(value, datetime) and kind == "date":
        value = value.date()
    elif isinstance(value, datetime) and kind == "datetime":
        with suppress(OverflowError):
            value = value.astimezone(zone) if value.tzinfo else value
        return str(value.replace(tzinfo=None, microsecond=0).isoformat()).removesuffix(":00")
    return as_text(value)


def normalised(part: Input, value: Any, zone: tzinfo) -> Any:
    """In the field's own type, if it is one of that type's spellings. Empty is None."""
    if is_empty(value):
        return [] if part.type in ("checklist", "files") else None
    if part.as_text and part.type in ("integer", "number"):
        value = from_text(part.type, value, {})
    if isinstance(value, int | float | Decimal) and not abs(as_json(value)) < _LARGEST:
        return "not a number"  # which also catches NaN
    if part.type == "integer" and isinstance(value, float | Decimal) and value == int(value):
        return int(value)
    if part.type == "date" and isinstance(value, datetime):
        return value.date()
    return _moment(part.type, value, zone)


def to_store(part: Input, value: Any) -> Any:
    return as_text(value) if part.as_text and value is not None else value


def has_type(kind: FieldType, value: Any) -> bool:
    """For the types that JSON lacks."""
    if kind == "time":
        with suppress(TypeError, ValueError):
            return bool(time.fromisoformat(value))
        return False
    return isinstance(value, {"date": date, "datetime": datetime}.get(kind, object))


def _moment(kind: FieldType, value: Any, zone: tzinfo) -> Any:
    if isinstance(value, str) and kind in _READERS:
        with suppress(InvalidInput, ValueError):
            return _READERS[kind](value, zone)
    return value
