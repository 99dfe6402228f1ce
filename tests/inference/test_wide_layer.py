"""The compiled gradient and the pooled metric of one wide tanh layer, against PyMC's density."""

from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bnnzoo as bz
from bnnzoo.inference.chains.pilot import candidates
from bnnzoo.inference.coordinates import fused, integrated
from bnnzoo.inference.core.density import Density
from tests import exact
from tests.inference.test_coordinates import GRID, X, Y, mismatch, true_moments

GAUSSIAN = bz.likelihoods.Gaussian


def arguments(rows, inputs, units, noise, spread=1.0):
    rng = np.random.default_rng(0)
    X, layer = rng.normal(size=(rows, inputs)), spread * rng.normal(size=(inputs + 1, units)) / inputs**0.5
    y = np.tanh(X @ layer[:-1] + layer[-1]).sum(1) / units**0.5 + noise * rng.normal(size=rows)
    return [np.float32(each) for each in (X, layer, rng.uniform(0.1, 0.5, units + 1), noise, y)]


def plainly(X, layer, scales, noise, y):
    features = jnp.column_stack([jnp.tanh(X @ layer[:-1] + layer[-1]), jnp.ones(len(X))]) * scales
    covariance = features @ features.T + noise**2 * jnp.eye(len(X))
    return jax.scipy.stats.multivariate_normal.logpdf(y, 0 * y, covariance) + len(y) * np.log(2 * np.pi) / 2


@pytest.fixture
def compiled():
    jax.devices()
    assert fused.registered()


@pytest.mark.parametrize(
    "sizes",
    [(1, 1, 1, 0.5), (240, 2, 50, 0.02), (241, 9, 33, 0.3, 20.0), (503, 64, 128, 0.3), (100, 3, 47, 0.005)],
    ids=str,
)
def test_the_compiled_function_gives_the_normal_density_and_its_gradient(compiled, sizes):
    given = arguments(*sizes)
    value, slopes = jax.jit(fused.with_derivatives)(*given)
    with jax.enable_x64(True):
        right, right_slopes = jax.jit(jax.value_and_grad(plainly, (1, 2, 3)))(*map(np.float64, given))
    assert float(value) == pytest.approx(float(right), abs=2e-3)
    for found, expected in zip(slopes, map(np.asarray, right_slopes), strict=True):
        assert np.linalg.norm(found - expected) < 2e-3 * np.linalg.norm(expected)


@pytest.mark.slow
def test_it_maps_over_a_batch_has_a_hessian_and_keeps_nan(compiled):
    X, layer, scales, noise, y = arguments(30, 1, 2, 0.5)

    def ours(layer):
        return integrated.tanh_marginal(X, layer, scales, noise, y)

    def right(layer):
        return plainly(X, layer, scales, noise, y)

    batch = np.stack([layer, 2 * layer, np.where(np.eye(2), np.nan, layer)])
    np.testing.assert_allclose(*(jax.jit(jax.vmap(f))(batch) for f in (ours, right)), atol=1e-3)
    np.testing.assert_allclose(*(jax.jit(jax.hessian(f))(layer) for f in (ours, right)), atol=1e-2)


def wide(prior=None, units=32, activation="tanh"):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 2)) @ [[1.0, 0.8], [0.0, 0.4]]
    model = bz.FullNetwork(bz.MLP((units,), activation, epochs=2), prior=prior or bz.priors.Normal())
    return model.prepare(X, np.sin(X[:, 0]) + 0.1 * rng.normal(size=100), seed=0)


@pytest.mark.slow
def test_the_pooled_coordinates_give_pymcs_density():
    assert mismatch(wide(), "pooled") < 1e-7


def test_in_32_bits_they_use_the_compiled_function_and_agree_with_64():
    target = wide().target()
    (coordinates,) = candidates(target, "auto")
    single, double = Density(target, 2), Density(replace(target, single=False), 2)
    fixed, used = coordinates.constants(double, double.starts), []
    assert not np.allclose(fixed.stand_in, np.eye(3), atol=0.1)

    def evaluate(model, theta, fixed, data):
        x, latent, _ = coordinates.enter(model, jax.random.key(0), theta, fixed, data)
        function = jax.value_and_grad(lambda at: coordinates.logp(model, at, latent, fixed, data))
        used.append("bnnzoo_tanh_marginal" in str(jax.make_jaxpr(function)(x)))
        return function(x), coordinates.leave(model, jax.random.key(0), x, latent, fixed, data)[0]

    theta = double.starts[0]
    ((value, slope), back), ((right, right_slope), _) = (
        d.call(evaluate, theta, fixed) for d in (single, double)
    )
    assert used == [True, False]
    assert value == pytest.approx(right, abs=1e-3)
    np.testing.assert_allclose(slope, right_slope, atol=1e-3 * np.abs(right_slope).max())
    np.testing.assert_allclose(back[:96], theta[:96], atol=1e-5)


@pytest.mark.parametrize("other", [{"units": 31}, {"activation": "relu"}, {"prior": bz.priors.Horseshoe()}])
def test_other_networks_keep_their_pilots(other):
    target = wide(**other).target()
    assert [each.name for each in candidates(target, "auto")] == ["integrated", "scaled"]
    with pytest.raises(bz.InputError, match="32 to 128 tanh units"):
        candidates(target, "pooled")


def test_the_default_budget_pays_for_what_the_concrete_table_needs():
    rows = np.random.default_rng(0).normal(size=(927, 9))
    target = bz.FullNetwork(bz.MLP((50,), "tanh", epochs=1)).prepare(rows[:, 1:], rows[:, 0], seed=0).target()
    pooled, other = (
        bz.NUTS(coordinates=name)._budgeted(Density(target, 1)) for name in ("auto", "integrated")
    )
    assert other.budget < 7.5e6 < pooled.budget  # benchmarks/results/wide-fits.csv


def test_tuning_is_shorter_only_after_pilots():
    found = [bz.NUTS()._budgeted(Density(wide(units=units).target(), 1)).tune for units in (31, 32)]
    assert found == [100, None]


@pytest.fixture
def small(monkeypatch):
    """A network of two units on 12 rows, which takes the path of a wide one."""
    monkeypatch.setattr(integrated, "_FEWEST_ROWS", 1)
    monkeypatch.setattr(integrated, "_FEWEST_UNITS", 1)
    network = bz.MLP((2,), "tanh", epochs=5)
    model = bz.FullNetwork(network, prior=bz.priors.Normal(1.0), likelihood=GAUSSIAN(0.5), standardize=False)
    return model.prepare(X, Y, seed=0)


@pytest.mark.slow
def test_a_small_network_matches_its_exact_posterior_also_when_extended(small, tmp_path):
    small.infer(bz.NUTS(draws=1000, target_accept=0.9), seed=1).save(tmp_path / "fit.bnn")
    fit = bz.load(tmp_path / "fit.bnn").extend(1000)
    assert fit.settings["coordinates"] == "pooled"
    draws, (mean, sd) = fit.function(GRID, "link").values, true_moments(bz.priors.Normal(1.0), False)
    exact.assert_moments(draws, mean, sd)
    with pytest.raises(AssertionError, match="width"):
        exact.assert_moments(mean + 1.2 * (draws - mean), mean, sd)


@pytest.mark.slow
def test_a_small_network_passes_simulation_based_calibration(small):
    backend = bz.NUTS(draws=200, tune=100, chains=2, coordinates="pooled", target_accept=0.9)
    assert bz.sbc(small, inference=backend, simulations=100, seed=1, progress=False).passed


def test_if_xla_refuses_the_compiled_function_the_jax_path_gives_the_same(monkeypatch):
    target = wide().target()
    (coordinates,) = candidates(target, "auto")
    density, used = Density(target, 1), []
    fixed = coordinates.constants(density, density.starts)

    def evaluated():
        def evaluate(model, theta, fixed, data):
            x, latent, _ = coordinates.enter(model, jax.random.key(0), theta, fixed, data)
            function = jax.grad(lambda at: coordinates.logp(model, at, latent, fixed, data))
            used.append("bnnzoo_tanh_marginal" in str(jax.make_jaxpr(function)(x)))
            return function(x)

        return density.call(evaluate, density.starts[0], fixed)

    def refuse(*_):
        raise jax.errors.JaxRuntimeError("another version")

    slope = evaluated()
    monkeypatch.setattr(jax.ffi, "register_ffi_target", refuse)
    monkeypatch.setattr(fused, "registered", cache(fused.registered.__wrapped__))
    np.testing.assert_allclose(evaluated(), slope, atol=1e-3 * np.abs(slope).max())
    assert used == [True, False]
