"""FEEL's values and operators: decimal arithmetic, and null in, null out."""

import operator
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import ROUND_FLOOR, Decimal
from typing import Any

from msgspec import Struct

from engine_ext.core.durations import Period
from engine_ext.core.expressions import functions, operators
from engine_ext.core.expressions.limits import check_number
from engine_ext.core.expressions.operators import NUMBERS, Binary, describe, to_decimal


class Months(Struct, frozen=True, order=True):
    """A years and months duration."""

    count: int

    def __str__(self) -> str:
        years, months = divmod(abs(self.count), 12)
        parts = (f"{years}Y" if years else "") + (f"{months}M" if months or not years else "")
        return f"{'-' if self.count < 0 else ''}P{parts}"

    def __neg__(self) -> "Months":
        return Months(-self.count)

    def __abs__(self) -> "Months":
        return Months(abs(self.count))

    def __add__(self, other: Any) -> Any:
        if isinstance(other, date):
            return Period(self.count).after(other)
        return Months(self.count + other.count) if isinstance(other, Months) else NotImplemented

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, Months) else NotImplemented

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mul__(self, factor: Any) -> Any:
        if type(factor) not in NUMBERS:
            return NotImplemented
        check_number(count := int(self.count * factor))
        return Months(count)

    def __truediv__(self, other: Any) -> Any:
        if isinstance(other, Months):
            return self.count / other.count
        return Months(int(self.count / other))

    __radd__ = __add__
    __rmul__ = __mul__


def as_given(result: Decimal, *operands: Any) -> Any:
    """A Decimal only if one came in, so that JSON numbers stay JSON numbers."""
    check_number(result)
    if any(type(operand) is Decimal for operand in operands):
        return result
    return int(result) if result == result.to_integral_value() else float(result)


def _arithmetic(on_numbers: Binary, on_others: Binary | None, *, exact: bool = False) -> Binary:
    def apply(left: Any, right: Any) -> Any:
        if left is None or right is None:
            return None
        if exact and type(left) is int and type(right) is int:
            return on_numbers(left, right)
        if type(left) in NUMBERS and type(right) in NUMBERS:
            result = on_numbers(to_decimal(left), to_decimal(right))
            return None if result is None else as_given(result, left, right)
        texts = on_numbers is operator.add and type(left) is type(right) is str
        if on_others is None or not (texts or _is_temporal(left) or _is_temporal(right)):
            raise TypeError(f"cannot calculate with {describe(left)} and {describe(right)}")
        if type(left) is time and type(right) is timedelta:
            return on_others(datetime.combine(date(5000, 1, 1), left), right).timetz()
        return on_others(left, right)

    return apply


def _is_temporal(value: Any) -> bool:
    return isinstance(value, date | time | timedelta | Months)


def _subtract(left: Any, right: Any) -> Any:
    if type(left) is type(right) is time:
        left, right = (datetime.combine(date.min, moment) for moment in (left, right))
    return operators.subtract(left, right)


add = _arithmetic(operator.add, operators.add, exact=True)
subtract = _arithmetic(operator.sub, _subtract, exact=True)
multiply = _arithmetic(operator.mul, operators.multiply, exact=True)
divide = _arithmetic(lambda a, b: a / b if b else None, operators.divide)
power = _arithmetic(operator.pow, None)
modulo = _arithmetic(
    lambda a, b: a - b * (a / b).to_integral_value(ROUND_FLOOR) if b else None, None
)


def negative(value: Any) -> Any:
    return None if value is None else -value


def negate(value: Any) -> bool | None:
    return not value if type(value) is bool else None


def equal(left: Any, right: Any) -> bool:
    if (type(left) is bool) != (type(right) is bool):  # Python holds that True == 1
        return False
    return bool(operators.equal(left, right))


def _ordering(compare: Binary) -> Binary:
    return lambda left, right: None if left is None or right is None else compare(left, right)


COMPARISONS: dict[str, Binary] = {
    "=": equal,
    "!=": lambda left, right: not equal(left, right),
    "<": _ordering(operators.less),
    "<=": _ordering(operators.at_most),
    ">": _ordering(operators.greater),
    ">=": _ordering(operators.at_least),
}


class Range(Struct, frozen=True):
    low: Any
    high: Any
    low_included: bool = True
    high_included: bool = True

    def holds(self, value: Any) -> bool | None:
        if value is None or self.low is None or self.high is None:
            return None
        above = operators.at_least if self.low_included else operators.greater
        below = operators.at_most if self.high_included else operators.less
        return bool(above(value, self.low) and below(value, self.high))


def satisfies(value: Any, test: Any) -> bool | None:
    """A unary test that is only a value: a range or a list holds it, or it is equal."""
    if type(test) is Range:
        return test.holds(value)
    if type(test) is list:
        return value == test or any(satisfies(value, item) for item in test)
    return equal(value, test)


def passes(value: Any, result: Any) -> bool | None:
    """A cell that is a condition of its own, such as `age > 18`, decides by itself."""
    return result if type(result) is bool and type(value) is not bool else satisfies(value, result)


def as_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return list(value) if isinstance(value, tuple) else [value]


def loop_items(value: Any, written: str) -> list[Any]:
    if value is None:
        raise TypeError(f"cannot loop over {written!r}, which is null or not set")
    return as_list(value)


def count_from(first: Any, last: Any) -> Any:
    if first is None or last is None:
        return None
    step = 1 if first <= last else -1
    return functions.FUNCTIONS["range"](int(first), int(last) + step, step)


def path(owner: Any, name: str) -> Any:
    if isinstance(owner, Mapping):
        return owner.get(name)
    if isinstance(owner, list):
        return [path(item, name) for item in owner]
    if isinstance(owner, Months):
        years = int(owner.count / 12)
        return {"years": years, "months": owner.count - 12 * years}.get(name)
    if isinstance(owner, timedelta):
        days, seconds = abs(owner).days, abs(owner).seconds
        parts = {"days": days, "hours": seconds // 3600, "minutes": seconds // 60 % 60}
        part = (parts | {"seconds": seconds % 60}).get(name)
        return negative(part) if owner < timedelta(0) else part
    if isinstance(owner, date) and name == "weekday":
        return owner.isoweekday()
    return functions.attribute(owner, name) if isinstance(owner, date | time) else None
