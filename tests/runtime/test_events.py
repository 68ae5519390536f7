"""Compensation, conditions, cron and worked-out names, beside the engine's other features."""

from datetime import timedelta

import pytest

from engine_ext import Engine
from engine_ext.core.clock import ManualClock
from tests.spiff.support import START, boundary, diagram, event, extended, node, paths, timer, users
from tests.spiff.test_compensation import TRIP, items, undo, undone_by
from tests.spiff.test_conditions import when
from tests.spiff.test_events import catch


@pytest.fixture
def office():
    with Engine(":memory:", clock=ManualClock(START)) as engine:
        yield engine


def deploy(engine, *parts, beside="", **options):
    return engine.deploy(("p.bpmn", diagram(*parts, beside=beside)), **options)


def places(engine, case):
    return sorted(wait.element for wait in engine.instance(case.id).waits)


def do(engine, case, elements):
    for element in elements.split():
        engine.complete(next(t.id for t in engine.instance(case.id).tasks if t.element == element))


GUARDED = users("a z"), boundary("c", "a", when("amount > 10")), paths("s a e", "c z e")


def test_an_owners_edit_fires_a_condition_and_a_suspended_case_waits_with_it(engine):
    deploy(engine, *GUARDED)
    deploy(engine, *GUARDED, users("new"), label="B")
    running, held = engine.start("p"), engine.start("p")
    edited = engine.cases.set_variables(running.id, {"amount": 11}, by="kim")
    assert [task.element for task in edited.tasks] == ["z"]
    engine.cases.suspend(held.id)
    engine.cases.set_variables(held.id, {"amount": 11})
    engine.migrate("p", "B")
    assert places(engine, held) == ["a", "c"]
    assert [task.element for task in engine.cases.resume(held.id).tasks] == ["z"]


def test_an_adaptations_write_fires_a_condition_in_the_same_step(office):
    deploy(office, *GUARDED)
    case = office.start("p")
    with office.cases._store.step(case.id) as step:  # as an approved alarm does
        step.write({"amount": 11})
    assert places(office, case) == ["z"]


def test_a_repair_shows_the_condition_that_it_would_fire(office):
    deploy(office, users("first"), *GUARDED[:2], paths("s first a e", "c z e"))
    case = office.start("p", {"amount": 11})
    report = office.repairs.send_to(case.id, "a", dry_run=True)
    assert [position.element for position in report.opened] == ["z"]
    assert places(office, case) == ["first"]


def test_conditional_start_events_start_a_case_each(engine):
    starts = node("startEvent", "low", when("x < 5")), node("startEvent", "odd", when("x % 2"))
    deploy(engine, *starts, users("a b"), paths("low a", "odd b"))
    for variables, expected in [({"x": 3}, ["a", "b"]), ({"x": 7}, ["b"]), ({"y": 1}, [])]:
        cases = map(engine.instance, engine.messages.evaluate_conditions(variables))
        assert [case.tasks[0].element for case in cases] == expected


def test_cron_starts_cases_in_the_calendars_zone_and_once_after_downtime(office):
    deploy(office, node("startEvent", "t", timer("0 0 9 ? * MON-FRI", "Cycle")), paths("t e"))
    office.calendars.set("p", zone="Europe/Oslo")
    counts = []
    for hours in (7, 1, 1, 7 * 24, 22, 1):
        office.clock.advance(timedelta(hours=hours))
        office.run_due()
        counts.append(len(office.cases.search()))
    assert counts == [0, 1, 1, 2, 2, 3]
    assert {"skipped": 4} in [event.data for event in office.history(2)]


def test_a_message_with_a_worked_out_name_may_come_early_and_is_erased_with_its_case(engine):
    key = extended('<zeebe:subscription correlationKey="=invoice"/>')
    declared = node("message", "named", key, name='="paid-" + invoice')
    deploy(
        engine, users("a"), catch("c", event("message", "named")), paths("s a c e"), beside=declared
    )
    case = engine.start("p", {"invoice": "7"})
    assert engine.messages.submit("paid-7", key="7").status == "kept"
    do(engine, case, "a")
    assert engine.instance(case.id).status == "completed"
    assert engine.messages.submit("paid-7", {"again": True}, key="7").status == "kept"
    assert not engine.incidents.list()
    engine.erasure.erase(case.id)
    assert not engine.messages.list()


def test_a_worked_out_name_hides_no_misspelt_message_for_another_case(engine):
    declared = node("message", "named", name="paid-${invoice}")
    parts = users("a"), catch("c", event("message", "named")), paths("s a c e")
    deploy(engine, *parts, beside=declared)
    engine.start("p", {"invoice": "7"}, key="own")
    engine.messages.send("paid-7", key="own")
    assert not engine.incidents.list()
    engine.messages.send("payed", key="other")
    assert ["no diagram knows" in each.message for each in engine.incidents.list()] == [True]


def test_no_broadcast_reaches_a_signal_that_is_kept_for_its_case(engine):
    declared = node("signal", "own", name="own", flowable__scope="processInstance")
    deploy(engine, catch("c", event("signal", "own")), paths("s c e"), beside=declared)
    case = engine.start("p")
    assert engine.messages.signal("own") == []
    assert engine.messages.signal("own", case_id=case.id) == [case.id]
    assert engine.instance(case.id).status == "completed"


def test_each_message_starts_a_case_at_an_instantiating_receive_task(office):
    receive = node("receiveTask", "r", messageRef="paid", instantiate="true")
    deploy(office, receive, users("a"), paths("s r a"))
    cases = [office.messages.send("paid", {"n": n}, key="k") for n in (1, 2)]
    assert [(case.variables, places(office, case)) for case in cases] == [
        ({"n": 1}, ["a"]),
        ({"n": 2}, ["a"]),
    ]


def test_a_handler_is_a_task_like_any_other_and_its_record_is_erased(office):
    deploy(
        office, node("userTask", "a", items("guests")), undone_by("a"), undo(), paths("s a undo e")
    )
    case = office.start("p", {"guests": ["Ada Secret", "Kim Secret"]})
    do(office, case, "a a")
    assert [task.inputs["item"] for task in office.instance(case.id).tasks] == ["Kim Secret"]
    office.cases.cancel(case.id)
    office.erasure.erase(case.id)
    assert not office.db.rows("SELECT state FROM cases")


def test_a_dry_run_of_a_repair_undoes_nothing(office):
    deploy(office, *TRIP)
    case = office.start("p")
    do(office, case, "a")
    report = office.repairs.send_to(case.id, "undo", dry_run=True)
    assert [each.element for each in report.withdrawn + report.opened] == ["b", "una"]
    do(office, case, "b")
    assert places(office, case) == ["unb"]
