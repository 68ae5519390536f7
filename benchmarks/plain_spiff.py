"""The peer: stock SpiffWorkflow, persisted as its documentation shows."""

import json
import sqlite3
from itertools import count
from pathlib import Path
from uuid import UUID

from SpiffWorkflow import TaskState
from SpiffWorkflow.bpmn import BpmnWorkflow
from SpiffWorkflow.bpmn.parser import BpmnParser
from SpiffWorkflow.bpmn.serializer import BpmnWorkflowSerializer

from engine_ext import Engine


class PlainSpiff:
    """Each step is `deserialize_json`, run, `serialize_json` and one commit, in WAL mode."""

    def __init__(self, database: Path, diagram: Path, process: str, durability: str):
        parser = BpmnParser()
        parser.add_bpmn_str(diagram.read_bytes())
        self.spec = parser.get_spec(process)
        self.subprocess_specs = parser.get_subprocess_specs(process)
        self.serializer = BpmnWorkflowSerializer()
        self.db = sqlite3.connect(database)
        self.db.execute("PRAGMA journal_mode = WAL")
        self.db.execute(f"PRAGMA synchronous = {durability}")
        self.db.execute("CREATE TABLE cases (id INTEGER PRIMARY KEY, state TEXT)")
        self.numbers = count(1)

    def start(self, variables):
        case, workflow = next(self.numbers), BpmnWorkflow(self.spec, self.subprocess_specs)
        workflow.task_tree.data.update(variables)
        self.opened(case, workflow)
        workflow.do_engine_steps()
        with self.db:
            self.db.execute("INSERT INTO cases VALUES (?, ?)", [case, self.dump(workflow)])
        return self.next_task(case, workflow)

    def complete(self, task, variables):
        case, task_id = task
        with self.db:
            [state] = self.db.execute("SELECT state FROM cases WHERE id = ?", [case]).fetchone()
            workflow = self.load(state)
            self.opened(case, workflow)
            ready = workflow.get_task_from_id(UUID(task_id))
            ready.data.update(variables)
            ready.run()
            workflow.do_engine_steps()
            self.db.execute("UPDATE cases SET state = ? WHERE id = ?", [self.dump(workflow), case])
        return self.next_task(case, workflow)

    def opened(self, case, workflow):
        """For a workflow that is new, or has just been loaded."""

    def next_task(self, case, workflow):
        task = workflow.get_next_task(state=TaskState.READY, manual=True)
        return task and (case, str(task.id))

    def dump(self, workflow):
        return self.serializer.serialize_json(workflow)

    def load(self, state):
        return self.serializer.deserialize_json(state)

    def catch_up(self):
        """It has no background work."""

    def state_bytes(self):
        return self.db.execute("SELECT MAX(LENGTH(state)) FROM cases").fetchone()[0]

    def close(self):
        self.db.close()


class SpecStoredOnce(PlainSpiff):
    """The same, but all cases share the parsed spec, and only the rest is serialized."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        registry = self.serializer.registry
        spec_class = type(self.spec)
        registry.register(spec_class, lambda spec: {}, lambda stored: self.spec)

    def load(self, state):
        return self.serializer.from_dict(json.loads(state))


class Attached(PlainSpiff):
    """The same application, which attaches each workflow to an engine with a file of its own."""

    def __init__(self, database, diagram, process, durability):
        super().__init__(database, diagram, process, durability)
        self.engine = Engine(database.with_name("engine.db"), durability=durability)
        self.engine.deploy(diagram, label="A")
        self.process = process

    def opened(self, case, workflow):
        self.engine.attach(workflow, process=self.process, key=str(case))

    def catch_up(self):
        self.engine.run_due()

    def close(self):
        self.engine.close()
        super().close()
