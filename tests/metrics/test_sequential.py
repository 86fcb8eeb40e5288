from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from scipy import stats

from benchmarks import stopping
from vla_robust.metrics.betting import BettingMean
from vla_robust.metrics.sequential import BETTER, GO_ON, SAME, WORSE, advise, detectable
from vla_robust.metrics.statistics import compare, rate_interval, states_needed


def exact_wealth(values, mean, floor):
    """Multiplies the polynomial in λ out, and integrates it term by term, in rational numbers."""
    terms = [Fraction(1, 10), 0, Fraction(27, 10)]
    for value in values:
        gain = (Fraction(value) - Fraction(mean)) / (Fraction(mean) - floor)
        terms = [own + gain * lower for own, lower in zip([*terms, 0], [0, *terms], strict=True)]
    return float(sum(term / Fraction(power + 1) for power, term in enumerate(terms)))


def test_the_test_and_the_bound_agree_with_exact_arithmetic():
    values = np.random.default_rng(0).choice([-1, -0.25, 0, 0.5, 1], 60, p=[0.05, 0.1, 0.25, 0.3, 0.3])
    betting = BettingMean(values, np.ones(60), -1, 1)
    for mean in (-0.5, 0, 0.125):
        assert betting.p_value(mean) == pytest.approx(1 / exact_wealth(values, mean, -1), rel=1e-9)
    assert exact_wealth(values, betting.lower_bound(0.025), -1) == pytest.approx(40, rel=1e-5)


def test_over_every_sequence_of_fair_coins_the_rule_ever_errs_in_under_5_percent():
    every = np.array(list(product([-1.0, 1.0], repeat=13)))
    assert 0 < (stopping.verdicts(every) > 0).any(axis=1).mean() <= 0.05


def test_the_simulation_says_what_the_rule_says_after_each_pair():
    rng, words = np.random.default_rng(0), [GO_ON, BETTER, WORSE, SAME]
    runs = np.array([rng.choice([0, 0.4, 1], 50), -rng.choice([0, 0.7], 50), np.zeros(50)])
    said = [[advise(run[:size], 0.1).verdict for size in range(1, 51)] for run in runs]
    assert said == [[words[each] for each in run] for run in stopping.verdicts(runs)]
    assert [run[-1] for run in said] == [BETTER, WORSE, SAME]


@pytest.mark.parametrize("case", [*stopping.EQUAL, *stopping.AT_THE_MARGIN])
def test_a_look_after_every_pair_gives_a_false_verdict_in_at_most_5_percent(case):
    arms = (stopping.EQUAL | stopping.AT_THE_MARGIN)[case]
    said = stopping.verdicts(stopping.draw(np.random.default_rng(2), *arms, (500, 100))[0])
    false = (stopping.BETTER, stopping.WORSE) if case in stopping.EQUAL else (stopping.WORSE, stopping.SAME)
    assert np.isin(said, false).any(axis=1).mean() <= 0.05


def test_anytime_intervals_are_wider_and_agree_with_the_rule():
    first, second = np.random.default_rng(0).random((2, 60)) < [[0.4], [0.9]]
    fixed, anytime = (compare(first, second, anytime=each) for each in (False, True))
    assert anytime.low < fixed.low and fixed.high < anytime.high and fixed.p < anytime.p
    assert (anytime.low, anytime.high) == pytest.approx(advise(1.0 * second - first, 0.1)[2:])
    low, high = rate_interval(30, 40, anytime=True)
    assert low < rate_interval(30, 40)[0] and rate_interval(30, 40)[1] < high < 1


def mcnemar_power(rates, pairs):
    first, second = np.random.default_rng(0).random((2, 4000, pairs)) < np.reshape(rates, (2, 1, 1))
    won, lost = (second & ~first).sum(axis=1), (first & ~second).sum(axis=1)
    return (stats.binom.cdf(lost, won + lost, 0.5) <= 0.025).mean()


@pytest.mark.parametrize("pairs", [20, 100])
def test_a_sheet_shows_the_difference_that_the_planner_says(pairs):
    half = detectable(pairs) / 2
    assert 0.78 < mcnemar_power([0.5 - half, 0.5 + half], pairs) < 0.85
    assert detectable(pairs, anytime=True) > 2 * half
    assert detectable(5) is None


@pytest.mark.parametrize("rates", [(0.5, 0.7), (0.9, 1.0), (0.45, 0.5)])
def test_the_episodes_needed_have_about_the_power_that_they_promise(rates):
    spread = np.sqrt(sum(rate * (1 - rate) for rate in rates))
    assert 0.77 < mcnemar_power(rates, states_needed(rates[1] - rates[0], spread)) < 0.95
