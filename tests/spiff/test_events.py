from datetime import date, timedelta

import pytest

from engine_ext.core.errors import InvalidInput
from engine_ext.core.model import Trigger
from engine_ext.spiff import workflow
from tests.spiff.support import (
    START,
    Case,
    boundary,
    define,
    each,
    event,
    extended,
    node,
    paths,
    run,
    script,
    timer,
    users,
)

PAID, ALARM = event("message", "paid"), event("signal", "alarm")


def catch(ident, definition, **attributes):
    return node("intermediateCatchEvent", ident, definition, **attributes)


def throw(ident, definition):
    return node("intermediateThrowEvent", ident, definition)


def handler(name, definition, *inner, interrupting=True):
    """An event subprocess with the start event `on_<name>` and the task `<name>`."""
    start = node("startEvent", f"on_{name}", definition, isInterrupting=str(interrupting).lower())
    body = start, users(name), paths(f"on_{name} {name}")
    return node("subProcess", f"in_{name}", *inner, *body, triggeredByEvent="true")


@pytest.mark.parametrize(
    ("source", "given"),
    [
        ("P14D", None),
        ('"P14D"', None),
        ("2030-01-15T00:00:00Z", None),
        ("timedelta(days=x)", 14),
        ("${x}", "P2W"),
        ("P${x}D", 14),
        ("=x", timedelta(days=14)),
        ('=duration("P14D")', None),
        ("x", START + timedelta(days=14)),
        ("x", date(2030, 1, 15)),
    ],
)
def test_a_timer_fires_exactly_when_due(source, given):
    case = run(catch("t", timer(source)), paths("s t e"), x=given)
    assert case.wait("t").due == START + timedelta(days=14)
    assert not case.advance(days=14, microseconds=-1).ended
    assert case.advance(microseconds=1).ended


@pytest.mark.parametrize("given", [3, "soon", None])
def test_a_timer_without_a_time_is_an_incident_beside_its_task(given):
    case = run(users("a"), boundary("t", "a", timer("=x")), paths("s a e", "t e"), x=given)
    assert (case.open, list(case.incidents)) == (["a", "t"], ["t"])
    assert case.retry("t", x="P1D").advance(days=1).ended


def racing():
    return run(
        node("eventBasedGateway", "g"),
        catch("ten", timer("P10D")),
        catch("one", timer("P1D")),
        node("receiveTask", "m", messageRef="paid"),
        users("a b c"),
        paths("s g ten a", "g one b", "g m c"),
    )


def test_the_earliest_event_wins_at_a_gateway():
    assert racing().open == ["m", "one", "ten"]
    assert racing().advance(days=30).open == ["b"]
    case = racing().do("m", amount=5)
    assert (case.advance(days=30).open, case.variables) == (["c"], {"amount": 5})


def test_reminders_fire_in_order_until_the_deadline_interrupts():
    case = run(
        users("a"),
        script("remind", "n += 1"),
        boundary("limit", "a", timer("P3DT12H")),
        boundary("daily", "a", timer("R/P1D", "Cycle"), interrupting=False),
        paths("s a e", "daily remind", "limit e"),
        n=0,
    )
    assert case.advance(hours=30).wait("daily").due == START + timedelta(days=2)
    assert case.advance(days=1).advance(days=1).advance(hours=12).done == [
        "daily",
        "remind",
    ] * 3 + ["limit"]
    assert case.events[0][4] == "daily"
    assert case.ended


def test_a_cycle_stops_after_its_repetitions():
    cycle = boundary("t", "a", timer("R2/PT1H", "Cycle"), interrupting=False)
    case = run(users("a b"), cycle, paths("s a", "t b"))
    assert case.advance(hours=1).advance(hours=1).advance(days=1).open == ["a", "b", "b"]


def test_a_loop_of_timers_without_delay_ends_in_an_incident(monkeypatch):
    monkeypatch.setattr(workflow, "MAX_STEPS", 500)
    case = run(catch("t", timer("PT0S")), paths("s t t")).advance(seconds=0)
    assert "endless loop" in case.incidents["t"]


def test_a_boundary_message_comes_any_number_of_times_until_the_task_ends():
    case = run(users("a b"), boundary("m", "a", PAID, False), paths("s a e", "m b"))
    assert case.wait("m").subject == "paid"
    assert case.do("m m").open == ["a", "b", "b", "m"]
    assert case.do("a b b").ended


def test_links_carry_the_flow_on():
    link = '<linkEventDefinition name="page 2"/>'
    case = run(throw("out", link), catch("in", link), users("a"), paths("s out", "in a e"))
    assert case.do("a").ended
    assert case.done == ["a"]


def test_a_signal_reaches_all_catchers_and_other_cases():
    case = run(
        users("a b c"),
        catch("one", ALARM),
        catch("two", ALARM),
        throw("shout", ALARM),
        paths("s a shout", "s one b", "s two c"),
    )
    assert case.do("a").open == ["b", "c"]
    assert case.done == ["a", "shout", "one", "two"]
    assert case.thrown == [("signal", "alarm", {})]


def test_a_message_has_one_receiver():
    sends = node("sendTask", "x", messageRef="paid") + node("endEvent", "y", PAID)
    case = run(users("a b"), sends, catch("m", PAID), paths("s a x b y", "s m"))
    assert (case.do("a").open, case.thrown) == (["b"], [])
    assert case.do("b").thrown == [("message", "paid", {})]


def test_terminate_ends_only_its_own_scope():
    stop = node("endEvent", "stop", event("terminate"))
    inner = node("subProcess", "sub", users("a b"), stop, paths("a stop"))
    halt = node("endEvent", "halt", event("terminate"))
    case = run(inner, users("c d"), halt, paths("s sub c halt", "s d"))
    assert case.do("a").open == ["c", "d"]
    assert case.do("c").ended


@pytest.mark.parametrize(("code", "path"), [("E1", "exact"), ("E2", "inside"), ("E3", "any")])
def test_an_error_goes_to_the_nearest_and_closest_catcher(code, path):
    case = run(
        node(
            "subProcess", "sub", node("serviceTask", "a"), handler("inside", event("error", "E2"))
        ),
        boundary("b1", "sub", '<errorEventDefinition camunda:errorCodeVariable="code"/>'),
        boundary("b2", "sub", event("error", "E1")),
        users("any exact"),
        paths("s sub", "b1 any", "b2 exact"),
    )
    assert case.fail("a", code, why="x")
    assert case.open == [path]
    assert case.variables == {"why": "x"} | ({"code": "E3"} if path == "any" else {})


def test_an_uncaught_error_changes_nothing_or_is_an_incident():
    case = run(
        node("serviceTask", "a"), node("endEvent", "x", event("error", "E1")), paths("s a x")
    )
    before = case.state
    assert not case.fail("a", "E1", why="x")
    assert (case.state, case.variables) == (before, {})
    assert case.do("a").incidents == {"x": "Nothing catches the error 'E1'."}


def test_an_error_leaves_a_called_process():
    callee = node(
        "process", "q", users("a b"), node("endEvent", "x", event("error", "E1")), paths("a x")
    )
    call = node("callActivity", "call", calledElement="q")
    parts = (
        call,
        boundary("err", "call", event("error", "E1")),
        users("c"),
        paths("s call e", "err c"),
    )
    assert run(*parts, beside=callee).do("a").open == ["c"]


@pytest.mark.parametrize(("interrupting", "expected"), [(True, ["c"]), (False, ["b", "c"])])
def test_an_escalation_may_interrupt(interrupting, expected):
    late = event("escalation", "late")
    inner = node("subProcess", "sub", users("a b"), throw("up", late), paths("a up b"))
    parts = inner, boundary("on", "sub", late, interrupting), users("c"), paths("s sub e", "on c")
    assert run(*parts).do("a").open == expected


def test_an_escalation_that_nothing_catches_goes_on():
    assert run(throw("up", event("escalation", "late")), paths("s up e")).ended


def test_an_event_subprocess_leaves_other_cases_alone():
    definition = define(users("a"), handler("h", PAID), handler("k", ALARM), paths("s a e"))
    before = {name: list(spec._outputs) for name, spec in definition.specs.items()}
    first = Case(definition).do("on_h")
    assert first.open == ["h"]
    assert first.do("h").ended
    assert Case(definition).open == ["a", "on_h", "on_k"]
    assert Case(definition).do("a").ended
    assert before == {name: spec._outputs for name, spec in definition.specs.items()}


def test_a_case_outlives_its_non_interrupting_handlers():
    case = run(
        users("a"), handler("h", timer("R2/P1D", "Cycle"), interrupting=False), paths("s a e")
    )
    assert case.advance(days=1).advance(days=4).do("a").open == ["h", "h"]
    assert case.do("h h").ended


def test_an_event_subprocess_waits_for_its_failed_input():
    mapping = '<zeebe:ioMapping><zeebe:input source="=1 + x" target="y"/></zeebe:ioMapping>'
    failing = "<spiffworkflow:preScript>z = 1 / x</spiffworkflow:preScript>"
    case = run(users("a"), handler("h", PAID, extended(mapping, failing)), paths("s a"), x=0)
    assert case.do("on_h").open == ["in_h"]
    assert case.retry("in_h", x=1).wait("h").inputs == {"y": 2}
    assert case.do("h").ended


def test_start_events_are_alternatives():
    definition = define(
        node("startEvent", "m", PAID),
        node("startEvent", "t", timer("R/P1D", "Cycle")),
        each("task", "a b c"),
        paths("s a", "m b", "t c"),
    )
    assert definition.triggers == [Trigger("m", "message", "paid"), Trigger("t", "timer", "R/P1D")]
    assert [Case(definition, start).open for start in (None, "m", "t")] == [["a"], ["b"], ["c"]]
    with pytest.raises(InvalidInput, match="no start event 'a'"):
        Case(definition, "a")
