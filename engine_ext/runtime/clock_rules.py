"""Which calendar and deadlines hold for a version: the owner's, or else the diagram's."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from msgspec import Struct

from engine_ext.core.calendars import Calendar
from engine_ext.core.deadlines import ClockRules, DeadlineRule, calendar_in, rules_in
from engine_ext.core.errors import InvalidInput
from engine_ext.core.forms.model import Form, only_showing
from engine_ext.core.model import Element
from engine_ext.core.stored import Format
from engine_ext.spiff import Definition


class OwnersClocks(Struct, frozen=True, cache_hash=True):
    calendar: Calendar | None = None
    deadlines: tuple[DeadlineRule, ...] = ()


OWNERS_CLOCKS = Format("clocks", OwnersClocks)


@lru_cache(1024)
def clock_rules(definition: Definition, owners: OwnersClocks | None) -> ClockRules | None:
    """None where there is neither, so that such a case's steps do nothing about them."""
    owners, calendar, deadlines = owners or OwnersClocks(), None, {}
    with suppress(InvalidInput):  # a version from before these properties may use their names
        calendar, deadlines = calendar_in(definition.properties), rules_in(definition.properties)
    calendar = owners.calendar or calendar
    deadlines |= {rule.name: rule for rule in owners.deadlines}
    if not (calendar or deadlines):
        return None
    pausing = {name: _pausing(rule, definition.elements) for name, rule in deadlines.items()}
    return ClockRules(calendar or Calendar(), deadlines, pausing)


def guarding_deadlines(form: Form | None, rules: ClockRules | None) -> Form | None:
    """A field for a deadline's variable is read-only, whatever the form says."""
    return only_showing(form, rules.deadlines) if form and rules and rules.deadlines else form


def _pausing(rule: DeadlineRule, elements: Mapping[str, Element]) -> frozenset[str]:
    """The named elements, and those inside them or on their boundaries.

    Not start events: that of an event subprocess waits long before the subprocess runs.
    """

    def is_within(element: Element | None) -> bool:
        return element is not None and (
            element.id in rule.paused_during
            or element.name in rule.paused_during
            or is_within(elements.get(element.attached_to or element.parent))
        )

    return frozenset(
        key for key, each in elements.items() if each.type != "startEvent" and is_within(each)
    )
