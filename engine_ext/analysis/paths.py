"""The ways that cases take: their variants, and the loops in which work is done again."""

from collections import defaultdict

import numpy as np
from msgspec import Struct

from engine_ext.analysis.targets import Misses
from engine_ext.staff.arrays import Flags, groups
from engine_ext.staff.table import MAX_ACTIVITIES, TaskTable


class VariantSummary(Struct, frozen=True):
    activities: list[str]  # in the order of their completion
    cases: int
    share: float
    median_seconds: float
    mean_seconds: float
    missed_share: float | None


class ReworkLoop(Struct, frozen=True):
    """After `source`, cases went back to `target`. Nested loops count the same time twice."""

    source: str
    target: str
    cases: int
    rounds: int
    total_seconds: float  # from one completion of the target to the next
    share: float  # of all the cases' time


def find_variants(table: TaskTable, cases: Flags, misses: Misses) -> list[VariantSummary]:
    """The most frequent first."""
    activities, bounds = table.activity.tolist(), table.bounds.tolist()
    alike = defaultdict(list)
    for case in np.flatnonzero(cases).tolist():
        alike[tuple(activities[bounds[case] : bounds[case + 1]])].append(case)
    durations, total = table.durations, int(cases.sum())
    return [
        VariantSummary(
            activities=[table.activities[activity] for activity in path],
            cases=len(own),
            share=len(own) / total,
            median_seconds=float(np.median(durations[own])),
            mean_seconds=float(durations[own].mean()),
            missed_share=misses.share(np.array(own)),
        )
        for path, own in sorted(alike.items(), key=lambda item: -len(item[1]))
    ]


def find_loops(table: TaskTable, cases: Flags) -> list[ReworkLoop]:
    """The costliest first. A loop leads back to a task that was first done before its source."""
    visit = table.case * (table.step.max() + 1) + table.step
    visits = np.unique_all(visit)
    first = visits.indices[visits.inverse_indices]
    in_turn = visit.argsort(kind="stable")
    previous = np.empty(len(table), np.int64)
    previous[in_turn] = np.roll(in_turn, 1)
    rows = np.flatnonzero((first < np.arange(len(table))) & (table.source >= 0) & cases[table.case])
    source = table.source[rows]
    rows = rows[(first[rows] <= first[source]) & (previous[rows] <= source)]
    total, loops = float(table.durations[cases].sum()) or 1, []
    for edge, own in groups(table.edge, rows):
        names = (table.activities[activity] for activity in divmod(edge, MAX_ACTIVITIES))
        seconds = float((table.end[own] - table.end[previous[own]]).sum())
        affected = len(np.unique(table.case[own]))
        loops.append(
            ReworkLoop(next(names), next(names), affected, len(own), seconds, seconds / total)
        )
    return sorted(loops, key=lambda loop: (-loop.total_seconds, -loop.rounds))
