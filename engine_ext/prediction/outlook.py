"""A case's risk and expected end at any later moment, for as long as nothing happens to it."""

from bisect import bisect_right
from datetime import datetime, timedelta

from msgspec import Struct

from engine_ext.prediction.policies import Policy

_CLOSE_ENOUGH = timedelta(seconds=1)


class Estimate(Struct, frozen=True, gc=False):
    """What a model says about an open case at one moment. No end lies before that moment."""

    probability: float  # of a violation; 0 or 1 once the outcome has shown
    votes: float  # the share of the members that predict a violation
    outcome: bool | None  # whether the case violated, once that has shown
    expected_end: datetime | None  # the median; None if the model was trained without times
    end_interval: tuple[datetime, datetime] | None  # holds the end about 8 times in 10


class Outlook(Struct, frozen=True, gc=False):
    """A curve over the silence after a case's last activity. It is read without the model.

    >>> noon = datetime.fromisoformat("2030-01-01T12:00Z")
    >>> outlook = Outlook(noon, noon + timedelta(hours=2), None, [0, 7200], [0.2, 1], [0, 1])
    >>> [round(outlook.at(noon + timedelta(hours=n)).probability, 2) for n in (0, 1, 3)]
    [0.2, 0.6, 1.0]
    """

    since: datetime  # the last activity, or the start of a case that has none
    deadline: datetime | None
    outcome: bool | None  # as of `since`
    silences: list[float]  # in seconds, ascending from 0; each list below has a value for each
    probabilities: list[float]
    votes: list[float]
    # The seconds that remain then: the 10%, 50% and 90% quantiles.
    soonest: list[float] = []
    remaining: list[float] = []
    latest: list[float] = []

    def at(self, now: datetime) -> Estimate:
        now = max(now, self.since)
        silence = (now - self.since).total_seconds()
        before = bisect_right(self.silences, silence) - 1
        after = min(before + 1, len(self.silences) - 1)
        width = self.silences[after] - self.silences[before]
        along = (silence - self.silences[before]) / width if width else 0

        def read(values: list[float]) -> float:
            return values[before] + along * (values[after] - values[before])

        outcome = self.outcome
        if outcome is None and self.deadline is not None and now > self.deadline:
            outcome = True
        if outcome is None:
            probability, votes = read(self.probabilities), read(self.votes)
        else:
            probability = votes = float(outcome)
        if not self.remaining:
            return Estimate(probability, votes, outcome, None, None)
        soonest, end, latest = (
            _later(now, read(each)) for each in (self.soonest, self.remaining, self.latest)
        )
        return Estimate(probability, votes, outcome, end, (soonest, latest))

    def points(self) -> list[tuple[datetime, float]]:
        """The risk is linear between these, and stays as it is after the last."""
        times = [_later(self.since, silence) for silence in self.silences]
        if self.deadline is not None and self.deadline >= self.since:
            times = [*(time for time in times if time < self.deadline), self.deadline]
        return [(time, self.at(time).probability) for time in dict.fromkeys(times)]

    def first_alarm(self, policy: Policy, checkpoint: int, after: datetime) -> datetime | None:
        """When the policy first fires, from `after` on and while the outcome is in doubt."""

        def fires(moment: datetime) -> bool:
            then = self.at(moment)
            return then.outcome is None and policy.fires(checkpoint, then.probability, then.votes)

        if fires(quiet := after):
            return after
        for loud in (time for time, _ in self.points() if time > after):
            if fires(loud):
                while loud - quiet > _CLOSE_ENOUGH:
                    middle = quiet + (loud - quiet) / 2
                    quiet, loud = (quiet, middle) if fires(middle) else (middle, loud)
                return loud
            quiet = loud
        return None


def _later(moment: datetime, seconds: float) -> datetime:
    try:
        return moment + timedelta(seconds=seconds)
    except OverflowError:  # some systems write "never" as the year 9999
        return datetime.max.replace(tzinfo=moment.tzinfo)
