import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from lxml import etree

from engine_ext.cli import main
from engine_ext.core.errors import InvalidInput
from engine_ext.core.resources import data_folder
from engine_ext.logs import read_log
from engine_ext.simulation import load_scenario
from engine_ext.simulation.rehearsal import rehearse
from tests.simulation.helpers import HEAD, one_task, write_scenario

RACE = """
    cases = 120
    versions.A = { files = ["a.bpmn"], tasks.review.duration.uniform = [4, 6] }
    versions.B = { files = ["a.bpmn"], tasks.review.duration.uniform = [1, 3] }
    ppi = { name = "wait", measure = "duration", better = "lower", target = "P3DT12H" }
    experiment.history = 40
"""


def simulate(*arguments):
    return CliRunner().invoke(main, ["simulate", *map(str, arguments)])


def test_routers_are_compared_with_each_version_alone(tmp_path):
    shares = []
    scenario = load_scenario(write_scenario(tmp_path, RACE))
    rehearsal = rehearse(scenario, ["thompson", "split"], goal="earn", progress=shares.append)
    thompson, split, only_a, only_b = rehearsal.outcomes
    assert rehearsal.best == "B"
    assert only_a.mean / 86400 == pytest.approx(5, abs=0.2)
    assert only_a.mean - only_b.mean == pytest.approx(3 * 86400)  # the same luck, three days later
    assert (only_a.missed_share, only_b.missed_share) == (1, 0)
    assert only_b.mean < thompson.mean < split.mean < only_a.mean
    assert split.missed_share == split.cases["A"] / 120
    assert thompson.traffic[-1].shares["B"] > 0.8
    assert [verdict.winner for verdict in split.verdicts] == ["B"]
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_the_command_prints_a_table_and_writes_a_chart_and_a_log(tmp_path):
    write_scenario(tmp_path, RACE)
    chart, log = tmp_path / "traffic.svg", tmp_path / "cases.xes"
    result = simulate(tmp_path, "--cases", 20, "--chart", chart, "--log", log)
    assert result.exit_code == 0, result.output
    names = {"survival", "ltavgr", "thompson", "split"}
    assert names <= {line.split()[0] for line in result.output.splitlines() if line.strip()}
    assert names <= {node.text for node in etree.parse(chart).iter("{*}text")}
    assert [len(trace.events) for trace in read_log(log)] == [1] * 20


def test_json_is_the_same_for_the_same_seed(tmp_path):
    write_scenario(tmp_path, RACE)
    arguments = (tmp_path, "--cases", 30, "--router", "ltavgr", "--runs", 2, "--json")
    first, again = (json.loads(simulate(*arguments).output) for _ in range(2))
    assert first == again
    assert first["seeds"] == [1, 2]
    assert sum(first["outcomes"][0]["cases"].values()) == 30


def test_one_version_is_simply_played(tmp_path):
    write_scenario(tmp_path, HEAD + "tasks.review.duration = 3")
    assert " 3 days" in simulate(tmp_path, "--cases", 3).output
    assert "a router needs two" in simulate(tmp_path, "--router", "split").output


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (('"lower"', '"less"'), "scenario.toml: ppi: .*less"),
        (("history = 40", "contxt = []"), "scenario.toml: experiment: .*contxt"),
        (('measure = "duration"', 'expression = "price"'), "PPI"),
        (('B = { files = ["a', 'B = { files = ["other'), "one process id.*claim, other"),
    ],
)
def test_bad_settings_are_refused(tmp_path, change, complaint):
    (tmp_path / "other.bpmn").write_bytes(one_task("other").to_xml(layout=False))
    write_scenario(tmp_path, RACE.replace(*change))
    with pytest.raises(InvalidInput, match=complaint):
        rehearse(load_scenario(tmp_path), ["split"], cases=3)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--cases", "0"], "Ask for 1 to"),
        (["--chart", "x.png"], "must end in .svg"),
        (["--log", "no/such/x.xes"], "there is no folder"),
    ],
)
def test_bad_flags_get_one_message(arguments, complaint):
    result = simulate("orders", *arguments)
    assert (result.exit_code, len(result.output.splitlines())) == (1, 1)
    assert complaint in result.output


def test_the_manual_s_scenario_runs(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "simulation.md").read_text(encoding="utf-8")
    text = manual.split("```toml")[1].split("```")[0].replace('"b.bpmn"', '"a.bpmn"')
    write_scenario(tmp_path, text)
    shutil.copy(data_folder("bpmn") / "orders" / "after.dmn", tmp_path / "rules.dmn")
    [outcome] = rehearse(load_scenario(tmp_path), ["split"], cases=10).outcomes
    assert (sum(outcome.cases.values()), outcome.unfinished) == (10, 0)


def test_the_command_says_why_a_win_is_held_back(tmp_path):
    scenario = """cases = 80
        versions.A.files = ["a.bpmn"]
        versions.B.files = ["b.bpmn"]
        versions.A.tasks.review = { duration.uniform = [2, 3], set.approved = true }
        versions.B.tasks.review = { duration = 0.1, set.approved = false }
        experiment = { history = 30, router = "split" }"""
    (write_scenario(tmp_path, scenario) / "b.bpmn").write_bytes(
        one_task().to_xml(layout=False) + b" "
    )
    said = " ".join(CliRunner().invoke(main, ["simulate", str(tmp_path)]).output.split())
    assert "B held back" in said
    assert "100% of the cases of B end with approved = false" in said
