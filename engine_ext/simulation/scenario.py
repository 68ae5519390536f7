"""A scenario.toml: who arrives, how long work takes, how it turns out and what it costs."""

import os
import tomllib
from collections.abc import Callable, Mapping
from datetime import timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from engine_ext.core.errors import InvalidInput
from engine_ext.core.model import Element
from engine_ext.core.resources import data_folder
from engine_ext.simulation.draws import (
    Draw,
    Situation,
    read_draw,
    read_duration,
    read_number,
    read_span,
)
from engine_ext.simulation.teams import Staffing, read_staffing
from engine_ext.simulation.toml_entries import Entry

EXAMPLES = ("helicopter", "permit", "orders")
MAX_CASES = 1_000_000
MAX_BYTES = 2**22

_KEYS = (
    "cases",
    "unit",
    "arrivals",
    "context",
    "versions",
    "tasks",
    "ppi",
    "experiment",
    "teams",
    "calendar",
)
_READERS: dict[str, Callable[[Entry], Any]] = {
    "duration": read_span,
    "delay": read_span,
    "team": read_draw,
    "priority": read_number,
    "cost": read_number,
    "participant": read_draw,
    "path": read_draw,
    "happens": read_draw,
}


class Behaviour(Struct, frozen=True):
    """What the world does about one task, choice, message or signal."""

    duration: Callable[[Situation], timedelta] | None = None
    delay: Callable[[Situation], timedelta] | None = None
    team: Draw | None = None
    priority: Callable[[Situation], float] | None = None
    cost: Callable[[Situation], float] | None = None
    participant: Draw | None = None
    path: Draw | None = None
    happens: Draw | None = None
    writes: Mapping[str, Draw] = {}


class TaskTable(Struct, frozen=True):
    """One [tasks.…] table."""

    pattern: str
    entry: Entry
    draws: Mapping[str, Any]
    writes: Mapping[str, Draw]

    def names(self, element: Element) -> bool:
        return self.pattern in (element.id, element.name)

    def covers(self, element: Element) -> bool:
        return covers(element, self.pattern)


def covers(element: Element, pattern: str) -> bool:
    """A wildcard covers only tasks, or "*" would fire every boundary message."""
    named = pattern in (element.id, element.name)
    return named or (is_task(element) and fnmatchcase(element.id, pattern))


def is_task(element: Element) -> bool:
    return element.type.lower().endswith("task") and element.type != "receiveTask"


class VersionTable(Struct, frozen=True):
    files: tuple[Path, ...]
    from_case: int | None  # when it is deployed and made active, if not at the start
    rules: tuple[TaskTable, ...]


class Scenario(Struct, frozen=True):
    source: Entry
    cases: int
    unit: timedelta
    arrivals: Callable[[Situation], timedelta]
    context: Mapping[str, Draw]
    versions: Mapping[str, VersionTable]
    rules: tuple[TaskTable, ...]
    ppi: Mapping[str, Any] | None  # the arguments of `engine.ppis.define`
    experiment: Mapping[str, Any]  # further arguments of `engine.experiments.start`
    history: int  # cases that the first version runs alone before an experiment
    staffing: Staffing = Staffing()

    @property
    def side_by_side(self) -> list[str]:
        """The versions that are there from the start. The first is active."""
        first, *others = self.versions
        return [first, *(label for label in others if not self.versions[label].from_case)]

    def behaviour(self, version: str | None, element: Element) -> Behaviour | None:
        """An exact name beats a wildcard, and a version's own table beats a shared one."""
        variant = self.versions.get(version or "")
        own = variant.rules if variant else ()
        rules = [rule for rule in (*self.rules, *own) if rule.covers(element)]
        merged = Behaviour()
        for rule in sorted(rules, key=lambda rule: rule.names(element)):
            merged = replace(merged, **rule.draws, writes={**merged.writes, **rule.writes})
        return merged if rules else None


def load_scenario(source: str | os.PathLike[str]) -> Scenario:
    """From a TOML file, a folder that holds scenario.toml, or the name of an example."""
    path = _find(source)
    root = Entry(_parse(path), str(path))
    table = root.table(_KEYS)
    unit = read_duration(root.get("unit", "P1D"))
    if not unit:
        raise table["unit"].error("must be longer than nothing.")
    versions = root.require("versions").table()
    if not versions:
        raise table["versions"].error('name at least one, as in A.files = ["a.bpmn"].')
    experiment = root.get("experiment", {})
    return Scenario(
        source=root,
        cases=root.get("cases", 1000).whole_number(1, MAX_CASES),
        unit=unit,
        arrivals=read_span(root.get("arrivals", 1)),
        context=_read_variables(root.get("context", {})),
        versions={label: _read_variant(entry, path.parent) for label, entry in versions.items()},
        rules=_read_rules(root),
        ppi=_plain(table["ppi"]) if "ppi" in table else None,
        experiment={key: value for key, value in _plain(experiment).items() if key != "history"},
        history=experiment.get("history", 0).whole_number(0, MAX_CASES),
        staffing=read_staffing(root),
    )


def load_staffing(source: str | os.PathLike[str]) -> Staffing:
    """Only the teams of a scenario, which then needs no versions."""
    path = _find(source)
    root = Entry(_parse(path), str(path))
    root.table(_KEYS)
    root.require("teams")
    return read_staffing(root)


def load_example(name: str) -> Scenario:
    """The one that ships with the package, even if a folder here has its name."""
    return load_scenario(data_folder("bpmn") / name)


def _find(source: str | os.PathLike[str]) -> Path:
    path = Path(source)
    for candidate in (path, path / "scenario.toml"):
        if candidate.is_file():
            return candidate
    if str(source) in EXAMPLES:
        return data_folder("bpmn") / path / "scenario.toml"
    raise InvalidInput(
        f"There is no scenario at {path}. Name a TOML file, a folder with a scenario.toml, "
        f"or an example: {', '.join(EXAMPLES)}."
    )


def _parse(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise InvalidInput(f"{path} is too large for a scenario: over {MAX_BYTES >> 20} MB.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text, which TOML must be.") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path} is not valid TOML: {error}.") from None


def _plain(entry: Entry) -> dict[str, Any]:
    return {name: item.value for name, item in entry.table().items()}


def _read_variables(entry: Entry) -> dict[str, Draw]:
    return {name: read_draw(draw) for name, draw in entry.table().items()}


def _read_variant(entry: Entry, folder: Path) -> VersionTable:
    table = entry.table(("files", "from_case", "tasks"))
    listed = entry.require("files")
    files = tuple(folder / name.text() for name in listed.one_or_more())
    for file in files:
        if not file.is_file():
            raise listed.error(f"there is no file {file}.")
    if not files:
        raise listed.error("name at least one BPMN file.")
    from_case = table["from_case"].whole_number(1, MAX_CASES) if "from_case" in table else None
    return VersionTable(files, from_case, _read_rules(entry))


def _read_rules(holder: Entry) -> tuple[TaskTable, ...]:
    rules = []
    for pattern, entry in holder.get("tasks", {}).table().items():
        table = entry.table([*_READERS, "set"])
        draws = {name: _READERS[name](draw) for name, draw in table.items() if name != "set"}
        rules.append(TaskTable(pattern, entry, draws, _read_variables(entry.get("set", {}))))
    return tuple(rules)
