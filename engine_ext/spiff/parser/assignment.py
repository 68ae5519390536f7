"""Reads a person's task: its candidates, due date, priority, name and four-eyes rule.

A setting that cannot be read gives a note and no refusal, so that stored versions stay readable.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from engine_ext.core.clock import EPOCH
from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import split_names, suggestion
from engine_ext.spiff.parser.context import Place
from engine_ext.spiff.parser.extensions import assignee, read_properties
from engine_ext.spiff.parser.xml import BPMN, CAMUNDA, ZEEBE, Xml, label, setting, tag, text
from engine_ext.spiff.specs.assignment import (
    Assignment,
    Setting,
    read_due,
    read_names,
    read_priority,
)
from engine_ext.spiff.specs.mappings import Constant, ListOf, Value

_PEOPLES_TASKS = ("userTask", "manualTask", "task")
_OWNER = re.compile(r"(user|group)\((.*)\)", re.S)
_ZEEBE_HOLDERS = {
    "candidateUsers": "assignmentDefinition",
    "candidateGroups": "assignmentDefinition",
    "dueDate": "taskSchedule",
    "priority": "priorityDefinition",
}


class _Process(NamedTuple):
    """What one task has to know about the others."""

    has_candidates: bool
    four_eyes: Mapping[str, list[str]]  # by id, in both directions
    problems: Mapping[str, list[str]]


def read_assignment(place: Place, lane: str | None) -> Assignment | None:
    """None if the diagram says none of it."""
    node = place.node
    users, groups = _candidate_sources(node)
    unassignable = "An owner has to assign the task."
    name = label(node)
    found = Assignment(
        users=_candidates(place, "candidate users", users, unassignable),
        groups=_candidates(place, "candidate groups", groups, unassignable),
        due=_optional(place, "due date", _source(node, "dueDate"), lambda v: read_due(v, EPOCH)),
        priority=_optional(place, "priority", _source(node, "priority"), read_priority),
        name=_optional(place, "name", name if re.search(r"^=|[$#]\{", name) else "", str),
    )
    in_team_diagram = _survey(_process_of(node)).has_candidates
    if in_team_diagram and not found.has_candidates and not assignee(_quiet(place)):
        unless = f", unless a group is named like its lane, {lane!r}" if lane else ""
        place.note(f"It names nobody, so every worker may do it and see its case{unless}.")
    return None if found == Assignment() else found


def read_four_eyes(place: Place) -> tuple[str, ...]:
    """The elements that whoever completes this one must not have done."""
    process = _process_of(place.node)
    survey, own = _survey(process), place.node.get("id", "")
    for problem in survey.problems.get(own, ()):
        place.refuse(problem)
    home, owners = process.get("id", ""), place.context.owners
    return tuple(
        name if owners.get(name, home) == home else f"{home}:{name}"
        for name in dict.fromkeys(survey.four_eyes.get(own, ()))
    )


def _source(node: Xml, name: str) -> str:
    return setting(node, ZEEBE + _ZEEBE_HOLDERS[name], name) or node.get(CAMUNDA + name, "").strip()


def _candidate_sources(node: Xml) -> tuple[list[str], list[str]]:
    """BPMN's own potential owners are groups, unless they are written user(kim)."""
    found = {"user": [_source(node, "candidateUsers")], "group": [_source(node, "candidateGroups")]}
    for owners in node.iterfind(f"{BPMN}potentialOwner/*/{BPMN}formalExpression"):
        for owner in _split(text(owners)):
            typed = _OWNER.fullmatch(owner)
            found[typed[1] if typed else "group"].append(typed[2].strip() if typed else owner)
    users, groups = ([part for each in found[k] for part in _split(each)] for k in found)
    return users, groups


def _split(source: str) -> list[str]:
    """At the commas outside expressions.

    >>> _split("north, ${pick(a, b)}"), _split('=["north", "south"]')
    (['north', '${pick(a, b)}'], ['=["north", "south"]'])
    """
    parts = [source] if source.startswith("=") else re.findall(r"(?:[$#]\{[^}]*\}|[^,])+", source)
    return [part.strip() for part in parts if part.strip()]


def _candidates(place: Place, what: str, sources: list[str], otherwise: str) -> Setting | None:
    if not sources:
        return None
    values = [_compile(place, what, source, read_names, otherwise) for source in sources]
    return Setting(", ".join(sources), ListOf(tuple(value for value in values if value)))


def _optional(place: Place, what: str, source: str, read: Callable[[Any], Any]) -> Setting | None:
    value = _compile(place, what, source, read, "It has no effect.") if source else None
    return Setting(source, value) if value else None


def _compile(
    place: Place, what: str, source: str, read: Callable[[Any], Any], otherwise: str
) -> Value | None:
    trial = _quiet(place)
    value = trial.feel_or_text(source) if source.startswith("=") else trial.template(source)
    try:
        if isinstance(value, Constant):
            read(value.value)
    except InvalidInput as error:
        trial.refuse(str(error))
    for problem in trial.context.problems:
        place.note(f"Its {what} cannot be read. {problem.message} {otherwise}")
    return None if trial.context.problems else value


def _quiet(place: Place) -> Place:
    """The same place, whose refusals do not count."""
    return replace(place, context=replace(place.context, problems=[]))


def _process_of(node: Xml) -> Xml:
    return next(node.iterancestors(BPMN + "process"))


@lru_cache(maxsize=4)
def _survey(process: Xml) -> _Process:
    people = list(process.iter(*(BPMN + name for name in _PEOPLES_TASKS)))
    doers = [*people, *process.iterchildren(BPMN + "startEvent")]
    by_name = defaultdict(list)
    for node in doers:
        by_name[label(node).casefold()].append(node.get("id", ""))
    ids = {node.get("id", "") for node in doers}
    rules, problems = defaultdict(list), defaultdict(list)
    for node in process.iterfind(f".//*[{BPMN}extensionElements]"):
        if (rule := _four_eyes_rule(node)) is None:
            continue
        own = node.get("id", "")
        if tag(node) not in _PEOPLES_TASKS:
            problems[own].append("A four-eyes rule belongs on a person's task.")
        elif not split_names(rule):
            problems[own].append("The four-eyes rule is empty. Name the task that another does.")
        for name in split_names(rule):
            others = [name] if name in ids else by_name.get(name.casefold(), [])
            if not others:
                problems[own].append(
                    f"The four-eyes rule names {name!r}, which is neither a person's task nor a "
                    f"start event of this process. {suggestion(name, sorted(ids))}"
                )
            for other in others:
                rules[own].append(other)
                rules[other].append(own)
    return _Process(any(any(_candidate_sources(node)) for node in people), rules, problems)


def _four_eyes_rule(node: Xml) -> str | None:
    """However it is spelt, as a rule that was overlooked would go unnoticed."""
    for name, value in read_properties(node).items():
        if re.sub(r"[\W_]", "", name).lower() == "foureyes":
            return value
    return None
