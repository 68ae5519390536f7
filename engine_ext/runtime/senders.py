"""Keeps the messages and signals of a user who does not see every case away from the others."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from engine_ext.core import values
from engine_ext.core.errors import InvalidInput, NotFound
from engine_ext.core.users import Forbidden, User
from engine_ext.db import Database
from engine_ext.runtime.addressing import Addresses
from engine_ext.runtime.candidates import Condition, cases_seen_by, rows_seen_by
from engine_ext.runtime.message_store import MessageRow
from engine_ext.runtime.records import check_case_id, no_such_case
from engine_ext.runtime.teams import Teams
from engine_ext.runtime.triggers import Triggers
from engine_ext.runtime.versions import Versions


@dataclass
class Senders:
    _db: Database
    _versions: Versions
    _teams: Teams
    _triggers: Triggers
    _addresses: Addresses

    def require_case(
        self, sender: User, case_id: int | None, message: MessageRow | None = None
    ) -> None:
        """With a `message`, the refusal names its address and not the case."""
        if message is None:
            check_case_id(case_id)
        if case_id is None or not self._teams.reaches(sender, case_id):
            raise _no_case(message) if message else no_such_case(case_id)

    def confine(self, message: MessageRow, correlations: Sequence[str], sender: User) -> None:
        """Narrows the message's address until no case can take it that is closed to the sender.

        That holds for later cases too, so an early message needs a process that the sender serves.
        """
        if message.case_id is not None:
            self.require_case(sender, message.case_id)
            return
        served = self._teams.processes_served_by(sender)
        if served is None or message.process in served:
            return
        message.correlations = values.dumps({"": list(correlations)}) if correlations else None
        takers = [case_id for _, case_id in self._addresses.takers(message)]
        named = [case.id for case in self._addresses.named(message)]
        later = [case_id for case_id in named if self._addresses.can_catch(case_id, message.name)]
        for case_id in takers + later:
            if self._teams.reaches(sender, case_id):
                message.case_id = case_id
                return
        for process in self._triggers.processes("message", message.name):
            if message.process in (None, process) and self._may_start(message, process, sender):
                message.process = process
                if not self._addresses.takers(message):
                    return
                raise _no_case(message)
        catching = {process for process, _ in self._addresses.catchers(message.name)}
        if message.process or not (options := sorted(catching.intersection(served))):
            raise _no_case(message)
        if len(options) > 1:
            raise InvalidInput(f"Name the message's process: {' or '.join(options)}.")
        message.process = options[0]

    def require_right_to_write(
        self, sender: User, case_ids: Iterable[int | None], processes: Iterable[str | None]
    ) -> None:
        """For variables in a message or a signal, which no form checks as it does a task's."""
        if sender.can("system"):
            return
        of_case = "SELECT process, version FROM cases WHERE id = ? AND origin = 'engine'"
        active = "SELECT id, active FROM processes WHERE id = ? AND active IS NOT NULL"
        versions = {row for case_id in case_ids for row in self._db.rows(of_case, (case_id,))}
        versions |= {row for process in processes for row in self._db.rows(active, (process,))}
        for process, label in sorted(versions):
            has_forms = self._versions.definition(process, label).forms
            if has_forms and not self._teams.serves(sender, process):
                raise Forbidden(
                    f"{process!r} has forms, so a worker sets its variables only through those. "
                    "Send this without variables, or as a system."
                )

    def audience(self, signal: str, sender: User) -> tuple[list[int], list[str]]:
        """The waiting cases that the sender's signal reaches, and the processes that it starts."""
        seen, params = cases_seen_by(sender)
        served = self._teams.processes_served_by(sender)
        waiting = self._db.rows(
            f"""SELECT DISTINCT id, process, CASE WHEN {seen} THEN 1 ELSE 0 END
                FROM waits JOIN cases ON id = case_id
                WHERE kind = 'signal' AND subject = ? AND correlation IS NULL ORDER BY 1""",
            [*params, signal],
        )
        return (
            [case for case, its, is_seen in waiting if is_seen or served is None or its in served],
            list(filter(sender.has_process, self._triggers.processes("signal", signal))),
        )

    def _may_start(self, message: MessageRow, process: str, sender: User) -> bool:
        """A new case would take over the key, so all that have it must be open to the sender."""
        sql = "SELECT id FROM cases WHERE key = ? AND process = ?"
        earlier = self._db.column(sql, (message.key, process))
        reached = (self._teams.reaches(sender, case_id) for case_id in earlier)
        return sender.has_process(process) and all(reached)


def messages_seen_by(user: User | None) -> Condition:
    """Those of the user's cases, also while only a key names the case, and their own early ones."""
    of_case, params = rows_seen_by(user, "messages")
    if user is None or user.sees_everything:
        return of_case, params
    seen, who = cases_seen_by(user)
    by_key = f"""EXISTS (SELECT 1 FROM cases
        WHERE cases.key = messages.key AND ended_at IS NULL AND {seen}
          AND cases.process = COALESCE(messages.process, cases.process)
          AND (cases.process, cases.version) IN (SELECT process, version FROM message_catchers
                                                 WHERE name IN (messages.name, '')))"""
    early = f"messages.case_id IS NULL AND (sent_by = ? OR {by_key})"
    return f"({of_case} OR ({early}))", [*params, user.name, *who]


def _no_case(message: MessageRow) -> NotFound:
    """The same whether the case is another team's or does not exist."""
    if message.case_id is not None:
        return no_such_case(message.case_id)
    return NotFound(f"No case that is open to you can take the message {message.name!r}.")
