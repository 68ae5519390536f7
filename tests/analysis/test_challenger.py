"""Edited diagrams run on the engine, and must end as the original does for every set of answers."""

from itertools import pairwise, product

import pytest
from lxml import etree

from benchmarks.challenger_quality import HELICOPTER
from engine_ext import Engine
from engine_ext.analysis.challenger import Challenger
from engine_ext.analysis.data_use import LoggedData
from engine_ext.analysis.dependencies import PassesData
from engine_ext.analysis.sections import CannotEdit
from engine_ext.core.forms import Field
from engine_ext.diagrams import Diagram

CHECKS = ["Income", "Debts", "Identity"]


def loan(conditions=None, refusals=("Refuse",) * 3):
    """Three checks, each of which may lead to a refusal."""
    diagram = Diagram("loan")
    start, grant = diagram.add("startEvent"), diagram.add("userTask", "Grant")
    ways_out = {name: diagram.add("userTask", name) for name in dict.fromkeys(refusals)}
    tasks = [
        diagram.add("userTask", n, form=[Field(f"{n.lower()}_ok", n, "boolean")]) for n in CHECKS
    ]
    diagram.connect(start, tasks[0])
    for task, following, refusal in zip(tasks, [*tasks[1:], grant], refusals, strict=True):
        gateway = diagram.add("exclusiveGateway", id=f"after_{task}")
        diagram.connect(task, gateway)
        diagram.connect(gateway, following, condition=(conditions or {}).get(task, f"{task}_ok"))
        diagram.connect(gateway, ways_out[refusal], default=True)
    for last in (grant, *ways_out.values()):
        diagram.connect(last, diagram.add("endEvent"))
    return diagram


def challenger(diagram, names=CHECKS):
    return Challenger(diagram.to_xml(), names, LoggedData([]))


def play(engine, answers, pick):
    """The tasks that were open at each step. `pick` says which of them is done."""
    case, steps = engine.start("loan"), []
    while tasks := engine.instance(case.id).tasks:
        steps.append([task.name for task in tasks])
        task = tasks[pick]
        given = {f"{task.element}_ok": answers[task.name]} if task.name in answers else {}
        engine.complete(task.id, given)
    assert engine.instance(case.id).status == "completed"
    return steps


@pytest.mark.parametrize("order", [None, ["Identity", "Income", "Debts"]])
def test_every_applicant_gets_the_same_decision(order):
    edit = challenger(loan())
    with Engine(":memory:") as engine:
        engine.deploy(("loan.bpmn", edit.in_order(order) if order else edit.in_parallel()))
        for results, pick in product(product([True, False], repeat=3), (0, -1)):
            steps = play(engine, dict(zip(CHECKS, results, strict=True)), pick)
            assert sorted(steps[0]) == (order[:1] if order else sorted(CHECKS))
            decisions = [step for step in steps if not set(step) <= set(CHECKS)]
            assert decisions == [["Grant" if all(results) else "Refuse"]] == steps[-1:]


def test_two_plain_tasks_in_a_loop_run_side_by_side_in_every_round():
    diagram = Diagram("loan")
    first, second = (diagram.add("userTask", name) for name in ("Income", "Debts"))
    review = diagram.add("userTask", "Review", form=[Field("again", "Again", "boolean")])
    gateway = diagram.add("exclusiveGateway")
    diagram.chain(diagram.add("startEvent"), first, second, review, gateway)
    diagram.connect(gateway, first, condition="again")
    diagram.connect(gateway, diagram.add("endEvent"), default=True)
    with Engine(":memory:") as engine:
        engine.deploy(("loan.bpmn", challenger(diagram, CHECKS[:2]).in_parallel()))
        case = engine.start("loan")
        for again in (True, False):
            both = engine.instance(case.id).tasks
            assert {task.name for task in both} == {"Income", "Debts"}
            for task in both:
                engine.complete(task.id)
            engine.complete(engine.instance(case.id).tasks[0].id, {"again": again})
        assert engine.instance(case.id).status == "completed"


def test_forms_and_settings_are_kept_and_everything_is_drawn():
    def settings(root):
        parts = root.iter("{*}extensionElements", "{*}documentation")
        return sorted(
            (
                part.getparent().get("id"),
                [(e.tag, e.items(), e.text.strip() if e.text else "") for e in part.iter()],
            )
            for part in parts
        )

    original = (HELICOPTER / "a.bpmn").read_bytes()
    edit = Challenger(original, ["Medical Exam", "Theory Test", "Practical Test"], LoggedData([]))
    root = etree.fromstring(edit.in_parallel())
    assert settings(root) == settings(etree.fromstring(original)) != []

    drawn = {node.get("bpmnElement") for node in root.iter("{*}BPMNShape", "{*}BPMNEdge")}
    flows = list(root.iter("{*}sequenceFlow"))
    assert drawn == {
        flow.get(key) for flow in flows for key in ("id", "sourceRef", "targetRef")
    } | {node.get("id") for node in root.iter("{*}subProcess")}


def test_no_flow_of_the_parallel_checks_crosses_another():
    root = etree.fromstring(challenger(loan()).in_parallel())
    level, upright = [], []
    for edge in root.iter("{*}BPMNEdge"):
        points = [(float(p.get("x")), float(p.get("y"))) for p in edge.iter("{*}waypoint")]
        for (x1, y1), (x2, y2) in map(sorted, pairwise(points)):
            (level if y1 == y2 else upright).append((x1, y1, x2, y2))
    assert level
    assert not [
        (x, y)
        for (left, y, right, _), (x, top, _, bottom) in product(level, upright)
        if left < x < right and top < y < bottom
    ]


def test_a_gateway_that_reads_another_checks_result_fixes_the_order():
    with pytest.raises(PassesData, match="Debts reads income_ok, which Income writes"):
        challenger(loan({"debts": "debts_ok and income_ok"}))


def test_a_refusal_that_reads_a_checks_result_fixes_the_order():
    bpmn = loan().to_xml().replace(b'name="Refuse"', b'name="Refuse ${debts_ok}"')
    with pytest.raises(PassesData, match="reads debts_ok, which would depend on the order"):
        Challenger(bpmn, CHECKS, LoggedData([]))


def test_what_a_check_allows_stays_behind_it():
    with pytest.raises(PassesData, match="Grant is done only once Identity is passed"):
        challenger(loan(), ["Identity", "Grant"])


def test_a_gateway_that_repeats_a_task_is_left_to_the_owner():
    bpmn = loan().to_xml().replace(b'targetRef="refuse"', b'targetRef="income"')
    with pytest.raises(CannotEdit, match="repeats work"):
        Challenger(bpmn, CHECKS, LoggedData([]))


def test_checks_with_different_refusals_are_left_to_the_owner():
    with pytest.raises(CannotEdit, match="lead to different places"):
        challenger(loan(refusals=("Refuse", "Warn", "Refuse")))


def test_a_task_with_a_boundary_event_is_left_to_the_owner():
    diagram = loan()
    timer = diagram.add("boundaryEvent", attributes={"attachedToRef": "debts"}, timer="P1D")
    diagram.connect(timer, diagram.add("endEvent"))
    with pytest.raises(CannotEdit, match="Debts has a boundary event"):
        challenger(diagram)


def with_property(diagram, holder, name, value):
    root = etree.fromstring(diagram.to_xml())
    entry = etree.SubElement(
        root.find(f".//*[@id='{holder}']"), "{http://camunda.org/schema/zeebe/1.0}property"
    )
    entry.attrib.update({"name": name, "value": value})
    return etree.tostring(root)


@pytest.mark.parametrize(
    ("holder", "name", "value", "reason"),
    [
        ("debts", "fourEyes", "income", "four-eyes rule has Debts check Income"),
        ("identity", "four_eyes", "Grant, DEBTS", "four-eyes rule has Identity check Debts"),
        ("loan", "deadline.due.paused_during", "Debts", "deadline stands still during Debts"),
    ],
)
def test_a_rule_that_relies_on_the_order_fixes_it(holder, name, value, reason):
    with pytest.raises(PassesData, match=reason):
        Challenger(with_property(loan(), holder, name, value), CHECKS, LoggedData([]))
    Challenger(with_property(loan(), holder, name, "Grant"), CHECKS, LoggedData([]))


def test_an_event_subprocess_that_reads_what_both_tasks_write_fixes_the_order():
    diagram, remark = Diagram("loan"), [Field("remark", "Remark", "string")]
    tasks = [diagram.add("userTask", name, form=remark) for name in CHECKS[:2]]
    diagram.chain(diagram.add("startEvent"), *tasks, diagram.add("endEvent"))
    challenger(diagram, CHECKS[:2])
    watch = diagram.add("subProcess", "Watch", attributes={"triggeredByEvent": "true"})
    late = diagram.add("startEvent", inside=watch, timer="P3D")
    diagram.chain(late, diagram.add("userTask", "Pass on ${remark}", inside=watch))
    with pytest.raises(PassesData, match="Watch reads remark"):
        challenger(diagram, CHECKS[:2])


def test_a_rejection_is_not_taken_for_an_error_of_the_owners():
    own = b'<bpmn:error id="own" errorCode="rejected"/><bpmn:process '
    bpmn = loan().to_xml().replace(b"<bpmn:process ", own)
    root = etree.fromstring(Challenger(bpmn, CHECKS, LoggedData([])).in_parallel())
    assert len({error.get("errorCode") for error in root.iter("{*}error")}) == 2


LISTENER = """<extensionElements xmlns="http://www.omg.org/spec/BPMN/20100524/MODEL">
<executionListener xmlns="http://camunda.org/schema/1.0/bpmn" class="Mail"/></extensionElements>"""


@pytest.mark.parametrize("holder", ["*[@sourceRef='income']", "*[@id='after_debts']"])
def test_a_listener_between_the_tasks_is_left_to_the_owner(holder):
    root = etree.fromstring(loan().to_xml())
    root.find(f".//{holder}").insert(0, etree.fromstring(LISTENER))
    with pytest.raises(CannotEdit, match="has a listener"):
        Challenger(etree.tostring(root), CHECKS, LoggedData([]))


def test_a_condition_that_waits_for_a_checks_result_fixes_the_order():
    waits = b"""<bpmn:intermediateCatchEvent id="alert"><bpmn:conditionalEventDefinition>
    <bpmn:condition>not debts_ok</bpmn:condition></bpmn:conditionalEventDefinition>
    </bpmn:intermediateCatchEvent></bpmn:process>"""
    with pytest.raises(PassesData, match="alert reads debts_ok"):
        Challenger(loan().to_xml().replace(b"</bpmn:process>", waits), CHECKS, LoggedData([]))
