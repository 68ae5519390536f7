"""What a form asks for."""

from typing import Literal

from msgspec import Struct


class Field(Struct, frozen=True):
    """One input of a task's form."""

    name: str
    label: str
    type: Literal["text", "integer", "number", "boolean", "date", "choice"] = "text"
    required: bool = False
    choices: tuple[tuple[str, str], ...] = ()  # (value, label)
