"""Finding and starting cases, one case's page, and what an operator can do to it."""

from contextlib import suppress
from typing import Any, cast, get_args

from flask import g, render_template, request
from msgspec.structs import replace
from werkzeug import Response

from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.ppis.definition import Measurement, Ppi
from engine_ext.runtime.cases import StatusFilter
from engine_ext.runtime.records import Case
from engine_ext.web.context import caller, engine, user_name
from engine_ext.web.pages import forms, guards, layout, wording
from engine_ext.web.pages.case_risk import risk_view
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PAGE, process_page
from engine_ext.web.pages.trail import overlays_of

pages = Pages("cases", __name__)

CASE = "/cases/<int:case_id>"
_LATEST_EVENTS = 200


@pages.show("/cases", "viewer")
def search() -> str:
    process, cases = forms.chosen("process"), []
    try:
        cases = _matching(process)
    except InvalidInput as error:
        g.problem = error
    return render_template(
        "cases.html",
        cases=cases,
        places={case.id: _places(case) for case in cases},
        labels=layout.labels_of(process) if process else [],
        statuses=get_args(StatusFilter),
    )


@pages.show(CASE, "viewer")
def show(case_id: int) -> str:
    case, history = engine.instance(case_id), engine.history(case_id)
    if case.origin != "engine":  # other systems' events can arrive late
        history.sort(key=lambda event: event.time or case.started_at)
    labels, drawn, names, places = layout.labels_of(case.process), None, {}, []
    if case.origin == "engine" and case.version and not case.damage:
        definition = engine.versions.definition(case.process, case.version)
        overlays = overlays_of(case, history, definition)
        drawn = layout.diagram(engine.versions.diagram(case.process, case.version), overlays)
        names = layout.step_names(definition)
    elif drawing := engine.attachments.drawing(case):
        overlays = overlays_of(replace(case, waits=drawing.waits), history, drawing)
        drawn, names = layout.diagram(drawing.bpmn, overlays), layout.step_names(drawing)
        places = _places(case)
    shown = history if "all" in request.args else history[-_LATEST_EVENTS:]
    return process_page(
        "case.html",
        case.process,
        case=case,
        history=shown,
        earlier=len(history) - len(shown),
        drawn=drawn,
        names=names,
        places=places,
        labels=labels,
        now=engine.clock.now(),
        routing=engine.experiments.explain(case_id),
        risk=risk_view(case),
        alarm=engine.adaptations.alarm(case_id),
        incidents=engine.incidents.list(case_id=case_id),
        messages=engine.messages.list(case_id=case_id, user=caller()),
        readings=_readings(case),
        unreported=_unreported(case),
        deadlines=engine.deadlines.of(case_id),
        calendar=None if case.damage else engine.calendars.of_case(case),
    )


@pages.change(f"{CASE}/<any(suspend, resume):verb>", "owner", show)
def hold(case_id: int, verb: str) -> str:
    case = getattr(engine.cases, verb)(case_id, by=user_name())
    return f"The case is {case.status}."


@pages.change(f"{CASE}/cancel", "owner", show)
def cancel(case_id: int) -> str:
    engine.cases.cancel(case_id, reason=forms.text("reason"), by=user_name())
    return "The case is cancelled."


@pages.change(f"{CASE}/variables", "owner", show)
def set_variables(case_id: int) -> str:
    if not (variables := forms.variables()):
        raise InvalidInput("Give at least one variable, as name = value.")
    engine.cases.set_variables(case_id, variables, by=user_name())
    return "The variables are set."


@pages.change(f"{CASE}/priority", "owner", show)
def set_priority(case_id: int) -> str:
    priority = forms.whole("priority", "The priority") or 0
    with guards.case_as_shown(case_id, lambda case: case.priority, "The priority"):
        engine.cases.set_priority(case_id, priority, by=user_name())
    return f"The priority is {priority} now."


@pages.change(f"{CASE}/migrate", "owner", show)
def migrate(case_id: int) -> str:
    target = request.form["version"]
    with guards.case_as_shown(case_id, lambda case: case.version, "The case's version") as case:
        [move] = engine.migrate(case.process, target, cases=[case_id], by=user_name())
    if not move.moved:
        reason = wording.named(move.reason, layout.step_names_of(case.process))
        raise Conflict(f"The case stays where it is. {reason}")
    return f"The case is on version {target} now."


@pages.change(f"{CASE}/<any(messages, signals):kind>", "worker", show)
def send(case_id: int, kind: str) -> str:
    """To the wait that the page showed, so that a second press cannot answer the next one."""
    name = request.form["name"]
    if (wait := forms.whole("wait", "The wait")) is None:
        raise Conflict("This page is out of date. Load it again.")
    send = engine.messages.submit if kind == "messages" else engine.messages.signal
    send(name, forms.variables(), case_id=case_id, wait=wait, by=user_name())
    waits = any(each.token == wait for each in engine.instance(case_id).waits)
    return f"{name} is kept until the case can go on." if waits else f"{name} is delivered."


@pages.change(f"{CASE}/report", "owner", show)
def report(case_id: int) -> str:
    name, value = request.form["ppi"], forms.number("value", "The value")
    if value is None:
        raise InvalidInput(f"Give the value of {name}.")
    with guards.case_as_shown(case_id, _unreported, "What is reported"):
        engine.ppis.report(case_id, name, value, by=user_name())
    return f"{name} is reported."


@pages.change(f"{CASE}/alarm/<any(approve, decline):verb>", "owner", show)
def answer(case_id: int, verb: str) -> str:
    alarm = getattr(engine.adaptations, verb)(case_id, by=user_name())
    return {
        "adapted": f"The case is adapted: {alarm.actions}.",
        "too_late": "The case is past the point where this changes its path.",
        "declined": "The alarm is declined.",
    }[alarm.status]


@pages.change(f"{CASE}/erase", "administrator", show)
def erase(case_id: int) -> Response:
    engine.erasure.erase(case_id, by=user_name())
    return forms.done(f"Case {case_id} is erased.", ".search")


def _matching(process: str | None) -> list[Case]:
    """A number that is no case's reference is tried as a case's own number."""
    key = forms.text("key")
    filters: dict[str, Any] = {
        "version": forms.chosen("version") if process else None,
        "status": cast(StatusFilter | None, forms.text("status")),
        "variables": forms.variables("variable"),
        "or_text": forms.variables("variable", str),  # 12345 may be a postcode
        "before": forms.position("before"),
    }
    cases = engine.cases.search(process=process, key=key, limit=PAGE + 1, user=caller(), **filters)
    number = (key or "").removeprefix("#")
    if not cases and number.isdecimal() and not (process or any(filters.values())):
        with suppress(NotFound):
            return (
                [engine.instance(int(number))] if engine.teams.sees(caller(), int(number)) else []
            )
    return cases


def _places(case: Case) -> list[str]:
    """Where it stands: at its tasks, or else at what it waits for."""
    if not case.ended_at and (drawing := engine.attachments.drawing(case)):
        names = layout.step_names(drawing)
        return [names[wait.element] for wait in drawing.waits if wait.element in names]
    if case.tasks or case.damage or not (case.waits and case.version):
        return list(dict.fromkeys(task.name for task in case.tasks))
    names = layout.step_names(engine.versions.definition(case.process, case.version))
    return list(dict.fromkeys(names[wait.element] for wait in case.waits))


def _readings(case: Case) -> list[tuple[Ppi, Measurement]]:
    if case.status != "completed" or not (ppis := engine.ppis.list(case.process)):
        return []
    return [(ppi, ppi.read(trace)) for trace in engine.log.traces_of([case.id]) for ppi in ppis]


def _unreported(case: Case) -> list[str]:
    reported = ((ppi, read) for ppi, read in _readings(case) if ppi.measure == "reported")
    return [ppi.name for ppi, read in reported if read.value is None]
