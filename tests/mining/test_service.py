import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from engine_ext import Engine
from engine_ext.core.errors import InvalidInput, NotFound
from engine_ext.core.resources import data_folder
from engine_ext.diagrams import Diagram
from engine_ext.logs import read_log
from engine_ext.mining import Miner
from engine_ext.mining.live import store
from tests.mining.logs import BEGIN, pairs


@pytest.fixture(autouse=True)
def short_journal(monkeypatch):
    monkeypatch.setattr(store, "JOURNAL_BATCHES", 4)


def chain(*tasks):
    diagram = Diagram("claims")
    inner = [diagram.add("userTask", task) for task in tasks]
    diagram.chain(diagram.add("startEvent"), *inner, diagram.add("endEvent"))
    return ("claims.bpmn", diagram.to_xml(layout=False))


def finish(engine, case):
    while case.tasks:
        engine.clock.advance(timedelta(minutes=1))
        case = engine.complete(case.tasks[0].id, by="kim")


def recount(engine, process, version=None):
    miner = Miner()
    miner.add(engine.log.traces(process, version=version))
    return miner.discover()


def counts(found):
    tasks = found.model.activities
    return found.model.cases, found.follows, [(t.name, t.count, t.starts, t.ends) for t in tasks]


def post(engine, case, activity, minute, **more):
    engine.posting.post("legacy", case, activity, time=BEGIN + timedelta(minutes=minute), **more)


def test_interleaved_cases_are_counted_for_the_process_and_each_version(engine, clock):
    engine.deploy(chain("Check", "Pay"), label="A")
    engine.deploy(chain("Check", "Approve", "Pay"), label="B")
    draw = random.Random(1)
    cases = [engine.start("claims", version=version) for version in "AB" * 8]
    while len(cases := [case for case in cases if case.tasks]) > 3:
        clock.advance(timedelta(hours=1))
        case = cases.pop(draw.randrange(len(cases)))
        cases.append(engine.complete(case.tasks[0].id, by=draw.choice(["kim", "lee"])))
        engine.run_due()
    engine.cases.cancel(cases[0].id)
    engine.run_due()
    for version in (None, "A", "B"):
        assert engine.mining.model("claims", version) == recount(engine, "claims", version).model
    assert pairs(engine.mining.model("claims", "B").edges) == {"Check Approve", "Approve Pay"}


def test_a_batch_that_fails_counts_once_when_it_is_retried(engine, monkeypatch):
    engine.deploy(chain("Check", "Pay"))
    append = store.MinerStore.append

    def crash(*arguments):
        append(*arguments)
        raise RuntimeError("power cut")

    for _ in range(6):
        finish(engine, engine.start("claims"))
        with monkeypatch.context() as patched:
            patched.setattr(store.MinerStore, "append", crash)
            engine.run_due()
        engine.run_due()
    assert engine.mining.discover("claims").follows == {("Check", "Pay"): 6}


def test_nodes_share_the_work_and_the_model(engine, database_url, clock):
    engine.deploy(chain("Check", "Pay"))
    with Engine(database_url, clock=clock, durability="normal") as other:

        def work(node):
            for _ in range(10):
                finish(node, node.start("claims"))
                node.run_due()
                node.mining.model("claims")

        with ThreadPoolExecutor() as pool:
            list(pool.map(work, (engine, other)))
        other.run_due()
        for node in (engine, other):
            assert node.mining.discover("claims").follows == {("Check", "Pay"): 20}


def test_a_migrated_case_moves_to_its_new_version(engine):
    engine.deploy(chain("Check", "Pay"), label="A")
    engine.deploy(chain("Check", "Pay", "File"), label="B")
    case = engine.complete(engine.start("claims").tasks[0].id)
    engine.run_due()
    engine.migrate("claims", "B")
    finish(engine, engine.instance(case.id))
    engine.run_due()
    assert engine.mining.model("claims", "A").events == 0
    for version in (None, "B"):
        assert counts(engine.mining.discover("claims", version)) == counts(
            recount(engine, "claims")
        )


@pytest.mark.parametrize("seed", range(3))
def test_late_events_and_reopened_cases_equal_a_recount(engine, seed):
    draw = random.Random(seed)
    engine.posting.set_ending("legacy", ["Close"])
    for minute in draw.sample(range(1000), 50):
        post(engine, draw.choice("12345"), draw.choice(["A", "B", "C", "Close"]), minute)
        if draw.random() < 0.6:
            engine.run_due()
    engine.run_due()
    assert counts(engine.mining.discover("legacy")) == counts(recount(engine, "legacy"))


def test_activities_past_the_limit_do_not_stop_the_mining(engine, monkeypatch):
    monkeypatch.setattr("engine_ext.mining.live.pieces.MAX_ACTIVITIES", 3)
    for minute, activity in enumerate("ABCDEF"):
        post(engine, "1", activity, minute)
        engine.run_due()
    tasks = {task.name: task.count for task in engine.mining.model("legacy").activities}
    assert tasks == {"A": 1, "B": 1, "[other activities]": 4}


def test_the_feed_and_the_differences_tell_that_a_rule_was_dropped(engine, clock):
    folder = data_folder("bpmn") / "orders"
    for label, orders in [("before", 30), ("after", 45)]:
        engine.deploy(folder / "orders.bpmn", folder / f"{label}.dmn", label=label)
        changed = clock.now()
        for number in range(orders):
            clock.advance(timedelta(days=1))
            order = {"approved": number % 3 > 0, "price": 600 * (number % 3), "product": "pen"}
            case = engine.start("orders", order, version=label)
            while case.tasks:
                case = engine.complete(case.tasks[0].id, order)
    engine.run_due()
    [task] = [c for c in engine.mining.changes("orders", since=changed) if c.what == "task"]
    assert (task.task[:3], task.action) == ("BR3", "retired")
    assert "retired" in engine.mining.map("orders")
    assert not engine.mining.model("orders", "before").retired
    assert engine.mining.differences("orders") == []

    engine.mining.configure("orders", retirement="never", by="kim")
    assert not engine.mining.model("orders").retired
    assert engine.audit.list()[0].by == "kim"


def test_the_bpmn_mined_from_helpdesk_deploys_and_runs_to_the_end(shared_data):
    miner, draw = Miner(), random.Random(1)
    miner.add(read_log(shared_data / "logs/helpdesk.xes.gz"))
    found = miner.discover()
    with Engine(":memory:") as engine:
        engine.deploy(("helpdesk.bpmn", found.bpmn("helpdesk")))
        for _ in range(50):
            assert walk(engine, engine.start("helpdesk"), draw).status == "completed"
        assert found.conformance(engine.log.traces("helpdesk")).fitting == 50


def walk(engine, case, draw):
    while case.tasks:
        task = draw.choice(case.tasks)
        case = engine.complete(
            task.id, choice=draw.choice(task.options).id if task.options else None
        )
    return case


def test_posted_events_become_a_version_that_runs_as_observed(engine):
    engine.posting.set_ending("legacy", ["E"])
    for case, path in enumerate(["ABCE", "ACBE", "ADE", "ABXCE", "ACBXE", "ABCXE"] * 3):
        for minute, activity in enumerate(path):
            post(engine, str(case), activity, 10 * case + minute)
    engine.run_due()
    assert engine.mining.conformance("legacy").fitness == 1
    assert b"parallelGateway" in engine.mining.bpmn("legacy")
    label = engine.mining.deploy("legacy").label
    draw = random.Random(1)
    for _ in range(10):
        assert walk(engine, engine.start("legacy"), draw).status == "completed"
    engine.run_due()
    assert engine.mining.differences("legacy") == []
    assert engine.mining.model("legacy", label).cases == 10


def test_wrong_requests_name_the_cause(engine):
    with pytest.raises(NotFound, match="no process"):
        engine.mining.model("claims")
    engine.deploy(chain("Check"))
    assert engine.mining.model("claims", "v1").cases == 0
    with pytest.raises(NotFound, match="no version"):
        engine.mining.model("claims", "v9")
    with pytest.raises(InvalidInput, match="Nothing has been mined"):
        engine.mining.deploy("claims")
    with pytest.raises(InvalidInput, match="no threshold 'colour'"):
        engine.mining.configure("claims", colour=1)
    post(engine, "1", "A", 0)
    with pytest.raises(NotFound, match="no diagram"):
        engine.mining.differences("legacy")
