"""The fields of the import form: what they are called, and what they mean to an import."""

from collections.abc import Mapping
from typing import Any

from flask import request
from msgspec.structs import asdict

from engine_ext.core.text import read_settings
from engine_ext.history.import_jobs import ImportRequest
from engine_ext.logs import LogOptions
from engine_ext.web.pages import forms, wording

ROLES = {
    "case": "Case",
    "activity": "Activity",
    "timestamp": "Time of completion",
    "start": "Time of start",
    "participant": "Who did it",
    "lifecycle": "Lifecycle",
}
_READING = {
    "timezone": "Time zone",
    "day_first": "03/04/2030 means",
    "date_format": "Date format",
    "decimal": "Decimal mark",
    "sheet": "Excel sheet",
    "encoding": "Text encoding",
}
LABELS = {
    **ROLES,
    **_READING,
    "where": "Only rows where",
    "end_activities": "Activities that end a case",
    "version": "Version of these cases",
    "key_prefix": "Put before each reference",
    "correct": "Correct stored events",
    "fresh": "Use none of the last import's settings",
}
DAY_FIRST = {"true": "3 April", "false": "March 4"}
_SETTINGS = LABELS | {"end": LABELS["end_activities"]}
# For the settings and flags that the engine's messages name.
WORDS = _SETTINGS | {
    "day_first": f"{LABELS['day_first']} {DAY_FIRST['true']}",
    "month_first": f"{LABELS['day_first']} {DAY_FIRST['false']}",
}


def options() -> LogOptions:
    given: dict[str, Any] = {role: forms.chosen(role) for role in ROLES}
    given = {role: "" if column == wording.NONE else column for role, column in given.items()}
    given |= {name: forms.text(name) for name in _READING}
    given = {name: value for name, value in given.items() if value is not None}
    return read_settings("A setting", {**given, "where": forms.lines("where")}, LogOptions)


def settings() -> dict[str, Any]:
    """The keyword arguments of an import."""
    return {
        "version": forms.text("version"),
        "end_activities": forms.lines("end_activities") or None,
        "key_prefix": forms.text("key_prefix"),
        "correct": "correct" in request.form,
        "fresh": "fresh" in request.form,
    }


def as_typed(asked: ImportRequest) -> dict[str, Any]:
    """The texts of a form that would ask the same."""
    given = asdict(asked.options) | asdict(asked)
    given |= {name: given[name] or None for name in ("correct", "fresh", "key_prefix")}
    typed = {name: _text(given[name], "\n") for name in LABELS if given[name] is not None}
    return {name: text for name, text in typed.items() if text}


def described(settings: Mapping[str, Any]) -> str:
    """Such as those that an import inherits."""
    said = {name: _text(given, ", ") for name, given in settings.items()}
    if "day_first" in said:
        said["day_first"] = DAY_FIRST[said["day_first"]]
    return "; ".join(f"{_SETTINGS.get(name, name)}: {text}" for name, text in said.items())


def _text(given: object, between: str) -> str:
    if isinstance(given, list | tuple):
        return between.join(given)
    return str(given).lower() if isinstance(given, bool) else str(given) or wording.NONE
