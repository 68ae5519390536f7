import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine_ext.ppis.rewards import QuantileReward, RangeReward, TargetReward


def test_the_papers_reward():
    reward = QuantileReward.from_history(range(10, 111), "lower")  # cut points 10, 15, … 110
    expected = {9: 1, 10: 0.9, 57: 0, 105: -1, 107.5: -3, 110: -5, 9999: -5}
    assert reward(list(expected)).tolist() == pytest.approx(list(expected.values()))


def test_higher_is_better_mirrors_it():
    reward = QuantileReward.from_history(range(10, 111), "higher")
    assert reward([111, 110, 15, 12.5, 10]).tolist() == pytest.approx([1, 0.9, -1, -3, -5])


def test_a_history_of_one_value_still_tells_better_from_worse():
    quicker, same, slower = QuantileReward.from_history([10] * 30, "lower")([5, 10, 20])
    assert (quicker, slower) == (1, -5)
    assert same == pytest.approx(0, abs=0.11)


values = st.lists(st.integers(0, 6) | st.floats(-1e6, 1e6), min_size=1, max_size=40)


@given(values, values)
def test_a_worse_value_never_gets_more(history, tried):
    rewards = QuantileReward.from_history(history, "lower")(sorted(history + tried))
    assert (np.diff(rewards) <= 1e-12).all()
    assert -5 <= rewards.min() <= rewards.max() <= 1


def test_a_range_and_a_target():
    assert RangeReward(10, 20, "lower")([0, 10, 15, 20, 30]).tolist() == [1, 1, 0, -1, -1]
    assert RangeReward(1, 5, "higher")([1, 4]).tolist() == [-1, 0.5]
    assert TargetReward("higher")([-1, 0, 1]).tolist() == [-1, 1, 1]
