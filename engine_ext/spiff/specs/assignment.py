"""What a diagram says about a person's task: for whom it is, by when, and what it is called."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from engine_ext.core.calendars import Calendar
from engine_ext.core.clock import to_micros
from engine_ext.core.errors import InvalidInput
from engine_ext.core.expressions import Expression
from engine_ext.core.text import MAX_NAME, check_name, printable, split_names
from engine_ext.core.users import MAX_NAMES, distinct
from engine_ext.spiff.specs.mappings import Value
from engine_ext.spiff.specs.timers import read_schedule, timer_text
from engine_ext.spiff.tokens import Failure, Token

MAX_PRIORITY = 10**6
_ITEM_LABELS = ("name", "title", "label", "id")


class Setting(NamedTuple):
    source: str  # as the diagram writes it
    value: Value


@dataclass(frozen=True, slots=True)
class Assignment:
    users: Setting | None = None
    groups: Setting | None = None
    due: Setting | None = None
    priority: Setting | None = None
    name: Setting | None = None  # only if it is an expression

    @property
    def has_candidates(self) -> bool:
        return bool(self.users or self.groups)

    @property
    def due_reads(self) -> frozenset[str]:
        value = self.due.value if self.due else None
        return value.names if isinstance(value, Expression) else frozenset()


def evaluate(
    part: str,
    setting: Setting,
    variables: Mapping[str, Any],
    opened: datetime,
    calendar: Calendar | None,
) -> Any:
    """The value of one field of an `Assignment`, as a token can store it."""
    value = setting.value.evaluate(variables, opened)
    match part:
        case "due":
            return to_micros(read_due(value, opened, calendar))
        case "priority":
            return read_priority(value)
        case "name":
            return read_name(value)
    return list(distinct(name for each in value for name in read_names(each)))


def read_names(value: Any) -> list[str]:
    """
    >>> read_names("north, south"), read_names(["Smith, Kim", 7, None])
    (['north', 'south'], ['Smith, Kim', '7'])
    """
    found = split_names(value) if isinstance(value, str) else value
    names = []
    for name in found if isinstance(found, list) else [found]:
        if type(name) not in (str, int, type(None)):
            raise InvalidInput(f"A candidate must be a name, not {name!r:.60}.")
        if name is not None and (text := str(name).strip()):
            check_name("A candidate", text)
            names.append(text)
    if len(names) > MAX_NAMES:
        raise InvalidInput(f"A task takes at most {MAX_NAMES:,} candidates.")
    return names


def read_due(value: Any, opened: datetime, calendar: Calendar | None = None) -> datetime | None:
    """A moment, a day until its end, or a duration from when the task opened."""
    if value is None or value == "":
        return None
    try:
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text := timer_text(value).strip()):
            return (calendar or Calendar()).moment_of(text, whole_day=True)
        return read_schedule(text, opened, calendar).due(opened, 0)
    except Failure:
        raise InvalidInput(f"{value!r:.60} is neither a date nor a duration.") from None


def read_priority(value: Any) -> int:
    try:
        number = float(0 if value is None else value)
    except (TypeError, ValueError, OverflowError):
        number = float("nan")
    if not (number.is_integer() and abs(number) <= MAX_PRIORITY):
        raise InvalidInput(f"{value!r:.60} is not a whole number within a million of 0.")
    return int(number)


def read_name(value: Any) -> str:
    return "" if value is None else printable(" ".join(str(value).split())[:MAX_NAME])


def item_of(token: Token) -> str | None:
    """Tells the tasks of a multi-instance activity apart, as in "2 of 3: Fire brigade"."""
    labels = []
    while (loop := token.parent) is not None:
        if token.task_spec.item_rule:
            place = f"{token.internal_data['index'] + 1} of {loop.internal_data['count']}"
            label = _label(token.data.get(loop.task_spec.item_variable))
            labels.append(f"{place}: {label}" if label else place)
        token = loop
    return " / ".join(reversed(labels)) or None


def _label(item: Any) -> str:
    if isinstance(item, Mapping):
        parts = [item.get(key) for key in _ITEM_LABELS] + list(item.values())
        item = next((part for part in parts if type(part) in (str, int)), None)
    return "" if isinstance(item, list | bytes) else read_name(item)[:80]
