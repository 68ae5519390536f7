"""What a quick version may hide: other outcomes, lost cases, a long tail, rescues.

Only the owner can say whether such a difference is harm. So it is no part of the reward. A clear
one holds the challenger back until the owner accepts it. A mere sign of one keeps enough cases on
the incumbent to find out.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from engine_ext.ppis.rewards import Floats
from engine_ext.routing.calibration import FEWEST_CASES, time_to_settle
from engine_ext.routing.ledger import Flags, Ledger
from engine_ext.routing.office import Office
from engine_ext.routing.statistics import effective_count, shares_differ
from engine_ext.routing.units import Units

Kind = Literal["ending", "variable", "cancelled", "stuck", "slow", "rescued", "returned", "load"]

_CLEAR, _NO_LONGER_CLEAR, _SIGN = 3.2, 2.0, 2.0  # standard errors
_LEAST_HARM, _LEAST_SHIFT = 0.01, 0.03  # of the cases; a shift is one among outcomes
_WORSE_THAN_ACCEPTED = 0.05
_HARMLESS_DELAY = 0.1  # of the duration after a roll-out
_TAIL = 0.995
_MOST_VALUES = 6  # a variable with more holds no outcome
_FEWEST_FLAGGED = 3


class Difference(Struct, frozen=True):
    """Something that happens to more of a challenger's cases than of the incumbent's."""

    version: int
    kind: Kind
    subject: str  # the ending, or the variable with its value
    share: float  # for the kind "load", that of the busiest team's hours
    incumbent_share: float
    clear: bool
    seconds: float | None = None  # the age that makes a case slow or stuck
    accepted: float | None = None  # the excess that the owner has accepted

    @property
    def id(self) -> str:
        return f"{self.kind}:{self.subject}" if self.subject else self.kind

    @property
    def holds_back(self) -> bool:
        return self.clear and self.accepted is None


class Watched(NamedTuple):
    """One thing that may happen to a case, with a flag for each row of the ledger."""

    kind: Kind
    happened: Flags
    known: Flags  # whether it happened
    settled: Flags  # old enough for that to be known of nearly all cases, quick or slow
    subject: str = ""
    seconds: float | None = None


def watched_in(ledger: Ledger, now: float, patience: float, *, tail: bool) -> Iterator[Watched]:
    ended, waited = ~np.isnan(ledger.ended), now - ledger.started
    completed, age = ended & ~ledger.cancelled, np.fmin(ledger.ended, now) - ledger.started
    versions = [completed & (ledger.version == each) for each in range(ledger.versions)]
    settling = max((time_to_settle(age[own]) for own in versions if own.any()), default=0.0)
    settled = (waited >= settling) | ~np.logical_or.accumulate(~ended)
    yield Watched("cancelled", ledger.cancelled, ended, settled)
    yield Watched("rescued", ledger.rescued, ended, settled)
    yield from _outcomes(ledger, completed, settled)
    routed = np.arange(ledger.size) >= ledger.past  # the history holds no open cases
    longest = min(float(age[completed].max()), patience) if completed.any() else patience
    is_stuck = (~ended & (age > longest)) | (age > patience)
    yield Watched("stuck", is_stuck, routed & (waited > longest), routed, seconds=longest)
    if tail and versions[0].sum() >= FEWEST_CASES:
        limit = float(np.quantile(age[versions[0]], _TAIL, method="higher"))
        yield Watched("slow", age > limit, waited > limit, waited > limit, seconds=limit)


def returning(ledger: Ledger, units: Units) -> Watched:
    """Each unit is flagged at its first case."""
    happened, known = np.zeros((2, ledger.size), bool)
    happened[units.first_rows] = units.sizes > units.usual_size
    known[units.first_rows] = units.settled & (units.first_rows >= ledger.past)
    return Watched("returned", happened, known, known)


def _outcomes(ledger: Ledger, completed: Flags, settled: Flags) -> Iterator[Watched]:
    seen: list[Flags] = []
    for _, codes, names in ledger.endings.read(ledger.size):
        for code, name in enumerate(names):
            if name:
                seen.append(codes == code)
                yield Watched("ending", seen[-1], completed & ~np.isnan(codes), settled, name)
    for name, codes, values in ledger.decisions.read(ledger.size):
        for code, value in enumerate(values if len(values) <= _MOST_VALUES else ()):
            # A variable that only names the ending is no second difference.
            if not any(np.array_equal(codes == code, ending) for ending in seen):
                known = completed & ~np.isnan(codes)
                yield Watched("variable", codes == code, known, settled, f"{name} = {value}")


def find_differences(
    ledger: Ledger,
    watched: Sequence[Watched],
    earlier: Sequence[Difference],
    verdict_at: float | None,
) -> list[Difference]:
    """Over all cases, and over those since the verdict, as harm may begin only then."""
    windows = [np.arange(ledger.size) >= ledger.past]
    if verdict_at is not None:
        windows.append(windows[0] & (ledger.started > verdict_at))
    before = {(each.version, each.kind, each.subject): each for each in earlier}
    found = []
    for version in range(1, ledger.versions):
        contrast = _Contrast(ledger, version, windows)
        for each in watched:
            was = before.get((version, each.kind, each.subject))
            if difference := contrast.difference(each, was):
                found.append(difference)
    return found


def overloads(office: Office, earlier: Sequence[Difference]) -> Iterator[Difference]:
    """A win on something other than time must not swamp the office unnoticed."""
    accepted = {each.version: each.accepted for each in earlier if each.kind == "load"}
    for version, own in office.rollouts.items():
        if own.gain and own.gain.high < 0 and (own.gain.relative or 0) < -_HARMLESS_DELAY:
            loads = own.load or 0.0, office.rollouts[0].load or 0.0
            yield Difference(version, "load", "", *loads, True, None, accepted.get(version))


def overdue_cases(ledger: Ledger, version: int, until: float, now: float, patience: float) -> int:
    """How many of its cases that started by then may yet turn out to be lost."""
    own, ages = ledger.version == version, ledger.ended - ledger.started
    if np.isnan(ages[own]).all():
        return 0
    waited = now - ledger.started[own & np.isnan(ages) & (ledger.started <= until)]
    usual = time_to_settle(ages[own & ~np.isnan(ages)])
    return int(np.count_nonzero((waited > usual) & (waited <= patience)))


class _Share(NamedTuple):
    share: float
    cases: float

    @classmethod
    def of(cls, happened: Flags, weights: Floats | Flags) -> "_Share":
        weights = weights.astype(np.float64)
        total = float(weights.sum())
        return cls(float(weights @ happened) / total if total else 0.0, effective_count(weights))

    @property
    def variance(self) -> float:
        return self.share * (1 - self.share) / max(self.cases, 1)

    @property
    def cautious_variance(self) -> float:
        """Which is not 0 merely because nothing has happened yet."""
        return _Share((self.share * self.cases + 1) / (self.cases + 2), self.cases).variance


class _Contrast:
    def __init__(self, ledger: Ledger, version: int, windows: list[Flags]) -> None:
        self._version, self._windows = version, windows
        self._own, self._usual = ledger.version == version, ledger.version == 0
        self._weights = ledger.concurrent_weights([0, version])

    def difference(self, watched: Watched, was: Difference | None) -> Difference | None:
        accepted = was.accepted if was else None
        if accepted is None and (watched.happened & self._own).sum() < _FEWEST_FLAGGED:
            return None
        least = _LEAST_SHIFT if watched.kind in ("ending", "variable") else _LEAST_HARM
        pairs = [self._concurrent(watched, window) for window in self._windows]
        own, usual = max(pairs, key=lambda pair: shares_differ(*pair[0], *pair[1]))
        excess, needed = own.share - usual.share, _NO_LONGER_CLEAR if was and was.clear else _CLEAR
        clear = excess >= least and shares_differ(*own, *usual) >= needed
        if accepted is not None:
            surely = excess - _CLEAR * math.sqrt(own.variance + usual.variance)
            accepted = accepted if surely < accepted + _WORSE_THAN_ACCEPTED else None
        elif not clear:
            if (sign := self._sign(watched, pairs, least)) is None:
                return None
            own, usual = sign
        kind, subject, seconds = watched.kind, watched.subject, watched.seconds
        return Difference(
            self._version, kind, subject, own.share, usual.share, clear, seconds, accepted
        )

    def _concurrent(self, watched: Watched, window: Flags) -> tuple[_Share, _Share]:
        weights = self._weights * (window & watched.known & watched.settled)
        return (
            _Share.of(watched.happened, weights * self._own),
            _Share.of(watched.happened, weights * self._usual),
        )

    def _sign(
        self, watched: Watched, pairs: list[tuple[_Share, _Share]], least: float
    ) -> tuple[_Share, _Share] | None:
        """An excess over all of the incumbent's cases, which concurrent ones do not rule out."""
        usual = _Share.of(watched.happened, self._usual & watched.known)
        for window, (beside, rival) in zip(self._windows, pairs, strict=True):
            own = _Share.of(watched.happened, self._own & watched.known & window)
            excess = own.share - usual.share
            doubt = math.sqrt(beside.cautious_variance + rival.cautious_variance)
            if (
                usual.cases
                and own.share * own.cases >= _FEWEST_FLAGGED
                and excess >= max(least, _SIGN * math.sqrt(own.variance + usual.variance))
                and beside.share - rival.share + _SIGN * doubt > excess
            ):
                return own, usual
        return None
