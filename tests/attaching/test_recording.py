"""A workflow leaves the history that the same diagram leaves in the engine."""

import gc
import pickle
import uuid
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import count

import numpy as np
import pytest
from SpiffWorkflow import TaskState
from SpiffWorkflow.bpmn import BpmnEvent, BpmnWorkflow
from SpiffWorkflow.bpmn.specs.event_definitions import SignalEventDefinition

from engine_ext import Conflict, Engine, InvalidInput, SetVariables
from tests.attaching.application import DIALECTS, Application, choice, do, ready
from tests.spiff.support import boundary, diagram, each, event, node, paths, script, users

HOUR = timedelta(hours=1)
INNER = node("startEvent", "s2") + node("endEvent", "e2") + users("inner") + paths("s2 inner e2")


def repeated(ident, sequential):
    times = "<loopCardinality>2</loopCardinality>"
    tag = "multiInstanceLoopCharacteristics"
    return node("userTask", ident, node(tag, f"{ident}_loop", times, isSequential=sequential))


LOOP = node("standardLoopCharacteristics", "l", "<loopCondition>again</loopCondition>")
FORKED = diagram(
    users("a b c d"),
    each("parallelGateway", "fork join"),
    paths("s fork a b join d e", "fork c join"),
)
GUARDED = diagram(
    users("a b late"),
    boundary("bell", "a", event("signal", "alarm")),
    choice("which", "fast", "e", "late"),
    paths("s a b e", "bell which", "late e"),
)
# Each with the tasks that people do, and what they write.
DIAGRAMS = {
    "script": (diagram(users("a"), script("x", "y = n + 1"), paths("s a x e")), [("a", {"n": 1})]),
    "parallel": (FORKED, [("a", {"n": 1}), ("c", {"m": 2}), ("b", {}), ("d", {})]),
    "rework": (
        diagram(users("a"), choice("g", "n < 3", "a", "e"), paths("s a g")),
        [("a", {"n": n}) for n in (1, 2, 3)],
    ),
    "subprocess": (
        diagram(node("subProcess", "sub", INNER), users("a"), paths("s sub a e")),
        [("inner", {"n": 1}), ("a", {})],
    ),
    "call": (
        diagram(
            node("callActivity", "call", calledElement="q"),
            users("a"),
            paths("s a call e"),
            beside=node("process", "q", INNER, isExecutable="true"),
        ),
        [("a", {}), ("inner", {"n": 1})],
    ),
    "items": (diagram(repeated("a", "false"), paths("s a e")), [("a", {"n": 1}), ("a", {"m": 2})]),
    "rounds": (diagram(repeated("a", "true"), paths("s a e")), [("a", {"n": 1}), ("a", {"n": 2})]),
    "loop": (
        diagram(node("userTask", "a", LOOP), paths("s a e")),
        [("a", {"again": True}), ("a", {"again": False})],
    ),
    "boundary": (GUARDED, [("a", {"n": 1}), ("b", {})]),
    "terminate": (
        diagram(
            users("a b"),
            node("parallelGateway", "fork"),
            node("endEvent", "stop", event("terminate"), name="Stopped"),
            paths("s fork a stop", "fork b e"),
        ),
        [("a", {})],
    ),
}


def told(engine, case):
    def facts(e):
        if e.kind != "task":
            return e.kind, e.activity, e.element, e.time
        return e.activity, e.element, e.time, e.enabled, e.data, e.branch, e.participant

    return [facts(event) for event in engine.history(case.id) if event.kind != "edit"]


@pytest.mark.parametrize("name", DIAGRAMS)
def test_the_history_is_that_of_the_engines_own_case(scratch, clock, name):
    bpmn, steps = DIAGRAMS[name]
    scratch.deploy(("p.bpmn", bpmn), label="A", process="p")
    own = scratch.start("p", {"region": "north"})
    apps = {key: Application(scratch, bpmn, key) for key in DIALECTS}
    if name in ("items", "rounds"):
        del apps["camunda"]  # which wants a collection
    for key, app in apps.items():
        app.start(key, region="north")
    for element, variables in steps:
        clock.advance(HOUR)
        task = next(task for task in own.tasks if task.element == element)
        own = scratch.complete(task.id, variables, by="kim")
        for key, app in apps.items():
            app.save(do(app.load(key, by="kim"), element, **variables), key)
            assert {task.element for task in own.tasks} <= set(app.places(key))
    for key, app in apps.items():
        case = app.case(key)
        assert told(scratch, case) == told(scratch, own)
        assert (case.status, case.version, app.places(key)) == ("completed", "A", [])
        assert case.variables.items() >= own.variables.items()


@pytest.mark.parametrize("name", DIAGRAMS)
def test_steps_made_before_attaching_are_caught_up_once(scratch, name):
    bpmn, steps = DIAGRAMS[name]
    app = Application(scratch, bpmn)
    app.start("live"), app.start("late", attached=False)
    for element, variables in steps:
        app.step(element, "live", **variables)
        app.step(element, "late", attached=False, **variables)
        app.load("late")  # and never saved
        assert app.done("late") == app.done("live")
    assert app.case("late").status == "completed"
    assert app.case("late").variables == app.case("live").variables
    assert app.events("late", ["note"]) == []


def test_caught_up_steps_keep_the_times_at_which_they_happened():
    with Engine(":memory:") as engine:
        app = Application(engine)
        workflow = do(app.start(attached=False), "enter")
        for task in workflow.get_tasks():
            task.last_state_change -= 86_400
        app.attach(workflow)
        for moment in (app.case().started_at, app.events()[0].time):
            assert (datetime.now(UTC) - moment).days == 1


def decided(rules, policy="UNIQUE", output="fee"):
    """A diagram whose table reads `n`, and that table. A rule is a test and a result."""
    rows = "".join(
        f"""<rule id="r{row}">{"<description>The  first</description>" * (row == 0)}
        <inputEntry id="a{row}"><text>{test}</text></inputEntry>
        <outputEntry id="b{row}"><text>{result}</text></outputEntry></rule>"""
        for row, (test, result) in enumerate(rules)
    )
    table = f"""<definitions xmlns="https://www.omg.org/spec/DMN/20191111/MODEL/" id="d">
        <decision id="fee"><decisionTable id="t" hitPolicy="{policy}"><input id="i">
        <inputExpression><text>n</text></inputExpression></input><output id="o" name="{output}"/>
        {rows}</decisionTable></decision></definitions>"""
    task = node("businessRuleTask", "x", camunda__decisionRef="fee")
    return diagram(task, users("a"), paths("s a x e")), table


@pytest.mark.parametrize(
    ("table", "fired"),
    [
        (decided([("1", 25), ("2", 25)]), ["The first"]),
        (decided([("2", 5), ("&gt; 0", 6), ("1", 7)], "FIRST"), ["r1"]),
        (decided([("1", 2), ("2", 2)], output="n"), ["The first"]),
        (decided([("2", 5)]), []),
        (decided([("1", n) for n in range(3)], "COLLECT"), ["The first", "r1", "r2"]),
    ],
    ids=["unique", "first", "its own input", "none", "collect"],
)
def test_the_rules_that_fired_are_recorded_as_in_the_engines_own_case(scratch, table, fired):
    def decisions(case):
        events = [e for e in scratch.history(case.id) if e.kind in ("rule", "decision")]
        return [(e.activity, e.element, e.kind == "rule" and e.data) for e in events]

    scratch.deploy(("p.bpmn", table[0]), ("fee.dmn", table[1].encode()))
    own = scratch.complete(scratch.start("p").tasks[0].id, {"n": 1})
    app = Application(scratch, table[0], "camunda", dmn=table[1])
    for key, attached in [("live", True), ("late", False)]:
        app.start(key, attached), app.step("a", key, attached, n=1), app.load(key)
        assert decisions(app.case(key)) == decisions(own)
        assert [event.activity for event in app.events(key, ["rule"])] == fired


def test_all_rules_of_an_unsaved_decision_are_taken_back(scratch):
    bpmn, table = decided([("1", n) for n in range(12)] + [("2", 99)], "COLLECT")
    app = Application(scratch, bpmn, "camunda", dmn=table)
    app.start(), do(app.load(), "a", n=1), app.step("a", n=2)
    assert [event.activity for event in app.events(kinds=["task", "rule"])] == ["a", "r12"]


def test_a_table_that_answers_otherwise_when_asked_again_is_one_task(scratch):
    bpmn, table = decided([("1", "draw()")])
    app = Application(scratch, bpmn, "camunda", dmn=table)
    workflow = app.start()
    workflow.script_engine.environment.globals["draw"] = count().__next__
    do(workflow, "a", n=1)
    last = app.events(kinds=["task", "rule", "decision"])[-1]
    assert (last.kind, last.element, last.data) == ("task", "x", {"fee": 0})


def test_a_boundary_event_interrupts_and_its_gateway_is_steered(scratch):
    app = Application(scratch, GUARDED)
    app.start(fast=True)
    scratch.cases.set_variables(app.case().id, {"fast": False})
    workflow = app.save(app.load()) and app.load()
    workflow.catch(BpmnEvent(SignalEventDefinition("alarm")))
    workflow.do_engine_steps()
    assert ready(workflow) == app.places() == ["late"]
    assert [each.element for each in app.events(kinds=["task", "event"])] == ["bell"]


@pytest.mark.parametrize("name", ["parallel", "subprocess", "call", "items"])
def test_cancelling_ends_the_case_once(scratch, name):
    app = Application(scratch, DIAGRAMS[name][0])
    app.start()
    workflow = app.load()
    workflow.cancel()
    assert app.case().status == "cancelled"
    app.save(workflow), app.load()
    assert [event.kind for event in scratch.history(app.case().id)] == ["start", "cancel"]


def test_a_checkpoint_steers_every_branch_and_a_loops_condition(scratch):
    scratch.hooks.checkpoint(lambda case, event: [SetVariables({"again": False})])
    looping = Application(scratch, DIAGRAMS["loop"][0])
    looping.start()
    assert looping.step("a", again=True).is_completed()
    forked = Application(scratch, FORKED)
    workflow = do(forked.start("F", again=True), "a")
    assert [task.data["again"] for task in workflow.get_tasks(state=TaskState.READY)] == [False] * 2
    assert do(workflow, "c") and forked.events("F")[-1].data == {}


def test_a_variable_set_between_loads_outlives_a_join_and_the_serializer(scratch):
    app, due = Application(scratch, FORKED), datetime(2030, 2, 1, tzinfo=UTC)
    app.start(due=None), app.step("c")
    scratch.cases.set_variables(app.case().id, {"due": due, "wait": HOUR})
    for element in "abd":
        workflow = app.step(element)
    assert workflow.data == app.case().variables == {"due": due, "wait": HOUR}


def test_first_variables_may_be_set_after_attaching(app):
    workflow = app.attach(app.new(a=1))
    workflow.set_data(b=2)
    workflow.get_next_task(spec_name="s").data["c"] = 3
    workflow.do_engine_steps()
    [trace] = app.engine.log.traces_of([app.case().id])
    assert trace.attributes == app.case().variables == {"a": 1, "b": 2, "c": 3}


def test_values_that_the_engine_cannot_store_are_converted_or_left_out(app):
    ident = uuid.uuid4()
    do(app.start(), "enter", id=ident, pair=(1, 2), thing=object(), scan="x" * 2**21, n=1)
    assert app.events()[0].data == {"id": str(ident), "pair": [1, 2], "n": 1}


def test_numbers_from_numpy_are_recorded_and_nan_is_written_once(app):
    do(app.start(), "enter", n=np.int64(3), share=np.float64(0.5), fast=np.True_, all=np.ones(2))
    assert app.events()[0].data == {"n": 3, "share": 0.5, "fast": True}
    app.start("L", gap=float("nan")), app.step("enter", "L", gaps=[float("nan")])
    app.load("L"), app.step("check", "L", fast=True)
    assert [list(event.data) for event in app.events("L")] == [["gaps"], ["fast"]]


def test_what_a_task_writes_to_a_data_object_is_recorded(scratch):
    stored = node("dataObject", "doc") + node("dataObjectReference", "ref", dataObjectRef="doc")
    output = node("dataOutputAssociation", "out", "<targetRef>ref</targetRef>")
    app = Application(scratch, diagram(stored, node("userTask", "a", output), paths("s a e")))
    app.start(), app.step("a", doc=5, n=1)
    assert app.events()[0].data == {"doc": 5, "n": 1}


@pytest.mark.parametrize("attached", [True, False])
def test_the_case_and_its_workflow_agree_on_a_variable_that_both_set(app, attached):
    app.start(fast=False)
    workflow = app.load(attached=attached)
    app.engine.cases.set_variables(app.case().id, {"fast": True})
    app.save(do(workflow, "enter", fast=None))
    assert app.load() and app.case().variables == {"fast": True}
    assert app.step("check").is_completed()


def test_a_reset_into_a_subprocess_that_has_ended_is_heard_at_once(scratch):
    app = Application(scratch, DIAGRAMS["subprocess"][0])
    app.start(), app.step("inner")
    workflow = app.load()
    workflow.reset_from_task_id(workflow.get_next_task(spec_name="inner").id)
    do(workflow, "inner")
    assert app.done() == ["inner", "inner"]


def test_the_applications_own_listeners_stay(app):
    heard, event = [], app.specs[0].task_specs["enter"].completed_event
    event.connect(lambda workflow, task: heard.append("before"))
    workflow = app.start()
    event.connect(lambda workflow, task: heard.append("after"))
    do(workflow, "enter")
    assert (heard, app.done()) == (["before", "after"], ["enter"])


def test_a_reset_keeps_what_happened_and_counts_the_task_again(app):
    workflow = do(app.start(), "enter")
    first = workflow.get_next_task(spec_name="enter")
    do(workflow, "check", fast=False).reset_from_task_id(first.id)
    app.save(workflow), app.step("enter")
    assert app.done() == ["enter", "check", "enter"]


def test_a_called_process_that_is_added_late_is_heard(scratch):
    app = Application(scratch, DIAGRAMS["call"][0])
    workflow = app.attach(BpmnWorkflow(app.specs[0]))
    workflow.do_engine_steps()
    workflow.subprocess_specs.update(app.specs[1])
    task = do(workflow, "a").get_next_task(spec_name="inner")
    task.run()
    assert app.done() == ["a", "inner"]


def test_workflows_that_share_a_spec_stay_apart_in_threads(app):
    def run(number):
        workflow = app.new(number=number)
        if number % 3:
            app.attach(workflow, f"K{number}")
        workflow.do_engine_steps()
        return do(do(workflow, "enter", n=number), "check", fast=True)

    with ThreadPoolExecutor(4) as pool:
        workflows = list(pool.map(run, range(12)))
    cases = app.engine.cases.search()
    assert {case.key: (case.variables["n"], case.status) for case in cases} == {
        f"K{n}": (n, "completed") for n in range(12) if n % 3
    }
    assert all(app.done(case.key) == ["enter", "check"] for case in cases)
    assert not any(task.internal_data.get("engine_ext") for task in workflows[0].get_tasks())
    assert app.specs[0].task_specs["enter"].completed_event.n_subscribers() == 1


def test_attaching_twice_or_to_two_engines_doubles_nothing(app, clock):
    with Engine(":memory:", clock=clock) as second:
        other = Application(second)
        workflow = other.attach(app.attach(app.start(fast=False)))
        second.cases.set_variables(other.case().id, {"fast": True})
        do(do(workflow, "enter"), "check")
        assert app.done() == other.done() == ["enter", "check"]
        assert app.case().status == other.case().status == "completed"


def test_a_workflow_is_left_as_it_was_and_is_not_kept_alive(app):
    attached = app.start(fast=True)
    attached = app.attach(pickle.loads(pickle.dumps(attached)))
    plain = app.start("other", attached=False, fast=True)
    for workflow in (attached, plain):
        do(do(workflow, "enter"), "check")
    assert attached.data == plain.data == {"fast": True}
    reference = weakref.ref(attached)
    del attached
    gc.collect()
    assert reference() is None


def test_wrong_arguments_are_refused(app):
    workflow = app.start()
    with pytest.raises(Conflict, match="is attached as 'K'"):
        app.attach(workflow, "L")
    with pytest.raises(InvalidInput, match="not a BpmnProcessSpec"):
        app.attach(app.specs[0])
    for key in (None, "", 17):
        with pytest.raises(InvalidInput, match="The key must be text"):
            app.attach(app.new(), key)
    app.engine.deploy(("p.bpmn", FORKED))
    app.engine.start("p", key="own")
    with pytest.raises(Conflict, match="runs in the engine"):
        app.attach(app.new(), "own")
