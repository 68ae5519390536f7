"""The parameters of FEEL's built-in functions, and how arguments are fitted to them."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from engine_ext.core.expressions.feel_operators import as_list
from engine_ext.core.expressions.feel_time import Months
from engine_ext.core.expressions.functions import Function
from engine_ext.core.expressions.operators import NUMBERS, describe

_KINDS: dict[str, frozenset[type]] = {
    "text": frozenset({str}),
    "number": NUMBERS,
    "whole": frozenset({int}),
    "amount": NUMBERS | {timedelta, Months},
    "boolean": frozenset({bool}),
    "list": frozenset({list}),
    "context": frozenset({dict}),
}
# Null as the first argument gives null, except in these.
_TAKE_NULL = frozenset({"is defined", "get or else", "is", "all", "any", "and", "or", "assert"})


class Signature(NamedTuple):
    name: str
    parameters: list[str]
    required: int
    repeats: bool  # the last parameter takes any number of arguments
    call: Function

    def takes(self, count: int) -> bool:
        return self.required <= count and (self.repeats or count <= len(self.parameters))

    def takes_names(self, names: Sequence[str]) -> bool:
        """Optional parameters may be left out only from the end."""
        return self.takes(len(names)) and sorted(names) == sorted(self.parameters[: len(names)])


def signatures(functions: Mapping[str, Function]) -> dict[str, list[Signature]]:
    """Reads keys such as `sublist(list: list, start position: whole, length?: whole)`.

    `?` marks a parameter that may be left out, and `*` one that may be repeated.
    """
    found: dict[str, list[Signature]] = {}
    for written, calculate in functions.items():
        name, _, listed = written.removesuffix(")").partition("(")
        parts = [parameter.partition(": ") for parameter in listed.split(", ")]
        kinds = [(index, kind) for index, (_, _, kind) in enumerate(parts) if kind]
        parameters = [parameter.rstrip("?*") for parameter, _, _ in parts]
        required = len(parts) - listed.count("?")
        call = _checked(name, calculate, kinds)
        found.setdefault(name, []).append(
            Signature(name, parameters, required, "*" in listed, call)
        )
    return found


def _fitted(value: Any, kind: str) -> Any:
    """FEEL takes a value for a list of one, and the other way round."""
    if kind == "list":
        return as_list(value)
    if type(value) is list and len(value) == 1:
        value = value[0]
    if kind == "whole" and type(value) in NUMBERS:
        return int(value)
    if not isinstance(value, tuple(_KINDS[kind])) or (type(value) is bool) != (kind == "boolean"):
        raise TypeError
    return value


def _checked(name: str, calculate: Function, kinds: list[tuple[int, str]]) -> Callable[..., Any]:
    takes_null = name in _TAKE_NULL
    checks = [(index, _KINDS[kind], kind) for index, kind in kinds]

    def call(*given: Any) -> Any:
        if given[0] is None and not takes_null:
            return None
        args = given
        try:
            for index, types, kind in checks:
                if index < len(args) and type(args[index]) not in types and args[index] is not None:
                    args = (*args[:index], _fitted(args[index], kind), *args[index + 1 :])
            return calculate(*args)
        except (TypeError, AttributeError, KeyError):
            if any(argument is None for argument in given):
                return None
            raise TypeError(f"{name}() does not take {', '.join(map(describe, given))}") from None

    return call
