import random
from datetime import timedelta
from math import comb

import pytest

from benchmarks.mining_quality import mined, rare_branch_log, vanished_edges
from engine_ext.logs import LogOptions, read_log
from engine_ext.mining import Thresholds
from engine_ext.mining.gaps import chance
from tests.mining.logs import discover, gateways, pairs, traces

BOTH, ONE = ["A B D", "A C D"] * 30, ["A C D"] * 60


def test_the_chance_is_the_ratio_of_binomials():
    assert chance(5, 10, 46) == pytest.approx(comb(10, 5) / comb(56, 5))


def test_a_steady_rare_branch_stays_where_the_papers_rule_drops_it():
    miners = [mined(rare_branch_log(seed)) for seed in range(8)]
    assert all("A Rare" in pairs(miner.discover().model.edges) for miner in miners)
    assert any(miner.discover(Thresholds(retirement="paper")).model.retired for miner in miners)


def test_the_vanished_edges_of_the_drift_log_are_retired(shared_data):
    log = list(read_log(shared_data / "logs/drift_swap.xes.gz", LogOptions(attributes=False)))
    retired = {(edge.source, edge.target) for edge in mined(log).discover().model.retired}
    assert len(retired) == 12
    assert retired == vanished_edges(log)


def test_what_is_retired_returns_when_seen_again():
    assert pairs(discover(BOTH + ONE).model.retired) == {"A B", "B D"}
    found = discover([*BOTH, *ONE, "A B D"])
    assert not found.model.retired
    assert pairs(found.model.edges) == {"A B", "A C", "B D", "C D"}
    history = [c.action for c in found.changes if c.what == "task" and c.task == "B"]
    assert history == ["returned", "retired", "added"]


def test_one_stray_case_does_not_keep_an_edge_for_ever():
    assert "A B" in pairs(discover([*BOTH, *ONE, "A B D", *ONE]).model.retired)


def test_a_branch_that_comes_in_seasons_is_given_time():
    assert not discover((BOTH + ONE) * 2).model.retired


def test_a_quiet_process_retires_nothing():
    assert not mined(traces(BOTH) + traces(["A C D"], first_day=5000)).discover().model.retired


def test_a_slow_edge_is_not_retired_while_cases_may_yet_take_it():
    log = traces(["A B", "A C"] * 200)
    now = log[-1].events[-1].time
    for trace in log[::2]:
        trace.events[1].time += timedelta(days=60)
        if trace.events[1].time > now:
            trace.events.pop()
            trace.status = "running"
    assert not mined(log).discover().model.retired


def test_a_branch_is_retired_with_the_loop_in_it():
    model = discover(["A B E B E D", "A C D"] * 30 + ONE).model
    assert {task.name for task in model.retired_activities} == {"B", "E"}


def test_a_task_that_moved_is_kept():
    model = discover(["A B C D"] * 50 + ["A C B D"] * 50).model
    assert pairs(model.edges) == {"A C", "C B", "B D"}
    assert pairs(model.retired) == {"A B", "B C", "C D"}
    assert not model.gateways


def test_parallel_tasks_can_become_a_sequence_and_the_reverse():
    parallel, sequence = ["A B C D", "A C B D"] * 40, ["A B C D"] * 80
    assert pairs(discover(parallel + sequence).model.edges) == {"A B", "B C", "C D"}
    assert gateways(discover(sequence + parallel).model)["A", "split"] == ("and", "B C")


def people(cases, **thresholds):
    [task] = discover(cases, **thresholds).model.activities
    return task.participants, task.retired_participants


def test_a_participant_is_retired_after_30_days_and_can_return():
    assert people(["A:kim"] * 50 + ["A:lee"] * 29) == (["kim", "lee"], [])
    gone = ["A:kim"] * 50 + ["A:lee"] * 30
    assert people(gone) == (["lee"], ["kim"])
    assert people([*gone, "A:kim"]) == people(gone, retirement="paper") == (["kim", "lee"], [])


def test_an_occasional_participant_stays():
    draw = random.Random(3)
    cases = ["A:kim" if draw.random() < 0.03 else "A:lee" for _ in range(600)]
    assert people(cases + ["A:lee"] * 45) == (["lee", "kim"], [])


def test_the_quick_way_is_not_retired_when_only_slow_cases_are_left():
    log = traces(["A B", "A C B D"] * 100)
    for trace in log[1::2]:
        for event in trace.events[2:]:
            event.time += timedelta(days=90)
    assert not mined(log).discover().model.retired
