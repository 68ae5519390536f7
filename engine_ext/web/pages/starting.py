"""The page that starts a case."""

from flask import request
from werkzeug import Response

from engine_ext.core.errors import Conflict
from engine_ext.web.context import engine, user_name
from engine_ext.web.pages import answers, forms, layout
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PROCESS, process_page

pages = Pages("starting", __name__)


@pages.show(f"{PROCESS}/start", "worker")
def form(process: str) -> str:
    labels, version = layout.labels_of(process), request.form.get("version")
    start_form = engine.versions.start_form(process, version if version in labels else None)
    shown = answers.shown(start_form, {}, engine.calendars.now(process))
    return process_page("start.html", process, labels=labels, form=shown)


@pages.change(f"{PROCESS}/start", "worker", form)
def start(process: str) -> Response:
    answers.note_posting()
    key = forms.text("key")
    if key and engine.cases.search(process=process, key=key):
        raise Conflict(f"There is a case with the reference {key!r} already.")
    version = forms.chosen("version")
    start_form = engine.versions.start_form(process, version)
    variables = answers.posted(start_form, {}, engine.calendars.now(process))
    case = engine.start(process, variables, key=key, version=version, by=user_name())
    return forms.done(
        f"The case has started on version {case.version}.", "cases.show", case_id=case.id
    )
