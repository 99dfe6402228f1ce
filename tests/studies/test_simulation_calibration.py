from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from matplotlib import pyplot
from scipy.signal import lfilter

import bnnzoo as bz
from bnnzoo.studies.sbc import _thinned

X = np.random.default_rng(0).normal(size=(80, 3))
MODEL = bz.LastLayer(
    None, prior=bz.priors.Normal(1.0), likelihood=bz.likelihoods.Gaussian(1.0), standardize=False
)


def narrowed(backend, factor, **options):
    @dataclass(frozen=True, kw_only=True, repr=False)
    class Narrowed(backend):
        def sample(self, target, seed, progress):
            tree = super().sample(target, seed, progress)
            draws = tree["posterior"].to_dataset()
            tree["posterior"] = factor * draws + (1 - factor) * draws.mean(("chain", "draw"))
            return tree

    return Narrowed(**options)


def test_an_exact_backend_passes_and_a_narrow_one_is_named():
    options = {"simulations": 60, "seed": 0, "progress": False}
    exact = bz.sbc(MODEL, X, inference=bz.Laplace(draws=200), **options)
    narrow = bz.sbc(MODEL, X, inference=narrowed(bz.Laplace, 0.4, draws=200), **options)
    assert exact.passed
    assert exact.pit.shape == (60, 4)
    assert "60 of the fits are approximate" in str(exact)
    assert not narrow.passed
    assert "too narrow" in set(narrow.table["direction"])
    figure = narrow.plot().viz["figure"].item()
    pyplot.close(figure)
    assert [ax.get_title() for ax in figure.axes] == list(narrow.pit)


@pytest.mark.slow
def test_a_simulation_without_a_fit_fails_the_check():
    @dataclass(frozen=True, kw_only=True, repr=False)
    class Flaky(bz.Laplace):
        def sample(self, target, seed, progress):
            if seed % 3 == 0:
                raise bz.FitError("It broke.")
            return super().sample(target, seed, progress)

    found = bz.sbc(MODEL, X, inference=Flaky(draws=200), simulations=15, seed=0, progress=False)
    assert not found.passed
    assert len(found.pit) + len(found.failures) == 15
    assert "It broke." in str(found)
    there = bz.sbc(MODEL, X, inference=Flaky(draws=200), simulations=15, seed=0, progress=False, workers=2)
    assert there.pit.equals(found.pit)
    assert there.failures == found.failures


@pytest.mark.parametrize("option", ["simulations", "workers"])
def test_absurd_sizes_are_refused(option):
    with pytest.raises(bz.InputError, match=f"{option} must be at most"):
        bz.sbc(MODEL, X, **{option: 10**9})


def test_thinning_leaves_nearly_independent_draws():
    slow = lfilter([1], [1, -0.95], np.random.default_rng(0).normal(size=(4, 2000, 2)), axis=1)
    kept = _thinned(slow, is_chain=True)[:, 0]
    assert 100 < len(kept) < 300
    assert abs(np.corrcoef(kept[:-1], kept[1:])[0, 1]) < 0.3


def test_features_cannot_be_trained_without_y():
    with pytest.raises(bz.InputError, match="Pass y too"):
        bz.sbc(bz.LastLayer(), X)


def on_frozen_features(prior, backend):
    rows = bz.problems.get("g0").sample(200, seed=0)
    prepared = bz.LastLayer(bz.MLP((8, 8)), prior=prior).prepare(*rows, seed=0, progress=False)
    found = bz.sbc(prepared, inference=backend, simulations=500, seed=0, progress=False)
    print(found)  # the manual's table, with pytest -rP
    return found


both_priors = pytest.mark.parametrize("prior", [bz.priors.Normal(1.0), bz.priors.SpikeAndSlab()], ids=repr)


@pytest.mark.slow
@both_priors
@pytest.mark.parametrize(("backend", "factor"), [(bz.Metropolis, 1), (bz.NUTS, 1), (bz.Metropolis, 0.8)])
def test_samplers_pass_on_frozen_features_unless_their_sd_is_cut(prior, backend, factor):
    short = narrowed(backend, factor, draws=300, chains=2)  # ranks use at most 400 draws
    assert on_frozen_features(prior, short).passed == (factor == 1)


@pytest.mark.slow
@both_priors
def test_mean_field_is_not_the_posterior_of_correlated_features(prior):
    assert not on_frozen_features(prior, bz.ADVI(draws=400)).passed


@dataclass(frozen=True)
class Conjugate:
    """The posterior of two normal means with three observations each, `width` times as wide."""

    width: float
    independent = True

    def run(self, model, *, seed, initvals=None):
        y = model.rvs_to_values[model["y"]].eval(mode="FAST_COMPILE")
        draws = np.random.default_rng(seed).normal(y.sum(axis=0) / 4, self.width / 2, (1, 30, 2))
        return xr.DataTree.from_dict({"posterior": xr.Dataset({"mu": (("chain", "draw", "k"), draws)})})


def plain_model():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=2), observed=np.full((3, 2), 50.0))
    return model


@pytest.mark.slow
def test_a_plain_pymc_model_passes_with_its_posterior_and_fails_with_a_narrow_one():
    right, narrow = (
        bz.sbc(plain_model(), inference=Conjugate(width), simulations=80, seed=1, progress=False)
        for width in (1, 0.4)
    )
    assert list(right.pit) == ["mu[0]", "mu[1]", "log-likelihood"]
    assert right.passed
    assert not narrow.passed


def test_a_plain_model_that_cannot_be_simulated_is_refused():
    with plain_model() as tilted:
        pm.Potential("tilt", tilted["mu"].sum())
    with pm.Model() as improper:
        pm.Normal("y", pm.Flat("mu"), observed=1.0)
    for model, message in ((tilted, "no pm.Potential"), (improper, "must be proper")):
        with pytest.raises(bz.InputError, match=message):
            bz.sbc(model)
