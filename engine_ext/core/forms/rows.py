"""Tells which of a case's rows each row of a sent list continues."""

from collections.abc import Mapping
from typing import Any

from engine_ext.core.forms.answers import Row
from engine_ext.core.forms.model import Rows, leaves
from engine_ext.core.forms.settings import as_json


def paired(part: Rows, sent: list[Any], before: list[Any]) -> list[Row]:
    """A row keeps what the form cannot write, such as an id, so it must find its own.

    That is the row that agrees with all that was sent; else with all of it that is not writable;
    else, unless rows were removed, the one in its place.
    """
    writable = {path[0] for path, leaf in leaves(part.parts) if path and leaf.read_only is False}
    free = dict(enumerate(as_json(before)))
    origins: dict[int, int] = {}
    for ignored in (set(), writable):
        for place, row in enumerate(as_json(sent)):
            if place in origins or not isinstance(row, Mapping):
                continue
            known = {key: value for key, value in row.items() if key not in ignored}
            for candidate in [place, *free] if known else ():
                old = free.get(candidate)
                if isinstance(old, Mapping) and all(old.get(k) == v for k, v in known.items()):
                    origins[place] = candidate
                    del free[candidate]
                    break
    if len(sent) >= len(before):
        origins |= {place: place for place in free if place not in origins}
    return [Row(row, origins.get(place)) for place, row in enumerate(sent)]
