"""How our own files spell a value as text, and read it back by that spelling alone."""

import math
import re
from datetime import UTC, datetime
from typing import Any

_FORMULA_SIGNS = ("=", "+", "-", "@", "'")
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,18})(\.\d+)?(e[-+]\d+)?", re.ASCII)
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}\+00:00", re.ASCII)
_BOOLEANS = {"true": True, "false": False}


def spell_time(moment: datetime) -> str:
    # Always six decimals, because pandas takes the form of the first row for all.
    return moment.astimezone(UTC).isoformat(timespec="microseconds")


def guard(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return "'" + text if text.startswith(_FORMULA_SIGNS) or text[:1].isspace() else text


def unguard(cell: str) -> str:
    return cell.removeprefix("'")


def read_cell(cell: str) -> Any:
    """None for an empty cell."""
    if number := _NUMBER.fullmatch(cell):
        value = float(cell) if number[1] or number[2] else int(cell)
        return value if math.isfinite(value) else cell
    if _TIME.fullmatch(cell):
        try:
            return datetime.fromisoformat(cell)
        except ValueError:
            return cell
    return _BOOLEANS.get(cell, unguard(cell) if cell else None)
