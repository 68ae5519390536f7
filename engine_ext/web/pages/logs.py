"""Importing a log, and a process's data: its imports and export, and how long its cases are kept.

Between the preview and the import, the file stays in the browser, which sends it again. So any
node can answer either request, and a file that is never imported is never stored.
"""

import hashlib
import textwrap
from pathlib import Path
from typing import Any

from flask import g, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug import Response

from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import counted, read_settings
from engine_ext.history.import_records import Imported, describe
from engine_ext.logs import LogOptions, LogPreview, preview_log
from engine_ext.web.access import can_remove, require_right_to_remove, requires
from engine_ext.web.context import engine, user_name
from engine_ext.web.errors import status_of
from engine_ext.web.pages import forms, layout
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PAGE, PROCESS, process_page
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
_NO_SETTINGS = ("csrf_token", "import")
_LONGEST_MESSAGE = 500


@pages.show("/import", "owner")
def upload(
    preview: LogPreview | None = None, outcome: Imported | None = None, shown: str = ""
) -> str:
    process = request.values.get("process", "").strip()
    is_known = process in layout.process_names()
    return render_template(
        "import.html",
        preview=preview,
        outcome=outcome,
        shown=shown,
        inherited=describe(engine.imports.settings(process).given()) if is_known else "",
        roles=ROLES,
        no_column=NO_COLUMN,
    )


@pages.post("/import")
@requires("owner", takes_log=True)
def read() -> ResponseReturnValue:
    """A process's history changes only as a preview of the same file and settings has shown."""
    preview = None
    try:
        if not (file := request.files.get("log")):
            raise InvalidInput("Choose the log file.")
        with saved(file) as path:
            process, options, shown = forms.text("process"), _options(), _fingerprint(path)
            reading = engine.imports.options_for(process or "", options, fresh=_ticked("fresh"))
            preview = preview_log(path, reading)
            is_known = process in layout.process_names()
            if "import" in request.form and (request.form["import"] == shown or not is_known):
                return _show_imported(_import(path, options, dry_run=False))
            if process and not preview.problem:
                return upload(preview, _import(path, options, dry_run=True), shown)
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
        retention=engine.erasure.retention_period(process),
        imports=engine.imports.list(process, before=forms.position("before"), limit=PAGE + 1),
        inherited=describe(engine.imports.settings(process).given()),
        can_remove=can_remove(process),
    )


@pages.change(f"{PROCESS}/imports/<int:import_id>/undo", "owner", data)
def undo(process: str, import_id: int) -> str:
    return str(engine.imports.undo(process, import_id, by=user_name()))


@pages.change(f"{PROCESS}/removal", "owner", data)
def remove(process: str) -> Response:
    require_right_to_remove(process)
    if forms.text("name") != process.strip():
        raise InvalidInput(f"To remove the process, type its id: {process}")
    cases = engine.erasure.remove_process(process, by=user_name())
    return forms.done(f"{process} is removed, with {counted(cases, 'case')}.", "overview.home")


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


def _import(path: Path, options: LogOptions, *, dry_run: bool) -> Imported:
    if (process := forms.text("process")) is None:
        raise InvalidInput("Name the process that this is the history of.")
    if "/" in process or not process.strip("."):
        raise InvalidInput("A process id is part of addresses, so it needs a letter, and no '/'.")
    return engine.imports.add(
        process,
        path,
        options,
        version=forms.text("version"),
        end_activities=_lines("end_activities") or None,
        key_prefix=forms.text("key_prefix"),
        correct=_ticked("correct"),
        fresh=_ticked("fresh"),
        dry_run=dry_run,
        by=user_name(),
    )


def _show_imported(imported: Imported) -> Response:
    cases, events = counted(imported.cases, "new case"), counted(imported.events, "event")
    message = " ".join([f"Imported {cases} and {events}.", *imported.sentences()])
    # It travels in a cookie.
    short = textwrap.shorten(message, _LONGEST_MESSAGE, placeholder=" …")
    return forms.done(short, "mining.show", process=imported.process)


def _fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    settings = sorted(request.form.items())
    digest.update(repr([(k, v) for k, v in settings if v and k not in _NO_SETTINGS]).encode())
    return digest.hexdigest()


def _ticked(name: str) -> bool:
    return name in request.form


def _options() -> LogOptions:
    given: dict[str, Any] = {role: forms.chosen(role) for role in ROLES}
    given = {role: "" if column == NO_COLUMN else column for role, column in given.items()}
    for name in ("timezone", "day_first", "date_format", "decimal", "encoding", "sheet"):
        given[name] = forms.text(name)
    given = {name: value for name, value in given.items() if value is not None}
    return read_settings("A setting", {**given, "where": _lines("where")}, LogOptions)


def _lines(name: str) -> list[str]:
    return [line.strip() for line in (forms.text(name) or "").split("\n") if line.strip()]
