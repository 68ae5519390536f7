"""Deploying diagrams, looking at versions, activating one and moving cases to it."""

from collections import Counter, defaultdict
from typing import Any

from flask import flash, g, render_template, request
from flask.typing import ResponseReturnValue
from markupsafe import Markup
from werkzeug import Response

from engine_ext.core.errors import InvalidModel, Problem
from engine_ext.core.text import counted, span
from engine_ext.diagrams import Overlays, markup
from engine_ext.runtime.migration import Move
from engine_ext.web.access import requires
from engine_ext.web.context import engine, user_name
from engine_ext.web.errors import status_of
from engine_ext.web.pages import forms
from engine_ext.web.pages.comparison import compare
from engine_ext.web.pages.experiments import latest_report
from engine_ext.web.pages.forms import Pages
from engine_ext.web.pages.layout import PROCESS, diagram, labels_of, process_page
from engine_ext.web.uploads import contents

pages = Pages("versions", __name__)

_MOST_NOTES = 3  # they travel in the cookie


@pages.show("/deploy", "owner")
def upload(**shown: Any) -> str:
    return render_template("deploy.html", **shown)


@pages.post("/deploy")
@requires("owner")
def deploy() -> ResponseReturnValue:
    files = contents([file for file in request.files.getlist("files") if file.filename])
    try:
        if "check" not in request.form:
            return _deploy(files)
        checked = engine.versions.check(
            *files, process=forms.text("pool"), base=forms.text("base"), by=user_name()
        )
        main = [(checked.diagram, checked.files[checked.diagram])]
        return upload(checked=checked, **_marked(main, checked.notes))
    except InvalidModel as error:
        return upload(**_marked(files, error.problems)), status_of(error)
    except forms.REFUSALS as error:
        g.problem = error
        return upload(), status_of(error)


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
            marks[each]["highlighted"] = [pair[side].id for pair in comparison.changed]
    return process_page(
        "versions.html",
        process,
        versions=versions,
        cases=cases,
        shown=shown,
        view=view,
        comparison=comparison,
        drawn=[(each, _picture(process, each, view, marks[each])) for each in shown],
        experiment=latest_report(process),
    )


@pages.change(f"{PROCESS}/versions/activate", "owner", show)
def activate(process: str) -> str:
    return engine.activate(process, request.form["version"], by=user_name()).outlook


@pages.show(f"{PROCESS}/migration", "owner")
def migration(process: str, moves: list[Move] | None = None) -> str:
    labels = labels_of(process)
    if len(labels) < 2:
        return process_page("migration.html", process, labels=labels)
    source, target = _ends(process)
    old, new = (engine.versions.definition(process, label) for label in (source, target))
    tokens = engine.cases.token_counts(process, source)
    refused = defaultdict(list)
    for move in moves or ():
        if not move.moved:
            refused[move.reason].append(move.case_id)
    return process_page(
        "migration.html",
        process,
        labels=labels,
        source=source,
        target=target,
        tokens=tokens,
        unpaired=[each for key, each in old.elements.items() if key not in new.elements],
        offered=list(new.elements.values()),
        moves=moves,
        refused=refused,
    )


@pages.change(f"{PROCESS}/migration", "owner", migration)
def migrate(process: str) -> Response:
    source, target = request.args["source"], request.args["target"]
    pairs = request.form.items()
    moves = engine.migrate(
        process,
        target,
        source=source,
        mapping={key[4:]: new for key, new in pairs if key.startswith("map:") and new},
        dry_run="move" not in request.form,
        by=user_name(),
    )
    if "move" in request.form and all(move.moved for move in moves):
        message = f"Moved {counted(len(moves), 'case')} from {source} to {target}."
        return forms.done(message, ".show", process=process, version=target)
    return Response(migration(process, moves), mimetype="text/html")


def _deploy(files: list[tuple[str, bytes]]) -> Response:
    version = engine.deploy(
        *files,
        label=forms.text("label"),
        process=forms.text("pool"),
        base=forms.text("base"),
        activate="activate" in request.form,
        by=user_name(),
    )
    answer = forms.done(
        version.outlook[:1000],
        ".show",
        process=version.process,
        version=version.label,
    )
    for note in version.notes[:_MOST_NOTES]:
        flash(f"{note!s:.300}", "warning")
    if len(version.notes) > _MOST_NOTES:
        flash("There are more notes. Check the same files to see them all.", "warning")
    return answer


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


def _ends(process: str) -> tuple[str, str]:
    """By default, from the version with the most open cases to the active or the latest one."""
    labels = labels_of(process)
    running = {c.version: c.cases for c in engine.cases.counts(process) if c.status == "running"}
    source, target = forms.chosen("source"), forms.chosen("target")
    active = engine.processes.get(process).active
    if target is None:
        target = active if active and active != source else [v for v in labels if v != source][-1]
    others = [label for label in labels if label != target]
    return source or max(others, key=lambda label: running.get(label, 0)), target
