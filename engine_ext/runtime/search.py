"""Finds cases by the values of their variables, without an index that every step would pay for.

The database narrows the cases by their stored text, and the exact test follows here.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from engine_ext.core import values
from engine_ext.db import Database

Wanted = dict[str, list[Any]]  # each variable with the values of which it must hold one

_PAGE = 500
_LIKE = "variables LIKE ? ESCAPE '!'"


def matching_ids(
    db: Database, conditions: str, params: Sequence[Any], wanted: Wanted, before: int
) -> Iterator[int]:
    """Cases below the id `before` that meet the conditions and hold the values, newest first."""
    params = list(params)
    for name, options in wanted.items():
        spellings = [text for value in options for text in _spellings(name, value)]
        conditions += f" AND ({' OR '.join([_LIKE] * len(spellings))})"
        params += [f"%{_escape(text)}%" for text in spellings]
    columns = "id, variables" if wanted else "id, '{}'"
    sql = (
        f"SELECT {columns} FROM cases WHERE {conditions} AND id < ? ORDER BY id DESC LIMIT {_PAGE}"
    )
    while True:
        rows = db.rows(sql, [*params, before])
        yield from (case_id for case_id, text in rows if _holds(text, wanted))
        if len(rows) < _PAGE:
            return
        before = rows[-1][0]


def _spellings(name: str, value: Any) -> list[str]:
    """The stored text of every equal value contains one of these."""

    def stored(equal: Any) -> str:
        return values.dumps({name: equal})[1:-1]

    if type(value) in (int, float, Decimal) and Decimal(value).is_finite() and abs(value) < 2**53:
        # 5, 5.0 and Decimal("5.00") are equal, and written differently.
        plain = stored(int(value) if value == int(value) else float(value))
        return [plain, stored(Decimal(0)).removesuffix('0"}')]
    if type(value) in (list, dict, datetime, Decimal, float):
        return [stored(0).removesuffix("0")]
    return [stored(value)]


def _escape(text: str) -> str:
    return text.replace("!", "!!").replace("%", "!%").replace("_", "!_")


def _holds(text: str, wanted: Wanted) -> bool:
    try:
        variables = values.loads(text)
    except (ValueError, LookupError, TypeError):  # a damaged case
        return False
    return all(name in variables and variables[name] in options for name, options in wanted.items())
