"""Reading what people type, and wording what they are shown."""

import re
from collections.abc import Iterable
from datetime import date
from difflib import get_close_matches
from typing import Any

import msgspec

from engine_ext.core.durations import parse_moment
from engine_ext.core.errors import InvalidInput

MAX_NAME = 200
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d\S*)?")
_NUMBER_WITH_COMMA = re.compile(r"-?[\d.]+,[\d.,]*\d")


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


def split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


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


def percent(share: float) -> str:
    """Whole per cents, with a decimal near both ends, and never rounded to none or all.

    >>> percent(0.666), percent(0.025), percent(0.0001), percent(0.9999)
    ('67%', '2.5%', '<0.1%', '>99.9%')
    """
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{round(100 * share, 0 if 0.1 <= abs(share) <= 0.9 else 1):z,g}%"
