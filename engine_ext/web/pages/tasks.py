"""The task list, and one task with its form."""

from flask import render_template
from werkzeug import Response

from engine_ext.web.context import engine, user_name
from engine_ext.web.pages import answers, forms
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PAGE, process_page

pages = Pages("tasks", __name__)


@pages.show("/tasks", "viewer")
def inbox() -> str:
    offset = forms.position("offset") or 0
    tasks = engine.tasks.list(
        process=forms.chosen("process"),
        assignee=forms.text("assignee"),
        offset=offset,
        limit=PAGE + 1,
    )
    return render_template("tasks.html", tasks=tasks, offset=offset)


@pages.show("/tasks/<task>", "viewer")
def show(task: str) -> str:
    found = engine.tasks.get(task)
    case = engine.instance(found.case_id)
    known = case.variables | found.inputs
    elements = engine.versions.definition(case.process, str(case.version)).elements
    options = [(each.id, each.name or elements[each.target].name) for each in found.options]
    return process_page(
        "task.html",
        case.process,
        task=found,
        case=case,
        known=known,
        form=answers.prefilled(found.form, known),
        options=options,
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
    assignee = engine.tasks.assign(task, forms.text("assignee"), by=user_name()).assignee
    return f"The task is with {assignee} now." if assignee else "The task is free for anyone."
