from datetime import timedelta

import pytest

from engine_ext import Conflict, Engine, NotFound
from tests.runtime.models import chain, finish, snapshot


def test_erasing_leaves_no_trace_and_spares_the_others(engine):
    engine.deploy(chain("a"))
    kept = finish(engine, engine.start("p", {"name": "public"}))
    case = engine.start("p", {"name": "diagnosis"}, key="diagnosis-key")
    engine.messages.send("unread", {"text": "diagnosis"}, key="diagnosis-key")
    with pytest.raises(Conflict, match="Cancel it first"):
        engine.erasure.erase(case.id)
    engine.cases.set_variables(case.id, {"more": "diagnosis"})
    engine.cases.cancel(case.id, reason="diagnosis")

    engine.erasure.erase(case.id, by="officer")
    assert "diagnosis" not in str(snapshot(engine))
    assert engine.instance(kept.id) == kept
    assert (engine.audit.list()[0].action, engine.audit.list()[0].by) == ("erase", "officer")
    with pytest.raises(NotFound):
        engine.history(case.id)
    assert engine.start("p").id > case.id


def test_erased_data_leaves_the_sqlite_files(tmp_path):
    with Engine(tmp_path / "engine.db") as engine:
        engine.deploy(chain("a", "b"))
        engine.erasure.erase(finish(engine, engine.start("p", {"name": "diagnosis" * 2000})).id)
        assert not any(b"diagnosis" in file.read_bytes() for file in tmp_path.iterdir())


def test_retention_erases_only_cases_that_ended_long_enough_ago(engine, clock):
    engine.deploy(chain("a"))
    engine.erasure.set_retention("p", "P30D")
    finish(engine, engine.start("p", key="old"))
    engine.start("p", key="open")
    slow = engine.start("p", key="slow")
    clock.advance(timedelta(days=20))
    finish(engine, slow)
    clock.advance(timedelta(days=11))
    engine.run_due()
    assert [case.key for case in engine.cases.search()] == ["slow", "open"]

    engine.erasure.set_retention("p", None)
    clock.advance(timedelta(days=100))
    engine.run_due()
    assert len(engine.cases.search()) == 2
