"""The staff model: everything that a log shows about who does the work and why cases wait."""

from collections.abc import Iterable
from datetime import UTC, tzinfo
from functools import cached_property

import numpy as np

from engine_ext.core.events import Trace
from engine_ext.staff.arrays import Flags, Floats, Ints, groups, share
from engine_ext.staff.arrivals import Arrivals
from engine_ext.staff.delays import available_times, pauses_overnight
from engine_ext.staff.office import ReplayCase, ReplayTask, Seat
from engine_ext.staff.roster import Member, Roster
from engine_ext.staff.table import TaskTable
from engine_ext.staff.timetables import Timetable
from engine_ext.staff.work import WorkTimes

_SETTLED = 0.95  # a case is old enough to judge once this share of cases would have ended


class StaffModel:
    """Learns teams, hours, work, queues and outside delays from cases, open ones included.

    `zone` is the office's time zone, in which its hours stay the same in summer and winter.
    The same log always gives the same model.
    """

    def __init__(self, traces: Iterable[Trace], zone: tzinfo = UTC) -> None:
        self.table = TaskTable(traces)
        self.roster = Roster(self.table, zone)
        self.work = WorkTimes(self.roster, np.random.default_rng(0))
        self.available = available_times(self.table, self.work, np.random.default_rng(1))

    @property
    def has_queues(self) -> bool:
        """Whether any task needs a free person. If none does, cases do not affect each other."""
        return bool(self.work.seats)

    @cached_property
    def work_shown_since(self) -> float:
        """When the first case with a queued task began. An office may start recording late."""
        began = self.table.began[self.table.case[self.work.queues]]
        return float(began.min() if len(began) else self.table.began.min())

    @cached_property
    def activities_with_work(self) -> frozenset[str]:
        """Those whose work is recorded or estimated. For others, it is part of the wait."""
        seen = np.unique(self.table.activity[self.table.has_start | self.work.queues])
        return frozenset(self.table.activities[at] for at in seen)

    @cached_property
    def seats(self) -> list[Seat]:
        """The staff at the end of the log."""
        present = (member for member in self.work.seats if not member.attendance.has_left)
        return [seat for member in present for seat in self.seats_of(member, member.hours)]

    @cached_property
    def past_seats(self) -> list[Seat]:
        """Everyone in the log, each on the days on which they were there."""
        members = self.work.seats
        return [seat for member in members for seat in self.seats_of(member, member.past_hours)]

    def seats_of(self, member: Member, hours: Timetable) -> list[Seat]:
        names = frozenset(self.table.activities[at] for at in np.flatnonzero(member.team.duties))
        return [Seat(member.name, names, hours, self.work.paces[member])] * self.work.seats[member]

    @cached_property
    def arrival_times(self) -> Floats:
        """Of each case. Where the log begins with the first task, they are estimated."""
        table = self.table
        return np.minimum(table.began, np.minimum.reduceat(self.available, table.bounds[:-1]))

    @cached_property
    def hides_arrivals(self) -> bool:
        """Whether many cases had been queueing when the log first shows them."""
        rows = np.flatnonzero(self.table.opens_case)
        handed_over = self.work.idle[rows] < self.work.start[rows] - 1
        # Tasks that only ever begin as the hours do, such as one each morning, show no queue.
        return share(self.work.queues[rows] & handed_over) > 0.2 and self.table.openings_follow_on

    @cached_property
    def arrivals(self) -> Arrivals:
        roster = self.roster
        usual = roster.week if roster.knows_hours else None
        if self.hides_arrivals and roster.knows_hours:
            usual = max(roster.teams, key=lambda team: self.table.opens_case[team.rows].sum()).week
        return Arrivals.learn(self.arrival_times, roster.weeks, usual, self.hides_arrivals)

    @cached_property
    def typical(self) -> Flags:
        """The ended cases, without recent ones if some are open: of those, only the quick end."""
        table, ended = self.table, ~self.table.open
        if ended.all() or not ended.any():
            return ended
        settled = table.began <= table.ended.max() - np.quantile(table.durations[ended], _SETTLED)
        return ended & settled if (ended & settled).sum() >= ended.sum() / 2 else ended

    def cases(self, places: Ints) -> list[ReplayCase]:
        """The cases at these places in `table.traces`, as a replay takes them."""
        table = self.table
        columns = self._task_columns
        tails = (table.ended - table.end[table.bounds[1:] - 1]).tolist()
        cases = []
        for place in places.tolist():
            rows = slice(table.bounds[place], table.bounds[place + 1])
            activities, *others = (column[rows].tolist() for column in columns)
            tasks = tuple(map(ReplayTask, activities, table.orders[place], *others))
            cases.append(ReplayCase(tasks, place, table.records_arrivals, tails[place]))
        return cases

    @cached_property
    def _task_columns(self) -> list[np.ndarray]:
        """The fields of `ReplayTask`, in its order, but for `after`."""
        table, work, random = self.table, self.work, np.random.default_rng(2)
        seconds = work.seconds.copy()
        for member, pace in work.paces.items():
            seconds[member.rows[work.queues[member.rows]]] /= pace
        delay = np.maximum(self.available - table.ready, 0)
        delay_hours, hours = np.full((2, len(table)), None)
        for team in self.roster.teams:
            if team.week.all() or not (self.has_queues or table.has_start.any()):
                continue
            regular = team.rows[~work.overtime[team.rows]]
            hours[regular[table.has_start[regular]]] = team.hours
            for _, rows in groups(table.activity, regular[delay[regular] > 0]):
                if pauses_overnight(table.ready[rows], delay[rows], team.hours, random):
                    delay[rows] = team.tempo.between(table.ready[rows], self.available[rows])
                    delay_hours[rows] = team.tempo
        names = np.array(table.activities, object)[table.activity]
        return [names, seconds, delay, delay_hours, work.queues, hours, table.has_start]
