import json

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from bnnzoo.evaluation.diagnostics import Diagnostics, chain_diagnostics, pareto_k, rhat_and_ess


def chains(correlation=0.0, shape=(4, 1000, 5)):
    return lfilter([1], [1, -correlation], np.random.default_rng(1).normal(size=shape), axis=1)


def test_figures_are_arvizs_own_with_ties_and_an_odd_length():
    draws = chains(0.7, (3, 401, 6)).round(1)
    axes = {"chain_axis": 0, "draw_axis": 1}
    rhat, ess = rhat_and_ess(draws)
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes)
    np.testing.assert_allclose(rhat, array_stats.rhat(draws, **axes))
    np.testing.assert_allclose(ess, np.minimum(array_stats.ess(draws, **axes), tail))


@pytest.mark.parametrize("count", [1, 4])
def test_good_chains_pass_at_any_scale_beside_a_constant_point(count):
    draws = 1e-18 * chains()[:count]
    draws[:, :, 0] = 1.0
    found = chain_diagnostics(draws)
    assert found.verdict == "converged"
    assert found.ess > 600 * count


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x + np.array([0, 0, 0, 1])[:, None, None] * np.eye(5)[2], "chains disagree"),
        (lambda x: x * np.array([1, 1, 1, 4])[:, None, None], "chains disagree"),
        (lambda x: x[:1] + np.linspace(0, 2, 1000)[:, None], "two halves"),
        (lambda x: chains(0.95), "effective sample size"),
        (lambda x: x * np.array([1, 0, 1, 1])[:, None, None], "Chain 1 never moved"),
        (lambda x: x * 0, "Chains 0, 1, 2, 3 never moved"),
        (lambda x: np.where(x > 3, np.nan, x), "NaN"),
        (lambda x: x[:, :5], "too few"),
    ],
)
def test_each_fault_is_named_and_survives_json(spoil, message):
    found = chain_diagnostics(spoil(chains()))
    assert found.verdict == "not converged"
    assert message in str(found)
    assert Diagnostics.from_dict(json.loads(json.dumps(found.to_dict(), allow_nan=False))) == found


def test_independent_draws_are_approximate():
    assert str(Diagnostics((), None, None, 0.31)) == "approximate (Pareto k 0.31)"


@pytest.mark.parametrize("k", [0.2, 0.9])
def test_pareto_k_finds_a_known_tail(k):
    size = 200_000
    log_ratios = k * np.random.default_rng(2).exponential(size=size) - 5000
    assert abs(pareto_k(log_ratios) - k) < 4 * (1 + k) / np.sqrt(3 * np.sqrt(size))


def test_pareto_k_at_the_extremes():
    noise = np.random.default_rng(3).normal(size=1000)
    assert pareto_k(np.full(1000, -3.0)) == 0
    assert pareto_k(1e-10 * noise - 1e4) == 0
    assert pareto_k(1e4 * noise) > 0.7
    assert pareto_k(np.where(noise > 2, -np.inf, 0.1 * noise)) < 0.5
    assert pareto_k(np.append(noise, np.nan)) == np.inf
    assert pareto_k(noise[:10]) is None
