"""A version runs with the trust that it was deployed with, or not at all."""

from datetime import timedelta

import pytest

from engine_ext import Conflict, Engine
from tests.runtime.models import ENDS, at, model, tasks, timer

FULL_PYTHON = "def twice(n): return 2 * n\ny = twice(n)"
LARGE = "y = len('x' * n)"  # passes the check, and is refused for a large n


def scripted(code):
    script = f'<scriptTask id="x" scriptFormat="python"><script>{code}</script></scriptTask>'
    limit = f'<boundaryEvent id="limit" attachedToRef="a">{timer("P1D")}</boundaryEvent>'
    return model(ENDS, tasks("a"), script, limit, "start > a > x > end", "limit > x")


@pytest.fixture
def trusting(database_url, clock):
    with Engine(database_url, clock=clock, trust_scripts=True) as node:
        yield node


def test_a_node_without_trust_lists_and_cancels_but_does_not_step(engine, trusting, clock):
    trusting.deploy(scripted(FULL_PYTHON))
    first, second = (trusting.start("p", {"n": 2}) for _ in range(2))
    assert [task.name for task in engine.tasks.list()] == ["Task a"] * 2
    for refused in (lambda: engine.start("p"), lambda: engine.complete(first.tasks[0].id)):
        with pytest.raises(Conflict, match="trust_scripts"):
            refused()
    assert engine.cases.cancel(first.id).status == "cancelled"
    clock.advance(timedelta(days=1))
    engine.run_due()
    assert (at(engine.instance(second.id)), engine.incidents.list()) == (["a"], [])
    trusting.run_due()
    assert engine.instance(second.id).variables["y"] == 4


def test_a_trusted_version_runs_anywhere_until_a_script_needs_the_trust(engine, trusting):
    trusting.deploy(scripted(LARGE))
    assert engine.complete(engine.start("p", {"n": 3}).tasks[0].id).variables["y"] == 3
    task = engine.start("p", {"n": 10**8}).tasks[0].id
    with pytest.raises(Conflict, match="trust_scripts"):
        engine.complete(task)
    assert trusting.complete(task).variables["y"] == 10**8


def test_an_untrusted_version_gains_nothing_on_a_trusting_node(engine, trusting):
    engine.deploy(scripted(LARGE))
    case = trusting.complete(trusting.start("p", {"n": 10**8}).tasks[0].id)
    assert [wait.kind for wait in case.waits] == ["incident"]
