"""How our own files spell a value as text, and read it back by that spelling alone."""

import math
import re
from datetime import UTC, datetime
from typing import Any

from engine_ext.core import values
from engine_ext.core.text import NOT_IN_XML, printable

# A spreadsheet set to another separator also begins a cell after a semicolon, tab or line break.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[ "]{0,64}[-=+@]|'|[ "]{65})|^(?=\s)""")
_GUARD = re.compile(r"(?:^|(?<=[;\t\r\n]))'")
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,18})(\.\d+)?(e[-+]\d+)?", re.ASCII)
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}\+00:00", re.ASCII)
_BOOLEANS = {"true": True, "false": False}


def spell(value: Any) -> tuple[str, str]:
    """The XES type of a value, and its text."""
    if isinstance(value, str):
        return "string", printable(value)
    if isinstance(value, bool):
        return "boolean", str(value).lower()
    if isinstance(value, int) and abs(value) < 2**63:
        return "int", str(value)
    if isinstance(value, float) and math.isfinite(value):
        return "float", repr(value)
    if isinstance(value, datetime) and value.tzinfo and 1 < value.year < 9999:
        # Always six decimals, because pandas takes the form of the first row for all.
        return "date", value.astimezone(UTC).isoformat(timespec="microseconds")
    if isinstance(value, list | dict | int):
        return "string", printable(values.dumps({"": value})[4:-1])
    return "string", "" if value is None else printable(str(value))


def spell_exactly(data: dict[str, Any]) -> str:
    return NOT_IN_XML.sub(lambda match: f"\\u{ord(match[0]):04x}", values.dumps(data))


def reads_back(value: Any) -> bool:
    """Whether its spelling alone, in XES and in CSV, gives the same value again."""
    kind, text = spell(value)
    if kind == "string":
        return type(value) is str and read_cell(guard(text)) == value
    return kind != "date" or value.tzinfo is UTC


def guard(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return text if text == "-" else _FORMULA.sub("'", text)  # a lone dash is only a placeholder


def unguard(cell: str) -> str:
    return _GUARD.sub("", cell) if "'" in cell else cell


def read_cell(cell: str) -> Any:
    """None for an empty cell."""
    if number := _NUMBER.fullmatch(cell):
        return float(cell) if number[1] or number[2] else int(cell)
    if _TIME.fullmatch(cell):
        try:
            return datetime.fromisoformat(cell)
        except ValueError:
            return cell
    return _BOOLEANS.get(cell, unguard(cell) or None)
