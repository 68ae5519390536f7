"""Reads TOML values so that every complaint names its key."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import Struct

from engine_ext.core.errors import EngineError, InvalidInput
from engine_ext.core.text import suggestion


class Entry(Struct, frozen=True):
    """A value, with the file and the dotted key under which it stands."""

    value: Any
    file: str
    key: str = ""

    def error(self, complaint: str) -> InvalidInput:
        return InvalidInput(": ".join(part for part in (self.file, self.key, complaint) if part))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """For whatever the engine refuses inside."""
        try:
            yield
        except EngineError as error:
            raise self.error(str(error)) from None

    def holding(self, value: Any) -> "Entry":
        return Entry(value, self.file, self.key)

    def table(self, allowed: Collection[str] | None = None) -> dict[str, "Entry"]:
        if not isinstance(self.value, dict):
            raise self.error(f"expected a table, not {self.value!r:.60}.")
        entries = {name: self._child(name, value) for name, value in self.value.items()}
        for name, entry in entries.items():
            if allowed is not None and name not in allowed:
                raise entry.error(f"unknown key. {suggestion(name, allowed)}")
        return entries

    def get(self, name: str, default: Any) -> "Entry":
        return self.table().get(name) or self._child(name, default)

    def require(self, name: str) -> "Entry":
        if found := self.table().get(name):
            return found
        raise self.error(f"{name!r} is missing.")

    def items(self) -> Iterator["Entry"]:
        if not isinstance(self.value, list):
            raise self.error(f"expected a list, not {self.value!r:.60}.")
        return map(self.holding, self.value)

    def one_or_more(self) -> list["Entry"]:
        """A list's items. A single value may stand without brackets."""
        return list(self.items()) if isinstance(self.value, list) else [self]

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.error(f"expected text in quotes, not {self.value!r:.60}.")
        return self.value

    def number(self, least: float = -1e15, most: float = 1e15) -> float:
        if type(self.value) not in (int, float) or (self.value != 0 and not abs(self.value) > 0):
            raise self.error(f"expected a number, not {self.value!r:.60}.")
        if not least <= self.value <= most:
            bound = f"at least {least:,g}" if self.value < least else f"at most {most:,.0f}"
            raise self.error(f"must be {bound}, not {self.value!r:.60}.")
        return self.value  # type: ignore[no-any-return]

    def whole_number(self, least: int, most: int) -> int:
        if (number := self.number(least, most)) != math.floor(number):
            raise self.error(f"expected a whole number, not {number}.")
        return int(number)

    def _child(self, name: str, value: Any) -> "Entry":
        return Entry(value, self.file, f"{self.key}.{name}" if self.key else name)
