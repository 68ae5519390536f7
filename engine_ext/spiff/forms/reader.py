"""What the readers of all kinds of form share."""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

from engine_ext.core import values
from engine_ext.core.errors import InvalidInput
from engine_ext.core.expressions import Expression, compile_expression
from engine_ext.core.forms.conversion import from_text
from engine_ext.core.forms.model import Form, Part
from engine_ext.core.forms.rules import for_re2
from engine_ext.core.forms.settings import Path, Template, Variable

MAX_BYTES = 5 * 2**20
MAX_PARTS = 5000
MAX_NESTING = 20

_INSERT = re.compile(r"\{\{([^{}]*)\}\}")
_BLOCK = re.compile(r"\{\{\s*[#/]|\{%")


@dataclass
class FormReader:
    """What it cannot show or enforce becomes a note. Only a file that is no form is refused."""

    notes: list[str] = field(default_factory=list)
    reads: set[str] = field(default_factory=set)
    _parts: int = 0

    def form(self, parts: list[Part], source: bytes) -> Form:
        return Form(tuple(parts), source.replace(b"\r\n", b"\n"), frozenset(self.reads))

    def note(self, name: str, message: str) -> None:
        self.notes.append(f"The form's {name!r:.80}: {message}" if name else message)

    def count(self, depth: int) -> None:
        self._parts += 1
        if self._parts > MAX_PARTS or depth > MAX_NESTING:
            raise InvalidInput(
                f"A form has at most {MAX_PARTS:,} parts, nested at most {MAX_NESTING} deep."
            )

    def path(self, key: str) -> Path:
        """Dots nest, unless a part would be empty."""
        path = tuple(key.split(".", MAX_NESTING))
        return path if all(path) else (key,)

    def expression(self, name: str, source: str, *, feel: bool = False) -> Expression | None:
        """Never trusted: it runs whenever someone opens the form."""
        try:
            expression = compile_expression(source, feel=feel)
        except InvalidInput as error:
            self.note(name, f"{error} It has no effect.")
            return None
        self.reads |= expression.names
        return expression

    def variable(self, key: str) -> Variable:
        self.reads.add(self.path(key)[0])
        return Variable(self.path(key))

    def template(self, name: str, source: str, *, feel: bool) -> str | Template:
        """Text with `{{ … }}` in it."""
        if _BLOCK.search(source):
            self.note(name, "Loops and conditions in a text do not run. It is shown as written.")
            return source
        pieces = _INSERT.split(source)
        if len(pieces) == 1:
            return source
        return Template(
            tuple(
                (self.expression(name, piece, feel=feel) or "") if place % 2 else piece
                for place, piece in enumerate(pieces)
            )
        )

    def number(self, name: str, what: str, stated: Any) -> int | float | None:
        number = from_text("number", stated, {})
        if isinstance(number, int | float) and not isinstance(number, bool):
            return number
        self.note(name, f"Its {what} is not enforced: {stated!r:.40} is no number.")
        return None

    def pattern(self, name: str, pattern: str) -> dict[str, str]:
        try:
            return {"pattern": for_re2(pattern)}
        except ValueError as error:
            self.note(name, f"Its pattern is not enforced: {error}.")
            return {}


def read_json(content: bytes) -> Any:
    """Raises InvalidInput."""
    if len(content) > MAX_BYTES:
        raise InvalidInput(f"The form is larger than {MAX_BYTES >> 20} MB.")
    try:
        document = json.loads(content, parse_constant=_finite, parse_float=_finite)
        values.pack({"form": document})  # which bounds its depth, and refuses broken characters
    except UnicodeError:
        raise InvalidInput("The form cannot be read: save it as UTF-8, as JSON must be.") from None
    except ValueError as error:
        raise InvalidInput(f"The form cannot be read as JSON: {error}.") from None
    except (InvalidInput, RecursionError):
        message = f"It is nested more than {values.MAX_DEPTH} deep, or holds a broken character."
        raise InvalidInput(f"The form cannot be read. {message}") from None
    return document


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.40} is no finite number")
    return number
