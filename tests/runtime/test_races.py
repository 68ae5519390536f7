import multiprocessing
import threading
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest

from engine_ext import Conflict, Engine
from engine_ext.db import postgres
from tests.runtime.models import at, catching, chain, deadline, parallel, service


def complete_all(engine, tasks):
    won = []
    for task in tasks:
        with suppress(Conflict):
            engine.complete(task, {task: True})
            won.append(task)
    return won


def in_threads(work, count=8):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


def race_in_threads(url, tasks, barrier):
    with Engine(url, durability="normal") as engine:
        barrier.wait(60)
        won = in_threads(lambda n: complete_all(engine, tasks[:: 1 if n % 2 else -1]))
    return [task for some in won for task in some]


def test_threads_in_two_processes_complete_each_task_once(engine, database_url):
    engine.deploy(parallel())
    cases = [engine.start("p") for _ in range(25)]
    tasks = [task.id for case in cases for task in case.tasks]
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(2, mp_context=spawn) as pool:
        barrier = manager.Barrier(2)
        won = list(pool.map(race_in_threads, [database_url] * 2, [tasks] * 2, [barrier] * 2))
    assert Counter(won[0] + won[1]) == Counter(tasks)
    for case in cases:
        assert [event.kind for event in engine.history(case.id)] == ["start", "task", "task", "end"]
        assert set(engine.instance(case.id).variables) == {task.id for task in case.tasks}


def test_racing_starts_with_one_key_make_one_case(engine):
    engine.deploy(chain("a"))
    started = in_threads(lambda _: [engine.start("p", key=str(n)).id for n in range(10)])
    assert all(ids == started[0] for ids in started)
    assert len(engine.cases.search()) == 10


def test_racing_workers_do_each_thing_once(engine, clock):
    engine.deploy(deadline("P1D"), label="timer")
    engine.deploy(service(), label="service")
    calls, followed = [], []
    engine.services.handler("payments")(lambda work: calls.append(work.task.id))
    engine.jobs.register("work", lambda job: calls.append(job.id))
    engine.hooks.follow("test")(followed.extend)
    cases = [engine.start("p", version=label) for label in ("timer", "service") * 10]
    for _ in range(10):
        engine.jobs.schedule("work")
    clock.advance(timedelta(days=1))
    in_threads(lambda _: engine.run_due())
    engine.run_due()
    assert len(calls) == len(set(calls)) == 20
    assert [at(engine.instance(case.id)) for case in cases] == [["late"], ["done"]] * 10
    history = [event.position for case in cases for event in engine.history(case.id)]
    assert [event.position for event in followed] == sorted(history)


@pytest.fixture
def node(postgres_url):
    with Engine(postgres_url) as engine:
        yield engine


def uncommitted(engine, work):
    """Does the work in another thread, and returns a function that lets it commit."""
    worked, may_commit = threading.Event(), threading.Event()

    def slow():
        with engine.db.transaction():
            work()
            worked.set()
            may_commit.wait(60)

    thread = threading.Thread(target=slow)
    thread.start()
    assert worked.wait(60)
    return lambda: (may_commit.set(), thread.join())


def test_a_follower_misses_no_event_that_commits_late(node, monkeypatch):
    monkeypatch.setattr(postgres, "SETTLE_TIMEOUT", 0.05)
    seen = []
    node.hooks.follow("test")(seen.extend)
    node.deploy(chain("a"))
    commit = uncommitted(node, lambda: node.start("p", {"n": 1}))
    node.start("p", {"n": 2})
    node.run_due()
    commit()
    node.run_due()
    assert [event.data["n"] for event in seen] == [1, 2]


def test_a_message_and_a_wait_that_pass_each_other_still_meet(node):
    node.deploy(catching("message"))
    case = node.start("p", key="1")
    commit = uncommitted(node, lambda: node.messages.send("paid", key="1"))
    assert at(node.complete(case.tasks[0].id)) == []
    commit()
    node.run_due()
    assert at(node.instance(case.id)) == ["b"]


def test_a_change_on_one_node_reaches_another_at_once(engine, database_url):
    engine.deploy(chain("a"), label="A")
    with Engine(database_url) as other:
        assert other.start("p").version == "A"
        engine.deploy(chain("b"), label="B")
        engine.activate("p", "B")
        assert other.start("p").version == "B"
