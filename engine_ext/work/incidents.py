"""Failures that wait for a person."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from msgspec import Struct

from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.errors import Conflict, EngineError, InvalidInput, NotFound
from engine_ext.db import Database
from engine_ext.db.queries import page_size, where
from engine_ext.work.audit import Audit

logger = logging.getLogger(__name__)

MAX_MESSAGE = 2000
_ERASED = "(the cause was erased, as it may have quoted an erased case)"

Condition = tuple[str, Sequence[Any]]  # SQL and its parameters, such as for what one user may see
_ALL: Condition = ("1 = 1", ())


class Incident(Struct):
    id: int
    source: str  # the kind of failure, such as "element", "service", "job" or "overdue"
    subject: str  # what failed, such as a task's id; one incident is open per source and subject
    message: str
    process: str | None
    case_id: int | None
    element: str | None
    opened_at: datetime
    resolved_at: datetime | None
    resolved_by: str | None
    can_retry: bool = False  # if so, something is stuck until a retry; if not, it can be dismissed


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, EngineError) else f"{type(error).__name__}: {error}"


def _storable(text: str) -> str:
    return text[:MAX_MESSAGE].replace("\0", "").encode(errors="replace").decode()


def _joined(message: str, cause: str | None) -> str:
    return f"{message}: {cause}"[:MAX_MESSAGE] if cause else message


Retrier = Callable[[Incident, Mapping[str, Any], str | None], object]


@dataclass
class Incidents:
    _db: Database
    _clock: Clock
    _audit: Audit
    _retriers: dict[str, Retrier] = field(default_factory=dict)
    _dismissed: dict[str, Callable[[Incident], object]] = field(default_factory=dict)

    def on_retry(self, source: str, retrier: Retrier) -> None:
        """Makes a source's incidents ones that are retried, not dismissed.

        `retrier(incident, variables, by)` sets the failed work going again, in the transaction
        that resolves the incident. If it raises, the incident stays open.
        """
        self._retriers[source] = retrier

    def on_dismiss(self, source: str, listener: Callable[[Incident], object]) -> None:
        """Calls `listener(incident)` in the transaction in which a person dismisses one."""
        self._dismissed[source] = listener

    def open(
        self,
        source: str,
        subject: str,
        message: str,
        process: str | None = None,
        case_id: int | None = None,
        element: str | None = None,
        *,
        cause: str | None = None,
    ) -> None:
        """Does nothing while one is open for the same source and subject.

        `cause` follows the message. Without a `case_id`, put there whatever may quote a case.
        """
        message, cause = _storable(message), cause and _storable(cause)
        row = {
            "source": source,
            "subject": subject,
            "message": message,
            "cause": cause,
            "process": process,
            "case_id": case_id,
            "element": element,
            "opened_at": to_micros(self._clock.now()),
        }
        if self._db.insert("incidents", row):
            logger.warning("Incident in %s %s: %s", source, subject, _joined(message, cause))
        elif cause:
            self._db.execute(
                """UPDATE incidents SET cause = ?
                   WHERE subject = ? AND source = ? AND resolved_at IS NULL AND cause = ?""",
                (cause, subject, source, _ERASED),
            )

    def erase_causes(self, process: str, *, spare_open: bool) -> None:
        """Of those that name no case. One whose failure recurs gets its cause again."""
        # A follower fails again at once. Another open incident's cause is all that its owner has.
        spared = "AND (resolved_at IS NOT NULL OR source = 'follower')" if spare_open else ""
        self._db.execute(
            f"""UPDATE incidents SET cause = ? WHERE cause IS NOT NULL AND case_id IS NULL
                AND cause <> ? AND COALESCE(process, ?) = ? {spared}""",
            (_ERASED, _ERASED, process, process),
        )

    def resolve(self, source: str, subject: str, by: str | None = None) -> None:
        """For the code that sees the cause go away."""
        self._db.execute(
            """UPDATE incidents SET resolved_at = ?, resolved_by = ?
               WHERE subject = ? AND source = ? AND resolved_at IS NULL""",
            (to_micros(self._clock.now()), by, subject, source),
        )

    def move(self, subject: str, element: str) -> None:
        sql = "UPDATE incidents SET element = ? WHERE subject = ? AND resolved_at IS NULL"
        self._db.execute(sql, (element, subject))

    def retry(
        self, incident_id: int, variables: Mapping[str, Any] | None = None, *, by: str | None = None
    ) -> None:
        """Tries the failed work again. If it fails again, a new incident opens.

        At an element, `variables` are written first, in its own scope, such as a called process's.
        """
        with self._db.transaction():
            incident = self._take(incident_id, "retry incident", by)
            if not incident.can_retry:
                raise Conflict(f"Incident {incident_id} holds nothing up. Dismiss it instead.")
            if variables and incident.source != "element":
                raise InvalidInput("Only an incident at an element takes variables.")
            self.resolve(incident.source, incident.subject, by)
            self._retriers[incident.source](incident, variables or {}, by)

    def dismiss(self, incident_id: int, *, by: str | None = None) -> None:
        with self._db.transaction():
            incident = self._take(incident_id, "dismiss incident", by)
            if incident.can_retry:
                raise Conflict(f"Incident {incident_id} holds work up. Mend its cause and retry.")
            self.resolve(incident.source, incident.subject, by)
            if listener := self._dismissed.get(incident.source):
                listener(incident)

    def get(self, incident_id: int, *, among: Condition = _ALL) -> Incident:
        params = [incident_id if 0 < incident_id < 2**63 else 0, *among[1]]
        found = self._select(f"id = ? AND {among[0]}", params)
        if not found:
            raise NotFound(f"There is no incident {incident_id}.")
        return found[0]

    def count(self, *, process: str | None = None, among: Condition = _ALL) -> int:
        """How many are open."""
        conditions, params = where({"process = ?": process})
        sql = f"SELECT COUNT(*) FROM incidents WHERE resolved_at IS NULL AND {conditions}"
        return int(self._db.value(f"{sql} AND {among[0]}", [*params, *among[1]]))

    def subjects(self, source: str) -> set[str]:
        """Those with an open incident."""
        sql = "SELECT subject FROM incidents WHERE source = ? AND resolved_at IS NULL"
        return set(self._db.column(sql, (source,)))

    def _take(self, incident_id: int, action: str, by: str | None) -> Incident:
        incident = self.get(incident_id)
        if incident.resolved_at:
            raise Conflict(f"Incident {incident_id} is resolved already.")
        self._audit.record(
            action, by=by, process=incident.process, case_id=incident.case_id, incident=incident_id
        )
        return incident

    def _select(self, condition: str, params: list[object]) -> list[Incident]:
        rows = self._db.rows(
            f"""SELECT id, source, subject, message, process, case_id, element,
                       opened_at, resolved_at, resolved_by, cause
                FROM incidents WHERE {condition}""",
            params,
        )
        return [self._incident(*row) for row in rows]

    def _incident(self, *row: Any) -> Incident:
        *fields, opened_at, resolved_at, resolved_by, cause = row
        fields += [from_micros(opened_at), from_micros(resolved_at), resolved_by]
        incident = Incident(*fields)
        incident.message = _joined(incident.message, cause)
        incident.can_retry = incident.source in self._retriers
        return incident

    def list(
        self,
        *,
        process: str | None = None,
        case_id: int | None = None,
        resolved: bool = False,
        before: int | None = None,
        limit: int = 50,
        among: Condition = _ALL,
    ) -> list[Incident]:
        """Newest first. For the next page, pass the last one's id as `before`."""
        conditions, params = where(
            {"process = ?": process, "case_id = ?": case_id, "id < ?": before}
        )
        state = "resolved_at IS NOT NULL" if resolved else "resolved_at IS NULL"
        order = "ORDER BY id DESC LIMIT ?"
        return self._select(
            f"{state} AND {conditions} AND {among[0]} {order}",
            [*params, *among[1], page_size(limit)],
        )
