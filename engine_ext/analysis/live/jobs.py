"""Answers questions in the worker, and takes the answers back when their cases are erased."""

import logging
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from engine_ext.analysis.live.questions import Answer, Inquiry, Question, answers
from engine_ext.analysis.live.reading import HistoryReader
from engine_ext.analysis.live.store import Analysis, AnalysisStore, Coverage, as_stored
from engine_ext.analysis.progress import Progress, between
from engine_ext.core.clock import Clock
from engine_ext.core.errors import Conflict, EngineError, NotFound, Unavailable
from engine_ext.db import Database
from engine_ext.history.erasure import Erasure
from engine_ext.history.log import History
from engine_ext.runtime.processes import Processes
from engine_ext.work.audit import Audit
from engine_ext.work.incidents import describe
from engine_ext.work.jobs import Job, Jobs
from engine_ext.work.subprocesses import run_in_subprocess

logger = logging.getLogger(__name__)

MAX_WAITING = 5  # of one process
MAX_ATTEMPTS = 3
SMALL = 500  # tasks; answering about so few is as quick as starting a process for it
_JOB = "analyse"
_LEASE = timedelta(minutes=3)  # renewed with every report of progress
_REPORT_SECONDS = 1.0
_READING = 0.2  # of the progress
_SHELF_LIFE = timedelta(days=7)


class _Interrupted(Exception):
    """The node is closing, or the analysis was cancelled, put back or taken over."""


@dataclass
class AnalysisJobs:
    _db: Database
    _clock: Clock
    _processes: Processes
    _log: History
    _erasure: Erasure
    _jobs: Jobs
    _audit: Audit
    _reader: HistoryReader
    _stopping: threading.Event

    def __post_init__(self) -> None:
        self._store = AnalysisStore(self._db, self._clock)
        self._jobs.register(_JOB, self._run, lease=_LEASE)
        self._erasure.after_erasing(self._take_back)

    def request(self, process: str, question: Question, by: str | None) -> Analysis:
        question = as_stored(question)
        self._reader.check(process, question)
        with self._db.transaction():
            self._processes.lock(process)
            waiting = [each for each in self._store.all(process) if each.ended_at is None]
            if same := next((each for each in waiting if each.question == question), None):
                return same
            if len(waiting) >= MAX_WAITING:
                raise Conflict(
                    f"{process!r} has {MAX_WAITING} analyses under way. Wait, or cancel one."
                )
            number = self._store.add(process, question, by)
            self._jobs.schedule(_JOB, {"analysis": number}, process=process)
            self._audit.record("analyse", by=by, process=process, analysis=number)
            return self._store.get(process, number)

    def cancel(self, process: str, number: int, by: str | None) -> Analysis:
        with self._db.transaction():
            if not self._store.end(self._store.get(process, number).id, "cancelled"):
                raise Conflict(f"Analysis {number} has ended already.")
            self._audit.record("cancel analysis", by=by, process=process, analysis=number)
            return self._store.get(process, number)

    def get(self, process: str, number: int) -> Analysis:
        self._processes.get(process)
        return self._store.get(process, number)

    def all(self, process: str) -> list[Analysis]:
        self._processes.get(process)
        return self._store.all(process)

    def _run(self, job: Job) -> datetime | None:
        """Returns the present time if the analysis has to begin again."""
        try:
            analysis = self._store.get(str(job.process), job.payload["analysis"])
        except NotFound:
            return None
        if analysis.ended_at:
            return None
        try:
            self._answer(job, analysis)
        except _Interrupted:
            self._fenced(job, lambda: self._store.put_back([analysis.id]))
            return self._clock.now()
        return None

    def _answer(self, job: Job, analysis: Analysis) -> None:
        process, number = analysis.process, analysis.id
        since, last = self._kept_since(process), self._log.id_before_latest(process, 0)
        coverage = Coverage(last, since, self._log.count_cases(process, last, since))
        self._write(job, lambda: self._store.begin(number, coverage))
        ticker = _Ticker(self._stopping, partial(self._advance, job))
        try:
            if job.failures >= MAX_ATTEMPTS:
                raise EngineError(f"Its node went silent {MAX_ATTEMPTS} times. Is memory short?")
            inquiry, case_ids = self._reader.inquire(process, analysis.question, since)
            covered = [case_id for case_id in case_ids if case_id <= last]
            with closing(self._answers(inquiry, covered, ticker.tick)) as found:
                for answer in found:
                    self._advance(job, ticker.progress, answer)
        except (_Interrupted, Unavailable):
            raise
        except Exception as error:
            if not isinstance(error, EngineError):
                logger.exception("Analysis %s failed", number)
            self._end(job, ticker.progress, describe(error))
        else:
            self._end(job, 1, None)

    def _answers(
        self, inquiry: Inquiry, case_ids: list[int], tick: Progress
    ) -> Generator[Answer, None, None]:
        traces = self._reader.traces(case_ids, between(tick, 0, _READING))
        if inquiry.size <= SMALL:
            yield from answers(inquiry, list(traces), between(tick, _READING, 1))
        else:  # the child reports no progress while it is being sent the cases
            yield from run_in_subprocess(
                answers,
                inquiry,
                traces,
                lambda share: tick(share and _READING + share * (1 - _READING)),
            )

    def _advance(self, job: Job, progress: float, answer: Answer | None = None) -> None:
        self._write(job, lambda: self._store.advance(job.payload["analysis"], progress, answer))

    def _end(self, job: Job, progress: float, failure: str | None) -> None:
        with self._db.transaction():
            self._advance(job, progress)
            self._store.end(job.payload["analysis"], "failed" if failure else "done", failure)

    def _write(self, job: Job, write: Callable[[], bool]) -> None:
        if not self._fenced(job, write):
            raise _Interrupted

    def _fenced(self, job: Job, write: Callable[[], bool | None]) -> bool:
        """A node whose job was taken over writes nothing."""
        with self._db.transaction():
            return bool(self._jobs.renew(job) and write())

    def _kept_since(self, process: str) -> datetime | None:
        """Leaves out the cases that retention erases next, or the answer would go with them."""
        period = self._erasure.retention(process)
        return self._clock.now() - period + min(_SHELF_LIFE, period / 10) if period else None

    def _take_back(self, process: str, requested: bool) -> None:
        """Answers name people and values. After a request, even a filter may name the person."""
        stale = [
            number
            for number, covered in self._store.coverages(process).items()
            if requested or self._has_lost_cases(process, covered)
        ]
        if stale:
            with self._db.transaction():
                self._store.put_back(stale)
                self._store.delete_ended(stale)

    def _has_lost_cases(self, process: str, covered: Coverage) -> bool:
        return (
            self._log.count_cases(process, covered.last_case, covered.ended_since) < covered.cases
        )


class _Ticker:
    def __init__(self, stopping: threading.Event, report: Callable[[float], None]) -> None:
        self._stopping, self._report = stopping, report
        self._reported = time.monotonic()
        self.progress = 0.0

    def tick(self, progress: float) -> None:
        self.progress = max(self.progress, progress)
        if self._stopping.is_set():
            raise _Interrupted
        if time.monotonic() - self._reported >= _REPORT_SECONDS:
            self._reported = time.monotonic()
            with suppress(Unavailable):  # a short outage must not cost the whole run
                self._report(self.progress)
