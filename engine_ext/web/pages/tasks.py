"""The inbox, and one task with its form."""

from typing import cast

from flask import g, make_response, render_template, request
from werkzeug import Response

from engine_ext.core.errors import Conflict, NotFound
from engine_ext.runtime.inbox import View
from engine_ext.runtime.records import Task, split_task_id
from engine_ext.web.api import cases as api_cases
from engine_ext.web.context import caller, current_accounts, engine, user_name
from engine_ext.web.pages import answers, forms, guards
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PAGE, process_page, step_names

pages = Pages("tasks", __name__)


@pages.show("/tasks", "viewer")
def inbox() -> str:
    user, process, offset = caller(), forms.chosen("process"), forms.position("offset") or 0
    view = cast(View | None, forms.text("view"))
    tasks = engine.tasks.list(
        process=process,
        assignee=forms.text("assignee"),
        view=view,
        group=forms.text("group"),
        overdue=bool(forms.text("overdue")),
        offset=offset,
        limit=PAGE + 1,
        user=user,
    )
    return render_template(
        "tasks.html",
        is_inbox=True,
        tasks=tasks,
        offset=offset,
        view=view,
        counts=engine.tasks.count(user, process=process) if user.can("worker") else None,
        groups=user.groups if user.sees_own_cases_only else engine.teams.groups(),
        barred={task.id for task in tasks if engine.teams.why_not_again(task, user.name)},
    )


@pages.show("/tasks/<task>", "viewer")
def show(task: str) -> str | Response:
    try:
        found = engine.tasks.get(task)
    except NotFound:
        return make_response(_ended(task), 404)
    if isinstance(g.get("problem"), Conflict):
        g.problem = type(g.problem)(_by_name(g.problem, found))
    case, obstacle = engine.instance(found.case_id), engine.teams.why_not(found, caller())
    known = case.variables | found.inputs
    names = step_names(engine.versions.definition(case.process, str(case.version)))
    options = [(each.id, each.name or names[each.target]) for each in found.options]
    return process_page(
        "task.html",
        case.process,
        task=found,
        case=case,
        known=known,
        prefilled=answers.prefilled(found, known),
        form=answers.shown_for_task(found, known),
        deadlines=engine.deadlines.of(case.id),
        calendar=engine.calendars.of_case(case),
        options=options,
        obstacle=obstacle and _by_name(obstacle, found),
        assignable=_assignable(found),
    )


@pages.change("/tasks/<task>/complete", "worker", show)
def complete(task: str) -> Response:
    found = engine.tasks.get(task)
    variables = answers.posted_for_task(found)
    case = engine.complete(task, variables, choice=forms.chosen("choice"), by=user_name())
    return forms.done(f"{found.name[:200]} is completed.", "cases.show", case_id=case.id)


@pages.change("/tasks/<task>/claim", "worker", show)
def claim(task: str) -> str:
    engine.tasks.claim(task, by=user_name())
    return "The task is yours."


@pages.change("/tasks/<task>/release", "worker", show)
def release(task: str) -> str:
    engine.tasks.release(task, by=user_name())
    return "The task is free for others."


@pages.change("/tasks/<task>/assign", "owner", show)
def assign(task: str) -> str:
    with guards.case_as_shown(
        split_task_id(task)[0], lambda _: engine.tasks.get(task).assignee, "Who holds the task"
    ):
        assignee = api_cases.assign(
            engine.tasks, task, forms.text("assignee"), user_name()
        ).assignee
    return f"The task is with {assignee} now." if assignee else "The task is free again."


def _by_name(message: object, task: Task) -> str:
    """The engine calls a task by its id."""
    return str(message).replace(f" {task.id}", f" “{task.name}”")


def _ended(task: str) -> str:
    """A task's forms say which step it was and when it opened, as its id is gone with it."""
    case, opened = engine.instance(split_task_id(task)[0]), request.form.get("opened")
    completions = [
        event
        for event in engine.history(case.id)
        if event.kind in ("task", "event") and f"{event.element} {event.enabled}" == opened
    ]
    g.pop("problem", None)
    return process_page("task_ended.html", case.process, case=case, completions=completions)


def _assignable(task: Task) -> list[str]:
    if task.kind == "service" or not caller().can("owner"):
        return []
    people = [user for user in current_accounts().directory.everyone() if user.role != "system"]
    return [user.name for user in engine.teams.assignable(task, people)]
