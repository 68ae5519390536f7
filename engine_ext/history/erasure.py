"""`engine.erasure`: erases a case on request, cases past their retention period, or a process."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from engine_ext.core.clock import Clock, to_micros
from engine_ext.core.durations import Period
from engine_ext.core.errors import Conflict, InvalidInput, Unavailable
from engine_ext.core.stored import Format
from engine_ext.core.text import counted
from engine_ext.db import Database, placeholders
from engine_ext.history.batches import batches_of_cases
from engine_ext.history.eraser import Eraser
from engine_ext.history.followers import Followers
from engine_ext.history.import_drafts import Drafts
from engine_ext.history.log import History
from engine_ext.runtime.message_erasure import MessageErasure
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.records import check_case_id, no_such_case
from engine_ext.work.audit import Audit
from engine_ext.work.jobs import Job, Jobs
from engine_ext.work.worker import Stop

MAX_YEARS = 200
LONGEST_HOLD = timedelta(days=365)  # beyond the retention period
_PATIENCE = 30.0  # seconds, for followers that another node is feeding or an import holds back
_SWEEP_EVERY = timedelta(hours=1)
_RETENTION = Format("retention", str, version=2)

Hold = Callable[[str], datetime | None]


@dataclass
class Erasure:
    _db: Database
    _clock: Clock
    _processes: Processes
    _log: History
    _messages: MessageErasure
    _followers: Followers
    _eraser: Eraser
    _drafts: Drafts
    _jobs: Jobs
    _audit: Audit

    def __post_init__(self) -> None:
        self._holds: list[Hold] = []
        self._jobs.register("retention", self._sweep, lease=timedelta(minutes=10))
        self.before_erasing = self._eraser.before_erasing
        self.after_erasing = self._eraser.after_erasing
        self.before_removing = self._eraser.before_removing
        self.wait_for = self._eraser.wait_for

    def hold(self, hold: Hold) -> None:
        """Asks `hold(process)` before each sweep.

        Cases started since the time that it gives stay, for up to a year beyond their period.
        """
        self._holds.append(hold)

    def erase(self, case_id: int, *, by: str | None = None) -> None:
        """Deletes an ended case and all that is stored about it, for good."""
        check_case_id(case_id)
        self._process_of_ended(case_id)
        self._jobs.run_for(case_id)
        give_up = time.monotonic() + _PATIENCE
        while not self._erase_if_seen(case_id, by):
            if time.monotonic() > give_up:
                raise Unavailable(
                    f"Case {case_id} has not been measured yet, perhaps because a large import is "
                    "being written. Nothing was erased; try again."
                )
            time.sleep(0.05)
        self._db.after_commit(self._eraser.clean_up)

    def retention(self, process: str) -> timedelta | None:
        """How far back cases are kept today. That varies if the period has years or months."""
        period, now = self.retention_period(process), self._clock.now()
        return None if period is None else now - period.before(now)

    def retention_period(self, process: str) -> Period | None:
        text = self._processes.setting(process, _RETENTION)
        return None if text is None else Period.parse(text)

    def set_retention(
        self, process: str, period: timedelta | str | None, *, by: str | None = None
    ) -> None:
        """From now on, cases are erased this long after their end. None keeps them."""
        text = None if period is None else str(_period(period))
        with self._db.transaction():
            self._processes.put(process, _RETENTION, text)
            self._audit.record("set retention", by=by, process=process, period=text)
            self._jobs.schedule("retention", key=f"retention:{process}", process=process)

    def expired(self, process: str, period: timedelta | str) -> list[int]:
        """The cases that ended longer ago than `period`, and that no feature still needs."""
        condition, params = self._expiry(process, period)
        return self._db.column(f"SELECT id FROM cases WHERE {condition} ORDER BY id", params)

    def erase_expired(self, process: str, period: timedelta | str, *, by: str | None = None) -> int:
        """Erases them once, in batches that each hold the database only briefly."""
        return sum(self._erase_expired(process, period, by))

    def has_own_cases(self, process: str) -> bool:
        """Whether any case ran here or was posted, so that no file could bring it back."""
        sql = "SELECT 1 FROM cases WHERE process = ? AND origin <> 'import' LIMIT 1"
        return self._db.row(sql, (process,)) is not None

    def remove_process(self, process: str, *, by: str | None = None) -> int:
        """Deletes a process with its cases, versions, settings and all that was learned, for good.

        Returns the number of cases. It is refused while a case runs in the engine.
        """
        self._processes.get(process)
        with self._db.bulk_lock():
            self._drafts.discard_abandoned()
            with self._db.transaction():
                self._processes.lock(process)
                if running := self._db.value(
                    """SELECT COUNT(*) FROM cases WHERE process = ? AND origin = 'engine'
                       AND status IN ('running', 'suspended')""",
                    (process,),
                ):
                    raise Conflict(
                        f"{process!r} has {counted(running, 'open case')}. Cancel them first."
                    )
                self._processes.begin_removal(process)
                self._audit.record("remove process", by=by, process=process)
            removed = self._remove(process, lambda: False)
        self._db.after_commit(self._eraser.clean_up)
        return removed

    def run_due(self, stop: Stop) -> int:
        """Finishes a removal that a crash cut short, and the clean-up after erasures."""
        if self._processes.being_removed():
            with self._db.bulk_lock(wait=False) as is_abandoned:
                for process in self._processes.being_removed() if is_abandoned else ():
                    self._remove(process, stop)
        return self._eraser.run_due(stop)

    def _process_of_ended(self, case_id: int, lock: str = "") -> str:
        row = self._db.row(f"SELECT process, ended_at FROM cases WHERE id = ?{lock}", (case_id,))
        if row is None:
            raise no_such_case(case_id)
        if row[1] is None:
            raise Conflict(f"Case {case_id} is still open. Cancel it first.")
        return str(row[0])

    def _erase_if_seen(self, case_id: int, by: str | None) -> bool:
        self._catch_up()
        with self._db.transaction():
            process = self._process_of_ended(case_id, " FOR UPDATE")
            if not self._eraser.seen_by_all([case_id], patient=False):
                return False
            self._eraser.delete(process, [case_id], "request")
            self._audit.record("erase", by=by, process=process, case_id=case_id)
        return True

    def _catch_up(self) -> None:
        self._drafts.clear_away()
        self._followers.run_due()

    def _expiry(self, process: str, period: timedelta | str) -> tuple[str, list[str | int]]:
        self._processes.get(process)
        now = self._clock.now()
        needed_from = min(filter(None, (hold(process) for hold in self._holds)), default=now)
        cutoff = _period(period).before(now)
        times = map(to_micros, (cutoff, needed_from, cutoff - LONGEST_HOLD))
        condition = "process = ? AND ended_at < ? AND (started_at < ? OR ended_at < ?)"
        return condition, [process, *times]

    def _erase_expired(
        self, process: str, period: timedelta | str, by: str | None
    ) -> Iterator[int]:
        """Yields the number of cases in each batch."""
        condition, params = self._expiry(process, period)
        for number, batch in enumerate(batches_of_cases(self._db, condition, params)):
            if not number:
                self._catch_up()
            with self._db.transaction():
                self._log.lock(batch)
                # A case may have been reopened since it was listed.
                sql = f"SELECT id FROM cases WHERE id IN ({placeholders(batch)}) AND {condition}"
                if ready := self._ready(self._db.column(f"{sql} ORDER BY id", [*batch, *params])):
                    self._eraser.delete(process, ready, "retention")
                    self._audit.record("erase expired", by=by, process=process, cases=len(ready))
            yield len(ready)
        cutoff = _period(period).before(self._clock.now())
        with self._db.transaction():
            if self._messages.forget_undelivered(process, cutoff):
                self._eraser.note_cleanup(process, requested=False)
        self._db.after_commit(self._eraser.clean_up)

    def _ready(self, case_ids: Sequence[int]) -> list[int]:
        """The others are left to the next sweep."""
        if not case_ids:
            return []
        busy = self._jobs.busy_cases(case_ids)
        return [n for n in self._eraser.seen_by_all(case_ids, patient=True) if n not in busy]

    def _sweep(self, job: Job) -> datetime | None:
        process = str(job.process)
        if (period := self._processes.setting(process, _RETENTION)) is None:
            return None
        for _ in self._erase_expired(process, period, None):
            # An administrator who corrects the period saves what is left.
            if not self._jobs.renew(job) or self._processes.setting(process, _RETENTION) != period:
                break
        return self._clock.now() + _SWEEP_EVERY

    def _remove(self, process: str, stop: Stop) -> int:
        removed = 0
        while True:
            for batch in batches_of_cases(self._db, "process = ?", [process]):
                if stop():
                    return removed
                with self._db.transaction():
                    self._log.lock(batch)
                    self._eraser.delete(process, batch, "removal")
                removed += len(batch)
            self._db.settled_id("cases")  # waits for starts that were under way
            with self._db.transaction():
                if not self._db.row("SELECT 1 FROM cases WHERE process = ? LIMIT 1", (process,)):
                    self._eraser.delete_process(process)
                    return removed


def _period(given: timedelta | str) -> Period:
    period = Period.parse(given) if isinstance(given, str) else Period(span=given)
    years = period.months / 12 + period.span / timedelta(days=365)
    if not 0 < years <= MAX_YEARS:
        raise InvalidInput(f"A retention period must be more than 0 and at most {MAX_YEARS} years.")
    return period
