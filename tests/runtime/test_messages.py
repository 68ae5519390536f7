from datetime import timedelta

import pytest

from engine_ext import NotFound
from tests.runtime.models import ENDS, PAID, at, catching, event, model, tasks


def waiting(engine, key):
    return engine.complete(engine.start("p", key=key).tasks[0].id)


def test_a_message_reaches_only_the_case_with_its_key(engine):
    engine.deploy(catching("message"))
    first, second = waiting(engine, "1"), waiting(engine, "2")
    reached = engine.messages.send("paid", {"amount": 5}, key="2", by="bank")
    assert (reached.id, at(reached), reached.variables) == (second.id, ["b"], {"amount": 5})
    assert engine.history(second.id)[-1].participant == "bank"
    assert at(engine.instance(first.id)) == []


def test_an_early_message_is_kept_for_a_while_and_used_once(engine, clock):
    engine.deploy(catching("message"))
    engine.deploy(catching("message", process="q"))
    assert engine.messages.send("paid", key="early") is None
    engine.messages.send("paid", key="too early", keep=timedelta(hours=1))
    clock.advance(timedelta(hours=2))
    assert at(waiting(engine, "early")) == ["b"]
    assert at(engine.complete(engine.start("q", key="early").tasks[0].id)) == []
    assert at(waiting(engine, "too early")) == []


@pytest.mark.parametrize("kind", ["message", "signal"])
def test_a_suspended_case_gets_what_it_missed_on_resuming(engine, clock, kind):
    engine.deploy(catching(kind))
    case = engine.cases.suspend(waiting(engine, "1").id)
    if kind == "message":
        engine.messages.send("paid", key="1")
    else:
        engine.messages.signal("paid")
    clock.advance(timedelta(days=30))
    engine.run_due()
    assert at(engine.instance(case.id)) == []
    assert at(engine.cases.resume(case.id)) == ["b"]


def test_a_signal_reaches_all_that_wait_and_is_not_kept(engine):
    engine.deploy(catching("signal"))
    cases = [waiting(engine, key) for key in "12"]
    assert engine.messages.signal("paid") == [case.id for case in cases]
    assert at(waiting(engine, "3")) == []


def test_a_thrown_message_starts_or_reaches_the_case_with_the_same_key(engine):
    throw = event("intermediateThrowEvent", "message", "throw")
    engine.deploy(model(ENDS, throw, "start > throw > end", roots=PAID, process="sender"))
    start = event("startEvent", "message", "start") + '<endEvent id="end"/>'
    engine.deploy(model(start, tasks("ship"), "start > ship > end", roots=PAID, process="shop"))
    engine.deploy(catching("message"))
    known = waiting(engine, "known")
    for key in ("known", "new"):
        engine.start("sender", key=key)
    engine.run_due()
    assert at(engine.instance(known.id)) == ["b"]
    assert [case.key for case in engine.cases.search(process="shop")] == ["new"]


def test_a_message_without_an_address_is_refused(engine):
    with pytest.raises(NotFound, match="key"):
        engine.messages.send("paid")
