"""FEEL's built-in functions, as the DMN standard and Camunda 8 name them."""

import decimal
import statistics
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cmp_to_key, partial, reduce
from typing import Any

from engine_ext.core.durations import Period, parse_moment
from engine_ext.core.expressions import feel_operators as feel
from engine_ext.core.expressions import functions, operators, patterns
from engine_ext.core.expressions.feel_operators import Months, as_given, as_list
from engine_ext.core.expressions.functions import Function
from engine_ext.core.expressions.limits import check_number, hashable, make_dict
from engine_ext.core.expressions.operators import NUMBERS, to_decimal

_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)


def _date(year: Any, month: int | None = None, day: int | None = None) -> date:
    if month is not None and day is not None:
        return date(year, month, day)
    moment = parse_moment(year) if isinstance(year, str) else year
    return date(moment.year, moment.month, moment.day)


def _time(hour: Any, minute: int = 0, second: int = 0) -> time:
    if isinstance(hour, datetime):
        return hour.time()
    if isinstance(hour, time):
        return hour
    return time.fromisoformat(hour) if isinstance(hour, str) else time(hour, minute, second)


def _date_and_time(day: Any, clock: Any = None) -> datetime:
    if isinstance(clock, time):
        return operators.aware(datetime.combine(day, clock))
    moment = day if isinstance(day, datetime) else parse_moment(_string(day))
    return parse_moment(f"{operators.aware(moment).isoformat()}@{clock}") if clock else moment


def _duration(text: Any) -> Any:
    if isinstance(text, timedelta | Months):
        return text
    period = Period.parse(str.removeprefix(text, "-"))
    if period.months and period.span:
        raise ValueError("a FEEL duration has years and months, or days and time, but not both")
    in_months = not period.span and text[-1] in "YM" and "T" not in text
    length = Months(period.months) if period.months or in_months else period.span
    return -length if text.startswith("-") else length


def temporal(text: str) -> Any:
    """The value of an `@"…"` literal."""
    if text.lstrip("-").startswith("P"):
        return _duration(text)
    if "T" in text:
        return parse_moment(text)
    return _time(text) if ":" in text else _date(text)


def _months_between(start: date, end: date) -> Months:
    if operators.greater(start, end):
        return -_months_between(end, start)
    months = (end.year - start.year) * 12 + end.month - start.month
    return Months(months - (end.day < start.day))


def _iso_duration(span: timedelta) -> str:
    if span < timedelta(0):
        return "-" + _iso_duration(-span)
    seconds = span.seconds % 60 + Decimal(span.microseconds) / 10**6
    parts = ((span.seconds // 3600, "H"), (span.seconds // 60 % 60, "M"), (seconds, "S"))
    clock = "".join(f"{amount}{unit}" for amount, unit in parts if amount)
    days = f"{span.days}D" if span.days or not clock else ""
    return f"P{days}T{clock}" if clock else f"P{days}"


def _string(value: Any) -> str:
    match value:
        case None | bool():
            return "null" if value is None else str(value).lower()
        case float() | Decimal():
            return f"{to_decimal(value).normalize():f}"
        case date() | time():
            return value.isoformat().replace("+00:00", "Z")
        case timedelta():
            return _iso_duration(value)
        case list():
            return f"[{', '.join(map(_quoted, value))}]"
        case dict():
            return "{" + ", ".join(f"{key}:{_quoted(item)}" for key, item in value.items()) + "}"
    return str(value)


def _quoted(value: Any) -> str:
    return f'"{value}"' if isinstance(value, str) else _string(value)


def _number(text: Any, grouping: str | None = None, point: str | None = None) -> Any:
    if type(text) in NUMBERS:
        return text
    try:
        number = functions.decimal(str.replace(text, grouping or "", "").replace(point or ".", "."))
    except ValueError:
        return None
    return as_given(number) if number.is_finite() else None


def _rounded(mode: str, number: Any, scale: int = 0) -> Any:
    check_number(step := Decimal(1).scaleb(-scale))
    return as_given(_decimal(number).quantize(step, mode), number)


def _decimal(number: Any) -> Decimal:
    if type(number) not in NUMBERS:
        raise TypeError(f"it needs a number, not {operators.describe(number)}")
    return to_decimal(number)


def _part(whole: Any, start: int, length: int | None = None) -> Any:
    rest = whole[int(start) - 1 if start > 0 else int(start) :]
    return rest if length is None else rest[: max(0, int(length))]


def _of_items(calculate: Function, if_empty: Any = None) -> Function:
    """Takes a list or the items themselves. An unknown item makes the result unknown."""

    def apply(*args: Any) -> Any:
        items = as_list(args[0]) if len(args) == 1 else list(args)
        if not items:
            return if_empty
        return None if None in items else calculate(items)

    return apply


def _sum(items: list[Any]) -> Any:
    if any(isinstance(item, str) for item in items):
        raise TypeError("it adds numbers, not text")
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
    return type(value) is bool, value


def _distinct(*lists: Any) -> list[Any]:
    return list(
        make_dict((_key(item), item) for items in lists for item in as_list(items)).values()
    )


def _sort(items: list[Any], precedes: Function | None = None) -> Any:
    if precedes is None:
        return functions.ordering(sorted)(items)
    return sorted(items, key=cmp_to_key(lambda a, b: -1 if precedes(a, b) is True else 1))


def _insert(items: list[Any], position: int, item: Any) -> list[Any]:
    index = position - 1 if position > 0 else position
    return [*items[:index], item, *items[index:]]


def _remove(items: list[Any], position: int) -> list[Any]:
    index = position - 1 if position > 0 else len(items) + position
    return [item for at, item in enumerate(items) if at != index]


def _join(items: list[Any], separator: str | None = "", prefix: str = "", suffix: str = "") -> str:
    return prefix + functions.join(separator or "", [i for i in items if i is not None]) + suffix


def _put(context: dict[str, Any], keys: Any, value: Any) -> dict[str, Any]:
    key, *inner = as_list(keys)
    return {**context, key: _put(context.get(key) or {}, inner, value) if inner else value}


def _merge(*contexts: Any) -> dict[str, Any]:
    return {key: value for part in _flatten([*contexts]) for key, value in dict.items(part)}


# Null as the first argument gives null, except in these.
TAKE_NULL = frozenset({"is defined", "get or else", "is", "all", "any", "and", "or"})

FUNCTIONS: dict[str, Function] = {
    "not": feel.negate,
    "is defined": lambda value: value is not None,
    "get or else": lambda value, default: default if value is None else value,
    "is": lambda a, b: type(a) is type(b) and a == b,
    "string": _string,
    "number": _number,
    # Time
    "before": feel.COMPARISONS["<"],
    "after": feel.COMPARISONS[">"],
    "date": _date,
    "time": _time,
    "date and time": _date_and_time,
    "duration": _duration,
    "years and months duration": _months_between,
    "day of week": lambda day: _DAYS[_date(day).weekday()],
    "day of year": lambda day: _date(day).timetuple().tm_yday,
    "week of year": lambda day: _date(day).isocalendar().week,
    "month of year": lambda day: _MONTHS[_date(day).month - 1],
    "last day of month": lambda day: Months(1) + _date(day).replace(day=1) - timedelta(days=1),
    # Text
    "substring": _part,
    "string length": str.__len__,
    "upper case": str.upper,
    "lower case": str.lower,
    "trim": lambda text: str.strip(text),
    "substring before": lambda text, part: text[: max(0, str.find(text, part))],
    "substring after": lambda text, part: str.partition(text, part)[2] if part else text,
    "contains": str.__contains__,
    "starts with": str.startswith,
    "ends with": str.endswith,
    "is blank": lambda text: not str.strip(text),
    "string join": _join,
    "matches": patterns.search,
    "replace": patterns.replace,
    "split": patterns.split,
    "extract": lambda text, pattern: [found.group() for found in patterns.find_all(text, pattern)],
    # Numbers
    "abs": abs,
    "decimal": partial(_rounded, decimal.ROUND_HALF_EVEN),
    "floor": partial(_rounded, decimal.ROUND_FLOOR),
    "ceiling": partial(_rounded, decimal.ROUND_CEILING),
    "round up": partial(_rounded, decimal.ROUND_UP),
    "round down": partial(_rounded, decimal.ROUND_DOWN),
    "round half up": partial(_rounded, decimal.ROUND_HALF_UP),
    "round half down": partial(_rounded, decimal.ROUND_HALF_DOWN),
    "modulo": feel.modulo,
    "sqrt": lambda n: as_given(_decimal(n).sqrt(), n) if n >= 0 else None,
    "log": lambda n: as_given(_decimal(n).ln(), n) if n > 0 else None,
    "exp": lambda n: as_given(_decimal(n).exp(), n),
    "odd": lambda n: abs(_decimal(n) % 2) == 1,
    "even": lambda n: _decimal(n) % 2 == 0,
    # Lists
    "list contains": lambda items, wanted: any(feel.equal(i, wanted) for i in as_list(items)),
    "count": lambda items: len(as_list(items)),
    "is empty": lambda items: not as_list(items),
    "min": _of_items(functions.ordering(min)),
    "max": _of_items(functions.ordering(max)),
    "sum": _of_items(_sum),
    "product": _of_items(_product),
    "mean": _of_items(lambda items: feel.divide(_sum(items), len(items))),
    "median": _statistic(statistics.median),
    "stddev": _statistic(statistics.stdev),
    "mode": _of_items(lambda items: sorted(statistics.multimode(hashable(items))), []),
    **dict.fromkeys(("all", "and"), partial(_decided_by, False)),
    **dict.fromkeys(("any", "or"), partial(_decided_by, True)),
    "sublist": lambda items, *bounds: _part(as_list(items), *bounds),
    "append": lambda items, *more: [*as_list(items), *more],
    "concatenate": lambda *lists: [item for items in lists for item in as_list(items)],
    "insert before": _insert,
    "remove": _remove,
    "reverse": lambda items: as_list(items)[::-1],
    "index of": lambda items, item: [i for i, x in enumerate(items, 1) if feel.equal(x, item)],
    "union": _distinct,
    "distinct values": _distinct,
    "flatten": lambda items: list(_flatten(as_list(items))),
    "sort": _sort,
    # Contexts
    "get value": lambda context, keys: reduce(feel.path, as_list(keys), context),
    "get entries": lambda context: [{"key": k, "value": v} for k, v in dict.items(context)],
    "context": lambda entries: make_dict((entry["key"], entry["value"]) for entry in entries),
    "context put": _put,
    "context merge": _merge,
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


def function(name: str) -> Function:
    calculate, takes_null = FUNCTIONS[name], name in TAKE_NULL

    def call(*args: Any) -> Any:
        if args[0] is None and not takes_null:
            return None
        try:
            return calculate(*args)
        except (TypeError, AttributeError, KeyError):
            if any(argument is None for argument in args):
                return None
            given = ", ".join(map(operators.describe, args))
            raise TypeError(f"{name}() does not take {given}") from None

    return call
