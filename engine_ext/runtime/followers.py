"""Feeds the event log to its followers, each from a durable cursor."""

import logging

from engine_ext.core.errors import Unavailable
from engine_ext.db import Database
from engine_ext.runtime.event_log import EventLog
from engine_ext.runtime.hooks import Follower, Hooks
from engine_ext.runtime.incidents import Incidents, describe

logger = logging.getLogger(__name__)

# Small enough that a batch holds SQLite's write lock for only some milliseconds.
BATCH = 1000


class Followers:
    def __init__(self, db: Database, log: EventLog, hooks: Hooks, incidents: Incidents) -> None:
        self._db = db
        self._log = log
        self._hooks = hooks
        self._incidents = incidents

    def run_due(self) -> int:
        """Brings each follower up to the log's present end. Returns the events fed."""
        if not self._hooks.followers:
            return 0
        end = self._db.settled_id("events")
        positions = self.positions()
        return sum(
            self._catch_up(name, follower, end)
            for name, follower in list(self._hooks.followers.items())
            if positions[name] < end
        )

    def positions(self) -> dict[str, int]:
        stored = dict(self._db.rows("SELECT follower, position FROM cursors"))
        return {name: stored.get(name, 0) for name in self._hooks.followers}

    def _catch_up(self, name: str, follower: Follower, end: int) -> int:
        total = 0
        try:
            while fed := self._feed(name, follower, end):
                total += fed
                if fed < BATCH:
                    break
        except Unavailable:
            raise
        except Exception as error:
            logger.exception("The follower %r failed", name)
            message = f"The follower {name!r} failed, and will try again: {describe(error)}"
            with self._db.transaction():
                self._incidents.open("follower", name, message)
        return total

    def _feed(self, name: str, follower: Follower, end: int) -> int:
        with self._db.transaction():
            position = self._db.value(
                "SELECT position FROM cursors WHERE follower = ? FOR UPDATE SKIP LOCKED", (name,)
            )
            if position is None:
                if self._db.row("SELECT 1 FROM cursors WHERE follower = ?", (name,)):
                    return 0  # another node is feeding it
                if not self._db.insert("cursors", {"follower": name, "position": 0}):
                    return 0
                position = 0
            if position >= end:
                return 0
            events = self._log.between(position, end, BATCH)
            fed = len(events)
            position = events[-1].position if fed == BATCH else end
            if events:
                follower(events)
            self._db.execute("UPDATE cursors SET position = ? WHERE follower = ?", (position, name))
            self._incidents.resolve("follower", name)
            return fed
