"""What imported, posted and attached cases share: when they end, and how they then go on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

from msgspec import Struct

from engine_ext.core import values
from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.durations import parse_duration
from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event
from engine_ext.core.stored import Format
from engine_ext.core.text import check_name
from engine_ext.db import Database
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.event_log import PUBLISHED, EventLog, to_row
from engine_ext.runtime.processes import Processes, ProcessSettings
from engine_ext.work.audit import Audit
from engine_ext.work.jobs import BATCH, Job, Jobs

_IDLE_JOB = "close_idle_cases"
_LONGEST_IDLE_LIMIT = timedelta(days=36_500)
# Without an idle limit, attached workflows are spared the cost of noting this at each step.
_LAST_HEARD_OF_ATTACHED = """
    UPDATE external_cases
    SET heard_at = (SELECT MAX(at) FROM events WHERE events.case_id = external_cases.case_id)
    WHERE process = ? AND case_id IN (SELECT case_id FROM attached_cases)"""


class Ending(Struct, frozen=True):
    """What ends another system's case."""

    activities: tuple[str, ...] = ()
    idle_limit: timedelta | None = None


_SETTING = Format("case_ending", Ending)


def is_watched_for_silence(settings: ProcessSettings) -> bool:
    ending = settings.get(_SETTING)
    return ending is not None and ending.idle_limit is not None


def reopening(case_id: int, ended: datetime, last_activity: str | None) -> Event:
    return Event(str(case_id), "Reopened", ended, "reopen", data={"after": last_activity})


@dataclass
class ExternalCases:
    _db: Database
    _clock: Clock
    _processes: Processes
    _log: EventLog
    _store: CaseStore
    _jobs: Jobs
    _audit: Audit

    def __post_init__(self) -> None:
        self._jobs.register(_IDLE_JOB, self._close_idle)

    def ending(self, process: str) -> Ending:
        return self._processes.setting(process, _SETTING) or Ending()

    def set_ending(
        self,
        process: str,
        activities: Iterable[str] = (),
        *,
        idle_limit: timedelta | str | None = None,
        by: str | None = None,
    ) -> Ending:
        """A case ends with one of the activities, or when nothing has come for `idle_limit`."""
        names = (activities,) if isinstance(activities, str) else tuple(activities)
        for name in names:
            check_name("An activity", name)
        limit = parse_duration(idle_limit) if isinstance(idle_limit, str) else idle_limit
        if limit is not None and not timedelta(seconds=1) <= limit <= _LONGEST_IDLE_LIMIT:
            raise InvalidInput("The idle limit must be from one second to a hundred years.")
        ending = Ending(names, limit)
        with self._db.transaction():
            self._processes.ensure(process)
            if not is_watched_for_silence(self._processes.settings(process)):
                self._db.execute(_LAST_HEARD_OF_ATTACHED, (process,))
            self._jobs.schedule(_IDLE_JOB, key=f"{_IDLE_JOB}:{process}", process=process)
            self._processes.put(process, _SETTING, ending)
            self._audit.record("case ending set", by=by, process=process, ending=ending)
        return ending

    def lock(self, process: str) -> None:
        """For whoever changes several cases at once, so that two such cannot deadlock."""
        self._db.lock(f"external_cases:{process}")

    def heard_of(self, process: str, case_ids: Sequence[int]) -> None:
        """Silence counts from now, not from the event's time, so a backlog closes nothing."""
        now = to_micros(self._clock.now())
        self._db.execute_many(
            """INSERT INTO external_cases (case_id, process, heard_at) VALUES (?, ?, ?)
               ON CONFLICT (case_id) DO UPDATE SET heard_at = excluded.heard_at""",
            [(case_id, process, now) for case_id in case_ids],
        )

    def is_open(self, case_id: int) -> bool:
        """False from the moment at which its end is known, even within the step that ends it."""
        return bool(self._db.row("SELECT 1 FROM external_cases WHERE case_id = ?", (case_id,)))

    def forget(self, *case_ids: int) -> None:
        sql = "DELETE FROM external_cases WHERE case_id = ?"
        self._db.execute_many(sql, [(case_id,) for case_id in case_ids])

    def last_activity(self, case_id: int) -> tuple[str, datetime] | None:
        found = self._db.row(
            f"""SELECT activity, at FROM events WHERE case_id = ? AND kind IN ('task', 'rule')
                AND {PUBLISHED} ORDER BY at DESC, id DESC LIMIT 1""",
            (case_id,),
        )
        return (found[0], from_micros(found[1])) if found else None

    def reopen(self, case_id: int, process: str, version: str | None, ended: datetime) -> None:
        """Takes back a case's end. The event tells followers that have seen it where it stood."""
        self._db.execute(
            f"DELETE FROM events WHERE case_id = ? AND kind IN ('end', 'cancel') AND {PUBLISHED}",
            (case_id,),
        )
        self._db.execute(
            "UPDATE cases SET status = 'running', ended_at = NULL WHERE id = ?", (case_id,)
        )
        last = self.last_activity(case_id)
        event = reopening(case_id, ended, last[0] if last else None)
        event.process, event.version = process, version
        self._log.append([to_row(event)])

    def move_start(self, case_id: int, to: datetime) -> None:
        params = (to_micros(to), case_id)
        self._db.execute("UPDATE cases SET started_at = ? WHERE id = ?", params)
        self._db.execute("UPDATE events SET at = ? WHERE case_id = ? AND kind = 'start'", params)

    def restate_start(self, case_id: int, variables: Mapping[str, Any]) -> None:
        sql = "UPDATE events SET data = ? WHERE case_id = ? AND kind = 'start'"
        self._db.execute(sql, (values.dumps(variables), case_id))

    def _close_idle(self, job: Job) -> datetime | None:
        process, now = str(job.process), self._clock.now()
        ending = self.ending(process)
        if ending.idle_limit is None:
            return None
        self.lock(process)
        silent_since = to_micros(now - ending.idle_limit)
        idle = "SELECT case_id FROM external_cases WHERE process = ? AND heard_at <= ?"
        for case_id in self._db.column(f"{idle} LIMIT {10 * BATCH}", (process, silent_since)):
            with self._store.step(case_id) as step:
                # An event may have come while this waited for the case.
                if not self._db.row(f"{idle} AND case_id = ?", (process, silent_since, case_id)):
                    continue
                self.forget(case_id)
                if step.row.ended_at is None:
                    last = self.last_activity(case_id)
                    # A case that never reached its end must not count as a quick one.
                    status: Literal["completed", "cancelled"]
                    status = "cancelled" if ending.activities or not last else "completed"
                    step.close(status, last[1] if last else from_micros(step.row.started_at))
        oldest = "SELECT MIN(heard_at) FROM external_cases WHERE process = ?"
        heard_at: int | None = self._db.value(oldest, (process,))
        return (from_micros(heard_at) or now) + ending.idle_limit
