"""The one lease: how a worker takes a row of work, and what happens when it fails or vanishes."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec import Struct

from engine_ext.core.clock import Clock, to_micros
from engine_ext.core.errors import InvalidInput
from engine_ext.db import Database

Key = tuple[int, ...]
FREE = "due <= ? AND leased_until <= ?"  # both take the present time

AT_ONCE = 4  # calls of one handler on one node, so that a slow one leaves threads for the others


def new_nonce() -> int:
    """Makes an idempotency key unique for ever: ids are given out again after a restore."""
    return secrets.randbits(52) + 1


def idempotency_key(name: str, nonce: int) -> str:
    """Work from before nonces has none, and keeps the key that it may have used already."""
    return f"{name}-{nonce:x}" if nonce else name


class Retries(Struct, frozen=True, forbid_unknown_fields=True):
    """How often failed work is tried again. Each wait is twice the one before."""

    times: int = 3
    first_wait: timedelta = timedelta(seconds=10)

    def __post_init__(self) -> None:
        if self.times < 0 or not timedelta(0) <= self.first_wait <= timedelta(days=30):
            raise InvalidInput(
                "Retries need times of 0 or more, and a first wait of up to 30 days."
            )

    def next_try(self, failures: int, now: datetime) -> datetime | None:
        if failures > self.times:
            return None
        return now + self.first_wait * (1 << min(failures - 1, 12))


@dataclass
class Leases:
    """Over a table with the columns `due`, `leased_until`, `failures` and `fence`.

    The fence rises when an expired lease is taken from its holder, who can then change nothing.
    Call each method within a transaction.
    """

    _db: Database
    _clock: Clock
    _table: str
    _by_key: str  # the condition that finds one row
    _give_up: Callable[[Key, str], object]  # takes the cause of the last failure

    def take(self, key: Key, length: timedelta, retries: Retries) -> bool:
        """For a locked row that is `FREE`. A lease that has run out counts as a failed try."""
        until = to_micros(self._clock.now() + length)
        if self._update("leased_until = ?", "leased_until = 0", until, *key) is not None:
            return True
        changes = "leased_until = ?, failures = failures + 1, fence = fence + 1"
        if (self._update(changes, "1 = 1", until, *key) or 0) <= retries.times:
            return True
        self._update("leased_until = 0, due = NULL", "1 = 1", *key)
        self._give_up(key, "Its lease ran out without an answer.")
        return False

    def renew(self, key: Key, fence: int, length: timedelta) -> bool:
        until = to_micros(self._clock.now() + length)
        return self._update("leased_until = ?", "fence = ?", until, *key, fence) is not None

    def release(self, key: Key, fence: int) -> bool:
        return self._update("leased_until = 0", "fence = ?", *key, fence) is not None

    def fail(self, key: Key, fence: int, retries: Retries, cause: str) -> int | None:
        """The work is due again after a wait, or is given up. Returns its failures so far."""
        changes = "leased_until = 0, failures = failures + 1"
        if failures := self._update(changes, "fence = ? AND due IS NOT NULL", *key, fence):
            next_try = retries.next_try(failures, self._clock.now())
            self._update("due = ?", "1 = 1", to_micros(next_try), *key)
            if next_try is None:
                self._give_up(key, cause)
        return failures

    def revive(self, key: Key) -> None:
        """Makes work that was given up due again."""
        self._update("due = ?, failures = 0", "due IS NULL", to_micros(self._clock.now()), *key)

    def _update(self, changes: str, condition: str, *params: int | None) -> int | None:
        failures: int | None = self._db.value(
            f"""UPDATE {self._table} SET {changes}
                WHERE {self._by_key} AND {condition} RETURNING failures""",
            params,
        )
        return failures
