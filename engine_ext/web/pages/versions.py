"""Deploying diagrams, looking at versions, and activating one."""

from collections import Counter, defaultdict
from typing import Any

from flask import flash, make_response, redirect, render_template, request, url_for
from markupsafe import Markup
from werkzeug import Response

from engine_ext.core.errors import InvalidModel, Problem
from engine_ext.core.text import span
from engine_ext.diagrams import Overlays, markup
from engine_ext.web.context import engine, user_name
from engine_ext.web.pages import forms, guards
from engine_ext.web.pages.comparison import compare
from engine_ext.web.pages.experiments import latest_report
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PROCESS, diagram, process_page
from engine_ext.web.uploads import Files, contents

pages = Pages("versions", __name__)

_MOST_NOTES = 3  # they travel in the cookie


@pages.show("/deploy", "owner")
def upload(**shown: Any) -> str:
    """From a process's page, it takes only files of that process."""
    meant = forms.chosen("process")
    return render_template("deploy.html", meant=meant and engine.processes.get(meant), **shown)


@pages.change("/deploy", "owner", upload)
def deploy() -> Response:
    files = contents([file for file in request.files.getlist("files") if file.filename])
    which = {"process": forms.text("pool"), "base": forms.text("base")}
    which |= {"expect": forms.chosen("process"), "by": user_name()}
    try:
        if "check" not in request.form:
            return _deploy(files, which)
        checked = engine.versions.check(*files, **which)
    except InvalidModel as error:
        raise forms.Refused(error, **_marked(files, error.problems)) from None
    main = [(checked.diagram, checked.files[checked.diagram])]
    return make_response(upload(checked=checked, **_marked(main, checked.notes)))


@pages.show(f"{PROCESS}/versions", "viewer")
def show(process: str) -> str:
    versions = engine.versions.list(process)
    cases: dict[str | None, Counter[str]] = defaultdict(Counter)
    for count in engine.cases.counts(process):
        cases[count.version][count.status] += count.cases
    label = forms.chosen("version") or engine.processes.get(process).active
    other, view = forms.chosen("other"), forms.chosen("view") or "tokens"
    shown = list(dict.fromkeys(each for each in (label, other) if each)) if versions else []
    comparison, marks = None, {each: dict[str, Any]() for each in shown}
    if len(shown) == 2:
        comparison = compare(*(engine.versions.definition(process, each) for each in shown))
    if comparison and view == "tokens":
        marks[shown[0]]["removed"] = [part.id for part in comparison.removed]
        marks[shown[1]]["added"] = [part.id for part in comparison.added]
        for side, each in enumerate(shown):
            marks[each]["highlighted"] = [(was, now)[side].id for was, now, _ in comparison.changed]
    return process_page(
        "versions.html",
        process,
        versions=versions,
        cases=cases,
        shown=shown,
        view=view,
        comparison=comparison,
        drawn=[(each, _picture(process, each, view, marks[each])) for each in shown],
        elsewhere={each: engine.cases.open_elsewhere(process, each) for each in shown},
        experiment=latest_report(process),
    )


@pages.change(f"{PROCESS}/versions/activate", "owner", show)
def activate(process: str) -> str:
    with guards.as_shown(process, lambda: _new_cases(process), "Where new cases go"):
        return engine.activate(process, request.form["version"], by=user_name()).outlook


def _new_cases(process: str) -> tuple[str | None, int | None]:
    """What an activation replaces: the active version, and any experiment that it would stop."""
    report = latest_report(process)
    testing = report.id if report and report.status != "stopped" else None
    return engine.processes.get(process).active, testing


def _deploy(files: Files, which: dict[str, str | None]) -> Response:
    label, activate = forms.text("label"), "activate" in request.form
    version = engine.deploy(*files, label=label, activate=activate, **which)
    flash(version.outlook[:1000], "info" if version.already_deployed else "success")
    for note in version.notes[:_MOST_NOTES]:
        flash(f"{note!s:.300}", "warning")
    if len(version.notes) > _MOST_NOTES:
        flash("There are more notes. Check the same files to see them all.", "warning")
    return redirect(url_for(".show", process=version.process, version=version.label))


def _marked(files: list[tuple[str, bytes]], problems: list[Problem]) -> dict[str, Any]:
    """The problems, the diagrams with them marked, and the elements' names in the modeler."""
    drawn = []
    names: dict[str | None, str | None] = {}
    for name, content in files:
        marks: dict[str, str] = defaultdict(str)
        for problem in problems:
            if problem.element and problem.file in (None, name):
                marks[problem.element] += f"{problem.message}\n"
        picture = diagram(content, Overlays(problems=marks))
        if picture and "data-element" in picture:  # a DMN file has nothing to draw
            drawn.append((name, picture))
            names |= {node.get("id"): node.get("name") for node in markup.parse(content).iter("*")}
    return {"problems": problems, "drawn": drawn, "names": names}


def _picture(process: str, label: str, view: str, marks: dict[str, Any]) -> Markup | None:
    bpmn = engine.versions.diagram(process, label)
    if view != "time":
        return diagram(bpmn, Overlays(tokens=engine.cases.token_counts(process, label), **marks))
    heat = {key: mean for key, mean in engine.log.open_seconds(process, label).items() if mean}
    notes = {key: span(mean) for key, mean in heat.items()}
    return diagram(bpmn, Overlays(heat=heat, notes=notes))
