"""Keeps the events whose columns match patterns, such as `activity=phase*`."""

import re
from collections.abc import Mapping
from fnmatch import translate
from itertools import chain
from typing import Any

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event, Trace
from engine_ext.logs import keys
from engine_ext.logs.columns import case_attribute, plain
from engine_ext.logs.options import EVENT_FIELDS

_CONDITION = re.compile(r"(?P<column>[^=]+?)\s*(?P<negated>!?)=\s*(?P<patterns>.*)", re.DOTALL)


class Condition:
    """`roles` maps each role to its column, so that either name may be used."""

    def __init__(self, text: str, roles: Mapping[str, str]) -> None:
        parts = _CONDITION.fullmatch(text.strip())
        if not parts:
            raise InvalidInput(
                f"The filter {text!r} is not COLUMN=PATTERN or COLUMN!=PATTERN, "
                "such as 'activity=phase*'."
            )
        self.column = parts["column"]
        self.column_seen = False
        self._name = plain(case_attribute(self.column) or self.column)
        whole = plain(self.column)
        self._role = next((r for r, name in roles.items() if plain(name) == whole), whole)
        self._negated = bool(parts["negated"])
        patterns = "|".join(map(translate, parts["patterns"].split("|")))
        self._matches = re.compile(patterns, re.IGNORECASE).match

    @property
    def needs_attributes(self) -> bool:
        return self._role not in EVENT_FIELDS and self._role != "lifecycle"

    def holds(self, event: Event, trace: Trace) -> bool:
        value = self._value(event, trace)
        self.column_seen |= value is not None or not self.needs_attributes
        return bool(self._matches("" if value is None else str(value))) != self._negated

    def _value(self, event: Event, trace: Trace) -> Any:
        if self._role in EVENT_FIELDS:
            return getattr(event, EVENT_FIELDS[self._role])
        if self._role == "lifecycle":
            return event.data.get(keys.LIFECYCLE, "complete")
        if self.column in event.data:
            return event.data[self.column]
        of_event = () if case_attribute(self.column) else event.data.items()
        for name, value in chain(of_event, trace.attributes.items()):
            if plain(name) == self._name:
                return value
        return trace.version if self._name == "version" else None
