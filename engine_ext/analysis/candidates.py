"""The changes that are worth replaying."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from engine_ext.analysis.changes import OfficeChange
from engine_ext.analysis.waits import CriticalPaths
from engine_ext.staff import StaffModel
from engine_ext.staff.arrays import Flags
from engine_ext.staff.roster import Member, Team
from engine_ext.staff.summary import team_load
from engine_ext.staff.table import TaskTable

SPEEDUP = 0.75  # the factor on a task's time that proposals try

_MOST_OF_A_KIND = 3
_ALWAYS = 0.97  # the share of runs from which one task counts as always following another
_SPARE_LOAD = 0.8  # a team can give up a person if the others would be no busier than this


def staffing_changes(model: StaffModel) -> Iterator[OfficeChange]:
    """A hire for the teams with the longest queues, and a move to the first from an idle team."""
    teams = _by_queue(model)
    for team in teams[:_MOST_OF_A_KIND]:
        yield OfficeChange(hire=(_present(model, team)[0].name,))
    loads = {}
    for team in teams[1:]:
        if (size := len(_present(model, team))) > 1:
            loads[team] = (team_load(model, team) or 0) * size / (size - 1)
    if loads and loads[idlest := min(loads, key=loads.__getitem__)] < _SPARE_LOAD:
        hired, spared = (_present(model, team)[0].name for team in (teams[0], idlest))
        yield OfficeChange(hire=(hired,), without=(spared,))


def speedups(model: StaffModel, paths: CriticalPaths) -> Iterator[OfficeChange]:
    """The tasks that take longest themselves, and those that fill the longest queues."""
    table = model.table
    work = (model.work.seconds * team.duties[table.activity] for team in _by_queue(model)[:2])
    heaviest = [table.activities[np.bincount(table.activity, own).argmax()] for own in work]
    longest = [name for name, _ in own_times(paths).most_common(_MOST_OF_A_KIND)]
    for name in dict.fromkeys([*heaviest, *longest]):
        yield OfficeChange(time={name: SPEEDUP})


def own_times(paths: CriticalPaths) -> Counter[str]:
    """Each activity's time on the critical paths that is, or may be, its own work."""
    seconds = Counter({work.activity: round(work.total_seconds) for work in paths.work})
    for wait in paths.waits:
        seconds[wait.target] += round(wait.unknown_seconds)
    return +seconds


class Successions:
    """Which activities follow each other in the finished cases. None stands for the end."""

    def __init__(self, table: TaskTable, cases: Flags) -> None:
        rows = np.flatnonzero(cases[table.case])
        names = table.activities
        self._runs = Counter(
            dict(zip(names, np.bincount(table.activity[rows]).tolist(), strict=False))
        )
        self._next: dict[str, Counter[str | None]] = defaultdict(Counter)
        linked = rows[table.source[rows] >= 0]
        keys = table.activity[table.source[linked]] * len(names) + table.activity[linked]
        for key, count in zip(*(part.tolist() for part in np.unique_counts(keys)), strict=True):
            self._next[names[key // len(names)]][names[key % len(names)]] = count
        lasts = table.activity[table.bounds[1:][cases] - 1]
        for name, count in zip(names, np.bincount(lasts).tolist(), strict=False):
            self._next[name][None] = count

    def check_chains(self) -> list[tuple[str, ...]]:
        """Tasks in a row after each of which a case may leave, always by the same way out."""
        chains = []
        for first in self._runs:
            for way in self._ways(first) if len(self._ways(first)) == 2 else ():
                [way_out] = set(self._ways(first)) - {way}
                chain = [first]
                while (check := self._next_check(chain[-1], way_out)) and check not in chain:
                    chain.append(check)
                if len(chain) > 1:
                    chains.append(tuple(chain))
        return [chain for chain in chains if not any(set(chain) < set(other) for other in chains)]

    def fixed_pairs(self) -> list[tuple[str, str]]:
        """Two tasks that always come straight after each other."""
        return [(name, way) for name in self._runs if (way := self._sole_successor(name))]

    def _next_check(self, check: str, way_out: str | None) -> str | None:
        ways = self._ways(check)
        onward = next((way for way in ways if way != way_out), None)
        if len(ways) != 2 or way_out not in ways or not onward or not self._leads(check, onward):
            return None
        passed = {onward}
        while (following := self._sole_successor(onward)) and following not in passed:
            passed.add(onward := following)
        return onward if way_out in self._ways(onward) else None

    def _sole_successor(self, name: str) -> str | None:
        way, *others = self._ways(name) or [None]
        is_sole = not others and self._next[name][way] >= _ALWAYS * self._runs[name]
        return way if way and way != name and is_sole and self._leads(name, way) else None

    def _leads(self, source: str, target: str) -> bool:
        """Whether the target is reached only from the source."""
        return self._next[source][target] >= _ALWAYS * self._runs[target]

    def _ways(self, name: str) -> list[str | None]:
        least = max((1 - _ALWAYS) / 2 * self._runs[name], 3)
        return [way for way, count in self._next[name].items() if count >= least]


def parallel_pairs(
    successions: Successions, paths: CriticalPaths, checks: set[str]
) -> list[tuple[str, str]]:
    """The most promising first. An outside delay between two tasks shows that one causes the other,
    and the step before a check prepares it.
    """
    own = own_times(paths)
    waits = {(wait.source, wait.target): wait for wait in paths.waits}
    gains = {}
    for first, second in successions.fixed_pairs():
        wait = waits.get((first, second))
        if wait is None or second in checks:
            continue
        second_time = own[second] + wait.queue_seconds + wait.off_hours_seconds
        if wait.outside_seconds <= 0.1 * second_time:
            gains[first, second] = min(own[first], second_time)
    return sorted(filter(gains.__getitem__, gains), key=lambda pair: -gains[pair])


def _by_queue(model: StaffModel) -> list[Team]:
    """The teams with a known limit, by the total time that tasks waited for them."""
    waited = (model.work.start - model.available) * model.work.queues
    teams = [team for team in model.roster.teams if _present(model, team)]
    return sorted(teams, key=lambda team: -(team_load(model, team) or 0) * waited[team.rows].sum())


def _present(model: StaffModel, team: Team) -> list[Member]:
    """Its present members, those with the most hours and the most usual pace first."""
    paces = model.work.paces
    present = (m for m in team.members if m in model.work.seats and not m.attendance.has_left)
    return sorted(present, key=lambda m: (-round(m.week.mean(), 2), abs(paces[m] - 1), m.name))
