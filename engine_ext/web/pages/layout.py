"""What all pages share: the menu, the frame of a process's pages, pictures and paging."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, cast
from urllib.parse import quote, urlencode

from flask import g, render_template, request, url_for
from markupsafe import Markup
from msgspec.structs import replace

from engine_ext.attaching.diagrams import Drawing
from engine_ext.core.errors import EngineError, InvalidInput
from engine_ext.core.model import Element
from engine_ext.core.text import time_unit
from engine_ext.diagrams import Overlays, render_svg
from engine_ext.diagrams.charts import Bars, Lines, bar_chart, line_chart
from engine_ext.runtime.candidates import Condition, rows_seen_by
from engine_ext.runtime.processes import Process
from engine_ext.spiff import Definition
from engine_ext.web.context import caller, engine
from engine_ext.web.visibility import without_other_processes

PROCESS = "/process/<path:process>"
PAGE = 50

_LONGEST_TITLE = 40  # of an axis; more lines would leave no room for the chart
_SIZE: dict[str, Any] = {"width": 540, "height": 280}


def menu() -> tuple[list[Process], int]:
    """The processes and the number of open incidents. An error page needs it too."""
    if "menu" not in g:
        try:
            processes = _told_apart(without_other_processes(caller(), engine.processes.list()))
            g.menu = processes, engine.incidents.count(among=seen_incidents())
        except EngineError:
            g.menu = [], 0
    return cast(tuple[list[Process], int], g.menu)


def _told_apart(processes: list[Process]) -> list[Process]:
    """In order of name. Those that share one, as copies of a diagram do, get their id with it."""
    uses = Counter(each.name for each in processes)
    named = (replace(p, name=f"{p.id}: {p.name}") if uses[p.name] > 1 else p for p in processes)
    return sorted(named, key=lambda each: each.name.casefold())


def seen_incidents() -> Condition:
    return rows_seen_by(caller(), "incidents")


def process_names() -> dict[str, str]:
    return {process.id: process.name for process in menu()[0]}


def process_page(template: str, process: str, **shown: Any) -> str:
    own = next((each for each in menu()[0] if each.id == process), None)
    return render_template(template, process=own or engine.processes.get(process), **shown)


def page_path() -> str:
    """A page that shows a refused form is not at the address to which that was sent."""
    return str(g.get("page_path") or quote(request.script_root + request.path))


def with_query(**changed: object) -> str:
    """The present query, with some values changed. None takes one out."""
    query = {**request.args.to_dict(), **changed}
    given = {name: value for name, value in query.items() if value is not None}
    return f"{page_path()}?{urlencode(given)}"


def in_place(endpoint: str, **parts: Any) -> str:
    """The action of a form in a list, after which the list is filtered and paged as it is now."""
    return f"{url_for(endpoint, **parts)}?{urlencode(request.args)}".rstrip("?")


def cases_by_status(process: str) -> Counter[str]:
    cases = Counter[str]()
    for count in engine.cases.counts(process):
        cases[count.status] += count.cases
    return cases


def labels_of(process: str) -> list[str]:
    return [version.label for version in engine.versions.list(process)]


def elements_of(process: str) -> list[Element]:
    """Those of all its versions."""
    definitions = (engine.versions.definition(process, v) for v in labels_of(process))
    return [element for each in definitions for element in each.elements.values()]


def step_names(definition: Definition | Drawing) -> dict[str, str]:
    """By id. One that the diagram leaves unnamed is called after its kind and what it follows."""
    elements = definition.elements
    before = {flow.target: flow.source for flow in definition.flows}

    def name(element: Element) -> str:
        if element.name != element.id:
            return element.name
        kind = re.sub(r"(?=[A-Z])", " ", element.type).lower().replace("intermediate catch ", "")
        other = elements.get(element.attached_to or before.get(element.id, ""))
        if other and other.name != other.id:
            return f"{kind} {'on' if element.attached_to else 'after'} {other.name}"
        return kind if element.type == "startEvent" else f"{kind} {element.id}"

    return {key: name(element) for key, element in elements.items()}


def step_names_of(process: str) -> dict[str, str]:
    """Those of all its versions."""
    definitions = (engine.versions.definition(process, label) for label in labels_of(process))
    return {key: name for each in definitions for key, name in step_names(each).items()}


def names_of(elements: Iterable[Element]) -> list[str]:
    return list(dict.fromkeys(element.name for element in elements))


def diagram(bpmn: bytes, overlays: Overlays | None = None) -> Markup | None:
    """None for a file that cannot be drawn, which may still run."""
    try:
        return Markup(render_svg(bpmn, overlays))
    except InvalidInput:
        return None


def chart(lines: Lines, description: str, **options: Any) -> Markup:
    return Markup(line_chart(lines, y_title=description, **_SIZE | options))


def bars(labels: Sequence[str], series: Bars, description: str, **options: Any) -> Markup:
    return Markup(bar_chart(labels, series, y_title=description, **_SIZE | options))


def ppi_chart(lines: Lines, description: str, unit: str, target: float | None) -> Markup:
    """Times are drawn in a unit that gives round ticks."""
    size, description = 1, description[:_LONGEST_TITLE] + "…" * (len(description) > _LONGEST_TITLE)
    if unit == "working_seconds":
        size, description = 3600, description + ", in working hours"
    elif unit == "seconds":
        longest = max((y or 0 for points in lines.values() for _, y in points), default=0)
        unit, size = time_unit(max(longest, target or 0))
        description += f", in {unit}s"
    scaled = {name: [(x, y and y / size) for x, y in points] for name, points in lines.items()}
    return chart(scaled, description, levels={} if target is None else {"Target": target / size})
