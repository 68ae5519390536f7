from math import sqrt

import pytest

from benchmarks.adaptation_quality import on_counts, on_the_engine
from benchmarks.adaptation_world import PROCESS
from engine_ext.adaptation.savings import AlarmCount, Group, estimate
from engine_ext.prediction.policies import Costs
from tests.adaptation.parcels import automatic, delivered, inspected, wait

COSTS = Costs(adaptation=100, penalty=1000)


def group(status, violations, cases, period=0, share=0.2):
    counts = ((1, violations), (0, cases - violations))
    return [AlarmCount(period, share, status, violated, count) for violated, count in counts]


def test_large_groups_give_the_textbook_difference_of_two_rates():
    savings = estimate(group("untreated", 1200, 2000) + group("adapted", 1200, 8000), COSTS)
    margin = 1.96 * sqrt(0.6 * 0.4 / 2000 + 0.15 * 0.85 / 8000)
    assert savings.effectiveness.value == pytest.approx(0.75)
    assert savings.net_saving.value == pytest.approx(8000 * (0.45 * 1000 - 100))
    assert savings.saving_per_adaptation.low == pytest.approx((0.45 - margin) * 1000 - 100, abs=1)
    assert savings.saving_per_adaptation.high == pytest.approx((0.45 + margin) * 1000 - 100, abs=1)
    assert str(savings).startswith("Adapting pays: it prevented 75%")


def test_declining_the_hopeless_cases_does_not_flatter_a_useless_action():
    tallies = group("untreated", 50, 100) + group("adapted", 0, 200) + group("declined", 200, 200)
    assert estimate(tallies, COSTS).prevented.value == pytest.approx(0)


def test_a_change_of_share_is_not_mistaken_for_an_effect():
    bad_year = group("untreated", 400, 500, 0, 0.5) + group("adapted", 400, 500, 0, 0.5)
    good_year = group("untreated", 10, 100, 1, 0.1) + group("adapted", 90, 900, 1, 0.1)
    assert estimate(bad_year + good_year, COSTS).prevented.value == pytest.approx(0)


def test_young_alarms_wait_and_open_ones_widen_the_interval():
    old = group("untreated", 60, 100) + group("adapted", 80, 400)
    quick_ones = [*group("adapted", 0, 100, period=1), AlarmCount(1, 0.2, "adapted", None, 100)]
    alone, with_young = estimate(old, COSTS), estimate(old + quick_ones, COSTS)
    assert (with_young.prevented, with_young.pending) == (alone.prevented, 200)
    stuck = estimate([*old, AlarmCount(0, 0.2, "adapted", None, 40)], COSTS)
    assert stuck.prevented.low < alone.prevented.low - 20


@pytest.mark.parametrize(
    "tallies", [[], group("adapted", 5, 50), group("untreated", 1, 2) + group("adapted", 5, 50)]
)
def test_too_few_cases_give_no_estimate(tallies):
    savings = estimate(tallies, COSTS)
    assert savings.net_saving is None
    assert "too early" in str(savings)


def test_intervals_cover_the_truth_about_95_times_in_100():
    runs = [on_counts(seed, 0.6, [(400, 0.1, 0.6)])[0].effectiveness for seed in range(100)]
    assert 89 <= sum(run.low <= 0.6 <= run.high for run in runs) < 100


def test_the_interval_covers_a_known_effectiveness_on_the_engine(model):
    savings, true_saving = on_the_engine(model, 0.6, seed=1)
    assert 0 < savings.effectiveness.low < 0.6 < savings.effectiveness.high < 0.9
    assert savings.saving_per_adaptation.low < true_saving < savings.saving_per_adaptation.high


def test_an_overdue_case_counts_as_a_violation_before_it_ends(scored, clock):
    automatic(scored, untreated=1e-9)
    inspected(scored)
    delivered(scored, inspected(scored))
    scored.cases.cancel(inspected(scored).id)
    wait(scored, 10)
    assert scored.adaptations.savings(PROCESS).adapted == Group(cases=3, violations=1)
    assert scored.adaptations.savings(PROCESS, since=clock.now()).adapted == Group()
