"""Parsers of tasks and subprocesses."""

from engine_ext.core.expressions import Expression
from engine_ext.spiff.parser.assignment import read_assignment
from engine_ext.spiff.parser.bindings import binding_of, is_expression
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
    flag,
    setting,
    text,
)
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.mappings import Constant
from engine_ext.spiff.specs.scopes import EventSubprocess, Subprocess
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

    def computed(self, expression: Expression, result: str) -> Node:
        self.place.check_built_ins(expression)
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
        if resource := node.get(CAMUNDA + "resource"):
            place.sparing_stored().runs(language, resource, "A script")
        if script is None or not source:
            place.refuse("The script task has no script.", "missing" if resource else "invalid")
        elif "feel" in language or language == "juel" or source.startswith(("${", "=")):
            if "setVariable" in source and (found := computation(source, _camunda_result(node))):
                return self.computed(*found)
            expression = place.expression(source, feel="feel" in language)
            return self.computed(expression, _camunda_result(node))
        elif language and "python" not in language:
            message = f"Scripts in {language} cannot run. Use Python, FEEL or a service task."
            place.refuse(message, "language")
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
        bundle = place.context.bundle
        if decision := bundle.decision(name, place.file):
            spec.decision = decision
            self._check_version(name)
        elif is_expression(name):
            place.refuse("The decision must be named by its id.", "unsupported")
        elif name:
            message = f"The decision {name!r} is missing. Deploy its DMN file with the diagram."
            place.refuse(message, "missing")
        else:
            place.refuse("The business rule task names no decision.")
        spec.result_variable = setting(node, ZEEBE + "calledDecision", "resultVariable") or None
        if result := _camunda_result(node):
            spec.result_variable = result
            spec.result_shape = node.get(CAMUNDA + "mapDecisionResult", "resultList")
            if spec.result_shape not in _RESULT_SHAPES:
                place.refuse(f"mapDecisionResult must be one of {', '.join(_RESULT_SHAPES)}.")
        return spec

    def _check_version(self, name: str) -> None:
        """A decision has no versions of its own here: it is deployed with its diagram."""
        place, (kind, value) = self.place, binding_of(self.node, "decisionRef", "calledDecision")
        if kind == "versionTag" and value != place.context.bundle.tag_of_decision(name, place.file):
            message = (
                f"It asks for {name!r} with the version tag {value!r}. Deploy that one with it."
            )
            place.refuse_unless_stored(message, "missing")
        elif kind not in ("latest", "deployment", "versionTag"):
            place.refuse_unless_stored(
                f"It is bound to version {value} of {name!r}, but decisions are not numbered here. "
                "Deploy that version with the diagram, and remove the binding."
            )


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
