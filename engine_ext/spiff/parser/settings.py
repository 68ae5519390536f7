"""Every vendor setting that the engine knows, and what becomes of it.

Any other is refused, except in Flowable's files. That engine lets modelers and applications keep
data of their own in its namespace, so its settings that would matter are all listed here.

A name with `@` is an attribute of one of BPMN's own elements. A name without is an extension
element, followed in brackets by its attributes, or by `*` if its own reader judges all that it
holds. Flowable's, Activiti's and Operaton's settings stand with Camunda 7's.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from engine_ext.spiff.parser.context import Cause, Place
from engine_ext.spiff.parser.dialects import dialect_of
from engine_ext.spiff.parser.xml import BPMN, CAMUNDA, SPIFF, ZEEBE, Xml, tag

_HONOURED = {
    CAMUNDA: """
        @assignee @candidateUsers @candidateGroups @dueDate @priority @formKey @formRef @initiator
        @class @expression @delegateExpression @topic @type @resultVariable @resultVariableName
        @resource @skipExpression @decisionRef @mapDecisionResult
        @decisionRefBinding @decisionRefVersion @decisionRefVersionTag
        @calledElementBinding @calledElementVersion @calledElementVersionTag @versionTag
        @inheritVariables @useLocalScopeForOutParameters @calledElementType
        @collection @elementVariable @elementIndexVariable
        @errorCode @errorCodeVariable @errorMessageVariable @errorMessage @escalationCodeVariable
        @errorVariableName @errorVariableLocalScope @errorVariableTransient
        @variableName @variableEvents @scope @terminateAll @terminateMultiInstance @endDate
        @messageExpression @signalExpression
        inputOutput inputParameter(name) outputParameter(name) list map entry(key) value(id name)
        script(scriptFormat language resource) connector connectorId
        in(source sourceExpression target variables local businessKey)
        out(source sourceExpression target variables local)
        executionListener(event class expression delegateExpression type onTransaction)
        taskListener(event class expression delegateExpression type onTransaction)
        field(name stringValue expression) string expression failedJobRetryTimeCycle
        properties(*) formData(*) formProperty(*)""",
    ZEEBE: """
        taskDefinition(type retries) taskHeaders(*) properties(*) versionTag(value)
        ioMapping input(source target) output(source target) script(expression resultVariable)
        calledDecision(decisionId resultVariable bindingType versionTag)
        calledElement(processId bindingType versionTag
                      propagateAllParentVariables propagateAllChildVariables)
        loopCharacteristics(inputCollection inputElement outputCollection outputElement)
        userTask userTaskForm(id)
        formDefinition(formId formKey externalReference bindingType versionTag)
        assignmentDefinition(assignee candidateUsers candidateGroups)
        taskSchedule(dueDate followUpDate) priorityDefinition(priority)
        executionListeners executionListener(eventType type retries)
        taskListeners taskListener(eventType type retries)
        subscription(correlationKey) conditionalFilter(variableNames variableEvents) adHoc(*)""",
    SPIFF: """
        @scriptsOnInstances preScript postScript variableName
        calledDecisionId calledDecision(decisionId)
        serviceTaskOperator(id resultVariable) parameters parameter(id type value)
        retry(retries backoff_base) messagePayload messageVariable payloadExpression
        processVariableCorrelation propertyId expression
        properties(*) taskMetadataValues(*) instructionsForEndUser""",
}
# They are for the modeler or the task list, or say where the other engine ends a transaction.
_HARMLESS = {
    CAMUNDA: """
        @async @asyncBefore @asyncAfter @asyncLeave @exclusive @asyncLeaveExclusive @completeAsync
        @noWaitStatesAsyncLeave @jobPriority @taskPriority @isEagerExecutionFetching
        @historyTimeToLive @isStartableInTasklist @diagramRelationId @followUpDate @category @owner
        @modelerTemplate @modelerTemplateVersion @modelerTemplateIcon @extensionId
        @formRefBinding @formFieldValidation
        @autoStoreVariables @sameDeployment @fallbackToDefaultTenant
        @inheritBusinessKey @processInstanceName @processCategory @parallelInSameTransaction
        historyLevel localization(*) translation(*) documentation includeInHistory property(*)
        task-candidates-type static-form-key static-process-key work-form-field-validation""",
    ZEEBE: """
        @modelerTemplate @modelerTemplateVersion @modelerTemplateIcon @retryCounter
        jobPriorityDefinition(*)""",
    SPIFF: """
        @isOutputSynced @isMatchingCorrelation
        unitTests(*) signalButtonLabel guestConfirmation category""",
}
# The case takes the same path without them, but whoever deploys should know.
_WITHOUT_EFFECT = {
    CAMUNDA: """
        @candidateStarterUsers @candidateStarterGroups @businessKey @formHandlerClass
        @calledElementTenantId @decisionRefTenantId @formRefVersion @storeResultVariableAsTransient
        potentialStarter(*) customResource(*)""",
    ZEEBE: "linkedResources(*)",
    SPIFF: "allowGuest",
}
# They would change what a case does, so each is refused unless it is switched off.
_REFUSED = {
    CAMUNDA: """
        @triggerable @useLocalScopeForResultVariable @doNotIncludeVariables @exclude @rules
        @ruleVariablesInput @businessCalendarName @caseDefinitionKey @caseRef @collectionString
        @idVariableName @taskIdVariableName @activeTaskIdVariableName @taskCompleterVariableName
        @variableMappingClass @variableMappingDelegateExpression
        mapException eventListener errorEventDefinition variableListenerEventDefinition
        variableAggregation variableMapping collection httpRequestHandler httpResponseHandler
        externalWorkerInParameter externalWorkerOutParameter eventInParameter eventOutParameter
        eventType triggerEventType eventCorrelationParameter triggerEventCorrelationParameter
        startEventCorrelationConfiguration"""
}
_ADVICE: dict[str, tuple[str, Cause]] = {
    "errorEventDefinition": ("Throw it in the handler.", "unsupported"),
    "mapException": ("Throw a BusinessError in the handler.", "unsupported"),
    "type": ("For a decision, use a business rule task.", "unsupported"),
    "caseRef": ("CMMN cases cannot be called.", "unsupported"),
    "variableMappingClass": ("Use in and out mappings.", "language"),
    "variableMappingDelegateExpression": ("Use in and out mappings.", "language"),
    "eventListener": ("Use execution listeners, or the engine's hooks.", "unsupported"),
    "businessCalendarName": ("Give the process a calendar.", "unsupported"),
}
# Settings that are honoured only on some elements, or only with some values.
_ONLY: dict[str, Callable[[Xml, str], bool]] = {
    "skipExpression": lambda node, _: tag(node).endswith("Task"),
    "calledElementType": lambda _, value: value == "key",
    "type": lambda _, value: value not in ("dmn", "case"),
    "resource": lambda node, _: tag(node) in ("scriptTask", "conditionExpression"),
}


@dataclass(frozen=True, slots=True)
class _Setting:
    table: object
    attributes: frozenset[str]


_KNOWN = {
    (namespace + name, bool(at)): _Setting(table, frozenset(attributes.split()))
    for table in (_HONOURED, _HARMLESS, _WITHOUT_EFFECT, _REFUSED)
    for namespace, names in table.items()
    for at, name, attributes in re.findall(r"(@?)([\w-]+)(?:\(([^)]*)\))?", names)
}
_VENDORS = (CAMUNDA, ZEEBE, SPIFF)
_DECLARATIONS = ("message", "signal", "error", "escalation")


def check_settings(place: Place) -> None:
    """Of a process, with all that is in it and all that its file declares."""
    root = place.node.getroottree().getroot()
    declared = root.iterchildren(*(BPMN + name for name in _DECLARATIONS))
    for top in (place.node, *declared):
        for node in top.iter(BPMN + "*"):
            if tag(node) == "extensionElements":
                for extension in node.iterchildren(*(f"{each}*" for each in _VENDORS)):
                    _check_element(_owner(place, node), extension)
            for name, value in _attributes(node):
                if name.startswith(_VENDORS):
                    _check_attribute(_owner(place, node), node, name, value)


def _attributes(node: Xml) -> list[tuple[str, str]]:
    """Those that are filled in."""
    return [(str(name), text) for name, value in node.items() if (text := str(value).strip())]


def _owner(place: Place, node: Xml) -> Place:
    """The element that the modeler shows the setting on."""
    while not node.get("id") or tag(node).endswith(("Definition", "Characteristics")):
        if (parent := node.getparent()) is None:
            break
        node = parent
    return replace(place, node=node)


def _check_attribute(place: Place, node: Xml, key: str, value: str) -> None:
    name, setting = key.partition("}")[2], _KNOWN.get((key, True))
    if setting is None or (setting.table is _REFUSED and value.lower() != "false"):
        _judge(place, key, is_known=bool(setting))
    elif name in _ONLY and not _ONLY[name](node, value):
        _refuse(place, name, f"{name}={value!r:.60}")
    elif name == "type" and not value.startswith("external"):
        place.note(f"The engine has no {value!r:.40} task of its own, so it waits for a worker.")
    elif setting.table is _WITHOUT_EFFECT:
        place.note(f"The setting {name} has no effect.")


def _check_element(place: Place, node: Xml) -> None:
    name, setting = tag(node), _KNOWN.get((node.tag, False))
    if setting is None or setting.table is _REFUSED:
        _judge(place, node.tag, is_known=bool(setting))
        return
    if tag(place.node) == "dataObject" and name == "value" and not _is_in_process(place.node):
        _refuse(place, name, "value, on a subprocess's data object,")
    if name == "formDefinition" and node.get("versionTag"):
        place.note("Its form's version tag has no effect: the form is the one deployed with it.")
    if setting.table is _WITHOUT_EFFECT:
        place.note(f"The extension {name} has no effect.")
    if "*" not in setting.attributes:
        for attribute, value in _attributes(node):
            is_own = not attribute.startswith("{") and value != "false"
            if is_own and attribute not in setting.attributes | {"id"}:
                _refuse(place, attribute, f"{attribute} of {name}")
        for child in node.iterchildren(*(f"{each}*" for each in _VENDORS)):
            _check_element(place, child)


def _judge(place: Place, key: str, *, is_known: bool) -> None:
    """Of a setting that is not supported."""
    name = key.partition("}")[2]
    if not is_known and key.startswith(CAMUNDA) and dialect_of(place.node) == "flowable":
        place.note(f"The setting {name} is unknown, and has no effect.")
    else:
        _refuse(place, name, name)


def _is_in_process(node: Xml) -> bool:
    return next(node.iterancestors()).tag == BPMN + "process"


def _refuse(place: Place, name: str, what: str) -> None:
    advice, cause = _ADVICE.get(name, ("Remove it, if the process can do without.", "unsupported"))
    place.refuse_unless_stored(f"The setting {what} is not supported. {advice}", cause)
