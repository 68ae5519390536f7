import subprocess
import sys

import pytest

from benchmarks.adaptation_world import DAY, PROCESS, World, diagram
from engine_ext import Conflict, InvalidInput, NotFound
from engine_ext.core.resources import data_folder
from engine_ext.logs import read_log
from engine_ext.prediction.storage import CorruptModel
from tests.adaptation.parcels import delivered, inspected, registered, step, wait
from tests.runtime.models import snapshot


def assert_as_predicted(engine, model, traces, case_ids):
    for case_id, (_, predictions) in zip(case_ids, model.predict(traces), strict=True):
        risks = engine.models.risks(case_id)
        assert risks
        for risk in risks:
            expected = predictions[risk.checkpoint - 1]
            assert risk.probability == pytest.approx(expected.probability, abs=1e-5)
            assert risk.reliability == pytest.approx(expected.reliability)
            assert risk.remaining_seconds == pytest.approx(expected.remaining_seconds, rel=1e-3)
            assert risk.next_activities[0][0] == expected.next_activities[0][0]


def assert_as_from_history(engine, model, *case_ids):
    assert_as_predicted(engine, model, engine.log.traces_of(case_ids), case_ids)


@pytest.mark.parametrize("name", ["log.xes", "log.csv"])
def test_live_predictions_equal_those_from_the_exported_log(scratch, model, tmp_path, name):
    world = World(scratch)
    scratch.models.add(PROCESS, model.files)
    scratch.adaptations.configure(PROCESS, mode="automatic", variables={"express": True}, seed=1)
    world.run(30)
    assert scratch.adaptations.counts(PROCESS)["adapted"]
    scratch.exports.write(PROCESS, tmp_path / name)
    traces = list(read_log(tmp_path / name))
    assert_as_predicted(scratch, model, traces, range(1, 31))
    assert [len(scratch.models.risks(case)) for case in range(1, 31)] == [4] * 30


def test_a_warm_case_is_not_read_again(scored):
    delivered(scored, inspected(scored))
    scorer = scored.models._registry.loaded[PROCESS].scorer
    assert (scorer.rebuilds, len(scorer)) == (1, 0)


def test_an_undone_step_and_another_node_leave_no_stale_state(scored, other_node, model):
    case = registered(scored)
    with pytest.raises(ZeroDivisionError), scored.db.transaction():
        step(scored, case, damaged=True)
        raise ZeroDivisionError
    case = step(other_node, case, damaged=False)
    delivered(scored, case)
    assert_as_from_history(scored, model, case.id)


def test_rules_unknown_activities_and_missing_values_are_scored(engine, model):
    folder = data_folder("bpmn") / "orders"
    process = engine.deploy(folder / "orders.bpmn", folder / "before.dmn").process
    engine.models.add(process, model.files)
    case = engine.start(process, {"approved": True, "price": 50, "damaged": [1, {}]})
    while case.tasks:
        case = step(engine, case)
    assert any(event.kind == "rule" for event in engine.history(case.id))
    assert engine.incidents.list() == []
    assert_as_from_history(engine, model, case.id)


def test_posted_cases_are_scored_and_a_late_event_takes_its_place(scored, model, clock):
    began = clock.now()
    clock.advance(5 * DAY)
    post = scored.posting.post
    post(PROCESS, "P-1", "Register", time=began)
    post(PROCESS, "P-1", "Ship", time=began + 2 * DAY)
    post(PROCESS, "P-1", "Inspect", time=began + DAY, data={"damaged": True})
    case_id = post(PROCESS, "P-1", "Deliver", time=began + 3 * DAY).case_ids["P-1"]
    [(_, predictions)] = model.predict(scored.log.traces_of([case_id]))
    risks = scored.models.risks(case_id)
    assert [risk.checkpoint for risk in risks] == [1, 2, 4]
    assert risks[-1].probability == pytest.approx(predictions[-1].probability, abs=1e-5)


def test_every_node_follows_a_switch_and_a_rollback(scored, other_node, model, tmp_path):
    model.save(tmp_path / "model")
    second = scored.models.add(PROCESS, tmp_path / "model", by="kim")
    assert (second.number, second.active, second.card) == (2, False, model.card)
    case = registered(other_node)
    scored.models.activate(PROCESS, 2)
    case = step(other_node, case, damaged=True)
    scored.models.deactivate(PROCESS)
    case = step(other_node, case)
    assert [scored.models.roll_back(PROCESS).number for _ in range(2)] == [2, 1]
    step(other_node, case)
    scores = [(risk.checkpoint, risk.model) for risk in scored.models.risks(case.id)]
    assert scores == [(1, 1), (2, 2), (4, 1)]
    assert_as_from_history(scored, model, case.id)
    assert [(m.number, m.active) for m in scored.models.list(PROCESS)] == [(2, False), (1, True)]
    assert scored.models.files(PROCESS, 2) == model.files
    assert scored.audit.list()[0].action == "roll back model"
    with pytest.raises(Conflict, match="no earlier model"):
        scored.models.roll_back(PROCESS)


def test_a_corrupt_model_is_refused_and_changes_nothing(scored, model):
    scored.models.add(PROCESS, model.files)
    damage = "UPDATE model_files SET content = ? WHERE number = 2 AND name = 'step.onnx'"
    scored.db.execute(damage, (b"rot",))
    before = snapshot(scored)
    with pytest.raises(CorruptModel, match=r"step\.onnx"):
        scored.models.add(PROCESS, model.files | {"step.onnx": b"rot"})
    with pytest.raises(CorruptModel, match=r"step\.onnx"):
        scored.models.activate(PROCESS, 2)
    for number in (3, 2**70, "1"):
        with pytest.raises(NotFound, match="no model"):
            scored.models.activate(PROCESS, number)
    assert snapshot(scored) == before


def test_a_model_that_rots_while_active_does_not_stop_cases(scored, other_node):
    case = inspected(scored)
    scored.db.execute("DELETE FROM model_files WHERE name = 'inputs.json'")
    assert delivered(other_node, case).status == "completed"
    other_node.run_due()
    [incident] = scored.incidents.list()
    assert "inputs.json is missing" in incident.message


def test_a_model_must_predict_the_ppi_that_it_is_added_for(engine, model):
    engine.deploy(diagram())
    engine.ppis.define(PROCESS, "same", measure="duration", target="P10D")
    engine.ppis.define(PROCESS, "other", measure="duration", target="P9D")
    assert engine.models.add(PROCESS, model.files, ppi="same").target.ppi.name == "same"
    with pytest.raises(InvalidInput, match="not the PPI 'other'"):
        engine.models.add(PROCESS, model.files, ppi="other")


def test_cases_at_risk_are_the_open_ones_that_can_still_be_saved(scored):
    overdue = inspected(scored)
    wait(scored, 10)
    delivered(scored, inspected(scored))
    safe, risky = inspected(scored, damaged=False), inspected(scored, key="K")
    [found] = scored.models.at_risk(PROCESS)
    assert (found.case_id, found.key, found.risk) == (
        risky.id,
        "K",
        scored.models.risks(risky.id)[-1],
    )
    assert [each.case_id for each in scored.models.at_risk(PROCESS, least=0)] == [risky.id, safe.id]
    assert scored.models.count_at_risk(PROCESS, least=0) == 2
    step(scored, overdue)
    assert scored.models.risks(overdue.id)[-1].outcome is True


def test_live_quality_counts_ended_and_overdue_cases(scored):
    assert scored.models.quality(PROCESS).observed is None
    inspected(scored)  # it never ends
    delivered(scored, inspected(scored), days=12)
    delivered(scored, inspected(scored, damaged=False))
    scored.run_due()
    quality = scored.models.quality(PROCESS)
    # Each late case was in doubt after two activities, and the other one after three.
    assert (quality.cases, quality.observed.count) == (3, 7)
    assert quality.observed.violation_rate == pytest.approx(4 / 7)


def test_drift_raises_an_incident_and_adapting_does_not(scratch, model):
    world = World(scratch, seed=3, effectiveness=1)
    scratch.models.add(PROCESS, model.files)
    scratch.adaptations.configure(
        PROCESS, mode="automatic", variables={"express": True}, untreated=0.3, timer=False, seed=3
    )
    world.run(250, finish=False)
    quality = scratch.models.quality(PROCESS)
    assert quality.adapted > 40
    assert quality.observed.violation_rate == pytest.approx(quality.predicted_rate, abs=0.1)
    assert scratch.incidents.list() == scratch.incidents.list(resolved=True) == []

    world.risk[False] = 1
    world.run(350, finish=False)
    [incident] = scratch.incidents.list()
    assert (incident.source, incident.process) == ("drift", PROCESS)
    scratch.models.deactivate(PROCESS)
    assert scratch.incidents.list() == []


def test_an_engine_without_a_model_imports_no_network_library():
    script = """if True:
        import sys
        from benchmarks.adaptation_world import START, World
        from engine_ext import Engine, ManualClock
        World(Engine(":memory:", clock=ManualClock(START))).run(2)
        print({"torch", "onnx", "onnxruntime"} & set(sys.modules))"""
    root = data_folder("bpmn").parent
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root).strip() == b"set()"
