"""Service tasks: done by a registered handler, or fetched by an outside worker."""

import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from msgspec import Struct

from engine_ext.core.clock import Clock, to_micros
from engine_ext.core.errors import BusinessError, Conflict, InvalidInput, NotFound, Unavailable
from engine_ext.core.users import Forbidden, User
from engine_ext.db import Database, placeholders
from engine_ext.db.queries import page_size
from engine_ext.runtime.records import Task, split_task_id, task_id
from engine_ext.runtime.tasks import Tasks
from engine_ext.runtime.teams import Teams
from engine_ext.runtime.versions import Versions
from engine_ext.work.calls import call
from engine_ext.work.incidents import Incidents, describe
from engine_ext.work.jobs import BATCH
from engine_ext.work.leases import AT_ONCE, FREE, Key, Leases, Retries, idempotency_key
from engine_ext.work.watchdog import Watchdog
from engine_ext.work.worker import Stop

logger = logging.getLogger(__name__)

LEASE = timedelta(minutes=5)


class Work(Struct):
    """A service task, leased to one handler or worker."""

    task: Task
    variables: dict[str, Any]
    idempotency_key: str  # the same on every try


_Variables = Mapping[str, Any] | None
ServiceHandler = Callable[[Work], _Variables | Awaitable[_Variables]]  # returns what to write
_Handler = TypeVar("_Handler", bound=ServiceHandler)


class _Registration(Struct):
    handler: ServiceHandler
    retries: Retries | None
    lease: timedelta


@dataclass
class Services:
    _db: Database
    _clock: Clock
    _versions: Versions
    _tasks: Tasks
    _teams: Teams
    _incidents: Incidents
    _watchdog: Watchdog

    def __post_init__(self) -> None:
        self._topics: dict[str, _Registration] = {}
        # A cancelled case may still have work for its listeners.
        self._running = f"""FROM waits JOIN cases ON id = case_id
            WHERE kind = 'service' AND status <> 'suspended' AND {self._versions.runnable}"""
        by_key = "case_id = ? AND token = ?"
        self._leases = Leases(self._db, self._clock, "waits", by_key, self._give_up)
        self._watchdog.watch(self._overdue)
        self._incidents.on_retry(
            "service", lambda each, *_: self._leases.revive(split_task_id(each.subject)[:2])
        )

    def handler(
        self, topic: str, *, retries: Retries | None = None, lease: timedelta = LEASE
    ) -> Callable[[_Handler], _Handler]:
        """Registers a function that `run_due` calls, at least once, outside any transaction.

        Without `retries`, those of the diagram hold, if it gives any.
        """

        def register(handler: _Handler) -> _Handler:
            self._topics[topic] = _Registration(handler, retries, lease)
            return handler

        return register

    def fetch(
        self,
        topics: Sequence[str],
        *,
        limit: int = 10,
        lease: timedelta = LEASE,
        user: User | None = None,
    ) -> list[Work]:
        """Leases due tasks. Complete or fail each in time, or it is handed out again."""
        topics = [topics] if isinstance(topics, str) else list(topics)
        if not topics or not timedelta(0) < lease <= timedelta(days=30):
            raise InvalidInput("Name at least one topic, and a lease of up to 30 days.")
        served = self._teams.processes_served_by(user) if user else None
        if user and served == [] and not user.can("system"):
            raise Forbidden(f"Leasing work takes the role system; {user.name} is a {user.role}.")
        return self._fetch(topics, page_size(limit), lease, None, (), served)

    def fail(
        self, task: str, message: str, *, retries: Retries | None = None, by: str | None = None
    ) -> None:
        """Counts a failed try. The task is due again after a wait, or an incident opens."""
        with self._tasks.open(task, by) as (step, token):
            wait, key = step.stored_waits[token], (step.row.id, token)
            if wait.kind != "service":
                raise Conflict(f"Task {task} is not a service task.")
            self._tasks.require_right_to_finish(step, token)
            retries = retries or self._declared_retries(key)
            if failures := self._leases.fail(key, wait.fence, retries, message):
                data = {"try": failures}
                step.add("note", "Service failed", data, participant=by, element=wait.element)

    def run_due(self, stop: Stop) -> int:
        done = 0
        for topic, registration in list(self._topics.items()):
            name, lease = _name(topic), registration.lease
            # One at a time, so that no lease runs while its task stands in line.
            for _ in range(BATCH):
                if stop() or len(in_hand := self._watchdog.in_hand(name)) >= AT_ONCE:
                    break
                if not (fetched := self._fetch([topic], 1, lease, registration.retries, in_hand)):
                    break
                with self._watchdog.running(name, split_task_id(fetched[0].task.id)[:2], lease):
                    self._run(fetched[0], registration)
                done += 1
        return done

    def _run(self, work: Work, registration: _Registration) -> None:
        task = work.task.id
        try:
            try:
                result: Mapping[str, Any] | BusinessError | None = call(registration.handler, work)
            except BusinessError as error:
                result = error
            with suppress(Conflict, NotFound):  # the case has moved on
                if isinstance(result, BusinessError):
                    self._tasks.throw_error(
                        task, result.code, result.variables, message=result.message
                    )
                else:
                    self._tasks.complete(task, result)
        except Unavailable:
            raise
        except Exception as error:
            logger.exception("The handler of %r failed on task %s", work.task.topic, task)
            with suppress(Conflict, NotFound):
                self.fail(task, describe(error), retries=registration.retries)

    def _fetch(
        self,
        topics: list[str],
        limit: int,
        lease: timedelta,
        retries: Retries | None,
        but: Collection[object],
        processes: Sequence[str] | None = None,
    ) -> list[Work]:
        now = to_micros(self._clock.now())
        only = "" if processes is None else f"AND process IN ({placeholders(processes) or 'NULL'})"
        due = f"""SELECT case_id, token, nonce, leased_until {self._running} AND {FREE}
                  AND subject IN ({placeholders(topics)}) {only} ORDER BY due LIMIT ?"""
        params = [now, now, *topics, *(processes or ()), limit + len(but)]
        if all(row[:2] in but for row in self._db.rows(due, params)):  # spares the write lock
            return []
        with self._db.transaction():
            rows = self._db.rows(f"{due} FOR UPDATE OF waits SKIP LOCKED", params)
            free = [row for row in rows if row[:2] not in but][:limit]
            nonces = {}
            for case_id, token, nonce, ran_out in free:
                allowed = retries or (self._declared_retries((case_id, token)) if ran_out else None)
                if self._leases.take((case_id, token), lease, allowed or Retries()):
                    nonces[case_id, token] = nonce
        found = []
        for case, task in self._tasks.get_many(list(nonces)):
            key = split_task_id(task.id)[:2]
            if case.damage:
                self.fail(task.id, f"Its case cannot be read. {case.damage}", retries=Retries(0))
            else:
                unique = idempotency_key(f"task-{task_id(*key)}", nonces[key])
                found.append(Work(task, case.variables | task.inputs, unique))
        return found

    def _declared_retries(self, key: Key) -> Retries:
        [(process, version, element, topic)] = self._db.rows(
            """SELECT process, version, element, subject FROM waits JOIN cases ON id = case_id
               WHERE case_id = ? AND token = ?""",
            key,
        )
        default, declared = Retries(), {}
        with suppress(InvalidInput):  # a damaged version must not hold up the others' work
            declared = self._versions.definition(process, version).retries
        times, wait = (
            declared.get((element, topic)) or declared.get((element, None)) or (None, None)
        )
        return default if times is None else Retries(times, wait or default.first_wait)

    def _overdue(self, before: int) -> list[tuple[str, int]]:
        """Tasks that this node has a handler for, and those whose worker has vanished."""
        late = self._db.rows(
            f"""SELECT subject, MIN(leased_until) {self._running}
                AND leased_until > 0 AND leased_until <= ? GROUP BY subject""",
            (before,),
        )
        sql = f"SELECT subject, due {self._running} AND {FREE} AND subject = ? ORDER BY due LIMIT 1"
        for topic in list(self._topics):
            late += self._db.rows(sql, (before, before, topic))
        return [(_name(topic), since) for topic, since in dict(late).items()]

    def _give_up(self, key: Key, cause: str) -> None:
        [place] = self._db.rows(
            """SELECT process, case_id, element FROM waits JOIN cases ON id = case_id
               WHERE case_id = ? AND token = ?""",
            key,
        )
        self._incidents.open("service", task_id(*key), cause, *place)


def _name(topic: str) -> str:
    return f"The service {topic!r}"
