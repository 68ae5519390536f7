"""Incidents, kept messages and the audit trail."""

from typing import cast, get_args

from flask import render_template, request

from engine_ext.core.errors import Conflict
from engine_ext.runtime.message_store import MessageStatus
from engine_ext.web.context import caller, engine, user_name
from engine_ext.web.pages import forms
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PAGE, elements_of, seen_incidents

pages = Pages("operations", __name__)


@pages.show("/incidents", "viewer")
def incidents() -> str:
    resolved = bool(request.args.get("resolved"))
    found = engine.incidents.list(
        process=forms.chosen("process"),
        case_id=forms.position("case"),
        resolved=resolved,
        before=forms.position("before"),
        limit=PAGE + 1,
        among=seen_incidents(),
    )
    processes = {each.process for each in found if each.process and each.element}
    names = {
        each: {element.id: element.name for element in elements_of(each)} for each in processes
    }
    return render_template("incidents.html", incidents=found, resolved=resolved, names=names)


@pages.change("/incidents/<int:incident_id>/retry", "owner", incidents)
def retry(incident_id: int) -> str:
    incidents = engine.incidents
    incidents.retry(incident_id, forms.variables(), by=user_name())
    tried = incidents.get(incident_id)
    for again in incidents.list(case_id=tried.case_id) if tried.source == "element" else ():
        if again.id > tried.id and (again.source, again.element) == (tried.source, tried.element):
            raise Conflict(f"It was tried, and failed again: {again.message}")
    return "The work is under way again."


@pages.change("/incidents/<int:incident_id>/dismiss", "owner", incidents)
def dismiss(incident_id: int) -> str:
    engine.incidents.dismiss(incident_id, by=user_name())
    return "The incident is dismissed."


@pages.show("/messages", "viewer")
def messages() -> str:
    found = engine.messages.list(
        process=forms.chosen("process"),
        status=cast(MessageStatus | None, forms.text("status")),
        before=forms.position("before"),
        limit=PAGE + 1,
        user=caller(),
    )
    return render_template("messages.html", messages=found, statuses=get_args(MessageStatus))


@pages.change("/messages/<int:message_id>/release", "owner", messages)
def release(message_id: int) -> str:
    receipt = engine.messages.release(message_id, by=user_name())
    return "It is delivered." if receipt.case else "It is kept until a case waits for it."


@pages.change("/messages/<int:message_id>/discard", "owner", messages)
def discard(message_id: int) -> str:
    engine.messages.discard(message_id, by=user_name())
    return "The message is discarded."


@pages.show("/audit", "owner")
def audit() -> str:
    process, own = forms.chosen("process"), caller().processes
    if process is None and own is not None:
        process = next(iter(own), "")
    entries = engine.audit.list(process=process, before=forms.position("before"), limit=PAGE + 1)
    return render_template("audit.html", entries=entries, chosen=process)
