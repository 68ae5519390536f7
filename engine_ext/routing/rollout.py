"""Replays the office as it would run if all cases used one version.

Each version's own cases are drawn again, on the same arrivals and with the same people. A busy
office turns a small doubt about the work into a large one about the durations. So each version is
also replayed with as light and as heavy a mix of its cases as the evidence allows, and both in a
calmer and in a busier office. A version has won when it is quicker even at its unfavourable end.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from engine_ext.ppis.definition import Ppi
from engine_ext.routing.statistics import effective_count
from engine_ext.staff import Arrivals, QueueReplay, ReplayRun, StaffModel
from engine_ext.staff.arrays import Flags, Floats, Ints

_LOAD_ERRORS = 2  # how far the office's load may be from what it seems, in standard errors
_HIGHEST_LOAD = 0.95  # at which a team's work still weighs by the queueing formula


class Sample(NamedTuple):
    """Cases by their places in the staff model, each with its weight."""

    places: Ints
    weights: Floats


class Replayed(NamedTuple):
    """One version with all cases. Its bounds hold a figure for the calmer and the busier office."""

    seconds: float
    load: float  # of the busiest team
    queueing: float  # the share of that time which waiting for people accounts for
    least: Floats
    most: Floats
    errors: float  # how many standard errors each bound lies from the middle
    cases: float


class RolloutReplay:
    """`arrived` has the cases that set the pace of arrivals. `foreign` flags other processes'."""

    def __init__(
        self,
        model: StaffModel,
        samples: Mapping[int, Sample],
        arrived: Ints,
        foreign: Flags,
        ppi: Ppi | None,
    ) -> None:
        table, roster, others = model.table, model.roster, arrived[foreign[arrived]]
        self._samples, self._foreign_share = samples, len(others) / len(arrived)
        others = others[~table.open[others]]
        self._places = np.unique(np.concatenate([others, *(s.places for s in samples.values())]))
        self._others = self._places.searchsorted(others)
        cases = model.cases(self._places)
        self._replay, self._unhindered = QueueReplay(model.seats, cases), QueueReplay([], cases)
        week = roster.week if roster.knows_hours else None
        self._arrivals = Arrivals.learn(table.began[arrived], roster.weeks, week, hidden=False)
        self._own_time = np.array([c.tail + sum(t.work + t.delay for t in c.tasks) for c in cases])
        self._counts = table.finished[self._places]
        self._model = model
        self._marks = self._marks_of(ppi) if ppi and ppi.measure == "between" else None

    def replay(self, errors: float, length: int, seed: int) -> dict[int, Replayed]:
        """`length` cases arrive. Two versions' bounds together span so many standard errors."""
        random = np.random.default_rng(seed)
        [draw] = self._arrivals.draws(1, length, length, seed)
        is_foreign = (random.random(length) < self._foreign_share) & bool(len(self._others))
        foreign_cases = random.choice(self._others, is_foreign.sum())

        def drawn(version: int, heaviness: Floats, shift: float = 0) -> Ints:
            places, weights = self._samples[version]
            order = heaviness[own := self._places.searchsorted(places)].argsort(kind="stable")
            reached = _tilted(heaviness[own[order]], weights[order], shift).cumsum()
            cases: Ints = own[order][reached[:-1].searchsorted(draw.ranks)]
            cases[is_foreign] = foreign_cases
            return cases

        def mean(run: ReplayRun, cases: Ints) -> float:
            counted = self._counts[cases] & ~is_foreign
            return max(float(self._values(run, cases) @ counted) / max(int(counted.sum()), 1), 1e-6)

        times, middles, costs = self._arrivals.times(draw), {}, {}
        for version in self._samples:
            cases = drawn(version, self._own_time)
            run = self._replay.run(times, cases)
            seconds, loads = mean(run, cases), self._loads(run)
            queueing = 1 - mean(self._unhindered.run(times, cases), cases) / seconds
            middles[version] = seconds, max(loads, default=0.0), queueing
            costs[version] = self._costs(loads)

        noise = {version: self._standard_error(version, cost) for version, cost in costs.items()}
        paces = [self._arrivals.times(draw, self._load_doubt() ** side) for side in (-1, 1)]
        found = {}
        for version, own in noise.items():
            rival = min(other for each, other in noise.items() if each != version)
            reach = errors * own / math.hypot(own, rival) if own else errors
            mixes = [drawn(version, costs[version], side * reach * own) for side in (-1, 1)]
            least, most = (
                np.array([mean(self._replay.run(pace, mix), mix) for pace in paces])
                for mix in mixes
            )
            cases_seen = effective_count(self._samples[version].weights)
            found[version] = Replayed(*middles[version], least, most, reach, cases_seen)
        return found

    def _loads(self, run: ReplayRun) -> list[float]:
        work, hours = self._replay.work_and_hours(run)
        return [float(work[team].sum() / max(hours[team].sum(), 1)) for team in self._replay.teams]

    def _costs(self, loads: list[float]) -> Floats:
        """Each case's own time, and what its work adds to the others' by Sakasegawa's formula."""
        delays: dict[str, float] = {}
        for team, load in zip(self._replay.teams, np.minimum(loads, _HIGHEST_LOAD), strict=True):
            wait = load ** (math.sqrt(2 * len(team) + 2) - 1) / (len(team) * (1 - load))
            for activity in self._replay.seats[team[0]].activities:
                delays[activity] = max(delays.get(activity, 0.0), float(wait / (1 - load)))
        added = [
            sum(task.work * delays.get(task.activity, 0.0) for task in case.tasks if task.queues)
            for case in self._replay.cases
        ]
        return np.asarray(self._own_time + added, np.float64)

    def _standard_error(self, version: int, costs: Floats) -> float:
        places, weights = self._samples[version]
        own, shares = costs[self._places.searchsorted(places)], weights / weights.sum()
        return float(np.linalg.norm(shares * (own - shares @ own)))

    def _load_doubt(self) -> float:
        """As a factor. Arrivals and work each vary from case to case by about their own mean."""
        return math.exp(_LOAD_ERRORS * math.sqrt(1.5 / len(self._arrivals.gaps)))

    def _marks_of(self, ppi: Ppi) -> tuple[Ints, Floats]:
        """For a time between two steps: the last task before each, and the time since that task."""
        table = self._model.table
        tasks, rest = np.full((2, len(self._places)), -1), np.zeros((2, len(self._places)))
        for at, place in enumerate(self._places.tolist()):
            ends = table.end[table.bounds[place] : table.bounds[place + 1]]
            span = ppi.span(table.traces[place])
            self._counts[at] &= span is not None
            for side, moment in enumerate(span or ()):
                tasks[side, at] = last = ends.searchsorted(moment.timestamp(), "right") - 1
                rest[side, at] = moment.timestamp() - np.append(ends, table.began[place])[last]
        return tasks, rest

    def _values(self, run: ReplayRun, cases: Ints) -> Floats:
        if self._marks is None:
            return run.durations
        tasks, rest = self._marks[0][:, cases], self._marks[1][:, cases]
        began, ended = np.where(tasks < 0, run.arrivals, run.end[run.bounds[:-1] + tasks]) + rest
        return np.asarray(np.maximum(ended - began, 0), np.float64)


def _tilted(values: Floats, weights: Floats, shift: float) -> Floats:
    """The shares closest to these weights under which the values' mean lies `shift` higher."""
    shares: Floats = weights / float(weights.sum())
    centred, slope = values - shares @ values, 0.0
    spread = math.sqrt(float(shares @ centred**2))
    for _ in range(8 if shift and spread else 0):  # Newton's method
        mean = float(shares @ centred)
        step = (shift - mean) / max(float(shares @ (centred - mean) ** 2), 1e-9 * spread**2)
        slope += float(np.clip(step, -1 / spread, 1 / spread))
        shares = weights * np.exp(slope * centred - (slope * centred).max())
        shares /= shares.sum()
    return shares
