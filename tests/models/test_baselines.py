"""MC dropout against its known answers, and the baselines' budgets."""

import numpy as np
import pytest

import bnnzoo as bz
from bnnzoo.inference.core.cost import BudgetError
from tests import exact

X = np.random.default_rng(0).normal(size=300)
Y = 2 * X + 0.3 * np.random.default_rng(1).normal(size=300)
UNITS, RATE = 4, 0.25
NETWORK = bz.MLP((UNITS,), "linear", epochs=600, learning_rate=0.02)


@pytest.fixture(scope="module")
def dropped():
    return bz.MCDropout(NETWORK, rate=RATE, draws=4_000, standardize=False).fit(X, Y, seed=1)


def test_dropout_shrinks_a_linear_network_as_its_expected_loss_says(dropped):
    # With the slope b shared among the units, the loss is (2 − b)² + b² rate / (units (1 − rate)).
    penalty, slope = RATE / (1 - RATE) / UNITS, np.polyfit(X, Y, 1)[0]
    ends = dropped.function(np.array([0.0, 1.0])).values[0]
    slopes = ends[:, 1] - ends[:, 0]
    assert slopes.mean() == pytest.approx(slope / (1 + penalty), rel=0.02)
    assert slopes.mean() != pytest.approx(slope, rel=0.05)
    assert slopes.std() == pytest.approx(slope / (1 + penalty) * penalty**0.5, rel=0.05)


def test_dropout_takes_its_weight_decay_from_the_prior():
    # Under N(0, s²) the layers balance, and the slope b pays |b| / s² and not its square. That lowers it by
    # noise² / (s² Σx²), which is 0.5 here.
    parts = {"likelihood": bz.likelihoods.Gaussian(1.0), "prior": bz.priors.Normal((2 / (X @ X)) ** 0.5)}
    post = bz.MCDropout(NETWORK, rate=0.001, standardize=False, **parts).fit(X, Y, seed=1)
    slope = np.diff(post.function(np.array([0.0, 1.0])).values[0]).mean()
    assert slope == pytest.approx(np.polyfit(X, Y, 1)[0] - 0.5, abs=0.03)


def test_the_draws_are_independent_masks_of_one_network(dropped, tmp_path):
    weights = dropped.idata["posterior"]["weights"].values
    kept = weights != 0
    exact.assert_moments(kept * 1.0, [1 - RATE] * UNITS, [np.sqrt(RATE * (1 - RATE))] * UNITS)
    assert len(np.unique(weights[kept])) == UNITS
    assert (dropped.settings["rate"], dropped.diagnostics.verdict) == (RATE, "approximate")
    dropped.save(tmp_path / "fit.bnn")
    assert bz.load(tmp_path / "fit.bnn").model == dropped.model


def test_with_little_noise_dropout_goes_below_its_authors_lowest_rate():
    quiet = 2 * X + 0.01 * np.random.default_rng(1).normal(size=300)
    assert bz.MCDropout(NETWORK, standardize=False).fit(X, quiet, seed=1).settings["rate"] < 0.005


@pytest.mark.slow
def test_held_back_rows_choose_the_rate_and_the_noise():
    model = bz.MCDropout(NETWORK, standardize=False)
    steady = model.fit(X, Y, seed=1)
    assert steady.settings["rate"] <= 0.02
    assert steady.idata["posterior"]["noise"].mean() == pytest.approx(0.3, rel=0.25)
    fanning = 2 * X * (1 + 0.4 * np.random.default_rng(2).normal(size=300))  # the masks' own kind of spread
    assert model.fit(X, fanning, seed=1).settings["rate"] >= 0.08


@pytest.mark.parametrize(
    "model",
    [bz.DeepEnsemble(NETWORK), bz.Bootstrap(NETWORK, members=3), bz.MCDropout(NETWORK, rate=RATE)],
    ids=lambda model: model.name,
)
def test_a_budget_shortens_the_training_or_is_refused(model):
    assert 80 < model.with_parts(budget=1e2).fit(X, Y, seed=1).cost.training <= 100
    free, capped = (model.with_parts(budget=budget).fit(X, Y, seed=1) for budget in (None, 1e6))
    np.testing.assert_array_equal(free.function(X[:3]), capped.function(X[:3]))
    with pytest.raises(BudgetError, match="too small"):
        model.with_parts(budget=5).fit(X, Y, seed=1)


def test_dropout_needs_hidden_units_and_rows_to_hold_back():
    with pytest.raises(bz.InputError, match="hidden layer"):
        bz.MCDropout(bz.MLP(()))
    with pytest.raises(bz.InputError, match="needs 10"):
        bz.MCDropout().fit(X[:6], Y[:6], seed=1)
