"""Clocks that run only at certain hours, and the weeks of a log over which they are laid."""

from bisect import bisect_left, bisect_right
from datetime import datetime, time, timedelta, tzinfo
from functools import cached_property
from math import ceil

import numpy as np

from engine_ext.staff.arrays import Flags, Floats, Ints

DAY = 86_400
SLOT = 900  # hours are known to the quarter
DAY_SLOTS = DAY // SLOT
WEEK_SLOTS = 7 * DAY_SLOTS


class Timetable:
    """Turns moments into working time and back. All times are seconds.

    It runs at `rates[i]` from `edges[i]` to `edges[i + 1]`, and repeats after the last edge.

    >>> nine_to_five = Timetable(np.array([0, 9, 17, 24.0]), np.array([0, 1, 0.0]))
    >>> nine_to_five.after(16, 2), nine_to_five.shift(20)
    (34.0, (33.0, 41.0))
    """

    def __init__(self, edges: Floats, rates: Floats) -> None:
        self._origin, self._period = float(edges[0]), float(edges[-1] - edges[0])
        running = (rates > 0) & (edges[1:] > edges[:-1])
        self._opens = edges[:-1][running] - self._origin
        self._closes = edges[1:][running] - self._origin
        self._rates = rates[running]
        self._totals = np.append(0.0, (self._closes - self._opens) * self._rates).cumsum()
        self._per_period = float(self._totals[-1])

    def elapsed(self, moments: Floats) -> Floats:
        """The working time since the timetable began."""
        turns, within = np.divmod(moments - self._origin, self._period)
        at = np.maximum(self._opens.searchsorted(within, "right") - 1, 0)
        part = np.clip(within, self._opens[at], self._closes[at]) - self._opens[at]
        worked: Floats = turns * self._per_period + self._totals[at] + part * self._rates[at]
        return worked

    def between(self, earlier: Floats, later: Floats) -> Floats:
        return self.elapsed(later) - self.elapsed(earlier)

    def moments(self, elapsed: Floats) -> Floats:
        """The inverse of `elapsed`. Of a pause, it gives the end."""
        turns, within = np.divmod(elapsed, self._per_period)
        at = np.clip(self._totals.searchsorted(within, "right") - 1, 0, len(self._opens) - 1)
        part = (within - self._totals[at]) / self._rates[at]
        moments: Floats = self._origin + turns * self._period + self._opens[at] + part
        return moments

    def earliest_moments(self, elapsed: Floats) -> Floats:
        """As `moments`, but of a pause it gives the beginning."""
        return self.moments(elapsed - 1e-3) + 1e-3

    def is_open(self, moments: Floats) -> Flags:
        return self.between(moments - 1, moments + 1) > 0

    def shift(self, moment: float) -> tuple[float, float]:
        """The first working moment from this one on, and the end of its shift."""
        opens, closes, _, _ = self._lists
        turns, within = divmod(moment - self._origin, self._period)
        at = bisect_right(closes, within)
        if at == len(closes):
            turns, at = turns + 1, 0
        base = self._origin + turns * self._period
        return max(moment, base + opens[at]), base + closes[at]

    def after(self, moment: float, work: float) -> float:
        """When so much working time has passed."""
        opens, closes, rates, totals = self._lists
        turns, within = divmod(moment - self._origin, self._period)
        at = bisect_right(closes, within)
        due = totals[at] + work
        if at < len(opens) and within > opens[at]:
            due += (within - opens[at]) * rates[at]
        if due > self._per_period:
            more = ceil(due / self._per_period) - 1
            turns, due = turns + more, min(due - more * self._per_period, self._per_period)
        at = bisect_left(totals, due, 1) - 1
        end = self._origin + turns * self._period + opens[at] + (due - totals[at]) / rates[at]
        return end if end > moment else moment

    @cached_property
    def _lists(self) -> tuple[list[float], list[float], list[float], list[float]]:
        """The replay asks about one moment at a time, where lists beat arrays."""
        opens, closes = self._opens.tolist(), self._closes.tolist()
        return opens, closes, self._rates.tolist(), self._totals.tolist()


class Weeks:
    """The whole weeks, from a Monday on, that hold two moments. Days and slots are local ones."""

    def __init__(self, first: float, last: float, zone: tzinfo) -> None:
        first_day, last_day = (datetime.fromtimestamp(at, zone).date() for at in (first, last))
        monday = first_day - timedelta(first_day.weekday())
        self.days = ((last_day - monday).days // 7 + 1) * 7
        noons = (
            datetime.combine(monday + timedelta(day), time(12), zone)
            for day in range(self.days + 1)
        )
        self._midnights = np.array([noon.timestamp() - DAY / 2 for noon in noons])

    def day_of(self, moments: Floats) -> Ints:
        return np.clip(self._midnights.searchsorted(moments, "right") - 1, 0, self.days - 1)

    def slot_of(self, moments: Floats) -> Ints:
        """Counted from the first Monday, so the rest after `WEEK_SLOTS` is the time of week."""
        days = self.day_of(moments)
        within = np.clip((moments - self._midnights[days]) // SLOT, 0, DAY_SLOTS - 1)
        slots: Ints = days * DAY_SLOTS + within.astype(np.int64)
        return slots

    def timetable(self, week: Floats | Flags, away: Flags | None = None) -> Timetable:
        """Runs at the rate that `week` gives each slot, except on the days flagged as `away`."""
        rates = np.tile(week.astype(np.float32), self.days // 7)
        if away is not None and (present := rates * ~away.repeat(DAY_SLOTS)).any():
            rates = present
        changes = np.flatnonzero(np.diff(rates, prepend=-1))
        days, slots = np.divmod(changes, DAY_SLOTS)
        edges = np.append(self._midnights[days] + slots * SLOT, self._midnights[-1])
        return Timetable(np.maximum.accumulate(edges), rates[changes].astype(np.float64))
