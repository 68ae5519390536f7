"""Work that is due later, or that must happen outside a step."""

import logging
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from engine_ext.core import values
from engine_ext.core.clock import Clock, to_micros
from engine_ext.core.errors import Unavailable
from engine_ext.db import Database, placeholders
from engine_ext.work.incidents import Incidents, describe
from engine_ext.work.leases import FREE, Key, Leases, Retries
from engine_ext.work.worker import Stop

logger = logging.getLogger(__name__)

BATCH = 100


class Job(Struct):
    id: int
    kind: str
    process: str | None
    case_id: int | None
    payload: dict[str, Any]
    failures: int
    revision: int  # rises when it is scheduled anew
    fence: int

    @property
    def idempotency_key(self) -> str:
        """The same on every try."""
        return f"job-{self.id}-{self.revision}"


JobHandler = Callable[[Job], datetime | None]
_COLUMNS = ", ".join(Job.__struct_fields__)


class _Registration(Struct):
    handler: JobHandler
    lease: timedelta | None
    retries: Retries


@dataclass
class Jobs:
    _db: Database
    _clock: Clock
    _incidents: Incidents

    def __post_init__(self) -> None:
        self._kinds: dict[str, _Registration] = {}
        self._leases = Leases(self._db, self._clock, "jobs", "id = ?", self._give_up)
        self._incidents.on_retry("job", lambda each, *_: self._leases.revive((int(each.subject),)))

    def register(
        self,
        kind: str,
        handler: JobHandler,
        *,
        lease: timedelta | None = None,
        retries: Retries | None = None,
    ) -> None:
        """Runs this kind of job on this node. A time that the handler returns repeats the job.

        Without a lease, the handler runs in the job's transaction, so it counts exactly once.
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

    def is_pending(self, key: str) -> bool:
        return self._db.row("SELECT 1 FROM jobs WHERE key = ?", (key,)) is not None

    def is_untried(self, kind: str, case_id: int) -> bool:
        sql = """SELECT 1 FROM jobs
                 WHERE case_id = ? AND kind = ? AND failures = 0 AND leased_until = 0"""
        return self._db.row(sql, (case_id, kind)) is not None

    def renew(self, job: Job) -> bool:
        """For a handler that outlasts its lease. False once another node has taken the job over."""
        return self._leases.renew((job.id,), job.fence, self._kinds[job.kind].lease or timedelta(0))

    def run_due(self, stop: Stop) -> int:
        """Runs a batch of the due jobs whose kind this node knows."""
        now, kinds = to_micros(self._clock.now()), list(self._kinds)
        due = self._db.rows(
            f"""SELECT id, kind FROM jobs WHERE {FREE} AND kind IN ({placeholders(kinds)})
                ORDER BY due, id LIMIT {BATCH}""",
            [now, now, *kinds],
        )
        return sum(self._run(number, self._kinds[kind]) for number, kind in due if not stop())

    def _run(self, number: int, registration: _Registration) -> bool:
        now, lease = to_micros(self._clock.now()), registration.lease
        with self._db.transaction():
            free = f"SELECT 1 FROM jobs WHERE id = ? AND {FREE} FOR UPDATE SKIP LOCKED"
            if not self._db.row(free, (number, now, now)):
                return False
            if lease and not self._leases.take((number,), lease, registration.retries):
                return True
            job = self._get(number)
            if not lease:
                self._attempt(job, registration)
        if lease:
            self._attempt(job, registration)
        return True

    def _get(self, number: int) -> Job:
        [row] = self._db.rows(f"SELECT {_COLUMNS} FROM jobs WHERE id = ?", (number,))
        return replace(Job(*row), payload=values.loads(row[4]))

    def _attempt(self, job: Job, registration: _Registration) -> None:
        try:
            with nullcontext() if registration.lease else self._db.transaction():
                again = registration.handler(job)
        except Unavailable:
            raise
        except Exception as error:
            logger.exception("Job %s (%s) failed", job.id, job.kind)
            with self._db.transaction():
                if self._release(job):
                    self._leases.fail((job.id,), job.fence, registration.retries, describe(error))
            return
        with self._db.transaction():
            if not self._release(job):
                return
            if isinstance(again, datetime):
                sql = "UPDATE jobs SET due = ?, failures = 0, revision = revision + 1 WHERE id = ?"
                self._db.execute(sql, (to_micros(again), job.id))
            else:
                self._db.execute("DELETE FROM jobs WHERE id = ?", (job.id,))

    def _release(self, job: Job) -> bool:
        """False if the job was taken over, cancelled or scheduled anew while it ran."""
        held = self._leases.release((job.id,), job.fence)
        return held and self._get(job.id).revision == job.revision

    def _give_up(self, key: Key, cause: str) -> None:
        job = self._get(*key)
        message = f"The job {job.kind!r} failed: {cause}"
        self._incidents.open("job", str(job.id), message, process=job.process, case_id=job.case_id)
