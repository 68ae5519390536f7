"""Python's operators, bounded, and taught to mix the kinds of value that variables hold."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from engine_ext.core.durations import parse_duration, parse_moment
from engine_ext.core.errors import InvalidInput
from engine_ext.core.expressions.limits import check_bits, check_repeat, check_size, size_of

Binary = Callable[[Any, Any], Any]

NUMBERS = frozenset({int, float, Decimal})
_ZONED = frozenset({datetime, time})
_SEQUENCES = (str, bytes, list, tuple)
_KINDS: dict[type, str] = {
    type(None): "an empty value",
    bool: "a boolean",
    str: "text",
    datetime: "a date and time",
    timedelta: "a duration",
    **dict.fromkeys(NUMBERS, "a number"),
}


def describe(value: Any) -> str:
    """The kind alone: messages end up in incidents, where values may not belong."""
    return _KINDS.get(type(value)) or f"a {type(value).__name__.lower()}"


def to_decimal(number: Any) -> Decimal:
    """A float counts as the decimal that it prints as: 0.1, not 0.1000000000000000055."""
    return Decimal(repr(number) if type(number) is float else number)


def aware(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def instant(moment: datetime) -> datetime:
    """With a fixed offset: within one zone, Python compares and subtracts by the wall clock."""
    if type(moment.tzinfo) is ZoneInfo:
        return moment.replace(tzinfo=timezone(moment.utcoffset() or timedelta(0)))
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def align(left: Any, right: Any) -> tuple[Any, Any]:
    """Brings two values to one kind where that is unambiguous."""
    if type(left) is not type(right):
        left = _like(left, right)
        right = _like(right, left)
        if type(left) is datetime:
            left = _like(left, right)
    if type(left) is type(right) is datetime:
        return instant(left), instant(right)
    return _align_times(left, right) if type(left) is type(right) is time else (left, right)


def _align_times(left: time, right: time) -> tuple[time, time]:
    """A time of day without a zone is in the zone of the other."""
    if left.tzinfo is None or right.tzinfo is None or left.tzinfo == right.tzinfo:
        return left.replace(tzinfo=None), right.replace(tzinfo=None)
    if left.utcoffset() is None or right.utcoffset() is None:
        raise TypeError("without a date, a time in a named zone has no offset")
    return left, right


def _like(value: Any, other: Any) -> Any:
    kind, wanted = type(value), type(other)
    if kind is float and wanted is Decimal:
        return to_decimal(value)
    if kind is datetime:
        # Against a plain date only the day counts: noon on the deadline is not after it.
        return value.date() if wanted is date else aware(value)
    if kind is str and wanted in _READERS and len(value) < 100:
        with suppress(InvalidInput, ValueError):  # JSON can only carry these as text
            return _like(_READERS[wanted](value), other)
    return value


_READERS: dict[type, Callable[[str], Any]] = {
    datetime: lambda text: parse_moment(text).date() if len(text) <= 10 else parse_moment(text),
    date: parse_moment,
    time: time.fromisoformat,
    timedelta: parse_duration,
}


def _comparison(compare: Binary) -> Binary:
    def apply(left: Any, right: Any) -> Any:
        if type(left) is not type(right) or type(left) in _ZONED:
            left, right = align(left, right)
        try:
            return compare(left, right)
        except TypeError:
            raise TypeError(f"cannot compare {describe(left)} with {describe(right)}") from None

    return apply


def _arithmetic(symbol: str, calculate: Binary) -> Binary:
    def apply(left: Any, right: Any) -> Any:
        if type(left) is not type(right) or type(left) is datetime:
            right = _operand(right, left)
            left = _operand(left, right)
            right = _operand(right, left)  # text on the left may have become a time
        try:
            return calculate(left, right)
        except TypeError:
            raise TypeError(
                f"cannot calculate {describe(left)} {symbol} {describe(right)}"
            ) from None

    return apply


def _operand(value: Any, other: Any) -> Any:
    kind, beside = type(value), type(other)
    if kind is float and beside is Decimal:
        return to_decimal(value)
    if kind is Decimal and beside is timedelta:
        return float(value)
    if kind is str and beside in (date, datetime, timedelta):
        with suppress(InvalidInput):
            return _like(parse_moment(value), other)
    if kind is date and beside is datetime:
        return datetime.combine(value, time(), other.tzinfo or UTC)
    return aware(value) if kind is datetime and beside in (date, datetime) else value


def _multiply(left: Any, right: Any) -> Any:
    for sequence, times in ((left, right), (right, left)):
        if isinstance(sequence, _SEQUENCES) and isinstance(times, int):
            check_repeat(len(sequence) * times)
    return left * right


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1:
        check_bits(math.log2(abs(base)) * min(exponent, 2**32))
    result = base**exponent
    if isinstance(result, complex):
        raise ValueError("a negative number has no fractional power")
    return result


def _modulo(left: Any, right: Any) -> Any:
    if isinstance(left, bytes):
        raise TypeError
    if isinstance(left, str):
        if "(" in left:  # named fields can repeat one value
            check_size(left.count("%(") * size_of(right, {}))
        fields = re.findall(r"%%|%(?:\([^()%]*\))?[-+ #]*([\d.*(]*)", left)
        if any("*" in field or "(" in field for field in fields):
            raise ValueError("write the width as a number, and the field's name as a word")
        check_widths(" ".join(fields))
    return left % right


def check_widths(specification: str) -> None:
    check_repeat(sum(map(int, re.findall(r"\d+", specification))))


def _shift_left(number: Any, bits: Any) -> Any:
    check_bits(bits)
    return number << bits


def contains(item: Any, container: Any) -> bool:
    try:
        if item in container:
            return True
    except TypeError:
        raise TypeError(f"cannot look for {describe(item)} in {describe(container)}") from None
    return (
        type(item) in (float, Decimal, date, datetime, timedelta)
        and isinstance(container, list | tuple)
        and any(equal(item, other) for other in container)
    )


def subscript(container: Any, key: Any) -> Any:
    if isinstance(container, Mapping):
        if key in container:
            return container[key]
        raise LookupError(f"there is no key {key!r:.60}")
    if not isinstance(container, _SEQUENCES):
        raise TypeError(f"{describe(container)} has no items")
    try:
        return container[key]
    except IndexError:
        raise LookupError(f"there is no item {key}: the length is {len(container)}") from None


equal = _comparison(operator.eq)
less, at_most = _comparison(operator.lt), _comparison(operator.le)
greater, at_least = _comparison(operator.gt), _comparison(operator.ge)
add = _arithmetic("+", operator.add)
subtract = _arithmetic("-", operator.sub)
multiply = _arithmetic("*", _multiply)
divide = _arithmetic("/", operator.truediv)
power = _arithmetic("**", _power)

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: add,
    ast.Sub: subtract,
    ast.Mult: multiply,
    ast.Div: divide,
    ast.Pow: power,
    ast.FloorDiv: _arithmetic("//", operator.floordiv),
    ast.Mod: _arithmetic("%", _modulo),
    ast.LShift: _arithmetic("<<", _shift_left),
    ast.RShift: _arithmetic(">>", operator.rshift),
    ast.BitAnd: _arithmetic("&", operator.and_),
    ast.BitOr: _arithmetic("|", operator.or_),
    ast.BitXor: _arithmetic("^", operator.xor),
    ast.Eq: equal,
    ast.NotEq: _comparison(operator.ne),
    ast.Lt: less,
    ast.LtE: at_most,
    ast.Gt: greater,
    ast.GtE: at_least,
    ast.In: contains,
    ast.NotIn: lambda item, container: not contains(item, container),
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.Not: operator.not_,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}
