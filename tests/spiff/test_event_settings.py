"""Names, scopes and ends of events, as Flowable's and Camunda's manuals describe them."""

from datetime import timedelta

import pytest

from engine_ext.core.model import Trigger
from engine_ext.spiff import parse
from tests.spiff.support import (
    START,
    Case,
    boundary,
    define,
    document,
    event,
    node,
    paths,
    problems,
    run,
    timer,
    users,
)
from tests.spiff.test_compensation import CAMUNDA_7, CAMUNDA_8, items
from tests.spiff.test_events import ALARM, PAID, catch, throw


@pytest.mark.parametrize(("engine", "day"), [(CAMUNDA_7, 7), (CAMUNDA_8, 1)])
@pytest.mark.parametrize("source", ["0 0 9 ? * 2", "${cycle}"])
def test_a_weekdays_number_is_read_as_the_files_engine_reads_it(engine, day, source):
    cycle = boundary("t", "a", timer(source, "Cycle"), interrupting=False)
    case = run(users("a"), cycle, engine, paths("s a"), cycle="0 0 9 ? * 2")
    first = START.replace(day=day, hour=9)
    assert case.wait("t").due == first
    assert case.advance(days=day).wait("t").due == first + timedelta(days=7)


def reminders(cycle, end=None):
    until = f' flowable:endDate="{end}"' if end else ""
    written = f"<timerEventDefinition><timeCycle{until}>{cycle}</timeCycle></timerEventDefinition>"
    return users("a z"), boundary("t", "a", written, interrupting=False), paths("s a", "t z")


def rounds(case):
    for _ in range(5):
        case.advance(days=1)
    return case.open.count("z")


@pytest.mark.parametrize(
    ("cycle", "end"),
    [
        ("R/P1D", "2030-01-03T12:00:00+00:00"),
        ("R9/P1D/2031-01-01", "${end}"),
        ("R9/P1D/${end}", None),
        ("0 0 0 * * ?", "${end}"),
    ],
)
def test_a_cycle_stops_at_its_end_date(cycle, end):
    assert rounds(run(*reminders(cycle, end), end=START + timedelta(hours=60))) == 2


def test_a_wrong_end_date_is_refused_and_the_first_edition_ignores_any():
    assert "not a date" in problems(*reminders("R/P1D", "soon"))["t"]
    assert rounds(Case(define(*reminders("R/P1D", "soon"), stored=True, edition=1))) == 5


@pytest.mark.parametrize("kind", ["message", "signal"])
@pytest.mark.parametrize("name", ['="order-" + id', "order-${id}", "order-#{id}"])
def test_a_name_is_worked_out_when_the_wait_opens_or_the_event_is_thrown(kind, name):
    named = event(kind, "named")
    parts = catch("c", named), throw("t", named), users("a z"), paths("s c z", "s a t a")
    case = run(*parts, beside=node(kind, "named", name=name), id="7")
    assert case.do("a", id="8").wait("c").subject == "order-7"
    assert case.thrown == [(kind, "order-8", {})]
    assert case.migrate(case.execution.definition).do("a", id="7").open == ["a", "z"]


def test_flowables_name_expression_and_one_that_gives_no_name():
    named = node("messageEventDefinition", "m", flowable__messageExpression="${name}")
    case = run(catch("c", named), paths("s c"), name=["x"])
    assert "must be text" in case.incidents["c"]
    assert case.retry("c", name="paid").wait("c").subject == "paid"


def test_a_start_events_name_is_worked_out_at_deployment():
    start = node("startEvent", "m", event("message", "named"))
    definition = define(start, beside=node("message", "named", name='="new" + "s"'))
    assert definition.triggers == [Trigger("m", "message", "news")]
    assert "cannot read" in problems(start, beside=node("message", "named", name="=x"))["m"]


@pytest.mark.parametrize("kind", ["error", "escalation"])
@pytest.mark.parametrize(("thrown", "expected"), [("X", "a"), ("Y", "b"), ("worked_out", "b")])
def test_an_undeclared_reference_is_the_code_and_a_thrown_code_may_be_worked_out(
    kind, thrown, expected
):
    inner = node("subProcess", "sub", node("endEvent", "fail", event(kind, thrown)))
    catches = [boundary(code, "sub", event(kind, code)) for code in "XY"]
    declared = node(kind, "worked_out", **{f"{kind}Code": "=code"})
    case = run(
        inner, *catches, users("a b"), paths("s sub", "X a", "Y b"), beside=declared, code="Y"
    )
    assert case.open == [expected]


@pytest.mark.parametrize("kind", ["message", "signal"])
def test_an_undeclared_reference_is_the_name(kind):
    assert (
        run(catch("c", event(kind, "news"), name="News"), paths("s c")).wait("c").subject == "news"
    )


def test_an_errors_code_and_message_reach_their_variables():
    settings = {"flowable__errorVariableName": "code", "camunda__errorMessageVariable": "why"}
    declared = node("error", "late", errorCode="L", camunda__errorMessage="${n} days late")
    inner = node("subProcess", "sub", node("endEvent", "fail", event("error", "late")))
    caught = boundary("b", "sub", node("errorEventDefinition", "d", **settings))
    case = run(inner, caught, paths("s sub"), beside=declared, n=3)
    assert case.variables == {"n": 3, "code": "L", "why": "3 days late"}


@pytest.mark.parametrize(
    ("scope", "left", "sent"), [("global", [], 1), ("processInstance", ["called"], 0)]
)
def test_a_signal_may_stay_in_its_process_instance(scope, left, sent):
    signal = event("signal", "stop")
    child = node("process", "child", catch("called", signal))
    parts = node("callActivity", "call", calledElement="child"), catch("c", signal), users("a")
    declared = node("signal", "stop", name="stop", flowable__scope=scope)
    case = run(*parts, throw("t", signal), paths("s call", "s c", "s a t"), beside=child + declared)
    assert (case.do("a").open, len(case.thrown)) == (left, sent)


@pytest.mark.parametrize(
    ("settings", "edition", "expected"),
    [
        ({}, 2, ["a", "other"]),
        ({"flowable__terminateMultiInstance": "true"}, 2, ["other", "z"]),
        ({"flowable__terminateAll": "true"}, 2, []),
        ({"flowable__terminateAll": "true"}, 1, ["a", "other"]),
    ],
)
def test_a_terminate_event_ends_its_item_all_items_or_the_case(settings, edition, expected):
    end = node("endEvent", "stop", node("terminateEventDefinition", "how", **settings))
    inner = node("subProcess", "sub", items("xs"), users("a"), end, paths("a stop"))
    definition = define(inner, users("other z"), paths("s sub z", "s other"), edition=edition)
    assert Case(definition, xs=[1, 2]).do("a").open == expected


def test_an_instantiating_receive_task_takes_the_message_that_starts_its_case():
    receive = node("receiveTask", "r", messageRef="paid", instantiate="true")
    definition = define(receive, users("a"), paths("s r a"))
    assert (definition.triggers, definition.catchers()) == ([Trigger("r", "message", "paid")], {})
    assert (Case(definition, "r").open, Case(definition).open) == (["a"], ["r"])
    assert "first step" in problems(receive, users("a"), paths("s a r"))["r"]


def test_each_event_of_an_instantiating_gateway_starts_a_case():
    gateway = node("eventBasedGateway", "g", instantiate="true")
    body = gateway, catch("m", PAID), catch("x", ALARM), users("a b"), paths("g m a", "g x b")
    definition = parse({"p.bpmn": document(node("process", "p", *body))})
    assert [Case(definition, each.element).open for each in definition.triggers] == [["a"], ["b"]]


@pytest.mark.parametrize("removed", [False, True])
def test_a_kept_message_whose_name_is_worked_out_goes_with_its_process(engine, removed):
    def deploy(process, name):
        waits = node("receiveTask", "r", messageRef="m")
        engine.deploy(
            (process, document(node("message", "m", name=name), node("process", process, waits)))
        )

    deploy("p", "order-${id}")
    deploy("q", "paid")
    for name in ("order-7", "paid"):
        engine.messages.submit(name, {"who": "Kim"}, key="K")
    engine.clock.advance(timedelta(days=10))
    engine.run_due()
    if removed:
        engine.erasure.remove_process("p")
    else:
        engine.erasure.erase_expired("p", "P7D")
    assert [message.name for message in engine.messages.list()] == ["paid"]
