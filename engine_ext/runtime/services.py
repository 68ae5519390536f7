"""Service tasks: done by a registered handler, or fetched by an outside worker."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct

from engine_ext.core.clock import to_micros
from engine_ext.core.errors import BusinessError, Conflict, InvalidInput, NotFound, Unavailable
from engine_ext.db import placeholders
from engine_ext.runtime.incidents import Incident, describe
from engine_ext.runtime.jobs import BATCH, Retries
from engine_ext.runtime.queries import page_size
from engine_ext.runtime.records import Task, split_task_id, task_id

if TYPE_CHECKING:
    from engine_ext.runtime import Runtime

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


class Services:
    def __init__(self, runtime: "Runtime") -> None:
        self._db = runtime.db
        self._clock = runtime.clock
        self._tasks = runtime.tasks
        self._incidents = runtime.incidents
        self._topics: dict[str, _Registration] = {}
        runtime.incidents.retriers["service"] = self._retry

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
        now = self._clock.now()
        due = f"""SELECT case_id, token FROM waits JOIN cases ON id = case_id
                  WHERE kind = 'service' AND subject IN ({placeholders(topics)}) AND due <= ?
                    AND status = 'running' ORDER BY due LIMIT ?"""
        params = [*topics, to_micros(now), page_size(limit)]
        if not self._db.rows(due, params):  # spares idle workers the write lock
            return []
        with self._db.transaction():
            waits = self._db.rows(f"{due} FOR UPDATE OF waits SKIP LOCKED", params)
            self._db.execute_many(
                "UPDATE waits SET due = ? WHERE case_id = ? AND token = ?",
                [(to_micros(now + lease), *wait) for wait in waits],
            )
        return [
            Work(task, case.variables | task.inputs, f"task-{task.id}")
            for case, task in self._tasks.get_many(waits)
        ]

    def fail(
        self, task: str, message: str, *, retries: Retries | None = None, by: str | None = None
    ) -> None:
        """Counts a failed try. The task is due again after a wait, or an incident opens."""
        with self._tasks.open(task, by) as (step, token):
            wait, where = step.stored_waits[token], (step.row.id, token)
            if wait.kind != "service":
                raise Conflict(f"Task {task} is not a service task.")
            if wait.due is None:  # its incident is open, and only a retry ends that
                return
            failures = 1 + self._db.value(
                "SELECT failures FROM waits WHERE case_id = ? AND token = ?", where
            )
            next_try = (retries or Retries()).next_try(failures, step.now)
            self._db.execute(
                "UPDATE waits SET failures = ?, due = ? WHERE case_id = ? AND token = ?",
                (failures, to_micros(next_try), *where),
            )
            step.add(
                "note", "Service failed", {"try": failures}, participant=by, element=wait.element
            )
            if next_try is None:
                self._incidents.open(
                    "service",
                    task_id(*where),
                    message,
                    process=step.row.process,
                    case_id=step.row.id,
                    element=wait.element,
                )

    def run_due(self, stop: Callable[[], bool]) -> int:
        done = 0
        for topic, registration in list(self._topics.items()):
            # One at a time, so that no lease runs while its task stands in line.
            for _ in range(BATCH):
                if stop() or not (
                    fetched := self.fetch([topic], limit=1, lease=registration.lease)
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

    def _retry(self, incident: Incident, _: object, by: str | None) -> None:
        self._db.execute(
            """UPDATE waits SET due = ?, failures = 0
               WHERE case_id = ? AND token = ? AND due IS NULL""",
            (to_micros(self._clock.now()), *split_task_id(incident.subject)),
        )
        self._incidents.resolve("service", incident.subject, by)
