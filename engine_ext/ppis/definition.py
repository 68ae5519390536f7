"""A PPI's definition, and what it reads from one case."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import astuple, replace

from engine_ext.core.calendars import Calendar
from engine_ext.core.durations import parse_duration
from engine_ext.core.errors import EngineError, InvalidInput
from engine_ext.core.events import REMARK_KINDS, Event, Trace
from engine_ext.core.expressions import compile_expression
from engine_ext.core.terms import is_working_term, parse_term

Measure = Literal["duration", "between", "count", "variable", "expression", "reported"]
Better = Literal["lower", "higher"]
Unit = Literal["number", "seconds", "working_seconds"]

LARGEST_VALUE = 1e30  # squares and sums of values must stay finite
ISO_DURATION = re.compile(r"P(T?\d[\dYMWDTHS.,]*)?", re.IGNORECASE)


_USUAL_CALENDAR = Calendar()
_CLOCK_NAMES = frozenset({"started_at", "ended_at", "duration_days", "duration_seconds"})
_compiled = lru_cache(256)(compile_expression)
_duration = lru_cache(256)(parse_duration)


class Measurement(Struct, frozen=True):
    """What a PPI says about one case. Times are in seconds."""

    value: float | None = None
    target: float | None = None
    missed: bool | None = None  # None without a target, or while it is too early to say
    problem: str | None = None  # why the value or the target could not be worked out


class Ppi(Struct, frozen=True, omit_defaults=True, eq=False):
    """A plain value that needs no engine. `make_ppi` builds one and checks it."""

    name: str
    measure: Measure
    better: Better
    target: str | float | None = None  # a number, an ISO 8601 duration or an expression
    start: str | None = None  # "between": from this element's first completion…
    end: str | None = None  # …to the next completion of this one
    element: str | None = None  # "count"
    variable: str | None = None  # "variable"
    expression: str | None = None  # "expression"
    wait: str | None = None  # "reported": how long after the end a value is accepted
    default: float | None = None  # for a completed case that has no value
    working_time: bool = False  # a time counts only the calendar's working hours
    calendar: Calendar | None = None  # the process's, which the engine fills in where it matters
    expects_span: bool = False  # its target is a duration, so a plain number cannot be judged
    # The ids of each step that it names, by version. The engine fills them in.
    steps: dict[str, dict[str, tuple[str, ...]]] = {}

    def __eq__(self, other: object) -> bool:
        """A further version changes `steps`, but not the definition."""
        return isinstance(other, Ppi) and astuple(self)[:-1] == astuple(other)[:-1]

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.name, self.measure, self.target))

    @property
    def is_time(self) -> bool:
        return self.measure in ("duration", "between")

    @property
    def unit(self) -> Unit:
        return "working_seconds" if self.working_time else "seconds" if self.is_time else "number"

    def with_calendar(self, calendar: Calendar) -> "Ppi":
        has_dated_target = self.is_time and self.target is not None and self.fixed_target is None
        matters = (self.working_time or has_dated_target) and calendar != _USUAL_CALENDAR
        return replace(self, calendar=calendar if matters else None)

    @property
    def elements(self) -> list[str]:
        return [name for name in (self.start, self.end, self.element) if name]

    @property
    def waiting_limit(self) -> timedelta:
        return _duration(self.wait) if self.wait else timedelta(0)

    @property
    def fixed_target(self) -> float | None:
        """The target, unless there is none or it comes from case data."""
        if not isinstance(self.target, str):
            return self.target
        is_duration = ISO_DURATION.fullmatch(self.target)
        return _duration(self.target).total_seconds() if is_duration else None

    @property
    def target_reads(self) -> frozenset[str]:
        """The variables that its target comes from."""
        target = self.target
        if self.fixed_target is not None or not isinstance(target, str) or is_working_term(target):
            return frozenset()
        return _compiled(target).names

    @property
    def reads(self) -> frozenset[str]:
        """The variables that its value comes from."""
        if self.expression:
            return _compiled(self.expression).names
        return frozenset([self.variable or self.name] if self.measure == "variable" else [])

    @property
    def doubt(self) -> str | None:
        """For a definition that was stored before units were checked."""
        has_span = isinstance(self.target, str) and self.fixed_target is not None
        if self.is_time or self.expects_span or not has_span or self.per_second == 1:
            return None
        return (
            f"Its target is compared as the number {self.fixed_target:,.0f}, in seconds. "
            "Unless its values are seconds too, edit it."
        )

    @property
    def per_second(self) -> float | None:
        """For a formula that is the case's duration in some unit, what one second comes to."""
        return _per_second(self.expression) if self.expression else None

    @property
    def may_give_span(self) -> bool:
        """Whether its value may be a span of time, and not a plain number."""
        if self.expression:
            return not _compiled(self.expression).names & {"duration_days", "duration_seconds"}
        return self.measure == "variable"

    def in_own_unit(self, span: timedelta) -> float:
        """Raises where nothing tells what a span of time comes to among its values."""
        if rate := self.per_second:
            return float(f"{span.total_seconds() * rate:.15g}")
        if self.is_time or self.may_give_span:
            return span.total_seconds()
        raise InvalidInput(_not_comparable("Its value"))

    def lacking(self, version: str) -> list[str]:
        """The steps that it names and that other versions have, but not this one."""
        return [step for step, ids in self.steps.items() if ids.get(version) == ()]

    def completes(self, event: Event, step: str | None) -> bool:
        # A rule's event also names its task, which has an event of its own.
        if event.kind == "rule":
            return event.activity == step
        if step is None or event.kind not in ("task", "decision", "event"):
            return False
        if step in (event.element, event.activity):
            return True
        by_version = self.steps.get(step, {})
        if event.version in by_version:
            return event.element in by_version[event.version]
        # The version is newer than this copy of the PPI.
        return any(event.element in ids for ids in by_version.values())

    def read(self, trace: Trace) -> Measurement:
        """Only a completed case has a value. Bad case data gives a `problem`, never an error."""
        if trace.status != "completed" or (trace.ended is None and trace.started is not None):
            return Measurement()
        value = target = limit = problem = None
        try:
            target, limit = self._target(trace)
        except EngineError as error:
            problem = f"The target: {error}"
        try:
            value = as_number(found := self._measure(trace))
            if self.expects_span and value is not None and not isinstance(found, timedelta):
                target, problem = None, _not_comparable(f"The value {value:g}")
        except EngineError as error:
            problem = str(error)
        value = self.default if value is None else value
        missed = self.misses(value, target)
        if limit and value == target and (stop := self._clock_stop(trace)):
            # Working time stands still at the limit until the office opens again.
            missed = self.misses(stop.timestamp(), limit.timestamp())
        return Measurement(value, target, missed, problem)

    def value(self, trace: Trace) -> float | None:
        return self.read(trace).value

    def known_at(self, trace: Trace) -> datetime | None:
        """When an ended case's value became known. None while it may still be reported."""
        if self.measure != "reported" or trace.ended is None:
            return trace.ended
        report = self.report_in(trace.events)
        return max(trace.ended, report.time or trace.ended) if report else None

    def report_in(self, events: Iterable[Event]) -> Event | None:
        reports = (event for event in events if event.kind == "report")
        return next((event for event in reports if self.name in event.data), None)

    def missed(self, trace: Trace) -> bool | None:
        return self.read(trace).missed

    def misses(self, value: float | None, target: float | None) -> bool | None:
        if value is None or target is None:
            return None
        return value > target if self.better == "lower" else value < target

    def deadline(self, trace: Trace) -> datetime | None:
        """The moment after which the case misses its target, if it has one by now."""
        began = self._clock_start(trace) if self.is_time and self.better == "lower" else None
        try:
            target, limit = self._target(trace) if began else (None, None)
            if limit or began is None or target is None:
                return limit
            span = timedelta(seconds=target)
            return (
                self._calendar.add_working_time(began, span) if self.working_time else began + span
            )
        except (EngineError, OverflowError):
            return None

    def span(self, trace: Trace) -> tuple[datetime, datetime] | None:
        """For a time: when its clock started and stopped."""
        began, ended = self._clock_start(trace), self._clock_stop(trace)
        return None if began is None or ended is None else (began, ended)

    def _measure(self, trace: Trace) -> object:
        if self.is_time:
            return self._seconds(*span) if (span := self.span(trace)) else None
        if self.measure == "count":
            return float(sum(self.completes(event, self.element) for event in trace.events))
        if self.measure == "reported":
            report = self.report_in(trace.events)
            if report and report.time and trace.ended:
                is_late = report.time > trace.ended + self.waiting_limit
                return None if is_late else as_number(report.data[self.name])
            return None
        if self.expression:
            return _evaluate(self.expression, trace)
        return final_variables(trace).get(self.variable or self.name)

    def _clock_start(self, trace: Trace) -> datetime | None:
        if self.measure == "duration":
            return trace.started
        return next((each.time for each in trace.events if self.completes(each, self.start)), None)

    def _clock_stop(self, trace: Trace) -> datetime | None:
        if self.measure == "duration":
            return trace.ended
        events = iter(trace.events)
        any(self.completes(event, self.start) for event in events)  # skips to just past the start
        return next((event.time for event in events if self.completes(event, self.end)), None)

    @property
    def _calendar(self) -> Calendar:
        return self.calendar or _USUAL_CALENDAR

    def _seconds(self, began: datetime, ended: datetime) -> float:
        span = self._calendar.working_time(began, ended) if self.working_time else ended - began
        return span.total_seconds()

    def _target(self, trace: Trace) -> tuple[float | None, datetime | None]:
        """In the PPI's unit, and as a moment where it is a date."""
        fixed = self.fixed_target
        if fixed is not None or not isinstance(self.target, str):
            return fixed, None
        found = self.target if is_working_term(self.target) else _evaluate(self.target, trace)
        if not self.is_time and isinstance(found, timedelta):
            return self.in_own_unit(found), None
        if not self.is_time or found is None:
            return as_number(found), None
        if (began := self._clock_start(trace)) is None:
            return None, None
        limit = self._limit(found, began)
        if isinstance(limit, timedelta):
            return limit.total_seconds(), None
        return self._seconds(began, limit), limit

    def _limit(self, target: object, began: datetime) -> datetime | timedelta:
        if isinstance(target, str):
            if is_working_term(target):
                return parse_term(target).after(began, self._calendar)
            target = _read_moment_or_span(target.strip())
        if isinstance(target, timedelta):
            return target
        if not isinstance(target, date):
            raise InvalidInput(f"The target {target!r:.60} is neither a duration nor a date.")
        moment = target if isinstance(target, datetime) else datetime.combine(target, time.max)
        return moment.replace(tzinfo=moment.tzinfo or self._calendar.tzinfo).astimezone(UTC)


def final_variables(trace: Trace) -> Mapping[str, Any]:
    variables = dict(trace.attributes)
    for event in trace.events:
        if event.data and event.kind not in REMARK_KINDS:
            variables.update(event.data)
    return variables


def as_number(value: object) -> float | None:
    """True and false are 1 and 0, a span of time is its seconds, and text may spell a number."""
    if value is None or value == "":
        return None
    if isinstance(value, timedelta):
        return value.total_seconds()
    try:
        number = float(value) if isinstance(value, int | float | Decimal | str) else math.nan
    except (ValueError, OverflowError):
        number = math.nan
    if not abs(number) <= LARGEST_VALUE:
        raise InvalidInput(f"{value!r:.60} is not a usable number.")
    return number


def first_version(trace: Trace) -> str | None:
    """The version that a migrated case began on. None if it was never migrated."""
    notes = (event for event in trace.events if event.kind == "note" and event.version)
    moves = (note for note in notes if note.data.get("target") == note.version)
    return next((move.data.get("source") for move in moves), None)


def version_path(trace: Trace) -> str | None:
    """A migrated case shows what neither of its versions does, so it counts apart, as "A → B"."""
    first = first_version(trace)
    return f"{first} → {trace.version}" if first else trace.version


def _not_comparable(what: str) -> str:
    return (
        f"{what} is a plain number, which cannot be compared with a duration. "
        "Give a number in the same unit instead."
    )


@lru_cache(256)
def _per_second(formula: str) -> float | None:
    """Tries the formula on short and long cases, to see if it is in proportion to their time."""
    if not _compiled(formula).names <= _CLOCK_NAMES:
        return None
    began, rates = datetime(2030, 1, 1, tzinfo=UTC), []
    for seconds in (86_400, 1234, 123_456_789):
        trace = Trace("", [], {}, began, began + timedelta(seconds=seconds))
        try:
            rates.append((as_number(_evaluate(formula, trace)) or 0) / seconds)
        except EngineError:
            return None
    is_steady = all(math.isclose(rate, rates[0]) for rate in rates)
    return rates[0] if is_steady and rates[0] > 0 else None


def _evaluate(text: str, trace: Trace) -> Any:
    scope = {**final_variables(trace), "started_at": trace.started, "ended_at": trace.ended}
    if trace.started and trace.ended:
        seconds = (trace.ended - trace.started).total_seconds()
        scope |= {"duration_seconds": seconds, "duration_days": seconds / 86400}
    return _compiled(text).evaluate(scope, trace.ended)


def _read_moment_or_span(text: str) -> object:
    if ISO_DURATION.fullmatch(text):
        return _duration(text)
    try:
        return (datetime if len(text) > len("2030-01-31") else date).fromisoformat(text)
    except ValueError:
        return text
