"""Messages, which reach one case by its key, and signals, which reach all that wait."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from engine_ext.core import values
from engine_ext.core.clock import Clock, to_micros
from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.core.model import Trigger
from engine_ext.core.text import check_name
from engine_ext.core.values import own_copy
from engine_ext.db import Database
from engine_ext.db.queries import where
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.cases import Cases
from engine_ext.runtime.kept_messages import deliver
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.records import Case
from engine_ext.runtime.timers import Timers
from engine_ext.runtime.triggers import Triggers
from engine_ext.work.jobs import BATCH, Job, Jobs
from engine_ext.work.worker import Stop

KEEP = timedelta(days=1)
MAX_KEEP = timedelta(days=366)

# The kept messages that are meant for a case. A case never gets its own messages.
_MEANT_FOR_CASE = """(kept.key = cases.key OR kept.case_id = cases.id)
    AND COALESCE(kept.process, cases.process) = cases.process
    AND COALESCE(kept.from_case, 0) <> cases.id AND cases.status = 'running'"""
_WAITING = f"""FROM kept_messages AS kept JOIN cases ON {_MEANT_FOR_CASE}
    JOIN waits ON waits.case_id = cases.id
    WHERE waits.kind = kept.kind AND waits.subject = kept.name"""


@dataclass
class Messages:
    _db: Database
    _clock: Clock
    _processes: Processes
    _store: CaseStore
    _cases: Cases
    _triggers: Triggers
    _timers: Timers
    _jobs: Jobs

    def __post_init__(self) -> None:
        self._jobs.register("throw", self._throw)

    def send(
        self,
        name: str,
        variables: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        case_id: int | None = None,
        process: str | None = None,
        keep: timedelta = KEEP,
        by: str | None = None,
        from_case: int | None = None,
    ) -> Case | None:
        """Returns the case that took the message or was started by it.

        None means that it came early, and is kept until a case waits for it or `keep` has passed.
        """
        for what, text in {"A message's name": name, "A key": key, "A sender": by}.items():
            check_name(what, text)
        if not timedelta(seconds=1) <= keep <= MAX_KEEP:
            raise InvalidInput(f"A message can be kept for a second to {MAX_KEEP.days} days.")
        variables = own_copy(variables)
        with self._db.transaction():
            if process is not None:
                self._processes.get(process)
            self._require_open(case_id, key, process)
            if self._db.row(
                "SELECT 1 FROM cases WHERE (key = ? OR id = ?) AND status = 'suspended'",
                (key, case_id),
            ):
                keep = MAX_KEEP  # it is not the sender who is early
            address = {"key": key, "case_id": case_id, "process": process, "from_case": from_case}
            number = self._keep("message", name, variables, address, keep, by)
            if case := self._hand_over(number):
                return case
            if case_id is None and (starting := self._process_to_start(name, key, process)):
                self._db.execute("DELETE FROM kept_messages WHERE id = ?", (number,))
                trigger = Trigger("", "message", name)
                return self._cases.start(starting, variables, key=key, by=by, trigger=trigger)
            if key is None and case_id is None and from_case is None:
                raise NotFound(f"No process starts on the message {name!r}. Give the case's key.")
            return None

    def signal(
        self,
        name: str,
        variables: Mapping[str, Any] | None = None,
        *,
        case_id: int | None = None,
        by: str | None = None,
        from_case: int | None = None,
    ) -> list[int]:
        """Returns the ids of the cases that were waiting for it, or that it started."""
        check_name("A signal's name", name)
        variables = own_copy(variables)
        conditions, params = where({"subject = ?": name, "case_id = ?": case_id})
        with self._db.transaction():
            waiting = self._db.column(
                f"""SELECT DISTINCT case_id FROM waits WHERE kind = 'signal' AND {conditions}
                    ORDER BY case_id""",
                params,
            )
            reached = [number for number in waiting if number != from_case]
            for number in reached:
                with self._store.step(number, by) as step:
                    if step.row.status == "suspended":
                        self._keep("signal", name, variables, {"case_id": number}, MAX_KEEP, by)
                    elif step.execution:
                        deliver(step, "signal", name, variables)
            if case_id is None:
                for process in self._triggers.processes("signal", name):
                    trigger = Trigger("", "signal", name)
                    case = self._cases.start(process, variables, by=by, trigger=trigger)
                    reached.append(case.id)
        return reached

    def run_due(self, stop: Stop) -> int:
        """Drops what has expired, and pairs messages and waits that passed each other."""
        if not self._db.row("SELECT 1 FROM kept_messages LIMIT 1"):
            return 0
        now = (to_micros(self._clock.now()),)
        if self._db.row("SELECT 1 FROM kept_messages WHERE expires_at < ? LIMIT 1", now):
            self._db.execute("DELETE FROM kept_messages WHERE expires_at < ?", now)
        matched = self._db.column(f"SELECT DISTINCT cases.id {_WAITING} LIMIT {BATCH}")
        return sum(self._timers.wake(case_id) for case_id in matched if not stop())

    def _require_open(self, case_id: int | None, key: str | None, process: str | None) -> None:
        """A key alone may be meant for a case to come, of another process."""
        if case_id is None:
            sql = "SELECT id FROM cases WHERE key = ? AND process = ?"
            case_id = self._db.value(sql, (key, process))
        if case_id is not None and (case := self._cases.get(case_id)).ended_at:
            raise Conflict(f"Case {case.id} is {case.status}; it takes no more messages.")

    def _keep(
        self,
        kind: str,
        name: str,
        variables: dict[str, Any],
        address: Mapping[str, Any],
        keep: timedelta,
        by: str | None,
    ) -> int:
        expires_at = to_micros(self._clock.now() + keep)
        number = self._db.value(
            """INSERT INTO kept_messages (kind, name, variables, expires_at, sent_by,
                                  key, case_id, process, from_case)
               VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id""",
            [
                *(kind, name, values.dumps(variables), expires_at, by),
                *map(address.get, ("key", "case_id", "process", "from_case")),
            ],
        )
        return int(number)

    def _hand_over(self, number: int) -> Case | None:
        waiting = f"SELECT DISTINCT cases.id {_WAITING} AND kept.id = ? ORDER BY cases.id"
        for case_id in self._db.column(waiting, (number,)):
            with self._store.step(case_id) as step:
                pass  # every step takes what is kept for its case
            if not self._db.row("SELECT 1 FROM kept_messages WHERE id = ?", (number,)):
                return step.case()
        return None

    def _process_to_start(self, name: str, key: str | None, only: str | None) -> str | None:
        for process in self._triggers.processes("message", name):
            if key is not None:  # else two that come together would both be spent on one start
                self._db.lock(f"message start:{key}")
            taken = self._db.row(
                "SELECT 1 FROM cases WHERE key = ? AND process = ?", (key, process)
            )
            if only in (None, process) and not taken:
                return process
        return None

    def _throw(self, job: Job) -> None:
        name, variables = job.payload["name"], job.payload["variables"]
        if job.payload["kind"] == "signal":
            self.signal(name, variables, from_case=job.case_id)
        else:
            self.send(name, variables, key=job.payload["key"], from_case=job.case_id)
