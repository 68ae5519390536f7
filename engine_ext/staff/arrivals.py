"""When new cases come, and random draws of arrivals and cases that changes can share."""

import math
from typing import Self

import numpy as np
from msgspec import Struct
from numpy.random import Generator

from engine_ext.staff import hours
from engine_ext.staff.arrays import Flags, Floats, Ints
from engine_ext.staff.timetables import Timetable, Weeks

_BURSTY_Z = 3.0


class RandomDraw(Struct, frozen=True):
    """The luck of one run. Replays on the same draw differ only by what was changed."""

    gaps: Floats  # between arrivals, on the arrivals' own timetable
    ranks: Floats  # from 0 for the lightest case to 1 for the heaviest

    def cases(self, among: int) -> Ints:
        """Places among so many cases, which should be sorted by work."""
        return (self.ranks * among).astype(np.int64)


class Arrivals(Struct, frozen=True):
    first: float
    timetable: Timetable  # runs faster at the times of the week at which more cases come
    gaps: Floats
    block: int = 1  # so many gaps in a row are drawn together, which keeps busy spells

    @classmethod
    def learn(cls, moments: Floats, weeks: Weeks, usual: Flags | None, hidden: bool) -> Self:
        """`usual` is the office's week, if known. `hidden` says that a queue has evened out the
        moments, so that only their rate is the arrivals' own. They are then taken as Poisson.
        """
        moments = np.sort(moments)
        slots = weeks.slot_of(moments)
        week = hours.ALWAYS if usual is None else usual if hidden else hours.own_week(slots, usual)
        timetable = weeks.timetable(week if hidden or usual is None else hours.tempo(slots, week))
        gaps = np.diff(timetable.elapsed(moments)) if len(moments) > 1 else np.zeros(1)
        if not hidden:
            return cls(float(moments[0]), timetable, gaps, _block_length(gaps))
        exponential = -np.log((np.arange(len(gaps)) + 0.5) / len(gaps))
        return cls(float(moments[0]), timetable, exponential * gaps.mean() / exponential.mean())

    def times(self, draw: RandomDraw, factor: float = 1.0) -> Floats:
        """With `factor` times as many cases a week."""
        first = self.timetable.elapsed(np.array([self.first]))
        return self.timetable.moments(first + (draw.gaps.cumsum() - draw.gaps[0]) / factor)

    def draws(
        self, runs: int, length: int, observed: int, seed: int, *, resample: bool = False
    ) -> list[RandomDraw]:
        """For runs of `length` cases out of `observed` ones.

        Each run shuffles the log's cases and gaps, and so has the log's own load. With `resample`,
        each is a bootstrap sample, so that runs also differ by the doubt that the log leaves.
        """
        random = np.random.default_rng([seed, resample])
        ranks = _hypercube(runs, length, observed, random, resample)
        starts = np.arange(len(self.gaps))
        blocks = (starts[:, None] + np.arange(self.block)) % len(self.gaps)
        blocks = blocks[self.gaps[blocks].sum(axis=1).argsort()]
        wanted, known = (math.ceil(count / self.block) for count in (length, len(self.gaps)))
        chosen = (_hypercube(runs, wanted, known, random, resample) * len(blocks)).astype(np.int64)
        return [
            RandomDraw(self.gaps[blocks[own]].ravel()[:length], own_ranks)
            for own, own_ranks in zip(chosen, ranks, strict=True)
        ]


def _hypercube(runs: int, length: int, size: int, random: Generator, resample: bool) -> Floats:
    """For each run, places from 0 to 1 in a sample of that size. A longer run shuffles it again.

    At each point, the runs' places spread evenly over the range, which steadies their mean.
    """
    strata = random.permuted(np.broadcast_to(np.arange(runs)[:, None], (runs, size)), axis=0)
    sample = (strata + random.random((runs, size))) / runs
    if not resample:
        sample = (sample.argsort().argsort() + 0.5) / size
    repeats = [random.permuted(sample, axis=1) for _ in range((length - 1) // size)]
    return np.hstack([sample, *repeats])[:, :length]


def _block_length(gaps: Floats) -> int:
    """1, unless sums of gaps in a row vary more or less than those of independent gaps would."""
    length = math.isqrt(len(gaps))
    if length < 5 or not gaps.var():
        return 1
    sums = gaps[: length * length].reshape(length, length).sum(axis=1)
    ratio = sums.var(ddof=1) / (length * gaps.var())
    return length if abs(ratio ** (1 / 3) - 1) > _BURSTY_Z * math.sqrt(2 / (9 * length)) else 1
