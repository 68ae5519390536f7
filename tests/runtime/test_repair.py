import random
from datetime import UTC, datetime, timedelta

import pytest

from engine_ext import Conflict, InvalidInput
from tests.runtime.models import (
    ENDS,
    PAID,
    at,
    chain,
    deadline,
    event,
    finish,
    flow,
    model,
    snapshot,
    tasks,
    timer,
)
from tests.runtime.permits import dates, do, end_of, go, local, permit
from tests.spiff import support, token_game


def forked():
    return model(
        ENDS,
        tasks("a", "left", "more", "right", "z"),
        '<parallelGateway id="split"/><parallelGateway id="join"/>',
        "start > a > split > left > more > join > z > end",
        "split > right > join",
    )


def test_a_dry_run_changes_nothing_and_the_repair_does_what_it_showed(engine):
    engine.deploy(chain("a", "b", "c"))
    case = engine.start("p", {"kept": 1})
    [held] = do(engine, case, "a").tasks
    engine.tasks.claim(held.id, by="kim")
    before = snapshot(engine)
    tried = engine.repairs.send_to(case.id, "Task a", dry_run=True)
    assert snapshot(engine) == before
    assert [(each.name, each.assignee) for each in tried.withdrawn] == [("Task b", "kim")]
    shown = [each.token for each in tried.withdrawn]
    done = engine.repairs.send_to(case.id, "a", reason="Wrong plot", withdrawing=shown, by="ada")
    assert (done.withdrawn, done.opened) == (tried.withdrawn, tried.opened)
    case = engine.instance(case.id)
    assert (at(case), case.variables) == (["a"], {"kept": 1})
    assert (engine.audit.list()[0].action, engine.audit.list()[0].by) == (
        "sent to another step",
        "ada",
    )
    with pytest.raises(Conflict, match="not open"):
        engine.complete(held.id)
    with pytest.raises(Conflict, match="moved on"):
        engine.repairs.send_to(case.id, "a", withdrawing=shown)
    assert engine.repairs.send_to(case.id, "end").ends_case
    assert engine.instance(case.id).status == "completed"


@pytest.mark.parametrize(
    ("done", "to", "expected"),
    [
        ("a left", "left", ["left", "right"]),
        ("a left more", "left", ["left", "right"]),
        ("a right", "more", ["more"]),
        ("a right", "right", ["left", "right"]),
        ("a right", "a", ["a"]),
        ("a right", "z", ["z"]),
        ("a left more right", "split", ["left", "right"]),
    ],
)
def test_parallel_paths_still_join_once(engine, done, to, expected):
    engine.deploy(forked())
    case = engine.start("p")
    for element in done.split():
        do(engine, case, element)
    engine.repairs.send_to(case.id, to)
    case = engine.instance(case.id)
    assert at(case) == expected
    assert finish(engine, case).status == "completed"
    elements = [event.element for event in engine.history(case.id) if event.kind == "task"]
    assert (elements.count("z"), elements[-1], engine.incidents.list()) == (1, "z", [])


def test_a_move_that_would_leave_the_case_stuck_is_refused(engine):
    engine.deploy(forked())
    case, before = engine.start("p"), snapshot(engine)
    with pytest.raises(Conflict, match="for ever for 'Task right'"):
        engine.repairs.send_to(case.id, "left")
    with pytest.raises(InvalidInput, match="only by its trigger"):
        engine.repairs.send_to(case.id, "start")
    with pytest.raises(InvalidInput, match="Did you mean 'Task left'"):
        engine.repairs.send_to(case.id, "task lft")
    assert snapshot(engine) == before


def test_a_case_leaves_a_subprocess_and_an_incident_behind(engine):
    inner = tasks("x", "y") + flow("x", "y", "missing > 1")
    engine.deploy(
        model(
            ENDS, tasks("a"), f'<subProcess id="sub">{inner}</subProcess>', "start > a > sub > end"
        )
    )
    case = engine.start("p")
    with pytest.raises(Conflict, match="not running"):
        engine.repairs.send_to(case.id, "y")
    do(engine, case, "a")
    do(engine, case, "x")
    assert len(engine.incidents.list()) == 1
    engine.repairs.send_to(case.id, "y")
    assert (at(engine.instance(case.id)), engine.incidents.list()) == (["y"], [])
    engine.repairs.send_to(case.id, "a")
    assert at(engine.instance(case.id)) == ["a"]


def test_a_timer_is_rescheduled_even_when_it_is_overdue(engine, clock):
    engine.deploy(deadline("P1D"))
    case = engine.start("p")
    token, later = case.waits[-1].token, datetime(2030, 1, 9, tzinfo=UTC)
    clock.advance(timedelta(days=2))
    tried = engine.repairs.reschedule(case.id, token, "2030-01-02T12:00", dry_run=True)
    assert [each.element for each in tried.opened] == ["late"]
    engine.repairs.reschedule(case.id, token, later, by="ada")
    assert engine.audit.list()[0].action == "timer rescheduled"
    engine.run_due()
    assert at(engine.instance(case.id)) == ["a"]
    clock.advance(later - clock.now())
    engine.run_due()
    assert at(engine.instance(case.id)) == ["late"]
    with pytest.raises(Conflict, match="may have fired"):
        engine.repairs.reschedule(case.id, token, later)


def test_a_deadline_pauses_and_resumes_by_where_a_repair_puts_the_case(engine):
    engine.deploy(permit())
    go(engine, "01-02")
    case = engine.start("p")
    engine.repairs.send_to(case.id, "supply")
    go(engine, "01-04")
    engine.repairs.send_to(case.id, "decide")
    assert dates(engine, case) == ("running", *[end_of("01-18")] * 3)
    [alarm] = [wait for wait in engine.instance(case.id).waits if wait.kind == "timer"]
    engine.repairs.reschedule(case.id, alarm.token, "2030-01-10T10:00")
    engine.deadlines.extend(case.id, "due")
    assert dates(engine, case) == ("running", end_of("01-25"), local("01-10"), end_of("01-25"))
    go(engine, "01-10")
    engine.repairs.send_to(case.id, "check")
    assert at(engine.instance(case.id)) == ["advise", "check", "late"]
    engine.repairs.send_to(case.id, "split")
    assert at(engine.instance(case.id)) == ["advise", "check", "late"]


def test_a_reminder_stays_and_an_interruption_is_undone(engine, clock):
    engine.deploy(
        model(
            ENDS,
            tasks("a", "b", "remind"),
            f"""<boundaryEvent id="slow" attachedToRef="a" cancelActivity="false">{timer("P1D")}
                </boundaryEvent>""",
            f"""<subProcess id="abort" triggeredByEvent="true">{tasks("close")}
                {event("startEvent", "signal", "stop")}{flow("stop", "close")}</subProcess>""",
            "start > a > b > end",
            "slow > remind",
            roots=PAID,
        )
    )
    case = engine.start("p")
    clock.advance(timedelta(days=1))
    engine.run_due()
    engine.repairs.send_to(case.id, "b")
    assert at(engine.instance(case.id)) == ["b", "remind"]
    for _ in range(2):
        engine.messages.signal("paid")
        assert at(engine.instance(case.id)) == ["close"]
        engine.repairs.send_to(case.id, "b")
        assert at(engine.instance(case.id)) == ["b"]


def test_a_move_on_a_reminders_path_leaves_the_main_path(engine, clock):
    slow = f"""<boundaryEvent id="slow" attachedToRef="a" cancelActivity="false">{timer("P1D")}
        </boundaryEvent>"""
    steps = tasks("a", "remind", "phone"), slow, "start > a > end", "slow > remind > phone"
    engine.deploy(model(ENDS, *steps))
    case = engine.start("p")
    clock.advance(timedelta(days=1))
    engine.run_due()
    engine.repairs.send_to(case.id, "phone")
    assert at(engine.instance(case.id)) == ["a", "phone"]


def test_a_dry_run_shows_where_a_kept_message_and_a_past_timer_take_the_case(engine):
    past = f'<intermediateCatchEvent id="past">{timer("2029-01-01")}</intermediateCatchEvent>'
    catch = event("intermediateCatchEvent", "message", "catch")
    engine.deploy(
        model(ENDS, tasks("a"), past, catch, "start > a > past > catch > end", roots=PAID)
    )
    case = engine.start("p")
    engine.messages.send("paid", case_id=case.id)
    before = snapshot(engine)
    tried = engine.repairs.send_to(case.id, "past", dry_run=True)
    assert (tried.ends_case, tried.opened, snapshot(engine)) == (True, [], before)
    engine.repairs.send_to(case.id, "past")
    assert engine.instance(case.id).status == "completed"
    [entry] = [each for each in engine.audit.list() if each.action == "sent to another step"]
    assert entry.detail == {"to": "past"}


def test_after_any_move_in_a_random_model_the_case_ends_and_no_path_runs_twice():
    moved = 0
    for seed in [*range(60), 146, 183, 898, 1088]:  # these have forks after each other, or loops
        rng = random.Random(seed)
        drawn = token_game.Model(rng)
        flags = {flag: rng.randrange(3) for flag in token_game.FLAGS}
        case = support.run(*drawn.xml, **flags, **dict.fromkeys(drawn.counters, 0))
        for _ in range(rng.randrange(6)):
            if case.open:
                case.do(rng.choice(case.open))
        if case.ended:
            continue
        try:
            case.execution.send_to(rng.choice(case.execution.destinations()).id)
        except Conflict:
            continue
        moved += 1
        while not case.ended:
            assert (case.incidents, len(set(case.open))) == ({}, len(case.open)), seed
            case.do(rng.choice(case.open))
    assert moved > 25
