"""Importing a log, and a process's data: its export, what ends its cases, how long they are kept.

Between the preview and the import, the file stays in the browser, which sends it again. So any
node can answer either request, and a file that is never imported is never stored.
"""

from pathlib import Path
from typing import Any

from flask import g, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug import Response

from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import counted, read_settings
from engine_ext.logs import LogOptions, LogPreview, preview_log
from engine_ext.web.access import requires
from engine_ext.web.context import engine, user_name
from engine_ext.web.errors import status_of
from engine_ext.web.pages import forms, layout
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PROCESS, process_page
from engine_ext.web.uploads import saved

pages = Pages("logs", __name__)

ROLES = {
    "case": "Case",
    "activity": "Activity",
    "timestamp": "Time of completion",
    "start": "Time of start",
    "participant": "Who did it",
    "lifecycle": "Lifecycle",
}
NO_COLUMN = "(none)"


@pages.show("/import", "owner")
def upload(preview: LogPreview | None = None) -> str:
    return render_template("import.html", preview=preview, roles=ROLES, no_column=NO_COLUMN)


@pages.post("/import")
@requires("owner", takes_log=True)
def read() -> ResponseReturnValue:
    preview = None
    try:
        if not (file := request.files.get("log")):
            raise InvalidInput("Choose the log file.")
        with saved(file) as path:
            options = _options()
            preview = preview_log(path, options)
            if "import" in request.form:
                return _import(path, options)
    except forms.REFUSALS as error:
        g.problem = error
        return upload(preview), status_of(error)
    return upload(preview)


@pages.show(f"{PROCESS}/data", "viewer")
def data(process: str) -> str:
    return process_page(
        "data.html",
        process,
        cases=layout.cases_by_status(process),
        labels=layout.labels_of(process),
        ending=engine.posting.ending(process),
        retention=engine.erasure.retention(process),
    )


@pages.change(f"{PROCESS}/ending", "owner", data)
def set_ending(process: str) -> str:
    engine.posting.set_ending(
        process, _lines("activities"), idle_limit=forms.text("idle_limit"), by=user_name()
    )
    return "What ends a case is saved."


@pages.change(f"{PROCESS}/retention", "administrator", data)
def set_retention(process: str) -> str | Response:
    """A period erases cases, so it is set only after their number has been shown."""
    erasure, period = engine.erasure, forms.text("period")
    if period and request.form.get("confirmed") != period:
        g.expiring = len(erasure.expired(process, period))
        return Response(data(process), mimetype="text/html")
    erasure.set_retention(process, period, by=user_name())
    return f"Cases are erased {period} after their end." if period else "Cases are kept for good."


def _import(path: Path, options: LogOptions) -> Response:
    if (process := forms.text("process")) is None:
        raise InvalidInput("Name the process that this is the history of.")
    if "/" in process or not process.strip("."):
        raise InvalidInput("A process id is part of addresses, so it needs a letter, and no '/'.")
    imported = engine.imports.add(
        process,
        path,
        options,
        version=forms.text("version"),
        end_activities=_lines("end_activities") or None,
        key_prefix=forms.text("key_prefix") or "",
        by=user_name(),
    )
    cases, events = counted(imported.cases, "new case"), counted(imported.events, "event")
    message = f"Imported {cases} and {events}."
    if imported.extended or imported.unchanged:
        message += (
            f" Of known cases, {imported.extended:,} went on and {imported.unchanged:,} did not."
        )
    return forms.done(message, "mining.show", process=process)


def _options() -> LogOptions:
    given: dict[str, Any] = {role: forms.chosen(role) for role in ROLES}
    given = {role: "" if column == NO_COLUMN else column for role, column in given.items()}
    for name in ("timezone", "day_first", "date_format", "decimal", "encoding", "sheet"):
        given[name] = forms.text(name)
    given = {name: value for name, value in given.items() if value is not None}
    return read_settings("A setting", {**given, "where": _lines("where")}, LogOptions)


def _lines(name: str) -> list[str]:
    return [line.strip() for line in (forms.text(name) or "").split("\n") if line.strip()]
