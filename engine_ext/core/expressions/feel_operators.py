"""FEEL's values and operators: decimal arithmetic, and null in, null out."""

import operator
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import ROUND_FLOOR, Decimal
from functools import partial
from typing import Any

from msgspec import Struct

from engine_ext.core.expressions import feel_time, functions, operators
from engine_ext.core.expressions.feel_time import TEMPORAL, Months
from engine_ext.core.expressions.limits import check_number, check_repeat
from engine_ext.core.expressions.operators import NUMBERS, Binary, describe, to_decimal

_NATIVE = frozenset({int, float})
_ORDERED = NUMBERS | {str, date, timedelta}  # Python compares two of one such kind as FEEL does
_PLAIN = _ORDERED | {bool, type(None)}
_STORED_AS_TEXT = frozenset({(Months, str), (str, Months), (time, str), (str, time)})


def as_given(result: Decimal, *operands: Any) -> Any:
    """A Decimal only if one came in, so that JSON numbers stay JSON numbers."""
    check_number(result)
    if any(type(operand) is Decimal for operand in operands):
        return result
    return int(result) if result == result.to_integral_value() else float(result)


def _arithmetic(on_numbers: Binary, on_times: Binary | None, *, exact: bool = False) -> Binary:
    def apply(left: Any, right: Any) -> Any:
        if left is None or right is None:
            return None
        if exact and type(left) is int and type(right) is int:
            return on_numbers(left, right)
        if type(left) in NUMBERS and type(right) in NUMBERS:
            result = on_numbers(to_decimal(left), to_decimal(right))
            return None if result is None else as_given(result, left, right)
        if on_numbers is operator.add and type(left) is type(right) is str:
            return left + right
        if on_times is None or not (type(left) in TEMPORAL or type(right) in TEMPORAL):
            raise TypeError(f"cannot calculate with {describe(left)} and {describe(right)}")
        return on_times(left, right)

    return apply


add = _arithmetic(operator.add, feel_time.add, exact=True)
subtract = _arithmetic(operator.sub, feel_time.subtract, exact=True)
subtract_strictly = _arithmetic(
    operator.sub, partial(feel_time.subtract, assume_zone=False), exact=True
)
multiply = _arithmetic(operator.mul, feel_time.multiply, exact=True)
divide = _arithmetic(lambda a, b: a / b if b else None, feel_time.divide)
power = _arithmetic(operator.pow, None)
modulo = _arithmetic(
    lambda a, b: a - b * (a / b).to_integral_value(ROUND_FLOOR) if b else None, None
)


def negative(value: Any) -> Any:
    if type(value) is bool:
        raise TypeError("a boolean has no negative")
    return None if value is None else -value


def negate(value: Any) -> bool | None:
    return not value if type(value) is bool else None


def _aligned(left: Any, right: Any) -> tuple[Any, Any]:
    if (type(left), type(right)) in _STORED_AS_TEXT:
        return feel_time.read_operands(left, right)
    return operators.align(left, right)


def equal_or_null(left: Any, right: Any) -> bool | None:
    """Null for values of different kinds."""
    if type(left) is type(right) and type(left) in _PLAIN:
        return left == right  # type: ignore[no-any-return]
    if left is None or right is None:
        return False
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(equal_or_null, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(
            equal_or_null(item, right[key]) for key, item in left.items()
        )
    left, right = _aligned(left, right)
    alike = type(left) is type(right) or (type(left) in NUMBERS and type(right) in NUMBERS)
    return bool(left == right) if alike else None


def equal(left: Any, right: Any) -> bool:
    if type(left) is type(right) and type(left) in _PLAIN:
        return left == right  # type: ignore[no-any-return]
    return equal_or_null(left, right) is True


def equal_to_the_second(left: Any, right: Any) -> bool | None:
    if type(left) is type(right) and isinstance(left, datetime | time):
        left, right = left.replace(microsecond=0), right.replace(microsecond=0)
    return equal_or_null(left, right)


def _ordering(compare: Binary) -> Binary:
    def apply(left: Any, right: Any) -> Any:
        if type(left) is type(right) and type(left) in _ORDERED:
            return compare(left, right)
        if left is None or right is None:
            return None
        if type(left) not in _NATIVE or type(right) not in _NATIVE:
            left, right = _aligned(left, right)
            kinds = {type(left), type(right)}
            if not (kinds <= NUMBERS or (len(kinds) == 1 and kinds <= TEMPORAL)):
                raise TypeError(f"cannot compare {describe(left)} with {describe(right)}")
        return compare(left, right)

    return apply


ORDERINGS: dict[str, Binary] = {
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
}


class Range(Struct, frozen=True):
    low: Any
    high: Any
    low_included: bool = True
    high_included: bool = True

    def holds(self, value: Any) -> bool | None:
        if value is None or self.low is None or self.high is None:
            return None
        above = ORDERINGS[">=" if self.low_included else ">"]
        below = ORDERINGS["<=" if self.high_included else "<"]
        return bool(above(value, self.low) and below(value, self.high))


def satisfies(same: Binary, value: Any, test: Any) -> Any:
    """A unary test that is only a value: a range or a list holds it, or it is the `same`."""
    if type(test) is Range:
        return test.holds(value)
    if type(test) is list:
        whole = type(value) is list and same(value, test)
        return whole or any(satisfies(same, value, item) for item in test)
    return same(value, test)


def passes(same: Binary, value: Any, result: Any) -> Any:
    """A cell that is a condition of its own, such as `age > 18`, decides by itself."""
    if type(result) is bool and type(value) is not bool:
        return result
    return satisfies(same, value, result)


def as_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return list(value) if isinstance(value, tuple) else [value]


def loop_items(value: Any, written: str) -> list[Any]:
    if value is None:
        raise TypeError(f"cannot loop over {written!r}, which is null or not set")
    if type(value) is Range:
        raise TypeError(f"cannot loop over the range {written}; leave out its brackets")
    return as_list(value)


def count_from(first: Any, last: Any) -> Any:
    if first is None or last is None:
        return None
    if type(first) is type(last) is date:
        check_repeat(4 * abs(last - first).days)  # a date costs about as much as four numbers
        return [*map(date.fromordinal, count_from(first.toordinal(), last.toordinal()))]
    if type(first) not in NUMBERS or type(last) not in NUMBERS:
        raise TypeError(f"cannot count from {describe(first)} to {describe(last)}")
    step = 1 if first <= last else -1
    return functions.FUNCTIONS["range"](int(first), int(last) + step, step)


def path(owner: Any, name: str) -> Any:
    if isinstance(owner, Mapping):
        return owner.get(name)
    if isinstance(owner, list):
        return [path(item, name) for item in owner]
    if type(owner) is Range:
        ends = {"start": owner.low, "start included": owner.low_included, "end": owner.high}
        return (ends | {"end included": owner.high_included}).get(name)
    return feel_time.part(owner, name) if type(owner) in TEMPORAL else None
