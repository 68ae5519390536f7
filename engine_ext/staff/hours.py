"""Weekly working hours, learned from the moments at which work began and ended.

A week is one flag for each quarter of an hour. A person keeps the team's week, and a team the
office's, except where the log clearly says otherwise. So a few tasks still give sensible hours.
"""

import math
from itertools import groupby

import numpy as np

from engine_ext.staff.arrays import Flags, Floats, Ints, stretches
from engine_ext.staff.timetables import DAY, DAY_SLOTS, SLOT, WEEK_SLOTS

ALWAYS = np.ones(WEEK_SLOTS, bool)

_DAY_NAMES = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_OVERTIME = 0.04  # how much happens outside the hours, against inside
_PROMPT = 0.5  # the share of tasks that an idle team begins at once
_DEPARTURE = 5.0  # the log-likelihood that it takes to leave the usual week, and again to return


def shows_time_of_day(ends: Floats) -> bool:
    """Not if many completions bear just a date, in winter or in summer time."""
    counts = np.unique_counts(ends % DAY).counts
    return len(ends) < 20 or np.sort(counts)[-2:].sum() < 0.35 * len(ends)


def is_coarse(ends: Floats) -> bool:
    """Whether work ends only at a few times of day, as when they are rounded to the hour."""
    return len(np.unique(ends % DAY)) <= min(DAY_SLOTS // 2, len(ends) / 3)


def office_week(slots: Ints) -> Flags:
    """Weekdays that a short log does not reach get the hours of the others."""
    seen, covered = (part.reshape(7, DAY_SLOTS).sum(axis=0) for part in _evidence(slots))
    day = _open_slots(seen, covered, np.ones(DAY_SLOTS, bool))
    workdays = np.arange(7) < (7 if day.all() else 5)
    week = own_week(slots, np.outer(workdays, day).ravel())
    shifts = week.copy()
    for first, end in stretches(week):
        shifts[first:end] = (end - first) * SLOT >= 3600  # a nightly batch job is no shift
    return next(found for found in (shifts, week, ALWAYS) if found.any())


def own_week(slots: Ints, usual: Flags, colleagues: Ints | None = None) -> Flags:
    """The hours of someone who was active in these slots.

    With `colleagues`, the slots of the whole team, only hours in which the team had work count.
    """
    seen, covered = _evidence(slots)
    if colleagues is not None:
        meanwhile = colleagues[(colleagues >= slots.min()) & (colleagues <= slots.max())]
        covered = np.where(usual, _evidence(meanwhile)[0], covered)
    week = _open_slots(seen, covered, usual)
    return week if week.any() else usual


def with_idle_hours(week: Flags, came_up: Ints, begun_at_once: Flags) -> Flags:
    """Fills the gaps, against the usual day, in which little comes and that little is begun.

    `came_up` has the slot in which each task became possible.
    """
    begun, left = (
        np.bincount(came_up[which] % WEEK_SLOTS, minlength=WEEK_SLOTS)
        for which in (begun_at_once, ~begun_at_once)
    )
    for_open = begun * math.log(_PROMPT / _OVERTIME) + left * math.log(
        (1 - _PROMPT) / (1 - _OVERTIME)
    )
    days = week.reshape(7, DAY_SLOTS)
    usual_day = days[days.any(axis=1)].mean(axis=0) > 0.5
    filled = week.copy()
    for first, end in stretches(np.tile(usual_day, 7) & ~week):
        filled[first:end] = for_open[first:end].sum() > 0
    return filled


def tempo(slots: Ints, week: Flags) -> Floats:
    """How busy each hour of the week is, around 1. What chance explains is smoothed away."""
    _, covered = _evidence(slots)
    seen = np.bincount(slots % WEEK_SLOTS, minlength=WEEK_SLOTS)
    per_hour = 3600 // SLOT
    seen, covered = ((part * week).reshape(-1, per_hour).sum(axis=1) for part in (seen, covered))
    expected = covered * seen.sum() / max(covered.sum(), 1)
    hours = expected > 0
    spread, freedom = ((seen - expected)[hours] ** 2 / expected[hours]).sum(), hours.sum() - 1
    if freedom < 1 or spread < freedom + 3 * math.sqrt(2 * freedom):
        return week.astype(np.float64)
    rates = np.ones(len(seen))
    rates[hours] += (1 - freedom / spread) * (seen[hours] / expected[hours] - 1)
    return rates.repeat(per_hour) * week


def describe(week: Flags) -> str:
    """
    >>> describe(np.outer(np.arange(7) < 5, np.arange(96) // 4 == 9).ravel())
    'Mon–Fri 09:00–10:00'
    """
    if week.all():
        return "any time"
    parts = []
    days = [stretches(day) for day in week.reshape(7, DAY_SLOTS)]
    for shifts, alike in groupby(range(7), key=days.__getitem__):
        first, *others = (_DAY_NAMES[day] for day in alike)
        if shifts:
            times = ", ".join(f"{_clock(opens)}–{_clock(closes)}" for opens, closes in shifts)
            parts.append(f"{'–'.join([first, *others[-1:]])} {times}")
    text = "; ".join(parts)
    return text if len(text) <= 60 else f"irregular, {week.sum() * SLOT / 3600:.0f} hours a week"


def _clock(slot: int) -> str:
    return "{:02}:{:02}".format(*divmod(slot * SLOT // 60, 60))


def _evidence(slots: Ints) -> tuple[Ints, Ints]:
    """For each slot of the week: in how many weeks it was active, and how many it could have."""
    seen = np.bincount(np.unique(slots) % WEEK_SLOTS, minlength=WEEK_SLOTS)
    whole_weeks, rest = divmod(int(slots.max() - slots.min()) + 1, WEEK_SLOTS)
    return seen, whole_weeks + np.roll(np.arange(WEEK_SLOTS) < rest, slots.min())


def _open_slots(seen: Ints, covered: Ints, usual: Flags) -> Flags:
    """The likeliest hours, if activity is Poisson with one rate inside them and one outside."""
    # Weighted by activity, so that this is the rate in the open slots, whichever they are.
    rate = (seen * np.maximum(seen - 1, 0) / np.maximum(covered - 1, 1)).sum() / seen.sum()
    rate = max(rate, seen.sum() / covered.sum())
    week = usual
    for _ in range(2):
        for_open = -seen * math.log(_OVERTIME) - rate * covered * (1 - _OVERTIME)
        closed, opened = _departures(-for_open * usual), _departures(for_open * ~usual)
        week = np.where(usual, ~closed, opened)
        rate = seen[week].sum() / max(covered[week].sum(), 1)
    return week


def _departures(gains: Floats) -> Flags:
    """The stretches whose gains outweigh the cost of leaving and returning, by Viterbi's method."""
    lead, leads = -_DEPARTURE, []  # of the best path that is away over the best that is not
    for gain in gains.tolist():
        lead = min(max(lead, -_DEPARTURE), _DEPARTURE) + gain - 0.001  # ties go to the usual
        leads.append(lead)
    away, flags = False, []
    for lead in reversed(leads):
        away = lead > (-_DEPARTURE if away else _DEPARTURE)
        flags.append(away)
    return np.array(flags[::-1])
