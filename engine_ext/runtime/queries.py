"""Small pieces that the runtime's queries share."""

from collections.abc import Mapping
from typing import Any

from engine_ext.core.errors import InvalidInput

MAX_NAME = 200
MAX_PAGE = 1000


def where(conditions: Mapping[str, Any]) -> tuple[str, list[Any]]:
    """Joins the conditions, each with one `?`, whose value is not None."""
    given = {sql: value for sql, value in conditions.items() if value is not None}
    return " AND ".join(given) or "1 = 1", list(given.values())


def page_size(limit: int) -> int:
    if not 1 <= limit <= MAX_PAGE:
        raise InvalidInput(f"The limit must be from 1 to {MAX_PAGE}, not {limit}.")
    return limit


def check_name(what: str, text: object) -> None:
    """Keys, labels and the like are short text that both databases can index. None passes."""
    if text is not None and not (
        isinstance(text, str) and 0 < len(text) <= MAX_NAME and "\0" not in text
    ):
        raise InvalidInput(f"{what} must be text of 1 to {MAX_NAME} characters, not {text!r:.80}.")
