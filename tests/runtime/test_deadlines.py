"""Expected dates are counted on a wall calendar for 2030."""

from datetime import UTC, date, datetime, timedelta

import pytest

from engine_ext import Conflict, InvalidInput, InvalidModel, NotFound, SetVariables
from tests.runtime.models import ENDS, at, deadline, flow, model, snapshot, tasks, timer
from tests.runtime.offices import KIM, task
from tests.runtime.permits import (
    CALENDAR,
    RULE,
    dates,
    do,
    end_of,
    go,
    local,
    permit,
    properties,
)


def running(day):
    return ("running", *[end_of(day)] * 3)


@pytest.fixture
def case(engine):
    engine.deploy(permit())
    go(engine, "01-02")
    return engine.start("p")


def test_everything_follows_a_pause_and_an_extension(engine, case):
    assert dates(engine, case) == running("01-16")
    go(engine, "01-04")
    do(engine, case, "check", incomplete=True)
    go(engine, "01-25")  # fifteen working days later, and past the first date
    assert dates(engine, case) == ("paused", end_of("02-06"), None, None)
    assert engine.tasks.list(user=KIM, overdue=True) == []
    assert [each.paused for each in engine.tasks.list(element="advise")] == [True]
    do(engine, case, "supply")
    assert dates(engine, case) == running("02-06")
    engine.deadlines.extend(case.id, "due", reason="A large file", by="ada")
    assert dates(engine, case) == running("02-13")
    with pytest.raises(Conflict, match="as often as"):
        engine.deadlines.extend(case.id, "due")
    go(engine, "02-13", 23)
    assert at(engine.instance(case.id)) == ["advise", "check"]
    go(engine, "02-14", 0)
    assert at(engine.instance(case.id)) == ["advise", "check", "late"]
    assert [each.element for each in engine.tasks.list(user=KIM, overdue=True)] == ["advise"]
    assert [(e.activity, e.data["due"]) for e in engine.history(case.id) if e.kind == "edit"] == [
        ("Deadline set", end_of("01-16")),
        ("Deadline paused", None),
        ("Deadline resumed", end_of("02-06")),
        ("Deadline extended", end_of("02-13")),
    ]
    [entry] = [each for each in engine.audit.list() if each.action == "deadline extended"]
    assert (entry.by, entry.detail) == ("ada", {"name": "due"})


def test_a_passed_deadline_is_neither_paused_nor_extended_but_can_be_moved(engine, case):
    go(engine, "01-18")
    do(engine, case, "check", incomplete=True)
    go(engine, "01-22")
    [state] = engine.deadlines.of(case.id)
    assert (state.status, state.due) == ("overdue", end_of("01-16"))
    with pytest.raises(Conflict, match="has passed"):
        engine.deadlines.extend(case.id, "due")
    assert engine.deadlines.move(case.id, "due", "2030-02-01").status == "paused"
    go(engine, "01-23")
    assert do(engine, case, "supply").variables["due"] == end_of("02-04")


def test_nobody_writes_a_deadline(engine, case):
    far, before = {"due": datetime(2099, 1, 1, tzinfo=UTC)}, snapshot(engine)
    for write in (
        lambda: do(engine, case, "check", **far),
        lambda: engine.cases.set_variables(case.id, far),
        lambda: engine.start("p", far),
    ):
        with pytest.raises(InvalidInput, match="which the engine keeps"):
            write()
    assert snapshot(engine) == before
    engine.hooks.checkpoint(lambda *_: [SetVariables(far)])
    do(engine, case, "check", due=case.variables["due"])
    assert dates(engine, case) == running("01-16")
    assert [each.source for each in engine.incidents.list()] == ["hook"]


def test_open_cases_follow_the_owners_calendar_and_rule(engine, case):
    engine.cases.suspend(case.id)
    engine.calendars.set("p", closed="2030-01-10/2030-01-14", **CALENDAR)
    engine.run_due()
    assert dates(engine, case) == running("01-21")
    engine.deadlines.define("p", "due", length="3 weeks")
    engine.run_due()
    assert dates(engine, case) == running("01-23")
    engine.deadlines.remove("p", "due")
    engine.calendars.reset("p")
    engine.run_due()
    assert dates(engine, case) == running("01-16")
    with pytest.raises(NotFound):
        engine.deadlines.remove("p", "due")


def test_a_new_rule_counts_the_pauses_that_an_open_case_has_had(engine):
    engine.deploy(permit(declared=False))
    go(engine, "01-02")
    case = engine.start("p", {"due": date(2030, 6, 1)})
    do(engine, case, "check", incomplete=True)
    go(engine, "01-04")
    do(engine, case, "supply")
    do(engine, case, "check")
    go(engine, "01-07")
    engine.deadlines.define("p", "due", **RULE)
    engine.calendars.set("p", **CALENDAR)
    engine.run_due()
    assert dates(engine, case) == ("paused", end_of("01-21"), None, None)
    engine.deadlines.remove("p", "due")
    engine.run_due()
    timers = [wait.due for wait in engine.instance(case.id).waits if wait.kind == "timer"]
    assert (timers, engine.deadlines.of(case.id)) == ([end_of("01-21")], [])


def test_it_can_start_at_a_date_that_a_task_gives(engine):
    engine.deploy(permit(since="received"))
    go(engine, "01-09")
    case = engine.start("p")
    assert dates(engine, case) == ("not started", None, None, None)
    with pytest.raises(InvalidInput, match="starts at 'received'"):
        do(engine, case, "check", received="last week")
    do(engine, case, "check", received="2030-01-03")
    do(engine, case, "decide", received="2030-01-09")
    assert dates(engine, case) == running("01-17")
    assert dates(engine, engine.start("p", {"received": date(2099, 1, 1)})) == running("01-23")


def test_a_version_keeps_its_own_rule_until_the_case_migrates(engine, case):
    engine.deploy(permit(length="2 working days"), label="quick")
    engine.activate("p", "quick")
    assert dates(engine, engine.start("p")) == running("01-04")
    assert dates(engine, case) == running("01-16")
    engine.migrate("p", "quick")
    assert dates(engine, case) == running("01-04")


def test_the_next_gateway_and_a_called_process_see_the_resumed_date(engine):
    engine.deploy(
        model(
            ENDS, tasks("supply"), task("inner", dueDate="${due}"), "start > supply > inner > end",
            process="child",
        )
    )  # fmt: skip
    engine.deploy(
        model(
            properties(calendar=CALENDAR, deadline__due=RULE),
            ENDS,
            tasks("late", "fine"),
            '<callActivity id="call" calledElement="child"/>',
            '<exclusiveGateway id="which" default="which_fine"/>',
            flow("which", "late", "now() > due"),
            "start > call > which > fine > end",
            "late > end",
        )
    )
    go(engine, "01-02")
    case = engine.start("p")
    go(engine, "03-01")
    assert do(engine, case, "supply").tasks[0].due == end_of("03-15")
    assert at(do(engine, case, "inner")) == ["fine"]


def test_a_timer_follows_an_owners_edit_of_a_plain_variable(engine, clock):
    engine.deploy(deadline("${limit}"))
    case = engine.start("p", {"limit": "P2D"})
    clock.advance(timedelta(days=1))
    moved = engine.cases.set_variables(case.id, {"limit": "P5D"})
    assert moved.waits[-1].due == datetime(2030, 1, 6, tzinfo=UTC)
    assert engine.cases.set_variables(case.id, {"limit": "soon"}).waits[-1].kind == "incident"
    engine.incidents.retry(engine.incidents.list()[0].id, {"limit": "P3D"})
    assert engine.instance(case.id).waits[-1].due == datetime(2030, 1, 4, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "due"),
    [
        ("2 working days", end_of("04-02")),
        ("8 working hours", local("04-01")),
        ("P3D", local("04-01")),
        ("PT72H", local("04-01", 11)),
        ("2030-04-05", local("04-05", 0)),
        ('=today() + duration("P7D")', local("04-05", 0)),
    ],
)
def test_timers_go_by_the_calendar_across_summer_time(engine, text, due):
    engine.deploy(deadline(text))
    engine.calendars.set("p", **CALENDAR)
    go(engine, "03-29", 0 if "today" in text else 10)  # when it is still the 28th in UTC
    assert engine.start("p").waits[-1].due == due


def test_a_timer_start_follows_the_zone(engine):
    start = f'<startEvent id="start">{timer("R/2030-03-30T08:00/P1D", "timeCycle")}</startEvent>'
    engine.deploy(model(start, tasks("a"), "start > a"))
    engine.calendars.set("p", **CALENDAR)
    for day in ("03-30", "03-31"):
        go(engine, day, 7)
        go(engine, day, 8)
    assert [each.started_at for each in engine.cases.search()] == [
        local("03-31", 8),
        local("03-30", 8),
    ]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"paused_during": "Task suply"}, "Did you mean 'Task supply'"),
        ({"length": "40"}, "no length of time"),
        ({"lenght": "2 days"}, "Did you mean 'length'"),
        ({"extension": "", "extensions": 2}, "how long an extension"),
    ],
)
def test_a_wrong_rule_is_refused_at_deployment(engine, rule, cause):
    with pytest.raises(InvalidModel, match=cause):
        engine.deploy(permit(**rule))


def test_deployment_points_out_a_date_that_is_no_deadline(engine):
    assert engine.deploy(permit()).notes == []
    [note] = engine.deploy(permit(declared=False)).notes
    assert (note.element, "define it as one" in note.message) == ("passed", True)


def finish_on(engine, case, day, hour=10):
    go(engine, day, hour)
    for element in ("check", "advise", "decide"):
        do(engine, case, element, incomplete=False)
    engine.run_due()


def test_ppis_follow_the_deadline_and_count_working_time(engine, case):
    engine.ppis.define("p", "in time", target="due")
    engine.ppis.define("p", "worked", working_time=True, target="17 working days")
    do(engine, case, "check", incomplete=True)
    go(engine, "01-15")
    do(engine, case, "supply")
    finish_on(engine, case, "01-26")  # a Saturday; the deadline is the 29th
    [trace] = engine.log.traces("p")
    assert engine.ppis.get("p", "in time").read(trace).missed is False
    worked = engine.ppis.get("p", "worked").read(trace)
    assert (worked.value, worked.missed) == ((7 + 17 * 8) * 3600, True)
    engine.calendars.set("p", closed=["2030-01-03"], **CALENDAR)
    engine.run_due()
    [figures] = engine.ppis.summary("p", "worked").versions
    assert (figures.mean, figures.missed) == ((7 + 16 * 8) * 3600, 0)


def test_a_case_counts_for_the_month_in_which_it_started_at_the_office(engine):
    engine.deploy(permit())
    engine.ppis.define("p", "time")
    go(engine, "02-01", 0)
    engine.start("p")
    finish_on(engine, engine.start("p"), "02-04")
    [month] = engine.ppis.summary("p", "time", period="month").periods
    assert (month.period, month.cases, month.open) == (date(2030, 2, 1), 2, 1)
