"""Runs cases durably. It knows no feature: they join in through hooks, jobs and settings."""

from collections.abc import Callable

from engine_ext.core.clock import Clock
from engine_ext.db import Database
from engine_ext.runtime.audit import Audit
from engine_ext.runtime.cases import Cases
from engine_ext.runtime.erasure import Erasure
from engine_ext.runtime.event_log import EventLog
from engine_ext.runtime.followers import Followers
from engine_ext.runtime.hooks import Hooks
from engine_ext.runtime.incidents import Incidents
from engine_ext.runtime.jobs import Jobs
from engine_ext.runtime.messages import Messages
from engine_ext.runtime.migration import Migration
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.services import Services
from engine_ext.runtime.steps import Steps
from engine_ext.runtime.tasks import Tasks
from engine_ext.runtime.timers import Timers
from engine_ext.runtime.triggers import Triggers
from engine_ext.runtime.versions import Versions

# Work can make more work without end, such as a loop of service tasks.
MAX_ROUNDS = 100


class Runtime:
    def __init__(self, db: Database, clock: Clock, trust_scripts: bool = False) -> None:
        self.db = db
        self.clock = clock
        self.hooks = Hooks()
        self.log = EventLog(db)
        self.audit = Audit(db, clock)
        self.processes = Processes(db)
        self.versions = Versions(db, clock, self.processes, self.audit, trust_scripts)
        self.incidents = Incidents(db, clock, self.audit)
        self.jobs = Jobs(db, clock, self.incidents)
        self.followers = Followers(db, self.log, self.hooks, self.incidents)
        self.steps = Steps(self)
        self.cases = Cases(self)
        self.tasks = Tasks(self)
        self.services = Services(self)
        self.messages = Messages(self)
        self.timers = Timers(self)
        self.triggers = Triggers(self)
        self.migration = Migration(self)
        self.erasure = Erasure(self)

    def run_due(self, stop: Callable[[], bool] = lambda: False) -> int:
        """Does what is due, and what that makes due. Returns how many things it did."""
        total = 0
        for round_number in range(MAX_ROUNDS):
            parts = (self.timers, self.messages, self.services, self.jobs)
            done = sum(part.run_due(stop) for part in parts if not stop())
            if stop() or (round_number and not done):
                return total + done
            done += self.followers.run_due()
            if not done:
                break
            total += done
        return total
