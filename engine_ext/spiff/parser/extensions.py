"""What Camunda 7, Camunda 8 and SpiffWorkflow's editor add to an element."""

import re

from engine_ext.core.errors import InvalidInput
from engine_ext.core.expressions import Expression, compile_expression
from engine_ext.spiff.parser.context import Place
from engine_ext.spiff.parser.xml import (
    BPMN,
    CAMUNDA,
    SPIFF,
    ZEEBE,
    Xml,
    extension,
    extensions,
    setting,
    tag,
    text,
)
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.mappings import Assignments, Constant, ListOf, Value, Variable

Targets = list[tuple[tuple[str, ...], Value]]

_SET_VARIABLE = re.compile(
    r"""[$#]\{\s*execution\.setVariable\((["'])(\w+)\1\s*,(.+)\)\s*\}""", re.S
)
_CAMUNDA_PROPERTIES = (
    *("candidateGroups", "candidateUsers", "dueDate", "followUpDate", "priority"),
    *("formKey", "formRef", "versionTag", "initiator"),
)
_ZEEBE_PROPERTIES = {
    "assignmentDefinition": ("candidateGroups", "candidateUsers"),
    "taskSchedule": ("dueDate", "followUpDate"),
    "priorityDefinition": ("priority",),
    "formDefinition": ("formId", "formKey", "externalReference"),
    "taskDefinition": ("retries",),
}
_LISTENERS = (
    CAMUNDA + "executionListener",
    CAMUNDA + "taskListener",
    f"{ZEEBE}executionListeners/*",
    f"{ZEEBE}taskListeners/*",
)
_UNDERSTOOD = {
    *_ZEEBE_PROPERTIES,
    *("properties", "field", "taskHeaders", "taskMetadataValues", "instructionsForEndUser"),
    *("formData", "formProperty", "userTaskForm", "userTask", "variableName"),
    *("inputOutput", "ioMapping", "in", "out", "preScript", "postScript", "script"),
    *("calledElement", "calledDecision", "calledDecisionId", "serviceTaskOperator", "connector"),
    *("messageVariable", "messagePayload", "payloadExpression", "retry", "unitTests"),
    *("executionListeners", "taskListeners"),
}


def read_properties(node: Xml) -> dict[str, str]:
    """Its named properties, and the settings that describe it without steering the engine."""
    found = {name: value for name in _CAMUNDA_PROPERTIES if (value := node.get(CAMUNDA + name))}
    if node.find(BPMN + "extensionElements") is None:
        return found
    for holder, names in _ZEEBE_PROPERTIES.items():
        found |= {name: value for name in names if (value := setting(node, ZEEBE + holder, name))}
    for retry in node.iterfind(f"{BPMN}extensionElements//{SPIFF}retry[@retries]"):
        found["retries"] = retry.get("retries", "")
    if instructions := text(extension(node, SPIFF + "instructionsForEndUser")):
        found["instructions"] = instructions
    for field in extensions(node, CAMUNDA + "field"):
        value = field.get("stringValue") or field.get("expression") or text(field.find("*"))
        found[field.get("name", "")] = value
    for entry in (
        *extensions(node, ZEEBE + "taskHeaders", ZEEBE + "header"),
        *extensions(node, SPIFF + "taskMetadataValues", "*"),
        *extensions(node, CAMUNDA + "properties", "*"),
        *extensions(node, ZEEBE + "properties", "*"),
        *extensions(node, SPIFF + "properties", "*"),
    ):
        name = entry.get("name") or entry.get("key") or entry.get("id") or ""
        found[name.strip()] = entry.get("value", "").strip()
    found.pop("", None)
    return found


def check_extensions(place: Place) -> None:
    """Other tools' extensions are about drawing; one of these three may be about behaviour."""
    if any(extension(place.node, path) is not None for path in _LISTENERS):
        place.refuse("Execution and task listeners cannot run. Use a script or a service task.")
    for found in extensions(place.node, "*"):
        if found.tag == CAMUNDA + "errorEventDefinition":
            place.refuse("An error that an expression throws cannot run. Throw it in the handler.")
        elif found.tag.startswith((CAMUNDA, ZEEBE, SPIFF)) and tag(found) not in _UNDERSTOOD:
            place.note(f"The extension {tag(found)} has no effect.")


def read_data_handling(place: Place, spec: Node) -> None:
    """Gives the spec its mappings and scripts."""
    node = place.node
    for association in node.iterchildren(
        BPMN + "dataInputAssociation", BPMN + "dataOutputAssociation"
    ):
        if any(tag(part) in ("assignment", "transformation") for part in association):
            place.note("Data associations only document. Use input and output mappings.")
            break
    if node.find(BPMN + "extensionElements") is None:
        return
    check_extensions(place)
    inputs = _zeebe(place, "input") + _camunda(place, "inputParameter") + _passed(place, "in")
    inputs += [
        ((parameter.get("id", ""),), place.expression(parameter.get("value", "")))
        for parameter in extensions(node, SPIFF + "serviceTaskOperator", "*", SPIFF + "parameter")
        if parameter.get("value", "").strip()
    ]
    zeebe_outputs = _zeebe(place, "output")
    outputs = zeebe_outputs + _passed(place, "out") + _camunda(place, "outputParameter")
    spec.input_mappings = Assignments(tuple(inputs), chained=tag(node) != "callActivity")
    spec.output_mappings = Assignments(tuple(outputs), chained=True)
    if zeebe_outputs:
        spec.keeps_writes = True
    if source := text(extension(node, SPIFF + "preScript")):
        spec.pre_script = place.script(source)
    if source := text(extension(node, SPIFF + "postScript")):
        spec.post_script = place.script(source)


def _zeebe(place: Place, direction: str) -> Targets:
    targets: Targets = []
    for entry in extensions(place.node, ZEEBE + "ioMapping", ZEEBE + direction):
        path = tuple(entry.get("target", "").strip().split("."))
        if not all(path) or len(path) > 20:
            place.refuse(f"An {direction} mapping needs a target such as order or order.id.")
        source = entry.get("source")
        targets.append((path, place.feel_or_text(source) if source else Constant(None)))
    return targets


def _camunda(place: Place, direction: str) -> Targets:
    entries = [
        *extensions(place.node, CAMUNDA + "inputOutput", CAMUNDA + direction),
        *extensions(place.node, CAMUNDA + "connector", "*", CAMUNDA + direction),
    ]
    if not all(entry.get("name") for entry in entries):
        place.refuse("An input or output parameter has no name.")
    return [((entry.get("name", ""),), _parameter(place, entry)) for entry in entries]


def _parameter(place: Place, node: Xml) -> Value:
    inner = node if tag(node) in ("list", "map", "script") else node.find("*")
    if inner is None:
        return place.template(text(node)) if text(node) else Constant(None)
    if tag(inner) == "list":
        return ListOf(tuple(_parameter(place, item) for item in inner))
    if tag(inner) == "map":
        return Assignments(tuple(((e.get("key", ""),), _parameter(place, e)) for e in inner))
    language = inner.get("scriptFormat", "").lower()
    if language not in ("feel", "juel", "python"):
        place.refuse(f"A mapping in {language or 'this form'} cannot run. Use ${{…}} or FEEL.")
        return Constant(None)
    return place.expression(text(inner), feel=language == "feel")


def _passed(place: Place, direction: str) -> Targets:
    """Camunda 7's variables for a called process or a signal."""
    entries = list(extensions(place.node, CAMUNDA + direction))
    for signal in place.node.iterchildren(BPMN + "signalEventDefinition"):
        entries += extensions(signal, CAMUNDA + direction)
    targets: Targets = []
    for entry in entries:
        source, target = entry.get("source"), entry.get("target")
        if expression := entry.get("sourceExpression"):
            if not target:
                place.refuse(f"The mapping of {expression} has no target.")
            targets.append(((target or "",), place.template(expression)))
        elif source:
            targets.append(((target or source,), Variable(source, required=False)))
    return targets


def computation(source: str, result: str = "") -> tuple[Expression, str] | None:
    """A Camunda 7 expression that needs no Java, and the variable that takes its value."""
    if not result and (setter := _SET_VARIABLE.fullmatch(source.strip())):
        source, result = f"${{{setter[3]}}}", setter[2]
    try:
        expression = compile_expression(source)
    except InvalidInput:
        return None  # a call on a Java bean: a worker stands in for it
    # `${true}` is the usual way to say that there is nothing to do; `${mailer}` names a bean.
    return (expression, result) if result or not expression.names else None


def topic(place: Place, node: Xml) -> Value | None:
    """The outside implementation that a task or a message definition names."""
    if name := setting(node, ZEEBE + "taskDefinition", "type"):
        return place.feel_or_text(name)
    if name := node.get(CAMUNDA + "topic", "").strip():
        return place.template(name)
    delegate = node.get(CAMUNDA + "delegateExpression") or node.get(CAMUNDA + "expression", "")
    if (found := computation(delegate)) and not found[1]:
        delegate = ""
    name = (
        setting(node, SPIFF + "serviceTaskOperator", "id")
        or text(extension(node, CAMUNDA + "connector", CAMUNDA + "connectorId"))
        or node.get(CAMUNDA + "class", "").strip()
        or delegate.strip().lstrip("$#").removeprefix("{").removesuffix("}").strip()
    )
    return Constant(name) if name else None


def assignee(place: Place) -> Value | None:
    node = place.node
    if name := setting(node, ZEEBE + "assignmentDefinition", "assignee"):
        return place.feel_or_text(name)
    performer = node.find(f"{BPMN}humanPerformer/*/{BPMN}formalExpression")
    name = node.get(CAMUNDA + "assignee", "").strip() or text(performer)
    return place.template(name) if name else None
