"""What Camunda 7, Camunda 8 and SpiffWorkflow's editor add to an element."""

import re
from dataclasses import replace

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
    flag,
    setting,
    tag,
    text,
)
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.events import Throw
from engine_ext.spiff.specs.mappings import (
    Assignments,
    Constant,
    Everything,
    ListOf,
    MapOf,
    OrNull,
    Value,
    Variable,
)
from engine_ext.spiff.specs.tasks import ServiceTask

Targets = tuple[tuple[tuple[str, ...], Value], ...]

_SET_VARIABLE = re.compile(
    r"""[$#]\{\s*(?:execution|task|task\.execution|task\.getExecution\(\))\.setVariable"""
    r"""\(\s*(["'])([\w.-]+)\1\s*,(.+)\)\s*\}""",
    re.S,
)
_SKIPPING_IS_ON = " || ".join(
    f"execution.getVariable('_{engine}_SKIP_EXPRESSION_ENABLED') == true"
    for engine in ("FLOWABLE", "ACTIVITI")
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


def read_skip(place: Place) -> Expression | None:
    """As in Flowable, it counts only in a case that has switched skipping on."""
    source = place.node.get(CAMUNDA + "skipExpression", "").strip()
    if not source or place.keeps_first_edition():
        return None
    place.note("It is skipped only where the variable _FLOWABLE_SKIP_EXPRESSION_ENABLED is true.")
    condition = source[2:-1] if source[:2] in ("${", "#{") else source
    return place.sparing_stored().expression(f"${{({_SKIPPING_IS_ON}) && ({condition})}}")


def read_data_handling(place: Place, spec: Node) -> None:
    """Gives the spec its mappings and scripts."""
    node = place.node
    if isinstance(spec, Throw):
        holders = (node, *node.iterchildren(BPMN + "messageEventDefinition"))
        results = filter(None, (_result_of_throw(place, holder) for holder in holders))
        spec.output_mappings = Assignments(tuple(((name,), value) for value, name in results))
    associations = (BPMN + "dataInputAssociation", BPMN + "dataOutputAssociation")
    parts = {tag(part) for each in node.iterchildren(*associations) for part in each}
    if parts & {"assignment", "transformation"}:
        place.note("Data associations only document. Use input and output mappings.")
    if node.find(BPMN + "extensionElements") is None:
        on_signal = node.find(f"{BPMN}signalEventDefinition/{BPMN}extensionElements")
        if on_signal is None or place.keeps_first_edition():
            return
        place = place.sparing_stored()
    local = _zeebe(place, "input") + _camunda(place, "inputParameter")
    signals = (node, *node.iterchildren(BPMN + "signalEventDefinition"))
    sent = [entry for holder in signals for entry in extensions(holder, CAMUNDA + "in")]
    is_call = tag(node) == "callActivity"  # whose `in` and `out` are for the called process
    inputs = [*local, *_camunda(place, "inputParameter", "connector")]
    inputs += () if is_call else passed(place, sent)
    if isinstance(spec, ServiceTask):
        inputs += _computed_fields(place)
    inputs += [
        ((parameter.get("id", ""),), place.expression(parameter.get("value", "")))
        for parameter in extensions(node, SPIFF + "serviceTaskOperator", "*", SPIFF + "parameter")
        if parameter.get("value", "").strip()
    ]
    zeebe_outputs = _zeebe(place, "output")
    taken = [] if is_call else list(extensions(node, CAMUNDA + "out"))
    outputs = zeebe_outputs + passed(place, taken) + _camunda(place, "outputParameter")
    outputs += _camunda(place, "outputParameter", "connector") + spec.output_mappings.targets
    spec.input_mappings = Assignments(tuple(inputs), chained=not is_call or not spec.keeps_writes)
    spec.output_mappings = Assignments(outputs, chained=True)
    if tag(node) in ("subProcess", "transaction"):
        spec.local_inputs = frozenset(path[0] for path, _ in inputs)
    elif local and not place.keeps_first_edition():
        spec.local_inputs = frozenset(path[0] for path, _ in local)
    sends_all = any(each.get("variables") == "all" and not flag(each, "local") for each in sent)
    if sends_all and isinstance(spec, Throw) and not place.keeps_first_edition():
        spec.payload = Everything()
    if zeebe_outputs:
        spec.keeps_writes = True
    if source := text(extension(node, SPIFF + "preScript")):
        spec.pre_script = place.script(source)
    if source := text(extension(node, SPIFF + "postScript")):
        spec.post_script = place.script(source)


def _result_of_throw(place: Place, node: Xml) -> tuple[Expression, str] | None:
    """Camunda 7 runs a message throw as it does a service task, so this may set a variable."""
    result = node.get(CAMUNDA + "resultVariable", "").strip()
    found = computation(node.get(CAMUNDA + "expression", ""), result)
    is_throw = tag(node) in ("sendTask", "messageEventDefinition")
    if not (is_throw and found and found[1]) or place.keeps_first_edition():
        return None
    place.check_built_ins(found[0])
    return found


def _computed_fields(place: Place) -> Targets:
    """A worker gets these as variables. All fields are also among the element's properties."""
    return tuple(
        ((field.get("name", ""),), value)
        for field in extensions(place.node, CAMUNDA + "field")
        if (source := _expression_of(field)) and not place.keeps_first_edition()
        if (value := remark(place, source))
    )


def remark(place: Place, source: str) -> Value | None:
    """A field or an error's message. It steers nothing, so it never stops a file or a case."""
    trial = replace(place, context=replace(place.context, problems=[], objections=[], notes=[]))
    value, context = trial.template(source), trial.context
    if problems := context.problems + context.objections + context.notes:
        place.note(f"{problems[0].message} It is not worked out.")
        return None
    place.context.reads_built_ins |= context.reads_built_ins
    return OrNull(value)


def _expression_of(field: Xml) -> str:
    return field.get("expression", "").strip() or text(field.find(CAMUNDA + "expression"))


def _zeebe(place: Place, direction: str) -> Targets:
    targets = []
    for entry in extensions(place.node, ZEEBE + "ioMapping", ZEEBE + direction):
        path = tuple(entry.get("target", "").strip().split("."))
        if not all(path) or len(path) > 20:
            place.refuse(f"An {direction} mapping needs a target such as order or order.id.")
        source = entry.get("source")
        targets.append((path, place.feel_or_text(source) if source else Constant(None)))
    return tuple(targets)


def _camunda(place: Place, direction: str, *within: str) -> Targets:
    path = (CAMUNDA + name for name in (*within, "inputOutput", direction))
    entries = list(extensions(place.node, *path))
    if not all(entry.get("name") for entry in entries):
        place.refuse("An input or output parameter has no name.")
    return tuple(((entry.get("name", ""),), _parameter(place, entry)) for entry in entries)


def _parameter(place: Place, node: Xml) -> Value:
    inner = node if tag(node) in ("list", "map", "script") else node.find("*")
    if inner is None:
        return place.template(text(node)) if text(node) else Constant(None)
    if tag(inner) == "list":
        return ListOf(tuple(_parameter(place, item) for item in inner))
    if tag(inner) == "map":
        return MapOf(tuple((_key(place, each), _parameter(place, each)) for each in inner))
    language = inner.get("scriptFormat", "").lower()
    if not place.runs(language, inner.get("resource"), "A mapping"):
        return Constant(None)
    return place.expression(text(inner), feel=language == "feel")


def _key(place: Place, entry: Xml) -> Value:
    key = entry.get("key", "")
    if "{" not in key or place.keeps_first_edition():
        return Constant(key)
    return place.sparing_stored().template(key)


def passed(place: Place, entries: list[Xml]) -> Targets:
    """Camunda 7's `in` or `out` entries, of a call or a signal."""
    targets: list[tuple[tuple[str, ...], Value]] = []
    for entry in entries:
        source, target = entry.get("source"), entry.get("target")
        if expression := entry.get("sourceExpression"):
            if not target:
                place.refuse(f"The mapping of {expression} has no target.")
            targets.append(((target or "",), place.template(expression)))
        elif (
            source and tag(entry) == "in" and flag(entry, "local") and not _is_local(place, source)
        ):
            targets.append(((target or source,), Constant(None)))
        elif source:
            targets.append(((target or source,), Variable(source, required=False)))
    return tuple(targets)


def _is_local(place: Place, name: str) -> bool:
    """Whether a variable can be the element's own: an input, or a multi-instance item's."""
    inputs = extensions(place.node, CAMUNDA + "inputOutput", CAMUNDA + "inputParameter")
    markers = place.node.iterchildren(BPMN + "multiInstanceLoopCharacteristics")
    names = {each.get("name") for each in inputs}
    names |= {n for each in markers for n in (each.get(CAMUNDA + "elementVariable"), "loopCounter")}
    return name in names or place.keeps_first_edition()


def fields(place: Place, listener: Xml) -> Assignments:
    """What Camunda 7 would inject into a listener's class."""
    targets = []
    for field in listener.iterchildren(CAMUNDA + "field"):
        expression = _expression_of(field)
        fixed = field.get("stringValue") or text(field.find(CAMUNDA + "string"))
        value = (expression and remark(place, expression)) or Constant(expression or fixed)
        targets.append(((field.get("name", ""),), value))
    return Assignments(tuple(targets))


def computation(
    source: str, result: str = "", *, or_plain: bool = False
) -> tuple[Expression, str] | None:
    """A Camunda 7 expression that needs no Java, and the variable that takes its value.

    `or_plain` also takes one that only reads variables, such as `${amount > 0}`.
    """
    if not result and (setter := _SET_VARIABLE.fullmatch(source.strip())):
        source, result = f"${{{setter[3]}}}", setter[2]
    try:
        expression = compile_expression(source)
    except InvalidInput:
        return None  # a call on a Java bean: a worker stands in for it
    # `${true}` is the usual way to say that there is nothing to do; `${mailer}` names a bean.
    is_plain = or_plain and not re.search(r"\w\(|^..\s*\w+\s*\}$", source)
    return (expression, result) if result or is_plain or not expression.names else None


def topic_of(*implementations: str | None) -> str:
    """The first that is given, of a class's name or an expression without its brackets."""
    name = next(filter(None, implementations), "").strip()
    return name.lstrip("$#").removeprefix("{").removesuffix("}").strip()


def topic(place: Place, node: Xml) -> Value | None:
    """The outside implementation that a task or a message definition names."""
    if name := setting(node, ZEEBE + "taskDefinition", "type"):
        return place.feel_or_text(name)
    if name := node.get(CAMUNDA + "topic", "").strip():
        return place.template(name)
    delegate = node.get(CAMUNDA + "delegateExpression") or node.get(CAMUNDA + "expression", "")
    if ((found := computation(delegate)) and not found[1]) or _result_of_throw(place, node):
        delegate = ""
    name = (
        setting(node, SPIFF + "serviceTaskOperator", "id")
        or text(extension(node, CAMUNDA + "connector", CAMUNDA + "connectorId"))
        or topic_of(node.get(CAMUNDA + "class", "").strip(), delegate)
    )
    return Constant(name) if name else None


def assignee(place: Place) -> Value | None:
    node = place.node
    if name := setting(node, ZEEBE + "assignmentDefinition", "assignee"):
        return place.feel_or_text(name)
    performer = node.find(f"{BPMN}humanPerformer/*/{BPMN}formalExpression")
    name = node.get(CAMUNDA + "assignee", "").strip() or text(performer)
    return place.template(name) if name else None
