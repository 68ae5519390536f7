"""The active versions' start events that begin cases by themselves."""

from dataclasses import dataclass
from datetime import datetime

from engine_ext.core.clock import Clock
from engine_ext.core.durations import Schedule
from engine_ext.core.model import Trigger
from engine_ext.db import Database
from engine_ext.runtime.cases import Cases
from engine_ext.runtime.versions import Versions
from engine_ext.spiff import Definition
from engine_ext.work.jobs import Job, Jobs

_JOB = "timer start"


@dataclass
class Triggers:
    _db: Database
    _clock: Clock
    _versions: Versions
    _cases: Cases
    _jobs: Jobs

    def __post_init__(self) -> None:
        self._versions.on_activation(self._replace)
        self._jobs.register(_JOB, self._start)

    def processes(self, kind: str, name: str) -> list[str]:
        sql = "SELECT process FROM triggers WHERE kind = ? AND name = ?"
        return sorted(self._db.column(sql, (kind, name)))

    def _replace(self, definition: Definition, by: str | None) -> None:
        """A timer that the new version shares with the old one keeps its place in its cycle."""
        process = definition.process
        old = set(self._db.rows("SELECT kind, name FROM triggers WHERE process = ?", (process,)))
        new = {(trigger.kind, trigger.name) for trigger in definition.triggers}
        for kind, name in old - new:
            self._db.execute(
                "DELETE FROM triggers WHERE kind = ? AND name = ? AND process = ?",
                (kind, name, process),
            )
            if kind == "timer":
                self._jobs.cancel(_key(process, name))
        for kind, name in new - old:
            self._db.insert("triggers", {"kind": kind, "name": name, "process": process})
            if kind == "timer":
                self._schedule(process, name, self._clock.now(), fired=0)

    def _schedule(self, process: str, timer: str, since: datetime, fired: int) -> None:
        schedule = Schedule.parse(timer)
        # Repeats that lie before the activation start nothing.
        while (due := schedule.due(since, fired)) and due < since:
            fired += 1
        if due:
            payload = {"timer": timer, "since": since, "fired": fired}
            self._jobs.schedule(_JOB, payload, due=due, key=_key(process, timer), process=process)

    def _start(self, job: Job) -> None:
        process, timer = str(job.process), job.payload["timer"]
        self._cases.start(process, trigger=Trigger("", "timer", timer))
        self._schedule(process, timer, job.payload["since"], job.payload["fired"] + 1)


def _key(process: str, timer: str) -> str:
    return f"{_JOB}:{process}:{timer}"
