"""Expected values are those of BPMN 2.0 (10.4), and of Camunda 7's and 8's manuals."""

from xml.sax.saxutils import escape

import pytest

from engine_ext.core.errors import Conflict
from engine_ext.spiff.specs.conditions import Watch
from tests.spiff.support import (
    Case,
    boundary,
    define,
    extended,
    node,
    paths,
    problems,
    run,
    script,
    timer,
    users,
)
from tests.spiff.test_compensation import CAMUNDA_7, CAMUNDA_8, items
from tests.spiff.test_events import catch, handler


def when(condition, *inner, **settings):
    written = f"<condition>{escape(condition)}</condition>"
    return node("conditionalEventDefinition", "when", *inner, written, **settings)


def edit(case, **variables):
    case.execution.edit(variables)
    return case.keep(case.execution)


@pytest.mark.parametrize("condition", ["x > 1", "${x > 1}", "=x > 1"])
def test_a_token_waits_until_the_condition_holds_and_a_missing_variable_is_no_fault(condition):
    parts = catch("c", when(condition)), users("a z"), paths("s c z", "s a")
    assert run(*parts, x=2).open == ["a", "z"]
    case = run(*parts)
    assert (case.wait("c").kind, case.wait("c").subject) == ("condition", condition)
    assert edit(case, x=1).open == ["a", "c"]
    assert case.do("a", x=2).open == ["z"]


def test_nobody_can_answer_a_condition_and_a_broken_one_is_an_incident():
    case = run(catch("c", when("x > 1")), paths("s c e"))
    with pytest.raises(Conflict):
        case.do("c")
    assert list(edit(case, x="many").incidents) == ["c"]
    assert case.retry("c", x=2).ended


def test_a_condition_that_holds_already_comes_before_the_activity():
    guarded = script("a", "ran = True"), boundary("c", "a", when("x > 10")), users("z")
    case = run(*guarded, paths("s a e", "c z"), x=11)
    assert (case.open, case.variables) == (["z"], {"x": 11})
    case = run(script("a", "ran = True"), handler("h", when("x > 10")), paths("s a e"), x=11)
    assert (case.open, case.variables) == (["h"], {"x": 11})


def test_a_task_is_not_interrupted_by_its_own_result_but_the_next_one_never_begins():
    parts = users("a z"), script("b", "ran = True"), boundary("c", "a", when("stop"))
    case = run(*parts, handler("h", when("stop")), paths("s a b e", "c z")).do("a", stop=True)
    assert (case.open, case.done, case.variables) == (["h"], ["a", "on_h"], {"stop": True})


def test_the_outermost_event_fires_first():
    inner = node(
        "subProcess", "sub", users("a y"), boundary("in", "a", when("x"), False), paths("in y")
    )
    case = run(inner, boundary("out", "sub", when("x")), users("z"), paths("s sub", "out z"))
    assert (edit(case, x=True).open, case.done) == (["z"], ["out"])


FILTER = extended('<zeebe:conditionalFilter variableEvents="create"/>')


@pytest.mark.parametrize(
    ("definition", "engine", "expected"),
    [
        (when("x > 1"), "", [1, 1, 1, 1, 1, 2]),
        (when("${x > 1}"), CAMUNDA_7, [1, 2, 3, 4, 4, 5]),
        (when("${x > 1}", camunda__variableName="x"), "", [1, 2, 3, 3, 3, 4]),
        (when("${x > 1}", camunda__variableName="y"), "", [0, 0, 0, 1, 1, 1]),
        (when("${x > 1}", camunda__variableEvents="update, delete"), "", [0, 1, 2, 2, 2, 3]),
        (when("=x > 1"), CAMUNDA_8, [1, 2, 2, 2, 2, 3]),
        (when("=x > 1", FILTER), "", [1, 1, 1, 1, 1, 1]),
    ],
)
def test_how_often_a_non_interrupting_event_fires_depends_on_the_engine(
    definition, engine, expected
):
    case = run(users("a z"), boundary("c", "a", definition, False), engine, paths("s a", "c z"))
    writes = [{"x": 2}, {"x": 3}, {"x": 3}, {"y": 1}, {"x": 0}, {"x": 2}]
    assert [edit(case, **each).open.count("z") for each in writes] == expected


def test_an_item_reacts_only_to_what_it_can_see():
    watch = boundary("c", "a", when("${item == 0}", camunda__variableName="item"), False)
    inner = node("subProcess", "sub", items("xs"), users("a b z"), watch, paths("c z"))
    case = run(inner, paths("s sub"), xs=[1, 2])
    assert case.do("b", item=0).open.count("z") == 1
    assert case.do("b", item=0).open.count("z") == 2


def test_a_boundary_event_reads_its_activitys_inputs():
    inputs = extended('<zeebe:ioMapping><zeebe:input source="=11" target="x"/></zeebe:ioMapping>')
    parts = node("userTask", "a", inputs), boundary("c", "a", when("=x > 10")), users("z")
    assert run(*parts, paths("s a", "c z")).open == ["z"]


def test_a_condition_races_at_an_event_based_gateway():
    events = catch("c", when("x")), catch("t", timer("P1D")), node("eventBasedGateway", "g")
    parts = *events, users("a b"), paths("s g c a", "g t b")
    assert run(*parts, x=True).open == edit(run(*parts), x=True).open == ["a"]
    assert edit(run(*parts).advance(days=1), x=True).open == ["b"]


def test_a_checkpoint_fires_a_condition_in_a_called_process():
    called = node(
        "process", "child", node("startEvent", "in"), catch("c", when("x")), paths("in c")
    )
    parts = node("callActivity", "call", calledElement="child"), users("a z")
    definition = define(*parts, paths("s a", "s call z"), beside=called)
    assert Case(definition, steer={"a": {"x": True}}).do("a").open == ["z"]


@pytest.mark.parametrize("engine", ["", CAMUNDA_7, CAMUNDA_8])
def test_what_a_called_process_writes_counts_when_it_returns(engine):
    out = '<extensionElements><camunda:out variables="all"/></extensionElements>'
    call = node("callActivity", "call", out * (engine == CAMUNDA_7), calledElement="child")
    parts = call, catch("c", when("x")), users("z")
    called = node("process", "child", users("a b"), paths("a b"))
    case = run(*parts, engine, paths("s call", "s c z"), beside=called)
    assert [case.do("a", x=True).open, case.do("b").open] == [["b", "c"], ["z"]]


@pytest.mark.parametrize("engine", ["", CAMUNDA_8])
def test_a_variable_inside_a_filter_is_watched(engine):
    parts = catch("c", when("=count(xs[item > limit]) > 0")), engine, paths("s c e")
    assert edit(run(*parts, xs=[3], limit=5), limit=2).ended


def test_a_migration_checks_new_conditions_and_fires_no_old_one_again():
    def version(condition):
        return define(users("a"), handler("h", when(condition), interrupting=False), paths("s a"))

    case = Case(define(users("a"), paths("s a")), x=5)
    assert case.migrate(version("x > 1")).open.count("h") == 1
    assert edit(case.migrate(version("x > 1")), x=6).open.count("h") == 1
    assert case.migrate(version("x > 5")).open.count("h") == 2


def test_a_condition_that_feeds_itself_is_stopped(monkeypatch):
    monkeypatch.setattr("engine_ext.spiff.workflow.MAX_STEPS", 200)
    watch = boundary("c", "a", when("${n > 0}"), False)
    case = run(users("a"), watch, script("more", "n += 1"), CAMUNDA_7, paths("s a", "c more"), n=1)
    assert "endless loop" in "".join(case.incidents.values())


def test_an_event_with_only_a_label_waits_for_a_message_and_a_wrong_filter_is_refused():
    drawn = catch("c", "<conditionalEventDefinition/>", name="Stock is low")
    assert run(drawn, paths("s c")).wait("c").subject == "Stock is low"
    wrong = catch("c", when("x", camunda__variableEvents="change"))
    assert "'change'" in problems(wrong, paths("s c"))["c"]


@pytest.mark.parametrize(
    ("write", "condition", "waiting"),
    [("n += 1", "n >= 200", 0), ("own = loopCounter", "own > 150", 150)],
)
def test_items_do_not_each_check_all_the_others(monkeypatch, write, condition, waiting):
    looks, is_waiting = [], Watch._is_waiting
    monkeypatch.setattr(Watch, "_is_waiting", lambda *args: looks.append(1) or is_waiting(*args))
    inner = script("add", write), catch("c", when(condition)), paths("add c")
    marker = node(
        "multiInstanceLoopCharacteristics", "mi", "<loopCardinality>200</loopCardinality>"
    )
    case = run(node("subProcess", "sub", marker, *inner), paths("s sub e"), n=0)
    assert (case.open, len(looks) < 5 * 200) == (["c"] * waiting, True)
