"""The names under which cases appear in an export, and by which an import knows them again."""

import re

from engine_ext.core.events import Trace
from engine_ext.core.text import MAX_NAME

_NUMBERED = re.compile(r"#([1-9][0-9]{0,17})#*\Z")


def export_name(case_id: int, key: str | None, key_use: int) -> str:
    """Its key. Without one, or with one that an earlier case has, its number tells it apart.

    An export leaves out a leading `#` where it can, and `key_for_import` puts it back.

    >>> export_name(7, "A-1", 0), export_name(7, None, 0), export_name(7, "A-1", 1)
    ('A-1', '#7', 'A-1#7')
    """
    if key is not None and not key_use:
        return key
    return f"{(key or '')[: MAX_NAME - 30]}#{case_id}"


def number_in(name: str) -> int | None:
    """The number of the case, if this may be a name that `export_name` made of it."""
    found = _NUMBERED.search(name) if "#" in name else None
    return int(found[1]) if found else None


def key_for_import(trace: Trace) -> str:
    number = number_in(trace.case)
    if number and trace.case.rstrip("#") == export_name(number, trace.key, 1):
        return trace.case
    # An engine's own number for a case must not meet another system's key.
    is_engines = trace.version is not None and number_in(f"#{trace.case}") is not None
    return trace.key or (f"#{trace.case}" if is_engines else trace.case)
