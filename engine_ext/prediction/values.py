"""A variable's value read as a word, a number or a moment.

The engine, a CSV file and an XES file may hand over one value as `7`, `7.0` or `"7"`. Each
reading gives the same for all of them, and "missing" for what does not fit.
"""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from math import isfinite, nan
from typing import Any
from unicodedata import normalize

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_NUMERIC = (int, float, Decimal)


def known(variables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The variables that have a value, with the fields of nested ones as `order.total`."""
    for name, value in variables.items():
        if type(value) is dict:
            yield from known(value, f"{prefix}{name}.")
        elif value is not None and (type(value) is not str or value):
            yield prefix + name, value


def fold(text: str) -> str:
    """Without what differs between two people's typing of one word."""
    return normalize("NFKC", text).casefold().strip().rstrip(".")


def as_word(value: object) -> str:
    number = as_number(value)
    return f"{number:.15g}" if number == number else fold(str(value))


def as_number(value: object) -> float:
    """NaN if it is none. A duration counts in seconds, and a truth value is a word."""
    if type(value) is timedelta:
        return value.total_seconds()
    if type(value) is bool or not isinstance(value, (*_NUMERIC, str)):
        return nan
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return nan
    return number if isfinite(number) else nan


def as_moment(value: object) -> datetime | None:
    """A date means its midnight, and a time without a zone is in UTC."""
    if isinstance(value, str) and _ISO_DATE.match(value):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            return None
    if isinstance(value, datetime):
        return value if value.tzinfo else value.replace(tzinfo=UTC)
    if isinstance(value, date):
        return datetime(value.year, value.month, value.day, tzinfo=UTC)
    return None


def as_seconds(value: object) -> float:
    """A moment in seconds since 1970, or NaN."""
    moment = as_moment(value)
    return nan if moment is None else moment.timestamp()
