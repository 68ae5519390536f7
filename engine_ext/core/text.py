"""Reading what people type, and wording what they are shown."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, timedelta
from difflib import get_close_matches
from typing import Any, TypeVar

import msgspec
from msgspec import inspect as kinds

from engine_ext.core.durations import parse_moment
from engine_ext.core.errors import InvalidInput

MAX_NAME = 200
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d\S*)?")
_NUMBER_WITH_COMMA = re.compile(r"-?[\d.]+,[\d.,]*\d")
_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))
_KINDS = {
    kinds.FloatType: "a number such as 0.5",
    kinds.IntType: "a whole number",
    kinds.BoolType: "true or false",
    kinds.StrType: "text",
    kinds.TimeDeltaType: "a duration such as P2D",
    kinds.TupleType: "a pair of numbers",
    kinds.DictType: "names with values",
}
_Settings = TypeVar("_Settings", bound=msgspec.Struct)


def check_name(what: str, text: object) -> None:
    """Keys, labels and the like are short text that both databases can index. None passes."""
    if text is not None and not (
        isinstance(text, str) and 0 < len(text) <= MAX_NAME and "\0" not in text
    ):
        raise InvalidInput(f"{what} must be text of 1 to {MAX_NAME} characters, not {text!r:.80}.")


def one_of(what: str, given: object, options: Iterable[str]) -> str:
    options = list(options)
    if isinstance(given, str) and given in options:
        return given
    raise InvalidInput(f"There is no {what} {given!r:.90}. {suggestion(str(given), options)}")


def suggestion(given: str, options: Iterable[str]) -> str:
    """
    >>> suggestion("Targte", ["name", "target"])
    "Did you mean 'target'?"
    """
    options = list(options)
    folded = {option.casefold(): option for option in reversed(options)}
    if close := get_close_matches(given[:100].casefold(), folded, n=1):
        return f"Did you mean {folded[close[0]]!r}?"
    return f"Choose from: {', '.join(options[:30]) or 'none'}."


@contextmanager
def located(place: str) -> Iterator[None]:
    """Puts the place before the message of any InvalidInput raised inside."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"{place}: {error}") from None


def split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def filled_in(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With text trimmed, and without the settings that were left empty."""
    trimmed = {k: v.strip() if isinstance(v, str) else v for k, v in settings.items()}
    return {name: value for name, value in trimmed.items() if value not in (None, "")}


def read_settings(what: str, given: Mapping[str, Any], kind: type[_Settings]) -> _Settings:
    """Takes values as they are, or as the text of a form or a diagram."""
    for field in msgspec.structs.fields(kind):
        try:
            if field.name in given:
                msgspec.convert(given[field.name], field.type, strict=False)
        except msgspec.ValidationError:
            wanted, value = _described(kinds.type_info(field.type)), given[field.name]
            raise InvalidInput(f"`{field.name}` must be {wanted}, not {value!r:.60}.") from None
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{what} is wrong: {error}.") from None


def _described(kind: kinds.Type) -> str:
    if isinstance(kind, kinds.UnionType):
        return _described(kind.types[0])  # the other is None
    if isinstance(kind, kinds.LiteralType):
        return " or ".join(map(repr, kind.values))
    return _KINDS.get(type(kind), "a list")


def literal(typed: str) -> Any:
    """A value as it is typed into a form or a diagram: JSON, a date, or else plain text.

    >>> literal("TRUE"), literal("2030-01-31"), literal('"3"'), literal("north")
    (True, datetime.date(2030, 1, 31), '3', 'north')
    """
    typed = typed.strip()
    if typed.lower() in ("true", "false"):
        return typed.lower() == "true"
    if _DATE.fullmatch(typed):
        moment = parse_moment(typed)
        return moment.date() if len(typed) == len(date.min.isoformat()) else moment
    if _NUMBER_WITH_COMMA.fullmatch(typed):
        raise InvalidInput("Write a number without commas, as 1250.5, or put text in quotes.")
    try:
        return msgspec.json.decode(typed)
    except (msgspec.DecodeError, RecursionError):
        if typed.startswith(("[", "{", '"')):
            raise InvalidInput('Write a list as [1, "two"], and close every quote.') from None
        return typed


def printable(text: str) -> str:
    """Replaces the characters that XML cannot hold."""
    return text if text.isprintable() else NOT_IN_XML.sub("\ufffd", text)


def or_dash(write: Callable[..., str]) -> Callable[..., str]:
    """The same wording, for a value that may be None."""
    return lambda value, *more: "–" if value is None else write(value, *more)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], most: int) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def time_unit(seconds: float) -> tuple[str, int]:
    """The unit in which this much time reads best, with its length."""
    return next((unit for unit in _UNITS if abs(seconds) >= 2 * unit[1]), _UNITS[-1])


def span(length: float | timedelta, *, rough: bool = False) -> str:
    """Seconds in one unit, such as `34.2 days`."""
    seconds = length.total_seconds() if isinstance(length, timedelta) else length
    unit, size = time_unit(seconds)
    amount = number(round(seconds / size) if rough else seconds / size)
    return f"{amount} {unit}{'' if amount == '1' else 's'}"


def percent(share: float) -> str:
    """Whole per cents, with a decimal near both ends, and never rounded to none or all.

    >>> percent(0.666), percent(0.025), percent(0.0001), percent(0.9999)
    ('67%', '2.5%', '<0.1%', '>99.9%')
    """
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{round(100 * share, 0 if 0.1 <= abs(share) <= 0.9 else 1):z,g}%"
