"""Calls and mappings, as the manuals of Camunda 7 and 8 describe them."""

import pytest

from engine_ext import Engine
from engine_ext.core.errors import Conflict, InvalidModel
from tests.spiff.support import (
    Case,
    boundary,
    define,
    diagram,
    document,
    event,
    extended,
    node,
    paths,
    problems,
    run,
    timer,
    users,
)

CHILD = node("process", "q", users("a"))
ALL_IN, ALL_OUT = '<camunda:in variables="all"/>', '<camunda:out variables="all"/>'
WHY = '<camunda:out source="reason" target="why"/>'


def call(*settings, called="q", **attributes):
    return node("callActivity", "call", extended(*settings), calledElement=called, **attributes)


def parameters(inputs=None, outputs=None):
    entries = [
        f'<camunda:{kind}Parameter name="{name}">{value}</camunda:{kind}Parameter>'
        for kind, given in (("input", inputs), ("output", outputs))
        for name, value in (given or {}).items()
    ]
    return f"<camunda:inputOutput>{''.join(entries)}</camunda:inputOutput>"


def calling(activity, edition=2, **variables):
    return Case(define(activity, paths("s call e"), beside=CHILD, edition=edition), **variables)


@pytest.mark.parametrize(
    ("activity", "after"),
    [
        (call(camunda__asyncBefore="true"), {"x": 1}),
        (call('<camunda:in businessKey="#{execution.processBusinessKey}"/>'), {"x": 1}),
        (call(flowable__inheritVariables="true"), {"x": 1}),
        (call(ALL_IN), {"x": 1}),
        (call(ALL_OUT), {"x": 2, "y": 3}),
        (call(), {"x": 2, "y": 3}),  # plain BPMN
    ],
)
def test_in_camunda_7_only_mapped_writes_come_back(activity, after):
    assert calling(activity, x=1).do("a", x=2, y=3).variables == after


def test_a_diagram_for_spiffworkflow_from_camundas_modeler_still_shares():
    child = node("process", "q", node("scriptTask", "n", "<script>y = x + 1</script>"))
    case = run(call(camunda__asyncBefore="true"), paths("s call e"), beside=child, x=1)
    assert case.variables == {"x": 1, "y": 2}


@pytest.mark.parametrize(("settings", "why"), [([WHY], None), ([ALL_IN, WHY], "the caller's")])
def test_an_out_of_a_variable_that_the_child_never_had_is_null(settings, why):
    assert calling(call(*settings), reason="the caller's").do("a").variables["why"] == why


def test_source_expressions():
    ins = '<camunda:in sourceExpression="${x+5}" target="y"/>'
    outs = '<camunda:out sourceExpression="${y+5}" target="z"/>'
    assert calling(call(ins, outs), x=1).do("a").variables == {"x": 1, "z": 11}


def test_local_mappings_pass_through_the_calls_own_variables():
    local = '<camunda:in variables="all" local="true"/><camunda:out variables="all" local="true"/>'
    case = calling(call(parameters({"given": "${x}"}, {"got": "${y}"}), local), x=1, secret=2)
    assert case.wait("a").inputs == {"given": 1}
    assert case.do("a", y=3, scratch=4).variables == {"x": 1, "secret": 2, "got": 3}


def test_an_input_parameter_reaches_the_child_only_by_an_in():
    case = calling(call(parameters({"a": "1", "b": "2"}), '<camunda:in source="a" target="c"/>'))
    assert case.wait("a").inputs == {"c": "1"}


@pytest.mark.parametrize(
    ("kind", "code", "throw", "interrupting"),
    [
        ("error", "E1", "endEvent", True),
        ("escalation", "late", "endEvent", True),
        ("escalation", "late", "intermediateThrowEvent", False),
    ],
)
def test_out_mappings_run_on_errors_and_escalations(kind, code, throw, interrupting):
    child = node("process", "q", users("a"), node(throw, "t", event(kind, code)), paths("a t"))
    caught = boundary("b", "call", event(kind, code), interrupting)
    case = run(call(WHY), caught, users("mend"), paths("s call e", "b mend"), beside=child)
    assert case.do("a", reason="no stock", scratch=1).variables == {"why": "no stock"}
    assert case.open == ["mend"]


def test_a_workers_error_is_mapped_out_through_each_call():
    inner = node("callActivity", "down", extended(WHY), calledElement="q")
    start = node("startEvent", "caught", event("error", "E1"))
    handler = node(
        "subProcess", "h", start, users("mend"), paths("caught mend"), triggeredByEvent=1
    )
    outer = call('<camunda:out source="why" target="cause"/>', called="m")
    case = run(outer, handler, paths("s call e"), beside=node("process", "m", inner) + CHILD)
    assert case.fail("a", "E1", reason="no stock")
    assert (case.variables, case.open) == ({"cause": "no stock"}, ["mend"])


def test_an_error_that_the_child_catches_maps_nothing():
    child = node("process", "q", users("a c"), boundary("b", "a", event("error")), paths("b c"))
    case = run(call(WHY), paths("s call e"), beside=child)
    assert case.fail("a", "E1", reason="no stock")
    assert (case.variables, case.open) == ({}, ["c"])


ZEEBE_INPUT = '<zeebe:ioMapping><zeebe:input source="=x + 1" target="x"/></zeebe:ioMapping>'


@pytest.mark.parametrize(("edition", "x"), [(2, 1), (1, 9)])
@pytest.mark.parametrize("mapping", [parameters({"x": "${x + 1}"}), ZEEBE_INPUT])
def test_a_tasks_inputs_are_local(mapping, edition, x):
    task = node("userTask", "a", extended(mapping))
    case = Case(define(task, paths("s a e"), edition=edition), x=1)
    assert case.do("a", x=9, y=2).variables == {"x": x, "y": 2}


def test_camunda_8_keeps_a_calls_inputs_from_the_caller():
    activity = call('<zeebe:calledElement processId="q"/>', ZEEBE_INPUT)
    assert calling(activity, x=1).do("a", y=2).variables == {"x": 1, "y": 2}


def test_an_input_that_fails_is_mended_in_the_case():
    case = run(node("userTask", "a", extended(parameters({"x": "${x + 1}"}))), paths("s a e"))
    case.execution.retry(case.wait("a").token, {"x": 1})
    assert case.keep(case.execution).wait("a").inputs == {"x": 2}


def test_a_maps_keys_are_expressions():
    entry = '<camunda:map><camunda:entry key="to ${who}">${n}</camunda:entry></camunda:map>'
    task = node("userTask", "a", extended(parameters({"m": entry})))
    assert run(task, paths("s a e"), who="kim", n=2).wait("a").inputs == {"m": {"to kim": 2}}


def test_a_version_from_an_earlier_release_passes_what_it_always_did():
    case = calling(call(parameters({"given": "1"})), edition=1, x=1)
    assert case.do("a", x=2).variables == {"x": 2, "given": "1"}


CHECKS = node("process", "check_fire", users("fire")) + node("process", "check_air", users("air"))


@pytest.mark.parametrize(
    "activity",
    [
        call(called="check_${kind}"),
        call('<zeebe:calledElement processId="=&quot;check_&quot; + kind"/>'),
    ],
)
def test_an_expression_picks_the_process(activity):
    definition = define(activity, paths("s call e"), beside=CHECKS + CHILD)
    assert Case(definition, kind="fire").do("fire").done == ["fire", "call"]
    case = Case(definition, kind="water")
    assert "check_air, check_fire" in case.incidents["call"].replace(" and", ",")
    assert case.retry("call", kind="air").migrate(definition).do("air").ended


def test_each_item_calls_its_own_process():
    marker = (
        '<multiInstanceLoopCharacteristics camunda:collection="xs" camunda:elementVariable="x"/>'
    )
    activity = node("callActivity", "call", marker, calledElement="${x}")
    case = run(activity, paths("s call e"), beside=CHECKS, xs=["check_air", "check_fire"])
    assert case.open == ["air", "fire"]


def test_an_expression_that_can_name_nothing_is_refused():
    assert "no process" in problems(call(called="${which}"), paths("s call e"))["call"]


def child(task, process="q", **attributes):
    return f"{process}.bpmn", document(node("process", process, users(task), **attributes))


def caller(*settings, **attributes):
    return "p.bpmn", diagram(call(*settings, **attributes), paths("s call e"))


@pytest.fixture
def three_versions():
    engine = Engine(":memory:")
    for task, tag in (("one", "1.0"), ("two", "1.0"), ("three", "2.0")):
        engine.deploy(child(task, camunda__versionTag=tag), activate=True)
    return engine


def bound(kind, **attributes):
    named = {f"camunda__calledElement{name}": value for name, value in attributes.items()}
    return caller(camunda__calledElementBinding=kind, **named)


@pytest.mark.parametrize(
    ("file", "task"),
    [
        (bound("latest"), "three"),
        (bound("version", Version="1"), "one"),
        (bound("versionTag", VersionTag="1.0"), "two"),
        (
            caller(
                '<zeebe:calledElement processId="q" bindingType="versionTag" versionTag="1.0"/>'
            ),
            "two",
        ),
        (caller(called="${which}"), "three"),
    ],
)
def test_a_binding_picks_the_version(three_versions, file, task):
    three_versions.deploy(file)
    three_versions.versions._definitions.clear()  # as another node reads it
    assert three_versions.start("p", {"which": "q"}).tasks[0].element == task


@pytest.mark.parametrize(
    "files",
    [
        [bound("version", Version="4")],
        [bound("version", Version="${n}")],
        [bound("versionTag", VersionTag="3.0")],
        [bound("deployment")],
        [bound("version", Version="1"), child("four")],
    ],
)
def test_a_binding_that_cannot_be_met_is_refused(three_versions, files):
    with pytest.raises(InvalidModel) as refusal:
        three_versions.deploy(*files)
    assert [problem.cause for problem in refusal.value.problems] == ["missing"]


def test_called_processes_keep_their_own_tables_of_one_id():
    engine = Engine(":memory:")
    for process, fee in (("north", 1), ("south", 2)):
        table = f"""<definitions xmlns="https://www.omg.org/spec/DMN/20191111/MODEL/">
            <decision id="fees"><decisionTable><output name="fee"/><rule><outputEntry>
            <text>{fee}</text></outputEntry></rule></decisionTable></decision></definitions>"""
        rule = node("businessRuleTask", "r", camunda__decisionRef="fees")
        engine.deploy(
            ("d.bpmn", document(node("process", process, rule))), ("d.dmn", table.encode())
        )
    engine.deploy(caller(ALL_OUT, called="${office}"))
    fees = [engine.start("p", {"office": each}).variables["fee"] for each in ("north", "south")]
    assert fees == [1, 2]


@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.parametrize(("before", "after"), [(0, 1), (1, 0)])
def test_a_case_inside_a_call_moves_to_a_version_with_other_listeners(before, after, repeated):
    def version(listeners):
        maps = '<camunda:in source="x" target="y"/><camunda:out source="y" target="z"/>'
        ends = '<camunda:executionListener event="end" delegateExpression="${audit}"/>' * listeners
        once = "<multiInstanceLoopCharacteristics><loopCardinality>1</loopCardinality>"
        once = f"{once}</multiInstanceLoopCharacteristics>" * repeated
        call = node("callActivity", "call", extended(maps, ends), once, calledElement="q")
        late = boundary("late", "call", timer("P1D"))
        return define(call, late, paths("s call e"), beside=node("process", "q", users("a")))

    case = Case(version(before), x=1).migrate(version(after))
    assert (case.open, case.wait("a").inputs["y"]) == (["a", "late"], 1)
    assert case.do("a", y=2).do("call" * after).variables == {"x": 1, "z": 2}
    assert case.ended


def test_a_case_of_the_first_edition_moves_on_from_inside_a_call_with_parameters():
    given = '<camunda:inputParameter name="kind">big</camunda:inputParameter>'
    given += '<camunda:outputParameter name="was">${kind}</camunda:outputParameter>'
    maps = f'<camunda:inputOutput>{given}</camunda:inputOutput><camunda:out source="y" target="z"/>'
    parts = node("callActivity", "call", extended(maps), calledElement="q"), paths("s call e")
    old, new = (define(*parts, beside=node("process", "q", users("a")), edition=n) for n in (1, 2))
    assert Case(old).migrate(new).do("a", y=2).variables == {"z": 2, "was": "big"}


def test_a_case_of_the_first_edition_does_not_lose_its_calls_variables_by_a_move():
    def version(edition, *settings):
        parts = call(*settings, camunda__async="true"), paths("s call e")
        return define(*parts, beside=CHILD, edition=edition)

    with pytest.raises(Conflict, match="passes all variables"):
        Case(version(1)).migrate(version(2))
    assert Case(version(1)).migrate(version(2, ALL_IN, ALL_OUT)).do("a", y=2).variables == {"y": 2}
