"""A form's settings: plain values, or computed from the case and the answers so far."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, tzinfo
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import msgspec

from engine_ext.core.expressions import Expression, ExpressionError

Path = tuple[str, ...]
Setting: TypeAlias = Any  # a JSON value, an Expression, a Variable, a Template or a tuple of them

MISSING: Any = msgspec.UNSET


@dataclass(frozen=True, slots=True)
class Variable:
    """By its path, which need not be a name in any expression language."""

    path: Path


@dataclass(frozen=True, slots=True)
class Template:
    pieces: tuple[str | Expression, ...]


Text = str | Template | Expression


class Option(NamedTuple):
    value: Any
    label: str


@dataclass(frozen=True, slots=True)
class Scope:
    variables: Mapping[str, Any]
    now: datetime  # in the zone in which times are typed and shown

    @property
    def zone(self) -> tzinfo:
        return self.now.tzinfo or UTC

    def value(self, setting: Setting) -> Any:
        """What fails counts as null, as in FEEL: a half-filled form must still open."""
        match setting:
            case Expression():
                try:
                    return setting.evaluate(self.variables, self.now)
                except ExpressionError:
                    return None
            case Variable(path):
                return value_at(self.variables, path, None)
            case Template(pieces):
                return "".join(map(self.text, pieces))
            case tuple():
                return [self.value(each) for each in setting]
        return setting

    def text(self, setting: Setting) -> str:
        return as_text(self.value(setting))


def is_computed(setting: Setting) -> bool:
    return isinstance(setting, Expression | Variable | Template | tuple)


def value_at(whole: Any, path: Path, default: Any = MISSING) -> Any:
    for key in path:
        if not isinstance(whole, Mapping) or key not in whole:
            return default
        whole = whole[key]
    return default if whole is MISSING else whole


def overlaid(whole: Any, values: Mapping[Path, Any]) -> Any:
    """A copy with these values set, which shares all that they leave as it is.

    >>> overlaid({"address": {"city": "Oslo", "zip": "0150"}}, {("address", "city"): "Bergen"})
    {'address': {'city': 'Bergen', 'zip': '0150'}}
    """
    if () in values:
        return values[()]
    inner: dict[str, dict[Path, Any]] = {}
    for path, value in values.items():
        inner.setdefault(path[0], {})[path[1:]] = value
    before = whole if isinstance(whole, Mapping) else {}
    return {**before, **{key: overlaid(before.get(key), own) for key, own in inner.items()}}


def is_empty(value: Any) -> bool:
    return value is MISSING or value in (None, []) or (isinstance(value, str) and not value.strip())


def as_json(value: Any) -> Any:
    """With dates and times as ISO 8601 text, which is how JSON Schema knows them."""
    match value:
        case Mapping():
            return {key: as_json(item) for key, item in value.items()}
        case list():
            return [as_json(item) for item in value]
        case date() | time():
            return value.isoformat()
        case Decimal():
            return math.nan if value.is_nan() else float(value)
    return value


def as_text(value: Any) -> str:
    match value:
        case bool() | list() | dict():
            return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
        case date():
            return value.isoformat()
    return "" if value is None or value is MISSING else str(value)


def options_of(listed: Any) -> dict[str, Option]:
    """By the text that a page sends. Each is a plain value, or has a "value" and a "label"."""
    options = {}
    for entry in listed if isinstance(listed, list) else ():
        value, label = entry, None
        if isinstance(entry, dict):
            value, label = entry.get("value"), entry.get("label")
        if not is_empty(value):
            options[as_text(value)] = Option(value, as_text(label) or as_text(value))
    return options
