"""How a case turned out, apart from its PPIs: where it ended, with what, and who stepped in."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache

from engine_ext.core.events import REMARK_KINDS, Event, Trace
from engine_ext.core.model import Element
from engine_ext.ppis.definition import first_version
from engine_ext.spiff import Definition

ADAPTED = "Adapted"  # the note that an adaptation leaves in a case's history
_MOST_VARIABLES = 12
_WORDS = re.compile(r"[^\W\d][^\d@]{0,29}")  # such as "rejected"; no code, address or remark


class Endings:
    """Names where cases ended, in the incumbent's words, so that a renamed end is the same end.

    An ending is an end event. Where that has no name, or is the only one, it is the last task.
    """

    def __init__(self, incumbent: str, versions: Mapping[str, Definition]) -> None:
        self._incumbent, self._versions = incumbent, versions
        self._names = cache(self._names_in)

    def of(self, trace: Trace) -> str | None:
        """Empty for no ending in particular, and None if the diagram is not known."""
        if trace.version is None or trace.version not in self._versions:
            return None
        names = self._names(trace.version) if trace.status == "completed" else {}
        passed = (event.element for event in reversed(trace.events) if _is_step(event))
        return next((names[element] for element in passed if element in names), "")

    def _names_in(self, version: str) -> dict[str | None, str]:
        incumbent = self._versions[self._incumbent]
        usual = _last_steps(incumbent, by_ends=False)
        own = _last_steps(self._versions[version], by_ends=len(_ends_of(incumbent)) > 1)
        if len(own) < 2 and len(usual) < 2:
            return {}
        names = {step.name for step in usual.values()}
        others = [step for step in incumbent.elements.values() if step.id not in usual]

        def name_of(step: Element) -> str:
            if step.name in names:
                return step.name
            if step.id in usual:
                return usual[step.id].name
            # Steps that have only changed places, or the incumbent's one end, are nothing new.
            is_known = any(
                step.name == e.name or (step.id, step.type) == (e.id, e.type) for e in others
            )
            return "" if is_known else step.name

        return {key: name_of(step) for key, step in own.items()}


def _is_step(event: Event) -> bool:
    return event.kind in ("task", "decision", "event")


def _ends_of(definition: Definition) -> list[Element]:
    elements = definition.elements.values()
    return [e for e in elements if e.type == "endEvent" and e.parent == definition.process]


def _last_steps(definition: Definition, *, by_ends: bool) -> dict[str, Element]:
    """`by_ends` makes even an only end event count."""
    elements, ends = definition.elements, _ends_of(definition)
    steps = {end.id: end for end in ends if end.leaves_event and (by_ends or len(ends) > 1)}
    passed = {end.id for end in ends} - steps.keys()
    while sources := {f.source for f in definition.flows if f.target in passed} - {*passed, *steps}:
        passed |= {key for key in sources if elements[key].type == "exclusiveGateway"}
        steps |= {key: elements[key] for key in sources - passed}
    return {key: step for key, step in steps.items() if step.leaves_event}


def was_rescued(trace: Trace) -> bool:
    """Whether it was migrated, sent to another step, or adapted."""
    notes = (event for event in trace.events if event.kind == "note")
    return bool(first_version(trace)) or any(
        note.activity == ADAPTED or ("to" in note.data and not note.element) for note in notes
    )


def decisions_in(trace: Trace, measured: Collection[str]) -> dict[str, str]:
    """The truth values and short words that it wrote, but for the variables that PPIs measure."""
    written = {
        name: value
        for event in trace.events
        if event.kind not in REMARK_KINDS
        for name, value in event.data.items()
        if name not in measured
    }
    people = {event.participant for event in trace.events}
    return dict(sorted(_as_words(written, people))[:_MOST_VARIABLES])


def _as_words(written: Mapping[str, object], people: set[str | None]) -> Iterator[tuple[str, str]]:
    for name, value in written.items():
        if isinstance(value, bool):
            yield name, str(value).lower()
        elif isinstance(value, str) and _WORDS.fullmatch(value) and value not in people:
            yield name, value
