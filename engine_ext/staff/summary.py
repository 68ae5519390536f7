"""What the staff model has learned, how well it reproduces the log, and what it had to assume."""

import numpy as np
from msgspec import Struct

from engine_ext.core.text import counted, listed, percent, span
from engine_ext.staff import hours
from engine_ext.staff.arrays import share
from engine_ext.staff.model import StaffModel
from engine_ext.staff.replay import QueueReplay
from engine_ext.staff.roster import Team
from engine_ext.staff.work import Capacity

GOOD_FIT = 0.15  # the error in the mean duration up to which a replay counts as true to the log
_SAMPLE = 2000  # of cases, where they do not affect each other


class TeamSummary(Struct, frozen=True):
    members: list[str]
    activities: list[str]  # those that it does regularly, the most frequent first
    load: float | None  # the share of its hours spent on these tasks; None without a known limit
    capacity: Capacity
    tasks: int
    hours: str | None  # None if the log has no times of day
    other_hours: dict[str, str]  # of members who do not keep the team's
    left: list[str]  # members who had gone by the log's end


class Fit(Struct, frozen=True):
    """The log's own cases, replayed as they arrived, against how long they really took."""

    cases: int
    mean_seconds: float
    replayed_mean_seconds: float
    median_seconds: float
    replayed_median_seconds: float

    @property
    def error(self) -> float:
        return self.replayed_mean_seconds / self.mean_seconds - 1 if self.mean_seconds else 0.0


def summarise_teams(model: StaffModel) -> list[TeamSummary]:
    """The most loaded first."""
    teams = [_summarise(model, team) for team in model.roster.teams if team.members]
    return sorted(teams, key=lambda team: (-(team.load or 0), -team.tasks))


def team_load(model: StaffModel, team: Team) -> float | None:
    """Up to the last arrival, as the office runs empty after it."""
    table, work = model.table, model.work
    until = model.arrival_times.max()
    on_duty = sum(member.on_duty(until) * work.seats.get(member, 0) for member in team.members)
    rows = team.rows[work.queues[team.rows] & (table.end[team.rows] <= until)]
    return float(work.seconds[rows].sum() / on_duty) if on_duty else None


def team_name(team: Team) -> str:
    return listed(sorted(member.name for member in team.members), 3)


def check_fit(model: StaffModel) -> Fit | None:
    """None if no case has finished."""
    table = model.table
    places = model.arrival_times.argsort(kind="stable")
    if not model.has_queues:
        places = places[table.finished[places]]
        places = places[:: 1 + len(places) // _SAMPLE]
    finished = table.finished[places]
    if not finished.any():
        return None
    replay = QueueReplay(model.past_seats, model.cases(places))
    replayed = replay.run(model.arrival_times[places], np.arange(len(places))).durations[finished]
    real = table.durations[places][finished]
    means = float(real.mean()), float(replayed.mean())
    return Fit(len(real), *means, float(np.median(real)), float(np.median(replayed)))


def model_notes(model: StaffModel, fit: Fit | None) -> list[str]:
    """What the log lacks and what was estimated, in sentences for whoever relies on the model."""
    notes = _gaps(model)
    if estimated := _teams(model, "estimated"):
        notes.append(
            f"The work of {estimated} is estimated from the gaps between completions, so it "
            "includes pauses and any other work."
        )
    if unlimited := _teams(model, "unlimited"):
        notes.append(f"Tasks of {unlimited} run side by side, so no limit is assumed there.")
    if crowded := listed([f"({team_name(team)})" for team in model.work.crowded], 3):
        notes.append(
            f"Waits at {crowded} grow with the backlog, but the log does not show the work that "
            "holds them up. Staff and arrivals may matter more there than the replay shows."
        )
    if model.hides_arrivals:
        notes.append(
            "The log begins each case with its first task, and so hides the queue before it. "
            "Cases are taken to arrive at random, at the log's rate."
        )
    if left := [member.name for member in model.work.seats if member.attendance.has_left]:
        notes.append(f"Gone by the log's end, and so not on the staff: {listed(sorted(left), 5)}.")
    if fit and abs(fit.error) > GOOD_FIT:
        notes.append(
            f"Replayed, the log's own cases take {span(fit.replayed_mean_seconds)} on average, not "
            f"{span(fit.mean_seconds)}. The model fits poorly, so take its answers as rough."
        )
    return notes


def _gaps(model: StaffModel) -> list[str]:
    table, notes = model.table, []
    tasks = [event for event in table.events if event.kind == "task"]  # a rule is nobody's work
    if not table.has_start.any():
        notes.append("The log has no start times, so it does not tell work from waiting.")
    elif (lacking := share(np.array([not event.started for event in tasks]))) > 0.05:
        notes.append(f"{percent(lacking)} of the tasks have no start time.")
    if not table.people:
        notes.append("The log names no people, so it shows no teams and no queues.")
    elif (nameless := share(np.array([not event.participant for event in tasks]))) > 0.05:
        notes.append(f"{percent(nameless)} of the tasks name nobody, and are taken not to queue.")
    if unknown := sum(model.work.capacity[t] == "unknown" for t in model.roster.teams if t.members):
        notes.append(
            f"For {counted(unknown, 'team')}, the log shows neither the work nor a queue, so their "
            "load is unknown."
        )
    if not model.roster.knows_hours:
        notes.append("Many times are bare dates, coarse or fixed, so working hours are unknown.")
    return notes


def _teams(model: StaffModel, capacity: Capacity) -> str:
    teams = (team for team, own in model.work.capacity.items() if own == capacity and team.members)
    return listed([f"({team_name(team)})" for team in teams], 3)


def _summarise(model: StaffModel, team: Team) -> TeamSummary:
    table = model.table
    counts = np.bincount(table.activity[team.rows], minlength=len(table.activities))
    regular = counts * team.duties if team.duties.any() else counts
    ranked = (-regular).argsort(kind="stable")[: np.count_nonzero(regular)]
    seated = [member for member in team.members if member in model.work.seats]
    return TeamSummary(
        members=sorted(member.name for member in team.members),
        activities=[table.activities[at] for at in ranked],
        load=team_load(model, team),
        capacity=model.work.capacity[team],
        tasks=len(team.rows),
        hours=hours.describe(team.week) if model.roster.knows_hours else None,
        other_hours={m.name: hours.describe(m.week) for m in seated if (m.week != team.week).any()},
        left=sorted(member.name for member in seated if member.attendance.has_left),
    )
