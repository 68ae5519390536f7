"""The page that starts a case."""

from werkzeug import Response

from engine_ext.core.errors import Conflict
from engine_ext.web.context import engine, user_name
from engine_ext.web.pages import forms, layout
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PROCESS, process_page

pages = Pages("starting", __name__)


@pages.show(f"{PROCESS}/start", "worker")
def form(process: str) -> str:
    return process_page("start.html", process, labels=layout.labels_of(process))


@pages.change(f"{PROCESS}/start", "worker", form)
def start(process: str) -> Response:
    key = forms.text("key")
    if key and engine.cases.search(process=process, key=key):
        raise Conflict(f"There is a case with the reference {key!r} already.")
    version = forms.chosen("version")
    case = engine.start(process, forms.variables(), key=key, version=version, by=user_name())
    return forms.done(
        f"The case has started on version {case.version}.", "cases.show", case_id=case.id
    )
