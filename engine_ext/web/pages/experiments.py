"""Setting up an experiment, reading it and steering it."""

from collections.abc import Iterable
from typing import Any

from flask import request
from werkzeug import Response

from engine_ext.core.errors import NotFound
from engine_ext.routing.live.report import Report
from engine_ext.web.context import engine, user_name
from engine_ext.web.pages import forms, layout, wording
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PROCESS, process_page

pages = Pages("experiments", __name__)

ROUTERS = {
    "survival": "Survival: also learns from open cases (recommended)",
    "ltavgr": "LTAvgR: long-term average reward",
    "linucb": "LinUCB: upper confidence bounds",
    "thompson": "Thompson sampling",
    "split": "Fixed split: a classic A/B test",
}
GOALS = {
    "decide": "Find the best version, then send it all new cases",
    "earn": "Get the best results meanwhile, and keep learning",
}


def latest_report(process: str) -> Report | None:
    try:
        return engine.experiments.report(process)
    except NotFound:
        return None


@pages.show(f"{PROCESS}/experiment", "viewer")
def show(process: str) -> str:
    reports = engine.experiments.list(process)
    if not reports:
        ppis, labels = engine.ppis.list(process), layout.labels_of(process)
        return process_page("experiment.html", process, ppis=ppis, labels=labels)
    wanted = forms.position("id")
    report = engine.experiments.report(process, wanted) if wanted else reports[0]
    return process_page(
        "experiment.html",
        process,
        report=report,
        reports=reports,
        is_latest=report.id == reports[0].id,
        routers=ROUTERS,
        goals=GOALS,
        scale=_scale(report),
        **_charts(report),
    )


@pages.show(f"{PROCESS}/experiment/new", "owner")
def form(process: str) -> str:
    return process_page(
        "experiment_form.html",
        process,
        labels=layout.labels_of(process),
        ppis=[ppi.name for ppi in engine.ppis.list(process)],
        routers=ROUTERS,
        goals=GOALS,
    )


@pages.change(f"{PROCESS}/experiment/new", "owner", form)
def start(process: str) -> Response:
    versions = request.form.getlist("versions") or forms.names("outside_versions")
    ppi, router = request.form["ppi"], forms.text("router")
    others = (each.name for each in engine.ppis.list(process) if each.name != ppi)
    ends = [forms.text("low"), forms.text("high")]
    engine.experiments.start(
        process,
        versions,
        {ppi: 1.0, **_weights("mix", others)},
        router=router,
        goal=forms.text("goal"),
        context=forms.names("context"),
        guardrails=request.form.getlist("guardrails"),
        cap=forms.share("cap", "The challengers' share"),
        weights=_weights("weight", versions) if router == "split" else None,
        ranges={ppi: ends} if any(ends) else None,
        auto_promote="auto_promote" in request.form,
        patience=forms.text("patience"),
        alpha=forms.share("alpha", "The chance of a wrong verdict"),
        seed=forms.whole("seed", "The seed"),
        by=user_name(),
    )
    return forms.done("The experiment has started.", ".show", process=process)


@pages.change(f"{PROCESS}/experiment/<any(pause, resume, stop):verb>", "owner", show)
def steer(process: str, verb: str) -> str:
    report = getattr(engine.experiments, verb)(process, by=user_name())
    return f"The experiment is {report.status}."


@pages.change(f"{PROCESS}/experiment/promote", "owner", show)
def promote(process: str) -> str:
    experiments = engine.experiments
    report = experiments.promote(process, forms.chosen("version"), by=user_name())
    return f"{report.promoted} is promoted. New cases start on it."


@pages.change(f"{PROCESS}/experiment/adjust", "owner", show)
def adjust(process: str) -> str:
    cap = forms.share("cap", "The challengers' share")
    engine.experiments.adjust(process, cap=cap, goal=forms.text("goal"), by=user_name())
    return "The experiment is adjusted."


def _weights(field: str, names: Iterable[str]) -> dict[str, float]:
    typed = {name: forms.number(f"{field}:{name}", f"The weight of {name}") for name in names}
    return {name: weight for name, weight in typed.items() if weight}


def _scale(report: Report) -> tuple[float, float]:
    """The start and the length of the axis on which the versions' intervals are drawn."""
    estimates = [each for version in report.versions if (each := version.ppis[0].estimate)]
    ends = [
        end for each in estimates for end in (each.low, each.mean, each.high) if end is not None
    ]
    low, high = min(ends, default=0), max(ends, default=0)
    margin = (high - low) / 20 or 1
    return low - margin, high - low + 2 * margin


def _charts(report: Report) -> dict[str, Any]:
    if not report.cases:
        return {}
    labels, first = [version.label for version in report.versions], report.versions[0].ppis[0]
    traffic = {label: [each.shares.get(label) for each in report.traffic] for label in labels}
    days = [wording.day(each.until) for each in report.traffic]
    trail = {
        label: [(each.at, mean.mean) for each in report.trail if (mean := each.by_version[label])]
        for label in labels
    }
    return {
        "traffic": layout.bars(days, traffic, "Share of new cases", y_format=wording.percent),
        "trail": layout.ppi_chart(trail, f"Mean {first.name}", first.unit, None),
    }
