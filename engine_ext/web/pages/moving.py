"""Moving the open cases of one version to another, as a dry run has shown."""

from collections import Counter

import msgspec
from flask import flash, redirect, request, url_for
from werkzeug import Response

from engine_ext.core.errors import NotFound
from engine_ext.runtime.migration import counterparts
from engine_ext.runtime.move_jobs import Moved, MoveRequest
from engine_ext.web.context import engine, user_name
from engine_ext.web.pages import forms
from engine_ext.web.pages.layout import PROCESS, labels_of, process_page, step_names
from engine_ext.web.pages.versions import pages
from engine_ext.work.bulk_store import BulkJob

_LINKED = 8  # of the cases that stay for one reason


@pages.show(f"{PROCESS}/migration", "owner")
def migration(process: str) -> str:
    labels = labels_of(process)
    if len(labels) < 2:
        return process_page("migration.html", process, labels=labels)
    job = _job(process)
    asked = msgspec.convert(job.request, MoveRequest) if job else None
    result = msgspec.convert(job.result, Moved) if job and job.result else Moved()
    source, target = _ends(process, asked)
    old, new = (engine.versions.definition(process, label) for label in (source, target))
    tokens = engine.cases.token_counts(process, source)
    failed = engine.cases.token_counts(process, source, kind="incident")
    linked = {reason: ids[:_LINKED] for reason, ids in result.stayed.items()}
    return process_page(
        "migration.html",
        process,
        labels=labels,
        source=source,
        target=target,
        tokens=tokens,
        elsewhere=engine.cases.open_elsewhere(process, source),
        kept=new.elements,
        offers={
            key: counterparts(old, key, new, has_incident=key in failed)
            for key in old.elements
            if key in tokens or key not in new.elements
        },
        old_names=step_names(old),
        names=step_names(old) | step_names(new),
        job=job,
        mapping=asked.mapping if asked else {},
        result=result,
        linked=linked,
        keys=engine.cases.keys([each for ids in linked.values() for each in ids]),
    )


@pages.change(f"{PROCESS}/migration", "owner", migration)
def migrate(process: str) -> Response:
    source, target, job = request.args["source"], request.args["target"], _job(process)
    mapping = {key[4:]: new for key, new in request.form.items() if key.startswith("map:") and new}
    if (
        "move" in request.form
        and job
        and msgspec.convert(job.request, MoveRequest).mapping == mapping
    ):
        job = engine.bulk.confirm(process, job.id, by=user_name())
    else:
        if "move" in request.form:
            flash("Nothing has moved, as these steps differ from the dry run's.", "warning")
        job = engine.move_jobs.request(
            process, target, source=source, mapping=mapping, dry_run=True, by=user_name()
        )
    return redirect(url_for(".migration", process=process, job=job.id))


def _job(process: str) -> BulkJob | None:
    if (number := forms.position("job")) is None:
        return None
    if (job := engine.bulk.get(process, number)).kind != "move":
        raise NotFound(f"Job {number} moves no cases.")
    return job


def _ends(process: str, asked: MoveRequest | None) -> tuple[str, str]:
    """By default, from the version with the most open cases to the active or the latest one."""
    labels, open_cases = labels_of(process), Counter[str | None]()
    for count in engine.cases.counts(process):
        open_cases[count.version] += count.cases * (count.status in ("running", "suspended"))
    source = asked.source if asked else forms.chosen("source")
    target = asked.to if asked else forms.chosen("target")
    active = engine.processes.get(process).active
    if target is None:
        target = active if active and active != source else [v for v in labels if v != source][-1]
    others = [label for label in labels if label != target]
    return source or max(others, key=open_cases.__getitem__), target
