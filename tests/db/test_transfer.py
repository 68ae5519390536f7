import sqlite3
import threading
from contextlib import closing
from datetime import timedelta

import pytest

from engine_ext import Conflict, Engine, InvalidInput
from engine_ext.db.transfer import backup, copy
from tests.runtime.models import at, chain, deadline, finish, snapshot


def test_a_backup_under_load_is_one_consistent_moment(tmp_path):
    stop = threading.Event()
    with Engine(tmp_path / "live.db", durability="normal") as engine:
        engine.deploy(chain("a", "b"))
        first = engine.start("p")

        def work():
            while not stop.is_set():
                finish(engine, engine.start("p"))

        writer = threading.Thread(target=work)
        writer.start()
        try:
            backup(tmp_path / "live.db", tmp_path / "copy.db")
        finally:
            stop.set()
            writer.join()
    with Engine(tmp_path / "copy.db") as restored:
        assert restored.db.value("PRAGMA journal_mode") == "wal"
        assert restored.instance(first.id) == first
        for case in restored.cases.search(limit=1000):
            finish(restored, case)
            assert [e.element for e in restored.history(case.id)] == [None, "a", "b", None]


def test_a_backup_overwrites_nothing_and_invents_no_source(tmp_path):
    with pytest.raises(InvalidInput, match="no database"):
        backup(tmp_path / "typo.db", tmp_path / "copy.db")
    Engine(tmp_path / "a.db").close()
    with pytest.raises(Conflict, match="exists already"):
        backup(tmp_path / "a.db", tmp_path / "a.db")


def test_running_cases_go_on_in_the_copy(tmp_path, database_url, clock):
    with Engine(tmp_path / "old.db", clock=clock) as old:
        old.deploy(deadline("P1D"))
        running = old.start("p", {"scan": b"\0"})
        erased = finish(old, old.start("p"))
        old.erasure.erase(erased.id)
        before = snapshot(old)
    assert copy(tmp_path / "old.db", database_url)["cases"] == 1
    with Engine(database_url, clock=clock) as new:
        assert snapshot(new) == before
        clock.advance(timedelta(days=1))
        new.run_due()
        assert at(new.instance(running.id)) == ["late"]
        assert new.start("p").id == erased.id + 1
    with pytest.raises(Conflict, match="not empty"):
        copy(tmp_path / "old.db", database_url)


def test_a_source_that_is_in_use_is_not_copied(tmp_path, database_url):
    with Engine(tmp_path / "old.db") as node:
        node.deploy(chain("a"))
        with pytest.raises(Conflict, match="Stop its nodes first"):
            copy(tmp_path / "old.db", database_url)
        node.start("p")
    refused = []

    def open_meanwhile(share):
        with closing(sqlite3.connect(tmp_path / "old.db", timeout=0)) as late:
            with pytest.raises(sqlite3.OperationalError, match="locked"):
                late.execute("DELETE FROM cases")
            refused.append(share)

    assert copy(tmp_path / "old.db", database_url, open_meanwhile)["cases"] == 1
    assert refused


def test_a_nul_that_sqlite_holds_does_not_block_the_copy(tmp_path, database_url):
    with Engine(tmp_path / "old.db") as old:
        old.deploy(chain("a"))
        case = finish(old, old.start("p", {"text": "a\0b"}))
        old.db.execute("UPDATE events SET activity = ? WHERE kind = 'task'", ("Che\0ck",))
    copy(tmp_path / "old.db", database_url)
    with Engine(database_url) as new:
        assert new.history(case.id)[1].activity == "Che\ufffdck"
        assert new.instance(case.id).variables == {"text": "a\0b"}
