from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn

from engine_ext.core.errors import InvalidInput
from engine_ext.prediction import metrics
from engine_ext.prediction.policies import (
    Always,
    Costs,
    Never,
    Reliability,
    ScoredCases,
    Static,
    Threshold,
)


def scored(*cases):
    """Each case is (violated, [score at each checkpoint; None once the outcome has shown])."""
    scores = [score for _, row in cases for score in row]
    filled = np.array([1.0 if score is None else score for score in scores])
    return ScoredCases(
        np.array([len(row) for _, row in cases]),
        np.array([violated for violated, _ in cases]),
        filled,
        filled,
        np.array([score is not None for score in scores]),
    )


@pytest.mark.parametrize(
    ("violated", "scores", "cost"),
    [
        (False, [0.1, 0.1, 0.1, 0.1], 0),
        (True, [0.1, 0.1, 0.1, 0.1], 1),  # missed: the penalty
        (False, [0.9, 0.9, 0.9, 0.1], 0.25),  # false alarm: λ, once
        (True, [0.9, 0.9, 0.9, None], 0.25 + 0.1),  # true alarm: λ + (1 − α)
        (True, [0.1, 0.9, 0.9, None], 0.25 + 0.3),
        (True, [0.1, 0.1, 0.9, None], 0.25 + 0.5),
        (True, [0.1, 0.1, None, None], 1),  # too late for an alarm
        (True, [0.1, 0.1, 0.1, 0.9], 1.25),  # nothing is left to cure
    ],
)
def test_the_papers_cost_model(violated, scores, cost):
    cases = scored((violated, scores))
    assert cases.cost(Threshold(0.5), Costs(0.25, (0.9, 0.5))) == pytest.approx(cost)
    assert cases.cost(Threshold(0.5), Costs(50, (0.9, 0.5), 200)) == pytest.approx(200 * cost)


@pytest.mark.parametrize(
    ("policy", "checkpoints"),
    [
        (Never(), []),
        (Always(), [1]),
        (Static(2), []),  # a tie is no majority
        (Static(4), [4]),
        (Reliability(0.5), [3]),
        (Reliability(0.9), [4]),
        (Reliability(1.0), []),
        (Threshold(0.3), [2]),
    ],
)
def test_where_each_policy_first_fires(policy, checkpoints):
    cases = scored((True, [0.1, 0.5, 0.6, float(np.float32(0.9)), None]))
    assert cases.checkpoint[cases.alarms(policy)].tolist() == checkpoints


def test_tuning_comes_out_as_never_always_or_a_threshold_as_the_costs_demand():
    cases = scored(
        *[(n < 8, [0.8, 0.8]) for n in range(10)], *[(n < 2, [0.2, 0.2]) for n in range(10)]
    )
    assert cases.tune(Costs(0.05)) == Always()
    assert cases.tune(Costs(0.8)) == Never()
    assert 0.2 < cases.tune(Costs(0.4)).probability <= 0.8


def test_one_calm_period_among_swings_does_not_switch_alarms_off():
    # An alarm saves 0.9 times the rate, so at a cost of 0.4 it pays from 44% on.
    calm = scored(*[(n < 40, [1.0, None, None]) for n in range(100)])
    assert calm.tune(Costs(0.4)) == replace(calm, usual_rate=0.47).tune(Costs(0.4)) == Never()
    assert isinstance(replace(calm, usual_rate=0.5).tune(Costs(0.4)), Reliability)


rows = st.lists(st.none() | st.floats(0, 1), min_size=1, max_size=5)


@given(st.lists(st.tuples(st.booleans(), rows), min_size=1, max_size=8), st.floats(0, 1))
def test_no_policy_beats_the_oracle(cases, adaptation):
    cases, costs = scored(*cases), Costs(adaptation)
    for policy in (Never(), Always(), Static(2), Reliability(0.7), Threshold(0.4)):
        assert cases.oracle_cost(costs) <= cases.cost(policy, costs) + 1e-12


@pytest.mark.parametrize(
    "given",
    [
        {"adaptation": -1},
        {"adaptation": np.nan},
        {"penalty": 0},
        {"penalty": 1e308},
        {"effectiveness": (90, 50)},
    ],
)
def test_impossible_costs_are_refused(given):
    with pytest.raises(InvalidInput, match="must be"):
        Costs(**given)


def test_auc_and_mcc_agree_with_scikit_learn():
    random = np.random.default_rng(1)
    scores = random.random(500).round(1)  # many ties
    truth = random.random(500) < scores
    assert metrics.auc(truth, scores) == pytest.approx(sklearn.roc_auc_score(truth, scores))
    assert metrics.mcc(truth, scores > 0.5) == pytest.approx(
        sklearn.matthews_corrcoef(truth, scores > 0.5)
    )
    assert metrics.auc(truth | True, scores) is None
