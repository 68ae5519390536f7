"""What counts as a violation, and from which event on a case's outcome is no longer in doubt."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta
from functools import reduce
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from engine_ext.core.durations import parse_duration
from engine_ext.core.errors import EngineError, InvalidInput
from engine_ext.core.events import ACTIVITY_KINDS, Event, Trace
from engine_ext.core.expressions import Expression, compile_expression
from engine_ext.ppis.definition import final_variables
from engine_ext.prediction.values import as_moment

Deadline = Callable[[Mapping[str, Any], datetime | None], datetime | None]
_BUILT_IN = frozenset({"started_at", "ended_at", "duration", "activities", "variables"})

_OCCURS = re.compile(r"""(['"]?)(.+?)\1\s+(occurs|never occurs|does not occur)""")
_SPAN = re.compile(r"""('[^']*'|"[^"]*")|\b(P(?:T?\d+(?:\.\d+)?[YMWDHS])+)\b""")
_QUOTED_NAME = re.compile(r"""variables\[\s*(['"])(.+?)\1\s*\]""")
_SPELLING = "Write a name with spaces as variables['due date'], and a span as P14D."


class Violation(Struct, frozen=True):
    """A missed target.

    `missed` says whether a finished case missed it, or None to leave the case out. `deadline`, if
    there is one, is called with a case's variables so far and its start; a case that runs past it
    has violated. `Violation.parse` makes both from an expression. `missed_by` may tell the
    outcome of an unfinished case at some moment, where no deadline does.
    """

    description: str
    missed: Callable[[Trace], bool | None]
    deadline: Deadline | None = None
    expression: Expression | None = None
    deadline_reads: frozenset[str] = frozenset()  # where `deadline` is no expression
    missed_by: Callable[[Trace, datetime], bool | None] | None = None

    @classmethod
    def parse(cls, text: str) -> "Violation":
        """Reads `ended_at > deadline`, `duration > P56D`, `Reject occurs` or any condition."""
        source = _spell_out(text.strip())
        try:
            expression = compile_expression(source)
        except InvalidInput as error:
            raise InvalidInput(f"{error} {_SPELLING}") from None
        deadline = _deadline_of(source)

        def missed(trace: Trace) -> bool | None:
            variables = final_variables(trace)
            if deadline is None:
                names = tuple(event.activity for event in trace.activities)
                return expression.test(_scope(variables, trace.started, trace.ended, names))
            due = deadline(variables, trace.started)
            return None if due is None or trace.ended is None else trace.ended > due

        return cls(text.strip(), missed, deadline, expression)

    @property
    def named(self) -> set[str]:
        """The variables that its expression names, bare or as `variables['due date']`."""
        if self.expression is None:
            return set()
        quoted = {found[2] for found in _QUOTED_NAME.finditer(self.description)}
        return quoted | (self.expression.names - _BUILT_IN)

    @property
    def deadline_variables(self) -> frozenset[str]:
        return self.deadline_reads.union(self.named) if self.deadline else frozenset()

    def with_moves(self, trace: Trace) -> Trace:
        """A model reads only activities, and a deadline pauses or is extended between them."""
        names = self.deadline_variables
        if names and not any(event.kind in ACTIVITY_KINDS for event in trace.events):
            moved = {name: at for name, at in final_variables(trace).items() if name in names}
            return replace(trace, attributes=trace.attributes | moved)
        return trace.with_edits_on_activities(names)


def _spell_out(text: str) -> str:
    if match := _OCCURS.fullmatch(text):
        return f"{match[2]!r} {'in' if match[3] == 'occurs' else 'not in'} activities"
    if text.startswith(("=", "${", "#{")):
        return text
    return _SPAN.sub(
        lambda found: found[1] or f"timedelta(seconds={parse_duration(found[2]).total_seconds()})",
        text,
    )


def _scope(
    variables: Mapping[str, Any],
    started: datetime | None,
    ended: datetime | None,
    activities: tuple[str, ...],
) -> dict[str, Any]:
    return {
        **variables,
        "variables": variables,
        "started_at": started,
        "ended_at": ended,
        "duration": ended - started if started and ended else None,
        "activities": list(activities),
    }


def _deadline_of(source: str) -> Deadline | None:
    """The deadline in `ended_at > limit` or `duration > limit`, written either way round."""
    try:
        tree = ast.parse(source, mode="eval").body
    except SyntaxError:
        return None  # FEEL or ${…}
    match tree:
        case ast.Compare(ast.Name(name), [ast.Gt() | ast.GtE()], [bound]) | ast.Compare(
            bound, [ast.Lt() | ast.LtE()], [ast.Name(name)]
        ) if name in ("ended_at", "duration"):
            limit = compile_expression(ast.unparse(bound))
        case _:
            return None
    if {"ended_at", "duration", "activities"} & limit.names:
        return None
    slack = timedelta(microseconds=isinstance(tree.ops[0], ast.GtE | ast.LtE))

    def deadline(variables: Mapping[str, Any], started: datetime | None) -> datetime | None:
        value = limit.evaluate(_scope(variables, started, None, ()))
        if value is None:
            return None
        if name == "ended_at":
            if (due := as_moment(value)) is None:
                raise InvalidInput(f"ended_at is compared with {value!r}, which is no date.")
            return due - slack
        span = parse_duration(value) if isinstance(value, str) else value
        if not isinstance(span, timedelta):
            raise InvalidInput(f"duration is compared with {value!r}; write a span such as P56D.")
        return started and started + span - slack

    return deadline


class Finality(Struct, frozen=True):
    """What training saw of the expression on unfinished cases.

    `'Reject' in activities` stays true once it is true, and `'Pay' not in activities` stays false
    once it is false. `paid < amount` may do neither, and then shows only at the end.
    """

    when_true: bool = False
    when_false: bool = False
    hidden: tuple[str, ...] = ()  # variables that the log filled in afterwards


class OutcomeState(NamedTuple):
    """Where a case stands after an event."""

    variables: dict[str, Any]
    started: datetime | None
    activities: tuple[str, ...]
    deadline: datetime | None
    outcome: bool | None  # whether it violated; None while that is in doubt


class OutcomeWatcher:
    """Follows a case event by event, and tells when its outcome has shown."""

    def __init__(self, violation: Violation | None, finality: Finality) -> None:
        self._finality = finality
        self._deadline = violation.deadline if violation else None
        expression = violation.expression if violation else None
        self._reads = expression.names if expression else frozenset()
        self._reads_all = "variables" in self._reads if expression else bool(self._deadline)
        useful = finality.when_true or finality.when_false
        self._expression = expression if useful and not self._deadline else None

    def begin(self, attributes: Mapping[str, Any], started: datetime | None) -> OutcomeState:
        variables = self._relevant(attributes)
        return OutcomeState(variables, started, (), self._due(variables, started), None)

    def advance(self, state: OutcomeState, event: Event) -> OutcomeState:
        variables, started, activities, deadline, outcome = state
        written = self._relevant(event.data)
        if written or started is None:
            variables, started = variables | written, started or event.time
            deadline = self._due(variables, started)
        if self._expression is None:
            late = deadline is not None and event.time is not None and event.time > deadline
            outcome = late or None
        elif outcome is None:
            if "activities" in self._expression.names:
                activities += (event.activity,)
            outcome = self._test(
                self._expression, _scope(variables, started, event.time, activities)
            )
        return OutcomeState(variables, started, activities, deadline, outcome)

    def walk(self, trace: Trace) -> Iterator[OutcomeState]:
        """The state after each of the case's activities."""
        state = self.begin(trace.attributes, trace.started)
        for event in trace.activities:
            yield (state := self.advance(state, event))

    def latest(self, trace: Trace) -> OutcomeState:
        return reduce(self.advance, trace.activities, self.begin(trace.attributes, trace.started))

    def _relevant(self, data: Mapping[str, Any]) -> dict[str, Any]:
        names = data.keys() if self._reads_all else data.keys() & self._reads
        return {name: data[name] for name in names if name not in self._finality.hidden}

    # A running case may lack a variable, or hold a wrong one. That never breaks scoring.

    def _due(self, variables: Mapping[str, Any], started: datetime | None) -> datetime | None:
        try:
            return self._deadline(variables, started) if self._deadline else None
        except (EngineError, LookupError, OverflowError):
            return None

    def _test(self, expression: Expression, scope: Mapping[str, Any]) -> bool | None:
        try:
            violated = expression.test(scope)
        except EngineError:
            return None
        final = self._finality.when_true if violated else self._finality.when_false
        return violated if final else None
