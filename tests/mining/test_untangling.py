"""The automatic choice of how much to leave out."""

import json
import random
from collections import Counter

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.mining_models import Models
from benchmarks.mining_quality import mined
from engine_ext.cli import main
from engine_ext.core.errors import InvalidInput
from engine_ext.core.stored import Format
from engine_ext.logs import read_log, write_log
from engine_ext.mining import Miner, Thresholds
from tests.mining.logs import discover, pairs, traces
from tests.mining.test_outputs import WORDS, assert_sound

MAIN_PATH = {"A B", "B C", "C D", "D E", "E F", "F G"}


def with_detours(cases=300):
    """After any task of A to G, one case in six jumps to any other."""
    draw = random.Random(1)
    for _ in range(cases):
        path = [0]
        while path[-1] < 6:
            path.append(draw.randrange(7) if draw.random() < 1 / 6 else path[-1] + 1)
        yield " ".join("ABCDEFG"[place] for place in path)


TANGLED = list(with_detours())


def test_the_path_under_the_detours_is_found():
    miner = mined(traces(TANGLED))
    found = miner.discover()
    assert pairs(found.model.edges) == MAIN_PATH
    assert found.conformance().fitting == TANGLED.count("A B C D E F G")
    assert pairs(miner.discover(Thresholds()).model.edges) > MAIN_PATH


def test_the_chosen_thresholds_give_the_same_model_when_set():
    miner = mined(traces(TANGLED))
    found = miner.discover()
    fixed = Miner.load(miner.dump()).discover(found.thresholds.changed(automatic=False))
    assert (fixed.model, fixed.bpmn()) == (found.model, found.bpmn())


def test_a_tidy_model_keeps_its_parallel_work_and_rare_branches():
    models = Models(3)
    miner = mined(models.log(models.model(), range(100)))
    assert miner.discover().model == miner.discover(Thresholds()).model


def test_a_few_cases_hold_no_noise():
    assert discover(TANGLED[:19], automatic=True).thresholds.choice is None


@given(
    st.lists(st.tuples(WORDS, st.integers(1, 12)), max_size=8),
    st.sampled_from([0, 0.1, 0.5, 1]),
    st.booleans(),
)
@settings(max_examples=40)
def test_any_simplification_is_sound_and_keeps_every_task(variants, noise, blocks):
    cases = [case for case, count in variants for _ in range(count)]
    found = discover(cases, noise=noise, blocks=blocks, retirement="never")
    assert_sound(found.bpmn())
    assert found.net.places.keys() == set(" ".join(cases).split())


def test_a_join_keeps_an_edge_from_each_parallel_branch():
    """B and its alternative X run beside C. After them, D is much rarer than F."""
    orders = ["A B C", "A C B", "A X C", "A C X"]
    cases = [f"{order} {last}" for last in "FFFFFFFFD" * 3 for order in orders]
    edges = discover(cases, noise=0.5, retirement="never").graph.edges
    assert {source for source, target in edges if target == "D"} == {"B", "C"}


def test_without_blocks_parallel_work_appears_in_the_orders_seen():
    found = discover(["A B C D", "A C B D"] * 10, blocks=False)
    assert pairs(found.model.edges) == {"A B", "A C", "B C", "C B", "B D", "C D"}
    assert b"parallelGateway" not in found.bpmn()


@pytest.mark.parametrize("wrong", [{"noise": 2}, {"blocks": "no"}, {"automatic": 1}])
def test_wrong_settings_are_refused(wrong):
    with pytest.raises(InvalidInput, match=next(iter(wrong))):
        Thresholds(**wrong)


@pytest.mark.parametrize(
    ("flags", "automatic"),
    [
        ("", True),
        ("--retirement never", True),
        ("--dependency 0.9", False),
        ("--no-automatic", False),
    ],
)
def test_the_command_chooses_unless_told(tmp_path, flags, automatic):
    write_log(log := tmp_path / "log.csv", traces(TANGLED))
    line = ["mine", str(log), *flags.split()]
    found = json.loads(CliRunner().invoke(main, [*line, "--json"]).stdout)
    assert (found["thresholds"]["automatic"], len(found["edges"]) == 6) == (automatic, automatic)
    assert ("left out" in " ".join(CliRunner().invoke(main, line).stdout.split())) == automatic


@pytest.fixture
def mining(engine, tmp_path):
    write_log(tmp_path / "log.xes", traces(TANGLED))
    engine.imports.add("desk", tmp_path / "log.xes")
    engine.run_due()
    return engine.mining


def test_the_engine_chooses_until_the_owner_sets_a_threshold(mining):
    assert mining.configure("desk", retirement="never").noise > 0
    assert pairs(mining.model("desk").edges) == MAIN_PATH
    assert mining.configure("desk", share=0.05) == Thresholds(retirement="never")
    assert pairs(mining.model("desk").edges) > MAIN_PATH
    mining.configure("desk", automatic=True)
    assert pairs(mining.model("desk").edges) == MAIN_PATH


def test_thresholds_that_the_first_release_stored_stay_fixed(engine, mining):
    stored = {"dependency": 0.9, "observations": 10, "relative_to_best": 0.05, "loop1": 0.9}
    stored |= {
        "loop2": 0.9,
        "parallel": 0.1,
        "obsolete": 0.99,
        "share": 0.05,
        "retirement": "sound",
    }
    engine.processes.put("desk", Format("mining", dict), stored)
    assert not mining.thresholds("desk").automatic
    assert pairs(mining.model("desk").edges) > MAIN_PATH


def test_on_sepsis_it_aligns_as_well_as_split_miner(shared_data):
    """The peer's F-score is from pm4py's own alignments: fitness 0.7286, precision 0.9801."""
    from benchmarks.mining_fscore_quality import as_petri_net, scores

    log = list(read_log(shared_data / "sepsis.csv.gz"))
    variants = Counter(tuple(event.activity for event in trace.activities) for trace in log)
    assert scores(as_petri_net(mined(log).discover().bpmn()), variants)[2] >= 0.836
