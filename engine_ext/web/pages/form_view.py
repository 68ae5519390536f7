"""What the template needs to draw a diagram's form."""

import re
import zlib
from collections.abc import Iterable
from functools import cache
from typing import Any
from urllib.parse import quote, unquote

from markupsafe import Markup, escape

from engine_ext.core.errors import Problem
from engine_ext.core.expressions import Expression
from engine_ext.core.forms import Form
from engine_ext.core.forms.answers import Slot, every_slot
from engine_ext.core.forms.conversion import to_text
from engine_ext.core.forms.model import MAX_ROWS, Display, Input, Rows
from engine_ext.core.forms.rules import date_limit
from engine_ext.core.forms.settings import Template, Text, as_text, value_at

# Private characters, which Markdown leaves alone in a text and encodes in a link's address.
_MARK = re.compile(
    '\ue000(?P<text>[0-9]+)\ue001|(?P<opening>href=")?%EE%80%80(?P<address>[0-9]+)%EE%80%81'
)
_FILE = re.compile(r"data:[^,]*?(?:;name=([^;,]*))?;base64,")
_FITTING = {
    **dict.fromkeys(("integer", "number"), re.compile(r"-?(\d+|\d*\.\d+)([eE][-+]?\d+)?")),
    "date": re.compile(r"\d{4}-\d\d-\d\d"),
    "datetime": re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d)?"),
    "time": re.compile(r"\d\d:\d\d(:\d\d)?"),
}


class FormView:
    def __init__(self, form: Form, slots: list[Slot], problems: Iterable[Problem]) -> None:
        self.slots = slots
        self.messages = {problem.element: problem.message for problem in reversed([*problems])}
        self.source_look = zlib.crc32(form.source)
        self._form = form
        everything = list(every_slot(slots))
        fields = [slot for slot in everything if isinstance(slot.part, Input | Rows)]
        # Several parts may have one key, but a page sends one value for it.
        self._drawn: dict[tuple[str, ...], Slot] = {}
        for slot in sorted(fields, key=lambda slot: slot.hidden):
            if not slot.read_only:
                self._drawn.setdefault(slot.path, slot)
        self.is_live = any(self.is_watched(slot) for slot in self._drawn.values())
        self.has_lists = any(isinstance(slot.part, Rows) for slot in fields)

    def kind(self, slot: Slot) -> str | None:
        """None for a part that is not drawn."""
        part = slot.part
        if isinstance(part, Display):
            return None if slot.hidden else part.kind
        if not isinstance(part, Input | Rows):
            return "group"
        if slot.hidden if slot.read_only else self._drawn[slot.path] is not slot:
            return None
        return "rows" if isinstance(part, Rows) else None if part.widget == "hidden" else "input"

    def is_watched(self, slot: Slot) -> bool:
        return self._form.watches(slot.path)

    def look(self, slot: Slot) -> int:
        """Changes when the page's script must replace the part, and not with what is typed."""
        part, kind = slot.part, self.kind(slot)
        look: list[object] = [kind, slot.label, slot.scope.text(part.help), slot.read_only]
        if isinstance(part, Display):
            look += [slot.scope.value(part.content), slot.scope.value(part.columns)]
        elif isinstance(part, Input):
            look += [slot.hidden, slot.options, self.limits(slot), slot.read_only and slot.value]
            look += [slot.scope.text(part.prefix), slot.scope.text(part.suffix)]
        else:
            look.append(len(slot.slots))
        return zlib.crc32(ascii(look).encode())

    def texts(self, slot: Slot) -> list[str]:
        """What the input holds: one text, or a checklist's ticked values."""
        assert isinstance(slot.part, Input)
        kind = slot.part.type
        was_typed = isinstance(slot.given, str | list) and not slot.read_only
        if kind == "checklist":
            ticked = slot.given if was_typed else slot.value
            return [as_text(each) for each in ticked] if isinstance(ticked, list) else []
        return [as_text(slot.given) if was_typed else to_text(kind, slot.value, slot.scope.zone)]

    def input_type(self, slot: Slot) -> str:
        """Text, where the browser would drop a value that it cannot read as the field's type."""
        assert isinstance(slot.part, Input)
        kind, [text] = slot.part.type, self.texts(slot)
        if kind == "text" or (text and not _FITTING[kind].fullmatch(text)):
            return "password" if slot.part.widget == "password" else "text"
        return {"integer": "number", "datetime": "datetime-local"}.get(kind, kind)

    def choices(self, slot: Slot) -> dict[str, str]:
        choices = {text: option.label for text, option in slot.options.items()}
        if slot.read_only:  # it shows what the case holds, even if that is no choice any more
            choices |= {text: text for text in self.texts(slot) if text and text not in choices}
        return choices

    def earlier(self, slot: Slot) -> str:
        if isinstance(slot.earlier, bool):
            return "Yes" if slot.earlier else ""
        texts = map(as_text, slot.earlier if isinstance(slot.earlier, list) else [slot.earlier])
        labels = (slot.options[text].label if text in slot.options else text for text in texts)
        return ", ".join(labels)[:200]

    def limits(self, slot: Slot) -> dict[str, Any]:
        """For the browser's own pickers. A hidden input must not hold the form back."""
        assert isinstance(slot.part, Input)
        rules, kind = slot.rules, slot.part.type
        if slot.hidden or slot.read_only or kind not in ("integer", "number", "date"):
            return {}
        if kind == "date":
            ends = {"min": "minimumDate", "max": "maximumDate"}
            return {end: date_limit(rule, rules.get(rule)) for end, rule in ends.items()}
        return {"min": rules.get("minimum"), "max": rules.get("maximum")}

    def files(self, slot: Slot) -> list[tuple[str, str]]:
        """The names and addresses of those that the case holds. A browser can only save them."""
        held = None if slot.given else slot.value
        found = (_FILE.match(as_text(url)) for url in (held if isinstance(held, list) else [held]))
        return [
            (
                unquote(url[1] or "file"),
                f"data:application/octet-stream;base64,{url.string[url.end() :]}",
            )
            for url in found
            if url
        ]

    def image(self, slot: Slot) -> str | None:
        assert isinstance(slot.part, Display)
        source = slot.scope.text(slot.part.content)
        return source if source.startswith("data:image/") else None

    def table(self, slot: Slot) -> tuple[list[str], list[list[str]], int]:
        """Its headings, its first rows, and the number of the others."""
        assert isinstance(slot.part, Display)
        rows, stated = (
            found if isinstance(found := slot.scope.value(setting), list) else []
            for setting in (slot.part.content, slot.part.columns)
        )
        columns = [each for each in stated if isinstance(each, dict)][:100]
        paths = [tuple(as_text(column.get("key")).split(".")) for column in columns]
        cells = [[as_text(value_at(row, path)) for path in paths] for row in rows[:MAX_ROWS]]
        return [as_text(column.get("label")) for column in columns], cells, len(rows) - len(cells)

    def markdown(self, slot: Slot, text: Text) -> Markup:
        """A variable is part of a link only where the author put it in one."""
        if isinstance(text, Expression):
            return Markup(_markdown(links=False).render(slot.scope.text(text)[:100_000]))
        pieces = text.pieces if isinstance(text, Template) else (text,)
        source = "".join(
            piece if isinstance(piece, str) else f"\ue000{place}\ue001"
            for place, piece in enumerate(pieces)
        )
        values = {str(place): slot.scope.text(piece) for place, piece in enumerate(pieces)}

        def inserted(mark: re.Match[str]) -> str:
            value = values.get(mark["text"] or mark["address"], "")
            if mark["opening"]:
                is_address = value.lower().startswith(("https://", "http://"))
                return f'href="{escape(value) if is_address else "#"}'
            return escape(value) if mark["text"] else quote(value, safe="")

        return Markup(_MARK.sub(inserted, _markdown(links=True).render(source)))


@cache
def _markdown(links: bool) -> Any:
    from markdown_it import MarkdownIt

    markdown = MarkdownIt("js-default", {"breaks": True})  # which escapes HTML
    markdown.disable(["image", *(() if links else ("link", "autolink", "reference"))])
    markdown.core.ruler.push("fit", _fit_into_page)
    return markdown


def _fit_into_page(state: Any) -> None:
    """The page has its own main heading, and allows no inline style."""
    for token in state.tokens:
        token.attrs.pop("style", None)
        if token.type.startswith("heading"):
            token.tag = "h2" if token.tag in ("h1", "h2") else "h3"
        elif token.type == "table_open":
            token.attrs["class"] = "table table-sm"
