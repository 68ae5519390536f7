"""Imports, undos and removals take many transactions, and a crash may come between any two."""

import subprocess
import sys
import threading

import pytest

from engine_ext import Conflict, Engine
from tests.history.logs import counts, everything, history, holds
from tests.logs.files import utc
from tests.runtime.models import chain, finish, snapshot

ROWS = [f"{case} {name} {day}" for case in range(1, 9) for name, day in ("a1", "b2")]


def while_writing(action):
    """A progress callback that acts once, when some batches are written and others are not."""
    done = []

    def progress(share):
        if 0.75 < share < 1 and not done:
            done.append(action())

    return progress


def killed(database_url, call, after_transactions):
    program = f"""
import os
from engine_ext import Engine
from engine_ext.history import batches

batches.CASES, engine, commits = 2, Engine({database_url!r}), iter(range({after_transactions} - 1))
engine.run_due()
finish = engine.db._finish
engine.db._finish = lambda link: finish(link) if next(commits, None) is not None else os._exit(9)
engine.{call}
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 9


def test_others_write_while_an_import_does_and_see_none_of_it(
    engine, other_node, log, small_batches
):
    engine.deploy(chain("a", process="q"))
    engine.imports.add("p", log("1 a 1"))
    before, followed = everything(engine), []
    other_node.hooks.follow("test")(followed.extend)

    def look():
        assert finish(other_node, other_node.start("q")).status == "completed"
        assert other_node.db.value("SELECT COUNT(*) FROM draft_cases") > 0
        assert everything(other_node) == before
        assert len(other_node.imports.list("p")) == 1
        assert "b" not in [event.activity for event in followed]

    engine.imports.add("p", log(*ROWS), progress=while_writing(look))
    assert everything(other_node)[1] == {("a", "b"): 8}
    assert [event.activity for event in followed].count("b") == 8
    assert [e.position for e in followed] == sorted({e.position for e in followed})


def test_cases_that_change_during_an_import_are_matched_again(
    engine, other_node, log, small_batches
):
    engine.imports.add("p", log("1 a 1", "3 a 1"))
    engine.run_due()

    def meddle():
        other_node.posting.post("p", "1", "b", time=utc(2024, 3, 2))
        other_node.posting.post("p", "2", "a", time=utc(2024, 3, 1))
        other_node.erasure.erase(other_node.cases.by_key("p", "3").id)

    result = engine.imports.add("p", log(*ROWS), progress=while_writing(meddle))
    assert counts(result) == {"cases": 5, "events": 11, "extended": 1, "unchanged": 1, "erased": 1}
    assert history(engine) == dict.fromkeys("45678", ("ab", 2)) | dict.fromkeys("12", ("ab", None))
    assert everything(engine)[1] == {("a", "b"): 7}


def test_an_import_that_fails_while_it_writes_leaves_no_row(engine, log, small_batches):
    engine.imports.add("p", log("1 a 1"))
    before = snapshot(engine)
    with pytest.raises(ZeroDivisionError):
        engine.imports.add("p", log(*ROWS), progress=while_writing(lambda: 1 / 0))
    assert snapshot(engine) == before


def test_two_imports_at_once_take_turns(engine, other_node, log, small_batches):
    path, results = log(*ROWS), []
    second = threading.Thread(target=lambda: results.append(other_node.imports.add("p", path)))
    assert engine.imports.add("p", path, progress=while_writing(second.start)).cases == 8
    second.join()
    assert counts(results[0]) == {"unchanged": 8}


def test_a_killed_import_is_never_seen_and_holds_nothing_up(engine, database_url, log):
    engine.imports.add("p", log("1 a 1"))
    engine.run_due()
    killed(database_url, f"imports.add('p', {str(log(*ROWS))!r})", 5)
    assert engine.db.value("SELECT COUNT(*) FROM draft_cases") > 0
    assert history(engine) == {"1": ("a", 1)}
    engine.posting.post("p", "9", "a", end=True)
    assert everything(engine)[2:4] == (2, 2)
    assert engine.db.value("SELECT COUNT(*) FROM events") == 6
    assert engine.imports.add("p", log(*ROWS)).cases == 7


def test_a_killed_undo_is_finished_by_any_node(engine, database_url, log):
    engine.imports.add("p", log("1 a 1"))
    before = everything(engine)
    killed(database_url, f"imports.undo('p', {engine.imports.add('p', log(*ROWS)).id})", 4)
    assert 1 < len(history(engine)) < 8
    assert everything(engine) == before


def test_a_killed_removal_is_finished_by_any_node(engine, database_url, log):
    engine.imports.add("p", log(*ROWS))
    killed(database_url, "erasure.remove_process('p')", 4)
    assert 0 < len(history(engine)) < 8
    with pytest.raises(Conflict, match="being removed"):
        engine.posting.post("p", "new", "a")
    engine.run_due()
    assert (engine.processes.list(), holds(engine, "north")) == ([], [])


def test_an_import_works_in_memory(log):
    with Engine(":memory:") as engine:
        assert engine.imports.undo("p", engine.imports.add("p", log(*ROWS)).id).removed == 8
