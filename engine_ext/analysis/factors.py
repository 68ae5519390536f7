"""The things about a case that might go with missing its target."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from engine_ext.core.text import number
from engine_ext.staff.arrays import Floats, Ints, groups
from engine_ext.staff.roster import Roster
from engine_ext.staff.summary import team_name
from engine_ext.staff.table import NOBODY, TaskTable, is_enabled_column

FactorKind = Literal["attribute", "step", "team", "person"]

FEWEST_CASES = 10  # on each side of a comparison
_MOST_VALUES = 40  # of one attribute, the commonest
_CUTS = (0.1, 0.25, 0.5, 0.75, 0.9)
# Columns that other tools add, and that only repeat the case's path or a role.
_DERIVED = re.compile(
    r"variant([\W_]*(index|\d+)\W*)?|activity|resource|lifecycle\W*transition", re.I
)


class Factor(Struct, frozen=True):
    """The cases in `having` are compared with the rest of those in `among`, or of all."""

    kind: FactorKind
    name: str  # of the attribute or the activity
    value: str
    summary: str
    having: Ints
    among: Ints | None = None


def attribute_factors(table: TaskTable, cases: Ints, ignored: Collection[str]) -> Iterator[Factor]:
    """An attribute counts with its first value, and only among the cases that have one."""
    columns: dict[str, dict[int, Any]] = defaultdict(dict)
    bounds = table.bounds.tolist()
    for case in cases.tolist():
        values: dict[str, Any] = {}
        for event in reversed(table.events[bounds[case] : bounds[case + 1]]):
            values |= event.data
        for name, value in (values | table.traces[case].attributes).items():
            columns[name][case] = value
    for name, column in columns.items():
        if name not in ignored and not _DERIVED.fullmatch(name) and not is_enabled_column(name):
            yield from _of_attribute(name, column)
    versions = {case: version for case in cases.tolist() if (version := table.traces[case].version)}
    yield from _of_values("version", versions)


def step_factors(table: TaskTable, rows: Ints, ignored: Collection[str]) -> Iterator[Factor]:
    for activity, own in groups(table.activity, rows):
        if (name := table.activities[activity]) not in ignored:
            cases, counts = np.unique_counts(table.case[own])
            yield Factor("step", name, "occurs", f"{name} occurs", cases)
            yield Factor(
                "step", name, "is repeated", f"{name} is repeated", cases[counts > 1], cases
            )


def staff_factors(roster: Roster, rows: Ints) -> Iterator[Factor]:
    """Who first did an activity, among the cases that have it. Longer cases meet more people."""
    table = roster.table
    team_of = np.full(len(table), NOBODY)
    for place, team in enumerate(roster.teams):
        team_of[team.rows] = place if len(team.members) > 1 else NOBODY
    for activity, own in groups(table.activity, rows[table.person[rows] != NOBODY]):
        name = table.activities[activity]
        cases, firsts = np.unique(table.case[own], return_index=True)
        if len(cases) < 2 * FEWEST_CASES:
            continue
        for place, done in groups(team_of[own[firsts]]):
            if place != NOBODY:
                who = team_name(roster.teams[place])
                yield Factor(
                    "team", name, who, f"{name} is done by the team of {who}", cases[done], cases
                )
        for person, done in groups(table.person[own[firsts]]):
            who = table.people[person]
            yield Factor("person", name, who, f"{name} is done by {who}", cases[done], cases)


def _of_attribute(name: str, column: dict[int, Any]) -> Iterator[Factor]:
    plain = {case: v for case, v in column.items() if isinstance(v, str | int | float | Decimal)}
    different = set(plain.values())
    if len(different) > 8 and not any(isinstance(value, bool) for value in different):
        with suppress(ValueError, OverflowError):
            numbers = np.array([float(value) for value in plain.values()])
            yield from _of_numbers(name, np.array(list(plain)), numbers)
            if len(different) > _MOST_VALUES:
                return
    yield from _of_values(name, plain)


def _of_values(name: str, column: dict[int, Any]) -> Iterator[Factor]:
    cases = np.array(list(column))
    common = Counter(column.values()).most_common(_MOST_VALUES)
    places = {value: place for place, (value, _) in enumerate(common)}
    codes = np.array([places.get(value, -1) for value in column.values()])
    for value, place in places.items():
        text = f"{value:.15g}" if isinstance(value, float) else str(value)
        yield Factor("attribute", name, text, f"{name} is {text}", cases[codes == place], cases)


def _of_numbers(name: str, cases: Ints, numbers: Floats) -> Iterator[Factor]:
    cases, numbers = cases[np.isfinite(numbers)], numbers[np.isfinite(numbers)]
    cuts = np.quantile(numbers, _CUTS, method="nearest").tolist() if len(numbers) else []
    for cut in sorted({float(number(cut).replace(",", "")) for cut in cuts}):
        for words, flags in (("over", numbers > cut), ("at most", numbers <= cut)):
            value = f"{words} {number(cut)}"
            yield Factor("attribute", name, value, f"{name} is {value}", cases[flags], cases)
