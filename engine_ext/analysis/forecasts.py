"""Replays an office many times, with and without a change, on the same random draws.

The answer comes from runs that shuffle the log's cases and arrivals. Its interval comes from runs
that resample them, as these differ by the doubt about the load as well as by their own noise.
"""

from collections.abc import Sequence
from copy import copy
from statistics import NormalDist
from typing import Self

import numpy as np
from msgspec import Struct

from engine_ext.analysis.calibration import arrival_correction
from engine_ext.analysis.changes import OfficeChange, changed_cases, changed_seats
from engine_ext.analysis.progress import Progress, silent
from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import counted
from engine_ext.staff import QueueReplay, RandomDraw, ReplayCase, StaffModel
from engine_ext.staff.arrays import Flags, Floats, Ints, share
from engine_ext.staff.summary import team_load

FEWEST_CASES = 20
MAX_RUN_TASKS = 2_000_000

_TASK_BUDGET = 480_000  # for all runs of one scenario…
_FEWEST_RUNS, _MOST_RUNS = 10, 65  # …within these bounds
_RESAMPLED = 0.6  # the share of the runs that serve the interval
_SAMPLE_TASKS = 60_000  # where cases do not affect each other, so many stand for the log
_RESAMPLES = 399


class TeamLoad(Struct, frozen=True):
    members: list[str]
    load: float  # the work that comes to them, as a share of their hours


class Forecast(Struct, frozen=True):
    """One scenario."""

    durations: Floats  # of all cases in the shuffled runs
    resampled: Floats  # each resampled run's mean, in the same order for every scenario
    work_seconds: float  # of one case, on average
    effort_seconds: float  # the same, with the whole time of the tasks whose work is not seen
    loads: list[TeamLoad]  # the highest first

    @property
    def mean(self) -> float:
        return float(self.durations.mean())


class Forecaster:
    """Times the finished cases that `selected` flags. The others still take their share of work.

    A run has `cases` cases, and starts with an empty office.
    """

    def __init__(self, model: StaffModel, selected: Flags, cases: int) -> None:
        self.model, table = model, model.table
        timed = model.typical & table.finished & selected
        if timed.sum() < FEWEST_CASES:
            raise InvalidInput(_too_few(int(timed.sum()), int((table.finished & selected).sum())))
        self.length = cases
        self.logged_mean = float(table.durations[timed].mean())
        size = self.length * len(table) // len(table.traces)
        if self.length < 1 or (model.has_queues and size > max(MAX_RUN_TASKS, len(table))):
            raise InvalidInput(
                f"A run needs from 1 case to about {MAX_RUN_TASKS:,} tasks, not "
                f"{counted(self.length, 'case')}."
            )
        self._places = self._by_work() if model.has_queues else self._sample(timed)
        self._timed = timed[self._places]
        self.cases: Sequence[ReplayCase] = model.cases(self._places)
        self._correction = 1.0
        if model.has_queues:
            work = _busiest_work(model)[self._places]
            self._correction = arrival_correction(model, self.cases, work)
        # A delay that counts working hours takes about as long to replay as half a task.
        pausing = share(np.array([bool(t.delay_hours) for case in self.cases for t in case.tasks]))
        runs = min(max(int(_TASK_BUDGET / size / (1 + pausing / 2)), _FEWEST_RUNS), _MOST_RUNS)
        resampled = round(_RESAMPLED * runs)
        self._draw(runs - resampled, resampled, seed=0)

    @property
    def runs(self) -> int:
        return len(self._shuffles) + len(self._resamples) or 1

    def rough(self, runs: int) -> Self:
        """The same office with other luck, in a few runs that give no interval."""
        other = copy(self)
        other._draw(runs, 0, seed=1)
        return other

    def baseline(self, progress: Progress = silent) -> Forecast:
        """The office as it is."""
        return self.forecast(OfficeChange(), progress)

    def forecast(self, change: OfficeChange, progress: Progress = silent) -> Forecast:
        """Each change is replayed only once."""
        key = tuple(change.arguments)
        if key not in self._forecasts:
            seats = changed_seats(self.model, change)
            replay = QueueReplay(seats, changed_cases(self.model, self.cases, change))
            self._forecasts[key] = (
                self._together(replay, change.arrivals * self._correction, progress)
                if self.model.has_queues
                else self._one_by_one(replay)
            )
        progress(1)
        return self._forecasts[key]

    def interval(self, estimate: float, resampled: Floats) -> tuple[float, float]:
        """The 95% interval for the truth, from the same figure in each resampled run."""
        figures = resampled[~np.isnan(resampled)]
        if len(figures) < 2:
            raise InvalidInput(f"Runs of {counted(self.length, 'case')} are too short. Take more.")
        low, high = np.quantile(figures, [0.025, 0.975], method="weibull").tolist()
        # The extremes of under 39 runs span less than 95%. Short runs vary more than logs do.
        normal, count = NormalDist(), len(figures)
        scale = max(normal.inv_cdf(0.975) / normal.inv_cdf(count / (count + 1)), 1)
        if self.model.has_queues:
            scale *= min(self.length / len(self.cases) + 1 / len(self._shuffles), 1) ** 0.5
        low, high = (estimate + scale * (bound - estimate) for bound in (low, high))
        # Widening must not cast doubt on a sign which every run shares.
        low = max(low, figures.min() / 2) if figures.min() > 0 else low
        high = min(high, figures.max() / 2) if figures.max() < 0 else high
        return float(min(low, estimate)), float(max(high, estimate))

    def _draw(self, shuffled: int, resampled: int, seed: int) -> None:
        self._forecasts: dict[tuple[str, ...], Forecast] = {}
        self._shuffles: list[RandomDraw] = []
        self._resamples: list[RandomDraw] = []
        if self.model.has_queues:
            draws, size = self.model.arrivals.draws, len(self.cases)
            self._shuffles = draws(shuffled, self.length, size, seed)
            self._resamples = draws(resampled, self.length, size, seed, resample=True)

    def _together(self, replay: QueueReplay, arrivals: float, progress: Progress) -> Forecast:
        timed, busy = [], np.zeros((2, len(replay.seats)))
        for draw in (*self._shuffles, *self._resamples):
            chosen = draw.cases(len(self.cases))
            run = replay.run(self.model.arrivals.times(draw, arrivals), chosen)
            timed.append(run.durations[self._timed[chosen]])
            if len(timed) <= len(self._shuffles):
                busy += replay.work_and_hours(run)
            progress(len(timed) / self.runs)
        durations = np.concatenate(timed[: len(self._shuffles)])
        if not len(durations):
            raise InvalidInput(f"Runs of {counted(self.length, 'case')} are too short. Take more.")
        means = [own.mean() if len(own) else np.nan for own in timed[len(self._shuffles) :]]
        return Forecast(durations, np.array(means), *_work(replay), _loads(replay, *busy))

    def _one_by_one(self, replay: QueueReplay) -> Forecast:
        """Without queues, one run of the log's own cases is exact, and only they are in doubt.

        They are resampled in blocks, since a queue that the log hides makes neighbours alike.
        """
        arrivals = self.model.arrival_times[self._places]
        durations = replay.run(arrivals, np.arange(len(arrivals))).durations
        size, length = len(durations), round(len(durations) ** 0.5)
        sums = np.append(0.0, np.tile(durations, 2)).cumsum()
        blocks = (sums[length : length + size] - sums[:size]) / length
        drawn = np.random.default_rng(0).choice(blocks, (_RESAMPLES, size // length))
        return Forecast(durations, drawn.mean(axis=1), *_work(replay), [])

    def _by_work(self) -> Ints:
        """The typical cases, from the least work for the busiest team to the most."""
        ranked = np.lexsort((self.model.table.durations, _busiest_work(self.model)))
        return ranked[self.model.typical[ranked]]

    def _sample(self, timed: Flags) -> Ints:
        """Evenly spaced by duration, so that its mean is close to the log's. In arrival order."""
        table = self.model.table
        ranked = table.durations.argsort(kind="stable")
        ranked = ranked[timed[ranked]]
        step = 1 + int(np.diff(table.bounds)[ranked].sum()) // _SAMPLE_TASKS
        step = min(step, len(ranked) // FEWEST_CASES)
        sample = ranked[step // 2 :: step]
        return sample[self.model.arrival_times[sample].argsort(kind="stable")]


def _too_few(usable: int, finished: int) -> str:
    text = (
        f"A replay needs at least {FEWEST_CASES} finished cases to learn from, and there "
        f"{'is' if finished == 1 else 'are'} {finished or 'none'}."
    )
    if usable < finished:
        text += (
            f" Of those, {finished - usable} began too recently to count: among cases of that age, "
            "only the quick ones have ended."
        )
    return text


def _busiest_work(model: StaffModel) -> Floats:
    """What each case of the log asks of the busiest team."""
    busiest = max(model.roster.teams, key=lambda team: team_load(model, team) or 0)
    work = model.work.seconds * busiest.duties[model.table.activity]
    return np.bincount(model.table.case, work).astype(np.float64)


def _work(replay: QueueReplay) -> tuple[float, float]:
    tasks = [task for case in replay.cases for task in case.tasks]
    work = sum(task.work for task in tasks)
    unseen = sum(task.delay for task in tasks if task.activity and not task.shows_work)
    return work / len(replay.cases), (work + unseen) / len(replay.cases)


def _loads(replay: QueueReplay, work: Floats, hours: Floats) -> list[TeamLoad]:
    loads = [
        TeamLoad(sorted({replay.seats[at].name for at in team}), float(work[team].sum() / on_duty))
        for team in replay.teams
        if (on_duty := hours[team].sum())
    ]
    return sorted(loads, key=lambda team: -team.load)
