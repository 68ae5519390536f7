"""Incidents and the audit trail."""

from flask import Blueprint, render_template, request

from engine_ext.core.errors import Conflict
from engine_ext.web.access import requires
from engine_ext.web.context import current_engine, user_name
from engine_ext.web.pages import forms
from engine_ext.web.pages.layout import PAGE, elements_of

blueprint = Blueprint("operations", __name__)


@blueprint.get("/incidents")
@requires("viewer")
def incidents() -> str:
    resolved = bool(request.args.get("resolved"))
    found = current_engine().incidents.list(
        process=forms.chosen("process"),
        case_id=forms.position("case"),
        resolved=resolved,
        before=forms.position("before"),
        limit=PAGE + 1,
    )
    processes = {each.process for each in found if each.process and each.element}
    names = {
        each: {element.id: element.name for element in elements_of(each)} for each in processes
    }
    return render_template("incidents.html", incidents=found, resolved=resolved, names=names)


@blueprint.post("/incidents/<int:incident_id>/retry")
@requires("owner")
@forms.changes(incidents)
def retry(incident_id: int) -> str:
    incidents = current_engine().incidents
    incidents.retry(incident_id, forms.variables(), by=user_name())
    tried = incidents.get(incident_id)
    for again in incidents.list(case_id=tried.case_id) if tried.source == "element" else ():
        if again.id > tried.id and (again.source, again.element) == (tried.source, tried.element):
            raise Conflict(f"It was tried, and failed again: {again.message}")
    return "The work is under way again."


@blueprint.post("/incidents/<int:incident_id>/dismiss")
@requires("owner")
@forms.changes(incidents)
def dismiss(incident_id: int) -> str:
    current_engine().incidents.dismiss(incident_id, by=user_name())
    return "The incident is dismissed."


@blueprint.get("/audit")
@requires("owner")
def audit() -> str:
    entries = current_engine().audit.list(
        process=forms.chosen("process"), before=forms.position("before"), limit=PAGE + 1
    )
    return render_template("audit.html", entries=entries)
