from datetime import timedelta

import pytest

from engine_ext import InvalidInput
from tests.runtime.models import at, chain, deadline, finish, parallel, snapshot


def test_cases_move_with_their_variables_or_stay_with_a_reason(engine):
    engine.deploy(chain("a", "gone", "z"), label="A")
    engine.deploy(chain("a", "added", "z"), label="B")
    movable = engine.start("p", {"fee": 5})
    stuck = engine.complete(engine.start("p").tasks[0].id)
    engine.tasks.claim(movable.tasks[0].id, by="clerk")

    before = snapshot(engine)
    rehearsed = engine.migrate("p", "B", dry_run=True)
    assert snapshot(engine) == before
    assert engine.migrate("p", "B", by="operator") == rehearsed
    assert [move.moved for move in rehearsed] == [True, False]
    assert "gone" in rehearsed[1].reason
    assert engine.instance(stuck.id) == stuck

    assert engine.tasks.get(movable.tasks[0].id).assignee == "clerk"
    moved = engine.complete(movable.tasks[0].id)
    assert (moved.version, at(moved), moved.variables) == ("B", ["added"], {"fee": 5})


def test_a_timer_keeps_its_due_time(engine, clock):
    engine.deploy(deadline("P14D", "late"), label="A")
    engine.deploy(deadline("P14D", "escalate"), label="B")
    case = engine.start("p")
    clock.advance(timedelta(days=10))
    engine.migrate("p", "B", cases=[case.id])
    clock.advance(timedelta(days=4))
    engine.run_due()
    assert at(engine.instance(case.id)) == ["escalate"]


def test_parallel_tokens_follow_a_mapping(engine):
    engine.deploy(parallel("left", "right"), label="A")
    engine.deploy(parallel("left", "other"), label="B")
    case = engine.start("p")
    engine.complete(next(task.id for task in case.tasks if task.element == "left"))
    with pytest.raises(InvalidInput, match="'typo'"):
        engine.migrate("p", "B", mapping={"right": "typo"})
    engine.migrate("p", "B", source="A", mapping={"right": "other"})
    assert engine.cases.token_counts("p", "B") == {"other": 1}
    assert finish(engine, engine.instance(case.id)).status == "completed"
