"""Filters and paging for lists."""

from collections.abc import Mapping
from typing import Any

from engine_ext.core.errors import InvalidInput

MAX_PAGE = 1000


def where(conditions: Mapping[str, Any]) -> tuple[str, list[Any]]:
    """Joins the conditions, each with one `?`, whose value is not None."""
    given = {sql: value for sql, value in conditions.items() if value is not None}
    return " AND ".join(given) or "1 = 1", list(given.values())


def page_size(limit: int, offset: int = 0) -> int:
    if not 1 <= limit <= MAX_PAGE:
        raise InvalidInput(f"The limit must be from 1 to {MAX_PAGE}, not {limit}.")
    if offset < 0:
        raise InvalidInput("The offset cannot be negative.")
    return limit
