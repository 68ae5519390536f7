"""What is sent to a form, and the form as it then stands."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from engine_ext.core.errors import InvalidInput, Problem
from engine_ext.core.forms.model import Part
from engine_ext.core.forms.settings import MISSING, Option, Path, Scope


@dataclass(frozen=True, slots=True)
class Answers:
    values: Mapping[str, Any]  # nested, as the case will hold them
    typed: bool = False  # whether they are a page's texts, with a `Row` for each item of a list
    partial: bool = False  # whether required fields may be left out, as on an error path
    others_allowed: bool = False  # whether they may hold variables that are no fields


@dataclass(frozen=True, slots=True)
class Row:
    values: Any
    origin: int | None = None  # which of the case's rows it continues


@dataclass(slots=True)
class Slot:
    """A part of a form, as it stands for one case and one set of answers."""

    part: Part
    path: Path  # from the top of the form; a row is named by its number
    scope: Scope
    hidden: bool
    read_only: bool
    value: Any = None
    given: Any = MISSING
    earlier: Any = None  # the case's value, where the field does not open with it
    options: dict[str, Option] = field(default_factory=dict)
    origin: int | None = None  # of a row
    is_too_long: bool = False  # of a list, whose rows are then left out
    slots: list["Slot"] = field(default_factory=list)  # a group's parts, or a list's rows

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def label(self) -> str:
        return self.scope.text(self.part.label)

    @property
    def rules(self) -> dict[str, Any]:
        return {keyword: self.scope.value(rule) for keyword, rule in self.part.rules.items()}

    def problem(self, complaint: str) -> Problem:
        label = self.label or self.name or "The form"
        subject = f"“{label}”" if label[-1] in "?:.!" else label
        return Problem(f"{subject} {complaint}.", self.name or None)


def every_slot(slots: Iterable[Slot]) -> Iterator[Slot]:
    for slot in slots:
        yield slot
        yield from every_slot(slot.slots)


class InvalidAnswers(InvalidInput):
    """A form was refused. Each of `problems` has a field's name as its element."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        rest = f" And {len(self.problems) - 10:,} more." if len(self.problems) > 10 else ""
        return " ".join(problem.message for problem in self.problems[:10]) + rest


@dataclass(frozen=True, slots=True)
class Filled:
    slots: list[Slot]
    problems: list[Problem]
    written: dict[str, Any]

    def variables(self) -> dict[str, Any]:
        """What the answers write to the case. Raises InvalidAnswers."""
        if self.problems:
            raise InvalidAnswers(self.problems)
        return self.written
