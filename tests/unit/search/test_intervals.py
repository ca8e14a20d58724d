"""Intervals against SciPy's exact ones, and against their coverage of means that are known."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

from covey.report.constraints import Finding
from covey.search.constraints import constraints_of
from covey.search.statistics import difference_estimate, estimate, mean_estimate, range_estimate


def ends(found):
    return found.low, found.high


@pytest.mark.parametrize(("events", "count"), [(0, 3), (3, 3), (1, 10), (0, 200), (17, 40)])
def test_flags_get_the_exact_binomial_interval(events, count):
    exact = pytest.approx(tuple(stats.binomtest(events, count).proportion_ci(method="exact")))
    values = [1.0] * events + [0.0] * (count - events)
    assert ends(mean_estimate(values)) == exact
    assert ends(estimate(values)) == exact
    assert ends(range_estimate(events / count, min(values), max(values), count)) == exact


def test_a_rare_cost_reaches_as_far_as_the_binomial_bound_of_its_rate():
    rate = stats.binomtest(1, 20).proportion_ci(method="exact")
    assert mean_estimate([5.0] * 19 + [105.0]).high == pytest.approx(5 + 100 * rate.high)
    assert mean_estimate([5.0] * 19 + [-95.0]).low == pytest.approx(5 - 100 * rate.high)


@pytest.mark.parametrize("count", [3, 10, 25, 60])
@pytest.mark.parametrize("chance", [0.1, 0.2, 0.5])
def test_the_mean_of_a_value_with_a_rare_surprise_is_covered(count, chance):
    covered = 0
    for events in range(count + 1):
        found = mean_estimate([2.0] * (count - events) + [100.0] * events)
        covered += stats.binom.pmf(events, count, chance) * (found.low <= 2 + 98 * chance <= found.high)
    assert covered >= 0.95


@pytest.mark.parametrize(("ours", "theirs"), [(0.2, 0.2), (0.05, 0.3), (0.9, 0.1)])
@pytest.mark.parametrize("count", [3, 12])
def test_the_difference_of_two_rates_is_covered(ours, theirs, count):
    chances = [ours * (1 - theirs), theirs * (1 - ours)]
    covered = 0
    for won, lost in itertools.product(range(count + 1), repeat=2):
        if (tied := count - won - lost) >= 0:
            found = difference_estimate([1] * won + [0] * (lost + tied), [0] * won + [1] * lost + [0] * tied)
            weight = stats.multinomial.pmf([won, lost, tied], count, [*chances, 1 - sum(chances)])
            covered += weight * (found.low <= ours - theirs <= found.high)
    assert covered >= 0.95


@pytest.mark.parametrize("pair", [(500.0, 20.0), (1.0, 0.0)])
def test_equal_wins_are_a_lead_just_when_the_sign_test_says_so(pair):
    for count in range(2, 10):
        found = difference_estimate([pair[0]] * count, [pair[1]] * count)
        assert (found.low > 0) == (stats.binomtest(count, count).pvalue < 0.05)


def test_equal_values_never_give_an_interval_of_no_width():
    assert ends(mean_estimate([0.1 + 0.2, 0.3, 0.3])) == (-math.inf, math.inf)
    for found in (mean_estimate([500.0] * 100), estimate([500.0] * 40), difference_estimate([9.0] * 50, [9.0] * 50)):
        assert -math.inf < found.low < found.value < found.high < math.inf
    assert estimate([500.0] * 19 + [9.0]).low < 400


def test_varied_values_keep_students_interval():
    values = np.random.default_rng(0).normal(3, 2, 8)
    assert ends(mean_estimate(values)) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


@pytest.mark.parametrize(
    ("constraint", "values", "outcome"),
    [
        ("crashed <= 0.1", [0] * 3, "cannot tell"),
        ("crashed <= 0.1", [0] * 35, "cannot tell"),
        ("crashed <= 0.1", [0] * 36, "meets"),
        ("crashed <= 0.1", [1] * 3, "misses"),
        ("crashed <= 0.1", [0, 0, 1], "cannot tell"),
        ("crashed <= 0", [0] * 200, "cannot tell"),
        ("cost <= 10", [0] * 3, "cannot tell"),
        ("cost <= 10", [2] * 3, "cannot tell"),
        ("cost <= 10", [11] * 3, "cannot tell"),
        ("cost <= 10", [50] * 3, "misses"),
        ("cost <= 10", [2] * 30, "meets"),
        ("cost <= 10", [2], "cannot tell"),
        ("cost >= 10", [2, 3, 4], "misses"),
    ],
)
def test_a_constraint_is_met_only_if_its_bound_meets_it(constraint, values, outcome):
    finding = Finding(constraints_of(constraint)[0], mean_estimate(values))
    assert finding.outcome == outcome
    assert [word for word in ("meets", "misses", "cannot tell") if word in finding.sentence()] == [outcome]
