"""When work on each task began, how long it took, and whether it needed a free person."""

from functools import cached_property
from typing import Literal

import numpy as np
from numpy.random import Generator

from engine_ext.staff import queueing
from engine_ext.staff.arrays import Floats, Ints, groups, share
from engine_ext.staff.hidden_work import estimate_work, works_in_turn
from engine_ext.staff.queueing import FEWEST_EXAMPLES, in_turn
from engine_ext.staff.roster import Member, Roster, Team

Capacity = Literal[
    "recorded",  # the log shows its people doing one task at a time
    "estimated",  # its tasks wait for each other, so work is read off the gaps between ends
    "unlimited",  # the log shows its tasks running side by side, as for a role or a system
    "unknown",  # the log shows neither its work nor a queue
]

_LEAST_RECORDED = 0.25  # the share of tasks with a start, for their work to count as seen
_LEAST_EFFECT = 0.2  # the share of its tasks' time that a team's backlog must account for
_LEAST_CORRELATION = 0.3  # of backlog and wait, for a plain queue to describe the team
_OCCASIONAL = 0.15  # who takes under this share of a colleague's tasks an hour only helps out


class WorkTimes:
    """Adds these columns to the task table:

    start    Recorded, or else estimated. Where neither can be, the end.
    seconds  The working time from the start to the end.
    queues   Whether the task took one of the `seats`.
    overtime Whether it began outside its team's hours. Such work keeps no hours and takes no seat.
    idle     The last moment up to the start at which its worker had nothing to do.
    """

    def __init__(self, roster: Roster, random: Generator) -> None:
        self._table = table = roster.table
        self._random = random
        self.start, self.idle = table.start.copy(), table.start.copy()
        self.seconds = np.zeros(len(table))
        self.queues = np.zeros(len(table), bool)
        self.overtime = np.zeros(len(table), bool)
        self.seats: dict[Member, int] = {}
        self.capacity = {team: self._follow_starts(team) for team in roster.teams}
        self.crowded: list[Team] = []  # their waits grow with the backlog, but as in no plain queue
        self._estimate_hidden_queues([team for team in roster.teams if team.members])
        for team in roster.teams:
            self._release_overtime(team)
            self._release_helpers(team)
        self.paces = self._paces()

    def _follow_starts(self, team: Team) -> Capacity:
        table = self._table
        recorded = team.rows[table.has_start[team.rows]]
        if len(recorded):
            self.seconds[recorded] = team.hours.between(table.start[recorded], table.end[recorded])
        if len(recorded) < _LEAST_RECORDED * len(team.rows):
            return "unknown"
        for member in team.members:
            self._seat(member)
        return "recorded" if self.queues[team.rows].any() else "unlimited"

    def _seat(self, member: Member) -> None:
        table, hours = self._table, member.past_hours
        rows = member.rows[table.has_start[member.rows]]
        start, end = hours.elapsed(table.start[rows]), hours.elapsed(table.end[rows])
        waited = (start > hours.elapsed(table.enabled[rows])) | table.opens_case[rows]
        if not len(rows) or (seats := queueing.seats(start, end, waited)) is None:
            return
        if seats == 1:
            rows = self._one_at_a_time(member)
        self._take_seats(member, rows, seats)

    def _take_seats(self, member: Member, rows: Ints, seats: int) -> None:
        hours = member.past_hours
        start, end = hours.elapsed(self.start[rows]), hours.elapsed(self._table.end[rows])
        self.seats[member] = seats
        self.seconds[rows], self.queues[rows] = end - start, True
        idle = hours.earliest_moments(queueing.last_idle(start, end, seats))
        self.idle[rows] = np.minimum(idle, self.start[rows])

    def _one_at_a_time(self, member: Member) -> Ints:
        """Gives time that two tasks share to one, and a start to the odd task that lacks it."""
        table, hours = self._table, member.past_hours
        timed = np.isfinite(self._longest_work[table.activity[member.rows]])
        rows, free = in_turn(member.rows[timed], table.end)
        longest = self._longest_work[table.activity[rows]]
        earliest = hours.moments(hours.elapsed(table.end[rows]) - longest)
        guess = np.clip(earliest, table.enabled[rows], table.end[rows])
        start = np.where(table.has_start[rows], table.start[rows], guess)
        self.start[rows] = np.maximum(start, free)
        return rows

    @cached_property
    def _longest_work(self) -> Floats:
        """A bound on the usual work of each activity that has starts. For others, infinity."""
        table = self._table
        longest = np.full(len(table.activities), np.inf)
        for activity, rows in groups(table.activity):
            if share(table.has_start[rows]) >= _LEAST_RECORDED:
                longest[activity] = np.quantile(self.seconds[rows[table.has_start[rows]]], 0.9)
        return longest

    def _estimate_hidden_queues(self, teams: list[Team]) -> None:
        """Whoever shares the tasks of a team with a hidden queue works off the same queue."""
        hidden = np.zeros(len(self._table.activities), bool)
        for team in teams:
            effect, correlation = self._backlog_effect(team)
            if effect >= _LEAST_EFFECT:
                self.crowded.append(team)
                hidden |= team.duties & (correlation >= _LEAST_CORRELATION)
            if self.capacity[team] in ("unknown", "unlimited"):
                hidden |= team.duties & works_in_turn(team, self._random)
        for team in teams:
            if share(hidden[self._table.activity[team.rows]]) >= 0.2:
                self._estimate(team)
        self.crowded = [team for team in self.crowded if self.capacity[team] != "estimated"]

    def _backlog_effect(self, team: Team) -> tuple[float, float]:
        """On the time that no visible queue explains, as a share of the tasks' whole time."""
        table = self._table
        rivals = np.flatnonzero(team.duties[table.activity])
        # The start of a name without a limit may just be the moment at which the task opened.
        shows_arrival = ~table.opens_case | (table.has_start & ~self.queues)
        rows = rivals[shows_arrival[rivals]]
        if len(rows) < queueing.FEWEST_TASKS:
            return 0.0, 0.0
        rows = rows[table.enabled[rows].argsort(kind="stable")]
        enabled, end = table.enabled[rows], table.end[rows]
        explained_from = np.maximum(np.where(self.queues[rows], self.idle[rows], end), enabled)
        unexplained = team.hours.between(enabled, explained_from)
        backlog = queueing.backlog_at(enabled, table.enabled[rivals], table.end[rivals])
        effect, correlation = queueing.backlog_effect(backlog, unexplained, table.activity[rows])
        whole = team.hours.between(enabled, end).sum() + 1
        return effect * unexplained.sum() / whole, correlation

    def _estimate(self, team: Team) -> None:
        if (estimates := estimate_work(team)) is None:
            return
        self.start[team.rows], self.seconds[team.rows] = estimates
        for member in team.members:
            self._take_seats(member, member.rows, 1)
        self.capacity[team] = "estimated"

    def _release_overtime(self, team: Team) -> None:
        table = self._table
        rows = team.rows[table.has_start[team.rows]]
        rows = rows[~team.hours.is_open(table.start[rows])] if len(rows) else rows
        self.overtime[rows], self.queues[rows] = True, False
        self.start[rows], self.seconds[rows] = table.start[rows], (table.end - table.start)[rows]

    def _release_helpers(self, team: Team) -> None:
        """Helping out adds no seat, and such tasks take none, so the others' load stays true."""
        self.queues[team.rows] &= team.duties[self._table.activity[team.rows]]
        seated = [member for member in team.members if member in self.seats]
        rates = [len(member.rows) / (member.on_duty() + 1) for member in seated]
        for member, rate in zip(seated, rates, strict=True):
            # The busiest come first, so the first rate is that of a regular member.
            if rate < _OCCASIONAL * rates[0] or not self.queues[member.rows].any():
                self.queues[member.rows] = False
                del self.seats[member]
        if seated and not self.queues[team.rows].any():
            self.capacity[team] = "unknown"

    def _paces(self) -> dict[Member, float]:
        """Who clearly needs more or less time than others do for the same activities."""
        activity = self._table.activity
        totals = np.bincount(activity, self.seconds * self.queues)
        usual = (totals / np.maximum(np.bincount(activity, self.queues), 1))[activity]
        paces = dict.fromkeys(self.seats, 1.0)
        for member in paces:
            rows = member.rows[self.queues[member.rows]]
            if len(rows) >= FEWEST_EXAMPLES and (done := self.seconds[rows].sum()):
                pace = done / usual[rows].sum()
                noise = np.linalg.norm(self.seconds[rows] - pace * usual[rows])
                if abs(done - usual[rows].sum()) > 3 * noise:
                    paces[member] = float(pace)
        return paces
