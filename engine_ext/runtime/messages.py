"""Messages, which reach one case by its key, and signals, which reach all that wait."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from engine_ext.core import values
from engine_ext.core.clock import to_micros
from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.core.model import Trigger, Wait
from engine_ext.runtime.jobs import BATCH, Job
from engine_ext.runtime.queries import check_name, where
from engine_ext.runtime.records import Case
from engine_ext.runtime.step import Step
from engine_ext.runtime.steps import own_copy

if TYPE_CHECKING:
    from engine_ext.runtime import Runtime

KEEP = timedelta(days=1)
MAX_KEEP = timedelta(days=366)

# The inbox's rows that are meant for a case. A case never gets its own messages.
_MEANT_FOR_CASE = """(inbox.key = cases.key OR inbox.case_id = cases.id)
    AND COALESCE(inbox.process, cases.process) = cases.process
    AND COALESCE(inbox.from_case, 0) <> cases.id AND cases.status = 'running'"""
_WAITING = f"""FROM inbox JOIN cases ON {_MEANT_FOR_CASE} JOIN waits ON waits.case_id = cases.id
    WHERE waits.kind = inbox.kind AND waits.subject = inbox.name"""


class Messages:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._db = runtime.db
        runtime.jobs.register("throw", self._throw)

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
                self._runtime.processes.get(process)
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
                self._db.execute("DELETE FROM inbox WHERE id = ?", (number,))
                trigger = Trigger("", "message", name)
                return self._runtime.cases.start(
                    starting, variables, key=key, by=by, trigger=trigger
                )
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
                with self._runtime.steps.open(number, by) as step:
                    if step.row.status == "suspended":
                        self._keep("signal", name, variables, {"case_id": number}, MAX_KEEP, by)
                    elif step.execution:
                        _deliver(step, "signal", name, variables)
            if case_id is None:
                for process in self._runtime.triggers.processes("signal", name):
                    trigger = Trigger("", "signal", name)
                    case = self._runtime.cases.start(process, variables, by=by, trigger=trigger)
                    reached.append(case.id)
        return reached

    def deliver_kept(self, step: Step, waits: list[Wait]) -> bool:
        """Gives the case the oldest message that came early for one of its waits, if any."""
        wanted = {(w.kind, w.subject) for w in waits if w.kind in ("message", "signal")}
        row = step.row
        if not wanted or row.status != "running":
            return False
        kept = self._db.rows(
            """SELECT id, kind, name, variables, sent_by FROM inbox
               WHERE (key = ? OR case_id = ?) AND COALESCE(process, ?) = ?
                 AND COALESCE(from_case, 0) <> ? AND expires_at >= ? ORDER BY id""",
            (row.key, row.id, row.process, row.process, row.id, to_micros(step.now)),
        )
        for number, kind, name, variables, sender in kept:
            if (kind, name) in wanted and self._db.execute(
                "DELETE FROM inbox WHERE id = ?", (number,)
            ):
                actor, step.by = step.by, sender
                _deliver(step, kind, name, values.loads(variables))
                step.by = actor
                return True
        return False

    def run_due(self, stop: Callable[[], bool]) -> int:
        """Drops what has expired, and pairs messages and waits that passed each other."""
        if not self._db.row("SELECT 1 FROM inbox LIMIT 1"):
            return 0
        now = (to_micros(self._runtime.clock.now()),)
        if self._db.row("SELECT 1 FROM inbox WHERE expires_at < ? LIMIT 1", now):
            self._db.execute("DELETE FROM inbox WHERE expires_at < ?", now)
        matched = self._db.column(f"SELECT DISTINCT cases.id {_WAITING} LIMIT {BATCH}")
        return sum(self._runtime.timers.wake(case_id) for case_id in matched if not stop())

    def _require_open(self, case_id: int | None, key: str | None, process: str | None) -> None:
        """A key alone may be meant for a case to come, of another process."""
        if case_id is None:
            sql = "SELECT id FROM cases WHERE key = ? AND process = ?"
            case_id = self._db.value(sql, (key, process))
        if case_id is not None and (case := self._runtime.cases.get(case_id)).ended_at:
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
        expires_at = to_micros(self._runtime.clock.now() + keep)
        number = self._db.value(
            """INSERT INTO inbox (kind, name, variables, expires_at, sent_by,
                                  key, case_id, process, from_case)
               VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id""",
            [
                *(kind, name, values.dumps(variables), expires_at, by),
                *map(address.get, ("key", "case_id", "process", "from_case")),
            ],
        )
        return int(number)

    def _hand_over(self, number: int) -> Case | None:
        waiting = f"SELECT DISTINCT cases.id {_WAITING} AND inbox.id = ? ORDER BY cases.id"
        for case_id in self._db.column(waiting, (number,)):
            with self._runtime.steps.open(case_id) as step:
                pass  # every step takes what is kept for its case
            if not self._db.row("SELECT 1 FROM inbox WHERE id = ?", (number,)):
                return step.case()
        return None

    def _process_to_start(self, name: str, key: str | None, only: str | None) -> str | None:
        for process in self._runtime.triggers.processes("message", name):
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


def _deliver(
    step: Step, kind: Literal["message", "signal"], name: str, variables: dict[str, Any]
) -> None:
    """A message ends the oldest wait for it; a signal ends all that are open now."""
    execution = step.running()
    tokens = [wait.token for wait in execution.waits() if (wait.kind, wait.subject) == (kind, name)]
    for token in tokens if kind == "signal" else tokens[:1]:
        if any(wait.token == token for wait in execution.waits()):  # unless one interrupted it
            execution.complete(token, own_copy(variables))
