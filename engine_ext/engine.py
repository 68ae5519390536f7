"""The engine: opens the database and plugs the features into the runtime."""

import os
from datetime import timedelta
from typing import Self

from engine_ext.adaptation.service import Adaptations
from engine_ext.core.clock import Clock, SystemClock
from engine_ext.db import Durability, open_database
from engine_ext.mining.service import Mining
from engine_ext.ppis.service import Ppis
from engine_ext.prediction.live.service import Models
from engine_ext.routing.service import Experiments
from engine_ext.runtime import Runtime
from engine_ext.runtime.exports import Exports
from engine_ext.runtime.imports import Imports
from engine_ext.runtime.outside_cases import OutsideCases
from engine_ext.runtime.posting import Posting
from engine_ext.runtime.worker import Worker


class Engine:
    """Safe to share between threads. Several processes may open the same database.

    `database` is a SQLite file, ":memory:" or a postgresql:// URL. A call that has returned
    survives a crash, and at `durability="full"` a power cut too. With `trust_scripts`, diagrams
    may run any Python.
    """

    def __init__(
        self,
        database: str | os.PathLike[str],
        *,
        clock: Clock | None = None,
        durability: Durability = "full",
        trust_scripts: bool = False,
    ) -> None:
        self.clock = clock or SystemClock()
        runtime = Runtime(open_database(database, durability), self.clock, trust_scripts)
        self.runtime = runtime

        self.processes = runtime.processes
        self.versions = runtime.versions
        self.cases = runtime.cases
        self.tasks = runtime.tasks
        self.services = runtime.services
        self.messages = runtime.messages
        self.incidents = runtime.incidents
        self.jobs = runtime.jobs
        self.hooks = runtime.hooks
        self.audit = runtime.audit
        self.log = runtime.log
        self.erasure = runtime.erasure

        # The everyday calls, one name away.
        self.deploy = runtime.versions.deploy
        self.activate = runtime.versions.activate
        self.start = runtime.cases.start
        self.complete = runtime.tasks.complete
        self.instance = runtime.cases.get
        self.history = runtime.log.history
        self.migrate = runtime.migration.migrate
        self.run_due = runtime.run_due

        # Features.
        self.ppis = Ppis(runtime)
        self.experiments = Experiments(runtime, self.ppis)
        self.models = Models(runtime, self.ppis)
        self.adaptations = Adaptations(runtime, self.models)
        outside_cases = OutsideCases(runtime)
        self.imports = Imports(runtime, outside_cases)
        self.posting = Posting(runtime, outside_cases)
        self.exports = Exports(runtime)
        self.mining = Mining(runtime)

        self._worker = Worker(runtime.run_due, interrupt=self.models.close)

    def start_worker(self, every: timedelta = timedelta(seconds=1)) -> None:
        """Calls `run_due` in background threads until `close`. A second call does nothing."""
        self._worker.start(every)

    def close(self) -> None:
        self._worker.stop()
        self.runtime.db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
