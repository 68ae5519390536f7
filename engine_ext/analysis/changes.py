"""A change to an office, and the seats and cases that the office would then have."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from engine_ext.analysis.restructuring import Stages, dropped
from engine_ext.analysis.wording import joined
from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import one_of, percent
from engine_ext.staff import ReplayCase, ReplayTask, Seat, StaffModel
from engine_ext.staff.arrays import share
from engine_ext.staff.roster import Member

MAX_FACTOR = 100
_MOST_UNKNOWN = 0.25  # of the tasks, for an answer about arrivals


class OfficeChange(
    Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """Its fields are the flags of `engine-ext whatif`, and all of them apply together.

    >>> OfficeChange(hire=("Kim",), time={"Check": 0.5}).arguments
    ['--hire', 'Kim', '--time', 'Check=0.5']
    """

    hire: tuple[str, ...] = ()  # one more person like each of these
    without: tuple[str, ...] = ()
    arrivals: float = 1.0  # so many times as many cases
    time: Mapping[str, float] = {}  # a factor on each task's work
    parallel: tuple[str, ...] = ()  # tasks that would run side by side
    order: tuple[str, ...] = ()  # checks that would run in this order
    skip: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not 1 / MAX_FACTOR <= self.arrivals <= MAX_FACTOR:
            raise InvalidInput(
                f"The factor on arrivals must be from {1 / MAX_FACTOR} to {MAX_FACTOR}, "
                f"not {self.arrivals}."
            )
        for task, factor in self.time.items():
            if not 0 <= factor <= MAX_FACTOR:
                raise InvalidInput(f"The factor on {task!r} must be from 0 to {MAX_FACTOR}.")
        for aim, tasks in (("run in parallel", self.parallel), ("put in order", self.order)):
            if len(tasks) == 1 or len(set(tasks)) < len(tasks):
                raise InvalidInput(f"Name two or more different tasks to {aim}.")
        if self.parallel and self.order:
            raise InvalidInput("Try tasks in parallel or in another order, but not both at once.")

    @property
    def arguments(self) -> list[str]:
        values = {
            "--hire": self.hire,
            "--without": self.without,
            "--arrivals": [f"{self.arrivals:.15g}"] if self.arrivals != 1 else [],
            "--time": [f"{task}={factor:.15g}" for task, factor in self.time.items()],
            "--parallel": self.parallel,
            "--order": self.order,
            "--skip": self.skip,
        }
        return [word for flag, own in values.items() for value in own for word in (flag, value)]

    @property
    def summary(self) -> str:
        return self.described()

    def described(self, without_work: Collection[str] = ()) -> str:
        """For the tasks `without_work`, the log shows only the time since the task before."""
        parts = [f"add one more person like {name}" for name in self.hire]
        parts += [f"do without {name}" for name in self.without]
        if self.arrivals != 1:
            parts.append(f"take in {_by(self.arrivals, 'fewer', 'more')} cases")
        parts += [
            f"make the time that leads up to {task} {_by(factor, 'shorter', 'longer')}"
            if task in without_work
            else f"spend {_by(factor, 'less', 'more')} time on {task}"
            for task, factor in self.time.items()
        ]
        parts += [f"run {joined(self.parallel)} in parallel"] if self.parallel else []
        parts += [f"check in the order {', '.join(self.order)}"] if self.order else []
        parts += [f"drop {task}" for task in self.skip]
        text = joined(parts) or "change nothing"
        return text[0].upper() + text[1:]

    @property
    def tasks(self) -> list[str]:
        return [*self.time, *self.parallel, *self.order, *self.skip]


def changed_seats(model: StaffModel, change: OfficeChange) -> list[Seat]:
    """Raises InvalidInput where the log cannot say what the change would do."""
    seats = list(model.seats)
    for name in change.hire:
        if (member := _member(model, name)) in model.work.seats:
            seats.append(model.seats_of(member, member.hours)[0])
        elif regulars := [other for other in member.team.members if other in model.work.seats]:
            seats.append(model.seats_of(regulars[0], regulars[0].hours)[0])
    for name in change.without:
        member = _member(model, name)
        own = next((seat for seat in seats if seat.name == name), None)
        if own is None:
            raise InvalidInput(
                f"The replay cannot do without {name}, {_why_no_seat(model, member)}."
            )
        seats.remove(own)
        if orphans := own.activities.difference(change.skip, *(seat.activities for seat in seats)):
            raise InvalidInput(f"Without {name}, nobody would do {joined(sorted(orphans)[:5])}.")
    if change.arrivals != 1 and (unknown := _unknown_share(model)) > _MOST_UNKNOWN:
        raise InvalidInput(
            "The log cannot say what more or fewer cases would do. For "
            f"{percent(unknown)} of its tasks, it lacks the start times or the names that would "
            "show how busy their people are."
        )
    return seats


def changed_cases(
    model: StaffModel, cases: Sequence[ReplayCase], change: OfficeChange
) -> Sequence[ReplayCase]:
    """One for each of the given cases, so that both can be replayed on the same draws."""
    for task in change.tasks:
        one_of("task", task, model.table.activities)
    if change.parallel:
        cases = Stages(model.table, cases, change.parallel).in_parallel()
    if change.order:
        cases = Stages(model.table, cases, change.order).in_order(change.order)
    if not (change.time or change.skip):
        return cases
    touched = {*change.time, *change.skip}

    def edited(task: ReplayTask) -> ReplayTask:
        if task.activity not in touched:
            return task
        if task.activity in change.skip:
            return dropped(task, keep_delay=task.shows_work)
        factor = change.time[task.activity]
        if task.shows_work:
            return replace(task, work=task.work * factor)
        return replace(task, delay=task.delay * factor)

    return [replace(case, tasks=tuple(map(edited, case.tasks))) for case in cases]


def tasks_without_work(model: StaffModel, change: OfficeChange) -> set[str]:
    return set(change.tasks) - model.activities_with_work


def change_notes(model: StaffModel, change: OfficeChange) -> list[str]:
    """How the change was understood, where that is not obvious."""
    unseen, notes = tasks_without_work(model, change), []
    if whole := [task for task in (*change.time, *change.skip) if task in unseen]:
        notes.append(
            f"The log shows no work for {joined(whole)}, so the change applies to the whole time "
            "since the task before, and frees nobody for other cases."
        )
    if kept := [task for task in change.skip if task not in unseen]:
        notes.append(f"Any outside delay before {joined(kept)} is taken to stay.")
    firsts = (n for n in (*change.hire, *change.without) if _begins_cases(model, _member(model, n)))
    if first := next(firsts, None):
        notes.append(
            f"The log times a case from the start of its first task, which {first}'s team does. "
            "The queue before it is not in these figures: more people there shorten it, although "
            "cases may seem slower, and fewer lengthen it."
        )
    if change.parallel or change.order:
        notes.append(
            "Steps between two of the named tasks move with the later one. A case that stopped "
            "early is given the later tasks of another case, as if their outcomes were unrelated."
        )
    return notes


def _member(model: StaffModel, name: str) -> Member:
    members = {member.name: member for team in model.roster.teams for member in team.members}
    if not members:
        raise InvalidInput(
            "The log names no people, so it cannot say what a change of staff would do. If it has "
            "a column of names, choose that as the participant."
        )
    member = members[one_of("person", name, members)]
    if model.work.capacity[member.team] == "unknown":
        raise InvalidInput(
            f"The log cannot say what a change of staff would do for {name}'s team: it has too few "
            "start times to show their work, and their waits do not behave as a queue's do."
        )
    return member


def _begins_cases(model: StaffModel, member: Member) -> bool:
    opening = model.table.opens_case & model.work.queues
    return bool(opening[member.team.rows].sum() > 0.05 * len(model.table.traces))


def _why_no_seat(model: StaffModel, member: Member) -> str:
    if member not in model.work.seats:
        return "whose tasks run side by side or are too few to show a limit"
    return "who had left by the log's end" if member.attendance.has_left else "who is named twice"


def _unknown_share(model: StaffModel) -> float:
    """Of the tasks that took any time."""
    table, teams = model.table, model.work.capacity.items()
    unknown = np.zeros(len(table), bool)
    for team, capacity in teams:
        unknown[team.rows] = capacity == "unknown" or not team.members
    return share(unknown[table.end > table.enabled])


def _by(factor: float, less: str, more: str) -> str:
    return f"{percent(abs(factor - 1))} {less if factor < 1 else more}"
