"""Each backend's cost against a count kept by the density itself, and its budget."""

import threading
import time
import warnings
from collections import Counter, OrderedDict
from dataclasses import replace

import arviz as az
import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bnnzoo as bz
from bnnzoo.inference.chains.pilot import candidates
from bnnzoo.inference.core import graph
from bnnzoo.inference.core.density import Density
from bnnzoo.inference.core.result import Report
from bnnzoo.inference.running import coordinates_used, in_shared_coordinates, run_backend
from tests import exact

ROWS = 60


def hmc(logdensity, step_size):
    return blackjax.hmc(logdensity, step_size, jnp.ones(6), 3)


def nuts(logdensity, step_size):
    return blackjax.nuts(logdensity, step_size, jnp.ones(6))


def three_stages(logdensity, step_size):
    return blackjax.nuts(logdensity, step_size, jnp.ones(6), integrator=blackjax.mcmc.integrators.yoshida)


def sometimes(logdensity, step_size):
    init, step = blackjax.mala(logdensity, step_size)

    def twice(key, state):
        return step(jax.random.fold_in(key, 1), step(key, state)[0])

    return init, lambda key, state: jax.lax.cond(jax.random.bernoulli(key), twice, step, key, state)


def langevin(logdensity, step_size):
    def step(key, z):
        return z + step_size * jax.grad(logdensity)(z) + jnp.sqrt(2 * step_size) * jax.random.normal(
            key, z.shape
        ), None

    return (lambda z: z), step


FEW = {"draws": 100, "chains": 2}
BACKENDS = [
    bz.NUTS(**FEW),
    bz.MCLMC(tune=500, **FEW),
    bz.Metropolis(proposal="independence", **FEW),
    bz.Metropolis(proposal="langevin", **FEW),
    bz.Metropolis(proposal="random-walk", **FEW),
    bz.Kernel(blackjax.mala, tune=200, **FEW),
    bz.Kernel(hmc, tune=200, **FEW),
    bz.Kernel(nuts, tune=200, **FEW),
    bz.ADVI(draws=100),
    bz.ADVI(draws=100, steps=300, batch_size=15),
    bz.Laplace(draws=100),
    bz.MCLMC(adjusted=True, **FEW),
    bz.SGLD(batch_size=10, tune=200, **FEW),
    bz.SGHMC(tune=200, **FEW),
    bz.SGHMC(batch_size=20, cyclical=True, tune=200, draws=20, chains=2),
    bz.SWAG(draws=100, steps=600),
    bz.Pathfinder(draws=100, paths=2),
    bz.Pathfinder(draws=100, paths=2, whiten=True),
    bz.Kernel(three_stages, tune=200, **FEW),
    bz.Kernel(sometimes, tune=200, **FEW),
    bz.Kernel(langevin, batch_size=15, tune=200, **FEW),
    bz.IVON(draws=100, steps=300, batch_size=15),
    bz.MultiStart(bz.IVON(draws=100, steps=300), starts=2),
]


IN_CI = (1, 2, 8, 12, 16, 18)
BACKENDS = [b if i in IN_CI else pytest.param(b, marks=pytest.mark.slow) for i, b in enumerate(BACKENDS)]


@pytest.fixture(scope="module")
def prepared():
    return bz.LastLayer(None, prior=bz.priors.Normal(1.0)).prepare(*exact.correlated_rows(ROWS), seed=0)


@pytest.fixture(scope="module")
def network():
    return bz.FullNetwork(bz.MLP((3,), "tanh", epochs=20)).prepare(*exact.correlated_rows(ROWS), seed=0)


@pytest.fixture
def calls(monkeypatch):
    """Counts evaluations as they run, by callbacks from inside the compiled density."""
    counts, lock, terms = Counter(), threading.Lock(), graph.Graph.terms

    def count(kind, share, value):
        def add(_):
            with lock:
                counts[kind] += share

        jax.debug.callback(add, value)

    def counted(self, theta, data):
        share = len(data["X"]) / ROWS

        @jax.custom_jvp
        def second(point):
            count("gradients", share, point)
            return point

        @second.defjvp
        def _(primals, tangents):
            count("gradients", share, tangents[0])  # once for each column of a Hessian
            return second(primals[0]), tangents[0]

        @jax.custom_jvp
        def first(point):
            count("densities", share, point)
            return point

        first.defjvp(lambda primals, tangents: (second(primals[0]), tangents[0]))
        return terms(self, first(theta), data)

    monkeypatch.setattr(graph.Graph, "terms", counted)
    monkeypatch.setattr(graph, "_graphs", OrderedDict())
    return counts


def assert_counted(cost, calls):
    jax.effects_barrier()
    assert cost.gradients == pytest.approx(calls["gradients"], rel=0.02)
    assert cost.densities == pytest.approx(calls["densities"], rel=0.02)


@pytest.mark.parametrize("backend", BACKENDS, ids=repr)
def test_the_cost_is_the_number_of_calls(prepared, calls, backend):
    tree = backend.sample(replace(prepared.target(), reduced=None), 1, False)
    assert_counted(Report.of(tree).cost, calls)


@pytest.mark.parametrize("slab", [1.5, 20.0])
@pytest.mark.slow
def test_the_cost_of_flips_is_the_number_of_calls(calls, slab):
    x = np.linspace(-2, 2, ROWS)
    model = bz.LastLayer(None, prior=bz.priors.SpikeAndSlab(slab, 0.3), standardize=False)
    with warnings.catch_warnings(action="ignore", category=bz.ConvergenceWarning):
        post = model.fit(x, x > 0.4, inference=bz.Metropolis(**FEW), seed=1)
    assert post.settings["proposal"] == "flips"
    assert_counted(post.cost, calls)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bnnzoo.ConvergenceWarning")
@pytest.mark.parametrize("backend", BACKENDS, ids=repr)
def test_a_budget_is_kept_or_refused(prepared, backend):
    for budget in (10, 150, 1_000, 30_000):
        try:
            post = prepared.infer(replace(backend, budget=budget, spend_all=True), seed=1)
        except bz.InputError as error:
            assert budget < 1_000
            assert "too small" in str(error)  # noqa: PT017
            continue
        spent = post.cost.gradients + post.cost.densities / 2
        assert spent == post.cost.evaluations
        assert spent <= 1.1 * budget
        assert spent >= 0.9 * budget or "L-BFGS" in post.backend or post.backend == "Laplace"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bnnzoo.ConvergenceWarning")
@pytest.mark.parametrize(
    ("backend", "budget"),
    [(bz.MCLMC(adjusted=True), 100_000), (bz.MultiStart(bz.SWAG()), 1_000)],
    ids=["steps that cost less than in tuning", "a thinning that rounds down"],
)
def test_a_budget_is_spent_on_a_network_too(backend, budget):
    runs = bz.compare("two-classes", inference=[backend], budgets=[budget], seed=1, progress=False).runs
    assert runs["evaluations"].item() == pytest.approx(budget, rel=0.1)


def test_a_budget_that_is_not_reached_changes_no_draw(prepared):
    free, capped = (prepared.infer(bz.NUTS(budget=budget), seed=1) for budget in (None, 1e7))
    np.testing.assert_array_equal(exact.coefficients(free.idata), exact.coefficients(capped.idata))


def test_the_settings_are_resolved_and_give_the_same_fit(prepared):
    post = prepared.infer(bz.NUTS(), seed=1)
    assert (
        post.settings.items() >= {"draws": 1000, "tune": 200, "target_accept": 0.8, "max_depth": 10}.items()
    )
    again = prepared.infer(bz.NUTS(**post.settings), seed=1)
    np.testing.assert_array_equal(exact.coefficients(post.idata), exact.coefficients(again.idata))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bnnzoo.ConvergenceWarning")
def test_a_stated_cost_can_raise_the_count_and_never_lower_it(prepared):
    kernels = [bz.Kernel(hmc, step_size=0.3, tune=0, thin=1, step_cost=cost, **FEW) for cost in (1, 5)]
    low, high = (prepared.infer(kernel, seed=1).cost.gradients for kernel in kernels)
    assert high - low == (5 - 3) * 200


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bnnzoo.ConvergenceWarning")
def test_dearer_coordinates_are_charged_and_a_comparison_takes_them_only_by_name(network):
    asked = bz.NUTS(coordinates="integrated", draws=20, tune=0, chains=1)
    assert in_shared_coordinates(asked) == asked
    assert [in_shared_coordinates(b).coordinates for b in (bz.NUTS(), bz.MCLMC())] == ["plain"] * 2
    post, density = network.infer(asked, seed=1), Density(network.target())
    price = candidates(density.target, "integrated")[0].price(density)
    assert price > 1.2
    assert coordinates_used(post.settings) == "integrated"
    assert post.cost.gradients == pytest.approx(
        price * post.idata["sample_stats"]["n_steps"].values.sum(), rel=0.02
    )
    spent = network.infer(replace(asked, tune=None, budget=2_000, spend_all=True), seed=1).cost.evaluations
    assert spent == pytest.approx(2_000, rel=0.1)


@pytest.mark.parametrize(
    ("options", "depth"),
    [
        ({}, 7),
        ({"budget": 1e3, "coordinates": "plain"}, 2),
        ({"budget": 1e5, "coordinates": "plain"}, 5),
        ({"budget": 1e5, "coordinates": "plain", "max_depth": 8}, 8),
        ({"budget": 1e3, "coordinates": "plain", "max_depth": 8}, 4),
        ({"budget": 1e8}, 7),
    ],
)
def test_a_networks_trajectories_grow_with_the_budget_unless_a_depth_is_given(network, options, depth):
    assert bz.NUTS(**options)._budgeted(Density(network.target())).max_depth == depth


def test_an_outside_backends_compiling_is_counted_apart(prepared, monkeypatch):
    now = [time.perf_counter()]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    class Outside:
        def run(self, model, *, seed, initvals=None):
            now[0] += 100
            for start in (10, 20):  # as JAX reports a trace inside a trace
                jax.monitoring.record_event_time_span("/jax/core/compile/jaxpr_trace_duration", start, 80)
            return az.from_dict({"posterior": {"weights": np.zeros((1, 50, 4))}})

    tree = run_backend(Outside(), prepared.target(), 1, False)
    assert [tree.attrs["compile_seconds"], tree.attrs["sample_seconds"]] == pytest.approx([70, 30])
    assert np.isnan(Report.of(tree).cost.gradients)


@pytest.mark.parametrize(
    "options", [{"budget": 0}, {"budget": 1.5}, {"spend_all": True}, {"budget": 9, "engine": "pymc"}]
)
def test_a_budget_that_means_nothing_is_refused(options):
    with pytest.raises(bz.InputError, match="budget"):
        bz.NUTS(**options)
