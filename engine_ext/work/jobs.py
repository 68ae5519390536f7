"""Work that is due later, or that must happen outside a step."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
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
from engine_ext.work.calls import call
from engine_ext.work.incidents import Incidents, describe
from engine_ext.work.leases import AT_ONCE, FREE, Key, Leases, Retries, idempotency_key, new_nonce
from engine_ext.work.watchdog import GRACE, Watchdog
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
    nonce: int

    @property
    def idempotency_key(self) -> str:
        """The same on every try."""
        return idempotency_key(f"job-{self.id}-{self.revision}", self.nonce)


JobHandler = Callable[[Job], datetime | Awaitable[datetime | None] | None]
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
    _watchdog: Watchdog

    def __post_init__(self) -> None:
        self._kinds: dict[str, _Registration] = {}
        self._leases = Leases(self._db, self._clock, "jobs", "id = ?", self._give_up)
        self._incidents.on_retry("job", lambda each, *_: self._leases.revive((int(each.subject),)))
        self._watchdog.watch(self._overdue)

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
            """INSERT INTO jobs (kind, key, process, case_id, payload, due, nonce)
               VALUES (?, ?, ?, ?, ?, ?, ?)
               ON CONFLICT (key) DO UPDATE SET payload = excluded.payload, due = excluded.due,
                   failures = 0, revision = jobs.revision + 1, nonce = excluded.nonce""",
            (kind, key, process, case_id, values.dumps(payload or {}), when, new_nonce()),
        )

    def cancel(self, key: str) -> None:
        self._db.execute("DELETE FROM jobs WHERE key = ?", (key,))

    def is_pending(self, key: str) -> bool:
        return self._db.row("SELECT 1 FROM jobs WHERE key = ?", (key,)) is not None

    def pending(self, kind: str) -> list[Job]:
        return [
            self._get(n) for n in self._db.column("SELECT id FROM jobs WHERE kind = ?", (kind,))
        ]

    def renew(self, job: Job) -> bool:
        """For a handler that outlasts its lease. False once another node has taken the job over."""
        lease = self._kinds[job.kind].lease or timedelta(0)
        self._watchdog.extend(_name(job.kind), job.id, lease)
        return self._leases.renew((job.id,), job.fence, lease)

    def run_due(self, stop: Stop) -> int:
        """Runs a batch of the jobs that need no lease."""
        return self._run_batch(
            [kind for kind, of in self._kinds.copy().items() if not of.lease], stop
        )

    def run_leased(self, stop: Stop) -> int:
        kinds = [kind for kind, of in self._kinds.copy().items() if of.lease]
        return self._run_batch([kind for kind in kinds if self._has_room(kind)], stop)

    def run_for(self, case_id: int) -> None:
        """Runs those of a case's due jobs that need no lease, such as its last throw."""
        now = to_micros(self._clock.now())
        sql = f"SELECT id, kind FROM jobs WHERE case_id = ? AND {FREE} ORDER BY id"
        for number, kind in self._db.rows(sql, (case_id, now, now)):
            if (registration := self._kinds.get(kind)) and not registration.lease:
                self._run(number, registration)

    def busy_cases(self, case_ids: Sequence[int]) -> set[int]:
        """Those with a job that is running or due, unless it is so late that an incident tells."""
        now = self._clock.now()
        sql = f"""SELECT case_id FROM jobs WHERE case_id IN ({placeholders(case_ids)})
                  AND (due BETWEEN ? AND ? OR leased_until > ? OR (failures > 0 AND due > ?))"""
        times = [to_micros(now - GRACE), *[to_micros(now)] * 3]
        return set(self._db.column(sql, [*case_ids, *times]))

    def _run_batch(self, kinds: list[str], stop: Stop) -> int:
        now = to_micros(self._clock.now())
        sql = f"""SELECT id, kind FROM jobs WHERE {FREE} AND kind IN ({placeholders(kinds)})
                  ORDER BY due, id LIMIT {BATCH}"""
        return sum(
            self._run(number, self._kinds[kind])
            for number, kind in (self._db.rows(sql, [now, now, *kinds]) if kinds else ())
            if self._has_room(kind, number) and not stop()
        )

    def _has_room(self, kind: str, number: int | None = None) -> bool:
        in_hand = self._watchdog.in_hand(_name(kind))
        return len(in_hand) < AT_ONCE and number not in in_hand

    def _overdue(self, before: int) -> list[tuple[str, int]]:
        sql = f"SELECT kind, MIN(due) FROM jobs WHERE {FREE} GROUP BY kind"
        return [(_name(kind), due) for kind, due in self._db.rows(sql, (before, before))]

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
            with (
                self._watchdog.running(_name(job.kind), job.id, registration.lease or GRACE),
                nullcontext() if registration.lease else self._db.transaction(),
            ):
                again = call(registration.handler, job)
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
                self._db.execute(
                    """UPDATE jobs SET due = ?, nonce = ?, failures = 0, revision = revision + 1
                       WHERE id = ?""",
                    (to_micros(again), new_nonce(), job.id),
                )
            else:
                self._db.execute("DELETE FROM jobs WHERE id = ?", (job.id,))

    def _release(self, job: Job) -> bool:
        """False if the job was taken over, cancelled or scheduled anew while it ran."""
        held = self._leases.release((job.id,), job.fence)
        return held and self._get(job.id).revision == job.revision

    def _give_up(self, key: Key, cause: str) -> None:
        job = self._get(*key)
        message = f"{_name(job.kind)} failed"
        self._incidents.open("job", str(job.id), message, job.process, job.case_id, cause=cause)


def _name(kind: str) -> str:
    return f"The job {kind!r}"
