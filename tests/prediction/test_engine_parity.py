import random
from datetime import timedelta
from decimal import Decimal

import pytest

from engine_ext import Engine
from engine_ext.diagrams import Diagram
from engine_ext.logs import read_log
from engine_ext.prediction.scorer import Scorer
from engine_ext.prediction.training import Settings, train


def claims():
    diagram = Diagram("claim", "Claim")
    start, fork = diagram.add("startEvent"), diagram.add("parallelGateway")
    join, end = diagram.add("parallelGateway"), diagram.add("endEvent")
    diagram.chain(start, diagram.add("userTask", "Register"), fork)
    for name in ("Assess", "Check policy"):
        diagram.chain(fork, diagram.add("userTask", name), join)
    diagram.chain(join, diagram.add("userTask", "Pay"), end)
    return diagram.to_xml()


def run_case(engine, chance):
    now = engine.clock.now()
    variables = {
        "deadline": (now + timedelta(hours=chance.uniform(10, 30))).isoformat(),
        "incident": {
            "day": now.date() - timedelta(chance.randrange(9)),
            "kind": chance.choice("ab"),
        },
        "amount": Decimal(chance.randrange(9999)) / 100,
        "code": chance.choice(["007", "7", ""]),
    }
    case = engine.start("claim", variables)
    while case.tasks:
        engine.clock.advance(timedelta(hours=chance.uniform(0, 10)))
        written = {"effort": timedelta(minutes=chance.randrange(90)), "ok": chance.random() < 0.5}
        case = engine.complete(
            chance.choice(case.tasks).id, written, by=chance.choice(["kim", "lee"])
        )


def test_live_scores_are_those_of_the_exported_log(clock, tmp_path):
    chance, live, marks = random.Random(0), {}, {}
    (tmp_path / "claim.bpmn").write_bytes(claims())
    with Engine(":memory:", clock=clock) as engine:
        engine.deploy(tmp_path / "claim.bpmn")
        for _ in range(50):
            run_case(engine, chance)
        settings = Settings(members=3, units=8, max_updates=10)
        model = train(engine.log.traces("claim"), "ended_at > deadline", settings)
        scorer = Scorer(model)

        @engine.hooks.checkpoint
        def score(case, event):
            prediction, marks[case.id] = scorer.score(
                case.id, marks.get(case.id), [event], case.trace
            )
            live.setdefault(str(case.id), []).append(prediction)

        for _ in range(10):
            run_case(engine, chance)
        for name in ("log.xes", "log.csv"):
            engine.exports.write("claim", tmp_path / name)

    assert scorer.rebuilds == len(live) == 10
    assert len(model.inputs.schema.branches) == 2
    assert model.card.left_out == {}
    for name in ("log.xes", "log.csv"):
        exported = {trace.case: each for trace, each in model.predict(read_log(tmp_path / name))}
        for case, predictions in live.items():
            for one, other in zip(predictions, exported[case], strict=True):
                assert one.probability == pytest.approx(other.probability, abs=1e-5)
                assert one.remaining_seconds == pytest.approx(other.remaining_seconds, abs=1)
                assert (one.deadline, one.outcome) == (other.deadline, other.outcome)
