"""Outside delays: waiting that no hiring would cure, such as for an applicant's reply.

A task that an idle person began shows its delay exactly. One that came from a queue, or began
with a shift, only bounds it. Turnbull's estimator for such interval-censored data gives the
delays' distribution, and each hidden delay is drawn from it within its own bounds.
"""

import numpy as np
from numpy.random import Generator

from engine_ext.staff.arrays import Floats, Ints, groups, share
from engine_ext.staff.queueing import EXCEPTIONS, FEWEST_TASKS, HANDOVER
from engine_ext.staff.table import TaskTable
from engine_ext.staff.timetables import Timetable
from engine_ext.staff.work import WorkTimes

_ROUNDS = 60


def available_times(table: TaskTable, work: WorkTimes, random: Generator) -> Floats:
    """When each task's outside delay was over, so that it waited only for a worker.

    For a task that opens its case, that is when the case arrived.
    """
    earliest = np.where(table.opens_case, work.idle, np.maximum(work.idle, table.enabled))
    latest = np.maximum(work.start, earliest)
    for team, capacity in work.capacity.items():
        if capacity == "recorded":
            _narrow(table, team.rows[work.queues[team.rows]], earliest, latest)
    available = np.where(work.queues & ~table.opens_case, earliest, latest)
    for _, rows in groups(table.edge, np.flatnonzero(work.queues & ~table.opens_case)):
        enabled = table.enabled[rows]
        least = np.where(earliest[rows] - enabled < HANDOVER, 0, earliest[rows] - enabled)
        available[rows] = enabled + draw_delays(
            least, np.maximum(latest[rows] - enabled, least), random
        )
    return available


def draw_delays(least: Floats, most: Floats, random: Generator) -> Floats:
    """For the tasks of one edge. Where nothing shows a delay, there is none."""
    if not least.any() or (least == most).all():
        return least
    guesses = np.where(least > 0, least + random.random(len(least)) * (most - least), 0)
    values, counts = np.unique_counts(np.minimum(guesses, most))
    mass = counts / len(least)
    first, end = values.searchsorted(least, "left"), values.searchsorted(most, "right")
    for _ in range(_ROUNDS):
        below = np.append(0.0, mass).cumsum()
        weights = 1 / np.maximum(below[end] - below[first], 1e-12) / len(first)
        entering, leaving = (np.bincount(at, weights, len(values) + 1) for at in (first, end))
        mass = mass * (entering - leaving).cumsum()[:-1]
    below = np.append(0.0, mass).cumsum()
    levels = below[first] + random.random(len(first)) * (below[end] - below[first])
    drawn: Floats = values[np.clip(below.searchsorted(levels, "right") - 1, first, end - 1)]
    return drawn


def pauses_overnight(ready: Floats, delay: Floats, hours: Timetable, random: Generator) -> bool:
    """Whether these delays count working time, as "we call back in two days" does.

    Those of the post or of a timer run on, and so end outside the hours as often as chance has it.
    """
    observed = share(~hours.is_open(ready + delay))
    by_chance = share(~hours.is_open(ready + random.permutation(delay)))
    return observed < by_chance / 2


def _narrow(table: TaskTable, rows: Ints, earliest: Floats, latest: Floats) -> None:
    """Where a team serves first come, first served, a task came between its neighbours in line.

    The neighbours that count are those without any delay, whose moment of coming is known.
    """
    prompt, others = np.zeros(0, np.int64), [rows[table.opens_case[rows]]]
    edges = [own for _, own in groups(table.edge, rows[~table.opens_case[rows]])]
    for own in sorted(edges, key=len, reverse=True):
        delayed = share(earliest[own] - table.enabled[own] >= HANDOVER) > EXCEPTIONS
        if delayed or _overtaken(table, own, own) > EXCEPTIONS:
            others.append(own)
        elif _overtaken(table, own, prompt) + _overtaken(table, prompt, own) <= EXCEPTIONS:
            prompt = np.append(prompt, own)
    if len(prompt) < FEWEST_TASKS:
        return
    rows, prompt = np.concatenate(others), prompt[table.start[prompt].argsort()]
    came = np.concatenate([[-np.inf], np.sort(table.enabled[prompt]), [np.inf]])
    before, after = (
        table.start[prompt].searchsorted(table.start[rows], s) for s in ("left", "right")
    )
    earliest[rows] = np.clip(came[before], earliest[rows], latest[rows])
    latest[rows] = np.clip(came[after + 1], earliest[rows], latest[rows])


def _overtaken(table: TaskTable, rows: Ints, rivals: Ints) -> float:
    """The share of these tasks before which a rival began that had come later."""
    rivals = rivals[table.start[rivals].argsort()]
    newest = np.maximum.accumulate(np.append(-np.inf, table.enabled[rivals]))
    return share(newest[table.start[rivals].searchsorted(table.start[rows])] > table.enabled[rows])
