"""Work that a log does not time, read off the gaps between each person's completions."""

import math

import numpy as np
from numpy.random import Generator

from engine_ext.staff import queueing
from engine_ext.staff.arrays import Flags, Floats, Ints, groups, share
from engine_ext.staff.queueing import EXCEPTIONS, FEWEST_EXAMPLES, HANDOVER, in_turn
from engine_ext.staff.roster import Team

_CLOSE = 0.15  # of the median gap between a person's completions


def works_in_turn(team: Team, random: Generator) -> bool:
    """Whether its people finish two tasks close together far less often than chance would have it.

    Chance is the same tasks with their durations shuffled, as if none waited for another.
    """
    table, hours = team.roster.table, team.hours
    rows = team.rows[~_is_blind(team)[team.rows]]
    if len(rows) < queueing.FEWEST_TASKS:
        return False
    enabled, end = hours.elapsed(table.enabled[rows]), hours.elapsed(table.end[rows])
    shuffled = enabled.copy()
    for _, own in groups(table.edge[rows]):
        shuffled[own] += random.permutation(end[own] - enabled[own])
    seen = by_chance = 0
    for _, own in groups(table.person[rows]):
        if len(gaps := np.diff(np.sort(end[own]))):
            close = _CLOSE * np.median(gaps)
            seen += int((gaps <= close).sum())
            by_chance += int((np.diff(np.sort(shuffled[own])) <= close).sum())
    return seen < 0.6 * by_chance and by_chance - seen > 3 * math.sqrt(by_chance + seen)


def estimate_work(team: Team) -> tuple[Floats, Floats] | None:
    """The start and the working time of each of the team's rows; None if the log hides too much.

    Work begins when the task is possible and its worker has ended the one before. That fails for a
    task that opens its case or follows an outside delay, as the worker may have been idle. Its gap
    counts only if other work was waiting, and such gaps stand in for the rest.
    """
    table, rows, blind = team.roster.table, team.rows, _is_blind(team)
    free, start, seconds = np.zeros((3, len(table)))
    passed_over = np.zeros(len(table), bool)
    for member in team.members:
        own, earlier_ends = in_turn(member.rows, table.end)
        hours, free[own] = member.past_hours, np.maximum(earlier_ends, table.began.min())
        start[own] = np.where(blind[own], free[own], np.maximum(free[own], table.enabled[own]))
        begun, ended = hours.elapsed(start[own]), hours.elapsed(table.end[own])
        seconds[own] = ended - begun
        idle = queueing.last_idle(begun, ended, 1)
        passed_over[own] = idle - hours.elapsed(table.enabled[own]) > HANDOVER

    prompt = np.zeros(len(table), bool)
    for _, own in groups(table.edge, rows[~blind[rows]]):
        prompt[own] = share(passed_over[own]) <= EXCEPTIONS
    was_busy = queueing.backlog_at(free, table.enabled[prompt], start[prompt]) > 0
    sure, lacking = prompt | was_busy, 0
    for _, own in groups(table.activity, rows):
        examples, unsure = seconds[own[sure[own]]], own[~sure[own]]
        if len(examples) < FEWEST_EXAMPLES:
            lacking += int(blind[unsure].sum())
        else:
            seconds[unsure] = _like(examples, seconds[unsure])
    if lacking > 0.1 * len(rows) or _is_role(team, rows[~blind[rows]]):
        return None

    for member in team.members:
        own, hours = member.rows, member.past_hours
        begun = hours.moments(hours.elapsed(table.end[own]) - seconds[own])
        start[own] = np.clip(begun, start[own], table.end[own])
    return start[rows], seconds[rows]


def _is_blind(team: Team) -> Flags:
    """For all rows: whether the log shows neither when the task came nor when it began."""
    return team.roster.table.opens_case & ~team.roster.table.has_start


def _is_role(team: Team, rows: Ints) -> bool:
    """One name whose tasks often overtake each other stands for an unknown number of people."""
    table = team.roster.table
    overtaking = np.diff(table.enabled[in_turn(rows, table.end)[0]]) < 0
    return len(team.members) == 1 and share(overtaking) > 0.3


def _like(examples: Floats, gaps: Floats) -> Floats:
    """For each gap, the example of the same rank, if it fits into the gap."""
    ranks = (gaps.argsort().argsort() + 0.5) / max(len(gaps), 1)
    work: Floats = np.minimum(np.quantile(examples, ranks), gaps)
    return work
