"""A PPI's definition, and what it reads from one case."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct

from engine_ext.core.durations import parse_duration
from engine_ext.core.errors import EngineError, InvalidInput
from engine_ext.core.events import REMARK_KINDS, Event, Trace
from engine_ext.core.expressions import compile_expression

Measure = Literal["duration", "between", "count", "variable", "expression", "reported"]
Better = Literal["lower", "higher"]

LARGEST_VALUE = 1e30  # squares and sums of values must stay finite
ISO_DURATION = re.compile(r"P(T?\d[\dYMWDTHS.,]*)?", re.IGNORECASE)


_compiled = lru_cache(256)(compile_expression)
_duration = lru_cache(256)(parse_duration)


class Measurement(Struct, frozen=True):
    """What a PPI says about one case. Times are in seconds."""

    value: float | None = None
    target: float | None = None
    missed: bool | None = None  # None without a target, or while it is too early to say
    problem: str | None = None  # why the value or the target could not be worked out


class Ppi(Struct, frozen=True, omit_defaults=True):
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

    @property
    def is_time(self) -> bool:
        return self.measure in ("duration", "between")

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

    def read(self, trace: Trace) -> Measurement:
        """Only a completed case has a value. Bad case data gives a `problem`, never an error."""
        if trace.status != "completed" or (trace.ended is None and trace.started is not None):
            return Measurement()
        value = target = problem = None
        try:
            target = self._target(trace)
        except EngineError as error:
            problem = f"The target: {error}"
        try:
            value = self._measure(trace)
        except EngineError as error:
            problem = str(error)
        value = self.default if value is None else value
        return Measurement(value, target, self.misses(value, target), problem)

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
            target = None if began is None else self._target(trace)
            return None if began is None or target is None else began + timedelta(seconds=target)
        except (EngineError, OverflowError):
            return None

    def _measure(self, trace: Trace) -> float | None:
        if self.is_time:
            began, ended = self._clock_start(trace), self._clock_stop(trace)
            return None if began is None or ended is None else (ended - began).total_seconds()
        if self.measure == "count":
            return float(sum(_completes(event, self.element) for event in trace.events))
        if self.measure == "reported":
            report = self.report_in(trace.events)
            if report and report.time and trace.ended:
                is_late = report.time > trace.ended + self.waiting_limit
                return None if is_late else as_number(report.data[self.name])
            return None
        if self.expression:
            return as_number(_evaluate(self.expression, trace))
        return as_number(final_variables(trace).get(self.variable or self.name))

    def _clock_start(self, trace: Trace) -> datetime | None:
        if self.measure == "duration":
            return trace.started
        return next((event.time for event in trace.events if _completes(event, self.start)), None)

    def _clock_stop(self, trace: Trace) -> datetime | None:
        if self.measure == "duration":
            return trace.ended
        events = iter(trace.events)
        any(_completes(event, self.start) for event in events)  # skips to just past the start
        return next((event.time for event in events if _completes(event, self.end)), None)

    def _target(self, trace: Trace) -> float | None:
        fixed = self.fixed_target
        if fixed is not None or not isinstance(self.target, str):
            return fixed
        found = _evaluate(self.target, trace)
        if not self.is_time or found is None:
            return as_number(found)
        began = self._clock_start(trace)
        return None if began is None else _seconds_allowed(found, began)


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


def _completes(event: Event, element: str | None) -> bool:
    # A rule's event also names its task, which has an event of its own.
    if event.kind == "rule":
        return event.activity == element
    is_named = element in (event.element, event.activity)
    return is_named and event.kind in ("task", "decision", "event")


def _evaluate(text: str, trace: Trace) -> Any:
    scope = {**final_variables(trace), "started_at": trace.started, "ended_at": trace.ended}
    if trace.started and trace.ended:
        seconds = (trace.ended - trace.started).total_seconds()
        scope |= {"duration_seconds": seconds, "duration_days": seconds / 86400}
    return _compiled(text).evaluate(scope, trace.ended)


def _seconds_allowed(target: object, began: datetime) -> float:
    if isinstance(target, str):
        target = _read_moment_or_span(target.strip())
    if isinstance(target, timedelta):
        return target.total_seconds()
    if not isinstance(target, date):
        raise InvalidInput(f"The target {target!r:.60} is neither a duration nor a date.")
    moment = target if isinstance(target, datetime) else datetime.combine(target, time.max)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - began).total_seconds()


def _read_moment_or_span(text: str) -> object:
    if ISO_DURATION.fullmatch(text):
        return _duration(text)
    try:
        return (datetime if len(text) > len("2030-01-31") else date).fromisoformat(text)
    except ValueError:
        return text
