import threading
from datetime import timedelta

from engine_ext import Engine
from tests.runtime.models import at, deadline, model, service, tasks, timer


def test_a_timer_fires_once_at_its_time_across_a_restart(engine, database_url, clock):
    engine.deploy(deadline("P14D"))
    case = engine.start("p")
    clock.advance(timedelta(days=14, microseconds=-1))
    engine.run_due()
    assert at(engine.instance(case.id)) == ["a"]
    clock.advance(timedelta(microseconds=1))
    with Engine(database_url, clock=clock) as restarted:
        restarted.run_due()
    assert at(engine.instance(case.id)) == ["late"]
    assert engine.run_due() == 0


def test_the_timers_of_a_suspended_case_wait(engine, clock):
    engine.deploy(deadline("P1D"))
    case = engine.cases.suspend(engine.start("p").id)
    clock.advance(timedelta(days=2))
    engine.run_due()
    assert at(engine.cases.resume(case.id)) == ["a"]
    engine.run_due()
    assert at(engine.instance(case.id)) == ["late"]


def daily(task, cycle="R3/P1D"):
    start = f'<startEvent id="start">{timer(cycle, "timeCycle")}</startEvent><endEvent id="end"/>'
    return model(start, tasks(task), f"start > {task} > end")


def test_a_timer_start_keeps_its_cycle_when_another_version_is_activated(engine, clock):
    engine.deploy(daily("a"), label="A")
    engine.deploy(daily("b"), label="B")
    clock.advance(timedelta(days=1))
    engine.run_due()
    engine.activate("p", "B")
    for _ in range(10):
        clock.advance(timedelta(days=1))
        engine.run_due()
    assert [at(case) for case in engine.cases.search()] == [["b"], ["b"], ["a"]]


def test_a_case_that_cannot_wake_does_not_hold_up_the_others(engine, clock):
    engine.deploy(deadline("P1D"))
    broken, sound = engine.start("p"), engine.start("p")
    engine.db.execute("UPDATE cases SET state = ? WHERE id = ?", (b"?", broken.id))
    clock.advance(timedelta(days=1))
    engine.run_due()
    assert at(engine.instance(sound.id)) == ["late"]
    assert [(i.source, i.case_id) for i in engine.incidents.list()] == [("timer", broken.id)]


def test_the_worker_runs_what_is_due_and_finishes_it_before_closing(engine, database_url):
    called = threading.Event()
    engine.services.handler("payments")(lambda work: called.set())
    engine.deploy(service())
    case = engine.start("p")
    engine.start_worker(timedelta(milliseconds=20))
    assert called.wait(60)
    engine.close()
    with Engine(database_url) as reopened:
        assert at(reopened.instance(case.id)) == ["done"]
