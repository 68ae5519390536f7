"""Shows the forms that diagrams define, and reads what was typed into them."""

import re
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import Any

from engine_ext.core.durations import parse_moment
from engine_ext.core.errors import InvalidInput
from engine_ext.core.forms import Field
from engine_ext.core.text import literal
from engine_ext.runtime.records import Task
from engine_ext.web.pages.forms import chosen, number, text, variables, whole


def prefilled(fields: Iterable[Field], known: Mapping[str, Any]) -> dict[str, str | None]:
    # A choice or a yes is a decision, which an earlier answer must not make by default.
    return {
        field.name: _as_typed(known.get(field.name))
        for field in fields
        if not (field.required and field.type in ("choice", "boolean"))
    }


def posted_for_task(task: Task) -> dict[str, Any]:
    return variables() | of_fields(task.form)


def of_fields(fields: Iterable[Field]) -> dict[str, Any]:
    """Of a task's form. A field that is left empty writes nothing."""
    found = {}
    for field in fields:
        answer = _answer(field, f"field:{field.name}")
        if answer is not None:
            found[field.name] = answer
        elif field.required:
            raise InvalidInput(f"{field.label} is required.")
    return found


def _answer(field: Field, name: str) -> Any:
    if (typed := text(name)) is None:
        return False if field.type == "boolean" and not field.required else None
    match field.type:
        case "integer":
            return whole(name, field.label)
        case "number":
            is_whole = re.fullmatch(r"0|-?[1-9]\d*", typed)
            return literal(typed) if is_whole else number(name, field.label)
        case "boolean":
            return typed == "true"
        case "date":
            return parse_moment(typed).date()
        case "choice" if chosen(name) not in dict(field.choices):
            raise InvalidInput(f"{field.label} has no choice {typed!r:.40}.")
    return chosen(name) if field.type == "choice" else typed


def _as_typed(value: Any) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, date):
        return (value.date() if isinstance(value, datetime) else value).isoformat()
    return None if value is None or isinstance(value, list | dict | bytes) else str(value)
