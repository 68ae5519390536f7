"""Where FEEL as the DMN standard defines it differs from FEEL as Camunda runs it."""

import re
from collections.abc import Mapping
from datetime import date
from functools import partial
from typing import Any, Literal, NamedTuple

from engine_ext.core.expressions import feel_functions, feel_time
from engine_ext.core.expressions import feel_operators as feel
from engine_ext.core.expressions.feel_signatures import Signature, signatures
from engine_ext.core.expressions.functions import Function
from engine_ext.core.expressions.operators import Binary

# "usual" has Camunda's functions and spellings, but fails where a value has the wrong type.
Dialect = Literal["standard", "usual", "camunda8"]

_DAY = r"\d{4}-\d\d-\d\d"
_CLOCK = r"\d\d:\d\d:\d\d(\.\d{1,6}0*)?([Zz]|[-+]((0\d|1[0-3]):[0-5]\d|14:00)|@.+)?"
_SPELLINGS = {
    "date": (_DAY, "2030-01-31"),
    "time": (_CLOCK, "09:00:00 or 09:00:00+01:00"),
    "date and time": (f"{_DAY}(T{_CLOCK})?", "2030-01-31T09:00:00+01:00"),
    "duration": (r"-?P(\d+Y)?(\d+M)?(\d+D)?(T(\d+H)?(\d+M)?(\d+(\.\d*)?S)?)?", "P1Y6M or P2DT4H"),
}


def _spelled(kind: str, read: Function) -> Function:
    """Takes only XML Schema's spelling, within the years and fractions that Python can hold."""
    pattern, example = _SPELLINGS[kind]

    def apply(value: Any) -> Any:
        if isinstance(value, str) and not re.fullmatch(pattern, value):
            raise ValueError(
                f"{value[:80]!r} is not a {kind} such as {example}. Years go from 1 to 9999, "
                "and seconds have at most six decimals"
            )
        return read(value)

    return apply


def _number(text: str, grouping: str | None = None, point: str | None = None) -> Any:
    if grouping not in (None, " ", ",", ".") or point not in (None, ",", "."):
        raise ValueError(
            "digits are grouped by a space, comma or period, and decimals by the last two"
        )
    if grouping and grouping == point:
        raise ValueError("the two separators of a number must differ")
    return feel_functions.to_number(text, grouping, point)


def _context(entries: list[Any]) -> dict[str, Any]:
    context = feel_functions.to_context(entries)
    if len(context) < len(entries):
        raise ValueError("a context cannot have the same key twice")
    return context


def _put(context: dict[str, Any], keys: list[Any], value: Any) -> dict[str, Any]:
    """Every key but the last must lead to a context."""
    inner = _put(context[keys[0]], keys[1:], value) if keys[1:] else value
    return feel_functions.put(context, keys[:1], inner)


def _within(change: Function, items: list[Any], position: int, *rest: Any) -> Any:
    if not 1 <= abs(position) <= len(items):
        raise ValueError(f"there is no item {position}: the length is {len(items)}")
    return change(items, position, *rest)


_STANDARD: dict[str, Function] = {
    "number(from: text, grouping separator: text, decimal separator: text)": _number,
    "number(from: text)": _number,
    "date(from)": _spelled("date", feel_time.to_date),
    "date(year: whole, month: whole, day: whole)": date,
    "time(from)": _spelled("time", feel_time.to_time),
    "time(hour: whole, minute: whole, second: number, offset?)": feel_time.time_of,
    "date and time(from)": _spelled("date and time", feel_time.to_date_and_time),
    "date and time(date, time)": feel_time.combined,
    "duration(from)": _spelled("duration", feel_time.to_duration),
    "string join(list: list, delimiter?: text)": feel_functions.join,
    "get value(m: context, key: text)": dict.get,
    "context(entries: list)": _context,
    "context put(context: context, keys: list, value)": _put,
    "context put(context: context, key: text, value)": feel_functions.put,
    **{
        written: partial(_within, change)
        for written, change in feel_functions.FUNCTIONS.items()
        if written.startswith(("sublist(", "insert before(", "remove("))
    },
}


class Rules(NamedTuple):
    functions: Mapping[str, list[Signature]]
    comparisons: Mapping[str, Binary]
    sums: Mapping[str, Binary]
    satisfies: Binary
    passes: Binary


def _rules(functions: Mapping[str, list[Signature]], equal: Binary, subtract: Binary) -> Rules:
    def unequal(left: Any, right: Any) -> bool | None:
        same = equal(left, right)
        return None if same is None else not same

    return Rules(
        functions,
        {"=": equal, "!=": unequal, **feel.ORDERINGS},
        {"+": feel.add, "-": subtract},
        partial(feel.satisfies, equal),
        partial(feel.passes, equal),
    )


_USUAL = signatures(feel_functions.FUNCTIONS)
RULES: dict[Dialect, Rules] = {
    "usual": _rules(_USUAL, feel.equal, feel.subtract),
    "camunda8": _rules(_USUAL, feel.equal_or_null, feel.subtract),
    "standard": _rules(
        _USUAL | signatures(_STANDARD), feel.equal_to_the_second, feel.subtract_strictly
    ),
}
