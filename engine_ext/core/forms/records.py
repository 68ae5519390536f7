"""One object that a form fills in: the case's variables, or a row of a list."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from engine_ext.core.errors import Problem
from engine_ext.core.forms.answers import Answers, Slot
from engine_ext.core.forms.conversion import from_text, normalised
from engine_ext.core.forms.model import Input
from engine_ext.core.forms.settings import MISSING, Path, as_json, is_empty, overlaid, value_at
from engine_ext.core.text import suggestion


@dataclass(slots=True)
class Record:
    answers: Answers
    given: Any
    current: Any
    path: Path = ()  # of a row
    whole: bool = False  # whether a field that is left out is thereby emptied
    shown: dict[Path, Any] = field(default_factory=dict)
    unasked: dict[Path, Any] = field(default_factory=dict)  # what stands for the hidden fields
    written: dict[Path, Any] = field(default_factory=dict)
    open: set[Path] = field(default_factory=set)  # fields that take an answer
    closed: dict[Path, Slot] = field(default_factory=dict)  # hidden and read-only ones

    def strays(self) -> Iterator[Problem]:
        """Refuses what was sent for no open field, or else writes it. Repeating a value is fine."""
        names = self.open | self.closed.keys()
        objects = {path[:length] for path in names for length in range(len(path))} | {()}
        work: list[tuple[Path, Any]] = [((), self.given)]
        for path, sent in work:
            name = ".".join(self.path + path)
            if path in self.open or sent is MISSING:
                continue
            if path in self.closed:
                yield from self._change_of(self.closed[path], path, sent)
            elif path in objects and isinstance(sent, Mapping):
                work += [((*path, key), value) for key, value in sent.items()]
            elif as_json(sent) == as_json(value_at(self.current, path)):
                continue
            elif path in objects:
                yield Problem(f"{name!r:.80} must be an object with the form's fields.", name)
            elif self.answers.others_allowed:
                self.written[path] = sent
            else:
                hint = suggestion(".".join(path), sorted(".".join(own) for own in self.open))
                yield Problem(f"The form has no field {name!r:.80}. {hint}", name[:200])

    def seen(self) -> Any:
        """As conditions see it."""
        return overlaid(self.current, self.unasked | self.shown)

    def result(self) -> Any:
        return overlaid(self.current, self.written)

    def _change_of(self, slot: Slot, path: Path, sent: Any) -> Iterator[Problem]:
        typed = self.answers.typed
        if (slot.hidden and typed) or ((slot.hidden or typed) and is_empty(sent)):
            return  # a page sends its hidden fields too, and nothing for a read-only box
        same = [value_at(self.current, path, None), slot.value]
        if isinstance(part := slot.part, Input):
            sent = from_text(part.type, sent, slot.options) if typed else sent
            sent, *same = (normalised(part, value, slot.scope.zone) for value in (sent, *same))
        elif typed:
            return
        if as_json(sent) not in as_json(same):
            yield slot.problem("is not asked for here" if slot.hidden else "is read-only")
