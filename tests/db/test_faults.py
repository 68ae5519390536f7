import multiprocessing
import resource
import signal
import sqlite3
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import psycopg
import pytest

from engine_ext import Engine, Unavailable
from engine_ext.db import sqlite
from tests.runtime.models import at, chain, finish


def test_a_locked_file_gives_a_clear_error_and_stays_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_TIMEOUT", 0.05)
    with Engine(tmp_path / "a.db") as engine, closing(sqlite3.connect(tmp_path / "a.db")) as other:
        engine.deploy(chain("a"))
        case = engine.start("p")
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(Unavailable, match="locked by another writer"):
            engine.complete(case.tasks[0].id)
        assert engine.instance(case.id) == case
        other.rollback()
        assert finish(engine, case).status == "completed"


def fill_the_disk(path):
    """Runs apart, because the limit on file size binds the whole process."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    acknowledged = []
    with Engine(path) as engine:
        engine.deploy(chain("a"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, most))
        with pytest.raises(Unavailable, match="disk has room"):
            for _ in range(1000):
                acknowledged.append(engine.start("p", {"scan": "x" * 50_000}).id)
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        acknowledged.append(engine.start("p").id)
    return acknowledged


def test_a_full_disk_gives_a_clear_error_and_loses_nothing(tmp_path):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        acknowledged = pool.submit(fill_the_disk, tmp_path / "a.db").result()
    with Engine(tmp_path / "a.db") as engine:
        assert engine.db.value("PRAGMA integrity_check") == "ok"
        cases = engine.cases.search(limit=1000)
        assert sorted(case.id for case in cases) == acknowledged
        assert all(finish(engine, case).status == "completed" for case in cases)


def test_a_lost_connection_is_retryable_and_the_node_recovers(postgres_url):
    name = postgres_url[-32:]

    def cut_connections(*_):
        with psycopg.connect(postgres_url, autocommit=True) as admin:
            admin.execute(
                """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
                   WHERE application_name = %s""",
                (name,),
            )

    with Engine(f"{postgres_url}&application_name={name}") as engine:
        engine.deploy(chain("a", "b"))
        task = engine.start("p").tasks[0].id
        engine.hooks.checkpoint(lambda case, event: cut_connections() or case.trace())
        with pytest.raises(Unavailable, match="Try again"):
            engine.complete(task)
        engine.hooks.checkpoint_hooks.clear()
        assert at(engine.complete(task)) == ["b"]
