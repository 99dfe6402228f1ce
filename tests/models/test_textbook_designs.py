"""Trials, ordered classes, censored times and random intercepts, against quadrature and closed forms."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import bnnzoo as bz
from bnnzoo.cli.main import main
from bnnzoo.models.likelihoods.weibull import Restricted, WeibullLaw
from tests import exact

L = bz.likelihoods
RNG = np.random.default_rng(0)
N = 48
x = RNG.normal(size=N)
X = pd.DataFrame({"x": x})
TRIALS = RNG.integers(1, 30, N)
SUCCESSES = RNG.binomial(TRIALS, special.expit(x - 1))
LEVELS = ["low", "middle", "high"]
CODES = np.digitize(1.5 * x + RNG.logistic(size=N), [-1, 1])
GRADES = pd.Series(pd.Categorical.from_codes(CODES, LEVELS, ordered=True))
EVENTS, LIMITS = 100 * np.exp(0.5 * x) * RNG.weibull(1.5, N), RNG.exponential(200, N)
TIMES, CENSORED = np.minimum(EVENTS, LIMITS), EVENTS > LIMITS
GROUPS = np.repeat(np.arange(8), 6)
MEASURED = x + 1.5 * RNG.normal(size=8)[GROUPS] + 0.5 * RNG.normal(size=N)

KNOWN = bz.LastLayer(None, prior=bz.priors.Normal(2.0), standardize=False)
LINEAR, LAPLACE = bz.LastLayer(None), bz.Laplace(draws=2_000)
QUIET = {"seed": 1, "progress": False}
DESIGNS = {
    "trials": (SUCCESSES, {"trials": TRIALS}),
    "ordered": (GRADES, {}),
    "censored": (TIMES, {"censored": CENSORED}),
    "groups": (MEASURED, {"groups": GROUPS}),
}


def prior(*weights):
    return sum(stats.norm.logpdf(one, scale=2) for one in weights)


def draws_of(fit, *names):
    return np.dstack([fit.idata["posterior"][name] for name in names])


def assert_exact(draws, moments):
    """The draws have those means and SDs, and would not if they were 20% wider."""
    exact.assert_moments(draws, *moments)
    with pytest.raises(AssertionError, match="width"):
        exact.assert_moments(moments[0] + 1.2 * (draws - moments[0]), *moments)


def test_successes_have_the_binomial_posterior():
    fit = KNOWN.fit(X, SUCCESSES, trials=TRIALS, **QUIET)
    level = special.logit((SUCCESSES.sum() + 0.5) / (TRIALS.sum() + 1))

    def density(slope, intercept):
        chance = special.expit(slope[..., None] * x + intercept[..., None] + level)
        return stats.binom.logpmf(SUCCESSES, TRIALS, chance).sum(-1) + prior(slope, intercept)

    moments = exact.grid_moments(density, [np.linspace(0, 2, 80), np.linspace(-1, 1, 80)])
    assert_exact(draws_of(fit, "weights", "intercept"), moments)
    assert fit.coefficients().loc["(intercept)", "mean"] == pytest.approx(moments[0][1] + level, abs=0.02)
    chance = fit.function(X[:3], trials=1)
    np.testing.assert_allclose(fit.function(X[:3], trials=[1, 10, 100]), chance * [1, 10, 100])
    np.testing.assert_allclose(
        fit.log_density(X[:3], [0, 3, 5], trials=5),
        np.log(stats.binom.pmf([0, 3, 5], 5, chance).mean((0, 1))),
    )


def test_a_rare_event_is_not_pulled_towards_a_half():
    fit = LINEAR.fit([0, 0, 1, 1], [11, 9, 10, 10], trials=1e9, inference=LAPLACE, **QUIET)
    assert fit.function([0.5], trials=1).median() == pytest.approx(1e-8, rel=0.04)


def test_ordered_classes_have_the_posterior_of_cumulative_logits():
    fit = KNOWN.fit(X, GRADES, **QUIET)

    def density(slope, intercept, gap):
        link, gap = slope[..., None] * x + intercept[..., None], gap[..., None]
        upper = np.where(CODES == 2, 1, special.expit((CODES - 0.5) * gap - link))
        lower = np.where(CODES == 0, 0, special.expit((CODES - 1.5) * gap - link))
        return np.log(upper - lower).sum(-1) + prior(slope, intercept) - gap[..., 0] ** 2 / 50

    axes = [np.linspace(-0.5, 4.5, 40), np.linspace(-2, 2, 40), np.linspace(0.05, 5, 40)]
    assert_exact(draws_of(fit, "weights", "intercept", "gap_1"), exact.grid_moments(density, axes))
    assert fit.likelihood == L.Ordinal(LEVELS)
    assert list(fit.predict([-3, 3])["label"]) == ["low", "high"]
    assert fit.coefficients().loc["x", "mean"] == pytest.approx(float(fit.weights()["weights"].mean()))
    assert list(fit.contrast("x", 0, 1)["class"]) == LEVELS


@pytest.fixture(scope="module")
def times():
    return KNOWN.fit(X, TIMES, censored=CENSORED, **QUIET)


def test_censored_times_have_the_weibull_posterior(times):
    level = np.log(TIMES.sum() / (~CENSORED).sum())

    def density(slope, intercept, shape):
        law = stats.weibull_min(
            shape[..., None], scale=np.exp(slope[..., None] * x + intercept[..., None] + level)
        )
        logs = np.where(CENSORED, law.logsf(TIMES), law.logpdf(TIMES)).sum(-1)
        return logs + prior(slope, intercept) + stats.lognorm.logpdf(shape, 1)

    axes = [np.linspace(-0.5, 1.5, 36), np.linspace(-1, 1, 36), np.linspace(0.4, 3, 36)]
    assert_exact(draws_of(times, "weights", "intercept", "shape"), exact.grid_moments(density, axes))


def test_survival_and_the_restricted_mean_are_those_of_the_draws(times):
    scale, shape = np.exp(times.function([1.0], "link").values.ravel()), draws_of(times, "shape").ravel()
    law = stats.weibull_min(shape, scale=scale)
    table = times.survival([0.0, 1.0], [0, 50, 200], prob=0.9).loc[1].set_index("time")
    for time, row in table.iterrows():
        np.testing.assert_allclose(row, [law.sf(time).mean(), *np.quantile(law.sf(time), [0.05, 0.95])])
    area = integrate.quad(lambda time: law.sf(time).mean(), 0, 120)[0]
    assert times.restricted_mean([1.0], 120)["mean"].item() == pytest.approx(area)
    assert times.effect(0, [1.0], horizon=120)["mean"].item() == pytest.approx(area)
    assert f"{(~CENSORED).sum()} seen, {CENSORED.sum()} censored" in repr(times)
    assert times.predict([1.0])["mean"].item() == pytest.approx(law.mean().mean())
    assert times.log_density([1.0], [80], censored=True).item() == pytest.approx(np.log(law.sf(80).mean()))


@pytest.mark.parametrize(("scale", "shape"), [(50, 1.0), (3, 2.5), (1e14, 0.4), (20, 0.3)])
def test_the_moments_of_a_time_that_is_cut_at_a_horizon_are_those_of_quadrature(scale, shape):
    law, y = Restricted(WeibullLaw(np.log(scale), np.array(shape), 1), 60.0), np.array([1.0, 25, 60])
    exact = stats.weibull_min(shape, scale=scale)
    mean, square = (integrate.quad(lambda t, r=r: r * t ** (r - 1) * exact.sf(t), 0, 60)[0] for r in (1, 2))
    beyond = [a + integrate.quad(lambda t, a=a: np.exp(exact.logsf(t) - exact.logsf(a)), a, 60)[0] for a in y]
    assert [law.mean(), law.var()] == pytest.approx([mean, square - mean**2], rel=1e-4)
    np.testing.assert_allclose(law.mean_beyond(y), beyond, rtol=1e-5)


def test_scores_under_censoring_estimate_those_of_the_whole_times(times):
    rng, new = np.random.default_rng(1), np.random.default_rng(2).normal(size=1_500)
    events = times.predictive(new, seed=3).values[0, rng.integers(1_000, size=1_500), np.arange(1_500)]
    limits = rng.exponential(150, 1_500)
    y, censored = np.minimum(events, limits), events > limits
    found = bz.scores.evaluate(times, new, y, censored=censored)
    deciles = np.quantile(y, np.arange(1, 10) / 10, method="inverted_cdf")
    survival = times.survival(new, deciles)["mean"].to_numpy().reshape(-1, 9)
    assert found["brier"] == pytest.approx(np.mean((survival - (events[:, None] > deciles)) ** 2), rel=0.03)
    assert found["concordance"] == pytest.approx((1 + stats.kendalltau(new, events).statistic) / 2, abs=0.02)
    assert found["ks"] < 0.04 < 0.1 < stats.kstest(times.pit(new, y, censored=0), "uniform").statistic
    assert "rmse" not in found


@pytest.fixture(scope="module")
def grouped():
    return KNOWN.fit(X.assign(id=GROUPS), MEASURED, groups="id", **QUIET)


def test_random_intercepts_have_the_posterior_of_the_mixed_model(grouped):
    A, same, spread = exact.with_ones(x), GROUPS[:, None] == GROUPS, MEASURED.std()
    sds, noises = (axis.ravel() for axis in np.meshgrid(np.linspace(0.3, 6, 60), np.linspace(0.25, 1, 30)))
    logs, means, squares = [], [], []
    for sd, noise in zip(sds, noises, strict=True):
        covariance = 4 * A @ A.T + sd**2 * same + noise**2 * np.eye(N)
        priors = stats.halfnorm.logpdf([sd, noise], scale=[2 * spread, spread]).sum()
        logs.append(stats.multivariate_normal(cov=covariance).logpdf(MEASURED) + priors)
        cross = np.column_stack(
            [4 * A, sd**2 * (GROUPS == 0)]
        )  # the weights, and the first group's intercept
        solved = np.linalg.solve(covariance, cross)
        means.append([*MEASURED @ solved, sd, noise])
        squares.append(np.square(means[-1]) + np.pad([4, 4, sd**2] - np.sum(cross * solved, 0), (0, 2)))
    mean, square = special.softmax(logs) @ np.array([means, squares])
    draws = draws_of(grouped, "weights", "intercept", "group_effect", "group_sd", "noise")
    assert_exact(draws[..., [0, 1, 2, -2, -1]], (mean, np.sqrt(square - mean**2)))


def test_a_known_group_has_its_own_intercept_and_any_other_is_drawn_from_their_law(grouped, tmp_path):
    level, effects, sd, noise = (
        grouped.idata["posterior"][k] for k in ("intercept", "group_effect", "group_sd", "noise")
    )
    rows = pd.DataFrame({"x": 0.0, "id": [3, 99, None]})
    function = grouped.function(rows)
    np.testing.assert_allclose(function[..., 0], level + effects.sel(group="3"))
    np.testing.assert_allclose(
        function[..., 1:].var(("chain", "draw")), level.var() + (sd**2).mean(), rtol=0.1
    )
    np.testing.assert_allclose(grouped.function([0.0])[..., 0], level)
    total = float(level.var() + (sd**2 + noise**2).mean())
    assert grouped.variance([0.0])["total"].item() == pytest.approx(total, rel=0.1)
    assert grouped.predictive([0.0]).var() == pytest.approx(total, rel=0.1)
    grouped.save(tmp_path / "model.bnn")
    pd.testing.assert_frame_equal(
        bz.load(tmp_path / "model.bnn").predict(rows[::-1]), grouped.predict(rows)[::-1]
    )


def test_with_no_group_named_a_mean_is_over_all_groups():
    counts = np.random.default_rng(1).poisson(np.exp(MEASURED / 2))
    fit = LINEAR.fit(X, counts, exposure=1, groups=GROUPS, inference=LAPLACE, **QUIET)
    link, sd = fit.function([0.0], "link")[..., 0], fit.idata["posterior"]["group_sd"]
    np.testing.assert_allclose(fit.function([0.0])[..., 0], np.exp(link + sd**2 / 2), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("y", [GRADES, GRADES.astype(str)], ids=["ordered", "unordered"])
def test_classes_take_random_intercepts(y):
    """At a draw from the prior, the samplers and the predictions give y one likelihood."""
    prepared = KNOWN.prepare(X, y, groups=GROUPS, seed=1)
    truth = prepared.prior(1, seed=2)
    model, drawn = prepared.pymc_model, truth.idata["posterior"].isel(chain=0, draw=0)
    values = [drawn[rv.name].values for rv in model.free_RVs]
    free = [
        np.log(v) if model.rvs_to_transforms[rv] else v for rv, v in zip(model.free_RVs, values, strict=True)
    ]
    expected = truth.log_density(X, y, groups=GROUPS).sum()
    found = prepared.density(1).loglikelihood(np.concatenate([np.ravel(one) for one in free]))
    assert found == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_no_events_give_about_the_exact_bound_in_any_unit(unit):
    dose = np.linspace(0, 10, 200)
    fit = LINEAR.fit(dose, np.zeros(200, int), exposure=unit, inference=bz.Metropolis(), **QUIET)
    expected = fit.function(dose, exposure=unit).sum("obs")
    assert stats.gamma.ppf(0.975, 0.5) < expected.quantile(0.975) < 1.2 * stats.gamma.ppf(0.975, 1)
    assert expected.quantile(0.025) < 0.1


def test_rows_with_no_exposure_and_no_events_are_left_out():
    years = np.where(np.arange(N) < 3, 0, TRIALS)
    with pytest.warns(bz.DataWarning, match="Left out 3 rows with no exposure"):
        fit = LINEAR.fit(X, SUCCESSES * (years > 0), exposure=years, inference=LAPLACE, **QUIET)
    assert len(fit.y) == N - 3
    np.testing.assert_allclose(fit.predict(X[:3], exposure=0), 0, atol=1e-200)
    np.testing.assert_allclose(fit.log_density(X[:3], [0, 0, 0], exposure=0), 0, atol=1e-9)


@pytest.mark.parametrize(
    ("y", "likelihood", "terms", "message"),
    [
        (SUCCESSES, None, {"trials": 2}, "cannot outnumber their trials"),
        (SUCCESSES / TRIALS, None, {"trials": TRIALS}, "Multiply a share by its trials"),
        (SUCCESSES, None, {"trials": TRIALS + 0.5}, "Trials are whole numbers"),
        (SUCCESSES, L.Binomial(), {}, "unless you give trials"),
        (SUCCESSES, L.Poisson(), {"trials": TRIALS}, r"takes no trials.*Binomial\(\)"),
        (SUCCESSES, None, {"trials": TRIALS, "censored": CENSORED}, "takes no"),
        (SUCCESSES + 1, None, {"exposure": TRIALS * (x > 0)}, "y must be 0 there"),
        (TIMES, None, {"censored": CENSORED + 1}, "True or 1 where the event came later"),
        (TIMES, None, {"censored": True}, "Every row is censored"),
        (TIMES * (x > 0), None, {"censored": CENSORED}, "A time must be above 0"),
        (TIMES, None, {"censored": CENSORED, "exposure": 2}, "take no exposure"),
        (GRADES.astype(str), L.Ordinal(), {}, "needs the order of"),
        (GRADES, L.Ordinal(["low", "high"]), {}, "y has 'middle', but its levels are"),
        (MEASURED, None, {"weights": np.full(N, 1 / N)}, "multiply them by 48"),
    ],
)
def test_mistakes_are_refused(y, likelihood, terms, message):
    with pytest.raises(bz.InputError, match=message):
        bz.LastLayer(None, likelihood=likelihood).prepare(X, y, **terms)


def test_labels_keep_their_declared_order_and_one_spelling():
    def classes(y):
        return LINEAR.prepare(X, y, seed=1).prior(2, seed=1)

    ill = np.where(x > 0, "ill", "well").astype(object)
    assert list(classes(pd.Categorical(ill, ["well", "ill"])).classes) == ["well", "ill"]
    ill[::7] = [f"{label.title()} " for label in ill[::7]]
    with pytest.warns(bz.DataWarning, match="merged 'Ill ' with 'ill'"):
        fit = classes(ill)
    assert list(fit.classes) == ["ill", "well"]
    np.testing.assert_array_equal(
        fit.log_density([0, 0], ["WELL", "Ill"]), fit.log_density([0, 0], ["well", "ill"])
    )
    with pytest.warns(bz.DataWarning, match="count as different levels"):
        assert len(classes(np.where(x > 0, "Aa", "aa")).classes) == 2


def test_on_the_command_line(tmp_path, capsys):
    table = X.assign(n=TRIALS, k=SUCCESSES, grade=GRADES, t=TIMES, died=1 - CENSORED, id=GROUPS, y=MEASURED)
    table.to_csv(data := tmp_path / "rows.csv", index=False)
    X.to_csv(plain := tmp_path / "plain.csv", index=False)

    def predicted(target, options, *words, rows=data):
        fitting = (
            f"--target {target} --features x --hidden none --inference laplace --seed 1 --quiet {options}"
        )
        assert main(["fit", str(data), *fitting.split(), "--out", model := str(tmp_path / "model.bnn")]) == 0
        capsys.readouterr()
        assert main(["predict", model, str(rows), *words]) == 0
        return pd.read_csv(io.StringIO(capsys.readouterr().out))

    assert predicted("k", "--trials n")["mean"].sum() == pytest.approx(SUCCESSES.sum(), rel=0.02)
    assert list(predicted("grade", "--levels low,middle,high"))[1::3] == ["p_low", "p_middle", "p_high"]
    survival = predicted("t", "--censored died=0", "--survival", "60", "--restricted-mean", "60", rows=plain)
    assert survival["survival_60"].mean() == pytest.approx(np.mean(EVENTS > 60), abs=0.08)
    assert survival["restricted_mean_60"].mean() == pytest.approx(np.minimum(EVENTS, 60).mean(), rel=0.08)
    errors = [np.std(predicted("y", "--groups id", rows=rows)["mean"] - MEASURED) for rows in (data, plain)]
    assert errors[0] < 0.6 < 1 < errors[1]


@pytest.mark.slow
@pytest.mark.parametrize(("design", "simulations"), {**dict.fromkeys(DESIGNS, 80), "censored": 200}.items())
def test_each_passes_sbc(design, simulations):
    (y, terms), model = DESIGNS[design], bz.LastLayer(None, prior=bz.priors.Normal(0.7))
    few = {name: values[:18] for name, values in terms.items()}
    backend = bz.NUTS(draws=200, tune=200, chains=1)
    assert bz.sbc(model, X[:18], y[:18], inference=backend, simulations=simulations, **few, **QUIET).passed


BASELINE = bz.DeepEnsemble(bz.MLP((), epochs=400, learning_rate=0.03), members=2)


@pytest.mark.slow
@pytest.mark.parametrize("design", ["trials", "ordered", "censored"])
def test_backends_and_a_baseline_agree_in_compare(design):
    y, terms = DESIGNS[design]
    methods = [bz.Metropolis(), LAPLACE, BASELINE]
    scores = bz.compare(LINEAR, X, y, methods, 0.4, **terms, **QUIET).table["log_density"]
    assert np.ptp(scores[:2]) < 0.1
    assert np.ptp(scores) < 0.5


@pytest.mark.slow
def test_for_new_groups_all_agree_in_the_mean_and_the_exact_backends_in_the_density():
    # Five groups leave a long tail on their SD, which a mode or a trained network cannot have.
    methods = [bz.Metropolis(), bz.NUTS(), LAPLACE, BASELINE]
    table = bz.compare(LINEAR, X, MEASURED, methods, 0.4, groups=GROUPS, **QUIET).table
    assert np.ptp(table["log_density"][:2]) < 0.1
    np.testing.assert_allclose(table["rmse"], table["rmse"].iloc[0], rtol=0.05)
