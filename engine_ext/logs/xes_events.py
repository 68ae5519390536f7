"""What XES attributes mean, whichever way they were parsed."""

from collections.abc import Callable, Container
from datetime import UTC, datetime
from typing import Any

from engine_ext.core.events import Event
from engine_ext.logs import keys
from engine_ext.logs.cases import COMPLETE, transition_to
from engine_ext.logs.options import LogOptions
from engine_ext.logs.times import TimeReader

Attribute = tuple[str, str, str]  # tag, key, value
ParsedTrace = tuple[str, list[Event], dict[str, Any]]  # name, events, attributes

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class XesDecoder:
    """Its methods raise ValueError with the cause; the parser knows the place."""

    def __init__(self, options: LogOptions) -> None:
        named = {role: getattr(options, role) for role in keys.STANDARD}
        self.roles = {
            role: keys.STANDARD[role] if key is None else key for role, key in named.items()
        }
        if options.lifecycle == keys.STATE:
            self.roles["lifecycle"] = ""
        state = keys.STATE if options.lifecycle in (None, keys.STATE) else ""
        self.role_keys = (*self.roles.values(), state)
        self.case_key = (options.case or keys.NAME).removeprefix(keys.CASE)
        self.timed: bool | None = None  # as the first event is
        self._times = TimeReader(options.zone(), options.day_first, options.date_format)
        self._readers: dict[str, Callable[[str], Any]] = {
            "int": _integer,
            "float": float,
            "boolean": lambda text: _BOOLEANS[text.strip().lower()],
            "date": self._time,
        }

    def event(
        self,
        activity: str,
        time: str,
        start: str,
        participant: str,
        lifecycle: str,
        instance: str,
        branch: str,
        state: str,
        data: dict[str, Any],
    ) -> Event:
        """Takes the text of each role, in the order of `role_keys`; "" where it is missing."""
        if not activity:
            raise ValueError(
                f"the event has no {self.roles['activity']!r}. "
                "Name the activity's attribute with --activity"
            )
        if self.timed is not (time != ""):
            self._check_timed(time != "")
        if state and lifecycle:
            data[keys.STATE] = state
        elif state:
            lifecycle = transition_to(state)
        if lifecycle and lifecycle != "complete" and lifecycle.lower() not in COMPLETE:
            data[keys.LIFECYCLE] = lifecycle
        if instance:
            data[keys.INSTANCE] = instance
        event = Event("", activity, None, "task", participant or None, None, data)
        if time:
            event.time = self._time(time)
            if start:
                event.started = self._time(start)
                if event.started > event.time:
                    raise ValueError(f"the event ends at {time}, before its start at {start}")
        if branch:
            event.branch = branch
        return event

    def trace(self, attributes: list[Attribute], events: list[Event], every: bool) -> ParsedTrace:
        name = {key: text for _, key, text in attributes}.get(self.case_key, "")
        return name, events, self.data(attributes, [self.case_key], every)

    def data(
        self, attributes: list[Attribute], roles: Container[str], every: bool
    ) -> dict[str, Any]:
        """The attributes that play no role: every one, or only our own."""
        data = {}
        for tag, key, text in attributes:
            if key in roles or not (every or key.startswith(keys.OURS)):
                continue
            read = self._readers.get(tag)
            if read is None:
                data[key] = text
            elif text:
                try:
                    value = read(text)
                except (ValueError, KeyError):
                    raise ValueError(f"{key!r} holds {text!r}, which is no {tag}") from None
                if value == value:  # pandas writes NaN for a missing value
                    data[key] = value
        return data

    def _check_timed(self, timed: bool) -> None:
        if self.timed is not None:
            raise ValueError(
                f"the event has {'a' if timed else 'no'} {self.roles['timestamp']!r}, unlike "
                "those before it. To go by the order in the file, choose --timestamp ''"
            )
        self.timed = timed

    def _time(self, text: str) -> datetime:
        try:
            moment = datetime.fromisoformat(text)
            if moment.tzinfo:
                return moment.astimezone(UTC)
        except (ValueError, OverflowError):
            pass
        try:
            return self._times.timestamp(text.strip())
        except ValueError:
            raise ValueError(f"{text!r} is not a date such as 2024-01-31T09:30:00Z") from None


def _integer(text: str) -> int | float:
    try:
        return int(text)
    except ValueError:
        return float(text)  # as some writers put "3.0" or "nan" into an <int>
