"""Every model, prior, likelihood and backend together: a sound posterior, or a refusal that says why."""

import itertools
import warnings

import numpy as np
import pytest

import bnnzoo as bz

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 2))
SIGNAL = 2 * X[:, 0]
REAL = SIGNAL + 0.5 * RNG.normal(size=80)
NETWORK = bz.MLP((4,), "tanh", epochs=300, learning_rate=0.02)

LIKELIHOODS = {
    "gaussian": (bz.likelihoods.Gaussian(), REAL),
    "student-t": (bz.likelihoods.StudentT(), REAL),
    "heteroscedastic": (bz.likelihoods.Heteroscedastic(), REAL),
    "bernoulli": (bz.likelihoods.Bernoulli(), REAL > 0),
    "categorical": (bz.likelihoods.Categorical(), np.array(["a", "b", "c"])[np.digitize(REAL, [-1, 1])]),
    "poisson": (bz.likelihoods.Poisson(), RNG.poisson(np.exp(1 + SIGNAL / 2))),
}
PRIORS = {
    "normal": bz.priors.Normal(),
    "spike-and-slab": bz.priors.SpikeAndSlab(),
    "double-exponential": bz.priors.DoubleExponential(),
    "horseshoe": bz.priors.Horseshoe(),
    "normal-by-unit": bz.priors.Normal(learn="unit"),
    "slab-by-unit": bz.priors.SpikeAndSlab(learn="unit"),
}
BACKENDS = {
    "metropolis": bz.Metropolis(draws=50, tune=50, chains=2),
    "nuts": bz.NUTS(draws=50, tune=60, chains=2),
    "advi": bz.ADVI(draws=100),
    "laplace": bz.Laplace(draws=100),
    "mclmc": bz.MCLMC(draws=50, tune=600, chains=2),
}
MODELS = {
    "last-layer": lambda **options: bz.LastLayer(NETWORK, **options),
    "full-network": lambda **options: bz.FullNetwork(NETWORK, **options),
    "cross-fit": lambda **options: bz.CrossFit(bz.LastLayer(NETWORK, **options), repeats=1),
}
# Each backend and each kind of model.
SAMPLE = [
    ("last-layer", "spike-and-slab", "categorical", "metropolis"),
    ("last-layer", "spike-and-slab", "gaussian", "laplace"),
    ("last-layer", "double-exponential", "poisson", "advi"),
    ("cross-fit", "normal", "heteroscedastic", "laplace"),
    ("full-network", "slab-by-unit", "categorical", "nuts"),
    ("last-layer", "normal", "student-t", "mclmc"),
]
# The model varies fastest, so that a cross-fit finds the last layer's code compiled.
ALL = [
    pytest.param(model, *rest, marks=() if (model, *rest) in SAMPLE else pytest.mark.slow)
    for *rest, model in itertools.product(PRIORS, LIKELIHOODS, BACKENDS, MODELS)
]


def assert_sound(posterior, y):
    function = posterior.function(X).values
    assert np.isfinite(function).all()
    assert np.isfinite(posterior.log_density(X, y)).all()
    assert np.isfinite(posterior.predict(X).select_dtypes("number")).all(axis=None)
    assert posterior.predictive(X).shape == function.shape[:3]
    centre = np.median(function, axis=(0, 1))
    assert np.corrcoef(centre if centre.ndim == 1 else centre[:, 2], SIGNAL)[0, 1] > 0.6


@pytest.mark.parametrize(("model", "prior", "likelihood", "backend"), ALL)
def test_combination(model, prior, likelihood, backend):
    chosen, y = LIKELIHOODS[likelihood]
    spec = MODELS[model](prior=PRIORS[prior], likelihood=chosen)
    if backend == "laplace" and prior != "normal":
        with pytest.raises(bz.InputError, match="needs a smooth mode"):
            spec.fit(X, y, inference=BACKENDS[backend], seed=0)
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", bz.ConvergenceWarning)
        posterior = spec.fit(X, y, inference=BACKENDS[backend], seed=0)
    assert bool(caught) != posterior.diagnostics.ok
    assert_sound(posterior, y)


@pytest.mark.parametrize("kind", [bz.Bootstrap, bz.DeepEnsemble])
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_ensembles(kind, likelihood):
    chosen, y = LIKELIHOODS[likelihood]
    assert_sound(kind(NETWORK, members=2, likelihood=chosen).fit(X, y, seed=0), y)
