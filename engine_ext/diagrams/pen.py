"""Writes SVG with presentation attributes only: no style, script, id or link."""

from collections.abc import Iterable
from html import escape

from msgspec import Struct

from engine_ext.core.text import printable
from engine_ext.diagrams.geometry import FONT_SIZE, LINE_HEIGHT, Box, Point, text_width, wrap

FONT = "Arial, 'Liberation Sans', sans-serif"
INK = "#22242a"
PAPER = "#fff"
CAPTION_SCALE = 11 / FONT_SIZE

Value = str | float | None


def tag(name: str, content: str = "", /, **attributes: Value) -> str:
    """`content` is markup. Attribute values are escaped, and their underscores become dashes."""
    written = "".join(
        f' {key.replace("_", "-")}="{safe(value) if isinstance(value, str) else round(value, 2)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return f"<{name}{written}>{content}</{name}>" if content else f"<{name}{written}/>"


def safe(text: str) -> str:
    return escape(printable(text))


def at(origin: Point, content: str, turned: float = 0) -> str:
    turn = f" rotate({turned:.1f})" if turned else ""
    return tag("g", content, transform=f"translate({origin[0]:.1f} {origin[1]:.1f}){turn}")


def path(outline: str, **attributes: Value) -> str:
    return tag("path", d=outline, **attributes)


def polyline(points: Iterable[Point], **attributes: Value) -> str:
    return path("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in points), **attributes)


def rectangle(box: Box, **attributes: Value) -> str:
    return tag("rect", x=box.x, y=box.y, width=box.width, height=box.height, **attributes)


def circle(radius: float, centre: Point = (0, 0), **attributes: Value) -> str:
    return tag("circle", cx=centre[0], cy=centre[1], r=max(radius, 0), **attributes)


class Pen(Struct, frozen=True):
    """The colours of one element."""

    ink: str = INK
    paper: str = PAPER

    def caption(self, words: str, box: Box) -> str:
        """A label outside its element. Modelers write these a little smaller."""
        return self._lines(wrap(words, box.width / CAPTION_SCALE), box, box.y, CAPTION_SCALE)

    def text(self, words: str, box: Box, *, top: bool = False, left: bool = False) -> str:
        """Wrapped to the box's width and centred in it. It shrinks a little rather than spill."""
        for scale in (1, 0.92, 0.84, 0.76):
            lines = wrap(words, max(box.width, FONT_SIZE) / scale)
            whole = all(text_width(word) <= box.width / scale for word in words.split())
            if top or (whole and len(lines) * LINE_HEIGHT * scale <= box.height):
                break
        y = box.y if top else box.centre[1] - len(lines) * LINE_HEIGHT * scale / 2
        return self._lines(lines, box, y, scale, left)

    def _lines(
        self, lines: list[str], box: Box, top: float, scale: float, left: bool = False
    ) -> str:
        step = LINE_HEIGHT * scale
        x, y = box.x if left else box.centre[0], top + 0.78 * step
        spans = "".join(
            tag("tspan", safe(line), x=x, y=y + row * step) for row, line in enumerate(lines)
        )
        return spans and tag(
            "text",
            spans,
            fill=self.ink,
            stroke="none",
            text_anchor="start" if left else None,
            font_size=None if scale == 1 else FONT_SIZE * scale,
        )
