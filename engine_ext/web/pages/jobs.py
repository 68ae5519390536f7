"""An import's progress and result, and the buttons of every bulk job."""

import msgspec
from flask import redirect, render_template, url_for
from werkzeug import Response

from engine_ext.history.import_jobs import ImportRequest
from engine_ext.history.import_records import Imported
from engine_ext.web.context import engine, user_name
from engine_ext.web.pages import import_form
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PROCESS

pages = Pages("jobs", __name__)

JOB = f"{PROCESS}/jobs/<int:job_id>"


@pages.show(JOB, "owner")
def show(process: str, job_id: int) -> str | Response:
    job = engine.bulk.get(process, job_id)
    if job.kind == "move":
        return redirect(url_for("versions.migration", process=process, job=job.id))
    asked = msgspec.convert(job.request, ImportRequest)
    return render_template(
        "import_job.html",
        job=job,
        file=asked.file,
        result=job.result and msgspec.convert(job.result, Imported),
        again=url_for("logs.upload", process=process, **import_form.as_typed(asked)),
        words=import_form.WORDS,
    )


@pages.change(f"{JOB}/<any(confirm, cancel):verb>", "owner", show)
def steer(process: str, job_id: int, verb: str) -> Response:
    getattr(engine.bulk, verb)(process, job_id, by=user_name())
    return redirect(url_for(".show", process=process, job_id=job_id))
