import numpy as np
import pytest
from scipy.special import expit

import bnnzoo as bz


@pytest.mark.parametrize("name", bz.problems.names())
def test_y_scatters_about_the_truth_and_the_grid_is_spread_like_x(name):
    problem = bz.problems.get(name)
    X, y = problem.sample(40_000, seed=1)
    grid, residuals = problem.grid(), y - problem.truth(X)
    assert isinstance(problem, bz.problems.Problem)
    assert (X.ndim, y.shape, grid.shape[1]) == (2, (40_000,), X.shape[1])
    assert abs(residuals.mean()) < 4 * residuals.std() / 200
    if hasattr(problem, "noise"):
        assert residuals.std() == pytest.approx(1, abs=0.04)
    assert np.all(np.abs(grid.mean(axis=0) - X.mean(axis=0)) < 0.05 * X.std(axis=0))
    assert problem.truth(grid).std() == pytest.approx(problem.truth(X).std(), rel=0.08)
    np.testing.assert_array_equal(problem.sample(40_000, seed=1)[1], y)


def test_g2_has_its_known_values():
    expected = expit([0.688541, 1.420289, 0.601644])
    np.testing.assert_allclose(bz.problems.get("g2").truth([0.1, 0.37, 0.9]), expected, atol=1e-6)


@pytest.mark.parametrize("smoothness", [1, 2.5])
def test_the_table_matches_the_series_inside_and_beyond_the_data(smoothness):
    x, i = np.array([-2.7, -0.3, 0.0, 0.123, 0.77, 1.0, 1.4, 3.3]), np.arange(1.0, 20_001)
    series = np.cos(np.pi * np.outer(x, i - 0.5)) @ ((np.sin(i) + np.cos(i)) * i ** -(smoothness + 0.5))
    truth = bz.problems.get("g3", smoothness=smoothness).truth(x[:, None])
    np.testing.assert_allclose(truth, expit(series), atol=1e-6)


def test_a_random_truth_is_fixed_by_its_seed():
    slopes = bz.problems.from_function(lambda rng: np.poly1d([rng.normal(), 0]), varies=True)
    for problem in (slopes, bz.problems.get("conjugate")):
        a, again, b = (bz.problems.realize(problem, seed).truth(problem.grid()) for seed in (1, 1, 2))
        assert np.array_equal(a, again)
        assert not np.allclose(a, b)


def test_a_function_of_several_inputs_gives_counts():
    problem = bz.problems.from_function(
        lambda X: X.sum(axis=1), dimension=2, bounds=(1, 3), response="poisson"
    )
    X, y = problem.sample(10_000, seed=0)
    assert 1 <= X.min() < X.max() <= 3
    assert y.dtype.kind == "i"
    assert y.mean() == pytest.approx(4, abs=0.09)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bz.problems.get("dopler"), "Did you mean 'doppler'"),
        (lambda: bz.problems.get("g1", smothness=2), "Did you mean 'smoothness'"),
        (lambda: bz.problems.get("g0", smoothness=2), "g0 has no settings"),
        (lambda: bz.problems.get("steps", noise=-1), "noise must be a positive"),
        (lambda: bz.problems.get("friedman1").truth(np.zeros(10)), r"shape \(rows, 10\)"),
        (lambda: bz.problems.from_function(lambda x: x[:2]).sample(5), "gave shape"),
        (lambda: bz.problems.from_function(lambda x: x + 1, response="bernoulli").sample(5), "not its logit"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(bz.InputError, match=message):
        call()
