"""Variables as JSON text that reads back exactly.

What JSON lacks is written as `{"$": tag, "v": value}`. A dict with a "$" key of its own is
wrapped the same way, so no user's value can pass for a tag.
"""

import base64
import math
from collections.abc import Callable, Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from engine_ext.core.errors import InvalidInput

MAX_DEPTH = 64
MAX_BYTES = 16 * 2**20

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


def dumps(variables: Mapping[str, Any]) -> str:
    """Raises InvalidInput, naming the variable, for a value that cannot be stored."""
    packed = pack(variables)
    text = _encode(packed)
    if len(text) > MAX_BYTES:
        largest = max(packed, key=lambda name: len(_encode(packed[name])))
        raise InvalidInput(
            f"The variables take more than {MAX_BYTES >> 20} MB; the largest is {largest!r}."
        )
    return text.decode()


def pack(variables: Mapping[str, Any]) -> dict[str, Any]:
    packed = {}
    for name, value in variables.items():
        if type(name) is not str:
            raise InvalidInput(f"A variable's name must be text, not {name!r}.")
        try:
            packed[name if name.isascii() else _pack(name, 0)] = _pack(value, MAX_DEPTH)
        except ValueError as error:
            raise InvalidInput(f"The variable {name!r} cannot be stored: {error}.") from None
    return packed


def loads(text: str) -> dict[str, Any]:
    variables: dict[str, Any] = _decode(text)
    return unpack(variables) if '"$"' in text else variables


def own_copy(variables: Mapping[str, Any] | None) -> dict[str, Any]:
    """Refuses what cannot be stored, and parts the values from the caller's."""
    if variables is None:
        return {}
    if not isinstance(variables, Mapping):
        raise InvalidInput(f"Variables must be a dict, not a {type(variables).__name__}.")
    return loads(dumps(variables))


def unpack(packed: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _unpack(value) for name, value in packed.items()}


def _pack(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind is str:
        if not value.isascii():
            value.encode()  # a lone surrogate raises a ValueError
        return value
    if kind is bool or value is None or (kind is int and -(2**63) <= value < 2**63):
        return value
    if kind is float and math.isfinite(value):
        return value
    if kind is list or kind is dict:
        return _pack_container(value, depth)
    if kind not in _WRITERS:
        raise ValueError(
            f"it holds a {kind.__name__}; use JSON values, datetime, date, timedelta, "
            "Decimal or bytes"
        )
    return {"$": kind.__name__, "v": _WRITERS[kind](value)}


def _pack_container(value: list[Any] | dict[Any, Any], depth: int) -> Any:
    if not depth:
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, list):
        return [_pack(item, depth - 1) for item in value]
    for key in value:
        if type(key) is not str:
            raise ValueError(f"it holds a dict whose key {key!r} is not text")
    packed = {_pack(key, 0): _pack(item, depth - 1) for key, item in value.items()}
    return {"$": "dict", "v": list(packed.items())} if "$" in packed else packed


def _unpack(value: Any) -> Any:
    if type(value) is list:
        return [_unpack(item) for item in value]
    if type(value) is not dict:
        return value
    if "$" in value:
        return _READERS[value["$"]](value["v"])
    return {key: _unpack(item) for key, item in value.items()}


def _write_datetime(moment: datetime) -> str:
    zone = moment.tzinfo.key if isinstance(moment.tzinfo, ZoneInfo) else None
    return f"{moment.isoformat()} {zone} {moment.fold}" if zone else moment.isoformat()


def _read_datetime(text: str) -> datetime:
    written, *zone = text.split()
    moment = datetime.fromisoformat(written)
    return moment.replace(tzinfo=ZoneInfo(zone[0]), fold=int(zone[1])) if zone else moment


_WRITERS: dict[type, Callable[[Any], Any]] = {
    datetime: _write_datetime,
    date: date.isoformat,
    timedelta: lambda span: [span.days, span.seconds, span.microseconds],
    Decimal: str,
    bytes: lambda raw: base64.b64encode(raw).decode(),
    int: hex,
    float: str,
}
_READERS: dict[str, Callable[[Any], Any]] = {
    "datetime": _read_datetime,
    "date": date.fromisoformat,
    "timedelta": lambda parts: timedelta(*parts),
    "Decimal": Decimal,
    "bytes": base64.b64decode,
    "int": lambda text: int(text, 16),
    "float": float,
    "dict": lambda pairs: {key: _unpack(item) for key, item in pairs},
}
