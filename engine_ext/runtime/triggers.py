"""The active versions' start events that begin cases by themselves."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from engine_ext.core.clock import Clock
from engine_ext.core.durations import Schedule
from engine_ext.core.model import Trigger
from engine_ext.db import Database
from engine_ext.runtime.calendars import Calendars
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.cases import Cases
from engine_ext.runtime.step import require_runnable
from engine_ext.runtime.versions import Versions
from engine_ext.spiff import SKIPPED_ROUNDS, Definition, met_conditions
from engine_ext.work.jobs import Job, Jobs
from engine_ext.work.watchdog import Watchdog

_JOB = "timer start"


@dataclass
class Triggers:
    _db: Database
    _clock: Clock
    _versions: Versions
    _calendars: Calendars
    _cases: Cases
    _store: CaseStore
    _jobs: Jobs
    _watchdog: Watchdog

    def __post_init__(self) -> None:
        self._versions.on_activation(self._replace)
        self._jobs.register(_JOB, self._start)
        self._calendars.on_change(self._follow_zone)
        self._watchdog.on_clock_set_back(self._rewind)

    def processes(self, kind: str, name: str | None = None) -> list[str]:
        sql = "SELECT DISTINCT process FROM triggers WHERE kind = ? AND name = COALESCE(?, name)"
        return sorted(self._db.column(sql, (kind, name)))

    def met_by(self, process: str, version: str, variables: Mapping[str, Any]) -> list[Trigger]:
        """The version's conditional start events that hold for these variables."""
        definition = self._versions.definition(process, version)
        require_runnable(definition)
        now = self._calendars.get(process).local(self._clock.now())
        met = met_conditions(definition, variables, now)
        return [trigger for trigger in definition.triggers if trigger.element in met]

    def _replace(self, definition: Definition, by: str | None) -> None:
        """A timer that the new version shares with the old one keeps its place in its cycle."""
        process = definition.process
        sql = "SELECT kind, name FROM triggers WHERE process = ? AND kind <> 'spent timer'"
        old = set(self._db.rows(sql, (process,)))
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

    def _read(self, process: str, timer: str) -> Schedule:
        return Schedule.parse(timer, self._calendars.get(process).tzinfo)

    def _follow_zone(self, process: str) -> None:
        for job in self._jobs.pending(_JOB):
            if job.process == process:
                self._schedule(process, *_place(job))

    def _schedule(self, process: str, timer: str, since: datetime, fired: int) -> None:
        if due := self._read(process, timer).due(since, fired):
            payload = {"timer": timer, "since": since, "fired": fired}
            self._jobs.schedule(_JOB, payload, due=due, key=_key(process, timer), process=process)

    def _start(self, job: Job) -> None:
        """Rounds that were missed, as while no node ran, start one case together."""
        process, (timer, since, fired) = str(job.process), _place(job)
        schedule = self._read(process, timer)
        # A date starts one case, however often its version is activated.
        spent = {"kind": "spent timer", "name": timer, "process": process}
        if not (schedule.period or schedule.cron) and not self._db.insert("triggers", spent):
            return
        case = self._cases.start(process, trigger=Trigger("", "timer", timer))
        since, fired, missed = schedule.advance(since, fired, self._clock.now())
        if missed:
            with self._store.step(case.id) as step:
                step.add("note", SKIPPED_ROUNDS, missed)
        self._schedule(process, timer, since, fired)

    def _rewind(self) -> None:
        """Else a cycle would stand still until the time at which the wrong clock left it."""
        for job in self._jobs.pending(_JOB):
            timer, since, fired = _place(job)
            schedule = self._read(str(job.process), timer)
            since, fired, _ = schedule.rewind(since, fired, self._clock.now())
            self._schedule(str(job.process), timer, since, fired)


def _place(job: Job) -> tuple[str, datetime, int]:
    return job.payload["timer"], job.payload["since"], job.payload["fired"]


def _key(process: str, timer: str) -> str:
    return f"{_JOB}:{process}:{timer}"
