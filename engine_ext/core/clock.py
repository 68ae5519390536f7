"""Where time comes from, and how it is stored."""

from datetime import UTC, datetime, timedelta
from typing import Protocol, overload

from engine_ext.core.errors import InvalidInput

DAY = 86_400_000_000  # as stored
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class Clock(Protocol):
    def now(self) -> datetime:
        """The present moment, in UTC."""


class SystemClock:
    def now(self) -> datetime:
        return datetime.now(UTC)


class ManualClock:
    """A clock that moves only when told to, for tests and simulations."""

    def __init__(self, start: datetime) -> None:
        if start.utcoffset() is None:
            raise InvalidInput("The clock's start needs a time zone, such as tzinfo=UTC.")
        self._now = start.astimezone(UTC)

    def now(self) -> datetime:
        return self._now

    def advance(self, by: timedelta) -> None:
        if by < timedelta(0):
            raise InvalidInput("The clock cannot go back.")
        self._now += by


@overload
def to_micros(moment: datetime) -> int: ...
@overload
def to_micros(moment: None) -> None: ...
def to_micros(moment: datetime | None) -> int | None:
    """Microseconds since 1970: exact, and the same in every database."""
    return None if moment is None else (moment - EPOCH) // _MICROSECOND


@overload
def from_micros(micros: int) -> datetime: ...
@overload
def from_micros(micros: None) -> None: ...
def from_micros(micros: int | None) -> datetime | None:
    return None if micros is None else EPOCH + _MICROSECOND * micros
