"""The four-eyes rule: nobody does both of two tasks that the diagram keeps apart."""

import re
from collections.abc import Mapping

from engine_ext.core.model import Element
from engine_ext.core.users import fold
from engine_ext.db import Database


def objection(
    db: Database,
    case_id: int,
    version: str | None,
    elements: Mapping[str, Element],
    element: str,
    name: str,
) -> str | None:
    """Why this person must leave the element to another, going by the case's history."""
    if element not in elements or not (rule := elements[element].four_eyes):
        return None
    done = db.rows(
        """SELECT participant, kind, element, activity, version FROM events
           WHERE case_id = ? AND kind IN ('start', 'task') AND participant IS NOT NULL""",
        (case_id,),
    )
    for other in map(elements.__getitem__, rule):
        is_start = other.type == "startEvent"
        for participant, kind, its_id, its_name, its_version in done:
            # A migration may have given the task another id.
            is_same = its_id == other.id or (its_version != version and its_name == other.name)
            if (kind == "start" if is_start else is_same) and fold(participant) == fold(name):
                deed = "started this case" if is_start else f"did {_title(other)!r} in this case"
                return f"{name} {deed}, so the four-eyes rule leaves this task to someone else."
    return None


def _title(element: Element) -> str:
    return element.id if element.name[0] == "=" else re.sub(r"[$#]\{.*?\}", "…", element.name)
