"""A legal deadline: the rule that sets it, and what has moved it in one case."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from engine_ext.core.calendars import Calendar, make_calendar
from engine_ext.core.errors import InvalidInput
from engine_ext.core.terms import parse_term
from engine_ext.core.text import filled_in, located, one_of, split_names

MAX_EXTENSIONS = 100

_NAME = re.compile(r"[^\W\d]\w{0,79}")
# What a PPI's or a prediction's expression reads under these names is no variable.
_TAKEN = ("started_at", "ended_at", "duration", "activities", "variables", "initiator")


class DeadlineRule(Struct, frozen=True):
    name: str  # of the variable in which each case has its date
    length: str  # such as "40 working days"
    since: str | None = None  # a variable whose date starts it; else the case's start does
    paused_during: tuple[str, ...] = ()  # elements, by id or name
    extension: str | None = None  # the length of one
    extensions: int = 0  # how many are allowed
    until: str | None = None  # a variable that stops it, while it is true or has a value


class ClockRules(NamedTuple):
    """What holds for the cases of one version."""

    calendar: Calendar
    deadlines: dict[str, DeadlineRule]
    pausing: dict[str, frozenset[str]]  # for each deadline, the ids of the elements that pause it


class Pause(Struct, tag="pause"):
    began: datetime
    ended: datetime | None = None


class Extension(Struct, tag="extension"):
    length: str


class NewDate(Struct, tag="date"):
    due: datetime


class Deadline(Struct):
    """One case's, at one moment."""

    name: str
    status: Literal["not started", "running", "paused", "overdue", "stopped"]
    due: datetime | None  # while it is paused: if the pause ended now
    extensions_left: int


class DeadlineAccount(Struct):
    """The date is worked out from this each time, so that it follows a changed calendar."""

    started: datetime | None = None
    changes: list[Pause | Extension | NewDate] = []
    recorded: datetime | None = None  # the date in the case's history; none while it is paused
    stopped: bool = False
    # With these two, a pause can be counted to its end when the rule is gone.
    length: str = ""
    updated: datetime | None = None

    @property
    def open_pause(self) -> Pause | None:
        pauses = (each for each in reversed(self.changes) if isinstance(each, Pause))
        return next((pause for pause in pauses if pause.ended is None), None)

    def set_paused(self, paused: bool, now: datetime) -> None:
        """A pause that begins as another ends, as from one step to the next, goes on with it."""
        if pause := self.open_pause:
            pause.ended = None if paused else max(now, pause.began)
        elif paused:
            last = self.changes[-1] if self.changes else None
            if isinstance(last, Pause) and last.ended == now:
                last.ended = None
            else:
                self.changes.append(Pause(now))

    def state(self, rule: DeadlineRule, calendar: Calendar, now: datetime) -> Deadline:
        used = sum(isinstance(change, Extension) for change in self.changes)
        left = max(rule.extensions - used, 0)
        if self.started is None:
            return Deadline(rule.name, "not started", None, left)
        term = parse_term(rule.length)
        due, counted_until, paused = term.after(self.started, calendar), self.started, False
        for change in self.changes:
            match change:
                case Extension(length):
                    due = parse_term(length).after(due, calendar)
                case NewDate(date):
                    due = date
                case Pause(began, ended) if began <= due:  # a later one saves nothing
                    began = max(began, counted_until)
                    counted_until, paused = max(ended or now, began), ended is None
                    due = term.put_off(due, began, counted_until, calendar)
        if self.stopped:
            return Deadline(rule.name, "stopped", due, left)
        if paused:
            return Deadline(rule.name, "paused", due, left)
        return Deadline(rule.name, "overdue" if now > due else "running", due, left)


def make_rule(name: str, **settings: Any) -> DeadlineRule:
    """Empty settings count as not given. With an `extension`, one is allowed unless it says."""
    if not isinstance(name, str) or not _NAME.fullmatch(name) or name in _TAKEN:
        raise InvalidInput(
            f"{name!r:.90} cannot name a deadline. Use a variable's name, such as decide_by."
        )
    with located(f"The deadline {name!r}"):
        given = filled_in(settings)
        for key in given:
            one_of("setting", key, DeadlineRule.__struct_fields__[1:])
        if "length" not in given:
            raise InvalidInput("It needs a length, such as '40 working days'.")
        for key in ("length", "extension"):
            if key in given:
                parse_term(given[key] if isinstance(given[key], str) else repr(given[key]))
        for key in ("since", "until"):
            if key in given and not (isinstance(given[key], str) and given[key].isidentifier()):
                raise InvalidInput(f"`{key}` takes a variable's name, not {given[key]!r:.60}.")
            if given.get(key) == name:
                raise InvalidInput("It cannot start or stop at its own date.")
        count = str(given.get("extensions", int("extension" in given)))
        if not re.fullmatch(r"[0-9]{1,3}", count) or int(count) > MAX_EXTENSIONS:
            raise InvalidInput(f"The extensions must be a number from 0 to {MAX_EXTENSIONS}.")
        if int(count) and "extension" not in given:
            raise InvalidInput("Say how long an extension is, such as '30 working days'.")
        steps: str | Iterable[str] = given.get("paused_during", ())
        given["paused_during"] = tuple(split_names(steps) if isinstance(steps, str) else steps)
        given["extensions"] = int(count)
        return DeadlineRule(name, **given)


def rules_in(properties: Mapping[str, str]) -> dict[str, DeadlineRule]:
    """Those that a diagram sets with properties such as `deadline.decide_by.length`."""
    settings: dict[str, dict[str, str]] = defaultdict(dict)
    for key, value in _below("deadline.", properties).items():
        name, _, setting = key.partition(".")
        if setting in ("", "name"):
            raise InvalidInput(
                f"The property 'deadline.{key}' needs the deadline's name and a setting, "
                "as in deadline.decide_by.length."
            )
        settings[name][setting] = value
    return {name: make_rule(name, **given) for name, given in settings.items()}


def calendar_in(properties: Mapping[str, str]) -> Calendar | None:
    """The one that a diagram sets with properties such as `calendar.zone`."""
    given = _below("calendar.", properties)
    with located("The calendar"):
        for key in given:
            one_of("setting", key, Calendar.__struct_fields__)
        return make_calendar(**given) if given else None


def _below(prefix: str, properties: Mapping[str, str]) -> dict[str, str]:
    return {k.removeprefix(prefix): v for k, v in properties.items() if k.startswith(prefix)}
