"""The law of amounts against quadrature and SciPy, and its one-output form against an exact posterior."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

import bnnzoo as bz
from bnnzoo.likelihoods import Amounts, Units

LOGS = np.linspace(-130, 30, 160_001)
QUIET = {"seed": 1, "progress": False}


def law_at(outputs, likelihood=Amounts()):  # noqa: B008
    scalars = likelihood.estimate(np.zeros(1), Units()) | {"noise_slope": -0.2}
    return likelihood.distribution(np.asarray(outputs, float)[None], scalars, Units())


@settings(max_examples=6, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1.5, 1.5), min_size=12, max_size=12))
def test_the_mean_variance_and_quantiles_are_those_of_the_density(outputs):
    law, y = law_at(outputs), np.exp(LOGS)
    density, zero = y * np.exp(law.logpdf(y)), np.exp(law.logpdf(np.zeros(1)))
    mass = zero + integrate.cumulative_trapezoid(density, LOGS, initial=0)
    assert mass[-1] == pytest.approx(1, abs=1e-4)
    assert np.trapezoid(y * density, LOGS) == pytest.approx(np.exp(outputs[0]), rel=1e-4)
    assert np.trapezoid(y**2 * density, LOGS) == pytest.approx(law.var()[0] + law.mean()[0] ** 2, rel=1e-3)
    np.testing.assert_allclose(law.cdf(y[::100]), mass[::100], atol=1e-4)
    levels = zero + (1 - zero) * np.array([0.025, 0.5, 0.999])
    np.testing.assert_allclose(law.cdf(law.ppf(levels)), levels, rtol=1e-6)
    assert law.ppf(zero / 2) == 0


def test_draws_follow_the_law_and_not_one_that_is_a_twentieth_larger():
    law = law_at(np.random.default_rng(1).normal(size=12))
    draws, zero = law.rvs((100_000,), np.random.default_rng(2)), law.cdf(np.zeros(1))[0]
    assert np.mean(draws == 0) == pytest.approx(zero, abs=0.005)
    for factor, fits in ((1.0, True), (1.05, False)):
        ranks = (law.cdf(factor * draws[draws > 0]) - zero) / (1 - zero)
        assert (stats.kstest(ranks, "uniform").pvalue > 0.001) == fits


@pytest.mark.parametrize("level", [-6.0, -1.0, 3.0])
def test_with_one_output_it_is_scipys_gamma(level):
    scalars = {"noise_level": level, "noise_slope": 0.0}
    law = Amounts(zeros=False, varying=False).distribution(np.log([3.0]), scalars, Units())
    shape = 0.2 + 1 / ((2 * special.expit(level)) ** 2 + 1e-6)
    exact, levels = stats.gamma(shape, scale=3 / shape), np.array([0.001, 0.3, 0.975])
    np.testing.assert_allclose(law.logpdf(exact.ppf(levels)), exact.logpdf(exact.ppf(levels)), atol=1e-3)
    np.testing.assert_allclose(exact.cdf(law.from_uniform(levels)), levels, rtol=0.01)


def test_any_y_has_a_finite_density_but_a_negative_one():
    logs = law_at(np.zeros(12)).logpdf(np.array([1e-300, 1e4, 1e300, -1.0]))
    assert np.isfinite(logs).tolist() == [True, True, True, False]


@pytest.mark.parametrize("slips", [[], [99_999.0]])
def test_the_likeliest_law_has_the_mean_of_a_long_tail_and_ignores_a_slip(slips):
    y = np.r_[np.zeros(200), np.exp(1.6 * stats.norm.ppf((np.arange(600) + 0.5) / 600))]
    seen = np.r_[y, slips]
    found = optimize.minimize(
        lambda p: p @ p / 8 - law_at(p).logpdf(seen).sum(), Amounts().baseline(seen, 12)
    )
    assert law_at(found.x).mean()[0] == pytest.approx(y.mean(), rel=0.03)


@pytest.mark.parametrize(
    ("y", "message"), [([2.0, -1, 3], "least value is -1"), ([0.0, 0, 0], "every value")]
)
def test_a_y_that_is_no_amount_is_refused(y, message):
    with pytest.raises(bz.InputError, match=message):
        bz.LastLayer(None, likelihood=Amounts()).prepare([1.0, 2, 3], y)


@pytest.mark.parametrize("likelihood", [bz.likelihoods.Poisson(), Amounts()], ids=repr)
def test_under_robust_scaling_a_mean_far_above_every_rate_grows_linearly_also_in_pymc(likelihood, tmp_path):
    x, years, y = np.linspace(-1, 1, 8), np.resize([1.0, 2.0], 8), np.array([0, 2, 1, 4, 3, 9, 5, 8])
    model = bz.LastLayer(None, likelihood=likelihood, prior=bz.priors.Normal(3.0), standardize="robust")
    prepared = model.prepare(x, y, exposure=years, seed=1)
    fit, ceiling = prepared.prior(50, seed=1), 2 * 5.0
    (design, weights), rows = fit.draws.parts[0], fit.design.rows
    link = np.atleast_3d(design.architecture.links(weights, design.features(rows.X)))[..., 0]
    plain, found = rows.units.scale * np.exp(link), fit.function(x).values[0]
    assert plain.max() > 100 * ceiling > 10 * found.max() / 2
    np.testing.assert_allclose(
        found, np.where(plain > ceiling, ceiling * (1 + np.log(plain / ceiling)), plain)
    )
    fit.save(tmp_path / "fit.bnn")
    np.testing.assert_array_equal(bz.load(tmp_path / "fit.bnn").function(x).values[0], found)
    pymc, at = prepared.pymc_model, int(plain.max(1).argmax())
    draw = fit.idata["posterior"].isel(chain=0, draw=at)
    observed = pm.logp(pymc["y"], pymc["y_data"])
    given = {rv: draw[rv.name].values for rv in pymc.free_RVs}
    logs = observed.eval(given, mode="FAST_COMPILE", on_unused_input="ignore")
    (law,) = (draws := fit.draws.at(rows.terms)).map(rows.X, draws.law)
    own = law.logpmf(y) if rows.response.discrete else law.logpdf(rows.response.encode(y))
    np.testing.assert_allclose(logs, own[at], rtol=1e-6)


def test_a_linear_fit_with_an_exposure_is_the_gamma_regression_and_survives_saving(tmp_path):
    rng = np.random.default_rng(0)
    x, years = rng.normal(size=1_000), rng.uniform(0.2, 2, 1_000)
    y = years * np.exp(6 + 0.4 * x) * rng.gamma(3, 1 / 3, 1_000)
    model = bz.LastLayer(None, likelihood=Amounts(zeros=False, varying=False))
    fit = model.fit(x, y, exposure=years, inference=bz.Laplace(), **QUIET)
    A = np.column_stack([np.ones(len(x)), x])
    best = optimize.root(lambda b: A.T @ (y / years / np.exp(A @ b) - 1), [6, 0.4]).x
    errors, table = np.sqrt(np.diag(np.linalg.inv(3 * A.T @ A))), fit.coefficients()
    assert np.all(np.abs(table["mean"] - best) < 0.3 * errors)
    np.testing.assert_allclose(table["sd"], errors, rtol=0.1)
    predicted = fit.predict(x, exposure=years)
    assert y.sum() == pytest.approx(predicted["mean"].sum(), rel=0.02)
    assert np.mean(
        predicted["predictive_lower"].lt(y) & predicted["predictive_upper"].gt(y)
    ) == pytest.approx(0.95, abs=0.02)
    exact = stats.gamma(3, scale=years * np.exp(A @ best) / 3).logpdf(y).mean()
    assert fit.log_density(x, y, exposure=years).mean() == pytest.approx(exact, abs=0.01)
    fit.save(tmp_path / "costs.bnn")
    assert bz.load(tmp_path / "costs.bnn").predict(x[:5], exposure=2).equals(fit.predict(x[:5], exposure=2))
