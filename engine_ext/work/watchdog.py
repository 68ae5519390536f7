"""Notices what stalls without failing: calls that hang, work that nobody does, a wrong clock."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec import Struct

from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.durations import format_duration
from engine_ext.db import Database
from engine_ext.work.incidents import Incidents

GRACE = timedelta(minutes=15)  # after which due work counts as overdue
CLOCK_TOLERANCE = timedelta(minutes=5)

Finder = Callable[[int], Iterable[tuple[str, int]]]


class Overdue(Struct, frozen=True):
    work: str  # such as "The service 'bank'"
    since: datetime
    hung: bool = False  # a call on this node that has outlasted its lease


@dataclass
class Watchdog:
    _db: Database
    _clock: Clock
    _incidents: Incidents

    def __post_init__(self) -> None:
        self._finders: list[Finder] = []
        self._set_back: list[Callable[[], object]] = []
        self._calls: dict[tuple[int, str, Hashable], datetime] = {}  # by process, in case of a fork
        self._seen: set[Overdue] = set()
        self._hung: set[str] = set()
        self._behind_at: datetime | None = None  # when another clock was last ahead

    def watch(self, finder: Finder) -> None:
        """Asks `finder(time)` for each kind of work that was due before then, and since when."""
        self._finders.append(finder)

    def on_clock_set_back(self, listener: Callable[[], object]) -> None:
        """Calls `listener()` in a transaction when a clock is found ahead, and when that ends."""
        self._set_back.append(listener)

    @contextmanager
    def running(self, work: str, item: Hashable, limit: timedelta) -> Iterator[None]:
        """Marks a call as in hand on this node. Past the limit it counts as hung."""
        self.extend(work, item, limit)
        try:
            yield
        finally:
            self._calls.pop((os.getpid(), work, item), None)

    def extend(self, work: str, item: Hashable, limit: timedelta) -> None:
        self._calls[os.getpid(), work, item] = self._clock.now() + limit

    def in_hand(self, work: str) -> list[Hashable]:
        return [item for *own, item in list(self._calls) if own == [os.getpid(), work]]

    def overdue(self) -> list[Overdue]:
        now = self._clock.now()
        calls = [(key, until) for key, until in self._calls.copy().items() if key[0] == os.getpid()]
        hung = [Overdue(work, until, hung=True) for (_, work, _), until in calls if until < now]
        late = (each for find in self._finders for each in find(to_micros(now - GRACE)))
        return hung + [Overdue(work, from_micros(since)) for work, since in late]

    def check(self, *, patient: bool = False) -> None:
        """Opens and resolves incidents. If `patient`, not for a backlog that is shrinking."""
        self._check_clock()
        found, before, self._seen = self.overdue(), self._seen, set()
        self._seen.update(found)
        hung = {each.work for each in found if each.hung}
        for work in hung - self._hung:
            message = (
                f"{work} has not returned within its lease. Restart its node if it never does."
            )
            self._incidents.open("hung", work, message)
        for work in self._hung - hung:
            self._incidents.resolve("hung", work)
        self._hung = hung

        late = {each.work: each for each in found if not each.hung}
        reported = self._incidents.subjects("overdue")
        for work in reported - late.keys():
            self._incidents.resolve("overdue", work)
        for work in late.keys() - reported:
            if late[work] in before or not patient:
                since = f"{late[work].since:%Y-%m-%d %H:%M} UTC"
                message = f"{work} has been due since {since}. Does a node run it, and keep up?"
                self._incidents.open("overdue", work, message)

    def _check_clock(self) -> None:
        seen = from_micros(self._db.value("SELECT MAX(at) FROM clock_mark"))
        now = self._clock.now()
        is_behind = bool(seen and seen - now > CLOCK_TOLERANCE)
        was_behind = bool(self._behind_at and abs(now - self._behind_at) <= CLOCK_TOLERANCE)
        # Not while another node stays ahead: it would do the same work again after each check.
        if not was_behind and (is_behind or self._behind_at):
            with self._db.transaction():
                for listener in self._set_back:
                    listener()
        if is_behind or not was_behind:
            self._behind_at = now if is_behind else None
        if seen and abs(now - seen) <= CLOCK_TOLERANCE:
            return
        with self._db.transaction():
            self._db.execute(
                """INSERT INTO clock_mark (id, at) VALUES (1, ?)
                   ON CONFLICT (id) DO UPDATE SET at = excluded.at""",
                (to_micros(now),),
            )
            if seen and is_behind:
                self._incidents.open(
                    "clock",
                    "set back",
                    f"A node's clock stood at {seen:%Y-%m-%d %H:%M} UTC, which is "
                    f"{format_duration(seen - now)} ahead of this one's. Timers may have fired and "
                    "cases been erased too early, and what was recorded then bears a wrong time.",
                )
