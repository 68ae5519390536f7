"""Signs that tasks wait for people. Times here are working time."""

import math

import numpy as np

from engine_ext.staff.arrays import Flags, Floats, Ints, share

HANDOVER = 1.0  # seconds; a start so soon after an end came straight from the queue

EXCEPTIONS = 0.03  # the share of tasks that may break a rule which still holds
FEWEST_TASKS = 50
FEWEST_EXAMPLES = 20
_LEAST_Z = 4.0


def seats(start: Floats, end: Floats, waited: Flags) -> int | None:
    """How many tasks one name handles at once: 1 for a person, and None if no limit shows.

    A name that stands for a role has a limit if waiting tasks start just as others end.
    """
    lasting = end - start > HANDOVER
    if not lasting.any():
        return 1
    order = start[lasting].argsort()
    starts, ends, waited = start[lasting][order], np.sort(end[lasting]), waited[lasting][order]
    running = np.arange(1, len(starts) + 1) - ends.searchsorted(starts + HANDOVER, "right")
    # Without a limit, a task finds the name busy as often as the name is busy.
    busy = 1 - np.maximum(starts[1:] - ends[:-1], 0).sum() / (ends[-1] - starts[0])
    if share(running > 1) <= max(0.05, busy / 2):
        return 1
    most = int(running.max())
    handovers = (np.abs(starts[most:] - ends[:-most]) <= HANDOVER) & waited[most:]
    return most if handovers.sum() >= max(10, 0.2 * (running == most).sum()) else None


def in_turn(rows: Ints, end: Floats) -> tuple[Ints, Floats]:
    """One person's tasks in the order of their ends, each with the end of the one before."""
    rows = rows[end[rows].argsort(kind="stable")]
    return rows, np.append(-np.inf, end[rows])[:-1]


def last_idle(start: Floats, end: Floats, seats: int) -> Floats:
    """For each task of one name, the last moment up to its start at which a seat stood empty.

    >>> last_idle(np.array([0, 10, 25, 30.0]), np.array([10, 20, 30, 40.0]), 1).tolist()
    [0.0, 0.0, 25.0, 25.0]
    """
    order = start.argsort(kind="stable")
    freed = np.append(np.full(seats, -np.inf), np.sort(end))[: len(start)]
    after_pause = start[order] - freed > HANDOVER
    idle = np.empty(len(start))
    idle[order] = np.maximum.accumulate(np.where(after_pause, start[order], -np.inf))
    return idle


def backlog_at(moments: Floats, enabled: Floats, end: Floats) -> Floats:
    """How many tasks were open just before each moment."""
    opened = np.sort(enabled).searchsorted(moments, "left")
    backlog: Floats = np.maximum(opened - np.sort(end).searchsorted(moments, "right"), 0.0)
    return backlog


def backlog_effect(backlog: Floats, wait: Floats, activity: Ints) -> tuple[float, float]:
    """The share of the waits that the backlog accounts for, and the correlation of the two.

    Both are near 1 in a long queue, and 0 where chance may explain them. Tasks come in the order
    in which they opened. Slow trends are taken out, as a busy season raises both, and so is each
    activity's usual wait.
    """
    reach = max(FEWEST_TASKS, round(3 * backlog.mean()))
    usual = np.bincount(activity, wait) / np.maximum(np.bincount(activity), 1)
    x, y = detrended(backlog, reach), detrended(wait - usual[activity], reach)
    if (x @ y) <= _LEAST_Z * math.sqrt((x * x) @ (y * y)):
        return 0.0, 0.0
    slope = float(x @ y / (x @ x))
    return slope * backlog.mean() / wait.mean(), slope * math.sqrt((x @ x) / (y @ y))


def detrended(values: Floats, reach: int) -> Floats:
    sums, places = np.append(0.0, values).cumsum(), np.arange(len(values))
    low, high = np.maximum(places - reach, 0), np.minimum(places + reach + 1, len(values))
    trend: Floats = (sums[high] - sums[low]) / (high - low)
    return values - trend
