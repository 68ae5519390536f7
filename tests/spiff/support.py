"""Diagrams written in a line or two, and a case that is reloaded at every step."""

from datetime import UTC, datetime, timedelta
from xml.sax.saxutils import escape, quoteattr

import pytest

from engine_ext.core import values
from engine_ext.core.errors import InvalidModel
from engine_ext.spiff import Execution, parse

START = datetime(2030, 1, 1, tzinfo=UTC)
NAMESPACES = {
    "camunda": "http://camunda.org/schema/1.0/bpmn",
    "flowable": "http://flowable.org/bpmn",
    "zeebe": "http://camunda.org/schema/zeebe/1.0",
    "spiffworkflow": "http://spiffworkflow.org/bpmn/schema/1.0/core",
}


def node(tag, ident, *inner, **attributes):
    written = "".join(
        f" {name.replace('__', ':')}={quoteattr(str(value))}" for name, value in attributes.items()
    )
    return f'<{tag} id="{ident}"{written}>{"".join(inner)}</{tag}>'


def each(tag, idents):
    return "".join(node(tag, ident) for ident in idents.split())


def users(idents):
    return each("userTask", idents)


def script(ident, source, *inner):
    return node("scriptTask", ident, *inner, f"<script>{escape(source)}</script>")


def extended(*inner):
    return f"<extensionElements>{''.join(inner)}</extensionElements>"


def flow(source, target, condition=None, **attributes):
    inner = f"<conditionExpression>{escape(condition)}</conditionExpression>" if condition else ""
    ident = attributes.pop("id", f"{source}-{target}")
    return node("sequenceFlow", ident, inner, sourceRef=source, targetRef=target, **attributes)


def paths(*lines):
    """Flows along each line of ids."""
    chains = [line.split() for line in lines]
    return "".join(flow(*chain[i : i + 2]) for chain in chains for i in range(len(chain) - 1))


def timer(value, kind="Duration"):
    return f"<timerEventDefinition><time{kind}>{escape(value)}</time{kind}></timerEventDefinition>"


def event(kind, reference=None):
    attribute = f' {kind}Ref="{reference}"' if reference else ""
    return f"<{kind}EventDefinition{attribute}/>"


def boundary(ident, activity, definition, interrupting=True):
    cancels = str(interrupting).lower()
    return node("boundaryEvent", ident, definition, attachedToRef=activity, cancelActivity=cancels)


def document(*parts):
    body = "".join(parts)
    used = "".join(f' xmlns:{k}="{url}"' for k, url in NAMESPACES.items() if f"{k}:" in body)
    model = "http://www.omg.org/spec/BPMN/20100524/MODEL"
    return f'<definitions xmlns="{model}"{used}>{body}</definitions>'.encode()


DECLARED = "".join(
    [node(kind, name, name=name) for kind, name in [("message", "paid"), ("signal", "alarm")]]
    + [node("error", code, errorCode=code) for code in ("E1", "E2")]
    + [node("escalation", "late", escalationCode="late")]
)


def diagram(*parts, beside=""):
    """A process with the start event `s` and the end event `e`."""
    ends = node("startEvent", "s") + node("endEvent", "e")
    return document(DECLARED, node("process", "p", ends, *parts, isExecutable="true"), beside)


def define(*parts, beside="", files=None, **options):
    definition = parse({"p.bpmn": diagram(*parts, beside=beside), **(files or {})}, **options)
    if definition.objections:
        raise InvalidModel(definition.objections)
    return definition


def problems(*parts, **options):
    """The messages with which a diagram is refused, by element."""
    with pytest.raises(InvalidModel) as refusal:
        define(*parts, **options)
    return {problem.element: problem.message for problem in refusal.value.problems}


class Case:
    """It is its own host."""

    def __init__(self, definition, start=None, steer=None, **variables):
        self.now, self.key = START, "key"
        self.events, self.thrown = [], []
        self.steer = steer or {}
        self.keep(Execution.start(definition, variables, self, start))

    def record(self, kind, element, activity, data, branch, token):
        self.events.append((kind, element.id, activity, dict(data), branch, token))

    clocks, by, case_id = None, None, 1

    def checkpoint(self, element):
        return self.steer.get(element.id, {})

    def throw(self, kind, name, data, correlations):
        self.thrown.append((kind, name, data))

    def keep(self, execution):
        self.state = execution.dump()
        self.variables = values.loads(values.dumps(execution.variables))
        self.execution = Execution.load(execution.definition, self.state, self.variables, self)
        assert self.execution.waits() == execution.waits()
        assert self.execution.ended == execution.ended != bool(execution.waits())
        return self

    @property
    def ended(self):
        return self.execution.ended

    @property
    def open(self):
        return sorted(wait.element for wait in self.execution.waits())

    @property
    def done(self):
        return [element for kind, element, *_ in self.events if kind != "edit"]

    @property
    def incidents(self):
        return {w.element: w.subject for w in self.execution.waits() if w.kind == "incident"}

    def wait(self, element, index=0):
        return [wait for wait in self.execution.waits() if wait.element == element][index]

    def do(self, elements, choice=None, index=0, **variables):
        for element in elements.split():
            self.execution.complete(self.wait(element, index).token, variables, choice)
            self.keep(self.execution)
        return self

    def fail(self, element, code, **variables):
        caught = self.execution.throw_error(self.wait(element).token, code, variables)
        self.keep(self.execution)
        return caught

    def retry(self, element, **variables):
        self.variables.update(variables)
        self.execution.retry(self.wait(element).token)
        return self.keep(self.execution)

    def advance(self, **span):
        self.now += timedelta(**span)
        self.execution.fire_timers()
        return self.keep(self.execution)

    def migrate(self, target, **mapping):
        return self.keep(self.execution.migrate(target, mapping))


def run(*parts, beside="", **variables):
    return Case(define(*parts, beside=beside), **variables)
