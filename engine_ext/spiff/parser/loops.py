"""Reads an activity's loop or multi-instance marker."""

from typing import Any, Literal

from lxml import etree
from SpiffWorkflow.bpmn.specs.event_definitions.item_aware_event import (
    ErrorEventDefinition,
    EscalationEventDefinition,
    SignalEventDefinition,
)
from SpiffWorkflow.bpmn.specs.event_definitions.message import MessageEventDefinition

from engine_ext.spiff.parser.bindings import is_expression
from engine_ext.spiff.parser.context import Place
from engine_ext.spiff.parser.dialects import CAMUNDA_7_FAMILY, dialect_of
from engine_ext.spiff.parser.xml import (
    BPMN,
    CAMUNDA,
    SPIFF,
    ZEEBE,
    Xml,
    extension,
    flag,
    label,
    tag,
    text,
    uses,
)
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.items import ItemRule
from engine_ext.spiff.specs.loops import COUNTER, Announcement, Loop, MultiInstance, StandardLoop
from engine_ext.spiff.specs.mappings import Variable

_THROWN = {
    "signal": SignalEventDefinition,
    "message": MessageEventDefinition,
    "error": ErrorEventDefinition,
    "escalation": EscalationEventDefinition,
}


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
    loop.announcements = _announcements(place, marker)
    loop.shows_counts = _items_read_counts(place.node, marker)
    given = frozenset(filter(None, (COUNTER, loop.item_variable, loop.index_variable)))
    own = _own_variables(place, marker)
    collects = bool(loop.results_variable) and own != "none"
    declared = _data_objects_around(marker) if own == "new" else frozenset()
    activity.item_rule = ItemRule(given, given | private, collects, own, declared)
    return loop


def _own_variables(place: Place, marker: Xml) -> Literal["none", "new", "all"]:
    """Camunda's items share all but their inputs and results. SpiffWorkflow's have their own."""
    if place.keeps_first_edition():
        return "all"
    if extension(marker, ZEEBE + "loopCharacteristics") is not None:
        return "none"
    collects = text(marker.find(BPMN + "loopDataOutputRef"))
    in_juel = "{" in marker.get(CAMUNDA + "collection", "")
    return "none" if (in_juel or dialect_of(marker) in CAMUNDA_7_FAMILY) and not collects else "new"


def _data_objects_around(marker: Xml) -> frozenset[str]:
    """SpiffWorkflow's editor keeps a variable's name in the id."""
    scopes = list(marker.iterancestors())[1:]
    kinds = (BPMN + "dataObject", BPMN + "dataObjectReference")
    found = [each for scope in scopes for each in scope.iterchildren(*kinds)]
    return frozenset(name for each in found for name in (each.get("id", ""), label(each)))


def _items_read_counts(activity: Xml, marker: Xml) -> bool:
    """They are kept only then, since each step would have to store them."""
    everywhere, in_marker = (etree.tostring(each).count(b"nrOf") for each in (activity, marker))
    return everywhere > in_marker


def _announcements(place: Place, marker: Xml) -> tuple[Announcement, ...]:
    behavior = marker.get("behavior", "").strip().lower()
    if behavior in ("", "all") or place.keeps_first_edition():
        return ()
    place = place.sparing_stored()
    if behavior == "complex":
        return tuple(
            Announcement(_thrown(place, definition), place.formal(each.find(BPMN + "condition")))
            for each in marker.iterchildren(BPMN + "complexBehaviorDefinition")
            for event in each.iterchildren(BPMN + "event", BPMN + "implicitThrowEvent")
            for definition in [_definition_in(event)]
        )
    if behavior not in ("none", "one"):
        place.refuse(f"The behavior must be None, One, All or Complex, not {behavior!r:.40}.")
    elif reference := marker.get(f"{behavior}BehaviorEventRef"):
        definition = _thrown(place, _referred(marker, reference))
        return (Announcement(definition, first_only=behavior == "one"),)
    elif behavior == "one":
        place.refuse("The behavior One needs a oneBehaviorEventRef, or a completion condition.")
    return ()


def _definition_in(event: Xml) -> Xml | None:
    own = (child for child in event if tag(child).endswith("EventDefinition"))
    return next(own, _referred(event, text(event.find(BPMN + "eventDefinitionRef"))))


def _referred(node: Xml, reference: str) -> Xml | None:
    wanted, root = reference.rpartition(":")[2].strip(), node.getroottree().getroot()
    return next((each for each in root.iter(BPMN + "*") if each.get("id") == wanted), None)


def _thrown(place: Place, definition: Xml | None) -> Any:
    kind = "" if definition is None else tag(definition).removesuffix("EventDefinition")
    if definition is not None and kind in _THROWN:
        declared = _referred(definition, definition.get(f"{kind}Ref", ""))
        if declared is not None and not is_expression(
            name := label(declared) or declared.get("id", "")
        ):
            code = [declared.get(f"{kind}Code") or None] if kind in ("error", "escalation") else []
            return _THROWN[kind](name, *code)
    place.refuse(
        "Its behavior must throw a signal, message, error or escalation with a fixed name."
    )
    return None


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
    loop.first_count = _first_count(place, marker)
    loop.index_variable = marker.get(CAMUNDA + "elementIndexVariable")
    loop.item_variable = marker.get(CAMUNDA + "elementVariable") or _item(marker, "inputDataItem")
    loop.results_variable = text(marker.find(BPMN + "loopDataOutputRef")) or None
    if result := _item(marker, "outputDataItem"):
        loop.result = Variable(result, required=False)
        return frozenset({result})
    return frozenset()


def _first_count(place: Place, marker: Xml) -> int:
    if uses(marker, CAMUNDA) and not uses(marker, SPIFF):
        return 0  # also in a file that was drawn there for SpiffWorkflow
    return int(dialect_of(marker) not in CAMUNDA_7_FAMILY or place.keeps_first_edition())


def _item(marker: Xml, part: str) -> str | None:
    """SpiffWorkflow's editor keeps the variable's name in the id; others keep it in the name."""
    item = marker.find(BPMN + part)
    if item is None:
        return None
    name = item.get("name", "")
    return name if name.isidentifier() and not uses(marker, SPIFF) else item.get("id") or name
