"""The mined map, its feed of changes, and the BPMN made of it."""

from collections import defaultdict
from typing import cast

from flask import g
from markupsafe import Markup
from werkzeug import Response

from engine_ext.core.errors import InvalidInput
from engine_ext.diagrams import Overlays
from engine_ext.mining.model import END, START, Pair, ProcessModel
from engine_ext.mining.process_map import View
from engine_ext.web.access import can
from engine_ext.web.context import engine, user_name
from engine_ext.web.pages import forms, guards, layout
from engine_ext.web.pages.analysis import typed_filter
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PROCESS, process_page

pages = Pages("mining", __name__)

THRESHOLDS = {
    "noise": "Least share of the commonest rival arrow",
    "dependency": "Least confidence in an arrow",
    "relative_to_best": "Distance from the best arrow",
    "share": "Share of recent runs that keeps a young arrow",
    "loop1": "Least confidence in a repeat",
    "loop2": "Least confidence in a loop of two",
    "parallel": "Least sign of parallel work",
}
_CHANGES = 10
_READABLE_TASKS = 30  # a map with more opens on its main paths
_USUAL_LAG = 500  # events; a busy process is always a few behind


@pages.show(f"{PROCESS}/mining", "viewer")
def show(process: str) -> str:
    version = forms.chosen("version")
    mining, offset = engine.mining, forms.position("offset") or 0
    model, drawn = mining.model(process, version), None
    view, detail = forms.text("view") or "frequency", forms.share("detail", "The detail")
    if detail is None:
        detail = 0.5 if len(model.activities) <= _READABLE_TASKS else 0.0
    retired = forms.text("period") != "all"
    found, selection = mining.discover(process, version), None
    try:
        if can("owner") and (cases := typed_filter()):
            selection = engine.analysis.select(process, cases, version=version)
            found, retired = mining.discover_in(process, selection.traces, version), False
        drawn = Markup(found.svg(cast(View, view), detail, retired=retired))
    except InvalidInput as error:
        g.problem = error
    only = forms.text("changes")
    changes = [
        each
        for each in mining.changes(process, version)
        if (only == "people") == (each.what == "participant")
        and only in (None, "people", each.action)
    ]
    counts = engine.cases.counts(process)
    return process_page(
        "mining.html",
        process,
        model=model,
        drawn=drawn,
        version=version,
        labels=sorted({count.version for count in counts if count.version}),
        has_cases=bool(counts),
        is_behind=_uncounted(process) > _USUAL_LAG,
        view=view,
        detail=detail,
        marks_retired=retired and bool(model.retired or model.retired_activities),
        selection=selection,
        choice=found.thresholds.choice,
        only=only,
        changes=changes[offset : offset + _CHANGES + 1],
        offset=offset,
        page=_CHANGES,
        thresholds=mining.thresholds(process),
        settings=_settings(process),
        threshold_labels=THRESHOLDS,
        paths=_paths(model),
    )


@pages.show(f"{PROCESS}/mining/differences", "viewer")
def differences(process: str) -> str:
    labels = layout.labels_of(process)
    label = forms.chosen("diagram") or engine.processes.get(process).active
    if label is None:
        return process_page("differences.html", process, labels=labels)
    version = None if forms.text("cases") == "all" else label
    found = engine.mining.differences(process, version, diagram=label)
    marks: dict[str, dict[str, str]] = defaultdict(dict)
    for each in found:
        marks[each.kind] |= dict.fromkeys(each.elements, each.text)
    overlays = Overlays(
        removed=marks["unused_task"],
        highlighted=marks["unused_edge"],
        problems=marks["unexpected_edge"],
    )
    return process_page(
        "differences.html",
        process,
        labels=labels,
        label=label,
        version=version,
        model=engine.mining.model(process, version),
        is_behind=_uncounted(process) > _USUAL_LAG,
        differences=found,
        drawn=layout.diagram(engine.versions.diagram(process, label), overlays),
    )


@pages.change(f"{PROCESS}/mining/deploy", "owner", show)
def deploy(process: str) -> Response:
    of = forms.chosen("version")
    guards.require_shown(_paths(engine.mining.model(process, of)), "The mined model")
    version = engine.mining.deploy(process, of, label=forms.text("label"), by=user_name())
    return forms.done(version.outlook, "versions.show", process=process, version=version.label)


@pages.change(f"{PROCESS}/mining/retirement", "owner", show)
def configure_retirement(process: str) -> str:
    obsolete = forms.number("obsolete", "The obsolescence", (0, 1))
    _save(process, retirement=forms.text("retirement"), obsolete=obsolete)
    return "The rule for retirement is saved."


@pages.change(f"{PROCESS}/mining/thresholds", "owner", show)
def configure(process: str) -> str:
    _save(
        process,
        blocks={"yes": True, "no": False}.get(forms.text("blocks") or ""),
        observations=forms.whole("observations", "The fewest observations", (1, 10**9)),
        **{name: forms.number(name, f"“{label}”", (0, 1)) for name, label in THRESHOLDS.items()},
    )
    return "The thresholds are saved."


@pages.change(f"{PROCESS}/mining/automatic", "owner", show)
def choose_automatically(process: str) -> str:
    _save(process, automatic=True)
    return "The miner now chooses how much to leave out."


def _save(process: str, **typed: object) -> None:
    changed = {name: value for name, value in typed.items() if value is not None}
    with guards.as_shown(process, lambda: _settings(process), "A mining setting"):
        engine.mining.configure(process, by=user_name(), **changed)


def _settings(process: str) -> object:
    """What an owner has set. Automatic thresholds follow the cases."""
    now = engine.mining.thresholds(process)
    return (now.retirement, now.obsolete) if now.automatic else now


def _paths(model: ProcessModel) -> list[Pair]:
    """What a deployed diagram is made of, without the counts, which move all the time."""
    ends = [*((START, task) for task in model.starts), *((task, END) for task in model.ends)]
    return sorted([*((edge.source, edge.target) for edge in model.edges), *ends])


def _uncounted(process: str) -> int:
    """About how many events the miner has yet to read, as after an import."""
    newest = engine.cases.search(process=process, limit=1)
    positions = (event.position for case in newest for event in engine.log.events_of(case.id))
    return max(positions, default=0) - engine.followers.positions()["mining"]
