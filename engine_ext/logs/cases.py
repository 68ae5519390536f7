"""Turns the rows of one case, from any format, into a trace."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from operator import attrgetter
from typing import Any, get_args

from engine_ext.core import values
from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event, Kind, Status, Trace
from engine_ext.logs import keys
from engine_ext.logs.filters import Condition
from engine_ext.logs.names import ActivityNames, fold
from engine_ext.logs.options import LogOptions

# The standard lifecycle of XES. A row with any other word is an activity by itself.
COMPLETE = frozenset({"complete", "completed", "end", "ended", "finish", "finished"})
_RUNNING = "open.running"  # a start, unless the work was only interrupted
START = frozenset({"start", "started", "begin", _RUNNING})
_ABORT = frozenset({"ate_abort", "pi_abort", "abort_activity", "abort_case"})
_BETWEEN = frozenset(
    {"schedule", "assign", "reassign", "suspend", "resume", "withdraw", "autoskip", "manualskip"}
)
_UNFINISHED = START | _ABORT | _BETWEEN
TRANSITIONS = COMPLETE | _UNFINISHED

_MOST_AT_ONCE = 100
_KINDS = get_args(Kind)
_time = attrgetter("time")


@lru_cache(maxsize=256)
def transition_to(state: str) -> str:
    """The transition that leads to a state of the BPAF model. Any other word stays as it is."""
    match state.lower().split("."):
        case ["open", *parts] if "suspended" in parts:
            return "suspend"
        case ["open", "running", *_]:
            return _RUNNING
        case ["open", *_]:
            return "schedule"
        case ["closed", "cancelled", *_]:
            return "ate_abort"
        case ["closed" | "completed", *_]:
            return "complete"
    return state


class CaseBuilder:
    """Readers put a lifecycle other than "complete", and an instance, into an event's data."""

    def __init__(self, options: LogOptions, roles: Mapping[str, str], names: ActivityNames) -> None:
        self._options = options
        self._names = names
        self._ends = frozenset(map(fold, options.end))
        self._conditions = [Condition(text, roles) for text in options.where]
        self.needs_attributes = options.attributes or any(
            condition.needs_attributes for condition in self._conditions
        )
        self._had_rows = self._had_matches = self._had_activities = self._had_ends = False

    def build(self, case: str, events: list[Event], attributes: dict[str, Any]) -> Trace | None:
        """None if the case has no activity."""
        if not events:
            return None
        self._had_rows = True
        trace = Trace(case, events, attributes)
        if keys.FORMAT in attributes:
            _restore(trace)
        else:
            names = self._names
            for event in events:
                event.activity = names[event.activity]
            if events[0].time is not None:
                events.sort(key=_time)
        has_ended = not self._options.end or any(map(self._ends_case, events))
        self._had_ends |= has_ended
        if self._conditions:
            trace.events = [
                event
                for event in events
                if all(condition.holds(event, trace) for condition in self._conditions)
            ]
        finished = self._finish(trace) if trace.events else None
        if not has_ended and trace.status == "completed":
            trace.status, trace.ended = "running", None
        return finished

    def _ends_case(self, event: Event) -> bool:
        is_done = event.data.get(keys.LIFECYCLE, "").lower() not in _UNFINISHED
        return fold(event.activity) in self._ends and (is_done or self._options.lifecycle == "")

    def _finish(self, trace: Trace) -> Trace | None:
        self._had_matches = True
        events = trace.events
        first, last = events[0].time, events[-1].time
        has_lifecycle = False
        for event in events:
            if event.started is not None and first is not None and event.started < first:
                first = event.started
            if event.data and (keys.LIFECYCLE in event.data or keys.INSTANCE in event.data):
                has_lifecycle = True
        if trace.started is None:
            trace.started, trace.ended = first, last
            if has_lifecycle and self._options.lifecycle != "":
                trace.events = _pair(events)
        if not trace.events:
            return None
        if not self._options.attributes:
            trace.attributes.clear()
            for event in events:
                event.data.clear()
        self._had_activities = True
        return trace

    def check_not_emptied(self) -> None:
        """At the end of a file: options that left nothing of it are surely a mistake."""
        if not self._had_rows:
            return
        unknown = next((c.column for c in self._conditions if not c.column_seen), None)
        if unknown:
            raise InvalidInput(f"The filter names {unknown!r}, but no event has such a value.")
        if not self._had_matches:
            raise InvalidInput(f"No event passes the filter {' and '.join(self._options.where)}.")
        if not self._had_ends:
            raise InvalidInput(f"No case in the log reaches {' or '.join(self._options.end)}.")
        if not self._had_activities:
            raise InvalidInput(
                "No event has the lifecycle 'complete'. To count every row as an activity, "
                "choose --lifecycle ''."
            )


def _pair(rows: list[Event]) -> list[Event]:
    """Joins each start row to the row that completes it, and drops the rows in between."""
    activities = []
    begun: dict[tuple[str, Any], list[Event]] = defaultdict(list)
    unpaired: dict[tuple[str, Any], Event] = {}
    suspended = set()
    for row in rows:
        work = row.activity, row.data.pop(keys.INSTANCE, None)
        transition = row.data.get(keys.LIFECYCLE, "complete").lower()
        if transition == _RUNNING and begun[work] and _goes_on(begun[work], row, work in suspended):
            suspended.discard(work)
        elif transition == "suspend" and begun[work]:
            suspended.add(work)
        elif transition in START:
            suspended.discard(work)
            done = unpaired.pop(work, None)
            if done and row.time is not None and done.time == row.time:
                _join(row, done)  # instant work, in a file that lists the newest row first
            else:
                begun[work].append(row)
        elif transition in _ABORT:
            _take(begun[work], row)
        elif transition not in _BETWEEN:
            activities.append(row)
            if transition in COMPLETE:
                if start := _take(begun[work], row):
                    _join(start, row)
                else:
                    unpaired[work] = row
    return activities


def _goes_on(starts: list[Event], running: Event, was_suspended: bool) -> bool:
    return was_suspended or starts[-1].participant == running.participant


def _take(starts: list[Event], end: Event) -> Event | None:
    """The oldest start by the same participant, else the oldest."""
    if not starts:
        return None
    oldest = enumerate(starts[:_MOST_AT_ONCE])
    own = (index for index, start in oldest if start.participant == end.participant)
    return starts.pop(next(own, 0))


def _join(start: Event, done: Event) -> None:
    done.started = done.started or start.time
    done.participant = done.participant or start.participant
    done.data = start.data | done.data
    del done.data[keys.LIFECYCLE]


def _restore(trace: Trace) -> None:
    """Takes back what our own writers keep in `engine:` attributes."""
    attributes = trace.attributes
    if (version := attributes.pop(keys.FORMAT)) not in (1, keys.FORMAT_VERSION):
        raise InvalidInput("It was written by a newer engine-ext. Upgrade to read it.")
    try:
        trace.started = _checked(attributes.pop(keys.STARTED, None), datetime)
        trace.ended = _checked(attributes.pop(keys.ENDED, None), datetime)
        trace.version = _checked(attributes.pop(keys.VERSION, None), str)
        trace.key = _checked(attributes.pop(keys.KEY, None), str)
        trace.status = _one_of(attributes.pop(keys.STATUS, "completed"), get_args(Status))
        trace.attributes = _exact(attributes)
        for event in trace.events:
            event.kind = _one_of(event.data.pop(keys.KIND, "task"), _KINDS)
            event.element = _checked(event.data.pop(keys.ELEMENT, None), str)
            event.enabled = _checked(event.data.pop(keys.ENABLED, None), datetime)
            if version == 1 and event.element:
                event.enabled, event.started = event.started, None
            event.version = _checked(event.data.pop(keys.VERSION, trace.version), str)
            event.data = _exact(event.data)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise InvalidInput(
            f"Case {trace.case!r} has a damaged {keys.OURS} attribute: {error}."
        ) from None
    if trace.events[0].time is not None:
        trace.events.sort(key=_time)


def _checked(value: Any, kind: type) -> Any:
    if value is not None and not isinstance(value, kind):
        raise ValueError(f"{value!r} is no {kind.__name__}")
    return value


def _one_of(value: Any, choices: tuple[str, ...]) -> Any:
    if value not in choices:
        raise ValueError(f"{value!r} is none of {', '.join(choices)}")
    return value


def _exact(written: dict[str, Any]) -> dict[str, Any]:
    exact = written.pop(keys.EXACT, None)
    data = {name: value for name, value in written.items() if not name.startswith(keys.RENAMED)}
    return data | values.loads(exact) if exact else data
