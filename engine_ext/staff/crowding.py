"""Whether cases queue for people whose work the events do not show.

In a queue, a task takes longer the more tasks were open when it came. A busy season raises both
as well, but slowly, so slow trends are taken out first.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from engine_ext.core.events import Trace
from engine_ext.staff.arrays import Floats, Ints, groups
from engine_ext.staff.model import StaffModel
from engine_ext.staff.queueing import FEWEST_TASKS, HANDOVER, backlog_at, detrended

Crowding = Literal["none", "faint", "suspected", "clear"]

# The least z-score and correlation of each. Seasons reach such scores, but not such correlations.
_THRESHOLDS: list[tuple[Crowding, float, float]] = [
    ("clear", 4.5, 0.2),
    ("suspected", 2.5, 0.17),
    ("suspected", 2.0, 0.25),
    ("faint", 1.5, 0.1),
]
_FEWEST_WAITS = 25
_LEAST_SHARE = 0.1  # of the cases' time, for an activity's queue to matter


class _Waits(NamedTuple):
    """Of things that may share a queue. Each has its case, and a kind with a usual length."""

    opened: Floats
    closed: Floats
    length: Floats  # in working time
    case: Ints
    kind: Ints


def hidden_crowding(traces: Sequence[Trace], model: StaffModel | None) -> Crowding:
    """`model` covers the traces, unless they have no tasks. The queues in it do not count."""
    found = list(_in_tasks(model, {trace.case for trace in traces})) if model else []
    if not found and not (model and model.has_queues):
        found = list(_in_whole_cases(traces))
    for crowding, least_z, least_correlation in _THRESHOLDS:
        if any(z >= least_z and correlation >= least_correlation for z, correlation in found):
            return crowding
    return "none"


def _in_tasks(model: StaffModel, cases: set[str]) -> Iterator[tuple[float, float]]:
    table, hours = model.table, model.roster.weeks.timetable(model.roster.week)
    version = _versions(table.traces)[table.case]
    kind = version * len(table.activities) + table.activity
    waits = _Waits(
        table.enabled, table.end, hours.between(table.enabled, table.end), table.case, kind
    )
    lengths = table.end - table.enabled
    counts = np.array([trace.case in cases for trace in table.traces])
    counts &= table.began >= model.work_shown_since
    unseated = np.flatnonzero(counts[table.case] & ~model.work.queues & (lengths > HANDOVER))
    pools = [unseated, *(rows for _, rows in groups(table.activity, unseated))]
    for rows in pools[:1] if len(pools) == 2 else pools:
        if lengths[rows].sum() > _LEAST_SHARE * table.durations[counts].sum():
            yield from _backlog_effects(_Waits(*(column[rows] for column in waits)), version[rows])


def _in_whole_cases(traces: Sequence[Trace]) -> Iterator[tuple[float, float]]:
    spans = {
        place: (trace.started.timestamp(), trace.ended.timestamp())
        for place, trace in enumerate(traces)
        if trace.started and trace.ended
    }
    if spans:
        case, (opened, closed) = np.array([*spans]), np.array([*spans.values()]).T
        version = _versions(traces)[case]
        yield from _backlog_effects(_Waits(opened, closed, closed - opened, case, version), version)


def _versions(traces: Sequence[Trace]) -> Ints:
    return np.unique_inverse([trace.version or "" for trace in traces]).inverse_indices


def _backlog_effects(waits: _Waits, version: Ints) -> Iterator[tuple[float, float]]:
    """For all, and for each version apart, as one that jumps the queue does not feel it."""
    lengths, spans = waits.length, waits.closed - waits.opened
    backlog = backlog_at(waits.opened, waits.opened, waits.closed)
    # Of the last to open only the quick ones show, and they seem to meet a short backlog.
    rows = np.flatnonzero(waits.opened < waits.closed.max() - 1.25 * np.quantile(spans, 0.95))
    if len(rows) < _FEWEST_WAITS:
        return
    rows = rows[waits.opened[rows].argsort(kind="stable")]
    rank = np.zeros(len(lengths))
    for _, own in groups(waits.kind, rows):
        ordered = np.sort(lengths[own].round())
        ties = (ordered.searchsorted(lengths[own].round(), side) for side in ("left", "right"))
        rank[own] = sum(ties) / (2 * len(own))
    reach = max(FEWEST_TASKS, round(3 * backlog[rows].mean()))
    xs, ys = detrended(backlog[rows], reach), detrended(rank[rows], reach)
    for among in (np.arange(len(rows)), *(own for _, own in groups(version[rows]))):
        x, y = xs[among] - xs[among].mean(), ys[among] - ys[among].mean()
        by_case = np.bincount(waits.case[rows[among]], x * y)
        if len(among) >= _FEWEST_WAITS and (spread := float(np.linalg.norm(by_case))) > 1e-9:
            yield float(x @ y) / spread, float(x @ y) / math.sqrt((x @ x) * (y @ y))
