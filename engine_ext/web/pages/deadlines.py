"""A process's calendar and the rules of its deadlines."""

from flask import request

from engine_ext.core.errors import Conflict
from engine_ext.core.terms import parse_term
from engine_ext.web.context import engine, user_name
from engine_ext.web.pages import forms, guards, layout
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PROCESS, process_page

pages = Pages("deadlines", __name__)

_WAITING_TYPES = ("Task", "task", "subProcess", "callActivity", "intermediateCatchEvent")


@pages.show(f"{PROCESS}/deadlines", "viewer")
def show(process: str) -> str:
    calendar, rules = engine.calendars.get(process), engine.deadlines.list(process)
    now, elements = engine.clock.now(), layout.elements_of(process)
    return process_page(
        "deadlines.html",
        process,
        calendar=calendar,
        is_owners=engine.calendars.is_owners(process),
        days_off=calendar.days_off(calendar.day_of(now)),
        rules=rules,
        owners=engine.deadlines.owners(process),
        from_today={rule.name: parse_term(rule.length).after(now, calendar) for rule in rules},
        names={each.id: each.name for each in elements},
        steps={each.name: each.name for each in elements if each.type.endswith(_WAITING_TYPES)},
    )


@pages.change(f"{PROCESS}/calendar", "owner", show)
def set_calendar(process: str) -> str:
    with guards.as_shown(process, lambda: engine.calendars.get(process), "The calendar"):
        settings = {name: forms.text(name) for name in ("zone", "hours", "holidays", "closed")}
        engine.calendars.set(process, by=user_name(), **settings)
    return "The calendar is saved. The deadlines of open cases follow it."


@pages.change(f"{PROCESS}/calendar/reset", "owner", show)
def reset_calendar(process: str) -> str:
    with guards.as_shown(process, lambda: engine.calendars.get(process), "The calendar"):
        engine.calendars.reset(process, by=user_name())
    return "Your calendar is dropped."


@pages.change(f"{PROCESS}/deadlines/define", "owner", show)
def add(process: str) -> str:
    name = forms.text("name") or ""
    if _rule(process, name):
        raise Conflict(f"There is a deadline called {name!r} already. Change it above.")
    return _define(process, name)


@pages.change(f"{PROCESS}/deadlines/<name>/change", "owner", show)
def change(process: str, name: str) -> str:
    with guards.as_shown(process, lambda: _rule(process, name), "The deadline"):
        return _define(process, name)


@pages.change(f"{PROCESS}/deadlines/<name>/remove", "owner", show)
def remove(process: str, name: str) -> str:
    with guards.as_shown(process, lambda: _rule(process, name), "The deadline"):
        engine.deadlines.remove(process, name, by=user_name())
    return f"Your definition of {name} is removed."


def _rule(process: str, name: str) -> object:
    return next((rule for rule in engine.deadlines.list(process) if rule.name == name), None)


def _define(process: str, name: str) -> str:
    keys = ("length", "since", "until", "extension", "extensions")
    settings = {key: forms.text(key) for key in keys}
    paused_during = request.form.getlist("paused_during")
    engine.deadlines.define(process, name, paused_during=paused_during, by=user_name(), **settings)
    return f"The deadline {name} is saved. Open cases follow it."
