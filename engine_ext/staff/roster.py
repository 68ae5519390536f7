"""Who works in which team, and when."""

from datetime import tzinfo
from functools import cached_property

import numpy as np

from engine_ext.staff import hours
from engine_ext.staff.arrays import Flags, Floats, Ints, groups, share
from engine_ext.staff.attendance import Attendance, find_attendance
from engine_ext.staff.table import NOBODY, TaskTable
from engine_ext.staff.teams import duties, find_teams
from engine_ext.staff.timetables import SLOT, WEEK_SLOTS, Timetable, Weeks

MAX_PEOPLE = 1000  # rarer names than these count as nobody
_LONGEST_SHIFT = 12 * 3600


class Roster:
    """`teams` holds every task once. Those that name nobody make a team without members."""

    def __init__(self, table: TaskTable, zone: tzinfo) -> None:
        self.table = table
        self.weeks = Weeks(table.began.min(), table.ended.max(), zone)
        # Between coarse times, only the tasks that run on show that anybody is at work.
        is_coarse = hours.is_coarse(table.end)
        self._runs_on = is_coarse & table.has_start & (table.end - table.start <= _LONGEST_SHIFT)
        # Where cases begin only at fixed times, the times worked say nothing of the others.
        is_scheduled = hours.is_coarse(table.began) and not table.openings_follow_on
        self.knows_hours = not is_scheduled and (
            share(self._runs_on) > 0.25 if is_coarse else hours.shows_time_of_day(table.end)
        )
        everything = np.arange(len(table))
        self.week = hours.office_week(self.slots(everything)) if self.knows_hours else hours.ALWAYS

        rows_of = dict(groups(table.person))
        named = sorted(rows_of.keys() - {NOBODY}, key=lambda person: -len(rows_of[person]))
        named = named[:MAX_PEOPLE]
        size = len(table.activities)
        counts = np.array([np.bincount(table.activity[rows_of[p]], minlength=size) for p in named])
        found = find_teams(counts) if named else []
        self.teams: list[Team] = []
        for places, regular in zip(found, duties(counts, found) if named else [], strict=True):
            members = {table.people[named[at]]: rows_of.pop(named[at]) for at in places}
            self.teams.append(Team(self, np.concatenate([*members.values()]), members, regular))
        if rows_of:
            rest = np.concatenate([*rows_of.values()])
            self.teams.append(Team(self, rest, {}, np.zeros(size, bool)))

    def slots(self, rows: Ints) -> Ints:
        """Those in which these tasks began or ended. Work that ends at five was done before it."""
        table = self.table
        starts = table.start[rows][table.has_start[rows]]
        running = rows[self._runs_on[rows]]
        during = table.start[running, None] + np.arange(0, _LONGEST_SHIFT, SLOT)
        during = during[during < table.end[running, None]]
        return self.weeks.slot_of(np.concatenate([starts, during, table.end[rows] - 1e-3]))


class Team:
    """People who do the same activities. `duties` flags those that they do regularly."""

    def __init__(self, roster: Roster, rows: Ints, members: dict[str, Ints], duties: Flags) -> None:
        self.roster, self.rows, self.duties = roster, rows, duties
        self.members = [Member(self, name, own) for name, own in members.items()]

    @cached_property
    def slots(self) -> Ints:
        return np.unique(self.roster.slots(self.rows))

    @cached_property
    def week(self) -> Flags:
        roster = self.roster
        if not roster.knows_hours:
            return roster.week
        table = roster.table
        rows = self.rows[(table.has_start & ~table.opens_case)[self.rows]]
        at_once = table.start[rows] - table.enabled[rows] < SLOT
        week = hours.own_week(self.slots, roster.week)
        return hours.with_idle_hours(week, roster.weeks.slot_of(table.enabled[rows]), at_once)

    @cached_property
    def hours(self) -> Timetable:
        return self.roster.weeks.timetable(self.week)

    @cached_property
    def tempo(self) -> Timetable:
        """Runs faster in the hours in which the team begins more tasks."""
        weeks = self.roster.weeks
        slots = weeks.slot_of(self.roster.table.start[self.rows])
        return weeks.timetable(hours.tempo(slots, self.week))

    @cached_property
    def demand(self) -> Floats:
        """The moments at which tasks came up that nobody began at once."""
        table, rows = self.roster.table, self.rows
        return table.enabled[rows][table.start[rows] > table.enabled[rows]]


class Member:
    def __init__(self, team: Team, name: str, rows: Ints) -> None:
        self.team, self.name, self.rows = team, name, rows
        self._roster = team.roster

    @cached_property
    def week(self) -> Flags:
        if not self._roster.knows_hours:
            return self.team.week
        return hours.own_week(self._roster.slots(self.rows), self.team.week, self.team.slots)

    @cached_property
    def attendance(self) -> Attendance:
        table, weeks, demand = self._roster.table, self._roster.weeks, self.team.demand
        in_hours = self.week[weeks.slot_of(demand) % WEEK_SLOTS]
        return find_attendance(
            weeks.day_of(table.start[self.rows]),
            weeks.day_of(table.end[self.rows]),
            np.bincount(weeks.day_of(demand[in_hours]), minlength=weeks.days),
        )

    @cached_property
    def past_hours(self) -> Timetable:
        """As they were in the log."""
        return self._roster.weeks.timetable(self.week, self.attendance.away)

    @cached_property
    def hours(self) -> Timetable:
        """As they would be from now on: with as much leave as before, and no leaving."""
        return self._roster.weeks.timetable(self.week, self.attendance.on_leave)

    def on_duty(self, until: float | None = None) -> float:
        """The working time from the log's beginning to its end, or to the given moment."""
        table = self._roster.table
        span = np.array([table.began.min(), table.ended.max() if until is None else until])
        return float(np.ptp(self.past_hours.elapsed(span)))
