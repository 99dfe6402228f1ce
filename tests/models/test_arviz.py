"""ArviZ's checks run on each kind of fit that they suit, and any other kind says why not."""

from functools import cache

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bnnzoo as bz
from tests.exact import conjugate, correlated_rows, with_ones

X, Y = correlated_rows()
KNOWN = {"prior": bz.priors.Normal(2.0), "likelihood": bz.likelihoods.Gaussian(0.5), "standardize": False}
SMALL = bz.MLP((3,), "tanh", epochs=200)
KINDS = {
    "nuts": (bz.LastLayer(None, **KNOWN), bz.NUTS(draws=400, chains=2), Y),
    "cross-fit": (bz.CrossFit(bz.LastLayer(SMALL, **KNOWN), repeats=1), bz.NUTS(draws=400, chains=2), Y),
    "laplace": (bz.LastLayer(None, **KNOWN), bz.Laplace(draws=1_000), Y),
    "ensemble": (bz.DeepEnsemble(SMALL, members=2), None, Y),
    "metropolis": (bz.LastLayer(SMALL), bz.Metropolis(), Y),
    "classes": (bz.LastLayer(None), bz.NUTS(), np.where(Y + X[::-1, 0] > 1, "yes", "no")),
    "network": (bz.FullNetwork(SMALL, prior=bz.priors.Normal(learn="layer")), bz.NUTS(target_accept=0.95), Y),
    "advi": (bz.FullNetwork(SMALL), bz.ADVI(), Y),
    "recommended": (bz.Recommended(effort=0.2), None, Y),
}
SLOW = ("metropolis", "classes", "network", "advi", "recommended")
CHECKS = {
    "trace": az.plot_trace,
    "rank": az.plot_rank,
    "energy": az.plot_energy,
    "loo": az.loo,
    "loo_pit": az.plot_loo_pit,
    "psense": az.psense_summary,
}
NO_CHAINS = dict.fromkeys(("trace", "rank", "energy"), "no chain")
REWEIGHTING = ("loo", "loo_pit", "psense")
REASONS = {
    "cross-fit": dict.fromkeys(("trace", "rank", "energy", "psense"), "Use one of .members"),
    "laplace": NO_CHAINS,
    "ensemble": NO_CHAINS | dict.fromkeys(REWEIGHTING, "are not one"),
    "metropolis": {"energy": "momentum"},
    "advi": NO_CHAINS | dict.fromkeys(REWEIGHTING, "not shown to be near"),
    "recommended": {"energy": "momentum"} | dict.fromkeys(REWEIGHTING, "are not one"),
}
pytestmark = pytest.mark.filterwarnings(
    "ignore:Data.* is deprecated:FutureWarning",
    "ignore:Estimated shape parameter",
    "ignore::bnnzoo.ConvergenceWarning",
)


@cache
def fitted(kind):
    model, inference, y = KINDS[kind]
    return model.fit(X, y, inference=inference, seed=1, progress=False)


@pytest.mark.parametrize("use", CHECKS)
@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.slow] * (kind in SLOW)) for kind in KINDS]
)
def test_a_check_runs_or_says_why_not(kind, use):
    if reason := REASONS.get(kind, {}).get(use):
        with pytest.raises(bz.InputError, match=reason):
            fitted(kind).idata_for(use)
        return
    result = CHECKS[use](fitted(kind).idata_for(use))
    if use == "loo":
        assert -2 < result.elpd / result.n_data_points < 0
    elif use == "psense":
        assert (result["likelihood"] > 0).all()
    else:
        assert any(ax.has_data() for ax in result.viz["figure"].item().axes)
    plt.close("all")


def test_the_log_prior_is_the_stated_one():
    tree = fitted("nuts").with_groups("log_prior")
    for name in ("weights", "intercept"):
        np.testing.assert_allclose(
            tree["log_prior"][name], stats.norm.logpdf(tree["posterior"][name], scale=2)
        )


def test_prior_sensitivity_tells_a_tight_prior_from_a_wide_one():
    tight = bz.LastLayer(None, **KNOWN | {"prior": bz.priors.Normal(0.05)}).fit(
        X, Y, inference=bz.Laplace(), seed=1
    )
    wide, narrow = (az.psense_summary(fit.idata_for("psense"))["prior"] for fit in (fitted("nuts"), tight))
    assert wide.max() < 0.05 < narrow.min()


def test_the_function_is_labelled_with_the_users_points(tmp_path):
    table = pd.DataFrame({"kg/m": X[:, 0], "arm": np.where(X[:, 1] > 0, "a", "b")})
    fit = bz.LastLayer(None).prepare(table, Y).prior(8, 1)
    points = pd.DataFrame({"kg/m": [0.5, 1.0], "arm": ["b", "a"]})
    tree = fit.with_groups("function", X=points)
    function = tree["posterior"]["function"]
    assert function["point"].values.tolist() == ["kg/m=0.5, arm=b", "kg/m=1, arm=a"]
    assert function["x_arm"].values.tolist() == ["b", "a"]
    np.testing.assert_array_equal(function, fit.function(points))
    tree.to_netcdf(tmp_path / "draws.nc", engine="h5netcdf")
    line = bz.LastLayer(None).prepare(X[:, 0], Y).prior(8, 1)
    assert line.with_groups(X=[0.1, 0.2])["posterior"]["point"].values.tolist() == [0.1, 0.2]


def test_a_cross_fits_elpd_is_that_of_refitting_each_last_layer_without_the_row():
    fit, exact = fitted("cross-fit"), np.empty(len(Y))
    for member in fit.members:
        features, rows = member.design.features(X), member.design.used
        for row in rows:
            others = rows[rows != row]
            mean, covariance = conjugate(features[others], Y[others], 0.5, 2.0)
            at = with_ones(features)[row]
            exact[row] = stats.norm.logpdf(Y[row], at @ mean, np.sqrt(0.25 + at @ covariance @ at))
    assert fit.out_of_fold_elpd().elpd == pytest.approx(exact.sum(), abs=1.0)
    assert fit.log_density(X, Y).sum() > exact.sum() + 3
    np.testing.assert_array_equal(fit.with_groups()["observed_data"]["y"], Y)
    assert fit.member_diagnostics()["rhat"].max() == fit.diagnostics.rhat
