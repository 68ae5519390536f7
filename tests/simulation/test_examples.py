"""The examples against their papers and logs."""

import re
import runpy
import statistics

import pytest

from engine_ext.core.resources import data_folder
from engine_ext.ppis.definition import final_variables
from tests.simulation.helpers import days, traces_of

PERMIT = data_folder("bpmn") / "permit"


@pytest.mark.parametrize(
    ("version", "approved", "rejected"),
    [
        # Sums of Table 2: A fails after one to four tests, B after any that finished first.
        ("A", 2065, {215, 315, 795, 1965}),
        ("B", 1990, {100, 215, 290, 1435, 1890}),
    ],
)
def test_helicopter_costs_are_the_paper_s(version, approved, rejected):
    ends = [final_variables(trace) for trace in traces_of("helicopter", 150, version=version)]
    assert {end["cost"] for end in ends if end["passed"]} == {approved}
    assert {end["cost"] for end in ends if not end["passed"]} == rejected


def test_orders_take_the_paper_s_paths_before_and_after_the_change():
    paths = {"before": set(), "after": set()}
    for trace in traces_of("orders", 340):
        paths[trace.version].add("".join(event.activity[2] for event in trace.activities))
    assert paths == {"before": {"12367", "12467", "125"}, "after": {"12467", "125"}}


@pytest.mark.parametrize("version", ["P1", "P2", "P3", "P4", "P5"])
def test_simulated_permits_are_like_their_log(version):
    noted = rf"median (\d+) days, (\d+)% past the deadline.\n\[versions.{version}\]"
    median, late = map(int, re.search(noted, (PERMIT / "scenario.toml").read_text()).groups())
    took = [days(trace) for trace in traces_of("permit", 250, version=version)]
    assert statistics.median(took) == pytest.approx(median, rel=0.3)
    assert sum(span > 56 for span in took) / 250 == pytest.approx(late / 100, abs=0.12)


def test_the_permit_scenario_is_what_the_logs_give(shared_data, tmp_path):
    runpy.run_path(str(PERMIT / "rebuild.py"))["main"](shared_data / "logs", tmp_path)
    for built in tmp_path.iterdir():
        assert built.read_text() == (PERMIT / built.name).read_text(), built.name
    assert len(list(tmp_path.iterdir())) == 6
