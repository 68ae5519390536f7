"""Defining PPIs, and their trends."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, time
from statistics import fmean
from typing import Any

from flask import make_response, request
from markupsafe import Markup
from msgspec.structs import asdict
from werkzeug import Response

from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.core.events import Trace
from engine_ext.ppis.definition import Ppi
from engine_ext.ppis.service import ExperimentChoice
from engine_ext.ppis.summaries import PERIOD_DAYS, Figures, Preview, Summary
from engine_ext.web.context import engine, user_name
from engine_ext.web.pages import forms, guards, layout, wording
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PROCESS, process_page

pages = Pages("ppis", __name__)

_MOST_PERIODS = 90  # in a chart; the latest
_SAMPLED = 10  # completed cases; the latest

# What the form calls each measure, and which of its fields that one uses.
MEASURES = {
    "duration": ("How long a case takes", ()),
    "between": ("The time between two steps", ("start", "end")),
    "count": ("How often a step happens", ("element",)),
    "variable": ("A number in the case, such as its cost", ("variable",)),
    "expression": ("A formula over the case's data", ("expression",)),
    "reported": ("A value that is reported later, such as a rating", ("wait",)),
}
_MAY_LACK_A_VALUE = ("between", "variable", "expression")
EXPERIMENT_CHOICES: dict[ExperimentChoice, str] = {
    "keep": "Keep it going, with the definition that it started with",
    "stop": "Stop it, so that a new one can use this definition",
}


@pages.show(f"{PROCESS}/ppis", "viewer")
def show(process: str) -> str:
    ppis = engine.ppis.list(process)
    if not ppis:
        return process_page("ppis.html", process, ppis=ppis)
    name = forms.chosen("name") or ppis[0].name
    summary = engine.ppis.summary(process, name, period=forms.chosen("period"))
    by_version = request.args.get("lines") == "each"
    return process_page(
        "ppis.html",
        process,
        ppis=ppis,
        summary=summary,
        periods=PERIOD_DAYS,
        by_version=by_version,
        in_experiment=_in_experiment(process, name),
        unreadable=_latest_problem(process, summary.ppi),
        **_charts(summary, by_version),
    )


@pages.show(f"{PROCESS}/ppis/define", "owner")
def form(process: str, preview: Preview | None = None) -> str:
    name = request.args.get("name")
    steps = (each for each in layout.elements_of(process) if each.leaves_event)
    ppi = engine.ppis.get(process, name) if name else None
    seen = [activity.name for activity in engine.mining.model(process).activities]
    latest = engine.cases.search(process=process, status="completed", limit=_SAMPLED)
    return process_page(
        "ppi_form.html",
        process,
        ppi=ppi,
        typed=_as_typed(ppi) if ppi else {},
        measures=MEASURES,
        in_experiment=ppi and _in_experiment(process, ppi.name),
        choices=EXPERIMENT_CHOICES,
        steps=list(dict.fromkeys([*layout.names_of(steps), *seen, *(ppi.elements if ppi else ())])),
        variables=sorted({variable for case in latest for variable in case.variables}),
        preview=preview,
    )


@pages.change(f"{PROCESS}/ppis/define", "owner", form)
def define(process: str) -> Response:
    ppis, edited = engine.ppis, request.args.get("name")
    name, measure = edited or forms.text("ppi") or "", forms.text("measure") or ""
    own = MEASURES.get(measure, ("", ()))[1]
    settings = {field: forms.text(field) for field in ("measure", "better", "target", *own)}
    if measure in ("duration", "between"):
        settings["working_time"] = forms.text("working_time") and "yes"
    if measure in _MAY_LACK_A_VALUE:
        settings["default"] = forms.text("default")
    if missing := [field for field in own if not settings[field] and field != "wait"]:
        raise InvalidInput(f"Fill in `{missing[0]}`.")
    if not settings["better"] and measure in ("variable", "expression", "reported"):
        raise InvalidInput("Choose whether a lower or a higher value is better.")
    if "preview" in request.form:
        return make_response(form(process, ppis.preview(process, name, **settings)))
    with guards.as_shown(process, lambda: _find(process, edited), "The PPI"):
        if not edited and _find(process, name):
            raise Conflict(
                f"There is a PPI called {name!r} already. Edit it, or choose another name."
            )
        ppi = ppis.define(process, name, experiment=_choice(), by=user_name(), **settings)
    return forms.done(f"The PPI {ppi.name} is saved.", ".show", process=process, name=ppi.name)


@pages.change(f"{PROCESS}/ppis/remove", "owner", show)
def remove(process: str) -> str:
    name = request.form["ppi"]
    with guards.as_shown(process, lambda: _find(process, name), "The PPI"):
        engine.ppis.remove(process, name, by=user_name())
    return f"The PPI {name} is removed."


@pages.change(f"{PROCESS}/ppis/offer", "owner", show)
def answer_offer(process: str) -> Response:
    name, accept = request.form["ppi"], "accept" in request.form
    with guards.as_shown(process, lambda: _with_offer(process, name), "The PPI"):
        engine.ppis.answer_offer(process, name, accept, experiment=_choice(), by=user_name())
    outcome = "is now as the diagram defines it" if accept else "stays as it is"
    return forms.done(f"The PPI {name} {outcome}.", ".show", process=process, name=name)


def _find(process: str, name: str | None) -> Ppi | None:
    return next((ppi for ppi in engine.ppis.list(process) if ppi.name == name), None)


def _with_offer(process: str, name: str) -> list[Ppi | None]:
    summary = engine.ppis.summary(process, name)
    return [summary.ppi, summary.offer.ppi if summary.offer else None]


def _choice() -> ExperimentChoice | None:
    return next((each for each in EXPERIMENT_CHOICES if each == forms.text("experiment")), None)


def _in_experiment(process: str, name: str) -> bool:
    try:
        report = engine.experiments.report(process)
    except NotFound:
        return False
    return report.status != "stopped" and name in [*report.ppis, *report.guardrails]


def _latest_problem(process: str, ppi: Ppi) -> tuple[Trace, str] | None:
    """A slip in a formula or a target shows only on cases, which are then left out."""
    latest = engine.cases.search(process=process, status="completed", limit=_SAMPLED)
    traces = list(engine.log.traces_of([case.id for case in latest]))[::-1]
    return next(((each, problem) for each in traces if (problem := ppi.read(each).problem)), None)


def _charts(summary: Summary, by_version: bool) -> dict[str, Markup]:
    periods: dict[datetime, list[Figures]] = defaultdict(list)
    for each in summary.periods:
        if each.period:
            periods[datetime.combine(each.period, time(), UTC)].append(each)
    periods = dict(sorted(periods.items())[-_MOST_PERIODS:])
    # In the order of `summary.versions`, whose table shows the same colours.
    groups = {each.version or "No version": {each.version} for each in summary.versions}
    if not by_version:
        groups = {"All cases": {each.version for each in summary.versions}}
    means = {
        name: [
            (at, _mean(f for f in found if f.version in versions)) for at, found in periods.items()
        ]
        for name, versions in groups.items()
    }
    outcomes = {
        "Completed": [
            sum(f.cases - f.open - f.cancelled - f.missed for f in p) for p in periods.values()
        ],
        "Missed the target": [sum(f.missed for f in p) for p in periods.values()],
        "Still open": [sum(f.open for f in p) for p in periods.values()],
    }
    ppi = summary.ppi
    if ppi.target is None:
        del outcomes["Missed the target"]
    return {
        "means": layout.ppi_chart(means, "Mean", ppi.unit, ppi.fixed_target),
        "outcomes": layout.bars([wording.day(at) for at in periods], outcomes, "Cases started"),
    }


def _mean(figures: Iterable[Figures]) -> float | None:
    known = [(each.mean, each.measured) for each in figures if each.mean is not None]
    return fmean(*zip(*known, strict=True)) if known else None


def _as_typed(ppi: Ppi) -> dict[str, Any]:
    typed = asdict(ppi)
    typed["wait"] = wording.exact_span(ppi.wait)
    if isinstance(ppi.target, str) and ppi.fixed_target is not None:
        hours = f"{ppi.fixed_target / 3600:.10g} working hours"
        typed["target"] = hours if ppi.working_time else wording.exact_span(ppi.target)
    if ppi.is_time and ppi.default is not None:
        typed["default"] = wording.exact_span(f"PT{ppi.default:f}S")
    return typed
