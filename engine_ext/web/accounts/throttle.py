"""Slows down password guessing, on all nodes together."""

import math
from dataclasses import dataclass
from datetime import timedelta

from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.errors import EngineError
from engine_ext.core.text import counted
from engine_ext.core.users import fold
from engine_ext.db import Database
from engine_ext.db.queries import where
from engine_ext.web.accounts.digests import digest

WINDOW = timedelta(minutes=15)
# The tightest limit takes the address too, so that one stranger cannot lock a user out.
LIMITS = {("name", "address"): 5, ("name",): 50, ("address",): 100}


class Throttled(EngineError):
    def __init__(self, wait: timedelta) -> None:
        self.seconds = math.ceil(wait.total_seconds())
        minutes = counted(math.ceil(self.seconds / 60), "minute")
        super().__init__(f"Too many failed logins. Try again in {minutes}.")


@dataclass
class Throttle:
    _db: Database
    _clock: Clock

    def attempt(self, name: str, address: str) -> None:
        """Counts a try before its password is checked, so that guesses sent at once all count."""
        now, who = self._clock.now(), _who(name, address)
        self._check(who)  # a flood of refused tries takes no write lock
        with self._db.transaction():
            self._db.lock("login_attempts")
            self._check(who)
            self._db.execute("DELETE FROM login_attempts WHERE at <= ?", (to_micros(now - WINDOW),))
            self._db.insert("login_attempts", {**who, "at": to_micros(now)})

    def forgive(self, name: str, address: str | None = None) -> None:
        """Forgets the tries for a name, by default from every address."""
        conditions, params = where({"name = ?": _who(name, "")["name"], "address = ?": address})
        self._db.execute(f"DELETE FROM login_attempts WHERE {conditions}", params)

    def _check(self, who: dict[str, str]) -> None:
        since = self._clock.now() - WINDOW
        for columns, limit in LIMITS.items():
            same = " AND ".join(f"{column} = ?" for column in columns)
            oldest = self._db.value(
                f"""SELECT at FROM login_attempts WHERE {same} AND at > ?
                    ORDER BY at DESC LIMIT 1 OFFSET {limit - 1}""",
                [*(who[column] for column in columns), to_micros(since)],
            )
            if oldest is not None:
                raise Throttled(from_micros(int(oldest)) - since)


def _who(name: str, address: str) -> dict[str, str]:
    return {"name": digest(fold(name)), "address": address}
