"""An agenda of things to do to an engine, and a clock that jumps from each to the next."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from heapq import heappop, heappush
from itertools import count
from typing import Any, NamedTuple, Self

from msgspec import Struct

from engine_ext.core.clock import ManualClock
from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.core.model import Wait
from engine_ext.engine import Engine
from engine_ext.runtime.records import TASK_KINDS, Case, task_id
from engine_ext.simulation.queues import Queues, Work

EPOCH = datetime(2030, 1, 1, tzinfo=UTC)
MAX_WAITS = 10_000  # of one case

Progress = Callable[[float], None]


def part_of(progress: Progress | None, number: int, parts: int) -> Progress | None:
    """The progress of one of several equal parts, counted from 0."""
    return progress and (lambda share: progress((number + share) / parts))


class Answer(NamedTuple):
    """How and when a wait will end. With `work`, the task joins its queue `after` so long."""

    after: timedelta = timedelta(0)
    variables: Mapping[str, Any] = {}
    choice: str | None = None
    by: str | None = None
    cost: float | None = None  # added to the case's variable `cost`
    work: Work | None = None


Responder = Callable[[Case, Wait], Answer | None]  # None leaves the wait open


class _Followed(Struct):
    case: Case
    respond: Responder
    seen: set[int] = set()
    steps: int = 0


class Simulator:
    """Plays the people and systems around an engine. It uses only the engine's public calls."""

    def __init__(self, database: str = ":memory:", *, start: datetime = EPOCH) -> None:
        """Name a new database to keep the result. Simulated cases never mix with real ones."""
        self.clock = ManualClock(start)
        self.engine = Engine(database, clock=self.clock, durability="normal")
        if self.engine.processes.list():
            self.engine.close()
            raise Conflict("A simulation needs an empty database, and this one holds processes.")
        self._agenda: list[tuple[datetime, int, Callable[[], object]]] = []
        self._order = count()
        self._open: dict[int, _Followed] = {}
        self._queues = Queues(self.engine, self.at, lambda case: self._refresh(self._open[case]))
        self.office = self._queues.office  # whose people all processes and versions share

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.engine.close()

    def at(self, moment: datetime, action: Callable[[], object]) -> None:
        heappush(self._agenda, (moment, next(self._order), action))

    def follow(self, case: Case, respond: Responder) -> None:
        """From now on, `respond` answers each wait of the case."""
        self._update(_Followed(case, respond), case)

    def run(self, until: datetime | None = None) -> None:
        """Until the given moment, or until nothing is left to do."""
        while True:
            while self._agenda and (until is None or self._agenda[0][0] <= until):
                moment, _, action = heappop(self._agenda)
                self._move_to(moment)
                action()
            self._move_to(until or self.clock.now())
            self.engine.run_due()
            # A job or another case's message may have moved a case without our knowing.
            for followed in list(self._open.values()):
                self._refresh(followed)
            if not self._agenda or (until is not None and self._agenda[0][0] > until):
                return

    def _move_to(self, moment: datetime) -> None:
        self.clock.advance(max(moment - self.clock.now(), timedelta(0)))

    def _refresh(self, followed: _Followed) -> None:
        self._update(followed, self.engine.instance(followed.case.id))

    def _update(self, followed: _Followed, case: Case) -> None:
        followed.case = case
        self._queues.update(case)
        if case.ended_at is not None:
            self._open.pop(case.id, None)
            return
        self._open[case.id] = followed
        for wait in case.waits:
            if wait.token not in followed.seen:
                followed.seen.add(wait.token)
                self._plan(followed, wait)

    def _plan(self, followed: _Followed, wait: Wait) -> None:
        case = followed.case
        where = f"Case {case.key or case.id} of version {case.version}, at {wait.element!r}"
        if wait.kind == "incident":
            raise InvalidInput(f"{where}, failed: {wait.subject}")
        followed.steps += 1
        if followed.steps > MAX_WAITS:
            raise InvalidInput(
                f"{where}, has not ended after {MAX_WAITS:,} steps. Can its loop end?"
            )
        if wait.kind == "timer" and wait.due:
            self.at(wait.due, partial(self._wake, followed, wait))
        elif answer := followed.respond(case, wait):
            try:
                due = self.clock.now() + answer.after
            except OverflowError:
                raise InvalidInput(f"{where}, runs past the year 9999.") from None
            self.at(due, partial(self._take_up, followed, wait, answer))

    def _wake(self, followed: _Followed, timer: Wait) -> None:
        if not _is_open(followed.case, timer):
            return
        self.engine.run_due()
        self._refresh(followed)
        for wait in followed.case.waits:  # a repeating timer may keep its token
            if wait.token == timer.token and wait.due != timer.due:
                self._plan(followed, wait)

    def _take_up(self, followed: _Followed, wait: Wait, answer: Answer) -> None:
        def complete(by: str | None) -> None:
            self._answer(followed, wait, answer._replace(by=by))

        if answer.work is None:
            self._answer(followed, wait, answer)
        elif _is_open(followed.case, wait):
            self._queues.add(followed.case, wait.token, wait.element, answer.work, complete)

    def _answer(self, followed: _Followed, wait: Wait, answer: Answer) -> None:
        case, variables = followed.case, answer.variables
        if not _is_open(case, wait):
            return
        if answer.cost is not None:
            variables = {**variables, "cost": case.variables.get("cost", 0) + answer.cost}
        moved = None
        with suppress(Conflict):  # a timer or a job got there first
            if wait.kind in TASK_KINDS:
                task = task_id(case.id, wait.token)
                moved = self.engine.complete(task, variables, choice=answer.choice, by=answer.by)
            elif wait.kind == "condition":
                moved = self.engine.cases.set_variables(case.id, variables, by=answer.by)
            else:
                messages = self.engine.messages
                deliver = messages.submit if wait.kind == "message" else messages.signal
                deliver(
                    wait.subject or "", variables, case_id=case.id, wait=wait.token, by=answer.by
                )
        self._update(followed, moved or self.engine.instance(case.id))


def _is_open(case: Case, wait: Wait) -> bool:
    return any(own.token == wait.token for own in case.waits)
