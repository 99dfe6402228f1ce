"""The rivals of NUTS, each against its own known answer."""

import numpy as np
import pymc as pm
import pytest
from scipy import special

import bnnzoo as bz
from tests import exact

pytestmark = pytest.mark.filterwarnings("ignore::bnnzoo.ConvergenceWarning")
NOISE, SCALE = 0.5, 0.8
# The sum of the weights is far narrower than any of them, so it also tests the correlations.
DIRECTIONS = np.vstack([np.eye(5), [1, 1, 1, 1, 0]])


@pytest.fixture(scope="module")
def gaussian():
    """A conjugate model on 400 rows, with its posterior's mean and SD along `DIRECTIONS`."""
    X, y = exact.correlated_rows(400)
    parts = {"prior": bz.priors.Normal(SCALE), "likelihood": bz.likelihoods.Gaussian(NOISE)}
    prepared = bz.LastLayer(None, standardize=False, **parts).prepare(X, y, seed=0)
    mean, covariance = exact.conjugate(X, y, NOISE, SCALE)
    return prepared, DIRECTIONS @ mean, np.sqrt(np.diag(DIRECTIONS @ covariance @ DIRECTIONS.T))


@pytest.fixture(scope="module")
def skewed():
    """A plain model whose logs are skewed, with their means and SDs."""
    shapes = np.array([1.0, 2.0, 5.0])
    with pm.Model() as model:
        pm.Gamma("x", shapes, 1.0)
    return model, special.digamma(shapes), np.sqrt(special.polygamma(1, shapes))


def along(posterior):
    return exact.coefficients(posterior.idata) @ DIRECTIONS.T


def test_adjusted_mclmc_matches_the_conjugate_posterior_and_goes_on_with_its_tuning(gaussian):
    prepared, mean, sd = gaussian
    post = prepared.infer(bz.MCLMC(adjusted=True), seed=1)
    exact.assert_moments(along(post), mean, sd)
    assert post.diagnostics.verdict == "converged"
    longer = bz.MCLMC(**post.settings).extend(prepared.target(), post.idata, 500, False)
    steps = longer["sample_stats"]["n_steps"].values
    assert steps[:, -500:].mean() == pytest.approx(steps[:, :-500].mean(), rel=0.1)


def test_adjusted_mclmc_matches_a_skewed_posterior_that_a_gaussian_misses(skewed):
    model, mean, sd = skewed
    tree = bz.MCLMC(adjusted=True, draws=20_000).run(model, seed=1)
    exact.assert_moments(np.log(tree["posterior"]["x"].values), mean, sd)
    tree = bz.Laplace().run(model, seed=1)
    with pytest.raises(AssertionError, match="is not"):
        exact.assert_moments(np.log(tree["posterior"]["x"].values), mean, sd)


@pytest.mark.parametrize(
    "options",
    [{"adjusted": True, "ensemble": True}, {"adjusted": True, "energy_variance": 0.1}, {"length": 2}],
)
def test_an_option_of_the_other_form_of_mclmc_is_refused(options):
    with pytest.raises(bz.InputError, match="needs adjusted="):
        bz.MCLMC(**options)
