"""The days on which someone was away: on leave, not yet hired, or gone for good."""

import numpy as np
from msgspec import Struct

from engine_ext.staff.arrays import Flags, Ints, stretches

_MISSED_TASKS = 10  # a silence in which the person would have taken so many is an absence
_FAREWELL_DAYS = 21  # a shorter absence at the log's end may be a holiday


class Attendance(Struct, frozen=True):
    """One flag for each day of the log."""

    away: Flags
    on_leave: Flags  # away between the first day of work and the last
    has_left: bool


def find_attendance(first_days: Ints, last_days: Ints, demand: Ints) -> Attendance:
    """Takes the days on which each of a person's tasks began and ended.

    `demand` counts, for each day, the team's tasks that came up in the person's hours.
    """
    days = len(demand)
    begun, ended = np.bincount(first_days, minlength=days), np.bincount(last_days, minlength=days)
    present = (begun - ended).cumsum() + ended > 0
    own_share = min(len(last_days) / max(demand[present].sum(), 1), 1)
    away = np.zeros(days, bool)
    for first, end in stretches(~present):
        away[first:end] = own_share * demand[first:end].sum() >= _MISSED_TASKS

    joined, last = first_days.min(), last_days.max()
    on_leave = away.copy()
    on_leave[:joined] = on_leave[last:] = False
    longest_leave = max((end - first for first, end in stretches(on_leave)), default=0)
    silence = np.flatnonzero(demand).max(initial=last) - last
    has_left = away[-1] and silence >= max(_FAREWELL_DAYS, 1.5 * longest_leave)
    return Attendance(away, on_leave, bool(has_left))
