"""`engine.bulk`: long work that a person asks for, watches, and reads the result of later.

A job is queued, runs under a lease on any node, and ends as done, failed or cancelled. A dry run
stops as "tried" instead, and `confirm` then carries out what it showed.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from msgspec import Struct

from engine_ext.core.clock import Clock, to_micros
from engine_ext.core.errors import Conflict, EngineError, NotFound, Unavailable
from engine_ext.core.text import check_name
from engine_ext.db import Database
from engine_ext.logs import Upload
from engine_ext.work.audit import Audit
from engine_ext.work.bulk_store import BulkJob, BulkStore
from engine_ext.work.incidents import describe
from engine_ext.work.jobs import Job, Jobs

logger = logging.getLogger(__name__)

LONGEST_WAIT = timedelta(days=1)  # for a worker or for confirmation, as its file is personal data
SHELF_LIFE = timedelta(days=30)  # of a result
MAX_ATTEMPTS = 3
_RUN, _TIDY, _DELETE = "bulk job", "clear a bulk job away", "delete a failed bulk job"
_LEASE = timedelta(minutes=5)  # renewed with every report of progress
_REPORT_SECONDS = 0.5


class _Interrupted(Exception):
    """The node is closing, or the job was cancelled or taken over."""


@dataclass
class BulkRun:
    """One attempt at a job. Its methods raise once the job is no longer this node's to do."""

    job: BulkJob
    _db: Database
    _store: BulkStore
    _renew: Callable[[], bool]
    _stopping: threading.Event
    _reported: float = field(default_factory=time.monotonic)

    def report(self, progress: float) -> None:
        """Call it often, outside any transaction."""
        if self._stopping.is_set():
            raise _Interrupted
        if time.monotonic() - self._reported >= _REPORT_SECONDS:
            self._reported = time.monotonic()
            with suppress(Unavailable):  # a short outage must not cost the whole run
                self.save(progress=progress)

    def save(self, **changes: Any) -> None:
        with self._db.transaction():
            if not (self._renew() and self._store.update(self.job.id, ["running"], **changes)):
                raise _Interrupted

    def finish(self, message: str, result: Struct) -> None:
        """In the transaction that does the last of the work, it makes both count or neither."""
        with self._db.transaction():
            self.save(progress=1, result=result, message=message)
            if self.job.dry_run:
                self.save(status="tried")
            else:
                self._store.end(self.job.id, "done", message)

    @contextmanager
    def file(self) -> Iterator[IO[bytes]]:
        """A copy without a path, which therefore goes even if the process is killed."""
        with TemporaryFile() as file:
            self._store.copy_file(self.job.id, file)
            self.save(progress=0)  # it was not cancelled meanwhile, so the copy is whole
            yield file


class _Kind(Struct):
    run: Callable[[BulkRun], object]
    confirmed: Callable[[BulkJob], Struct]


@dataclass
class BulkJobs:
    _db: Database
    _clock: Clock
    _jobs: Jobs
    _audit: Audit
    _stopping: threading.Event

    def __post_init__(self) -> None:
        self._store = BulkStore(self._db, self._clock)
        self._kinds: dict[str, _Kind] = {}
        self._jobs.register(_RUN, self._run, lease=_LEASE)
        self._jobs.register(_TIDY, self._tidy)
        self._jobs.register(_DELETE, lambda lease: self._store.delete(lease.payload["job"]))

    def register(
        self, kind: str, run: Callable[[BulkRun], object], confirmed: Callable[[BulkJob], Struct]
    ) -> None:
        """`run(attempt)` does a job, at least once, and ends with `attempt.finish`.

        `confirmed(job)` gives the request that carries out what a dry run showed, or refuses.
        """
        self._kinds[kind] = _Kind(run, confirmed)

    def request(
        self,
        kind: str,
        process: str,
        request: Struct,
        *,
        file: Path | Upload | None = None,
        dry_run: bool = False,
        by: str | None = None,
    ) -> BulkJob:
        check_name("A process id", process)
        with self._db.transaction():
            number = self._store.add(process, kind, request, dry_run, by)
            self._audit.record(f"request {kind}", by=by, process=process, job=number)
            # Also for a file whose upload a crash cuts short.
            self._schedule(_TIDY, process, number, self._clock.now() + LONGEST_WAIT)
        try:
            if file:
                self._store.put_file(process, number, file)
        except EngineError:
            self._store.delete(number)
            raise
        self._schedule(_RUN, process, number)
        return self._store.get(process, number)

    def get(self, process: str, job_id: int) -> BulkJob:
        """With its request and its result."""
        return self._store.get(process, job_id)

    def confirm(self, process: str, job_id: int, *, by: str | None = None) -> BulkJob:
        """Carries out what a dry run has shown, and nothing else."""
        with self._db.transaction():
            job = self._store.get(process, job_id, lock=True)
            if job.status != "tried":
                raise Conflict(f"Only a dry run can be confirmed, and this job is {job.status}.")
            request = self._kinds[job.kind].confirmed(job)
            anew = {
                "status": "queued",
                "dry_run": 0,
                "progress": 0,
                "result": None,
                "message": None,
            }
            asked = {"requested_at": to_micros(self._clock.now()), "requested_by": by}
            self._store.update(job.id, ["tried"], request=request, **anew, **asked)
            self._audit.record(f"confirm {job.kind}", by=by, process=process, job=job.id)
            self._schedule(_RUN, process, job.id)
            return self._store.get(process, job.id)

    def cancel(self, process: str, job_id: int, *, by: str | None = None) -> BulkJob:
        """A cancelled import adds nothing. Cases that have moved stay moved."""
        with self._db.transaction():
            job = self._store.get(process, job_id, lock=True)
            if not self._store.end(job.id, "cancelled", f"Cancelled{f' by {by}' if by else ''}."):
                raise Conflict(f"The job is {job.status} already.")
            self._audit.record(f"cancel {job.kind}", by=by, process=process, job=job.id)
            return self._store.get(process, job.id)

    def forget(self, process: str, requested: bool) -> None:
        """After an erasure. A file, or the cause of a failure, may hold what was erased.

        Retention erases every hour, so it leaves a cause for as long as a file may wait.
        """
        for job in self._store.at_rest(process):
            if requested:
                self._store.delete(job.id)
            elif job.status == "failed" and job.ended_at:
                self._schedule(_DELETE, process, job.id, job.ended_at + LONGEST_WAIT)

    def _schedule(self, kind: str, process: str, number: int, due: datetime | None = None) -> None:
        self._jobs.schedule(kind, {"job": number}, due=due, key=f"{kind}:{number}", process=process)

    def _stored(self, lease: Job) -> BulkJob | None:
        with suppress(NotFound):
            return self._store.get(str(lease.process), lease.payload["job"])
        return None

    def _run(self, lease: Job) -> datetime | None:
        """Returns the present time if another attempt is to follow."""
        job = self._stored(lease)
        if not (job and self._store.update(job.id, ["queued", "running"], status="running")):
            return None
        run = BulkRun(job, self._db, self._store, lambda: self._jobs.renew(lease), self._stopping)
        try:
            self._attempt(run, lease.failures)
        except _Interrupted:
            return self._clock.now()
        return None

    def _attempt(self, run: BulkRun, failures: int) -> None:
        try:
            if failures >= MAX_ATTEMPTS:
                raise EngineError(f"Its node went silent {MAX_ATTEMPTS} times. Is memory short?")
            self._kinds[run.job.kind].run(run)
        except (_Interrupted, Unavailable):
            raise
        except Exception as error:
            if not isinstance(error, EngineError):
                logger.exception("Bulk job %s failed", run.job.id)
            with self._db.transaction():
                run.save(status="running")
                self._store.end(run.job.id, "failed", describe(error))

    def _tidy(self, lease: Job) -> datetime | None:
        if (job := self._stored(lease)) is None:
            return None
        now = self._clock.now()
        due = job.ended_at + SHELF_LIFE if job.ended_at else job.requested_at + LONGEST_WAIT
        if now < due:
            return due
        if job.ended_at:
            self._store.delete(job.id)
            return None
        cause = "confirmed" if job.status == "tried" else "carried out"
        self._store.end(job.id, "cancelled", f"It was not {cause} within a day.")
        return now + SHELF_LIFE

    def list(
        self, process: str | None = None, *, before: int | None = None, limit: int = 50
    ) -> list[BulkJob]:
        """Newest first. For the next page, pass the last one's id as `before`."""
        return self._store.list(process, before, limit)
