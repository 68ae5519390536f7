"""Picks whole cases: by duration, activity, attribute or period."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta, tzinfo
from fnmatch import translate
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from engine_ext.core.durations import format_duration, parse_duration
from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Trace
from engine_ext.core.text import suggestion
from engine_ext.logs.columns import case_attribute, plain

_CONDITION = re.compile(
    r"(?P<name>[^=<>]+?)\s*(?P<operator>[<>!]?=|[<>])\s*(?P<wanted>.*)", re.DOTALL
)
_COMPARISONS = {"<": float.__lt__, "<=": float.__le__, ">": float.__gt__, ">=": float.__ge__}

_Test = Callable[[Trace], bool]


class CaseFilter(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A case is kept if all of these hold. Patterns take `*`, `?` and `|`, in any letter case."""

    min_duration: timedelta | None = None  # an open case counts with its time so far
    max_duration: timedelta | None = None  # an open case never passes
    having: tuple[str, ...] = ()  # patterns of activities
    not_having: tuple[str, ...] = ()
    attribute: tuple[str, ...] = ()  # such as "region=north|east" or "amount>=5000"
    since: datetime | None = None  # the case began at or after this moment…
    before: datetime | None = None  # …and before this one

    def __bool__(self) -> bool:
        return self != CaseFilter()

    def in_zone(self, zone: tzinfo) -> Self:
        """With that time zone for the moments that have none."""
        since, before = (
            at and at.replace(tzinfo=at.tzinfo or zone) for at in (self.since, self.before)
        )
        return replace(self, since=since, before=before)

    @property
    def summary(self) -> str:
        """
        >>> CaseFilter(having=("Appeal",), attribute=("region=north",)).summary
        'with Appeal, region=north'
        """
        parts = [f"with {pattern}" for pattern in self.having]
        parts += [f"without {pattern}" for pattern in self.not_having] + list(self.attribute)
        for words, length in (("at least", self.min_duration), ("at most", self.max_duration)):
            parts += [f"taking {words} {_exact(length)}"] if length is not None else []
        for words, moment in (("since", self.since), ("before", self.before)):
            if moment:
                parts.append(f"begun {words} {moment:%Y-%m-%d %H:%M}".removesuffix(" 00:00"))
        return ", ".join(parts)

    def flags(self, traces: Sequence[Trace]) -> list[bool]:
        """Raises InvalidInput for a name that no case has, and if no case is kept."""
        if not self:
            return [True] * len(traces)
        tests = [*self._time_tests(), *self._activity_tests(traces)]
        tests += [_attribute_test(condition, traces) for condition in self.attribute]
        flags = [all(test(trace) for test in tests) for trace in traces]
        if not any(flags):
            raise InvalidInput(f"No case passes the filter: {self.summary}.")
        return flags

    def apply(self, traces: Iterable[Trace]) -> Iterable[Trace]:
        if not self:
            return traces
        traces = list(traces)
        return [trace for trace, kept in zip(traces, self.flags(traces), strict=True) if kept]

    def _time_tests(self) -> Iterator[_Test]:
        if (shortest := self.min_duration) is not None:
            yield lambda trace: _duration(trace) >= shortest
        if (longest := self.max_duration) is not None:
            yield lambda trace: _duration(trace) <= longest and trace.ended is not None
        if since := self.since:
            yield lambda trace: _began(trace) >= since
        if before := self.before:
            yield lambda trace: _began(trace) < before

    def _activity_tests(self, traces: Sequence[Trace]) -> list[_Test]:
        if not (self.having or self.not_having):
            return []
        known = sorted({event.activity for trace in traces for event in trace.activities})

        def test(pattern: str, wanted: bool) -> _Test:
            names = set(filter(_matcher(pattern), known))
            if not names:
                raise InvalidInput(f"No activity matches {pattern!r}. {suggestion(pattern, known)}")
            return lambda trace: any(e.activity in names for e in trace.activities) == wanted

        return [test(p, True) for p in self.having] + [test(p, False) for p in self.not_having]


def _exact(length: timedelta) -> str:
    """
    >>> _exact(timedelta(days=30)), _exact(timedelta(hours=24.5))
    ('30 days', '24.5 hours')
    """
    words = format_duration(length)
    is_exact = length <= timedelta(0) or parse_duration(words) == length
    return words if is_exact else f"{length / timedelta(hours=1):g} hours"


def _attribute_test(condition: str, traces: Sequence[Trace]) -> _Test:
    """The case has such a value from its start, or any of its events has."""
    parts = _CONDITION.fullmatch(condition.strip())
    if not parts:
        raise InvalidInput(f"The filter {condition!r} is not like 'region=north' or 'amount>5000'.")
    name, operator, wanted = parts.groups()
    known = {key for trace in traces for values in _values(trace) for key in values}
    keys = [key for key in known if plain(key) == plain(case_attribute(name) or name)]
    if not keys:
        raise InvalidInput(f"No case has an attribute {name!r}. {suggestion(name, sorted(known))}")
    matches = _comparer(operator, wanted) if operator in _COMPARISONS else _matcher(wanted)

    def test(trace: Trace) -> bool:
        found = (values[key] for values in _values(trace) for key in keys if key in values)
        return any(map(matches, found)) != (operator == "!=")

    return test


def _values(trace: Trace) -> list[dict[str, object]]:
    return [trace.attributes, *(event.data for event in trace.activities)]


def _matcher(patterns: str) -> Callable[[object], bool]:
    """A name that holds a wildcard or a bracket also matches itself."""
    ways = [re.escape(patterns), *map(translate, patterns.split("|"))]
    match = re.compile("|".join(ways), re.IGNORECASE).fullmatch
    return lambda value: bool(match(f"{value:.15g}" if isinstance(value, float) else str(value)))


def _comparer(operator: str, bound: str) -> Callable[[object], bool]:
    try:
        limit = float(bound)
    except ValueError:
        raise InvalidInput(f"After {operator} must come a number, not {bound!r}.") from None

    def compare(value: object) -> bool:
        try:
            return _COMPARISONS[operator](float(str(value)), limit)
        except ValueError:
            return False

    return compare


def _began(trace: Trace) -> datetime:
    firsts = (event.enabled or event.started or event.time for event in trace.events)
    began = trace.started or next(firsts, None)
    if began is None:
        raise InvalidInput("The log has no timestamps, so its cases cannot be picked by time.")
    return began


def _duration(trace: Trace) -> timedelta:
    began = _began(trace)
    return (trace.ended or (trace.events and trace.events[-1].time) or began) - began
