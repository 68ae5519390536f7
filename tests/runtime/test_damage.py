"""One case that cannot be read or cannot move troubles no other."""

import pytest

from engine_ext import Conflict, Engine, SetVariables
from engine_ext.runtime import versions
from tests.runtime.models import at, catching, service

DAMAGE = {"state": b"\2rot", "variables": "{rot"}


def waiting(engine, variables=None):
    return engine.complete(engine.start("p", variables).tasks[0].id)


@pytest.mark.parametrize("column", DAMAGE)
def test_a_damaged_case_breaks_nothing_and_can_be_cancelled(engine, column):
    engine.deploy(catching("signal"), label="A")
    engine.deploy(catching("signal"), label="B")
    bad, good, bad_task = waiting(engine), waiting(engine), engine.start("p")
    sql = f"UPDATE cases SET {column} = ? WHERE id IN (?, ?)"
    engine.db.execute(sql, (DAMAGE[column], bad.id, bad_task.id))

    assert [bool(case.damage) for case in engine.cases.search()] == [True, False, True]
    assert [task.name for task in engine.tasks.list()] == ["Task a"]
    engine.messages.signal("paid")
    assert at(engine.instance(good.id)) == ["b"]
    assert [incident.case_id for incident in engine.incidents.list()] == [bad.id]
    assert [move.moved for move in engine.migrate("p", "B")] == [False, True, False]
    with pytest.raises(Conflict, match="only be cancelled"):
        engine.complete(bad_task.tasks[0].id)
    for case in (bad, bad_task):
        assert engine.cases.cancel(case.id).waits == []
    engine.run_due()
    assert (len(engine.tasks.list()), engine.incidents.list()) == (1, [])


def test_a_damaged_case_is_not_handed_to_a_worker(engine):
    engine.deploy(service())
    bad, good = engine.start("p"), engine.start("p")
    engine.db.execute("UPDATE cases SET variables = 'rot' WHERE id = ?", (bad.id,))
    assert [work.task.case_id for work in engine.services.fetch(["payments"])] == [good.id]
    assert [incident.case_id for incident in engine.incidents.list()] == [bad.id]


def test_a_full_case_breaks_no_signal_and_can_be_cancelled(engine):
    engine.deploy(catching("signal"))
    full, other = waiting(engine, {"scan": "x" * 16_000_000}), waiting(engine)
    note = {"note": "y" * 1_000_000}
    engine.messages.signal("paid", note)
    assert (at(engine.instance(full.id)), at(engine.instance(other.id))) == ([], ["b"])
    engine.hooks.end(lambda case: [SetVariables(note)])
    assert engine.cases.cancel(full.id).status == "cancelled"


def test_a_cold_node_parses_a_version_once(engine, database_url, clock, monkeypatch):
    engine.deploy(catching("signal"))
    cases = [waiting(engine).id for _ in range(5)]
    parsed, parse = [], versions.parse
    monkeypatch.setattr(versions, "parse", lambda *a, **k: parsed.append(1) or parse(*a, **k))
    with Engine(database_url, clock=clock) as cold, cold.db.transaction():
        assert cold.messages.signal("paid") == cases
    assert len(parsed) == 1
