"""SciPy is the oracle."""

import numpy as np
import pytest
from scipy import stats

from engine_ext.routing.statistics import (
    mann_whitney,
    mean_duration,
    mean_of,
    share_of,
    shares_differ,
)


@pytest.mark.parametrize("digits", [0, 6])
def test_mann_whitney(digits):
    rng = np.random.default_rng(1)
    first, second = rng.normal(3, 1, 40).round(digits), rng.normal(3.5, 1, 70).round(digits)
    expected = stats.mannwhitneyu(first, second, method="asymptotic")
    assert mann_whitney(first, second) == pytest.approx((expected.statistic, expected.pvalue))


def test_mann_whitney_on_equal_values():
    assert mann_whitney(np.ones(3), np.ones(4)) == (6, 1)


@pytest.mark.parametrize("count", [2, 3, 4, 11, 200])
def test_a_mean_has_students_interval_and_so_do_durations_that_all_ended(count):
    values, ones = np.sort(np.random.default_rng(1).exponential(5, count)), np.ones(count)
    low, high = stats.t.interval(0.95, count - 1, values.mean(), stats.sem(values))
    for found in (mean_of(values, ones), mean_duration(values, ones > 0, ones)):
        assert (found.mean, found.median) == pytest.approx((values.mean(), np.median(values)))
        assert found.high - found.low == pytest.approx(high - low, rel=0.01)


def test_running_cases_count_as_in_kaplan_meier():
    rng = np.random.default_rng(1)
    durations, watched = rng.lognormal(3, 0.8, 300), rng.uniform(0, 90, 300)
    order = np.minimum(durations, watched).argsort()
    ages, finished = np.minimum(durations, watched)[order], (durations <= watched)[order]
    curve = stats.ecdf(stats.CensoredData.right_censored(ages, ~finished)).sf
    area = ages[0] + curve.evaluate(ages[:-1]) @ np.diff(ages)

    found = mean_duration(ages, finished, np.ones(300))
    assert found.mean == pytest.approx(area)
    assert found.median == curve.quantiles[curve.probabilities <= 0.5][0]
    assert found.low > ages[finished].mean()


@pytest.mark.parametrize(("hits", "count"), [(0, 6), (1, 2), (6, 6), (30, 200)])
def test_a_share_has_wilsons_interval(hits, count):
    found = share_of((np.arange(count) < hits).astype(float), np.ones(count))
    expected = stats.binomtest(hits, count).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(expected, abs=1e-6)


def test_shares_differ_by_the_g_test():
    table = [[9, 291], [2, 498]]
    expected = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
    assert shares_differ(9 / 300, 300, 2 / 500, 500) ** 2 == pytest.approx(expected)
