"""The counts, unpacked into names and lists for the heuristics to read."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from functools import cache, cached_property
from itertools import accumulate, pairwise

import numpy as np
from msgspec import Struct

from engine_ext.core.clock import from_micros
from engine_ext.mining import counts as packed
from engine_ext.mining.count_table import differs
from engine_ext.mining.model import END, START, Pair

Variant = tuple[str, ...]


def label(activity: str) -> str:
    """A task that bears the name of a case's start or end is told apart by quotes."""
    return f'"{activity}"' if activity in (START, END) else activity


def steps_of(case: Variant) -> Iterator[Pair]:
    return pairwise((START, *case, END))


class Relation(Struct):
    """How one task directly followed another. Times are in milliseconds."""

    count: int
    waited: int
    worked: int  # on the target
    returns: int  # how often the target also came just before the source
    first: int
    last: int
    periods: list[int]  # those in which it occurred, ascending
    counts: list[int]  # in each of them

    def between(self, first_period: int, last_period: int) -> int:
        pairs = zip(self.periods, self.counts, strict=True)
        return sum(count for period, count in pairs if first_period <= period <= last_period)


class Workload(Struct):
    """What one participant did of one task."""

    count: int
    days: list[int]  # since 1970, ascending


class Observations:
    def __init__(self, counts: packed.Counts, tasks: list[str], people: list[str | None]) -> None:
        self._names = [START, END, "", *map(label, tasks)]
        self._people = people
        self._workdays = counts.workdays.columns
        self.dated = counts.dated
        self.latest = counts.latest or 0
        ends = (counts.periods + 1 << counts.coarseness) - 1
        self.period_ends: list[int] = np.minimum(ends, self.latest).tolist()
        self.relations = self._relations(counts)
        whole = [case for case in reversed(counts.recent) if len(case[2]) < packed.LONGEST_PATH]
        self.recent: list[Variant] = [tuple(self._names[t] for t in path) for _, _, path in whole]
        self.recent_ends = [end for end, _, _ in whole]  # ascending
        self.incoming: defaultdict[str, dict[str, Relation]] = defaultdict(dict)
        self.outgoing: defaultdict[str, dict[str, Relation]] = defaultdict(dict)
        self.occurrences: Counter[str] = Counter()
        for (source, target), relation in self.relations.items():
            self.outgoing[source][target] = self.incoming[target][source] = relation
            self.occurrences[target] += relation.count
        self.occurrences[START] = sum(each.count for each in self.outgoing[START].values())
        self.visits = cache(self._visits)
        self.tasks = sorted(self.incoming.keys() - {END})

    def count(self, source: str, target: str) -> int:
        relation = self.relations.get((source, target))
        return relation.count if relation else 0

    def _visits(self, task: str) -> list[int]:
        """How often a case had left the task before each period, and in all."""
        visits = [0] * len(self.period_ends)
        for relation in self.outgoing[task].values():
            for period, count in zip(relation.periods, relation.counts, strict=True):
                visits[period] += count
        return [0, *accumulate(visits)]

    def first_seen(self, task: str) -> int:
        return min(relation.first for relation in self.incoming[task].values())

    def last_seen(self, task: str) -> int:
        return max(relation.last for relation in self.incoming[task].values())

    def work_seconds(self, task: str) -> float:
        worked = sum(relation.worked for relation in self.incoming[task].values())
        return worked / self.occurrences[task] / 1000

    def wait_seconds(self, pair: Pair) -> float:
        relation = self.relations.get(pair)
        return relation.waited / relation.count / 1000 if relation and self.dated else 0.0

    def date(self, time: int) -> datetime | None:
        return from_micros(time * 1000) if self.dated else None

    @cached_property
    def work(self) -> dict[str, dict[str | None, Workload]]:
        """By task and participant; None stands for the events that name nobody."""
        keys, counts, words = self._workdays
        bits = np.unpackbits(words.astype("<i8").view(np.uint8), bitorder="little")
        row, bit = np.divmod(np.flatnonzero(bits), 64)
        days = ((keys[row] & (1 << packed.WORD_BITS) - 1) * 64 + bit + packed.FIRST_DAY).tolist()
        pairs = keys >> packed.WORD_BITS
        starts = np.flatnonzero(differs(pairs))
        bounds = [*row.searchsorted(starts).tolist(), len(days)]
        totals = np.add.reduceat(counts, starts).tolist()
        work: dict[str, dict[str | None, Workload]] = defaultdict(dict)
        for place, pair in enumerate(pairs[starts].tolist()):
            task, person = divmod(pair, 1 << packed.PERSON_BITS)
            worked = days[bounds[place] : bounds[place + 1]]
            work[self._names[task]][self._people[person]] = Workload(totals[place], worked)
        return work

    def _relations(self, counts: packed.Counts) -> dict[Pair, Relation]:
        edges, periods = np.divmod(counts.timeline.columns[0], 1 << packed.PERIOD_BITS)
        bounds = [*np.flatnonzero(differs(edges)).tolist(), len(edges)]
        when, often = periods.tolist(), counts.timeline.columns[1].tolist()
        relations = {}
        for place, (key, count, waited, worked, returns, first, last) in enumerate(counts.edges):
            source, target = divmod(key, 1 << packed.TASK_BITS)
            cells = slice(bounds[place], bounds[place + 1])
            relations[self._names[source], self._names[target]] = Relation(
                count, waited, worked, returns, first, last, when[cells], often[cells]
            )
        # By name, so that no tie depends on which task came first.
        return dict(sorted(relations.items()))
