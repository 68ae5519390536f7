"""Gives each activity one name, however a log spells it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from engine_ext.core.text import listed, printable

_SPACES = re.compile(r"(?<!\d) | (?!\d)")  # "1 1" is not "11"


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """What is left of a name without its letter case, spaces and the composition of accents.

    >>> fold(" Pru\\u0308fen ") == fold("PRÜFEN"), fold("Prufen") == fold("Prüfen")
    (True, False)
    """
    unpadded = printable(name).rstrip("\ufffd") or name  # fixed-width exports fill up with NULs
    folded = unicodedata.normalize("NFD", unpadded).casefold()
    return _SPACES.sub("", " ".join(folded.split()))


class ActivityNames(dict[str, str]):
    """Maps each spelling to the name that stands for it. Share one to read several files alike.

    The `known` names stay as they are, and other spellings become the first known one that fits.
    """

    def __init__(self, known: Iterable[str] = ()) -> None:
        super().__init__((name, name) for name in known)
        self._by_fold = {fold(name): name for name in reversed(self)}

    def __missing__(self, spelling: str) -> str:
        name = self[spelling] = self._by_fold.setdefault(fold(spelling), spelling)
        return name

    def prefer_commonest(self, spellings: Iterable[str]) -> None:
        """For a reader that sees all names at once. Otherwise the first spelling wins."""
        for spelling, _ in Counter(spellings).most_common():
            self.__getitem__(spelling)

    @property
    def merged(self) -> dict[str, list[str]]:
        """Each name for which other spellings were read, with those."""
        merged: dict[str, list[str]] = {}
        for spelling, name in self.items():
            if spelling != name:
                merged.setdefault(name, []).append(spelling)
        return merged


def describe_merged(merged: dict[str, list[str]]) -> str:
    """
    >>> describe_merged({"Check": ["check", "Check "]})
    "Activities that differ only in spelling are one: 'check', 'Check ' as 'Check'."
    """

    def shown(spelling: str, name: str) -> str:
        looks_alike = len({unicodedata.normalize("NFC", text) for text in (spelling, name)}) == 1
        return f"{spelling!r} (accents stored otherwise)" if looks_alike else repr(spelling)

    parts = [
        f"{listed([shown(each, name) for each in others], 5)} as {name!r}"
        for name, others in merged.items()
    ]
    more = f"; and {len(parts) - 20:,} more" if len(parts) > 20 else ""
    return f"Activities that differ only in spelling are one: {'; '.join(parts[:20])}{more}."
