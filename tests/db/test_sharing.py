"""Callers and processes that share a database do not shut each other out."""

import multiprocessing
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from engine_ext import Engine
from engine_ext.db.postgres import POOL_SIZE
from tests.runtime.models import chain

BULK = """
import sys, time
from engine_ext import Engine
engine = Engine(sys.argv[1], durability="normal")
while True:
    with engine.db.transaction():
        engine.start("p")
        time.sleep(0.002)
"""


def test_a_start_does_not_wait_for_another_processs_whole_backlog(tmp_path):
    with Engine(tmp_path / "a.db", durability="normal") as engine:
        engine.deploy(chain("a"))
        newest = "SELECT COALESCE(MAX(id), 0) FROM cases"
        with subprocess.Popen([sys.executable, "-c", BULK, tmp_path / "a.db"]) as bulk:
            try:
                while not engine.db.value(newest):
                    time.sleep(0.01)
                ahead = []
                for _ in range(15):
                    before = engine.db.value(newest)
                    ahead.append(engine.start("p").id - before)
                    time.sleep(0.02)
            finally:
                bulk.kill()
    assert sorted(ahead)[-3] <= 25


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_was_forked_during_a_transaction_can_write(engine, database_url):
    engine.deploy(chain("a"))
    inside = threading.Event()

    def hold():
        with engine.db.transaction():
            engine.start("p")
            inside.set()
            time.sleep(0.2)

    def child():
        engine.start("p")
        Engine(database_url).start("p")

    holder = threading.Thread(target=hold)
    holder.start()
    inside.wait()
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    holder.join()
    assert (process.exitcode, len(engine.cases.search())) == (0, 3)


def test_followers_read_large_events_a_few_at_a_time(engine):
    engine.deploy(chain("a"))
    engine.ppis.define("p", "time", measure="duration", better="lower")
    for _ in range(64):
        engine.complete(engine.start("p", {"scan": "x" * 2**20}).tasks[0].id)
    seen = []
    engine.hooks.follow("count")(lambda events: seen.append(len(events)))
    tracemalloc.start()
    engine.run_due()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(seen) == 3 * 64
    assert peak < 48 * 2**20


def test_a_connection_that_the_server_closed_is_not_used(postgres_url):
    with Engine(postgres_url) as engine, Engine(postgres_url) as other:
        engine.deploy(chain("a"))
        with engine.db.transaction():
            backend = engine.db.value("SELECT pg_backend_pid()")
        other.db.value("SELECT pg_terminate_backend(?, 10000)", (backend,))
        assert len([engine.start("p") for _ in range(POOL_SIZE)]) == POOL_SIZE


def test_callers_who_wait_for_one_case_leave_connections_for_the_rest(postgres_url):
    with (
        Engine(postgres_url) as engine,
        Engine(postgres_url) as other,
        ThreadPoolExecutor(2 * POOL_SIZE) as pool,
    ):
        engine.deploy(chain("a"))
        case = engine.start("p")
        with other.db.transaction():
            other.cases.set_priority(case.id, 1)
            calls = [
                pool.submit(engine.cases.set_variables, case.id, {f"v{n}": n})
                for n in range(2 * POOL_SIZE)
            ]
            time.sleep(0.5)
            assert engine.start("p").status == "running"
        for call in calls:
            call.result()
        assert len(engine.instance(case.id).variables) == 2 * POOL_SIZE
