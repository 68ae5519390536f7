"""Background work that hangs, is missed or meets a wrong clock is noticed, and stops no other."""

import asyncio
import subprocess
import sys
import threading
import time
from datetime import timedelta

import pytest

from engine_ext import Conflict, Engine, Enqueue, ManualClock, SetVariables
from engine_ext.db.transfer import backup
from engine_ext.web import create_app
from tests.runtime.models import ENDS, at, chain, deadline, flow, model, service, tasks, timer

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)


def eventually(condition):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.01)


def sources(engine):
    return sorted(incident.source for incident in engine.incidents.list())


def timer_start(text, tag="timeCycle"):
    start = f'<startEvent id="start">{timer(text, tag)}</startEvent>'
    return model(start, tasks("a"), "start > a", process="timed")


def skipped(engine, case_id):
    return [event.data["skipped"] for event in engine.history(case_id) if "skipped" in event.data]


def test_a_hung_handler_runs_once_and_stops_nothing_else(engine, clock):
    engine.deploy(service())
    calls, free = [], threading.Event()
    engine.services.handler("payments")(lambda work: calls.append(work) or (free.wait() and None))
    engine.jobs.register("hangs", lambda job: calls.append(job) or free.wait(), lease=MINUTE)
    engine.jobs.schedule("hangs")
    case, health = engine.start("p"), create_app(engine, worker=False).test_client()
    engine.start_worker(timedelta(milliseconds=20))
    try:
        eventually(lambda: len(calls) == 2)
        engine.deploy(timer_start("R/PT6M"))
        for rounds in range(1, 7):
            clock.advance(6 * MINUTE)
            eventually(lambda n=rounds: len(engine.cases.search(process="timed")) == n)
        eventually(lambda: sources(engine).count("hung") == 2)
        assert len(calls) == 2
        assert health.get("/health").status_code == 503
    finally:
        free.set()
    eventually(lambda: at(engine.instance(case.id)) == ["done"] and not sources(engine))
    assert health.get("/health").json == {"status": "ok"}


def test_a_program_with_a_hung_handler_still_ends(tmp_path):
    program = """
import threading
from engine_ext import Engine
from engine_ext.work import worker
from tests.runtime.models import service
engine, hangs = Engine("{}"), threading.Event()
engine.deploy(service()); engine.start("p")
engine.services.handler("payments")(lambda work: hangs.set() or threading.Event().wait())
engine.start_worker(); hangs.wait(); engine.close(patience=0.1)
""".format(tmp_path / "a.db")
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_work_that_no_node_does_is_overdue_until_one_does(engine, clock):
    engine.deploy(service())
    engine.start("p")
    [work] = engine.services.fetch(["payments"])
    engine.jobs.schedule("mail")
    clock.advance(30 * MINUTE)
    engine.run_due()
    assert (sources(engine), engine.health().status) == (["overdue"] * 2, "overdue")
    engine.jobs.register("mail", lambda job: None)
    engine.complete(work.task.id)
    engine.run_due()
    assert (sources(engine), engine.health().status) == ([], "ok")


@pytest.mark.parametrize("fails", [False, True])
def test_a_result_that_comes_while_the_case_is_suspended_is_kept(engine, clock, fails):
    engine.deploy(service())
    case = engine.start("p")
    [work] = engine.services.fetch(["payments"])
    engine.cases.suspend(case.id)
    if fails:
        engine.tasks.throw_error(work.task.id, "NO_FUNDS", {"receipt": 1})
    else:
        engine.complete(work.task.id, {"receipt": 1})
    with pytest.raises(Conflict, match="already"):
        engine.complete(work.task.id, {"receipt": 2})
    clock.advance(9 * DAY)
    engine.run_due()
    case = engine.cases.resume(case.id)
    assert (at(case), case.variables) == (["declined" if fails else "done"], {"receipt": 1})
    assert (engine.messages.list(), sources(engine)) == ([], [])


def test_idempotency_keys_do_not_repeat_after_a_restore(tmp_path, clock):
    with Engine(tmp_path / "a.db", clock=clock) as engine:
        engine.deploy(service())
        engine.start("p")
        backup(tmp_path / "a.db", tmp_path / "b.db")
    keys = []
    for name in ("a.db", "b.db"):
        with Engine(tmp_path / name, clock=clock) as engine:
            engine.services.handler("payments")(lambda work: keys.append(work.idempotency_key))
            engine.jobs.register("j", lambda job: keys.append(job.idempotency_key))
            engine.jobs.schedule("j")
            engine.start("p")
            engine.run_due()
    # Only the task that was open at the backup is the same work in both.
    assert (len(keys), len(set(keys)), keys[0]) == (6, 5, keys[3])


def test_async_functions_run(engine):
    done = []

    def records(what, result=None):
        async def function(*_):
            await asyncio.sleep(0)
            done.append(what)
            return result

        return function

    engine.deploy(service())
    engine.services.handler("payments")(records("service", {"paid": True}))
    engine.jobs.register("mail", records("job"))
    engine.hooks.follow("feed")(records("follower"))
    engine.jobs.schedule("mail")
    case = engine.start("p")
    engine.run_due()
    assert set(done) == {"service", "job", "follower"}
    assert engine.instance(case.id).variables == {"paid": True}


def test_a_function_that_yields_does_not_count_as_done(engine):
    engine.deploy(chain("a"))
    engine.hooks.follow("feed")(lambda events: (print(event) for event in events))
    engine.start("p")
    engine.run_due()
    assert sources(engine) == ["follower"]


def test_a_node_without_the_applications_hook_is_noticed(engine, database_url, clock):
    engine.deploy(chain("a"))
    with Engine(database_url, clock=clock) as bare:
        bare.complete(bare.start("p").tasks[0].id)
        engine.hooks.end(lambda case: [Enqueue("invoice")])
        engine.complete(engine.start("p").tasks[0].id)
        assert sources(engine) == []
        case = bare.complete(bare.start("p").tasks[0].id)
        [incident] = engine.incidents.list()
        assert (incident.source, incident.case_id) == ("missing hook", case.id)
        engine.incidents.dismiss(incident.id)  # the hook is gone for good
        bare.complete(bare.start("p").tasks[0].id)
        assert sources(engine) == []


def test_missed_rounds_start_one_case(engine, clock):
    engine.deploy(timer_start("R/2030-01-01T00:05:00Z/PT5M"))
    clock.advance(7 * DAY)
    engine.run_due()
    [case] = engine.cases.search()
    assert skipped(engine, case.id) == [7 * 24 * 12 - 1]
    clock.advance(5 * MINUTE)
    engine.run_due()
    assert len(engine.cases.search()) == 2


def test_missed_reminders_fire_once(engine, clock):
    cycle = timer("R10/P1D", "timeCycle")
    reminder = (
        f'<boundaryEvent id="r" attachedToRef="a" cancelActivity="false">{cycle}</boundaryEvent>'
    )
    engine.deploy(model(ENDS, tasks("a", "remind"), reminder, "start > a > end", "r > remind"))
    case = engine.start("p")
    for days in (3, 1, 100, 100):
        clock.advance(days * DAY)
        engine.run_due()
    assert at(engine.instance(case.id)) == ["a", "remind", "remind", "remind"]
    assert skipped(engine, case.id) == [2, 5]


def test_a_start_date_in_the_past_fires_once(engine):
    engine.deploy(timer_start("2020-01-01T00:00:00Z", "timeDate"), label="A")
    engine.deploy(chain("a", process="timed"), label="B")
    for label in "ABA":
        engine.activate("timed", label)
        engine.run_due()
    assert len(engine.cases.search()) == 1


def test_a_late_completion_cannot_skip_an_escalation(engine, clock):
    engine.deploy(deadline())
    case = engine.start("p")
    clock.advance(15 * DAY)
    with pytest.raises(Conflict):
        engine.complete(case.tasks[0].id, by="clerk")
    assert at(engine.instance(case.id)) == ["late"]
    assert "clerk" not in [event.participant for event in engine.history(case.id)]


def test_a_clock_that_came_back_is_reported_and_cycles_go_on(engine, database_url, clock):
    engine.deploy(timer_start("R/P1D"))
    with Engine(database_url, clock=ManualClock(clock.now() + 30 * DAY)) as ahead:
        ahead.run_due()
    for _ in range(4):
        engine.run_due()
        clock.advance(DAY)
    assert (sources(engine), len(engine.cases.search())) == (["clock"], 1 + 3)


def test_a_node_that_stays_ahead_starts_each_round_once(engine, database_url, clock):
    engine.deploy(timer_start("R/PT1H"))
    with Engine(database_url, clock=ManualClock(clock.now() + timedelta(minutes=12))) as ahead:
        for _ in range(25):
            for node in (ahead, engine):
                node.run_due()
                node.clock.advance(timedelta(minutes=3))
    assert (sources(engine), len(engine.cases.search())) == (["clock"], 1)


def test_cycles_go_on_once_a_node_that_stayed_ahead_is_gone(engine, database_url, clock):
    engine.deploy(timer_start("R/P1D"))
    with Engine(database_url, clock=ManualClock(clock.now() + 30 * DAY)) as ahead:
        for node in 3 * [ahead, engine]:
            node.run_due()
    early = len(engine.cases.search())
    for wait in (timedelta(hours=1), DAY):
        clock.advance(wait)
        engine.run_due()
    assert len(engine.cases.search()) == early + 1


def test_a_hook_steers_a_gateway_inside_a_called_process(engine):
    gateway = '<exclusiveGateway id="x" default="x_slow"/>' + flow("x", "fast", "urgent")
    engine.deploy(
        model(ENDS, tasks("a", "fast", "slow"), gateway, "start > a > x > slow", process="inner")
    )
    call = """<callActivity id="c"><extensionElements>
        <zeebe:calledElement processId="inner" propagateAllParentVariables="false"/>
        <zeebe:ioMapping><zeebe:input source="=urgent" target="urgent"/></zeebe:ioMapping>
        </extensionElements></callActivity>"""
    engine.deploy(model(ENDS, call, "start > c > end"))
    engine.hooks.checkpoint(lambda case, event: [SetVariables({"urgent": True})])
    assert at(engine.complete(engine.start("p", {"urgent": False}).tasks[0].id)) == ["fast"]
