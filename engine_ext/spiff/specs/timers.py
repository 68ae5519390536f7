"""When a timer event fires, and its cycle's next round."""

from collections.abc import Set
from datetime import UTC, date, datetime, timedelta
from typing import Any

from SpiffWorkflow.bpmn.specs.event_definitions.timer import TimerEventDefinition

from engine_ext.core.calendars import Calendar
from engine_ext.core.clock import from_micros, to_micros
from engine_ext.core.cron import as_spring
from engine_ext.core.durations import UNTIL, Schedule
from engine_ext.core.errors import InvalidInput
from engine_ext.core.expressions import Expression
from engine_ext.core.terms import is_working_term, parse_term
from engine_ext.spiff.specs.mappings import Value
from engine_ext.spiff.tokens import Failure, Token

SKIPPED_ROUNDS = "Missed rounds skipped"


class Timer(TimerEventDefinition):
    """Goes by the host's clock. Its `expression` is text, or something to evaluate."""

    end: Value | None = None  # of its cycle
    reads_spring = False  # whether a cron expression that it works out is Spring's

    def __init__(self, name: str, expression: str | Value) -> None:
        super().__init__(name, expression)
        self.reads = expression.names if isinstance(expression, Expression) else frozenset()
        self.source = expression.text if isinstance(expression, Expression) else expression
        if isinstance(expression, str):
            (parse_term if is_working_term(expression) else Schedule.parse)(expression)

    def end_at(self, end: Value) -> None:
        self.end = end
        self.reads |= end.names if isinstance(end, Expression) else frozenset()

    def update_task(self, token: Token) -> None:
        if "due" not in token.internal_data:
            self._set(token)
        token.workflow.new_timers.append(token)

    def follow(self, token: Token, changed: Set[str]) -> None:
        """As if the variables had had their new values when the timer was set."""
        if not self.reads.isdisjoint(changed):
            self.reset(token)

    def reset(self, token: Token) -> None:
        """Unless an owner has rescheduled it."""
        memory = token.internal_data
        if "rescheduled" not in memory:
            for key in ("due", "held", "cycle"):
                memory.pop(key, None)
            self.update_task(token)

    def _set(self, token: Token) -> None:
        memory, workflow, text = token.internal_data, token.workflow, self.expression
        since = workflow.host.now
        if self.end or not isinstance(text, str):
            set_at = memory.setdefault("set_at", to_micros(since))
            since = workflow.local(from_micros(set_at))
            if workflow.deadlines and workflow.deadlines.stands_still(self.reads):
                memory.update(due=None, held=True)
                return
            text = self._work_out(token, since)
        try:
            schedule = read_schedule(text, since, token.workflow.calendar)
        except InvalidInput as error:
            raise Failure(str(error)) from None
        due = schedule.due(since, 0)
        # A spent cycle beside an activity holds nothing up; any other timer would, for ever.
        if due is None and not (token.task_spec.on_boundary or token.task_spec.opens):
            raise Failure(f"The timer {text!r} would never fire.")
        memory["due"] = to_micros(due)
        if schedule.repetitions != 1:
            memory["cycle"] = [text, to_micros(since), 0]

    def _work_out(self, token: Token, since: datetime) -> str:
        text, demand = self.expression, token.workflow.script_engine.demand
        if not isinstance(text, str):
            text = timer_text(demand(token, text, since))
        if self.end:
            text += UNTIL + timer_text(demand(token, self.end, since))
        return as_spring(text) if self.reads_spring else str(text)

    @staticmethod
    def next_round(token: Token) -> dict[str, Any] | None:
        """What the token that waits for a cycle's next round has to remember.

        Rounds that were missed, as while no node ran, count as fired with this one.
        """
        if "cycle" not in token.internal_data:
            return None
        text, since, fired = token.internal_data["cycle"]
        start, host = from_micros(int(since)), token.workflow.host
        schedule = read_schedule(text, start, token.workflow.calendar)
        start, fired, missed = schedule.advance(start, fired, host.now)
        if missed:
            host.record("note", token.task_spec.element, SKIPPED_ROUNDS, missed, token.branch, None)
        due = schedule.due(start, fired)
        return {"due": to_micros(due), "cycle": [text, to_micros(start), fired]} if due else None


def read_schedule(text: str, since: datetime, calendar: Calendar | None) -> Schedule:
    if is_working_term(text):
        return Schedule(first=parse_term(text).after(since, calendar or Calendar()))
    return Schedule.parse(text, calendar.tzinfo if calendar else UTC)


def timer_text(value: Any) -> str:
    if isinstance(value, timedelta):
        span = max(value, timedelta(0))
        return f"P{span.days}DT{span.seconds}.{span.microseconds:06}S"
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, str):
        return value
    raise Failure(f"A timer needs a date, a duration or ISO 8601 text, not {value!r:.60}.")
