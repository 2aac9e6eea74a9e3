"""The intervals equal independent ones, and hold their 95% in seeded simulations."""

import math
from dataclasses import astuple

import numpy as np
import pytest
from scipy import optimize, stats

from train.reporting.intervals import (
    bootstrap_ratio,
    paired_difference,
    problems_to_resolve,
    ratio,
    resolution,
    wilson,
)


def differences(losses, gains, count):
    return [-1] * losses + [1] * gains + [0] * (count - losses - gains)


@pytest.mark.parametrize(("right", "count"), [(0, 10), (7, 10), (60, 60), (133, 200)])
def test_the_accuracy_interval_equals_scipys(right, count):
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert astuple(wilson(right / count, count)) == pytest.approx((right / count, *expected))


@pytest.mark.parametrize(("losses", "gains", "count"), [(4, 0, 100), (0, 0, 100), (3, 9, 40), (88, 70, 1300)])
def test_with_one_sample_the_paired_interval_is_tangos_closed_form(losses, gains, count):
    def score(difference, sign):
        b = -gains - losses + (2 * count - gains + losses) * difference
        lost = (math.sqrt(b**2 + 8 * count * losses * difference * (1 - difference)) - b) / (4 * count)
        variance = count * (2 * lost + difference * (1 - difference))
        return sign * (gains - losses - count * difference) - 0.5 - 1.959964 * math.sqrt(variance)

    found = paired_difference(differences(losses, gains, count))
    ends = [optimize.brentq(score, found.value, -0.99 * sign, args=(sign,)) for sign in (1, -1)]
    assert [found.low, found.high] == pytest.approx(ends, abs=1e-5)


def test_four_losses_in_a_hundred_prove_nothing_and_neither_does_no_difference():
    four, none = paired_difference(differences(4, 0, 100)), paired_difference([0] * 100)
    assert four.low < -0.098 and four.high > 0  # the exact test has p = 0.125
    assert none.low < -0.036 < 0.036 < none.high  # no loss in 100 is likely enough at a true 3.6%


@pytest.mark.parametrize("count", [10, 40, 100])
def test_the_paired_interval_covers_95_percent_at_small_counts(count):
    rng, known = np.random.default_rng(count), {}
    for lose, gain in [(0.03, 0), (0.06, 0.01), (0.1, 0.05), (0.2, 0.2), (0.35, 0.02)]:
        draws = list(map(tuple, rng.multinomial(count, [lose, gain, 1 - lose - gain], 4000)[:, :2].tolist()))
        known |= {draw: paired_difference(differences(*draw, count)) for draw in set(draws) - set(known)}
        assert np.mean([known[draw].low <= gain - lose <= known[draw].high for draw in draws]) >= 0.95


@pytest.mark.parametrize("ruined", [0, 0.04])
def test_it_covers_with_several_samples_also_where_a_few_problems_are_lost_whole(ruined):
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        ease = rng.beta(2, 0.5, 40)  # 0.8 on average
        ours = 0.95 * ease * (rng.random(40) > ruined)
        found = paired_difference((rng.binomial(8, ours) - rng.binomial(8, ease)) / 8)
        covered.append(found.low <= 0.8 * (0.95 * (1 - ruined) - 1) <= found.high)
    assert np.mean(covered) >= 0.95


def test_more_samples_narrow_the_interval_and_more_comparisons_widen_it():
    rng = np.random.default_rng(0)
    one, eight = ((rng.binomial(k, 0.7, 300) - rng.binomial(k, 0.7, 300)) / k for k in (1, 8))
    widths = [e.high - e.low for e in (paired_difference(eight), paired_difference(one), paired_difference(one, 5))]
    assert 2 * widths[0] < widths[1] < widths[2] / 1.2


def test_the_interval_of_a_ratio_covers_for_skewed_lengths():
    rng, covered = np.random.default_rng(0), []
    for _ in range(2000):
        ours, theirs = rng.lognormal(6, 0.5, 20) * rng.lognormal(0, 0.4, (2, 20))
        found = ratio(0.4 * ours, theirs)
        covered.append(found.low <= 0.4 <= found.high)
    assert 0.935 <= np.mean(covered) <= 0.965
    assert ratio(np.array([50]), np.array([100])).high == math.inf


def test_the_bootstrap_agrees_with_scipys():
    first, shift = np.random.default_rng(0).normal([[100], [5]], [[30], [4]], (2, 200))
    ours = bootstrap_ratio(shift, first)
    theirs = stats.bootstrap([shift, first], lambda a, b: a.mean() / b.mean(), paired=True, method="percentile", rng=0)
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs.confidence_interval), abs=0.0006)


def test_the_plans_figures_are_what_the_interval_gives():
    assert (round(100 * resolution(300)), problems_to_resolve(0.02)) == (4, 1300)
    assert paired_difference(differences(88, 88, 1300)).high == pytest.approx(0.02, abs=0.001)
