"""Feeds the event log to its followers, each from a durable cursor."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from engine_ext.core.errors import Unavailable
from engine_ext.core.events import Event
from engine_ext.db import Database
from engine_ext.history.log import History
from engine_ext.runtime.hooks import Follower, Hooks
from engine_ext.work.calls import call
from engine_ext.work.incidents import Incidents, describe
from engine_ext.work.watchdog import GRACE, Watchdog
from engine_ext.work.worker import Stop

logger = logging.getLogger(__name__)

# Small enough that a batch holds SQLite's write lock for only some milliseconds.
BATCH = 1000

RetractionListener = Callable[[list[Event], int], object]


@dataclass
class Followers:
    _db: Database
    _log: History
    _hooks: Hooks
    _incidents: Incidents
    _watchdog: Watchdog

    def __post_init__(self) -> None:
        self.follow = self._hooks.follow
        self._retraction_listeners: dict[str, RetractionListener] = {}
        self._hooks.on_follow(self._enrol)

    def on_retraction(self, name: str, listener: RetractionListener) -> None:
        """For a follower that counts events, which an import may correct or an undo take back.

        `listener(events, position)` gets those that the follower has been fed, and its place in the
        log. It runs on the node that retracts them, in the transaction that then deletes them.
        """
        self._retraction_listeners[name] = listener

    def retract(self, events: list[Event]) -> None:
        """Within a transaction: takes events out of the log, as never having happened."""
        for name, listener in self._retraction_listeners.items():
            position = self.lock(name)
            if fed := [event for event in events if event.position <= position]:
                listener(fed, position)
        sql = "DELETE FROM events WHERE id = ?"
        self._db.execute_many(sql, [(event.position,) for event in events])

    def lock(self, name: str) -> int:
        """Keeps a follower where it is until the transaction ends. Returns its position."""
        sql = "SELECT position FROM cursors WHERE follower = ? FOR UPDATE"
        return int(self._db.value(sql, (name,)) or 0)

    def slowest(self) -> int:
        """The position that every follower has reached, those of other nodes included."""
        return int(self._db.value("SELECT MIN(position) FROM cursors") or 0)

    def lags(self) -> dict[str, int]:
        """How many events each has yet to see, those of other nodes included."""
        sql = "SELECT follower, (SELECT COUNT(*) FROM events WHERE id > position) FROM cursors"
        return dict(self._db.rows(sql))

    def failing(self) -> set[str]:
        return self._incidents.subjects("follower")

    def run_due(self, stop: Stop = lambda: False) -> int:
        """Brings each follower up to the log's present end. Returns the events fed."""
        end = self._log.end()
        positions = self.positions()
        return sum(
            self._feed_until(name, follower, positions[name], end, stop)
            for name, follower in list(self._hooks.followers.items())
            if positions[name] < end and not stop()
        )

    def catch_up(self, name: str) -> bool:
        """Whether this follower has now seen every event that was committed before the call."""
        end = self._log.last_position()  # an import's draft may keep `end()` short of it
        if self.positions()[name] < end:
            self.run_due()
        return self.positions()[name] >= end

    def positions(self) -> dict[str, int]:
        stored = dict(self._db.rows("SELECT follower, position FROM cursors"))
        return {name: stored.get(name, 0) for name in self._hooks.followers}

    def _enrol(self, name: str) -> None:
        """Other nodes must know of a follower before its first batch, in case they erase."""
        if not self._db.row("SELECT 1 FROM cursors WHERE follower = ?", (name,)):
            self._db.insert("cursors", {"follower": name, "position": 0})

    def _feed_until(
        self, name: str, follower: Follower, position: int, end: int, stop: Stop
    ) -> int:
        total = 0
        try:
            if (condition := self._hooks.follower_conditions[name]) and not condition():
                return self._feed(name, None, end) or 0
            for batch_end in self._log.batch_ends(position, end, BATCH):
                if stop() or (fed := self._feed(name, follower, batch_end)) is None:
                    break
                total += fed
        except Unavailable:
            raise
        except Exception as error:
            logger.exception("The follower %r failed", name)
            message = f"The follower {name!r} failed, and will try again"
            with self._db.transaction():
                self._incidents.open("follower", name, message, cause=describe(error))
        return total

    def _feed(self, name: str, follower: Follower | None, end: int) -> int | None:
        """Without a follower, only its place moves. None if another node is feeding it."""
        with self._db.transaction():
            position = self._db.value(
                "SELECT position FROM cursors WHERE follower = ? FOR UPDATE SKIP LOCKED", (name,)
            )
            if position is None:
                self._enrol(name)  # in case it was registered in a transaction that was undone
                return None
            if position >= end:
                return 0
            between = "id > ? AND id <= ? ORDER BY id"
            events = self._log.read(between, (position, end)) if follower else []
            if follower and events:
                with self._watchdog.running(f"The follower {name!r}", None, GRACE):
                    call(follower, events)
            self._db.execute("UPDATE cursors SET position = ? WHERE follower = ?", (end, name))
            self._incidents.resolve("follower", name)
            return len(events)
