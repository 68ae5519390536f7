"""Lets the engine's tasks wait for the people of an office, who claim and complete them."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from math import inf
from typing import NamedTuple, get_args

from msgspec import Struct

from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.engine import Engine
from engine_ext.runtime.records import Case, Task, task_id
from engine_ext.simulation.office import Office
from engine_ext.simulation.teams import Records, Team
from engine_ext.staff import Seat


class Work(NamedTuple):
    """What a task asks of the office."""

    people: frozenset[str]  # any one of them
    amount: timedelta  # of working time, at a pace of 1
    priority: float = 0  # beside those of the task and its case
    records: Records = "claims"


def work_for(
    teams: Sequence[Team], amount: timedelta, priority: float = 0, person: str | None = None
) -> Work:
    """For anyone in these teams, unless the person is one of them."""
    people = teams[0].people.union(*(team.people for team in teams[1:]))
    fullest = min((team.records for team in teams), key=get_args(Records).index)
    return Work(people & {person} or people, amount, priority, fullest)


Completion = Callable[[str | None], object]  # takes the name that the history is to show


class _Queued(NamedTuple):
    element: str
    work: Work
    complete: Completion


class _CaseWork(Struct):
    tasks: dict[str, _Queued] = {}  # by id, until they are done
    done: set[tuple[str, str]] = set()  # elements, each with who did it


class Queues:
    """`at` puts an action on the agenda. `refresh` reads a case again, and calls `update`."""

    def __init__(
        self,
        engine: Engine,
        at: Callable[[datetime, Callable[[], object]], None],
        refresh: Callable[[int], None],
    ) -> None:
        self.office: Office[tuple[int, str]] = Office()  # its tasks are case ids with task ids
        self._engine, self._at, self._refresh = engine, at, refresh
        self._now = engine.clock.now
        self._cases: dict[int, _CaseWork] = {}
        self._dispatches: set[datetime] = set()  # those on the agenda
        self._noticed = 0  # the position in the event log up to which the queues are right

    def add(self, case: Case, token: int, element: str, work: Work, complete: Completion) -> None:
        own = self._cases.setdefault(case.id, _CaseWork())
        own.tasks[task_id(case.id, token)] = _Queued(element, work, complete)
        self.update(case)

    def update(self, case: Case) -> None:
        """Ranks the case's tasks as the task list does, and drops those that are gone."""
        if (own := self._cases.get(case.id)) is None:
            return
        still_open, now = {task.id: task for task in case.tasks}, self._now()
        for key, (_, work, _) in list(own.tasks.items()):
            if task := still_open.get(key):
                rank = -task.priority - work.priority, task.due.timestamp() if task.due else inf
                people = self._allowed(task, work, own) if case.status == "running" else frozenset()
                if self.office.offer((case.id, key), people, rank, now.timestamp()):
                    self._dispatch_at(now)
            else:
                self._release(case.id, key)
        if case.ended_at is not None:
            del self._cases[case.id]

    def _allowed(self, task: Task, work: Work, own: _CaseWork) -> frozenset[str]:
        people = work.people
        if task.assignee and task.assignee in self.office.seats:
            people = frozenset([task.assignee])
        if own.done:
            elements = self._engine.versions.definition(task.process, str(task.version)).elements
            apart = elements[task.element].four_eyes
            people -= {name for element, name in own.done if element in apart}
        if not people:
            raise InvalidInput(
                f"In case {task.key or task.case_id}, the four-eyes rule leaves nobody to do "
                f"{task.name!r}. Give the task to more people."
            )
        return people

    def _release(self, case_id: int, task: str) -> None:
        del self._cases[case_id].tasks[task]
        self.office.release((case_id, task), self._now().timestamp())
        self._dispatch_at(self._now())

    def _dispatch_at(self, moment: datetime) -> None:
        """Through the agenda, so that whatever else is due at that moment has its chance."""
        if moment not in self._dispatches:
            self._dispatches.add(moment)
            self._at(moment, partial(self._dispatch, moment))

    def _dispatch(self, moment: datetime) -> None:
        # An adaptation or an operator may have expedited, reassigned or cancelled a waiting case.
        acts = self._engine.log.read("id > ? AND kind IN ('note', 'cancel')", (self._noticed,))
        for case_id in sorted({int(event.case) for event in acts} & self._cases.keys()):
            self._refresh(case_id)
        self._dispatches.remove(moment)
        now = self._now().timestamp()
        while taken := self.office.take(now):
            self._begin(*taken[0], taken[1])
        self._noticed = self._engine.log.last_position()
        if opening := self.office.next_shift(now):
            self._dispatch_at(datetime.fromtimestamp(opening, UTC))

    def _begin(self, case_id: int, task: str, seat: Seat) -> None:
        element, work, _ = self._cases[case_id].tasks[task]
        end = seat.hours.after(self._now().timestamp(), work.amount.total_seconds() * seat.pace)
        if end > datetime(9999, 1, 1, tzinfo=UTC).timestamp():
            raise InvalidInput(f"The work of {seat.name} on {element!r} runs past the year 9999.")
        self._at(datetime.fromtimestamp(end, UTC), partial(self._finish, case_id, task, seat.name))
        if work.records == "claims":
            try:
                self._engine.tasks.assign(task, seat.name, by=seat.name)
            except Conflict:  # a timer or another case's message has just withdrawn it
                self._refresh(case_id)

    def _finish(self, case_id: int, task: str, person: str) -> None:
        own = self._cases.get(case_id)
        if own and (queued := own.tasks.get(task)):
            own.done.add((queued.element, person))
            self._release(case_id, task)
            queued.complete(None if queued.work.records == "nothing" else person)
