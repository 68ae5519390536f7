"""An application with its own stock workflows, serializer and table."""

import sqlite3

from SpiffWorkflow import TaskState
from SpiffWorkflow.bpmn import BpmnWorkflow
from SpiffWorkflow.bpmn.parser import BpmnParser
from SpiffWorkflow.bpmn.serializer import DEFAULT_CONFIG, BpmnWorkflowSerializer
from SpiffWorkflow.camunda.parser import CamundaParser
from SpiffWorkflow.camunda.serializer import DEFAULT_CONFIG as CAMUNDA_CONFIG
from SpiffWorkflow.spiff.parser import SpiffBpmnParser
from SpiffWorkflow.spiff.serializer import DEFAULT_CONFIG as SPIFF_CONFIG

from tests.spiff.support import diagram, flow, node, paths, users

DIALECTS = {
    "plain": (BpmnParser, DEFAULT_CONFIG),
    "camunda": (CamundaParser, CAMUNDA_CONFIG),
    "spiff": (SpiffBpmnParser, SPIFF_CONFIG),
}


def choice(ident, condition, then, otherwise):
    gateway = node("exclusiveGateway", ident, default=f"{ident}-{otherwise}")
    return gateway + flow(ident, then, condition) + flow(ident, otherwise)


# After `check`, `fast` ends the case, or else `review` comes first.
REVIEW = diagram(
    users("enter check review"),
    choice("which", "fast", "e", "review"),
    paths("s enter check which", "review e"),
)


def ready(workflow):
    tasks = workflow.get_tasks(state=TaskState.READY, manual=True)
    return sorted(task.task_spec.bpmn_id for task in tasks)


def do(workflow, element, **variables):
    tasks = workflow.get_tasks(state=TaskState.READY, manual=True)
    task = next(task for task in tasks if task.task_spec.bpmn_id == element)
    task.data.update(variables)
    task.run()
    workflow.do_engine_steps()
    return workflow


class Application:
    def __init__(self, engine, bpmn=REVIEW, dialect="plain", process="p", dmn=None):
        self.engine, self.process = engine, process
        parser_class, config = DIALECTS[dialect]
        parser = parser_class()
        parser.add_bpmn_str(bpmn)
        if dmn:
            parser.add_dmn_str(dmn)
        self.specs = parser.get_spec(process), parser.get_subprocess_specs(process)
        self.serializer = BpmnWorkflowSerializer(BpmnWorkflowSerializer.configure(config))
        self.db = sqlite3.connect(":memory:")
        self.db.execute("CREATE TABLE workflows (key TEXT PRIMARY KEY, state TEXT)")

    def new(self, **variables):
        workflow = BpmnWorkflow(*self.specs)
        workflow.task_tree.data.update(variables)
        return workflow

    def attach(self, workflow, key="K", **options):
        self.attachment = self.engine.attach(workflow, process=self.process, key=key, **options)
        return workflow

    def start(self, key="K", attached=True, **variables):
        workflow = self.new(**variables)
        if attached:
            self.attach(workflow, key)
        workflow.do_engine_steps()
        return self.save(workflow, key)

    def load(self, key="K", attached=True, **options):
        [state] = self.db.execute("SELECT state FROM workflows WHERE key = ?", [key]).fetchone()
        workflow = self.serializer.deserialize_json(state)
        return self.attach(workflow, key, **options) if attached else workflow

    def save(self, workflow, key="K"):
        state = self.serializer.serialize_json(workflow)
        self.db.execute("REPLACE INTO workflows VALUES (?, ?)", [key, state])
        return workflow

    def step(self, element, key="K", attached=True, **variables):
        return self.save(do(self.load(key, attached), element, **variables), key)

    def case(self, key="K"):
        return self.engine.cases.by_key(self.process, key)

    def events(self, key="K", kinds=("task",)):
        return [event for event in self.engine.history(self.case(key).id) if event.kind in kinds]

    def done(self, key="K"):
        return [event.element for event in self.events(key)]

    def places(self, key="K"):
        return [wait.element for wait in self.engine.attachments.drawing(self.case(key)).waits]
