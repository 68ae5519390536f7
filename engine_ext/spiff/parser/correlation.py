"""Reads the correlation that a message declares."""

from engine_ext.spiff.parser.context import ParseContext, Place
from engine_ext.spiff.parser.xml import BPMN, SPIFF, ZEEBE, Xml, extensions, setting, text
from engine_ext.spiff.specs.correlation import Correlation
from engine_ext.spiff.specs.mappings import Value


def read_correlation(place: Place, message: Xml, definition: Xml) -> Correlation | None:
    """`definition` is the event definition, or the task, that refers to the message."""
    # What cannot be read leaves the case's own key to find it by, which a note says.
    trial = Place(ParseContext(place.context.bundle, place.context.trusted), place.node, place.file)
    found = _read(trial, message, definition)
    for problem in trial.context.problems:
        place.note(f"Messages find this case by its key only. The correlation: {problem.message}")
    return None if trial.context.problems else found


def _read(place: Place, message: Xml, definition: Xml) -> Correlation | None:
    if source := setting(message, ZEEBE + "subscription", "correlationKey"):
        return Correlation(key=place.feel_or_text(source))
    root = message.getroottree().getroot()
    properties: dict[str, Value] = {}
    for declared in root.iterchildren(BPMN + "correlationProperty"):
        for retrieval in declared.iterchildren(BPMN + "correlationPropertyRetrievalExpression"):
            source = next(filter(None, map(text, retrieval)), "")
            if source and retrieval.get("messageRef") == message.get("id"):
                properties[declared.get("id", "")] = place.expression(source)
    if not properties:
        return None
    keys = (
        sorted(set(map(text, key.iterchildren(BPMN + "correlationPropertyRef"))))
        for key in root.iter(BPMN + "correlationKey")
    )
    groups = [tuple(key) for key in keys if key and properties.keys() >= set(key)]
    expected: dict[str, Value] = {
        text(each.find(SPIFF + "propertyId")): place.expression(source)
        for holder in (message, definition, place.node)
        for each in extensions(holder, SPIFF + "processVariableCorrelation")
        if (source := text(each.find(SPIFF + "expression")))
    }
    return Correlation(None, properties, tuple(groups or [tuple(sorted(properties))]), expected)
