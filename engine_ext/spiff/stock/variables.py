"""Variables on their way between an application's workflow and the engine."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from types import NoneType
from typing import Any

import msgspec

from engine_ext.core import values
from engine_ext.core.errors import InvalidInput

LARGEST_VALUE = 2**20  # characters, as stored


def _plain_number(value: Any) -> object:
    """Such as numpy's, which come out of every data frame."""
    if getattr(value, "shape", None) == ():
        return value.item()
    raise TypeError("not a number")


_to_json = msgspec.json.Encoder(enc_hook=_plain_number).encode


def changes(data: Mapping[str, Any], before: Mapping[str, Any]) -> dict[str, Any]:
    """Copies of what is new or different. What the engine cannot store is left out."""
    changed = {}
    for name, value in data.items():
        if name not in before or not is_same(value, before[name]):
            stored = _storable(name, value)
            # NaN, and objects without `==`, differ from their own copies.
            if stored and not (name in before and _look_alike(stored, name, before[name])):
                changed.update(stored)
    return changed


def is_same(one: object, other: object) -> bool:
    try:
        return one is other or (type(one) is type(other) and bool(one == other))
    except Exception:  # an array, say, which compares item by item
        return False


def is_serializable(value: object) -> bool:
    """Whether SpiffWorkflow's own serializer can save it and read it back.

    >>> is_serializable({"days": [1, 2]}), is_serializable(b"raw")
    (True, False)
    """
    if isinstance(value, dict):
        return "typename" not in value and all(map(is_serializable, value.values()))
    if isinstance(value, list):
        return all(map(is_serializable, value))
    return value is None or isinstance(value, str | int | float | datetime | timedelta)


def _look_alike(stored: dict[str, Any], name: str, earlier: object) -> bool:
    if type(earlier) in (bool, int, str, NoneType):
        return False
    return values.dumps(stored) == values.dumps(_storable(name, earlier))


def _storable(name: str, value: object) -> dict[str, Any]:
    with suppress(InvalidInput, TypeError, ValueError, OverflowError, RecursionError):
        try:
            text = values.dumps({name: value})
        except InvalidInput:  # such as a UUID, a tuple, a set or a dataclass
            text = values.dumps({name: msgspec.json.decode(_to_json(value))})
        if len(text) <= LARGEST_VALUE:
            return values.loads(text)
    return {}
