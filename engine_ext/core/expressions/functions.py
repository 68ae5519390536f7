"""The functions, methods and attributes that Python expressions may use, and no others."""

import json
import logging
import math
import string
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal, InvalidOperation
from functools import cmp_to_key, partial, reduce
from typing import Any
from uuid import uuid4

from engine_ext.core.durations import parse_duration, time_zone
from engine_ext.core.expressions import operators
from engine_ext.core.expressions.limits import (
    Refused,
    check_bits,
    check_repeat,
    check_size,
    make_dict,
    make_set,
)
from engine_ext.core.expressions.operators import describe

Function = Callable[..., Any]

_log = logging.getLogger("engine_ext.scripts")
_MAX_PATTERN = 200
_ORDER = cmp_to_key(lambda a, b: -1 if operators.less(a, b) else operators.less(b, a))


def total(items: Iterable[Any], start: Any = None) -> Any:
    values = [*items] if start is None else [start, *items]
    if any(isinstance(value, str | bytes | list | tuple) for value in values):
        raise TypeError("sum() adds numbers or durations")
    zero = timedelta(0) if values and isinstance(values[0], timedelta) else 0
    return reduce(operators.add, values, zero)


def ordering(choose: Function) -> Function:
    """`min`, `max` or `sorted`, also of values that only our own comparison can mix."""

    def apply(*values: Any, key: Function | None = None, **options: Any) -> Any:
        try:
            return choose(*values, key=key, **options)
        except TypeError:
            return choose(*values, key=lambda item: _ORDER(key(item) if key else item), **options)

    return apply


def _round(number: Any, digits: int | None = None) -> Any:
    check_bits(abs(digits or 0) * 3.32)
    return round(number, digits)


def _range(*bounds: int) -> list[int]:
    check_repeat(len(range(*bounds)))
    return list(range(*bounds))


def _zip(*lists: Any) -> list[Any]:
    check_repeat(len(lists) * min(map(len, lists), default=0))
    return list(zip(*lists, strict=False))


def _enumerate(items: Any, start: int = 0) -> list[Any]:
    check_repeat(len(items))
    return list(enumerate(items, start))


def _next(items: Iterable[Any], *default: Any) -> Any:
    for item in (*items, *default):
        return item
    raise LookupError("next() found no item")


def decimal(value: Any = 0) -> Decimal:
    try:
        return operators.to_decimal(value)
    except InvalidOperation:
        raise ValueError(f"{value!r:.40} is not a number") from None


def format_value(value: Any, specification: str = "") -> str:
    if len(specification) > _MAX_PATTERN:
        raise Refused(f"a format is longer than {_MAX_PATTERN} characters")
    if not isinstance(value, date | time):  # strftime has its own limit
        operators.check_widths(specification)
    return format(value, specification)


class _Formatter(string.Formatter):
    """`str.format`, without its own way into attributes."""

    _length = 0

    def get_field(self, field_name: str, args: Any, kwargs: Any) -> Any:
        if "." in field_name or "[" in field_name:
            raise Refused("a field of format() must be a plain name or number; use an f-string")
        return super().get_field(field_name, args, kwargs)

    def format_field(self, value: Any, format_spec: str) -> str:
        text = format_value(value, format_spec)
        self._length += len(text)
        check_size(self._length)
        return text


def join(separator: str, parts: Any) -> str:
    check_size(len(separator) * len(parts))
    return separator.join(parts)


def replace(text: str, old: str, new: str, count: int = -1) -> str:
    check_size(text.count(old) * len(new))
    return text.replace(old, new, count)


def _padding(pad: Function) -> Function:
    def apply(text: str, width: int, *fill: str) -> Any:
        check_repeat(width)
        return pad(text, width, *fill)

    return apply


def _scanning(scan: Function) -> Function:
    """These methods take time in proportion to the product of both lengths."""

    def apply(text: str, part: str | None = None, *rest: Any) -> Any:
        check_size(len(text) * (len(part or "") // 8))
        return scan(text, part, *rest)

    return apply


def _among_sets(operation: Function) -> Function:
    return lambda owner, *others: operation(owner, *map(make_set, others))


def _print(*values: Any) -> None:
    _log.debug("%s", " ".join(map(str, values)))


def _now_in(now: datetime, tz: tzinfo = UTC) -> datetime:
    return now.astimezone(tz)


def _from_json(text: str) -> Any:
    """Without the options of `json.loads`, which take functions."""
    return json.loads(text)


def _to_json(value: Any, *, indent: int | None = None, sort_keys: bool = False) -> str:
    if not 0 <= (indent or 0) <= 8:
        raise Refused("an indent must be between 0 and 8")
    return json.dumps(value, indent=indent, sort_keys=sort_keys)


def _same(kind: type, names: str) -> dict[str, Function]:
    return {name: getattr(kind, name) for name in names.split()}


FUNCTIONS: dict[str, Function] = {
    **{f.__name__: f for f in (abs, all, any, bool, float, int, len, list, str, tuple)},
    **{f.__name__: ordering(f) for f in (min, max, sorted)},
    **{f.__name__: f for f in (date, datetime, time, timedelta, timezone)},
    **{f.__name__: f for f in (math.ceil, math.floor, math.sqrt, math.log, math.exp, math.isnan)},
    "Decimal": decimal,
    "ZoneInfo": time_zone,
    "date.fromisoformat": date.fromisoformat,
    "datetime.combine": datetime.combine,
    "datetime.fromisoformat": datetime.fromisoformat,
    "datetime.fromtimestamp": lambda seconds, tz=UTC: datetime.fromtimestamp(seconds, tz),
    "datetime.strptime": lambda text, pattern: datetime.strptime(text, pattern[:_MAX_PATTERN]),
    "datetime.utcfromtimestamp": partial(datetime.fromtimestamp, tz=UTC),
    "dict": make_dict,
    "duration": parse_duration,
    "enumerate": _enumerate,
    "format": format_value,
    "json.dumps": _to_json,
    "json.loads": _from_json,
    "next": _next,
    "pow": operators.power,
    "print": _print,
    "range": _range,
    "reversed": lambda items: list(reversed(items)),
    "round": _round,
    "set": make_set,
    "sum": total,
    "zip": _zip,
}
# These are given the clock's time as their first argument.
CLOCK_FUNCTIONS: dict[str, Function] = {
    **dict.fromkeys(("now", "datetime.now"), _now_in),
    **dict.fromkeys(("datetime.utcnow", "datetime.today"), lambda now: now.astimezone(UTC)),
    **dict.fromkeys(("today", "date.today"), datetime.date),
    "time.time": datetime.timestamp,
    "time.time_ns": lambda now: round(now.timestamp() * 10**6) * 1000,
    "uuid.uuid4": lambda _: str(uuid4()),  # here, so that it is never worked out beforehand
}
CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(("UTC", "timezone.utc", "datetime.UTC", "datetime.timezone.utc"), UTC),
    **dict.fromkeys(("pytz.utc", "pytz.UTC"), UTC),
    "math.pi": math.pi,
    "math.inf": math.inf,
    "true": True,
    "false": False,
    "null": None,
}

_METHODS: dict[type, dict[str, Function]] = {
    str: {
        **_same(str, "capitalize casefold count endswith find index isalnum isalpha isdigit"),
        **_same(str, "islower isnumeric isspace isupper lower partition removeprefix"),
        **_same(str, "removesuffix split splitlines startswith title upper"),
        **{name: _padding(f) for name, f in _same(str, "center ljust rjust zfill").items()},
        **{name: _scanning(f) for name, f in _same(str, "lstrip rsplit rstrip strip").items()},
        "format": lambda text, /, *args, **named: _Formatter().vformat(text, args, named),
        "join": join,
        "replace": replace,
    },
    Mapping: {
        "copy": dict,
        "get": lambda mapping, key, default=None: mapping.get(key, default),
        "items": lambda mapping: list(mapping.items()),
        "keys": list,
        "values": lambda mapping: list(mapping.values()),
    },
    list: _same(list, "copy count index"),
    tuple: _same(tuple, "count index"),
    set: {
        name: _among_sets(f)
        for name, f in _same(
            set, "difference intersection isdisjoint issubset issuperset union"
        ).items()
    },
    datetime: {
        **_same(datetime, "date isocalendar isoformat isoweekday replace time weekday"),
        "astimezone": lambda moment, tz=UTC: operators.aware(moment).astimezone(tz),
        "strftime": format_value,
        "timestamp": lambda moment: operators.aware(moment).timestamp(),
    },
    date: {
        **_same(date, "isocalendar isoformat isoweekday replace weekday"),
        "strftime": format_value,
    },
    time: {"isoformat": time.isoformat, "strftime": format_value},
    timedelta: _same(timedelta, "total_seconds"),
    Decimal: _same(Decimal, "normalize quantize"),
    float: _same(float, "is_integer"),
}
METHOD_NAMES = frozenset(name for methods in _METHODS.values() for name in methods)
_TIME_PARTS = frozenset(
    {"year", "month", "day", "hour", "minute", "second", "microsecond"}
    | {"days", "seconds", "microseconds", "tzinfo"}
)


def method(name: str) -> Function:
    """A function that calls the allowed method of this name on its first argument."""
    choices = [(kind, methods[name]) for kind, methods in _METHODS.items() if name in methods]

    def call(owner: Any, /, *args: Any, **named: Any) -> Any:
        for kind, function in choices:
            if isinstance(owner, kind):
                return function(owner, *args, **named)
        raise TypeError(f"{describe(owner)} has no method {name}()")

    return call


def attribute(owner: Any, name: str) -> Any:
    """A dict's key, so `order.items` is never the dict's method; or a part of a time."""
    if type(owner) is dict or isinstance(owner, Mapping):
        if name in owner:
            return owner[name]
        raise LookupError(f"there is no key {name!r}")
    if name in _TIME_PARTS and isinstance(owner, date | time | timedelta) and hasattr(owner, name):
        return getattr(owner, name)
    raise LookupError(f"{describe(owner)} has no {name!r}")
