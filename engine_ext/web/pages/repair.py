"""An owner's page for one case: its deadlines, the step that it is at, and its timers."""

from flask import make_response, request
from werkzeug import Response

from engine_ext.core.errors import InvalidInput
from engine_ext.runtime.repair import RepairReport
from engine_ext.web.context import engine, user_name
from engine_ext.web.pages import forms, guards, layout, wording
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import process_page
from engine_ext.web.pages.trail import overlays_of

pages = Pages("repair", __name__)

REPAIR = "/cases/<int:case_id>/repair"


@pages.show(REPAIR, "owner")
def show(case_id: int, tried: RepairReport | None = None) -> str:
    case = engine.instance(case_id)
    if case.origin != "engine" or case.ended_at or case.damage or not case.version:
        return process_page("repair.html", case.process, case=case, steps=None)
    definition = engine.versions.definition(case.process, case.version)
    names = layout.step_names(definition)
    overlays = overlays_of(case, engine.history(case_id), definition)
    return process_page(
        "repair.html",
        case.process,
        case=case,
        drawn=layout.diagram(engine.versions.diagram(case.process, case.version), overlays),
        names=names,
        steps={each.id: names[each.id] for each in engine.repairs.destinations(case_id)},
        deadlines=engine.deadlines.of(case_id),
        calendar=engine.calendars.of_case(case),
        tried=tried,
    )


@pages.change(f"{REPAIR}/step", "owner", show)
def send_to(case_id: int) -> Response:
    step, dry_run = forms.chosen("step") or "", _is_dry_run("step")
    withdrawing = None if dry_run else request.form.getlist("withdrawing", int)
    report = engine.repairs.send_to(
        case_id,
        step,
        reason=forms.text("reason"),
        dry_run=dry_run,
        withdrawing=withdrawing,
        by=user_name(),
    )
    return _answer(report, "The case is sent to that step.")


@pages.change(f"{REPAIR}/timers/<int:timer>", "owner", show)
def reschedule(case_id: int, timer: int) -> Response:
    due, reason = forms.text("due") or "", forms.text("reason")
    report = engine.repairs.reschedule(
        case_id, timer, due, reason=reason, dry_run=_is_dry_run("due"), by=user_name()
    )
    return _answer(report, "The timer is rescheduled.")


@pages.change(f"{REPAIR}/deadlines/<name>/<any(extend, move):verb>", "owner", show)
def change_deadline(case_id: int, name: str, verb: str) -> Response:
    reason = forms.text("reason")
    if verb == "extend":
        left = forms.whole("left", "The extensions left")
        after = engine.deadlines.extend(case_id, name, left=left, reason=reason, by=user_name())
    elif to := forms.text("to"):
        with guards.case_as_shown(case_id, lambda _: _last_day(case_id, name), "The deadline"):
            after = engine.deadlines.move(case_id, name, to, reason=reason, by=user_name())
    else:
        raise InvalidInput("Give the new date.")
    calendar = engine.calendars.of_case(engine.instance(case_id))
    ends = wording.office_time(after.due, calendar) if after.due else ""
    paused = ", plus the rest of its pause" if after.status == "paused" else ""
    return forms.done(f"The deadline now ends {ends}{paused}.", "cases.show", case_id=case_id)


def _last_day(case_id: int, name: str) -> object:
    """None while it is paused, as it then moves by itself."""
    running = (each for each in engine.deadlines.of(case_id) if each.status != "paused")
    return next((each.due for each in running if each.name == name), None)


def _is_dry_run(field: str) -> bool:
    """What was changed after the dry run is tried in its turn."""
    return "confirm" not in request.form or request.form.get("tried") != request.form.get(field)


def _answer(report: RepairReport, done: str) -> Response:
    if report.dry_run:
        return make_response(show(report.case_id, report))
    return forms.done(done, "cases.show", case_id=report.case_id)
