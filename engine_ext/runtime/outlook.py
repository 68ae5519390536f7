"""Whether new cases will use a version, and how to say so."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from engine_ext.core.text import listed
from engine_ext.runtime.processes import Process
from engine_ext.spiff import LIBRARY, Definition
from engine_ext.spiff.specs.tasks import UserTask

NewCases = Literal["all", "some", "none"]


@dataclass(frozen=True, slots=True)
class Routing:
    """Where the new cases of a process go, unless their start names a version."""

    process: str
    active: str | None
    experiment: Sequence[str] = ()  # the versions among which a running one shares them

    @property
    def labels(self) -> Sequence[str]:
        return self.experiment or ([self.active] if self.active else [])

    def new_cases(self, label: str) -> NewCases:
        return "none" if label not in self.labels else "some" if self.experiment else "all"

    def sentence(self, label: str) -> str:
        """
        >>> Routing("p", "A").sentence("B")
        'New cases of p do not use it: they start on A. Activate B, or try it in an experiment.'
        """
        shared = f"the running experiment shares them among {listed(self.experiment, 10)}"
        match self.new_cases(label):
            case "all":
                return f"New cases of {self.process} start on it."
            case "some":
                return f"New cases of {self.process} use it only in part: {shared}."
        if self.experiment:
            way = "when the experiment stops" if label == self.active else "if you activate it"
            stops = "" if label == self.active else ", which stops the experiment"
            return f"New cases of {self.process} do not use it: {shared}. They will {way}{stops}."
        return (
            f"New cases of {self.process} do not use it: they start on {self.active}. "
            f"Activate {label}, or try it in an experiment."
        )


@dataclass(frozen=True, slots=True)
class Draft:
    """Files that can be deployed."""

    definition: Definition
    base: str | None  # the version that gave the other files, if these hold no diagram
    sharing: Sequence[str]  # the other processes that have a copy of what these replace

    def origin(self, label: str, earlier: list[str]) -> Iterator[str]:
        """`earlier` holds the labels from before this deployment, oldest first."""
        if label in earlier:
            yield "It was made from the same files before, so nothing new was stored."
        elif self.base:
            later = listed(earlier[earlier.index(self.base) + 1 :], 10)
            yield f"Its other files are those of {self.base}{later and f', not the later {later}'}."

    def elsewhere(
        self, others: Sequence[tuple[Process, Sequence[str]]], is_first: bool
    ) -> Iterator[str]:
        """About processes whose cases one might expect to change too. Each has its files' names."""
        own = self.definition
        copy = f"{LIBRARY}{own.process}/"
        callers = [other.id for other, files in others if any(copy in file for file in files)]
        if callers:
            yield (
                f"Calls from {listed(callers, 10)} keep the version that they were deployed with, "
                "until their diagram is deployed again."
            )
        if sharing := [other for other in self.sharing if other not in callers]:
            yield f"The copy in {listed(sharing, 10)} is unchanged."
        alike = [o.id for o, files in others if o.name == own.name or own.diagram in files]
        if is_first and alike:
            yield (
                f"This is a new process, because no other has its id: cases of {listed(alike, 10)} "
                "do not use it."
            )


def lost_safeguards(label: str, old: Definition, new: Definition) -> Iterator[str]:
    """What the version with this label enforces and a new one lacks, as a mined one does."""
    kept = _safeguards(new)
    if lost := [each for each in _safeguards(old) if each not in kept]:
        yield f"This version lacks what {label} has: {', '.join(lost)}."


def _safeguards(definition: Definition) -> list[str]:
    tasks = [spec for spec in definition.specs.values() if isinstance(spec, UserTask)]
    found = {
        "tasks that say whom they are for": any(task.names_someone for task in tasks),
        "a four-eyes rule": any(each.four_eyes for each in definition.elements.values()),
        "forms": bool(definition.forms),
        "a deadline": any(key.startswith("deadline.") for key in definition.properties),
    }
    return [name for name, is_there in found.items() if is_there]
