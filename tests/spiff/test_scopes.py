"""Subprocesses, calls and loops, and where their variables live."""

from datetime import date
from decimal import Decimal

import pytest

from engine_ext.spiff import parse
from tests.spiff.support import (
    Case,
    boundary,
    define,
    diagram,
    document,
    extended,
    node,
    paths,
    run,
    script,
    timer,
    users,
)

CALLEE = node("process", "q", node("startEvent", "s"), users("a"), paths("s a"))


def calling(*settings, **variables):
    call = node("callActivity", "call", extended(*settings), calledElement="q")
    return run(call, users("b"), paths("s call e", "s b"), beside=CALLEE, **variables)


def items(inner="", **attributes):
    return node("multiInstanceLoopCharacteristics", "mi", inner, **attributes)


def collecting(**attributes):
    settings = node(
        "zeebe:loopCharacteristics",
        "z",
        inputCollection="=xs",
        inputElement="x",
        outputCollection="ys",
        outputElement="=y",
    )
    return items(extended(settings), **attributes)


def test_a_call_returns_only_what_it_wrote():
    case = calling(x=0, y=0).do("b", y=2).do("a", x=1)
    assert (case.ended, case.variables) == (True, {"x": 1, "y": 2})


def test_camunda_7_passes_what_is_mapped():
    case = calling(
        '<camunda:in source="x" target="given"/>',
        '<camunda:in sourceExpression="${x + 1}" target="more"/>',
        '<camunda:out source="answer" target="y"/>',
        x=1,
    )
    assert case.wait("a").inputs == {"given": 1, "more": 2}
    assert case.do("a", answer=3, x=9).variables == {"x": 1, "y": 3}


def test_a_sealed_call_cannot_read_its_caller_and_is_mended_inside():
    callee = node("process", "q", script("n", "y = x"))
    settings = '<zeebe:calledElement processId="q" propagateAllParentVariables="false"/>'
    call = node("callActivity", "call", extended(settings))
    case = run(call, paths("s call e"), beside=callee, x=1)
    assert "'x' is not set" in case.incidents["n"]
    case.execution.retry(case.wait("n").token, {"x": 2})
    assert case.keep(case.execution).variables["y"] == 2


def test_ids_of_a_called_process_give_way_to_the_callers():
    call = node("callActivity", "call", calledElement="q")
    case = run(call, users("a"), paths("s call a"), beside=CALLEE)
    assert case.open == ["q:a"]
    assert case.execution.definition.elements["q:a"].parent == "q"
    assert case.do("q:a").open == ["a"]


def test_a_called_process_comes_from_the_library_once_and_for_all():
    middle = document(node("process", "m", node("callActivity", "down", calledElement="q")))
    library = {"m": {"p.bpmn": middle}, "q": {"p.bpmn": document(CALLEE)}}
    files = {"p.bpmn": diagram(node("callActivity", "call", calledElement="m"), paths("s call"))}
    definition = parse(files, library=library.get)
    again = parse(dict(reversed(definition.files.items())), process="p")
    assert (again.elements, again.diagram) == (definition.elements, "p.bpmn")
    assert Case(again).do("a").ended


def test_endless_recursion_is_an_incident():
    case = run(node("callActivity", "call", calledElement="p"), paths("s call e"))
    assert "nested more than 100 deep" in case.incidents["call"]


def test_items_collect_their_results_in_order():
    xs = [date(2030, 1, 1), Decimal("1.10"), {"typename": b"\0", "$": 1}]
    case = run(node("userTask", "a", collecting()), paths("s a e"), xs=xs)
    assert [wait.inputs for wait in case.execution.waits()] == [
        {"x": x, "loopCounter": index + 1} for index, x in enumerate(xs)
    ]
    for index in (2, 0, 0):
        case.do("a", index=index, y=case.wait("a", index).inputs["x"], scratch=1)
    assert case.variables == {"xs": xs, "ys": xs, "scratch": 1}


@pytest.mark.parametrize("sequential", ["true", "false"])
@pytest.mark.parametrize("count", [0, 1000])
def test_items_add_to_a_variable_of_the_case(sequential, count):
    task = script("a", "y = x * 2\ntotal += x", collecting(isSequential=sequential))
    case = run(task, paths("s a e"), xs=list(range(count)), total=0)
    assert case.variables["ys"] == list(range(0, 2 * count, 2))
    assert case.variables["total"] == count * (count - 1) // 2
    assert case.ended


def test_the_results_of_a_dict_keep_its_keys():
    case = run(script("a", "y = -x", collecting()), paths("s a e"), xs={"p": 1, "q": 2})
    assert case.variables["ys"] == {"p": -1, "q": -2}


@pytest.mark.parametrize(("sequential", "at_once"), [("true", 1), ("false", 5)])
def test_a_completion_condition_cancels_the_other_items(sequential, at_once):
    marker = "<loopCardinality>5</loopCardinality><completionCondition>"
    marker += "${nrOfCompletedInstances == 2}</completionCondition>"
    case = run(node("userTask", "a", items(marker, isSequential=sequential)), paths("s a e"))
    assert case.open == ["a"] * at_once
    assert case.do("a a").ended


def test_a_boundary_event_interrupts_all_items():
    parts = node("userTask", "a", collecting()), boundary("t", "a", timer("P1D")), users("b")
    case = run(*parts, paths("s a e", "t b"), xs=[1, 2])
    assert case.open == ["a", "a", "t"]
    assert case.advance(days=1).open == ["b"]


@pytest.mark.parametrize(
    ("variables", "cause"),
    [({}, "'xs' is not set"), ({"xs": "ab"}, "must be a list"), ({"xs": [0] * 10_001}, "10,000")],
)
def test_unfit_items_are_an_incident(variables, cause):
    case = run(node("userTask", "a", collecting()), paths("s a e"), **variables)
    assert cause in case.incidents["a"]
    assert case.retry("a", xs=[1]).do("a").ended


@pytest.mark.parametrize(
    ("attributes", "start", "end"),
    [({}, 0, 3), ({}, 7, 8), ({"testBefore": "true"}, 7, 7), ({"loopMaximum": 2}, 0, 2)],
)
def test_a_standard_loop(attributes, start, end):
    marker = node(
        "standardLoopCharacteristics", "l", "<loopCondition>3 > n</loopCondition>", **attributes
    )
    case = Case(define(script("a", "n += 1", marker), paths("s a e")), n=start)
    assert (case.ended, case.variables) == (True, {"n": end})
