"""Incidents, kept messages and the audit trail."""

from collections.abc import Iterator, Sequence
from typing import Any, cast, get_args

from flask import flash, redirect, render_template, request, url_for
from werkzeug import Response

from engine_ext.core.events import Event
from engine_ext.runtime.cases import VARIABLES_SET
from engine_ext.runtime.message_store import MessageStatus
from engine_ext.web.context import caller, engine, user_name
from engine_ext.web.pages import forms
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PAGE, process_names, seen_incidents, step_names_of
from engine_ext.work.audit import AuditEntry
from engine_ext.work.incidents import Incident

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
    if refused := (request.view_args or {}).get("incident_id"):  # newer ones may have come
        own = engine.incidents.get(refused)
        found[:0] = [own] * (own not in found[:PAGE] and not own.resolved_at)
    return render_template("incidents.html", incidents=found, resolved=resolved, **_names(found))


@pages.change("/incidents/<int:incident_id>/retry", "owner", incidents)
def retry(incident_id: int) -> str | Response:
    tried = engine.incidents.get(incident_id)
    before = {each.id for each in _of_case(tried)}
    engine.incidents.retry(incident_id, forms.variables(), by=user_name())
    if tried.source != "element" or tried.case_id is None:
        return "It will be tried again in a moment. If it keeps failing, it comes back here."
    if stopped := {
        each.element for each in _of_case(tried) if each.id not in before and each.can_retry
    }:
        further = "That step went through, but the case has stopped at a later one."
        flash("It was tried, and failed again." if tried.element in stopped else further, "warning")
        return redirect(url_for(".incidents", case=tried.case_id))
    return f"That step went through, and the case is {engine.instance(tried.case_id).status}."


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
    values = dict(_values_set(entries))
    return render_template(
        "audit.html", entries=entries, chosen=process, values=values, **_names(entries)
    )


def _of_case(incident: Incident) -> list[Incident]:
    return engine.incidents.list(case_id=incident.case_id) if incident.case_id else []


def _names(items: Sequence[Incident | AuditEntry]) -> dict[str, Any]:
    """The keys of their cases, and the names of their processes' steps."""
    processes = process_names().keys() & {each.process for each in items if each.case_id}
    return {
        "keys": engine.cases.keys([each.case_id for each in items if each.case_id]),
        "names": {each: step_names_of(each) for each in processes},
    }


def _values_set(entries: list[AuditEntry]) -> Iterator[tuple[int, dict[str, Any]]]:
    """The trail outlives an erasure, so it holds no variables. A case's history does."""
    edits: dict[int, list[Event]] = {}
    for entry in entries:  # newest first
        if entry.action == VARIABLES_SET and entry.case_id:
            if entry.case_id not in edits:
                events = engine.log.events_of(entry.case_id)
                edits[entry.case_id] = [event for event in events if event.kind == "edit"]
            left = edits[entry.case_id]
            own = [e for e in left if e.participant == entry.by and e.time and e.time <= entry.at]
            if own:
                left.remove(own[-1])
                yield entry.id, own[-1].data
