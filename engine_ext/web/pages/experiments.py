"""Setting up an experiment, reading it and steering it."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

from flask import request
from werkzeug import Response

from engine_ext.core.errors import InvalidInput, NotFound
from engine_ext.routing.live.report import Report
from engine_ext.routing.live.wording import size_of
from engine_ext.routing.settings import MAX_ALPHA
from engine_ext.web.context import engine, user_name
from engine_ext.web.pages import forms, guards, layout, wording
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

_SMALLEST_SHARE = 0.0001

# What each form acts on. If that has changed since the page was shown, the form is refused.
_ABOUT: dict[str, Callable[[Report], object]] = {
    "steer": lambda report: [report.id, report.status],
    "adjust": lambda report: [report.id, report.cap, report.goal],
    "promote": lambda report: [report.id, report.winner, report.promoted, report.active],
    "accept": lambda report: [
        report.id,
        [(each.version, each.id) for each in report.differences if each.holds_back],
    ],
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
        size_of=size_of,
        shown={form: about(report) for form, about in _ABOUT.items()},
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
    mix = _weights("mix", (each.name for each in engine.ppis.list(process)))
    ends = [forms.text("low"), forms.text("high")]
    if any(ends) and not all(ends):
        raise InvalidInput("Give both `low` and `high`, or neither.")
    guards.require_shown(engine.processes.get(process).active, "The active version")
    engine.experiments.start(
        process,
        versions,
        {ppi: 1.0} | {name: weight for name, weight in mix.items() if weight or name == ppi},
        router=router,
        goal=forms.text("goal"),
        context=forms.names("context"),
        guardrails=request.form.getlist("guardrails"),
        cap=_cap(),
        unit=forms.text("unit"),
        weights=_weights("weight", versions) if router == "split" else None,
        ranges={ppi: ends} if any(ends) else None,
        auto_promote="auto_promote" in request.form,
        patience=forms.text("patience"),
        alpha=forms.share("alpha", "The chance of a wrong verdict", (_SMALLEST_SHARE, MAX_ALPHA)),
        seed=forms.whole("seed", "The seed"),
        by=user_name(),
    )
    return forms.done("The experiment has started.", ".show", process=process)


@pages.change(f"{PROCESS}/experiment/<any(pause, resume, stop):verb>", "owner", show)
def steer(process: str, verb: str) -> str:
    with _as_shown(process, "steer"):
        report = getattr(engine.experiments, verb)(process, by=user_name())
    return f"The experiment is {report.status}."


@pages.change(f"{PROCESS}/experiment/promote", "owner", show)
def promote(process: str) -> str:
    with _as_shown(process, "promote"):
        report = engine.experiments.promote(process, forms.chosen("version"), by=user_name())
    return f"{report.promoted} is promoted. New cases start on it."


@pages.change(f"{PROCESS}/experiment/accept", "owner", show)
def accept(process: str) -> str:
    version = forms.chosen("version") or ""
    with _as_shown(process, "accept"):
        engine.experiments.accept(process, version, by=user_name())
    return f"{version} is no longer held back."


@pages.change(f"{PROCESS}/experiment/adjust", "owner", show)
def adjust(process: str) -> str:
    with _as_shown(process, "adjust"):
        engine.experiments.adjust(process, cap=_cap(), goal=forms.text("goal"), by=user_name())
    return "The experiment is adjusted."


def _as_shown(process: str, form: str) -> AbstractContextManager[None]:
    return guards.as_shown(
        process, lambda: _ABOUT[form](engine.experiments.report(process)), "The experiment"
    )


def _cap() -> float | None:
    return forms.share("cap", "The challengers' share", (_SMALLEST_SHARE, 1))


def _weights(field: str, names: Iterable[str]) -> dict[str, float]:
    typed = {name: forms.number(f"{field}:{name}", f"The weight of {name}") for name in names}
    return {name: weight for name, weight in typed.items() if weight is not None}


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
