"""Reads an activity's loop or multi-instance marker."""

from engine_ext.spiff.parser.context import Place
from engine_ext.spiff.parser.xml import (
    BPMN,
    CAMUNDA,
    SPIFF,
    ZEEBE,
    Xml,
    extension,
    flag,
    tag,
    text,
    uses,
)
from engine_ext.spiff.specs.base import ItemRule, Node
from engine_ext.spiff.specs.loops import COUNTER, Loop, MultiInstance, StandardLoop
from engine_ext.spiff.specs.mappings import Variable


def loop_of(place: Place) -> Xml | None:
    """The marker, unless it is only drawn and says nothing about how often."""
    for marker in place.node.iterchildren(
        BPMN + "standardLoopCharacteristics", BPMN + "multiInstanceLoopCharacteristics"
    ):
        parts = ("loopCondition", "loopCardinality", "loopDataInputRef")
        if (
            any(text(marker.find(BPMN + part)) for part in parts)
            or marker.get("loopMaximum", "0").strip() not in ("", "0")
            or marker.get(CAMUNDA + "collection")
            or extension(marker, ZEEBE + "loopCharacteristics") is not None
        ):
            return marker
        place.note("The loop has no condition, count or collection, so the activity runs once.")
    return None


def read_loop(place: Place, marker: Xml, activity: Node) -> Loop:
    read = _standard if tag(marker) == "standardLoopCharacteristics" else _multi_instance
    loop = read(place, marker, activity)
    loop.activity, loop.element = activity, activity.element
    if not flag(marker, SPIFF + "scriptsOnInstances"):
        loop.pre_script, activity.pre_script = activity.pre_script, None
        loop.post_script, activity.post_script = activity.post_script, None
    return loop


def _standard(place: Place, marker: Xml, activity: Node) -> Loop:
    loop = StandardLoop(activity._wf_spec, activity.element.id)
    loop.condition = place.formal(marker.find(BPMN + "loopCondition"))
    loop.test_before = flag(marker, "testBefore")
    if maximum := marker.get("loopMaximum", "").strip():
        if maximum.isdecimal() and len(maximum) < 19:
            loop.maximum = int(maximum) or None  # some modelers write 0 for no limit
        else:
            place.refuse(f"loopMaximum must be a whole number, not {maximum[:40]!r}.")
    return loop


def _multi_instance(place: Place, marker: Xml, activity: Node) -> Loop:
    loop = MultiInstance(activity._wf_spec, activity.element.id)
    loop.sequential = flag(marker, "isSequential")
    loop.completion = place.formal(marker.find(BPMN + "completionCondition"))
    loop.cardinality = place.formal(marker.find(BPMN + "loopCardinality"))
    if (zeebe := extension(marker, ZEEBE + "loopCharacteristics")) is not None:
        private = _read_zeebe(place, zeebe, loop)
    else:
        private = _read_standard_items(place, marker, loop)
    if not (loop.collection or loop.cardinality):
        place.refuse("The multi-instance activity needs a collection or a number of items.")
    if loop.results_variable and not loop.result:
        place.refuse("The output collection needs an output element to be filled with.")
    given = frozenset(filter(None, (COUNTER, loop.item_variable)))
    activity.item_rule = ItemRule(given, given | private, bool(loop.results_variable))
    return loop


def _read_zeebe(place: Place, settings: Xml, loop: MultiInstance) -> frozenset[str]:
    """Returns the variables that an item's result is made of."""
    if source := settings.get("inputCollection"):
        loop.collection = place.expression(source, feel=True)
    loop.item_variable = settings.get("inputElement")
    loop.results_variable = settings.get("outputCollection")
    if source := settings.get("outputElement"):
        loop.result = result = place.expression(source, feel=True)
        return result.names
    return frozenset()


def _read_standard_items(place: Place, marker: Xml, loop: MultiInstance) -> frozenset[str]:
    if source := marker.get(CAMUNDA + "collection", "").strip():
        loop.collection = place.expression(source) if "{" in source else Variable(source)
    elif name := text(marker.find(BPMN + "loopDataInputRef")):
        loop.collection = Variable(name)
    if uses(marker, CAMUNDA) and not uses(marker, SPIFF):
        loop.first_count = 0
    loop.item_variable = marker.get(CAMUNDA + "elementVariable") or _item(marker, "inputDataItem")
    loop.results_variable = text(marker.find(BPMN + "loopDataOutputRef")) or None
    if result := _item(marker, "outputDataItem"):
        loop.result = Variable(result, required=False)
        return frozenset({result})
    return frozenset()


def _item(marker: Xml, part: str) -> str | None:
    """SpiffWorkflow's editor keeps the variable's name in the id; others keep it in the name."""
    item = marker.find(BPMN + part)
    if item is None:
        return None
    name = item.get("name", "")
    return name if name.isidentifier() and not uses(marker, SPIFF) else item.get("id") or name
