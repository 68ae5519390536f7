"""Reads a conditional event's condition, and the changes at which it is checked."""

from engine_ext.spiff.parser.context import Place
from engine_ext.spiff.parser.dialects import dialect_of
from engine_ext.spiff.parser.xml import BPMN, CAMUNDA, ZEEBE, Xml, flag, setting
from engine_ext.spiff.specs.conditions import Condition

_FILTER = ZEEBE + "conditionalFilter"


def read_condition(place: Place, definition: Xml) -> Condition:
    written = definition.find(BPMN + "condition")
    expression = place.formal(written)
    assert expression
    condition = Condition(expression)
    names = _listed(definition.get(CAMUNDA + "variableName"))
    kinds = _listed(definition.get(CAMUNDA + "variableEvents"))
    is_camunda_7 = bool(names or kinds) or dialect_of(definition) == "camunda7"
    if is_camunda_8 := dialect_of(definition) == "camunda8":
        names |= _listed(setting(definition, _FILTER, "variableNames")) or condition.reads
        kinds |= _listed(setting(definition, _FILTER, "variableEvents"))
    if unknown := kinds - {"create", "update", "delete"}:
        place.refuse(f"variableEvents takes create, update and delete, not {min(unknown)!r:.40}.")
    elif kinds == {"delete"}:
        place.note("No variable is ever deleted, so this is checked only when it begins to wait.")
    # Unfiltered, one that fires only once need not watch the variables that it does not read.
    interrupts = all(flag(place.node, each, True) for each in ("cancelActivity", "isInterrupting"))
    condition.repeats = (is_camunda_7 or is_camunda_8) and bool(kinds or not interrupts)
    condition.variables = names or None
    condition.kinds = kinds or condition.kinds
    if is_camunda_7 and not is_camunda_8 and "update" in condition.kinds:
        condition.kinds |= {"rewrite"}
    return condition


def _listed(names: str | None) -> frozenset[str]:
    return frozenset(filter(None, (name.strip() for name in (names or "").split(","))))
