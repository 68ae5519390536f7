"""Erases a case's data, on request or when its retention period has passed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from engine_ext.core.clock import Clock, to_micros
from engine_ext.core.durations import format_duration, parse_duration
from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.core.stored import Format
from engine_ext.db import Database, placeholders
from engine_ext.history.followers import Followers
from engine_ext.runtime.addressing import Addressee
from engine_ext.runtime.mailbox import Mailbox
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.records import check_case_id, no_such_case
from engine_ext.work.audit import Audit
from engine_ext.work.jobs import Job, Jobs

BATCH = 500
MAX_PERIOD = timedelta(days=200 * 365)
_SWEEP_EVERY = timedelta(hours=1)
_RETENTION = Format("retention", timedelta)

Hold = Callable[[str], datetime | None]


@dataclass
class Erasure:
    _db: Database
    _clock: Clock
    _processes: Processes
    _mailbox: Mailbox
    _followers: Followers
    _jobs: Jobs
    _audit: Audit

    def __post_init__(self) -> None:
        self._holds: list[Hold] = []
        self._jobs.register("retention", self._sweep, lease=timedelta(minutes=10))

    def hold(self, hold: Hold) -> None:
        """Asks `hold(process)` before each sweep. Cases started since the time it gives stay."""
        self._holds.append(hold)

    def erase(self, case_id: int, *, by: str | None = None) -> None:
        """Deletes an ended case and all that is stored about it, for good."""
        check_case_id(case_id)
        self._followers.run_due()  # so that none misses the case's end
        with self._db.transaction():
            row = self._db.row(
                "SELECT process, ended_at FROM cases WHERE id = ? FOR UPDATE", (case_id,)
            )
            if row is None:
                raise no_such_case(case_id)
            process, ended_at = row
            if ended_at is None:
                raise Conflict(f"Case {case_id} is still open. Cancel it first.")
            self._delete([case_id])
            self._audit.record("erase", by=by, process=process, case_id=case_id)
        self._db.scrub()

    def retention(self, process: str) -> timedelta | None:
        return self._processes.setting(process, _RETENTION)

    def set_retention(
        self, process: str, period: timedelta | str | None, *, by: str | None = None
    ) -> None:
        """From now on, cases are erased this long after their end. None keeps them."""
        period = None if period is None else _period(period)
        with self._db.transaction():
            self._processes.put(process, _RETENTION, period)
            words = period and format_duration(period)
            self._audit.record("set retention", by=by, process=process, period=words)
            self._jobs.schedule("retention", key=f"retention:{process}", process=process)

    def expired(self, process: str, period: timedelta | str) -> list[int]:
        """The cases that ended longer ago than `period`, and that no feature still needs."""
        self._processes.get(process)
        now = self._clock.now()
        needed_from = min(filter(None, (hold(process) for hold in self._holds)), default=now)
        return self._db.column(
            "SELECT id FROM cases WHERE process = ? AND ended_at < ? AND started_at < ?",
            (process, to_micros(now - _period(period)), to_micros(needed_from)),
        )

    def erase_expired(self, process: str, period: timedelta | str, *, by: str | None = None) -> int:
        """Erases them once, in batches that each hold the database only briefly."""
        expired = self.expired(process, period)
        if expired:
            self._followers.run_due()
            for first in range(0, len(expired), BATCH):
                batch = expired[first : first + BATCH]
                with self._db.transaction():
                    self._delete(batch)
                    self._audit.record("erase expired", by=by, process=process, cases=len(batch))
            self._db.scrub()
        return len(expired)

    def _sweep(self, job: Job) -> datetime | None:
        process = str(job.process)
        if (period := self.retention(process)) is None:
            return None
        self.erase_expired(process, period)
        return self._clock.now() + _SWEEP_EVERY

    def _delete(self, case_ids: Sequence[int]) -> None:
        among = f"IN ({placeholders(case_ids)})"
        cases = self._db.rows(f"SELECT id, key, process FROM cases WHERE id {among}", case_ids)
        if cases:
            self._mailbox.forget([Addressee(*case) for case in cases])
        self._db.execute(f"DELETE FROM cases WHERE id {among}", case_ids)
        for table in self._tables:
            self._db.execute(f"DELETE FROM {table} WHERE case_id {among}", case_ids)

    @cached_property
    def _tables(self) -> list[str]:
        names = self._db.table_names()
        return [table for table in names if "case_id" in self._db.column_names(table)]


def _period(period: timedelta | str) -> timedelta:
    period = parse_duration(period) if isinstance(period, str) else period
    if not timedelta(0) < period <= MAX_PERIOD:
        raise InvalidInput("A retention period must be more than 0 and at most 200 years.")
    return period
