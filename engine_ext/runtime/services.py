"""Service tasks: done by a registered handler, or fetched by an outside worker."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from msgspec import Struct

from engine_ext.core.clock import Clock, to_micros
from engine_ext.core.errors import BusinessError, Conflict, InvalidInput, NotFound, Unavailable
from engine_ext.db import Database, placeholders
from engine_ext.db.queries import page_size
from engine_ext.runtime.records import Task, split_task_id, task_id
from engine_ext.runtime.tasks import Tasks
from engine_ext.runtime.versions import Versions
from engine_ext.work.incidents import Incidents, describe
from engine_ext.work.jobs import BATCH
from engine_ext.work.leases import FREE, Key, Leases, Retries
from engine_ext.work.worker import Stop

logger = logging.getLogger(__name__)

LEASE = timedelta(minutes=5)


class Work(Struct):
    """A service task, leased to one handler or worker."""

    task: Task
    variables: dict[str, Any]
    idempotency_key: str  # the same on every try


ServiceHandler = Callable[[Work], Mapping[str, Any] | None]  # returns the variables to write
_Handler = TypeVar("_Handler", bound=ServiceHandler)


class _Registration(Struct):
    handler: ServiceHandler
    retries: Retries
    lease: timedelta


@dataclass
class Services:
    _db: Database
    _clock: Clock
    _versions: Versions
    _tasks: Tasks
    _incidents: Incidents

    def __post_init__(self) -> None:
        self._topics: dict[str, _Registration] = {}
        by_key = "case_id = ? AND token = ?"
        self._leases = Leases(self._db, self._clock, "waits", by_key, self._give_up)
        self._incidents.on_retry(
            "service", lambda each, *_: self._leases.revive(split_task_id(each.subject)[:2])
        )

    def handler(
        self, topic: str, *, retries: Retries | None = None, lease: timedelta = LEASE
    ) -> Callable[[_Handler], _Handler]:
        """Registers a function that `run_due` calls, at least once, outside any transaction."""

        def register(handler: _Handler) -> _Handler:
            self._topics[topic] = _Registration(handler, retries or Retries(), lease)
            return handler

        return register

    def fetch(
        self, topics: Sequence[str], *, limit: int = 10, lease: timedelta = LEASE
    ) -> list[Work]:
        """Leases due tasks. Complete or fail each in time, or it is handed out again."""
        topics = [topics] if isinstance(topics, str) else list(topics)
        if not topics or not timedelta(0) < lease <= timedelta(days=30):
            raise InvalidInput("Name at least one topic, and a lease of up to 30 days.")
        return self._fetch(topics, page_size(limit), lease, Retries())

    def fail(
        self, task: str, message: str, *, retries: Retries | None = None, by: str | None = None
    ) -> None:
        """Counts a failed try. The task is due again after a wait, or an incident opens."""
        with self._tasks.open(task, by) as (step, token):
            wait, key = step.stored_waits[token], (step.row.id, token)
            if wait.kind != "service":
                raise Conflict(f"Task {task} is not a service task.")
            if failures := self._leases.fail(key, wait.fence, retries or Retries(), message):
                data = {"try": failures}
                step.add("note", "Service failed", data, participant=by, element=wait.element)

    def run_due(self, stop: Stop) -> int:
        done = 0
        for topic, registration in list(self._topics.items()):
            # One at a time, so that no lease runs while its task stands in line.
            for _ in range(BATCH):
                if stop() or not (
                    fetched := self._fetch([topic], 1, registration.lease, registration.retries)
                ):
                    break
                self._run(fetched[0], registration)
                done += 1
        return done

    def _run(self, work: Work, registration: _Registration) -> None:
        task = work.task.id
        try:
            try:
                result: Mapping[str, Any] | BusinessError | None = registration.handler(work)
            except BusinessError as error:
                result = error
            with suppress(Conflict, NotFound):  # the case has moved on, or was suspended
                if isinstance(result, BusinessError):
                    self._tasks.throw_error(task, result.code, result.variables)
                else:
                    self._tasks.complete(task, result)
        except Unavailable:
            raise
        except Exception as error:
            logger.exception("The handler of %r failed on task %s", work.task.topic, task)
            with suppress(Conflict, NotFound):
                self.fail(task, describe(error), retries=registration.retries)

    def _fetch(
        self, topics: list[str], limit: int, lease: timedelta, retries: Retries
    ) -> list[Work]:
        now = to_micros(self._clock.now())
        due = f"""SELECT case_id, token FROM waits JOIN cases ON id = case_id
                  WHERE kind = 'service' AND subject IN ({placeholders(topics)}) AND {FREE}
                    AND status = 'running' AND {self._versions.runnable} ORDER BY due LIMIT ?"""
        params = [*topics, now, now, limit]
        if not self._db.rows(due, params):  # spares idle workers the write lock
            return []
        with self._db.transaction():
            keys = self._db.rows(f"{due} FOR UPDATE OF waits SKIP LOCKED", params)
            taken = [key for key in keys if self._leases.take(key, lease, retries)]
        return [
            Work(task, case.variables | task.inputs, f"task-{task.id.partition('.')[0]}")
            for case, task in self._tasks.get_many(taken)
        ]

    def _give_up(self, key: Key, cause: str) -> None:
        [place] = self._db.rows(
            """SELECT process, case_id, element FROM waits JOIN cases ON id = case_id
               WHERE case_id = ? AND token = ?""",
            key,
        )
        self._incidents.open("service", task_id(*key), cause, *place)
