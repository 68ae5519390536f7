"""What the gate asks of a user who does not see every case, or not every process.

An address that names a case, a task, a message or an incident is open if that is. Any other is
closed to them unless it is listed here, so a view that nobody has thought about shows nothing.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from flask import abort, request

from engine_ext.core.errors import NotFound
from engine_ext.core.users import Role, User
from engine_ext.runtime.candidates import rows_seen_by
from engine_ext.runtime.processes import Process
from engine_ext.runtime.records import no_such_case, split_task_id
from engine_ext.web.context import engine, is_api_request

Item = TypeVar("Item")

# Endpoints, or whole blueprints, that hold no case or themselves narrow what they do to the user.
_OPEN = frozenset({
    "account", "overview.home", "tasks.inbox", "cases.search", "starting",
    "operations.incidents", "operations.messages", "operations.audit",
    "api.get_caller", "api.list_processes", "api.get_process", "api.list_versions",
    "api.get_version", "api.download_version_bpmn", "api.start_case", "api.search_cases",
    "api.list_people_tasks", "api.count_own_tasks", "api.list_incidents", "api.list_messages",
    "api.send_message", "api.send_signal", "api.lease_service_tasks", "api.preview_log",
    "api.evaluate_conditions",
})  # fmt: skip
# These keep to the user's processes, but not to their cases,
_NARROWED_BY_PROCESS = frozenset({
    "overview.changes", "versions.upload", "versions.deploy",
    "api.deploy_bpmn_and_dmn_files", "api.check_bpmn_and_dmn_files",
})  # fmt: skip
# and these do once the query names one.
_FILTERED_BY_PROCESS = frozenset({"api.list_audit_trail", "api.list_alarms"})


def require_subjects(user: User, role: Role) -> None:
    """Raises NotFound, alike for what is hidden from the user and for what does not exist."""
    if user.sees_everything:
        return
    parts = dict(request.view_args or {})
    if role == "worker" and request.method != "GET" and is_api_request() and "task" in parts:
        _require_task(user, parts.pop("task"), engine.teams.reaches)  # it may have been leased
    for name, part in parts.items():
        if check := _CHECKS.get(name):
            check(user, part)
    for process in filter(None, request.args.getlist("process")):
        _require_process(user, process)
    for case_id in request.args.getlist("case_id", type=int):
        _require_case(user, case_id)


def require_open_view(user: User, endpoint: str, role: Role) -> None:
    parts = request.view_args or {}
    if may_open(user, endpoint, parts):
        return
    if role == "worker" and "process" in parts:
        if request.method == "GET" or engine.teams.serves(user, parts["process"]):
            return
        abort(403, f"This takes the role system; {user.name} has the role {user.role}.")
    if user.sees_own_cases_only:
        abort(403, f"This is about all cases, and {user.name} sees only those of their teams.")
    if endpoint not in _FILTERED_BY_PROCESS:
        abort(403, f"This is about all processes, and {user.name} has a role in only some.")
    if not request.args.get("process"):
        abort(403, f"Name a process in the query, as {user.name} has a role in only some.")


def may_open(user: User, endpoint: str, parts: Iterable[str]) -> bool:
    """`parts` are the names in its address, whose values `require_subjects` checks."""
    if user.sees_everything or not _OPEN.isdisjoint((endpoint, endpoint.partition(".")[0])):
        return True
    named = _CHECKS.keys() & set(parts)
    if user.sees_own_cases_only:
        return bool(named - {"process", "training_id"})
    return bool(named) or endpoint in _NARROWED_BY_PROCESS


def require_listed_cases(user: User, arguments: Mapping[str, Any]) -> None:
    """For the ids in a call's body."""
    for case_id in () if user.sees_everything else arguments.get("cases") or ():
        _require_case(user, case_id)


def without_other_processes(user: User, items: Iterable[Item]) -> list[Item]:
    return [item for item in items if not isinstance(item, Process) or user.has_process(item.id)]


def _require_case(user: User, case_id: int) -> None:
    if not engine.teams.sees(user, case_id):
        raise no_such_case(case_id)


def _require_task(user: User, task: str, test: Callable[[User, int], bool] | None = None) -> None:
    if not (test or engine.teams.sees)(user, split_task_id(task)[0]):
        raise NotFound(f"There is no open task {task}.")


def _require_process(user: User, process: str) -> None:
    if not user.has_process(process):
        raise NotFound(f"There is no process {process!r}.")


def _require_training(user: User, training_id: int) -> None:
    is_limited = user.processes is not None
    if is_limited and not user.has_process(engine.models.training(training_id).process):
        raise NotFound(f"There is no training {training_id}.")


_CHECKS: dict[str, Callable[[User, Any], object]] = {
    "process": _require_process,
    "case_id": _require_case,
    "task": _require_task,
    "training_id": _require_training,
    "message_id": lambda user, number: engine.messages.get(number, user=user),
    "incident_id": lambda user, number: engine.incidents.get(
        number, among=rows_seen_by(user, "incidents")
    ),
}
