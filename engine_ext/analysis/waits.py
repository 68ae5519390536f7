"""Where the time of finished cases goes: waits and work that add up to their durations.

Where tasks run side by side, only the critical path counts: the chain of tasks, back from the
last, each of which was the last that its successor waited for.
"""

from functools import cached_property

import numpy as np
from msgspec import Struct

from engine_ext.mining.model import END, START, Pair
from engine_ext.staff import StaffModel
from engine_ext.staff.arrays import Flags, Floats, Ints, groups


class WaitTotal(Struct, frozen=True):
    """All waits between two activities. The last four figures add up to `total_seconds`."""

    source: str
    target: str
    count: int
    total_seconds: float
    median_seconds: float
    share: float  # of all the cases' time
    queue_seconds: float  # whoever could do the task was busy
    off_hours_seconds: float  # its team was not at work
    outside_seconds: float  # it did not begin although somebody was free
    unknown_seconds: float  # the log does not tell work and the kinds of waiting apart


class WorkTotal(Struct, frozen=True):
    """From the start of an activity to its end, with any nights between."""

    activity: str
    count: int
    total_seconds: float
    median_seconds: float
    share: float


class CriticalPaths:
    """In a log with completion times only, the path is the whole case, and a wait the whole gap."""

    def __init__(self, model: StaffModel, cases: Flags) -> None:
        self._model, self._cases = model, cases
        self._table = table = model.table
        self.total_seconds = float(table.durations[cases].sum())
        self._lasts = table.bounds[1:][cases] - 1
        if table.has_start.any() or table.has_enabled.any():
            self._source = table.source
            self.rows = _walk_back(self._lasts, table.source)
        else:
            self._source = np.arange(len(table)) - 1
            self._source[table.bounds[:-1]] = -1
            self.rows = np.flatnonzero(cases[table.case])
        self._ready = np.where(self._source < 0, table.began[table.case], table.end[self._source])

    @cached_property
    def waits(self) -> list[WaitTotal]:
        """The largest total first."""
        table = self._table
        names, size = [*table.activities, START], len(table.activities) + 1
        sources = np.where(self._source < 0, size - 1, table.activity[self._source])
        seconds, waits = table.start - self._ready, []
        for key, rows in groups(sources * size + table.activity, self.rows):
            source, target = names[key // size], names[key % size]
            if source != START or seconds[rows].any():
                waits.append(self._total(source, target, seconds[rows], self._parts[:, rows]))
        tails = table.ended[self._cases] - table.end[self._lasts]
        for activity, cases in groups(table.activity[self._lasts]):
            if tails[cases].any():
                parts = np.outer([0, 0, 1], tails[cases])
                waits.append(self._total(names[activity], END, tails[cases], parts))
        return sorted(waits, key=lambda wait: (-wait.total_seconds, -wait.count))

    @cached_property
    def work(self) -> list[WorkTotal]:
        table, totals = self._table, []
        for activity, rows in groups(table.activity, self.rows):
            seconds = table.end[rows] - table.start[rows]
            if total := float(seconds.sum()):
                name, median = table.activities[activity], float(np.median(seconds))
                totals.append(WorkTotal(name, len(rows), total, median, total / self.total_seconds))
        return sorted(totals, key=lambda work: -work.total_seconds)

    def successions(self) -> dict[Pair, int]:
        """How often the paths take each edge, those from their start and to their end included."""
        table = self._table
        counts = {(wait.source, wait.target): wait.count for wait in self.waits}
        firsts = self.rows[self._source[self.rows] < 0]
        for activity, rows in groups(table.activity, firsts):
            counts[START, table.activities[activity]] = len(rows)
        for activity, rows in groups(table.activity, self._lasts):
            counts[table.activities[activity], END] = len(rows)
        return counts

    def _total(self, source: str, target: str, seconds: Floats, parts: Floats) -> WaitTotal:
        total, known = float(seconds.sum()), parts.sum(axis=1).tolist()
        queue, off_hours, outside = known
        unknown = max(round(total - sum(known), 3), 0.0)
        median, share = float(np.median(seconds)), total / (self.total_seconds or 1)
        return WaitTotal(
            source, target, len(seconds), total, median, share, queue, off_hours, outside, unknown
        )

    @cached_property
    def _parts(self) -> Floats:
        """For each row, its time in the queue, off hours and outside."""
        model, table, ready = self._model, self._table, self._ready
        parts = np.zeros((3, len(table)))
        parts[2] = np.where(
            table.has_enabled, np.clip(table.enabled, ready, table.start) - ready, 0
        )
        for team in model.roster.teams:
            rows = team.rows[
                model.work.queues[team.rows] | (table.has_start[team.rows] & bool(team.members))
            ]
            if not len(rows):
                continue
            start = np.clip(model.work.start[rows], ready[rows], table.start[rows])
            available = np.clip(model.available[rows], ready[rows], start)
            queue = np.clip(team.hours.between(available, start), 0, start - available)
            parts[:, rows] = queue, start - available - queue, available - ready[rows]
        return parts


def _walk_back(lasts: Ints, source: Ints) -> Ints:
    steps = [lasts]
    while len(earlier := source[steps[-1]]):
        steps.append(earlier[earlier >= 0])
    return np.sort(np.concatenate(steps))
