import random

import pytest

from benchmarks.mining_models import Models, true_edges
from benchmarks.mining_quality import kappa, mined
from engine_ext.logs import read_log
from engine_ext.mining.model import Conformance
from tests.mining.logs import discover, gateways, pairs, traces


def interleaved(draw, *branches):
    waiting, done = [branch.split() for branch in branches], []
    while waiting := [branch for branch in waiting if branch]:
        done.append(draw.choice(waiting).pop(0))
    return " ".join(done)


def test_long_branches_keep_only_their_own_edges():
    draw = random.Random(1)
    cases = [f"S {interleaved(draw, 'a b c d', 'k l m', 'x y')} J" for _ in range(200)]
    model = discover(cases).model
    chains = {"a b", "b c", "c d", "k l", "l m", "x y"}
    assert pairs(model.edges) == chains | {"S a", "S k", "S x", "d J", "m J", "y J"}
    assert gateways(model) == {("S", "split"): ("and", "a k x"), ("J", "join"): ("and", "d m y")}


def test_a_task_that_leaves_a_parallel_branch_is_retired():
    draw = random.Random(2)
    branches = ["a b c"] * 100 + ["a c"] * 60
    model = discover([f"S {interleaved(draw, own, 'k l m', 'x y z')} J" for own in branches]).model
    assert [task.name for task in model.retired_activities] == ["b"]
    assert "a c" in pairs(model.edges)


def test_alternatives_in_a_loop_are_not_parallel():
    draw = random.Random(3)
    rounds = [draw.choices(["a b", "x y"], k=draw.choice([1, 1, 2, 3])) for _ in range(200)]
    assert not discover([f"S {' '.join(each)} J" for each in rounds]).graph.concurrent


def test_a_few_swapped_events_are_noise():
    assert not discover((["A B C D"] * 70 + ["A C B D"]) * 2).graph.concurrent


def test_the_textbook_example_has_its_textbook_gateways(shared_data):
    found = mined(read_log(shared_data / "formats/running-example.xes")).discover()
    [block] = found.graph.blocks
    assert [sorted(branch.tasks) for branch in block] == [
        ["check ticket"],
        ["examine casually", "examine thoroughly"],
    ]
    assert found.conformance().fitness == 1


def test_random_models_are_mostly_found_again():
    right = total = 0
    for seed in range(4):
        models = Models(seed)
        model = models.model()
        edges, truth = (
            mined(models.log(model, range(200))).discover().graph.edges,
            true_edges(model),
        )
        right, total = right + len(edges & truth), total + len(edges | truth)
    assert right / total > 0.9


def test_kappa_has_the_value_of_a_worked_table():
    table = [("yes", "yes")] * 20 + [("yes", "no")] * 5 + [("no", "yes")] * 10 + [("no", "no")] * 15
    assert kappa(table) == pytest.approx(0.4)


def test_fitness_counts_forced_tokens():
    found = discover(["A B C"] * 10)
    # Four tokens move in a fitting case. Skipping B forces one of three, and X one of five.
    result = found.conformance(traces(["A B C", "A C", "A X B C"]))
    assert (result.cases, result.fitting, result.fitness) == (3, 1, pytest.approx(1 - 2 / 12))


def test_precision_counts_escaping_edges():
    found = discover(["A B C D", "A C B D"] * 10)
    assert found.conformance() == Conformance(20, 20, 1, 1)
    # The net allows one task at each of four steps, and one more after A.
    assert found.conformance(traces(["A B C D"])).precision == 4 / 5
    assert found.conformance([]) == Conformance(0, 0, None, None)


def test_an_edge_that_parallel_work_always_hides_is_implied():
    found = discover(["S a x b y J", "S x a y b J"] * 10 + ["S a x y b J"] * 10)
    assert ("a", "b") in found.model.implied
    assert ("a", "b") not in found.follows
    assert "a → b: parallel work always came between them" in found.svg("time")


@pytest.mark.filterwarnings("ignore")
def test_pm4py_replays_the_bpmn_with_the_same_result(tmp_path):
    import pm4py
    from pm4py.objects.log import obj

    draw = random.Random(4)
    cases = [f"S {interleaved(draw, draw.choice(['a b', 'c']), 'x y y')} J" for _ in range(60)]
    found, checked = discover(cases), [*cases[:15], "S a x J"]
    (tmp_path / "mined.bpmn").write_bytes(found.bpmn())
    net = pm4py.convert_to_petri_net(pm4py.read_bpmn(str(tmp_path / "mined.bpmn")))
    events = ([obj.Event({"concept:name": task}) for task in case.split()] for case in checked)
    log = obj.EventLog(list(map(obj.Trace, events)))
    ours = found.conformance(traces(checked))
    assert ours.precision == pytest.approx(pm4py.precision_token_based_replay(log, *net))
    theirs = pm4py.fitness_token_based_replay(log, *net)["perc_fit_traces"]
    assert 100 * ours.fitting / ours.cases == pytest.approx(theirs)
    assert ours.fitting == 15
