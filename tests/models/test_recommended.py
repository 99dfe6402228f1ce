"""The default model, fitted to the end, and its check on held-back rows."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import bnnzoo as bz
from bnnzoo.likelihoods import Amounts, Mixture, NegativeBinomial
from bnnzoo.models.choosing.candidates import Sizes
from bnnzoo.models.choosing.check import LINEAR, TREES, HeldBack, baseline_losses
from bnnzoo.models.choosing.support import suitable
from bnnzoo.models.fitting.rows import Rows
from bnnzoo.runtime.compiled import Compiled

QUIET = {"seed": 1, "progress": False}
SINUSOID = bz.problems.get("sinusoid")
ROWS, NEW = SINUSOID.sample(180, seed=1), SINUSOID.sample(600, seed=2)


@pytest.fixture(scope="module")
def fit():
    return bz.Recommended().fit(*ROWS, **QUIET)


def test_its_intervals_have_the_true_width(fit):
    scores = bz.scores.evaluate(fit, *NEW)
    assert scores["width"] == pytest.approx(2 * 1.96, rel=0.15)
    assert 0.92 < scores["coverage"] < 0.98
    assert scores["rmse"] < 1.1


def test_it_says_what_it_found_also_after_saving(fit, tmp_path):
    fit.save(tmp_path / "model.bnn")
    again = bz.load(tmp_path / "model.bnn")
    assert again.predict(NEW[0][:20]).equals(fit.predict(NEW[0][:20]))
    for each in (fit, again):
        assert "held-back rows, 95% intervals covered" in str(each)
        assert 0.85 < each.settings["held_back_coverage"] <= 1
    with pytest.warns(bz.ConvergenceWarning, match="not a posterior"):
        groups = again.with_groups("log_likelihood", "posterior_predictive")
    assert groups["log_likelihood"]["y"].shape[2:] == groups["posterior_predictive"]["y"].shape[2:] == (180,)


@pytest.mark.slow
def test_a_longer_fit_keeps_the_check_on_held_back_rows(fit, tmp_path):
    fit.save(tmp_path / "model.bnn")
    longer = bz.load(tmp_path / "model.bnn").extend(2, progress=False)
    assert longer.diagnostics.findings == fit.diagnostics.findings != ()
    assert longer.settings["held_back_coverage"] == fit.settings["held_back_coverage"]


def test_choose_names_the_model_that_is_fitted(fit):
    model, backend = bz.Recommended().choose(*ROWS, seed=1)
    assert (model, backend.chains) == (fit.model, fit.draws.chains)


@pytest.mark.slow
def test_a_tenth_more_rows_compile_nothing(fit):
    before = Compiled.count
    other = bz.Recommended(effort=0.3).fit(*SINUSOID.sample(198, seed=1), **QUIET)
    assert len(other.y) == 198
    assert Compiled.count == before


@pytest.mark.parametrize(
    ("covered", "losses", "doubt"),
    [(0.95, 1.0, None), (0.84, 1.0, "too narrow"), (1.0, 1.0, "too wide"), (0.95, 1.5, "linear model")],
)
def test_the_check_doubts_what_is_beyond_chance(covered, losses, doubt):
    linear = np.random.default_rng(0).chisquare(1, 400)
    pit = np.where(np.arange(400) < 400 * covered, 0.5, 0.001)
    doubts = HeldBack(pit, losses * linear[::-1], {LINEAR: linear, TREES: 2 * linear}, classes=False).doubts()
    assert [doubt in each for each in doubts] == ([True] if doubt else [])


def test_each_baseline_wins_on_its_own_kind_of_truth():
    X = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    for y, better in ((X[:, 0] + X[:, 1], LINEAR), (np.abs(X[:, 0]) > 0.5, TREES)):
        losses = baseline_losses(Rows.of(bz.LastLayer().read(X, y), None, "robust"), np.arange(50))
        assert losses[better].mean() < 0.3 * max(each.mean() for each in losses.values())


def test_the_linear_baseline_for_trials_is_logistic_regression():
    rng = np.random.default_rng(0)
    x, trials = rng.uniform(-2, 2, 200), rng.integers(50, 100, 200)
    chance = 1 / (1 + np.exp(-3 * x))
    table = bz.LastLayer().read(x, rng.binomial(trials, chance), trials=trials)
    losses = baseline_losses(Rows.of(table, None, "robust"), np.arange(50))[LINEAR]
    assert losses.mean() == pytest.approx(np.mean((trials * chance * (1 - chance))[:50]), rel=0.5)


def test_it_remarks_on_coded_classes():
    with warnings.catch_warnings(action="error"), pytest.raises(bz.DataWarning, match="Categorical"):
        bz.Recommended().prepare(np.arange(120.0), np.arange(120) % 3, **QUIET)


def test_a_doubt_is_a_warning(monkeypatch):
    monkeypatch.setattr(HeldBack, "coverage", 0.6)
    with pytest.warns(bz.CalibrationWarning, match="covered 60.0%.*too narrow"):
        bz.Recommended(effort=0.1).fit(*ROWS, **QUIET)


def test_the_work_has_no_cliff():
    def work(rows):
        sizes = Sizes(rows, 8, 1.0)
        weights = sizes.networks()[0].hidden[0] ** 2
        chains = sizes.backend(weights)
        return rows * weights * (chains.tune + chains.draws * chains.thin)

    logs = np.log([work(round(rows)) for rows in np.geomspace(200, 50_000, 100)])
    assert np.abs(np.diff(logs)).max() < np.log(1.6)


@pytest.mark.parametrize("effort", [0, -1, 101, float("nan"), "high"])
def test_a_bad_effort_is_refused(effort):
    with pytest.raises(bz.InputError, match="effort"):
        bz.Recommended(effort=effort)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bnnzoo.DataWarning")
@pytest.mark.parametrize("wild", ["X", "y"])
def test_a_wild_cell_does_no_harm(wild):
    rng = np.random.default_rng(4)
    X = rng.normal(size=(2_400, 3))
    truth = X[:, 0] * X[:, 1] + np.tanh(X[:, 2])
    y = truth + 0.5 * rng.normal(size=len(X))
    (X if wild == "X" else y)[7] = -9999
    scores = bz.scores.evaluate(bz.Recommended().fit(X[:400], y[:400], **QUIET), X[400:], y[400:])
    assert scores["rmse"] < 0.6
    assert 0.92 < scores["coverage"] < 0.98


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bnnzoo.DataWarning", "ignore::bnnzoo.CalibrationWarning")
@pytest.mark.parametrize(
    ("likelihood", "y"),
    [
        (None, np.array([0.3, 1.2, 1.9])),
        (None, np.array(["rare"] + ["a", "b"] * 12)),
        (bz.likelihoods.Poisson(), np.arange(30) // 4),
        (bz.likelihoods.Gaussian(), np.linspace(0, 5, 30) + np.sin(np.arange(30) ** 2)),
    ],
)
def test_tiny_tables_and_other_likelihoods_fit_and_go_on(likelihood, y):
    x = np.linspace(0, 1, len(y))
    fit = bz.Recommended(likelihood=likelihood, effort=0.1).fit(x, y, **QUIET)
    assert np.isfinite(fit.log_density(x, y)).all()
    assert likelihood in (None, fit.likelihood)
    assert fit.extend(5, progress=False).draws.count == fit.draws.count + 5 * 8


@pytest.mark.slow
def test_what_choose_gives_can_be_fitted():
    model, backend = bz.Recommended().choose(*ROWS)
    scores = bz.scores.evaluate(model.fit(*ROWS, inference=backend, **QUIET), *NEW)
    assert scores["width"] == pytest.approx(2 * 1.96, rel=0.2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bnnzoo.DataWarning")
def test_many_zeros_leave_the_mean_right():
    rng = np.random.default_rng(5)
    X = rng.normal(size=(400, 3))
    y = (rng.random(400) < 0.3) * rng.gamma(4, np.exp(X[:, 0] / 2))
    predicted = bz.Recommended().fit(X, y, **QUIET).predict(X)["mean"]
    assert predicted.mean() == pytest.approx(np.mean(0.3 * 4 * np.exp(X[:, 0] / 2)), rel=0.2)
    assert predicted.mean() == pytest.approx(y.mean(), rel=0.05)


def test_the_check_on_parts_of_rows_says_so_and_gives_no_error_in_their_units():
    check = HeldBack(np.full(9, 0.5), np.full(9, 4.0), {LINEAR: np.full(9, 16.0)}, classes=False)
    assert str(check).endswith(
        "rows, 95% intervals covered 100.0%. The RMSE was 2, against 4 for a linear model."
    )
    assert str(replace(check, divided=True)).endswith(
        "parts of rows, 95% intervals covered 100.0%. The RMSE was 0.50 times that of a linear model."
    )


EVEN = (np.random.default_rng(9).permutation(600) + 0.5) / 600
INPUTS = np.random.default_rng(8).uniform(-1, 1, (600, 2))
NORMAL, MEAN = stats.norm.ppf(EVEN), np.exp(INPUTS[:, 0])


@pytest.mark.parametrize(
    ("y", "terms", "laws"),
    [
        (NORMAL, {}, [Mixture()]),
        (50 + NORMAL, {}, [Mixture()]),
        (np.round(50 + NORMAL), {}, [Mixture()]),
        (np.exp(NORMAL), {"offset": EVEN}, [Mixture()]),
        (4 + NORMAL, {}, [Amounts(zeros=False), Mixture()]),
        (np.exp(NORMAL), {}, [Amounts(zeros=False)]),
        (np.maximum(NORMAL, 0), {}, [Amounts()]),
        (50 + NORMAL, {"exposure": EVEN}, [Amounts(zeros=False)]),
        (stats.poisson.ppf(EVEN, 9) - 1, {}, [NegativeBinomial(), Amounts()]),
        (stats.poisson.ppf(EVEN, 400), {}, [NegativeBinomial(), Mixture()]),
        (NORMAL > 0, {}, []),
        (np.round(9 * EVEN), {"trials": 9}, []),
    ],
)
@pytest.mark.filterwarnings("ignore::bnnzoo.DataWarning")
def test_the_likelihoods_on_offer_follow_the_range_of_y(y, terms, laws):
    assert suitable(bz.Recommended().read(INPUTS, y, **terms), Mixture(), varying=True) == laws


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bnnzoo.DataWarning")
@pytest.mark.parametrize(
    ("y", "likelihood"),
    [
        (MEAN * np.exp(1.6 * NORMAL), Amounts(zeros=False)),
        (np.r_[9999, (MEAN * stats.gamma.ppf(EVEN, 2))[1:]], Amounts(zeros=False)),
        (stats.nbinom.ppf(EVEN, 1, 1 / (1 + MEAN)), NegativeBinomial()),
        (np.r_[9999, stats.poisson.ppf(EVEN, MEAN)[1:]], Amounts()),
    ],
    ids=["long tail", "amounts with a slip", "counts", "counts with a slip"],
)
def test_the_mean_is_right_and_no_bound_is_negative(y, likelihood):
    fit = bz.Recommended().fit(INPUTS, y, **QUIET)
    table, y = fit.predict(INPUTS)[1:], y[1:]
    assert fit.likelihood == likelihood
    assert table["mean"].mean() == pytest.approx(y.mean(), rel=0.1)
    assert table.min(axis=None) >= 0
    assert 0.93 < np.mean((table["predictive_lower"] <= y) & (y <= table["predictive_upper"])) < 0.995
