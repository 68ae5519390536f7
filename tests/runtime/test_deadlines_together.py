"""Deadlines beside messages, calls, migration and changed rules. Dates are from a wall calendar."""

from datetime import date

import pytest

from engine_ext import Engine, InvalidInput
from tests.runtime.models import ENDS, PAID, at, event, flow, model, tasks, timer
from tests.runtime.offices import task
from tests.runtime.permits import CALENDAR, RULE, dates, do, end_of, go, local, permit, properties


@pytest.fixture
def engine(clock):
    with Engine(":memory:", clock=clock) as engine:
        go(engine, "01-02")
        yield engine


def timed(*parts, **rule):
    own = properties(calendar=CALENDAR, deadline__due=RULE | rule)
    return model(own, ENDS, *parts, roots=PAID)


def state(engine, case):
    [deadline] = engine.deadlines.of(case.id)
    return deadline.status, deadline.due


def timers(engine, case):
    return [wait.due for wait in engine.instance(case.id).waits if wait.kind == "timer"]


def test_an_event_subprocess_pauses_only_while_it_runs(engine):
    inner = event("startEvent", "signal", "ask").replace(" id=", ' isInterrupting="false" id=')
    inner += tasks("supply") + flow("ask", "supply")
    asking = f'<subProcess id="asking" triggeredByEvent="true">{inner}</subProcess>'
    engine.deploy(timed(tasks("a"), asking, "start > a > end", paused_during="asking"))
    case = engine.start("p")
    go(engine, "01-07")
    assert state(engine, case) == ("running", end_of("01-16"))
    engine.messages.signal("paid")
    go(engine, "01-08")
    do(engine, case, "supply")
    engine.deadlines.define("p", "other", **RULE | {"paused_during": ["asking"]})
    assert [each.due for each in engine.deadlines.of(case.id)] == [end_of("01-17")] * 2


@pytest.mark.parametrize(("second_ends", "due"), [("01-05", "01-07"), ("01-08", "01-08")])
def test_a_pause_from_the_last_day_into_a_weekend_leaves_a_working_day(engine, second_ends, due):
    steps = tasks("a", "x", "y", "z"), "start > a > x > y > z > end"
    engine.deploy(timed(*steps, length="2 working days", paused_during="x, y"))
    case = engine.start("p")
    for day, element in (("01-04", "a"), ("01-05", "x"), (second_ends, "y")):
        go(engine, day)
        do(engine, case, element)
    assert state(engine, case) == ("running", end_of(due))


def test_a_date_that_comes_back_unchanged_is_not_the_last_word_of_the_history(engine):
    engine.deploy(model(ENDS, tasks("supply"), "start > supply > end", process="child"))
    call = """<callActivity id="call"><extensionElements>
        <zeebe:calledElement processId="child"/></extensionElements></callActivity>"""
    engine.deploy(timed(call, "start > call > end", paused_during="call"))
    engine.ppis.define("p", "in time", target="due")
    case = engine.start("p")
    engine.cases.set_variables(case.id, {"due": case.variables["due"], "more": 1})
    assert engine.history(case.id)[-1].data == {"more": 1}
    go(engine, "02-01")
    do(engine, case, "supply", due=case.variables["due"])
    [trace] = engine.log.traces("p")
    assert engine.ppis.get("p", "in time").deadline(trace) == end_of("02-15")


def test_a_task_with_its_own_copy_of_the_date_follows_it(engine):
    copying = """<extensionElements><zeebe:ioMapping><zeebe:input source="=due" target="due"/>
        </zeebe:ioMapping></extensionElements>"""
    engine.deploy(timed(task("a", copying, dueDate="${due}"), "start > a", paused_during=""))
    case = engine.start("p")
    engine.deadlines.extend(case.id, "due")
    assert engine.instance(case.id).tasks[0].due == end_of("01-23")


@pytest.mark.parametrize("sent", [{"due": "2099-01-01"}, {"received": "last week"}])
def test_an_early_message_that_the_deadline_refuses_is_held_and_stops_no_clerk(engine, sent):
    catch = event("intermediateCatchEvent", "message", "catch")
    steps = tasks("a", "supply"), catch, "start > a > catch > supply > end"
    engine.deploy(timed(*steps, since="received"))
    case = engine.start("p")
    kept = engine.messages.submit("paid", sent, case_id=case.id)
    do(engine, case, "a")
    assert engine.messages.get(kept.id).status == "held"
    assert [each.source for each in engine.incidents.list()] == ["message"]
    with pytest.raises(InvalidInput, match="deadline"):
        engine.messages.submit("paid", sent, case_id=case.id, id="again")


def test_a_start_that_is_no_date_is_an_incident_and_an_owner_can_correct_it(engine):
    engine.deploy(permit(declared=False))
    go(engine, "01-09")
    case = engine.start("p", {"received": "last week", "due": date(2030, 6, 1)})
    engine.calendars.set("p", **CALENDAR)
    engine.deadlines.define("p", "due", since="received", **RULE)
    assert not any(each.paused for each in engine.instance(case.id).tasks)
    assert at(do(engine, case, "check")) == ["advise", "decide"]
    for hour in range(11, 23):
        go(engine, "01-09", hour)
    assert ["starts at 'received'" in each.message for each in engine.incidents.list()] == [True]
    for received, due in (("2030-01-02", "01-16"), ("2030-01-03", "01-17")):
        engine.cases.set_variables(case.id, {"received": received})
        assert dates(engine, case) == ("running", *[end_of(due)] * 3)


def test_a_timer_does_not_fire_on_a_date_that_the_owner_has_changed_since(engine, clock):
    engine.deploy(permit())
    case = engine.start("p")
    engine.calendars.set("p", closed=["2030-01-10"], **CALENDAR)
    clock.advance(local("01-17") - clock.now())  # and no worker has run
    assert at(do(engine, case, "check")) == ["advise", "decide"]


@pytest.mark.parametrize("worker_runs", ["01-03 01-07 01-08 01-10 01-21", "01-21"])
def test_timers_pause_and_resume_it_as_of_when_they_were_due(engine, worker_runs):
    waits = [
        f'<intermediateCatchEvent id="{name}">{timer(f"2030-{day}T09:00")}</intermediateCatchEvent>'
        for name, day in (("first", "01-07"), ("supply", "01-10"))
    ]
    steps = tasks("a"), "start > first > supply > a > end"
    engine.deploy(timed(*waits, *steps, paused_during="supply"))
    case = engine.start("p")
    for day in worker_runs.split():
        go(engine, day)
    assert state(engine, case) == ("running", end_of("01-21"))


def test_a_rule_that_is_removed_during_a_pause_has_counted_it_until_then(engine):
    engine.deploy(permit(declared=False))
    engine.calendars.set("p", **CALENDAR)
    engine.deadlines.define("p", "due", **RULE)
    case = engine.start("p")
    do(engine, case, "check", incomplete=True)
    engine.run_due()
    go(engine, "01-23")
    engine.deadlines.remove("p", "due")
    engine.run_due()
    assert timers(engine, case) == [end_of("02-06")]


def test_a_migration_ties_a_timer_to_the_deadline_or_frees_it(engine):
    for label, text in (("fixed", "P30D"), ("tied", "${due}")):
        limit = f'<boundaryEvent id="limit" attachedToRef="supply">{timer(text)}</boundaryEvent>'
        engine.deploy(timed(tasks("supply"), limit, "start > supply > end"), label=label)
    case = engine.start("p")
    engine.migrate("p", "tied")
    assert timers(engine, case) == [None]
    engine.migrate("p", "fixed")
    assert timers(engine, case) == [local("02-01")]


def test_a_due_date_from_today_goes_by_the_calendars_zone(engine):
    due = task("a", dueDate='=today() + duration("P2D")')
    engine.deploy(timed(due, "start > a", paused_during=""))
    go(engine, "01-08", 0)
    assert engine.start("p").tasks[0].due == end_of("01-10")


def test_a_deadline_that_is_stopped_does_not_pass(engine):
    engine.deploy(permit(until="decided"))
    case = engine.start("p")
    do(engine, case, "check", incomplete=True)
    go(engine, "01-04")
    engine.cases.set_variables(case.id, {"decided": True})
    go(engine, "02-01")
    assert dates(engine, case) == ("stopped", end_of("01-18"), None, None)
    assert [each.paused for each in do(engine, case, "supply").tasks] == [False, False]
    engine.cases.set_variables(case.id, {"decided": None})
    assert dates(engine, case) == ("overdue", *[end_of("01-18")] * 3)
    edits = [each.activity for each in engine.history(case.id) if "due" in each.data]
    assert edits == [f"Deadline {what}" for what in ("set", "paused", "stopped", "resumed")]


@pytest.mark.parametrize("name", ["log.csv", "log.xes"])
def test_an_export_takes_the_deadline_along(engine, tmp_path, name):
    engine.deploy(permit())
    paused, extended = engine.start("p"), engine.start("p")
    do(engine, paused, "check", incomplete=True)
    do(engine, extended, "check")
    engine.deadlines.extend(extended.id, "due")
    engine.exports.write("p", tmp_path / name)
    engine.imports.add("copy", tmp_path / name)
    ppi = engine.ppis.define("copy", "in time", target="due")
    assert [ppi.deadline(each) for each in engine.log.traces("copy")] == [None, end_of("01-23")]


def test_deployment_names_the_rules_that_will_not_hold(engine):
    engine.deploy(timed(tasks("supply"), "start > supply > end"))
    engine.deadlines.define("p", "due", **RULE)
    renamed = engine.deploy(model(ENDS, tasks("await"), "start > await > end"))
    assert renamed.outlook.endswith("This version lacks what v1 has: a deadline.")
    [note] = renamed.notes
    assert "'Task supply', which this version lacks" in note.message
    call = '<callActivity id="call" calledElement="p"/>'
    [note] = engine.deploy(model(ENDS, call, "start > call > end", process="caller")).notes
    assert "only those of 'caller' hold" in note.message
