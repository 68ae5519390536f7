"""FEEL's built-in functions, as the DMN standard and Camunda 8 name them."""

import decimal
import statistics
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cmp_to_key, partial, reduce
from typing import Any

from engine_ext.core.expressions import feel_intervals, feel_time, functions, operators, patterns
from engine_ext.core.expressions import feel_operators as feel
from engine_ext.core.expressions.feel_operators import as_given, as_list
from engine_ext.core.expressions.feel_time import Months, to_date
from engine_ext.core.expressions.functions import Function
from engine_ext.core.expressions.limits import check_number, hashable, make_dict
from engine_ext.core.expressions.operators import NUMBERS, to_decimal

_COMPARABLE = frozenset({int, float})  # by Python itself
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)


def _is(left: Any, right: Any) -> bool:
    """Equal, and for times also written with the same zone or offset."""
    if type(left) is type(right) and isinstance(left, datetime | time):
        return feel_time.write_moment(left) == feel_time.write_moment(right)
    alike = type(left) is type(right) or {type(left), type(right)} <= NUMBERS
    return alike and feel.equal(left, right)


def _assert(value: Any, condition: Any, cause: str = "the condition is not fulfilled") -> Any:
    if condition is not True:
        raise AssertionError(cause)
    return value


def _string(value: Any) -> str:
    match value:
        case None | bool():
            return "null" if value is None else str(value).lower()
        case float() | Decimal():
            return f"{to_decimal(value).normalize():f}"
        case datetime() | time():
            return feel_time.write_moment(value)
        case timedelta():
            return feel_time.write_duration(value)
        case list():
            return f"[{', '.join(map(_quoted, value))}]"
        case dict():
            return "{" + ", ".join(f"{key}:{_quoted(item)}" for key, item in value.items()) + "}"
    return str(value)


def _quoted(value: Any) -> str:
    return f'"{value}"' if isinstance(value, str) else _string(value)


def to_number(text: Any, grouping: str | None = None, point: str | None = None) -> Any:
    if type(text) in NUMBERS:
        return text
    try:
        number = functions.decimal(str.replace(text, grouping or "", "").replace(point or ".", "."))
    except ValueError:
        return None
    return as_given(number) if number.is_finite() else None


def _rounded(mode: str, number: Any, scale: int = 0) -> Any:
    if not -6111 <= scale <= 6176:
        raise ValueError("the scale must be from -6111 to 6176")
    exact = to_decimal(number)
    if (
        type(number) is not Decimal
        and exact.is_finite()
        and int(exact.as_tuple().exponent) >= -scale
    ):
        return as_given(exact)
    check_number(step := Decimal(1).scaleb(-scale))
    return as_given(exact.quantize(step, mode), number)


def _decimal(number: Any) -> Decimal:
    if type(number) not in NUMBERS:
        raise TypeError(f"it needs a number, not {operators.describe(number)}")
    return to_decimal(number)


def _part(whole: Any, start: int, length: int | None = None) -> Any:
    rest = whole[start - 1 if start > 0 else start :]
    return rest if length is None else rest[: max(0, length)]


def _of_items(calculate: Function, if_empty: Any = None) -> Function:
    """Takes a list or the items themselves. An unknown item makes the result unknown."""

    def apply(*args: Any) -> Any:
        items = as_list(args[0]) if len(args) == 1 else list(args)
        if not items:
            return if_empty
        return None if None in items else calculate(items)

    return apply


def _extreme(symbol: str, items: list[Any]) -> Any:
    if _COMPARABLE.issuperset(map(type, items)):
        return min(items) if symbol == "<" else max(items)
    return reduce(lambda best, item: item if feel.ORDERINGS[symbol](item, best) else best, items)


def _sum(items: list[Any]) -> Any:
    if not {*map(type, items)} <= NUMBERS | {timedelta, Months}:
        raise TypeError
    return reduce(feel.add, items)


def _product(items: list[Any]) -> Any:
    product = 1
    for item in items:
        check_number(product := feel.multiply(product, item))
    return product


def _statistic(calculate: Function) -> Function:
    return _of_items(lambda items: as_given(calculate([*map(_decimal, items)]), *items))


def _decided_by(decisive: bool, *args: Any) -> bool | None:
    items = as_list(args[0]) if len(args) == 1 else args
    if any(item is decisive for item in items):
        return decisive
    return not decisive if all(type(item) is bool for item in items) else None


def _flatten(items: list[Any]) -> Iterator[Any]:
    for item in items:
        yield from _flatten(item) if isinstance(item, list) else (item,)


def _key(value: Any) -> Any:
    """Hashable, and equal where the values are."""
    if isinstance(value, dict):
        return frozenset((name, _key(item)) for name, item in value.items())
    if isinstance(value, list):
        return tuple(map(_key, value))
    return type(value) is bool, to_decimal(value) if type(value) is float else value


def _distinct(*lists: Any) -> list[Any]:
    return list(
        make_dict((_key(item), item) for items in lists for item in as_list(items)).values()
    )


def _sort(items: list[Any], *precedes: Function) -> Any:
    if not precedes:
        return functions.ordering(sorted)(items)
    return sorted(items, key=cmp_to_key(lambda a, b: -1 if precedes[0](a, b) is True else 1))


def _spliced(items: list[Any], position: int, removed: int, *new: Any) -> list[Any]:
    index = position - 1 if position > 0 else len(items) + position
    return [*items[: max(0, index)], *new, *items[max(0, index + removed) :]]


def _replace_items(items: list[Any], where: Any, new: Any) -> list[Any] | None:
    if callable(where):
        verdicts = [where(item, new) for item in items]
        if any(type(verdict) is not bool for verdict in verdicts):
            return None
        return [new if verdict else item for item, verdict in zip(items, verdicts, strict=True)]
    position = int(_decimal(where))
    return _spliced(items, position, 1, new) if 1 <= abs(position) <= len(items) else None


def join(items: list[Any], separator: str | None = "", prefix: str = "", suffix: str = "") -> str:
    return prefix + functions.join(separator or "", [i for i in items if i is not None]) + suffix


def put(context: dict[str, Any], keys: Any, value: Any) -> dict[str, Any]:
    key, *inner = as_list(keys)
    if not isinstance(key, str):
        raise TypeError
    return {**context, key: put(context.get(key) or {}, inner, value) if inner else value}


def _get(context: Any, keys: Any) -> Any:
    return reduce(feel.path, as_list(keys), context)


def _entries(context: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value": value} for key, value in context.items()]


def to_context(entries: list[Any]) -> dict[str, Any]:
    return make_dict((str.__str__(entry["key"]), entry["value"]) for entry in entries)


def _merge(*contexts: Any) -> dict[str, Any]:
    return {key: value for part in _flatten([*contexts]) for key, value in dict.items(part)}


def _by_pattern(use: Function, arguments: int) -> Function:
    """Flags may follow the other arguments."""

    def apply(text: str, pattern: str, *rest: Any) -> Any:
        if len(rest) == arguments:
            return use(text, patterns.from_feel(pattern, "")[0], *rest)
        pattern, flags = patterns.from_feel(pattern, rest[-1] or "")
        return use(text, pattern, *rest[:-1], flags)

    return apply


_ROUNDINGS = {
    "decimal": decimal.ROUND_HALF_EVEN,
    "floor": decimal.ROUND_FLOOR,
    "ceiling": decimal.ROUND_CEILING,
    "round up": decimal.ROUND_UP,
    "round down": decimal.ROUND_DOWN,
    "round half up": decimal.ROUND_HALF_UP,
    "round half down": decimal.ROUND_HALF_DOWN,
}

FUNCTIONS: dict[str, Function] = {
    "not(negand)": feel.negate,
    "is defined(value)": lambda value: value is not None,
    "get or else(value, default)": lambda value, default: default if value is None else value,
    "assert(value, condition, cause?: text)": _assert,
    "is(value1, value2)": _is,
    "string(from)": _string,
    "number(from, grouping separator?: text, decimal separator?: text)": to_number,
    **feel_intervals.FUNCTIONS,
    # Time
    "date(from)": to_date,
    "date(year: whole, month: whole, day: whole)": date,
    "time(from)": feel_time.to_time,
    "time(hour: whole, minute: whole, second?: number, offset?)": feel_time.time_of,
    "date and time(from)": feel_time.to_date_and_time,
    "date and time(date, time)": feel_time.combined,
    "date and time(date, timezone)": feel_time.combined,
    "duration(from)": feel_time.to_duration,
    "years and months duration(from, to)": feel_time.months_between,
    "day of week(date)": lambda day: _DAYS[to_date(day).weekday()],
    "day of year(date)": lambda day: to_date(day).timetuple().tm_yday,
    "week of year(date)": lambda day: to_date(day).isocalendar().week,
    "month of year(date)": lambda day: _MONTHS[to_date(day).month - 1],
    "last day of month(date)": lambda day: Months(1) + to_date(day).replace(day=1) - timedelta(1),
    # Text
    "substring(string: text, start position: whole, length?: whole)": _part,
    "string length(string: text)": len,
    "upper case(string: text)": str.upper,
    "lower case(string: text)": str.lower,
    "trim(string: text)": str.strip,
    "substring before(string: text, match: text)": lambda text, to: text[: max(0, text.find(to))],
    "substring after(string: text, match: text)": lambda text, part: (
        text if part == "" else text.partition(part)[2]
    ),
    "contains(string: text, match: text)": str.__contains__,
    "starts with(string: text, match: text)": str.startswith,
    "ends with(string: text, match: text)": str.endswith,
    "is blank(string: text)": lambda text: not text.strip(),
    "string join(list: list, delimiter?: text, prefix?: text, suffix?: text)": join,
    "matches(input: text, pattern: text, flags?: text)": _by_pattern(patterns.search, 0),
    "replace(input: text, pattern: text, replacement: text, flags?: text)": _by_pattern(
        patterns.replace, 1
    ),
    "split(string: text, delimiter: text)": _by_pattern(patterns.split, 0),
    "extract(string: text, pattern: text)": _by_pattern(
        lambda text, pattern: [found.group() for found in patterns.find_all(text, pattern)], 0
    ),
    # Numbers
    "abs(n: amount)": abs,
    **{
        f"{name}(n: number, scale?: whole)": partial(_rounded, mode)
        for name, mode in _ROUNDINGS.items()
    },
    "modulo(dividend: number, divisor: number)": feel.modulo,
    "sqrt(number: number)": lambda n: as_given(to_decimal(n).sqrt(), n) if n >= 0 else None,
    "log(number: number)": lambda n: as_given(to_decimal(n).ln(), n) if n > 0 else None,
    "exp(number: number)": lambda n: as_given(to_decimal(n).exp(), n),
    "odd(number: number)": lambda n: abs(to_decimal(n) % 2) == 1,
    "even(number: number)": lambda n: to_decimal(n) % 2 == 0,
    # Lists
    "list contains(list: list, element)": lambda xs, item: any(feel.equal(x, item) for x in xs),
    "count(list: list)": len,
    "is empty(list: list)": lambda items: not items,
    "min(list*)": _of_items(partial(_extreme, "<")),
    "max(list*)": _of_items(partial(_extreme, ">")),
    "sum(list*)": _of_items(_sum),
    "product(list*)": _of_items(_product),
    "mean(list*)": _of_items(lambda items: feel.divide(_sum(items), len(items))),
    "median(list*)": _statistic(statistics.median),
    "stddev(list*)": _statistic(statistics.stdev),
    "mode(list*)": _of_items(lambda items: sorted(statistics.multimode(hashable(items))), []),
    **dict.fromkeys(("all(list*)", "and(list*)"), partial(_decided_by, False)),
    **dict.fromkeys(("any(list*)", "or(list*)"), partial(_decided_by, True)),
    "sublist(list: list, start position: whole, length?: whole)": _part,
    "append(list: list, item?*)": lambda items, *more: [*items, *more],
    "concatenate(list*)": lambda *lists: [item for items in lists for item in as_list(items)],
    "insert before(list: list, position: whole, newItem)": lambda xs, at, new: _spliced(
        xs, at, 0, new
    ),
    "remove(list: list, position: whole)": lambda items, at: _spliced(items, at, 1),
    "list replace(list: list, position, newItem)": _replace_items,
    "list replace(list: list, match, newItem)": _replace_items,
    "reverse(list: list)": lambda items: items[::-1],
    "index of(list: list, match)": lambda items, wanted: [
        position for position, item in enumerate(items, 1) if feel.equal(item, wanted)
    ],
    "union(list*)": _distinct,
    "distinct values(list)": _distinct,
    "flatten(list: list)": lambda items: list(_flatten(items)),
    "sort(list: list, precedes?)": _sort,
    # Contexts
    "get value(m, key)": _get,
    "get value(context, key)": _get,
    "get value(context, keys)": _get,
    "get entries(m: context)": _entries,
    "get entries(context: context)": _entries,
    "context(entries: list)": to_context,
    "context put(context: context, key, value)": put,
    "context put(context: context, keys, value)": put,
    "context merge(contexts*)": _merge,
}

TYPES: dict[str, tuple[type, ...]] = {
    "number": tuple(NUMBERS),
    "string": (str,),
    "boolean": (bool,),
    "date": (date,),
    "time": (time,),
    "date and time": (datetime,),
    "days and time duration": (timedelta,),
    "years and months duration": (Months,),
    "list": (list,),
    "context": (dict,),
}
