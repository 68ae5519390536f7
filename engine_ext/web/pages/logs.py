"""Importing a log, and a process's data: its imports and export, and how long its cases are kept.

Between the preview and the import, the file stays in the browser, which sends it again. So any
node can answer either request, and a file that is only previewed is never stored.
"""

import hashlib

from flask import g, make_response, redirect, render_template, request, url_for
from werkzeug import Response

from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import counted
from engine_ext.history.import_records import Imported
from engine_ext.logs import LogPreview, Upload, preview_log
from engine_ext.logs.source import is_longer
from engine_ext.web.access import can, can_remove, require_right_to_remove
from engine_ext.web.context import engine, user_name
from engine_ext.web.pages import forms, guards, import_form, layout, wording
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PAGE, PROCESS, process_page
from engine_ext.web.uploads import as_log

pages = Pages("logs", __name__)

_TRIED_AT_ONCE = 2**20  # bytes, unpacked, that a request reads; the rest is left to a job
_LATEST_JOBS = 10


@pages.show("/import", "owner")
def upload(
    preview: LogPreview | None = None, outcome: Imported | None = None, tried: str = ""
) -> str:
    process = request.values.get("process", "").strip()
    is_known = process in layout.process_names()
    return render_template(
        "import.html",
        preview=preview,
        outcome=outcome,
        tried=tried,
        inherited=engine.imports.settings(process).given() if is_known else {},
        form=import_form,
        no_column=wording.NONE,
        latest=[job for job in engine.bulk.list() if job.kind == "import"][:_LATEST_JOBS],
    )


@pages.change("/import", "owner", upload, takes_log=True)
def read() -> Response:
    """A process's history changes only as a dry run of the same file and settings has shown."""
    if not (file := request.files.get("log")):
        raise InvalidInput("Choose the log file.")
    process, fresh = forms.text("process") or "", "fresh" in request.form
    log, is_import = as_log(file), "import" in request.form
    is_large = is_longer(log, _TRIED_AT_ONCE)
    if is_import and is_large:
        return _request(process, log, dry_run=process in layout.process_names())
    reading = engine.imports.options_for(process, import_form.options(), fresh=fresh)
    preview = preview_log(log, reading, first_bytes=_TRIED_AT_ONCE)
    if not is_import and (preview.problem or is_large or not process):
        return make_response(upload(preview))
    try:
        return _try_or_request(process, log, preview)
    except forms.REFUSALS as error:
        raise forms.Refused(error, preview=preview) from None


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
        inherited=engine.imports.settings(process).given(),
        jobs=engine.bulk.list(process, limit=_LATEST_JOBS) if can("owner") else [],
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
    activities, idle_limit = forms.lines("activities"), forms.text("idle_limit")
    with guards.as_shown(process, lambda: engine.posting.ending(process), "What ends a case"):
        engine.posting.set_ending(process, activities, idle_limit=idle_limit, by=user_name())
    return "What ends a case is saved."


@pages.change(f"{PROCESS}/retention", "administrator", data)
def set_retention(process: str) -> str | Response:
    """A period erases cases, so it is set only after their number has been shown."""
    erasure, period = engine.erasure, forms.text("period")
    if period and request.form.get("confirmed") != period:
        g.expiring = len(erasure.expired(process, period))
        return make_response(data(process))
    with guards.as_shown(process, lambda: erasure.retention_period(process), "The period"):
        erasure.set_retention(process, period, by=user_name())
    return f"Cases are erased {period} after their end." if period else "Cases are kept for good."


def _try_or_request(process: str, log: Upload, preview: LogPreview) -> Response:
    if preview.problem:
        raise InvalidInput(preview.problem)
    options, settings = import_form.options(), import_form.settings()
    with log.open("rb") as file:
        content, earlier = hashlib.sha256(file.read()).digest(), engine.imports.in_force(process)
    tried = guards.fingerprint([content, process, options, settings, earlier])
    asked = request.form.get("import")
    if asked == tried or (asked is not None and process not in layout.process_names()):
        return _request(process, log, dry_run=False)
    outcome = engine.imports.add(_checked(process), log, options, dry_run=True, **settings)
    return make_response(upload(preview, outcome, tried))


def _request(process: str, log: Upload, *, dry_run: bool) -> Response:
    options, settings = import_form.options(), import_form.settings()
    job = engine.import_jobs.request(
        _checked(process), log, options, dry_run=dry_run, by=user_name(), **settings
    )
    return redirect(url_for("jobs.show", process=process, job_id=job.id))


def _checked(process: str) -> str:
    if not process:
        raise InvalidInput("Name the process that this is the history of.")
    if "/" in process or not process.strip("."):
        raise InvalidInput("A process id is part of addresses, so it needs a letter, and no '/'.")
    return process
