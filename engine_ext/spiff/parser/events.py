"""Parsers of events, and of the tasks that send and receive messages."""

from contextlib import suppress
from typing import Any

from SpiffWorkflow.bpmn.specs.event_definitions.item_aware_event import (
    ErrorEventDefinition,
    EscalationEventDefinition,
    SignalEventDefinition,
)
from SpiffWorkflow.bpmn.specs.event_definitions.message import MessageEventDefinition
from SpiffWorkflow.bpmn.specs.event_definitions.simple import (
    CancelEventDefinition,
    NoneEventDefinition,
    TerminateEventDefinition,
)

from engine_ext.core.errors import EngineError
from engine_ext.spiff.parser.conditions import read_condition
from engine_ext.spiff.parser.correlation import read_correlation
from engine_ext.spiff.parser.extensions import remark, topic
from engine_ext.spiff.parser.nodes import ElementParser
from engine_ext.spiff.parser.timers import read_timer
from engine_ext.spiff.parser.xml import (
    BPMN,
    CAMUNDA,
    SPIFF,
    Xml,
    extension,
    flag,
    label,
    tag,
    text,
)
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.compensation import CancelEnd, Compensate
from engine_ext.spiff.specs.correlation import as_key
from engine_ext.spiff.specs.events import Boundary, Catch, Event, IntermediateThrow, Start, Throw
from engine_ext.spiff.specs.mappings import Value
from engine_ext.spiff.specs.tasks import ServiceTask

_AWAITED = ("message", "signal", "timer", "conditional")
_THROWN = ("none", "message", "signal", "escalation", "compensate")
_SHORT_LIVED = ("Transient", "LocalScope")  # Flowable's settings of an error's variable
_ALLOWED = {
    "startEvent": {*_AWAITED, "none"},
    "handler": {*_AWAITED, "error", "escalation", "compensate"},
    "boundaryEvent": {*_AWAITED, "error", "escalation", "compensate", "cancel"},
    "intermediateCatchEvent": {*_AWAITED, "none", "link"},
    "intermediateThrowEvent": {*_THROWN, "link"},
    "endEvent": {*_THROWN, "error", "terminate", "cancel"},
    "sendTask": {"message"},
    "receiveTask": {"message"},
}


class EventParser(ElementParser):
    """`kind` is the event's type, and `detail` the XML that holds its settings."""

    naming: Value | None = None

    @property
    def starts_cases(self) -> bool:
        return tag(self.node) == "startEvent" and tag(self.process_parser.node) == "process"

    def vendor_setting(self, holder: Xml | None, name: str) -> str:
        """One that the first edition ignored."""
        value = "" if holder is None else holder.get(CAMUNDA + name, "").strip()
        return "" if value in ("", "false") or self.place.keeps_first_edition() else value

    def read_kind(self) -> None:
        node = self.node
        declared = self.process_parser.parser.declarations
        found = [child for child in node if tag(child).endswith("EventDefinition")]
        shared = [
            declared.get(text(reference).rpartition(":")[2])
            for reference in node.iterchildren(BPMN + "eventDefinitionRef")
        ]
        found += [definition for definition in shared if definition is not None]
        self.detail = found[0] if found else node
        self.kind = tag(found[0]).removesuffix("EventDefinition") if found else "none"
        if tag(node).endswith("Task"):
            self.kind = "message"
        is_handler = tag(node) == "startEvent" and flag(
            self.process_parser.node, "triggeredByEvent"
        )
        if len(found) > 1:
            self.place.refuse(
                "An event with several triggers is not supported. Draw one for each.", "unsupported"
            )
        elif None in shared:
            self.place.refuse("The event definition that it refers to does not exist.")
        elif self.kind not in _ALLOWED["handler" if is_handler else tag(node)]:
            what = "An event without a trigger" if self.kind == "none" else f"A {self.kind} event"
            self.place.refuse(f"{what} cannot be used as this {tag(node)}.")
        else:
            if self.kind == "link":
                self.process_parser.links[node] = label(self.detail) or label(node)
            elif self.kind == "compensate":
                self.process_parser.parser.compensating[node] = self.detail
            elif self.kind == "conditional" and not text(self.detail.find(BPMN + "condition")):
                self.place.note("It has no condition, so it waits for a message with its label.")
                self.kind = "message"
            return
        self.kind = "refused"

    def event_definition(self) -> Any:
        match self.kind:
            case "timer":
                return read_timer(self.place, self.detail, self.key, self.starts_cases)
            case "conditional":
                return read_condition(self.place, self.detail)
            case "terminate":
                return TerminateEventDefinition()
            case "cancel" if self.spec_class is Boundary:
                return CancelEventDefinition()
            case "message":
                return MessageEventDefinition(self._name())
            case "signal":
                return SignalEventDefinition(self._name())
            case "error":
                return ErrorEventDefinition(*self._name_and_code())
            case "escalation":
                return EscalationEventDefinition(*self._name_and_code())
        return NoneEventDefinition()

    def _name(self) -> str:
        """Empty if it is worked out while the case runs."""
        name = self._undeclared()
        if (declared := self.declaration()) is not None:
            name = label(declared) or declared.get("id", "")
        name = self.vendor_setting(self.detail, f"{self.kind}Expression") or name
        if not (naming := self._expression_in(name)):
            return name or label(self.node) or self.key
        if self.starts_cases:
            return self._constant(naming)
        self.naming = naming
        return ""

    def _name_and_code(self) -> tuple[str, str | None]:
        name, code = label(self.node) or self.key, self._undeclared()
        if (declared := self.declaration()) is not None:
            name = label(declared) or declared.get("id", "")
            code = declared.get(f"{self.kind}Code", "").strip()
        code = self.vendor_setting(self.detail, "errorCode") or code
        if naming := self._expression_in(code):
            if issubclass(self.spec_class, Throw):
                self.naming = naming
            else:
                code = self._constant(naming)
        return name, code or None

    def _expression_in(self, name: str) -> Value | None:
        if name.startswith("="):
            return self.place.sparing_stored().expression(name)
        if "${" in name or ("#{" in name and not self.place.keeps_first_edition()):
            return self.place.sparing_stored().template(name)
        return None

    def _constant(self, naming: Value) -> str:
        """Of an expression that has to be worked out at deployment."""
        with suppress(EngineError):
            if name := as_key(naming.evaluate({})):
                return name
        what = "starts cases" if self.starts_cases else "is caught"
        self.place.sparing_stored().refuse(
            f"The name or code of a {self.kind} that {what} cannot read variables."
        )
        return ""

    def _undeclared(self) -> str:
        """Camunda 7 and Flowable take the reference itself for the name or the code."""
        reference = self.detail.get(f"{self.kind}Ref", "")
        if not reference or self.declaration() is not None:
            return ""
        self.place.note(f"The {self.kind} {reference!r} is not declared, so it goes by that text.")
        return reference

    def declaration(self) -> Xml | None:
        """The message, signal, error or escalation that the event refers to."""
        reference = self.detail.get(f"{self.kind}Ref")
        if not reference:
            return None
        known = self.process_parser.parser.declarations
        found: Xml | None = known.get(reference, known.get(reference.rpartition(":")[2]))
        return found

    def read_addressing(self, spec: Event) -> None:
        declared, spec.naming = self.declaration(), self.naming
        if self.kind == "message" and declared is not None:
            spec.correlation = read_correlation(self.place, declared, self.detail)
        elif self.kind == "signal" and declared is not None:
            scope = declared.get(CAMUNDA + "scope", "").strip() or "global"
            if scope not in ("global", "processInstance"):
                self.place.refuse_unless_stored(
                    f"A signal's scope is global or processInstance, not {scope!r:.40}.", "invalid"
                )
            spec.stays_in_process = scope != "global" and not self.place.keeps_first_edition()

    def spiff_setting(self, *names: str) -> str:
        holders = (self.detail, self.node, self.declaration())
        found = (text(extension(h, SPIFF + n)) for h in holders if h is not None for n in names)
        return next(filter(None, found), "")

    def is_silent(self) -> bool:
        """Links and unnamed plain events leave nothing in the event log."""
        return self.kind == "link" or (self.kind == "none" and not label(self.node))


class CatchParser(EventParser):
    def create_task(self) -> Node:
        self.read_kind()
        node, definition = self.node, self.event_definition()
        spec: Node
        if self.spec_class is Boundary:
            cancels = self.kind in ("error", "cancel") or flag(node, "cancelActivity", default=True)
            spec = self.build(Boundary, event_definition=definition, cancel_activity=cancels)
        elif self.kind in ("none", "link") and self.spec_class is not Start:
            spec = self.build(IntermediateThrow, event_definition=definition)  # passes through
        else:
            spec = self.build(self.spec_class, event_definition=definition)
        if isinstance(spec, Start):
            spec.interrupting = self.kind == "error" or flag(node, "isInterrupting", default=True)
            scope = self.process_parser.node
            if spec.wait_kind and tag(scope) != "process" and not flag(scope, "triggeredByEvent"):
                self.place.note("A subprocess starts when its token arrives, not at this trigger.")
        if isinstance(spec, Catch) and self.kind != "none":
            self._read_variables(spec)
        if self.is_silent():
            spec.event_kind = None
        return spec

    def _read_variables(self, spec: Catch) -> None:
        spec.code_variable = self.detail.get(f"{CAMUNDA}{self.kind}CodeVariable")
        if name := self.vendor_setting(self.detail, "errorVariableName"):
            spec.code_variable = name
            if any(flag(self.detail, f"{CAMUNDA}errorVariable{n}") for n in _SHORT_LIVED):
                self.place.note(f"{name} stays set, as any other variable does.")
        spec.message_variable = self.vendor_setting(self.detail, "errorMessageVariable") or None
        name = self.spiff_setting("messageVariable", "variableName")
        spec.result_variable = name or self.detail.get(CAMUNDA + "resultVariable")
        self.read_addressing(spec)


class ThrowParser(EventParser):
    def create_task(self) -> Node:
        self.read_kind()
        place, definition = self.place, self.event_definition()
        if self.kind == "message":
            worker = topic(place, self.node) or topic(place, self.detail)
            if worker:
                service = self.addressed(ServiceTask, worker)
                service.event_kind = self.spec_class.event_kind
                return service
        spec_class = {"compensate": Compensate, "cancel": CancelEnd}.get(self.kind, self.spec_class)
        spec = self.build(spec_class, event_definition=definition)
        assert isinstance(spec, Throw)
        self.read_addressing(spec)
        if source := self.vendor_setting(self.declaration(), "errorMessage"):
            spec.error_message = remark(place, source)
        if self.vendor_setting(self.detail, "terminateAll").lower() == "true":
            spec.terminates = "case"
        elif self.vendor_setting(self.detail, "terminateMultiInstance").lower() == "true":
            spec.terminates = "items"
        if source := self.spiff_setting("messagePayload", "payloadExpression"):
            spec.payload = place.expression(source)
        if self.is_silent():
            spec.event_kind = None
        return spec
