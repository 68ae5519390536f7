"""Work that is due later, or that must happen outside a step."""

import logging
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct

from engine_ext.core import values
from engine_ext.core.clock import Clock, to_micros
from engine_ext.core.errors import InvalidInput, Unavailable
from engine_ext.db import Database, placeholders
from engine_ext.runtime.incidents import Incident, Incidents, describe

logger = logging.getLogger(__name__)

BATCH = 100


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


class Job(Struct):
    id: int
    kind: str
    process: str | None
    case_id: int | None
    payload: dict[str, Any]
    failures: int
    revision: int

    @property
    def idempotency_key(self) -> str:
        """The same on every try."""
        return f"job-{self.id}-{self.revision}"


JobHandler = Callable[[Job], datetime | None]  # returns when to run again, if at all


class _Registration(Struct):
    handler: JobHandler
    lease: timedelta | None
    retries: Retries


class Jobs:
    def __init__(self, db: Database, clock: Clock, incidents: Incidents) -> None:
        self._db = db
        self._clock = clock
        self._incidents = incidents
        self._kinds: dict[str, _Registration] = {}
        incidents.retriers["job"] = self._retry

    def register(
        self,
        kind: str,
        handler: JobHandler,
        *,
        lease: timedelta | None = None,
        retries: Retries | None = None,
    ) -> None:
        """Without a lease, the handler runs in the job's transaction, so it counts exactly once.

        With one, it runs outside any transaction, at least once: for outside calls and long
        computing. Another node takes the job over when the lease has run out.
        """
        self._kinds[kind] = _Registration(handler, lease, retries or Retries())

    def schedule(
        self,
        kind: str,
        payload: Mapping[str, Any] | None = None,
        *,
        due: datetime | None = None,
        key: str | None = None,
        process: str | None = None,
        case_id: int | None = None,
    ) -> None:
        """Replaces the job that has the same key. If that one is running, it runs once more."""
        when = to_micros(due or self._clock.now())
        self._db.execute(
            """INSERT INTO jobs (kind, key, process, case_id, payload, due)
               VALUES (?, ?, ?, ?, ?, ?)
               ON CONFLICT (key) DO UPDATE SET payload = excluded.payload, due = excluded.due,
                   failures = 0, revision = jobs.revision + 1""",
            (kind, key, process, case_id, values.dumps(payload or {}), when),
        )

    def cancel(self, key: str) -> None:
        self._db.execute("DELETE FROM jobs WHERE key = ?", (key,))

    def run_due(self, stop: Callable[[], bool]) -> int:
        """Runs a batch of the due jobs whose kind this node knows."""
        now, kinds = to_micros(self._clock.now()), list(self._kinds)
        due = self._db.rows(
            f"""SELECT id, kind FROM jobs
                WHERE due <= ? AND leased_until <= ? AND kind IN ({placeholders(kinds)})
                ORDER BY due, id LIMIT {BATCH}""",
            [now, now, *kinds],
        )
        return sum(self._run(number, self._kinds[kind]) for number, kind in due if not stop())

    def _run(self, number: int, registration: _Registration) -> bool:
        with self._db.transaction():
            if not (job := self._claim(number)):
                return False
            if registration.lease is None:
                self._attempt(job, registration)
                return True
            until = to_micros(self._clock.now() + registration.lease)
            self._db.execute("UPDATE jobs SET leased_until = ? WHERE id = ?", (until, number))
        self._attempt(job, registration)
        return True

    def _claim(self, number: int) -> Job | None:
        now = to_micros(self._clock.now())
        row = self._db.row(
            """SELECT kind, process, case_id, payload, failures, revision FROM jobs
               WHERE id = ? AND due <= ? AND leased_until <= ? FOR UPDATE SKIP LOCKED""",
            (number, now, now),
        )
        if row is None:
            return None
        kind, process, case_id, payload, failures, revision = row
        return Job(number, kind, process, case_id, values.loads(payload), failures, revision)

    def _attempt(self, job: Job, registration: _Registration) -> None:
        try:
            if registration.lease is None:
                with self._db.transaction():
                    again = registration.handler(job)
            else:
                again = registration.handler(job)
        except Unavailable:
            raise
        except Exception as error:
            logger.exception("Job %s (%s) failed", job.id, job.kind)
            self._fail(job, registration.retries, error)
        else:
            self._succeed(job, again if isinstance(again, datetime) else None)

    def _succeed(self, job: Job, again: datetime | None) -> None:
        unchanged = (job.id, job.revision)
        with self._db.transaction():
            if again:
                self._db.execute(
                    """UPDATE jobs SET due = ?, failures = 0, revision = revision + 1
                       WHERE id = ? AND revision = ?""",
                    (to_micros(again), *unchanged),
                )
            elif self._db.execute("DELETE FROM jobs WHERE id = ? AND revision = ?", unchanged):
                return
            self._db.execute("UPDATE jobs SET leased_until = 0 WHERE id = ?", (job.id,))

    def _fail(self, job: Job, retries: Retries, error: Exception) -> None:
        next_try = retries.next_try(job.failures + 1, self._clock.now())
        with self._db.transaction():
            self._db.execute("UPDATE jobs SET leased_until = 0 WHERE id = ?", (job.id,))
            unchanged = self._db.execute(
                "UPDATE jobs SET due = ?, failures = ? WHERE id = ? AND revision = ?",
                (to_micros(next_try), job.failures + 1, job.id, job.revision),
            )
            if unchanged and next_try is None:
                message = f"The job {job.kind!r} failed: {describe(error)}"
                self._incidents.open(
                    "job", str(job.id), message, process=job.process, case_id=job.case_id
                )

    def _retry(self, incident: Incident, _: object, by: str | None) -> None:
        self._db.execute(
            "UPDATE jobs SET due = ?, failures = 0 WHERE id = ? AND due IS NULL",
            (to_micros(self._clock.now()), int(incident.subject)),
        )
        self._incidents.resolve("job", incident.subject, by)
