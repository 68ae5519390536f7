"""Variables travel as they are stored: JSON, with `{"$": type, "v": value}` for what it lacks."""

from collections.abc import Callable
from typing import Any

import msgspec

from engine_ext.core import values
from engine_ext.core.errors import InvalidInput

FIELDS = frozenset({"variables", "inputs", "data", "attributes"})

_Convert = Callable[[dict[str, Any]], Any]


def from_wire(arguments: Any) -> Any:
    return _walk(arguments, _read)


def to_wire(result: Any) -> Any:
    return _walk(result, lambda variables: msgspec.Raw(values.dumps(variables)))


def _walk(value: Any, convert: _Convert) -> Any:
    """A copy in which every struct's variables are converted."""
    if type(value) is list:
        return [_walk(item, convert) for item in value]
    if not isinstance(value, msgspec.Struct):
        return value
    changes = {}
    for name in value.__struct_fields__:
        field = getattr(value, name)
        if not field:
            continue
        if name in FIELDS and type(field) is dict:
            changes[name] = convert(field)
        elif type(field) is list or isinstance(field, msgspec.Struct):
            changes[name] = _walk(field, convert)
    return msgspec.structs.replace(value, **changes) if changes else value


def _read(variables: dict[str, Any]) -> dict[str, Any]:
    if b'"$"' not in msgspec.json.encode(variables):
        return variables
    return {name: _read_one(name, value) for name, value in variables.items()}


def _read_one(name: str, value: Any) -> Any:
    try:
        return values.unpack({name: value})[name]
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, OSError):
        raise InvalidInput(
            f'The variable {name!r} holds an object with the key "$" that is no valid typed value, '
            'such as {"$": "date", "v": "2030-01-31"}. An object with a "$" key of its own is '
            'written {"$": "dict", "v": [["$", 5]]}.'
        ) from None
