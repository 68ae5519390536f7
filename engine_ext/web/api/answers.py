"""Routes that take the answers to a form."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from engine_ext.core.forms import Form
from engine_ext.core.forms.answers import Answers, InvalidAnswers
from engine_ext.core.forms.filling import fill
from engine_ext.core.values import own_copy
from engine_ext.engine import Engine
from engine_ext.runtime.records import Case
from engine_ext.runtime.tasks import FormAnswers
from engine_ext.web.access import can
from engine_ext.web.api.processes import PROCESS
from engine_ext.web.api.routes import Route


def start(
    engine: Engine,
    process: str,
    variables: Mapping[str, Any] | None = None,
    key: str | None = None,
    version: str | None = None,
    by: str | None = None,
) -> Case:
    """Starts a case and runs it to its first waits. A key seen before gives that case.

    Where the diagram has a start form, the variables must satisfy it.
    """
    form = engine.versions.start_form(process, version)
    try:
        variables = _checked(variables)(form, {}, engine.calendars.now(process))
    except InvalidAnswers:
        # A repeat writes nothing, and the form may have changed since the first call.
        if key is None or not engine.cases.search(process=process, key=key, limit=1):
            raise
    return engine.start(process, variables, key=key, version=version, by=by)


def complete(
    engine: Engine,
    task: str,
    variables: Mapping[str, Any] | None = None,
    choice: str | None = None,
    by: str | None = None,
) -> Case:
    """Writes the variables and runs the case on. `choice` names the path at a choice.

    Where the task has a form, the variables must satisfy it, and a worker writes only its fields.
    """
    return engine.complete(task, _checked(variables), choice=choice, by=by)


def throw_error(
    engine: Engine,
    task: str,
    code: str,
    variables: Mapping[str, Any] | None = None,
    message: str | None = None,
    by: str | None = None,
) -> Case:
    """Ends the task by the diagram's error path for this code.

    The task's form holds as for completing it, except that no field is required.
    """
    checked = _checked(variables, partial=True)
    return engine.tasks.throw_error(task, code, checked, message=message, by=by)


def _checked(sent: Mapping[str, Any] | None, partial: bool = False) -> FormAnswers:
    def variables(form: Form | None, known: Mapping[str, Any], now: datetime) -> Mapping[str, Any]:
        if form is None:
            return sent or {}
        answers = Answers(own_copy(sent), partial=partial, others_allowed=can("owner"))
        return fill(form, known, answers, now).variables()

    return variables


# fmt: off
STARTING = [
    Route(f"POST {PROCESS}/cases", "worker", "start_case", "Start a case", start,
          "variables key version", status=201),
]
COMPLETING = [
    Route("POST /tasks/<task>/complete", "worker", "complete_task", "Complete a task", complete,
          "variables choice"),
    Route("POST /tasks/<task>/error", "worker", "end_task_by_error_path",
          "End a task by an error path", throw_error, "code variables message"),
]
# fmt: on
