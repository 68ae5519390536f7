"""What an owner does when a case stands in the wrong place, or waits for the wrong time."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime

from msgspec import Struct

from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.core.events import ACTIVITY_KINDS
from engine_ext.core.model import Element, Wait, WaitKind
from engine_ext.core.text import one_of
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.event_log import from_row
from engine_ext.runtime.step import Step
from engine_ext.spiff import Definition, Execution


class Position(Struct):
    """A place where the case waits."""

    token: int
    kind: WaitKind
    element: str
    name: str
    due: datetime | None
    assignee: str | None


class RepairReport(Struct):
    """What a repair did, or in a dry run would do."""

    case_id: int
    dry_run: bool
    withdrawn: list[Position]
    opened: list[Position]
    ran: list[str]  # the tasks and rules that the engine did by itself on the way
    ends_case: bool


class _DryRun(Exception):
    """Undoes a repair that was only tried."""


@dataclass
class Repairs:
    """`withdrawing` takes the tokens that a dry run withdrew, and refuses if these now differ."""

    _store: CaseStore

    def destinations(self, case_id: int) -> list[Element]:
        """The steps of its diagram that a case can be sent to, if it stands in a fitting place."""
        return self._store.peek(case_id).running(or_suspended=True).destinations()

    def send_to(
        self,
        case_id: int,
        step: str,
        *,
        reason: str | None = None,
        dry_run: bool = False,
        withdrawing: Iterable[int] | None = None,
        by: str | None = None,
    ) -> RepairReport:
        """Sends the case back or on to a step, by its id or name. Parallel paths stay."""

        def send(current: Step, execution: Execution) -> None:
            element = _element(execution.definition, step)
            current.act("Sent to another step", to=execution.definition.elements[element].name)
            execution.send_to(element)

        return self._repair(case_id, send, reason, dry_run, withdrawing, by)

    def reschedule(
        self,
        case_id: int,
        timer: int,
        due: datetime | date | str,
        *,
        reason: str | None = None,
        dry_run: bool = False,
        by: str | None = None,
    ) -> RepairReport:
        """`timer` is the token of one of the case's waits. A time that is past fires it at once."""

        def set_due(current: Step, execution: Execution) -> None:
            wait = current.stored_waits.get(timer)
            if wait is None or wait.kind != "timer":
                raise Conflict(f"Case {case_id} waits for no timer {timer}. It may have fired.")
            moment = current.calendar.moment_of(due)
            name = execution.definition.elements[wait.element].name
            told = {"timer": name, "due": moment}
            current.add("note", "Timer rescheduled", told, participant=by)
            current.audit("timer rescheduled", timer=name)  # the date is the case's own
            execution.reschedule(timer, moment)

        return self._repair(case_id, set_due, reason, dry_run, None, by)

    def _repair(
        self,
        case_id: int,
        change: Callable[[Step, Execution], None],
        reason: str | None,
        dry_run: bool,
        withdrawing: Iterable[int] | None,
        by: str | None,
    ) -> RepairReport:
        # An overdue timer does not fire first, as it may be the very thing to repair.
        with suppress(_DryRun), self._store.step(case_id, by, timers=False) as step:
            execution = step.running(or_suspended=True)
            step.runs_hooks = not dry_run
            before = _positions(step, execution)
            step.give_reason("Reason for the repair", reason)
            change(step, execution)
            # What would happen the next moment belongs to what the repair does.
            self._store.deliver_kept(step)
            if step.can_move:
                execution.fire_timers()
                self._store.deliver_kept(step)
            after = _positions(step, execution)
            events = (from_row(0, row) for row in step.event_rows)
            report = RepairReport(
                case_id,
                dry_run,
                withdrawn=[each for token, each in before.items() if after.get(token) != each],
                opened=[each for token, each in after.items() if before.get(token) != each],
                ran=[event.activity for event in events if event.kind in ACTIVITY_KINDS],
                ends_case=execution.ended,
            )
            withdrawn = {each.token for each in report.withdrawn}
            if withdrawing is not None and set(withdrawing) != withdrawn:
                raise Conflict(f"Case {case_id} has moved on since the dry run. Try it again.")
            if dry_run:
                raise _DryRun
        return report


def _element(definition: Definition, step: str) -> str:
    if step in definition.elements:
        return step
    names = [each.name for each in definition.elements.values()]
    one_of("step", step, dict.fromkeys(names))
    named = [each.id for each in definition.elements.values() if each.name == step]
    if len(named) > 1:
        raise InvalidInput(f"Several steps are called {step!r}. Name one of {', '.join(named)}.")
    return named[0]


def _positions(step: Step, execution: Execution) -> dict[int, Position]:
    def position(wait: Wait) -> Position:
        name = execution.definition.elements[wait.element].name
        assignee = step.stored_waits.get(wait.token, wait).assignee
        return Position(wait.token, wait.kind, wait.element, name, wait.due, assignee)

    return {wait.token: position(wait) for wait in execution.waits()}
