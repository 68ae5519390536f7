"""The test for retirement: has something been absent for longer than chance explains?

Time is counted in opportunities: for an edge, the visits of its source; for a participant, the
days on which the task ran. So a quiet season retires nothing, and a rare branch is given longer.
"""

from bisect import bisect_left
from collections.abc import Sequence
from math import exp, lgamma

from msgspec import Struct

FALSE_ALARMS = 0.05  # the most that a task's steady edges risk together, over all time
PATIENCE = 3  # times the longest earlier gap, as real work comes in bursts
STRAYS = 3  # the sightings after which a return is taken to last


class Gap(Struct, frozen=True):
    """An absence that retired something. Its dates are numbers of periods."""

    noticed: int
    returned: int | None
    seen: int  # before it
    among: int  # opportunities
    missed: int  # opportunities until it was noticed
    chance: float


def chance(repeats: int, span: int, gap: int) -> float:
    """That all of k repeats fall in the first n of n + s opportunities: C(n, k) / C(n + s, k).

    >>> round(chance(2, 3, 2), 6)
    0.3
    """

    def arrangements(places: int) -> float:
        return lgamma(places + 1) - lgamma(places - repeats + 1)

    return exp(arrangements(span) - arrangements(span + gap))


class Opportunities(Struct, frozen=True):
    before: Sequence[int]  # each period, and in all
    times: Sequence[int]  # of each period
    rivals: int  # how many compete for them
    least_absence: int = 0  # in the unit of `times`

    def gaps(self, periods: list[int], counts: Sequence[int], horizon: int) -> list[Gap]:
        """Of something seen so often in these periods. Those from `horizon` on say nothing yet."""
        before = self.before
        found: list[Gap] = []
        seen, longest = 0, 0.0
        # A stray sighting brings a thing back, but does not excuse the gap before it.
        strays = doubted = longest_doubted = 0
        for period, count, following in zip(periods, counts, [*periods[1:], None], strict=True):
            seen += count
            if doubted and (strays := strays + count) >= STRAYS:
                longest = max(longest, longest_doubted)
                strays = doubted = 0
            until = horizon if following is None else following
            missed = before[until] - before[period + 1]
            if missed > PATIENCE * longest and seen > 1:
                among = max(before[period + 1] - before[periods[0]] - doubted, seen)
                if gap := self._test(seen, among, longest, period, until, following):
                    found.append(gap)
                    doubted += missed
                    longest_doubted = max(longest_doubted, missed)
                    continue
            # Where in its period a sighting fell is not known: take them as evenly spread.
            missed_around = 2 * (before[period + 1] - before[period] - count) / (count + 1)
            if missed + missed_around > longest:
                longest = missed + missed_around
        return found

    def _test(
        self, seen: int, among: int, longest: float, last: int, until: int, returned: int | None
    ) -> Gap | None:
        repeats = seen - 1
        # The terms 1 / (k (k + 1)) sum to one, so testing after every sighting keeps the risk.
        limit = FALSE_ALARMS / (self.rivals * repeats * seen)

        def missed(period: int) -> int:
            return self.before[period + 1] - self.before[last + 1]

        def retired(period: int) -> bool:
            return (
                missed(period) > PATIENCE * longest
                and self.times[period] - self.times[last] >= self.least_absence
                and chance(repeats, among - 1, missed(period)) < limit
            )

        if not retired(until - 1):
            return None
        noticed = bisect_left(range(until), True, last + 1, key=retired)
        odds = chance(repeats, among - 1, missed(noticed))
        return Gap(noticed, returned, seen, among, missed(noticed), odds)
