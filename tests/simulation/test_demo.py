import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from click.testing import CliRunner

from engine_ext import Engine
from engine_ext.cli import demo_command, main
from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.core.resources import data_folder
from engine_ext.simulation.demo import orders, run_demo
from tests.simulation.helpers import one_task


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return run_demo(str(tmp_path_factory.mktemp("demo") / "demo.db"), cases=400)


@pytest.fixture
def earlier(demo, tmp_path):
    return shutil.copy(demo.database, tmp_path / "demo.db")


def test_routing_moves_to_b(demo):
    assert demo.routing.winner == "B"
    assert demo.routing.traffic[-1].shares["B"] > demo.routing.traffic[0].shares["B"]


def test_adaptation_saves_cases_that_are_late_without_it(demo):
    story = demo.adaptation
    assert story.scored == story.cases == 400
    assert story.alarms >= story.adapted + story.control + story.awaiting_approval
    assert 0 < story.late_without - story.late_with <= story.adapted
    with Engine(demo.database) as engine:
        expedited = [
            trace
            for trace in engine.log.traces("permit")
            if any(event.element == "expedited_decision" for event in trace.events)
        ]
        assert {engine.adaptations.alarm(int(t.case)).status for t in expedited} == {"adapted"}


def test_the_miner_retires_br3_and_mark_only_after_the_change(demo):
    retired = {(each.change.task[:3], each.change.subject) for each in demo.mining.retirements}
    assert retired == {("BR3", None), ("BR1", "Mark")}
    assert min(each.case for each in demo.mining.retirements) > demo.mining.changed_at_case
    edges = {edge.source[2] + edge.target[2] for edge in demo.mining.model.edges}
    assert edges == {"12", "24", "25", "46", "67"}  # the paper's Figure 5c


def test_version_a_and_its_history_lead_to_a_version_that_wins(demo):
    proposal, trial = demo.improvement.proposal, demo.improvement.trial
    tests = ["Eligibility Test", "Medical Exam", "Theory Test", "Practical Test"]
    assert proposal.change == [word for test in tests for word in ("--parallel", test)]
    assert trial.same_outcome == trial.cases > 100
    assert trial.winner == "proposed"
    assert trial.mean_seconds / trial.mean_seconds_on_a - 1 == pytest.approx(
        proposal.difference.share, abs=0.08
    )
    with Engine(demo.database) as engine:
        assert [version.label for version in engine.versions.list("licensing")] == ["A", "proposed"]


def test_the_database_is_alive_today(demo):
    with Engine(demo.database) as engine:
        for process in ("helicopter", "permit", "orders", "licensing"):
            [newest] = engine.cases.search(process=process, limit=1)
            assert timedelta(0) < datetime.now(UTC) - newest.started_at < timedelta(days=1)
            assert engine.cases.search(process=process, status="running")
        assert engine.experiments.report("permit").status == "running"
        waiting = engine.adaptations.alarms("permit", status="waiting")
        assert engine.adaptations.approve(waiting[0].case_id).status == "adapted"
        engine.run_due()
        assert engine.incidents.list() == []


def test_the_report_tells_the_stories(demo, monkeypatch):
    monkeypatch.setattr(demo_command, "run_demo", lambda *_, **__: demo)
    text = " ".join(CliRunner().invoke(main, ["demo"]).output.split())
    assert f"B got {demo.routing.cases['B']} cases" in text
    assert f"{demo.adaptation.late_with} late" in text
    assert "and Practical Test in parallel." in text
    assert "Version 'proposed' won on duration" in text
    assert "Task BR3 Give 10% off retired" in text
    result = json.loads(CliRunner().invoke(main, ["demo", "--json"]).output)
    assert result["adaptation"]["adapted"] == demo.adaptation.adapted


def test_a_second_run_replaces_the_first_and_needs_no_torch(earlier):
    program = (
        "import sys; sys.modules['torch'] = sys.modules['onnx'] = None\n"
        "from engine_ext.simulation.demo import run_demo\n"
        "assert run_demo('demo.db', cases=5).adaptation.scored == 5"
    )
    subprocess.run([sys.executable, "-c", program], cwd=earlier.parent, check=True)
    with Engine(earlier) as engine:
        assert len(engine.cases.search()) == 20
    assert [file.name for file in earlier.parent.iterdir()] == ["demo.db"]


def test_a_failed_run_leaves_the_earlier_database(earlier, monkeypatch):
    before = earlier.read_bytes()
    monkeypatch.setattr(orders, "story", lambda play: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_demo(str(earlier), cases=2)
    assert earlier.read_bytes() == before
    assert list(earlier.parent.iterdir()) == [earlier]


@pytest.mark.parametrize("kind", ["database", "text"])
def test_it_never_touches_a_file_that_it_did_not_make(tmp_path, kind):
    file = tmp_path / "demo.db"
    Engine(file).close() if kind == "database" else file.write_text("demo" * 50)
    before = file.read_bytes()
    with pytest.raises(Conflict, match="the demo did not make it"):
        run_demo(str(file))
    assert file.read_bytes() == before


def test_it_keeps_its_own_database_once_that_is_in_use(earlier):
    again = partial(run_demo, str(earlier), cases=2)
    with Engine(earlier) as engine:
        with pytest.raises(Conflict, match="is in use"):
            again()
        engine.deploy(("claim.bpmn", one_task().to_xml(layout=False)))
    with pytest.raises(Conflict, match="holds your process 'claim'"):
        again()


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(InvalidInput, match="there is no folder"):
        run_demo(str(tmp_path / "no" / "demo.db"))


def test_the_shipped_model_is_small():
    assert sum(f.stat().st_size for f in (data_folder("models") / "permit").iterdir()) < 2**20
