"""Reads what was typed into a form that a diagram defines, and shows that form."""

import base64
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any
from urllib.parse import quote

from flask import g, request
from werkzeug.datastructures import FileStorage

from engine_ext.core.errors import InvalidInput
from engine_ext.core.forms import Form
from engine_ext.core.forms.answers import Answers, InvalidAnswers, Row
from engine_ext.core.forms.filling import fill
from engine_ext.core.forms.model import MAX_ROWS, Input, Part, Rows, leaves
from engine_ext.core.forms.settings import MISSING, Path, overlaid
from engine_ext.runtime.records import Task
from engine_ext.runtime.tasks import FormAnswers
from engine_ext.web.access import can
from engine_ext.web.context import engine
from engine_ext.web.pages import forms, guards
from engine_ext.web.pages.form_view import FormView


def shown_for_task(task: Task, known: Mapping[str, Any]) -> FormView | None:
    form = engine.versions.form(task.process, str(task.version), task.element)
    return shown(form, known, engine.calendars.now(task.process, task.version))


def shown(form: Form | None, known: Mapping[str, Any], now: datetime) -> FormView | None:
    """With what was typed, if this request sent the form."""
    if form is None:
        return None
    typed = _typed(form.parts) if g.get("form_was_sent") else {}
    filled = fill(form, known, Answers(typed, typed=True), now)
    refusal = g.get("problem")
    problems = refusal.problems if isinstance(refusal, InvalidAnswers) else []
    return FormView(form, filled.slots, problems)


def posted_for_task(task: Task) -> FormAnswers:
    """For `engine.complete`, which calls it with the case as it is by then."""
    note_posting()

    def as_shown(form: Form | None, known: Mapping[str, Any], now: datetime) -> dict[str, Any]:
        now_known = {name: known.get(name) for name in request.form.getlist("prefilled")}
        guards.require_shown(now_known or None, "Something that this form shows of the case")
        return posted(form, known, now)

    return as_shown


def prefilled(task: Task, known: Mapping[str, Any]) -> dict[str, Any]:
    """The variables that its fields show, whose old values an old tab would write back."""
    form = engine.versions.form(task.process, str(task.version), task.element)
    names = {path[0] for path, _ in leaves(form.parts)} if form else set()
    names -= {deadline.name for deadline in engine.deadlines.of(task.case_id)}  # never written
    return {name: known[name] for name in sorted(names & known.keys())}


def note_posting() -> None:
    """Call it before anything can refuse the request, so that what was typed is kept."""
    g.form_was_sent = True
    if "redraw" in request.form:
        raise forms.ShowAgain


def posted(form: Form | None, known: Mapping[str, Any], now: datetime) -> dict[str, Any]:
    """The variables that the request writes. Raises InvalidInput."""
    others = forms.variables()
    if form is None:
        return others
    own = {path[0] for path, _ in leaves(form.parts)}
    for name in others:
        if name.partition(".")[0] in own:
            raise InvalidInput(f"{name!r:.80} belongs to the form, so it is not set as a variable.")
    answers = Answers(others | _typed(form.parts), typed=True, others_allowed=can("owner"))
    return fill(form, known, answers, now).variables()


def _typed(parts: Iterable[Part], row: Path = ()) -> Any:
    values = {}
    for path, part in leaves(parts):
        read = _rows(part, row + path) if isinstance(part, Rows) else _text(part, row + path)
        if read is not MISSING:
            values[path] = read
    return overlaid({}, values) if values or not row else MISSING


def _text(part: Input, path: Path) -> Any:
    name = ".".join(path)
    if part.type in ("file", "files"):
        files = [_data_url(file) for file in request.files.getlist(f"field:{name}") if file]
        if files:
            return files if part.type == "files" else files[0]
        return "" if f"clear:{name}" in request.form else MISSING
    if part.type == "checklist":
        return request.form.getlist(f"field:{name}")
    # A browser sends nothing for a box that is not ticked.
    return request.form.get(f"field:{name}", "" if part.type == "boolean" else MISSING)


def _rows(part: Rows, path: Path) -> Any:
    name, change = ".".join(path), request.form.get("redraw")
    if f"rows:{name}" not in request.form:
        return MISSING
    origins = request.form.getlist(f"row:{name}")[: MAX_ROWS + 1]
    rows = [
        Row(_typed(part.parts, (*path, str(place))), _number(origin))
        for place, origin in enumerate(origins)
        if change != f"remove:{name}.{place}"
    ]
    return rows + [Row(MISSING)] * (change == f"add:{name}" and len(rows) < MAX_ROWS)


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 10 else None


def _data_url(file: FileStorage) -> str:
    """As SpiffWorkflow's own forms write a file."""
    file.seek(0)
    kind, name = quote(file.mimetype or "application/octet-stream", "/+"), file.filename or ""
    return f"data:{kind};name={quote(name, '')};base64,{base64.b64encode(file.read()).decode()}"
