"""Boxes, and how much room text needs."""

import unicodedata
from typing import NamedTuple

Point = tuple[float, float]

FONT_SIZE = 12
LINE_HEIGHT = 14.4
LABEL_WIDTH = 90

# Arial's widths in em, by rough class. Everything else is as wide as a digit.
_WIDTHS = {
    **dict.fromkeys("ijl'|", 0.22),
    **dict.fromkeys(" ft.,:;!/I[]", 0.28),
    **dict.fromkeys("r()-", 0.33),
    **dict.fromkeys("cksvxyzJ", 0.5),
    **dict.fromkeys("ABCDEFGHKNOPQRSTUVXYZw&", 0.7),
    **dict.fromkeys("mMW%@", 0.86),
}


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    @classmethod
    def around(cls, centre: Point, width: float, height: float) -> "Box":
        return cls(centre[0] - width / 2, centre[1] - height / 2, width, height)

    @classmethod
    def holding(cls, boxes: "list[Box]") -> "Box":
        left = min((box.x for box in boxes), default=0)
        top = min((box.y for box in boxes), default=0)
        right = max((box.right for box in boxes), default=0)
        bottom = max((box.bottom for box in boxes), default=0)
        return cls(left, top, right - left, bottom - top)

    @property
    def right(self) -> float:
        return self.x + self.width

    @property
    def bottom(self) -> float:
        return self.y + self.height

    @property
    def centre(self) -> Point:
        return self.x + self.width / 2, self.y + self.height / 2

    def moved(self, dx: float, dy: float) -> "Box":
        return Box(self.x + dx, self.y + dy, self.width, self.height)

    def grown(self, by: float) -> "Box":
        return Box(self.x - by, self.y - by, self.width + 2 * by, self.height + 2 * by)


def text_width(text: str) -> float:
    return FONT_SIZE * sum(
        _WIDTHS.get(letter) or (1 if unicodedata.east_asian_width(letter) in "WF" else 0.56)
        for letter in text
    )


def wrap(text: str, width: float) -> list[str]:
    """Breaks at spaces, and inside a word only if it fits on no line."""
    lines: list[str] = []
    for paragraph in text.strip().splitlines():
        line = ""
        for word in paragraph.split():
            if line and text_width(f"{line} {word}") <= width:
                line += f" {word}"
                continue
            if line:
                lines.append(line)
            *full, line = _break_word(word, width)
            lines += full
        if line:
            lines.append(line)
    return lines


def _break_word(word: str, width: float) -> list[str]:
    pieces, used = [""], 0.0
    for letter in word:
        if pieces[-1] and used + text_width(letter) > width:
            kept = max(pieces[-1].rfind("_"), pieces[-1].rfind("-")) + 1 or len(pieces[-1])
            pieces[-1:] = pieces[-1][:kept], pieces[-1][kept:]
            used = text_width(pieces[-1])
        pieces[-1] += letter
        used += text_width(letter)
    return pieces


def text_size(text: str, width: float = LABEL_WIDTH) -> tuple[float, float]:
    lines = wrap(text, width)
    return max(map(text_width, lines), default=0), len(lines) * LINE_HEIGHT
