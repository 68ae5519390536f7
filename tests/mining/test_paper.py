"""The worked example of Kalsing et al. (2013): its Figures 1, 5 and 6, and its Table 1."""

import pytest

from engine_ext.core.errors import InvalidInput
from engine_ext.mining import Thresholds
from tests.mining.logs import discover, gateways, pairs

DISCOUNT_10 = "BR1:Mary BR2:finApp BR3:orderApp BR6:stockApp BR7:Db"
DISCOUNT_5 = "BR1:Paul BR2:finApp BR4:orderApp BR6:stockApp BR7:Db"
REFUSED = "BR1:Mark BR2:finApp BR5:sendMail"
INITIAL = [DISCOUNT_10] * 6 + [DISCOUNT_5] * 5
NEW = [REFUSED] * 10
UPDATED = [DISCOUNT_5.replace("Paul", "Mary")] * 18 + [REFUSED.replace("Mark", "Paul")] * 18


def test_initial_traces_give_the_trees_of_figure_6():
    model = discover(INITIAL).model
    assert {(e.source, e.target): (e.count, round(e.confidence, 4)) for e in model.edges} == {
        ("BR1", "BR2"): (11, 0.9167),
        ("BR2", "BR3"): (6, 0.8571),
        ("BR2", "BR4"): (5, 0.8333),
        ("BR3", "BR6"): (6, 0.8571),
        ("BR4", "BR6"): (5, 0.8333),
        ("BR6", "BR7"): (11, 0.9167),
    }
    assert gateways(model) == {
        ("BR2", "split"): ("xor", "BR3 BR4"),
        ("BR6", "join"): ("xor", "BR3 BR4"),
    }
    assert model.gateways[0].parallelism == 0


def test_new_traces_add_a_task_and_participants():
    model = discover(INITIAL + NEW, retirement="paper").model
    people = {task.name: task.participants for task in model.activities}
    assert people["BR1"] == ["Mark", "Mary", "Paul"]
    assert people["BR5"] == ["sendMail"]
    assert gateways(model)["BR2", "split"] == ("xor", "BR3 BR4 BR5")


@pytest.mark.parametrize("rule", ["paper", "sound"])
def test_updated_traces_end_in_figure_5c(rule):
    model = discover(INITIAL + NEW + UPDATED, retirement=rule).model
    assert pairs(model.edges) == {"BR1 BR2", "BR2 BR4", "BR2 BR5", "BR4 BR6", "BR6 BR7"}
    assert pairs(model.retired) == {"BR2 BR3", "BR3 BR6"}
    assert [task.name for task in model.retired_activities] == ["BR3"]
    assert ("BR6", "join") not in gateways(model)


def test_heuristic_5_has_the_papers_values():
    retired = discover(INITIAL + NEW + UPDATED, retirement="paper").model.retired[0]
    values = {name: round(value, 4) for name, value in retired.obsolescence.items()}
    assert values == {"BR4": 0.9911, "BR5": 0.9937}


@pytest.mark.parametrize("rule", [{"retirement": "never"}, {"obsolete": 0.992}])
def test_every_sibling_must_pass_the_threshold(rule):
    assert not discover(INITIAL + NEW + UPDATED, **{"retirement": "paper", **rule}).model.retired


def test_edges_that_were_cut_together_are_both_obsolete():
    model = discover(["A B", "A C", "A D"] * 5 + ["A D"] * 40, retirement="paper").model
    assert pairs(model.retired) == {"A B", "A C"}


def test_heuristics_2_and_3_find_short_loops():
    model = discover(["A B B C D C E"] * 10).model
    confidence = {(e.source, e.target): e.confidence for e in model.edges}
    assert confidence["B", "B"] == confidence["C", "D"] == confidence["D", "C"] == 10 / 11
    assert {gateway.kind for gateway in model.gateways} == {"xor"}


def test_heuristic_4_tells_and_from_xor():
    model = discover(["A B C D", "A C B D"] * 10).model
    assert pairs(model.edges) == {"A B", "A C", "B D", "C D"}
    assert gateways(model) == {("A", "split"): ("and", "B C"), ("D", "join"): ("and", "B C")}
    assert model.gateways[0].parallelism == 20 / 21


def test_an_optional_task_is_not_parallel():
    assert gateways(discover(["A B C", "A C"] * 10).model)["A", "split"] == ("xor", "B C")


@pytest.mark.parametrize(
    ("thresholds", "kept"),
    [
        ({}, True),
        ({"dependency": 0.97}, False),
        ({"observations": 25}, False),
        ({"relative_to_best": 0.01}, False),
    ],
)
def test_thresholds_decide_on_an_edge_that_is_nobodys_best(thresholds, kept):
    model = discover((["A B C"] * 20 + ["A C"]) * 24, **thresholds).model
    assert ("A C" in pairs(model.edges)) == kept


@pytest.mark.parametrize(
    "wrong", [{"dependency": 2}, {"loop1": "x"}, {"observations": 0}, {"retirement": "soon"}]
)
def test_a_wrong_threshold_is_refused(wrong):
    with pytest.raises(InvalidInput, match=next(iter(wrong))):
        Thresholds(**wrong)


def test_all_eight_operations_of_table_1_are_dated_and_explained():
    old = ["A:kim B C"] * 40
    new = ["A:lee B C", "A:lee B D C", "A:lee B C C"] * 20
    changes = discover(old + new + ["A:lee B C"] * 60).changes
    days = {change.summary: change.time.timetuple().tm_yday - 1 for change in changes}
    assert days["Task D added"] == days["Split after B added"] == 41
    assert days["Participant lee of A added"] == 40
    assert days["Edge C → C added"] == 42
    assert days["Participant kim of A retired"] == 39 + 30
    assert 100 < days["Task D retired"] == days["Split after B retired"] < 160
    assert 100 < days["Edge C → C retired"] < 160
    assert all(change.evidence for change in changes)
    assert [c.time for c in changes] == sorted((c.time for c in changes), reverse=True)
