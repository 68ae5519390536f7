"""Routes for cases, tasks, messages and incidents."""

from engine_ext.core.users import User
from engine_ext.history.erasure import Erasure
from engine_ext.history.log import History
from engine_ext.runtime.candidates import rows_seen_by
from engine_ext.runtime.cases import Cases
from engine_ext.runtime.messages import Messages
from engine_ext.runtime.records import Task
from engine_ext.runtime.services import Services
from engine_ext.runtime.tasks import Tasks
from engine_ext.web.api import answers
from engine_ext.web.api.routes import Route
from engine_ext.web.context import current_site
from engine_ext.work.incidents import Incident, Incidents

CASE = "/cases/<int:case_id>"
TASK = "/tasks/<task>"
MESSAGE = "/messages/<int:message_id>"
INCIDENT = "/incidents/<int:incident_id>"


def assign(tasks: Tasks, task: str, assignee: str | None, by: str) -> Task:
    """Gives the task to a user who can do it, whoever holds it. Null frees it."""
    site = current_site()
    if assignee is None:
        return tasks.assign(task, None, by=by)
    if not site.host_login:
        return tasks.assign(task, site.accounts.directory.get(assignee), by=by)
    # Of a host's user who has not been here yet, only the name is known.
    user = site.accounts.directory.find(assignee) or User(assignee.strip(), "worker")
    return tasks.assign(task, user, by=by)


def list_incidents(
    incidents: Incidents,
    user: User,
    process: str | None = None,
    case_id: int | None = None,
    resolved: bool = False,
    before: int | None = None,
    limit: int = 50,
) -> list[Incident]:
    """Newest first."""
    return incidents.list(
        process=process,
        case_id=case_id,
        resolved=resolved,
        before=before,
        limit=limit,
        among=rows_seen_by(user, "incidents"),
    )


# fmt: off
CASES = [
    *answers.STARTING,
    Route("GET /cases", "viewer", "search_cases", "Search cases", Cases.search,
          "process key version status variables"),
    Route(f"GET {CASE}", "viewer", "get_case", "Get a case", Cases.get),
    Route(f"GET {CASE}/history", "viewer", "list_case_events", "List a case's events",
          History.history),
    Route(f"PATCH {CASE}/variables", "owner", "set_case_variables", "Set a case's variables",
          Cases.set_variables, "variables"),
    Route(f"PUT {CASE}/priority", "owner", "set_case_priority", "Set a case's priority",
          Cases.set_priority, "priority"),
    Route(f"POST {CASE}/suspend", "owner", "suspend_case", "Suspend a case", Cases.suspend),
    Route(f"POST {CASE}/resume", "owner", "resume_case", "Resume a case", Cases.resume),
    Route(f"POST {CASE}/cancel", "owner", "cancel_case", "Cancel a case", Cases.cancel, "reason"),
    Route(f"DELETE {CASE}", "administrator", "erase_case", "Erase a case", Erasure.erase),
]
MESSAGES = [
    Route("POST /messages", "worker", "send_message", "Send a message", Messages.submit,
          "name variables key case_id process id wait keep"),
    Route("POST /signals", "worker", "send_signal", "Send a signal", Messages.signal,
          "name variables case_id wait"),
    Route("POST /conditions", "worker", "evaluate_conditions", "Start cases whose conditions hold",
          Messages.evaluate_conditions, "variables process"),
    Route("GET /messages", "viewer", "list_messages", "List kept messages", Messages.list,
          "process case_id status"),
    Route(f"GET {MESSAGE}", "viewer", "get_message", "Get a message", Messages.get),
    Route(f"POST {MESSAGE}/release", "owner", "release_message", "Release a held message",
          Messages.release),
    Route(f"POST {MESSAGE}/discard", "owner", "discard_message", "Discard a message",
          Messages.discard),
]
TASKS = [
    Route("GET /tasks", "viewer", "list_people_tasks", "List people's tasks", Tasks.list,
          "process assignee element view group overdue"),
    Route("GET /inbox", "viewer", "count_own_tasks", "Count the caller's tasks", Tasks.count,
          "process"),
    Route(f"GET {TASK}", "viewer", "get_task", "Get a task", Tasks.get),
    Route(f"POST {TASK}/claim", "worker", "claim_task", "Claim a task", Tasks.claim),
    Route(f"POST {TASK}/release", "worker", "release_task", "Release a task", Tasks.release),
    Route(f"PUT {TASK}/assignee", "owner", "assign_task", "Assign a task", assign,
          "assignee"),
    *answers.COMPLETING,
    Route("POST /work", "worker", "lease_service_tasks", "Lease service tasks", Services.fetch,
          "topics limit lease"),
    Route(f"POST {TASK}/fail", "worker", "report_failed_try", "Report a failed try", Services.fail,
          "message retries"),
]
INCIDENTS = [
    Route("GET /incidents", "viewer", "list_incidents", "List incidents", list_incidents,
          "process case_id resolved"),
    Route(f"GET {INCIDENT}", "viewer", "get_incident", "Get an incident", Incidents.get),
    Route(f"POST {INCIDENT}/retry", "owner", "retry_incident", "Retry an incident",
          Incidents.retry),
    Route(f"POST {INCIDENT}/dismiss", "owner", "dismiss_incident", "Dismiss an incident",
          Incidents.dismiss),
]
# fmt: on
