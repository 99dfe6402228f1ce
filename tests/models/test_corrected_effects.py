"""Effects of fits that shrink them, against least squares, t intervals and Jeffreys' interval."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import bnnzoo as bz
from bnnzoo.inference.core.result import labelled
from bnnzoo.likelihoods import Gaussian, Poisson

N = 600
pytestmark = pytest.mark.filterwarnings("ignore::bnnzoo.DataWarning")


def made_up(X, y, spread=0.0, intercept=0.0, model=None, **terms):
    """A fit whose weights are noise of that spread. With none, it has erased every effect."""
    model = model or bz.LastLayer(None, prior=bz.priors.Normal(1.0))
    design, rng = model.prepare(X, y, seed=1, **terms).design, np.random.default_rng(0)
    values = {block.name: rng.normal(0, spread, (1, 40, *block.shape)) for block in design.blocks()}
    values |= {"intercept": values["intercept"] + intercept, "sigma": np.ones((1, 40))}
    return bz.Posterior(model, design, xr.DataTree.from_dict({"posterior": labelled(values, {}, {})}), seed=1)


def assert_interval(table, lower, upper, share=0.08):
    """Each end is within that share of the half-width, so an interval that is 20% too wide fails."""
    found = table[["lower", "upper"]].iloc[0]
    np.testing.assert_allclose(found, [lower, upper], atol=share * (upper - lower) / 2)


def test_an_erased_effect_comes_back_as_least_squares_with_robust_errors():
    rng = np.random.default_rng(1)
    X = pd.DataFrame({"t": rng.random(N) < 0.2, "x": rng.uniform(size=N)})
    y = X["t"] + X["x"] + rng.normal(size=N) * np.where(X["t"], 3, 1)
    A = np.column_stack([np.ones(N), X]).astype(float)
    weights = np.linalg.pinv(A)
    error = np.linalg.norm(weights[1] * (y - A @ weights @ y))
    ends = weights[1] @ y + 1.98 * error * np.array([-1, 1])
    fit = made_up(X, y)
    assert fit.contrast("t", 0, 1)["upper"].item() == 0
    assert_interval(fit.contrast("t", 0, 1, corrected=True), *ends, 0.12)
    with pytest.raises(AssertionError):
        assert_interval(fit.contrast("t", 0, 1, 0.981, corrected=True), *ends, 0.12)


@pytest.mark.slow
def test_confounding_that_the_fit_missed_is_removed_at_the_stated_level():
    covered, errors = 0, []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-2, 2, (300, 2))
        t = rng.random(300) < special.expit(x[:, 0] ** 2 - 1)
        fit = made_up(np.column_stack([t, x]), t + x[:, 0] ** 2 + rng.normal(size=300))
        mean, lower, upper = fit.contrast(0, 0, 1, corrected=True).iloc[0]
        covered += lower < 1 < upper
        errors.append((mean - 1) / (upper - lower) * 2 * 1.96)
    assert covered >= 90
    assert abs(np.mean(errors)) < 0.4
    assert np.std(errors) == pytest.approx(1, abs=0.15)


def test_groups_give_the_t_interval_of_their_means():
    rng, subject = np.random.default_rng(2), np.repeat(np.arange(30), 8)
    y = subject % 2 + rng.normal(size=30)[subject] + rng.normal(0, 0.5, 240)
    means = y.reshape(30, 8).mean(1)
    found = made_up(subject % 2, y, groups=subject).contrast(0, 0, 1, corrected=True)
    assert_interval(found, *stats.ttest_ind(means[1::2], means[::2]).confidence_interval())


@pytest.mark.parametrize("events", [0, 3, 60])
def test_rates_and_shares_get_jeffreys_interval(events):
    y, arm = np.r_[np.arange(200) < events, np.arange(200) < 30].astype(int), np.repeat([0, 1], 200)
    share = made_up(arm, y, intercept=-2).effect(0, [0], corrected=True)
    assert_interval(share, *stats.beta.interval(0.95, events + 0.5, 200.5 - events), 0.15)
    rate = made_up(arm, y, intercept=-2.5, exposure=np.ones(400)).effect(0, [0], corrected=True)
    spread = 1 - events / 200  # these counts vary less than a Poisson's
    assert_interval(rate, *stats.gamma.interval(0.95, events / spread + 0.5, scale=spread / 200), 0.15)


def test_a_rate_ratio_is_that_of_the_totals():
    rng, arm = np.random.default_rng(3), np.arange(N) % 2
    years = rng.uniform(0.5, 4, N)
    y = rng.poisson(years * 0.3 * (1 + arm))
    events, exposed = np.bincount(arm, y), np.bincount(arm, years)
    ends = np.diff(np.log(events / exposed)) + 1.96 * np.sqrt(np.sum(1 / events)) * np.array([-1, 1])
    found = made_up(arm, y, intercept=-1, exposure=years).contrast(0, 0, 1, ratio=True, corrected=True)
    assert_interval(found, *np.exp(ends), 0.12)


def test_a_curve_and_each_class_are_corrected():
    rng = np.random.default_rng(4)
    x = rng.uniform(-1, 1, 3_000)
    curve = made_up(x, y := x**2 + rng.normal(0, 0.5, 3_000)).effect(0, corrected=True)
    coefficients, covariance = np.polyfit(x, y, 4, cov=True)
    powers = np.vander(curve["x0"], 5)
    errors = np.sqrt(np.sum(powers @ covariance * powers, axis=1))
    assert np.all(np.abs(curve["mean"] - powers @ coefficients) < 1.4 * errors)
    np.testing.assert_allclose(curve["upper"] - curve["lower"], 2 * 1.96 * errors, rtol=0.1)
    labels = np.array(list("abc"))[np.digitize(x + rng.normal(size=3_000), [0, 2])]
    table = made_up(x > 0, labels).effect(0, [1], corrected=True)
    counts = np.unique(labels[x > 0], return_counts=True)[1]
    assert table["mean"].sum() == pytest.approx(1, abs=1e-3)
    for j, count in enumerate(counts):
        assert_interval(table[j:], *stats.beta.interval(0.95, count + 0.5, counts.sum() - count + 1))


def test_a_slip_of_typing_does_no_harm():
    rng, arm = np.random.default_rng(5), np.arange(N) % 2
    y, model = arm + rng.normal(size=N), bz.LastLayer(None, prior=bz.priors.Normal(1.0), standardize=False)
    clean, slipped = (
        made_up(arm, values, model=model).contrast(0, 0, 1, corrected=True) for values in (y, [-9999, *y[1:]])
    )
    assert_interval(slipped, *clean[["lower", "upper"]].iloc[0])


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 2**30), st.sampled_from([Gaussian(), Poisson(), None]), st.booleans())
def test_a_weight_of_k_is_the_row_k_times(seed, likelihood, grouped):
    rng = np.random.default_rng(seed)
    X, y, weights = rng.normal(size=(60, 2)), rng.poisson(2, 60), rng.integers(1, 6, 60)
    y, copies = y if likelihood else y > 1, np.arange(60).repeat(weights)
    model = bz.LastLayer(None, prior=bz.priors.Normal(1.0), likelihood=likelihood)
    weighted = made_up(
        X, y, 0.1, model=model, weights=weights, groups=np.arange(60) // 4 if grouped else None
    )
    repeated = made_up(X[copies], y[copies], 0.1, model=model, groups=copies // 4 if grouped else None)
    for corrected in (False, True):
        ours, theirs = (fit.contrast(0, -0.5, 0.5, corrected=corrected) for fit in (weighted, repeated))
        np.testing.assert_allclose(ours, theirs, atol=1e-7)


def test_an_effect_keeps_each_rows_exposure_and_offset():
    rng = np.random.default_rng(6)
    X = pd.DataFrame({"t": rng.integers(2, size=50), "x": rng.normal(size=50), "base": rng.normal(-3, 1, 50)})
    X["users"] = rng.integers(1, 30_000, 50)
    fit = made_up(X, rng.poisson(5, 50), 0.5, exposure="users", offset="base")
    for rows in (None, X[:9]):
        over = X if rows is None else rows
        expected = fit.predict(over.assign(t=1))["mean"].sum() / over["users"].sum()
        assert fit.effect("t", 1, X=rows)["mean"].item() == pytest.approx(expected)
    bare = fit.predict(X.assign(t=1), offset=0, exposure=1)["mean"].mean()
    assert fit.effect("t", 1, offset=0, exposure=1)["mean"].item() == pytest.approx(bare)


@pytest.mark.parametrize("model", [None, bz.FullNetwork(bz.MLP((4,), periodic=(2,)))])
def test_many_levels_give_the_mean_of_the_predictions(model):
    X = pd.DataFrame({"x": np.linspace(0, 1, 120), "site": list("abcdefghij") * 12})
    fit = made_up(X, np.sin(np.arange(120)), 0.5, model=model)
    expected = [fit.function(X.assign(site=site)).mean() for site in "abcdefghij"]
    np.testing.assert_allclose(fit.effect("site")["mean"], expected)


def test_a_level_that_is_seen_once_is_as_unsure_as_one_row():
    rng = np.random.default_rng(7)
    X, y = pd.DataFrame({"site": ["rare"] + ["a", "b"] * 200}), rng.normal(size=401)
    found = made_up(X, y).effect("site", ["rare"], corrected=True)
    assert_interval(found, y[0] - 1.96 * y.std(), y[0] + 1.96 * y.std())


def test_without_censoring_an_effect_on_times_is_welchs_interval_for_the_times_cut_at_the_horizon():
    rng, arm = np.random.default_rng(11), np.arange(N) % 2
    y = 40 * np.exp(0.5 * arm) * rng.weibull(1.0, N)
    model = bz.LastLayer(None, prior=bz.priors.Normal(0.05), likelihood=bz.likelihoods.Weibull())
    fit = model.fit(arm, y, inference=bz.Laplace(), seed=1, progress=False)
    for horizon, end in ((30, 30), (None, np.sort(y)[569])):
        cut, found = np.minimum(y, end), fit.contrast(0, 0, 1, corrected=True, horizon=horizon)
        assert f"restricted mean of y up to {end:g}," in found.columns.name
        assert_interval(
            found, *stats.ttest_ind(cut[1::2], cut[::2], equal_var=False).confidence_interval(), 0.15
        )
    with pytest.raises(AssertionError):
        assert_interval(found, *stats.ttest_ind(y[1::2], y[::2], equal_var=False).confidence_interval(), 0.15)
    assert fit.effect(0, corrected=True, horizon=0.5)["upper"].max() <= 0.5
    with pd.option_context("display.max_columns", 2):
        assert "lower" in repr(found)


def test_only_times_take_a_horizon():
    with pytest.raises(bz.InputError, match="horizon is for times"):
        made_up(np.arange(9.0), np.sqrt(np.arange(9.0))).effect(0, horizon=2)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["trials", "censored", "ordinal", "groups"])
def test_a_shrunken_fit_of_each_design_is_corrected_to_the_right_model(kind):
    rng, subject = np.random.default_rng(8), np.arange(1_500) // 10
    X = pd.DataFrame({"t": subject % 2, "x": rng.uniform(-1, 1, 1_500)})
    link, terms = 0.4 * X["t"] + 0.3 * X["x"], {}
    if kind == "trials":
        terms = {"trials": rng.integers(1, 6, 1_500)}
        y = rng.binomial(terms["trials"], special.expit(link))
    elif kind == "censored":
        times, ends = np.exp(link) * rng.weibull(1.5, 1_500), rng.uniform(0, 4, 1_500)
        y, terms = np.minimum(times, ends), {"censored": times > ends}
    elif kind == "ordinal":
        y = pd.cut(2 * link + rng.logistic(size=1_500), [-np.inf, 0, 1.5, np.inf], labels=list("abc"))
    else:
        y, terms = rng.poisson(np.exp(link + rng.normal(0, 0.3, 150)[subject])), {"groups": subject}
    options = {"inference": bz.NUTS(chains=2), "seed": 1, **terms}
    right = bz.LastLayer(None, prior=bz.priors.Normal(2.0)).fit(X, y, **options).contrast("t", 0, 1)
    shrunken = bz.LastLayer(None, prior=bz.priors.Normal(0.02)).fit(X, y, **options)
    assert abs(shrunken.contrast("t", 0, 1)["mean"].iloc[0]) < 0.7 * abs(right["mean"].iloc[0])
    found = shrunken.contrast("t", 0, 1, corrected=True).iloc[0]
    mean, width = right["mean"].iloc[0], right["upper"].iloc[0] - right["lower"].iloc[0]
    assert found["mean"] == pytest.approx(mean, abs=width / 4)
    assert found["upper"] - found["lower"] == pytest.approx(width, rel=0.18)
