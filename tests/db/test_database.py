"""One contract, on both databases."""

import multiprocessing
from contextlib import closing, suppress

import pytest

from engine_ext import InvalidInput, Unavailable
from engine_ext.db import open_database
from engine_ext.db.migrations import LEDGER
from tests.postgres_cluster import free_port


@pytest.fixture
def db(database_url):
    with closing(open_database(database_url)) as opened:
        yield opened


def put(db, name):
    db.insert("cursors", {"follower": name, "position": 1})


def names(db):
    return sorted(db.column("SELECT follower FROM cursors"))


def test_a_nested_block_is_undone_alone_with_its_callbacks(db):
    called = []
    with db.transaction():
        put(db, "outer")
        db.after_commit(lambda: called.append("outer"))
        with suppress(db.driver_error), db.transaction(), db.transaction():
            put(db, "inner")
            db.after_commit(lambda: called.append("inner"))
            db.execute("SELECT * FROM no_such_table")
        put(db, "after")
        assert called == []
    assert (names(db), called) == (["after", "outer"], ["outer"])


def test_an_interrupted_transaction_leaves_nothing(db):
    with suppress(KeyboardInterrupt), db.transaction():
        with db.transaction():
            put(db, "inner")
        raise KeyboardInterrupt
    put(db, "next")
    assert names(db) == ["next"]


def test_sums_are_plain_numbers(db):
    put(db, "a")
    assert repr(db.row("SELECT SUM(position), AVG(position) FROM cursors")) == "(1, 1.0)"


def test_a_number_too_large_is_bad_input(db):
    with pytest.raises(InvalidInput):
        db.insert("cursors", {"follower": "a", "position": 2**70})


def open_with_the_others(url, barrier):
    barrier.wait(60)
    open_database(url).close()


def test_nodes_that_start_together_migrate_once(database_url):
    spawn = multiprocessing.get_context("spawn")
    barrier = spawn.Barrier(3)
    nodes = [
        spawn.Process(target=open_with_the_others, args=(database_url, barrier)) for _ in range(3)
    ]
    for node in nodes:
        node.start()
    for node in nodes:
        node.join()
    assert [node.exitcode for node in nodes] == [0, 0, 0]


def test_a_database_from_a_newer_release_is_refused_untouched(db, database_url):
    db.execute(f"UPDATE {LEDGER} SET name = '9999_future' WHERE name = '0001_initial'")
    before = db.rows(f"SELECT * FROM {LEDGER}")
    with pytest.raises(InvalidInput, match=r"newer release.*9999_future"):
        open_database(database_url)
    assert db.rows(f"SELECT * FROM {LEDGER}") == before


def test_another_programs_database_is_refused(db, database_url):
    db.execute(f"DROP TABLE {LEDGER}")
    with pytest.raises(InvalidInput, match="another program's tables"):
        open_database(database_url)


def test_wrong_locations_are_explained(tmp_path):
    text = tmp_path / "notes.txt"
    text.write_text("not a database, but long enough to hold a header " * 5)
    for location, cause in [
        (text, "no SQLite database"),
        (tmp_path / "missing" / "a.db", "folder must exist"),
        ("mysql://127.0.0.1/a", "postgresql://"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            open_database(location)


def test_an_absent_server_is_reported_without_the_password():
    with pytest.raises(Unavailable, match="Cannot connect") as caught:
        open_database(f"postgresql://user:hunter2@127.0.0.1:{free_port()}/db")
    assert "hunter2" not in str(caught.value)
