"""Parsers of events, and of the tasks that send and receive messages."""

import re
from typing import Any

from SpiffWorkflow.bpmn.specs.event_definitions.item_aware_event import (
    ErrorEventDefinition,
    EscalationEventDefinition,
    SignalEventDefinition,
)
from SpiffWorkflow.bpmn.specs.event_definitions.message import MessageEventDefinition
from SpiffWorkflow.bpmn.specs.event_definitions.simple import (
    NoneEventDefinition,
    TerminateEventDefinition,
)

from engine_ext.core.errors import InvalidInput
from engine_ext.core.terms import is_working_term
from engine_ext.spiff.parser.correlation import read_correlation
from engine_ext.spiff.parser.extensions import read_properties, topic
from engine_ext.spiff.parser.nodes import ElementParser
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
from engine_ext.spiff.specs.correlation import Correlation
from engine_ext.spiff.specs.events import Boundary, Catch, IntermediateThrow, Start, Throw, Timer
from engine_ext.spiff.specs.tasks import ServiceTask

_ALLOWED = {
    "startEvent": {"none", "message", "signal", "timer"},
    "handler": {"message", "signal", "timer", "error", "escalation"},
    "boundaryEvent": {"message", "signal", "timer", "error", "escalation"},
    "intermediateCatchEvent": {"none", "message", "signal", "timer", "link"},
    "intermediateThrowEvent": {"none", "message", "signal", "escalation", "link"},
    "endEvent": {"none", "message", "signal", "error", "escalation", "terminate"},
    "sendTask": {"message"},
    "receiveTask": {"message"},
}
_NEVER = {"compensate": "Compensation", "conditional": "Conditional", "cancel": "Cancel"}
_CYCLES = {"hourly": "R/PT1H", "daily": "R/P1D", "weekly": "R/P1W", "monthly": "R/P1M"}
_UNITS = {"second": "TS", "minute": "TM", "hour": "TH", "day": "D", "week": "W", "month": "M"}


class EventParser(ElementParser):
    """`kind` is the event's type, and `detail` the XML that holds its settings."""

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
            self.place.refuse("An event with several triggers is not supported. Draw one for each.")
        elif None in shared:
            self.place.refuse("The event definition that it refers to does not exist.")
        elif self.kind in _NEVER:
            self.place.refuse(f"{_NEVER[self.kind]} events are not supported.")
        elif self.kind not in _ALLOWED["handler" if is_handler else tag(node)]:
            what = "An event without a trigger" if self.kind == "none" else f"A {self.kind} event"
            self.place.refuse(f"{what} cannot be used as this {tag(node)}.")
        else:
            if self.kind == "link":
                self.process_parser.links[node] = label(self.detail) or label(node)
            return
        self.kind = "refused"

    def event_definition(self) -> Any:
        if self.kind == "timer":
            return self._timer()
        if self.kind == "terminate":
            return TerminateEventDefinition()
        if self.kind not in ("message", "signal", "error", "escalation"):
            return NoneEventDefinition()
        declared = self.declaration()
        name = label(self.node) or self.key
        if self.kind in ("message", "signal"):
            name = self._literal((declared is not None and label(declared)) or "") or (
                name if declared is None else declared.get("id", "")
            )
            return (MessageEventDefinition if self.kind == "message" else SignalEventDefinition)(
                name
            )
        code = None
        if declared is not None:
            name = label(declared) or declared.get("id", "")
            code = self._literal(declared.get(f"{self.kind}Code", "").strip()) or None
        return (ErrorEventDefinition if self.kind == "error" else EscalationEventDefinition)(
            name, code
        )

    def declaration(self) -> Xml | None:
        """The message, signal, error or escalation that the event refers to."""
        reference = self.detail.get(f"{self.kind}Ref")
        if not reference:
            return None
        known = self.process_parser.parser.declarations
        found: Xml | None = known.get(reference, known.get(reference.rpartition(":")[2]))
        if found is None:
            self.place.refuse(f"The {self.kind} {reference!r} is not declared in the file.")
        return found

    def correlation(self) -> Correlation | None:
        declared = self.declaration() if self.kind == "message" else None
        return None if declared is None else read_correlation(self.place, declared, self.detail)

    def _literal(self, name: str) -> str:
        if name.startswith("=") or "${" in name:
            self.place.refuse(f"The {self.kind}'s name or code must be text, not an expression.")
        return name

    def spiff_setting(self, *names: str) -> str:
        holders = (self.detail, self.node, self.declaration())
        found = (text(extension(h, SPIFF + n)) for h in holders if h is not None for n in names)
        return next(filter(None, found), "")

    def _timer(self) -> Any:
        parts = self.detail.iterchildren(*(f"{BPMN}time{n}" for n in ("Date", "Duration", "Cycle")))
        source = next(filter(None, map(text, parts)), "") or self._time_in_label()
        if quoted := re.fullmatch(r"""=?\s*(["'])([^"']*)\1""", source):
            source = quoted[2]
        starts_cases = tag(self.node) == "startEvent" and tag(self.process_parser.node) == "process"
        if starts_cases and is_working_term(source):
            self.place.refuse("A timer that starts cases must be ISO 8601, not working time.")
        try:
            return Timer(self.key, _CYCLES.get(source.lower(), source))
        except InvalidInput as error:
            meant_as_iso = re.fullmatch(r"(R\d*/|PT?\d|PT?$|[\d*@])[^{]*", source)
            if not source:
                self.place.refuse("The timer has no date, duration or cycle.")
            elif meant_as_iso or quoted or is_working_term(source):
                self.place.refuse(str(error))
            elif starts_cases:
                self.place.refuse("A timer that starts cases must be ISO 8601, not an expression.")
            else:
                timer = Timer(self.key, self.place.expression(source))
                self._note_plain_date(timer)
                return timer
        return Timer(self.key, "PT0S")

    def _note_plain_date(self, timer: Timer) -> None:
        if timer.reads and text(self.detail.find(BPMN + "timeDate")):
            processes = self.node.getroottree().getroot().iterchildren(BPMN + "process")
            declared = {key for process in processes for key in read_properties(process)}
            if not any(f"deadline.{name}.length" in declared for name in timer.reads):
                self.place.note(
                    f"The timer's date comes from {', '.join(sorted(timer.reads))}, which a task "
                    "can overwrite without moving the timer. If it is a deadline, define it as one."
                )

    def _time_in_label(self) -> str:
        """Diagrams drawn to be read often state the time only as "7 days" or "daily"."""
        name = label(self.node).lower()
        source = _CYCLES.get(name, "")
        if span := re.fullmatch(rf"(?:after |wait )?(\d+) ?({'|'.join(_UNITS)})s?", name):
            unit = _UNITS[span[2]]
            source = f"P{unit[:-1]}{span[1]}{unit[-1]}"
        if source:
            self.place.note(f"The timer has no setting, so its label is read as {source}.")
        return source

    def is_silent(self) -> bool:
        """Links and unnamed plain events leave nothing in the event log."""
        return self.kind == "link" or (self.kind == "none" and not label(self.node))


class CatchParser(EventParser):
    def create_task(self) -> Node:
        self.read_kind()
        node, definition = self.node, self.event_definition()
        spec: Node
        if self.spec_class is Boundary:
            cancels = self.kind == "error" or flag(node, "cancelActivity", default=True)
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
        if name := self.detail.get(CAMUNDA + "errorMessageVariable"):
            self.place.note(f"{name} is not set by itself. Pass it among the error's variables.")
        if flag(self.node, "instantiate"):
            self.place.note("A receive task starts no case. Use a message start event.")
        name = self.spiff_setting("messageVariable", "variableName")
        spec.result_variable = name or self.detail.get(CAMUNDA + "resultVariable")
        spec.correlation = self.correlation()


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
        spec = self.build(self.spec_class, event_definition=definition)
        assert isinstance(spec, Throw)
        spec.correlation = self.correlation()
        if source := self.spiff_setting("messagePayload", "payloadExpression"):
            spec.payload = place.expression(source)
        if self.is_silent():
            spec.event_kind = None
        return spec
