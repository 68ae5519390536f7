"""Parsers of tasks, subprocesses and calls."""

from engine_ext.spiff.parser.assignment import read_assignment
from engine_ext.spiff.parser.documents import decision_id
from engine_ext.spiff.parser.extensions import assignee, computation, topic
from engine_ext.spiff.parser.nodes import ElementParser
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
    uses,
)
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.mappings import Assignments, Constant, Variable
from engine_ext.spiff.specs.scopes import CallActivity, EventSubprocess, Subprocess
from engine_ext.spiff.specs.tasks import ExpressionTask, RuleTask, ScriptTask, ServiceTask, UserTask

_RESULT_SHAPES = ("singleEntry", "singleResult", "collectEntries", "resultList")


class UserTaskParser(ElementParser):
    def create_task(self) -> Node:
        spec = self.addressed(UserTask, assignee(self.place))
        spec.assignment = read_assignment(self.place, self.lane_name())
        spec.result_variable = text(extension(self.node, SPIFF + "variableName")) or None
        return spec


class ServiceTaskParser(ElementParser):
    def create_task(self) -> Node:
        node = self.node
        result = _camunda_result(node)
        if found := computation(node.get(CAMUNDA + "expression", ""), result):
            return self.computed(*found)
        operation = self.process_parser.parser.operations.get(node.get("operationRef"))
        spec = self.addressed(
            ServiceTask, topic(self.place, node) or (Constant(operation) if operation else None)
        )
        operator_result = setting(node, SPIFF + "serviceTaskOperator", "resultVariable")
        spec.result_variable = operator_result or result or None
        return spec

    def computed(self, expression: object, result: str) -> Node:
        spec = self.build(ExpressionTask, script=expression)
        spec.result_variable = result or None
        return spec


def _camunda_result(node: Xml) -> str:
    name = node.get(CAMUNDA + "resultVariable") or node.get(CAMUNDA + "resultVariableName", "")
    return name.strip()


class ScriptTaskParser(ServiceTaskParser):
    def create_task(self) -> Node:
        node, place = self.node, self.place
        if setting(node, ZEEBE + "taskDefinition", "type"):
            return super().create_task()
        if source := setting(node, ZEEBE + "script", "expression"):
            result = setting(node, ZEEBE + "script", "resultVariable")
            return self.computed(place.expression(source, feel=True), result)
        script = node.find(BPMN + "script")
        source, language = text(script), node.get("scriptFormat", "").strip().lower()
        if script is None or not source:
            place.refuse("The script task has no script.")
        elif "feel" in language or language == "juel" or source.startswith(("${", "=")):
            if "setVariable" in source and (found := computation(source, _camunda_result(node))):
                return self.computed(*found)
            expression = place.expression(source, feel="feel" in language)
            return self.computed(expression, _camunda_result(node))
        elif language and "python" not in language:
            place.refuse(f"Scripts in {language} cannot run. Use Python, FEEL or a service task.")
        elif result := _camunda_result(node):
            return self.computed(place.expression(source), result)
        else:
            return self.build(ScriptTask, script=place.script(script.text or source))
        return self.build(Node)


class RuleTaskParser(ServiceTaskParser):
    def create_task(self) -> Node:
        node, place = self.node, self.place
        name = decision_id(node)
        if not name and topic(place, node):
            return super().create_task()
        spec = self.build(RuleTask)
        decisions = place.context.bundle.decisions
        if name in decisions:
            spec.decision = decisions[name]
        elif name:
            place.refuse(f"The decision {name!r} is missing. Deploy its DMN file with the diagram.")
        else:
            place.refuse("The business rule task names no decision.")
        spec.result_variable = setting(node, ZEEBE + "calledDecision", "resultVariable") or None
        if result := _camunda_result(node):
            spec.result_variable = result
            spec.result_shape = node.get(CAMUNDA + "mapDecisionResult", "resultList")
            if spec.result_shape not in _RESULT_SHAPES:
                place.refuse(f"mapDecisionResult must be one of {', '.join(_RESULT_SHAPES)}.")
        return spec


class SubprocessParser(UserTaskParser):
    def create_task(self) -> Node:
        inner = self.process_parser.inner_parser(self.node, self.key, self.lane_name())
        by_event = flag(self.node, "triggeredByEvent")
        if not inner.nodes and not by_event:
            self.place.note("The subprocess is empty, so it waits like a task.")
            return super().create_task()
        spec = self.build(EventSubprocess if by_event else Subprocess, subworkflow_spec=self.key)
        spec.content = inner.get_spec()
        if by_event:
            for start in spec.content.bpmn_start_events:
                start.opens = spec
                self.spec.handlers.append(start)
        return spec


class CallParser(UserTaskParser):
    def parse_node(self) -> Node:
        spec = super().parse_node()
        call = self.place.context.specs[self.spec_name]
        if isinstance(call, CallActivity):
            self._read_passing(call)
        return spec

    def create_task(self) -> Node:
        place, bundle = self.place, self.place.context.bundle
        name = bundle.callee(self.node)
        if name in bundle.processes and bundle.processes[name].size:
            spec = self.build(CallActivity, subworkflow_spec=name)
            place.context.calls.append(spec)
            return spec
        if not name or name in bundle.processes:
            place.note("The call has no process to run, so it waits like a task.")
        elif name.startswith("=") or "${" in name or "#{" in name:
            place.refuse("The called process must be named by its id, not by an expression.")
        elif name not in bundle.global_tasks:
            place.refuse(f"The process {name!r} is missing. Deploy it first, or with the diagram.")
        elif tag(bundle.global_tasks[name]) in ("globalScriptTask", "globalBusinessRuleTask"):
            place.refuse("Global script and rule tasks are not supported. Use an ordinary one.")
        return super().create_task()

    def _read_passing(self, call: CallActivity) -> None:
        """Everything goes in and out, unless the dialect's settings say otherwise."""
        node = self.node
        ins, outs = (list(extensions(node, CAMUNDA + name)) for name in ("in", "out"))
        callee = self.place.context.bundle.processes[call.spec].node
        if (zeebe := extension(node, ZEEBE + "calledElement")) is not None:
            call.sealed = not flag(zeebe, "propagateAllParentVariables", default=True)
            call.returns_all = not call.output_mappings and flag(
                zeebe, "propagateAllChildVariables", default=True
            )
        elif any(entry.get("businessKey") is None for entry in ins + outs):
            call.sealed = all(entry.get("variables") != "all" for entry in ins)
            call.returns_all = any(entry.get("variables") == "all" for entry in outs)
        elif uses(callee, SPIFF):
            if inputs := _declared(callee, "dataInput"):
                call.sealed, call.input_mappings = True, inputs
            if outputs := _declared(callee, "dataOutput"):
                call.returns_all, call.output_mappings = False, outputs


def _declared(process: Xml, direction: str) -> Assignments:
    names = [n.get("id", "") for n in process.iterfind(f"{BPMN}ioSpecification/{BPMN}{direction}")]
    return Assignments(tuple(((name,), Variable(name)) for name in names))
