"""Maximising the ELBO by Adam on reparameterised gradients: Bayes-by-Backprop (Blundell et al. 2015)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from tqdm import tqdm

from bnnzoo.inference.core.cost import Tally
from bnnzoo.inference.core.density import Density
from bnnzoo.inference.core.gaussian import Gaussian
from bnnzoo.inference.core.graph import Data, Graph
from bnnzoo.inference.core.loop import Loop, Step
from bnnzoo.inference.variational.family import Family, elbo_gradient, entropy, placed
from bnnzoo.runtime.errors import FitError
from bnnzoo.runtime.seeds import derive

_CHECKPOINTS = 50


@dataclass(frozen=True)
class AdamPlan:
    """How Adam runs.

    Attributes
    ----------
    batch
        Rows in a minibatch, or 0 for all of them.
    pairs
        Opposite pairs of draws in each step, or 0 for a single draw.
    averaged
        The answer is the mean of the last half of the iterates, and minibatches are corrected by their
        known error at the start. Both suit a single mode that the start is near.
    """

    steps: int
    learning_rate: float
    batch: int
    pairs: int
    averaged: bool

    def share(self, rows: int) -> float:
        """The share of the rows that a step sees."""
        return self.batch / rows if self.batch else 1.0

    def step_cost(self, rows: int) -> float:
        """The gradients in a step."""
        return self.share(rows) * (max(2 * self.pairs, 1) + bool(self.batch and self.averaged))


class AdamState(NamedTuple):
    """The parameters, their average, the last ELBO, Adam's moments, and the next step's draws."""

    parameters: Any
    average: Any
    elbo: Any
    adam: Any
    z: Any
    points: Any


class AdamSettings(NamedTuple):
    """The family's frame and base, the density's value and gradient at its centre, and the schedule."""

    centre: Any
    frame: Any
    base: Any
    anchor: Any
    rate: Any
    steps: Any


def optimise(
    density: Density,
    family: Family,
    plan: AdamPlan,
    seed: int,
    bar: tqdm,
    watch: Callable[[int, Gaussian], None] | None,
) -> tuple[Gaussian, np.ndarray]:
    """The fitted Gaussian and the ELBO's estimate at each step. `watch` sees the fit as it goes."""
    zeros, frame, d = np.zeros(family.size), family.frame, density.size
    z = np.random.default_rng(derive(seed, "first")).standard_normal((max(2 * plan.pairs, 1), d))
    moments = optax.ScaleByAdamState(0, zeros, zeros)
    state = AdamState(zeros, zeros, 0.0, moments, z, family.gaussian(zeros).place(z))
    value, gradient = density.gradient(frame.centre[None])
    # A triangle has many entries, each with a noisy gradient, so they must move less.
    pace = np.where(np.arange(family.size) < 2 * d, 1.0, 1 / np.sqrt(d))
    anchor, rate = (value[0], gradient[0]), plan.learning_rate * pace
    settings = AdamSettings(frame.centre, frame.root, family.base, anchor, rate, float(plan.steps))
    step = AdamStep(density.target.rows, plan.batch, plan.pairs, plan.averaged, plan.step_cost(density.rows))
    loop, trace = Loop(density, step, seed), []
    ends = np.unique(np.linspace(0, plan.steps, _CHECKPOINTS + 1 if watch else 11).astype(int))
    for begin, end in zip(ends[:-1], ends[1:], strict=True):  # noqa: RUF007
        (state,), elbo = loop.run([state], [settings], int(end - begin), bar)
        trace.append(elbo[0])
        if not np.isfinite(state.parameters).all() or np.mean(~np.isfinite(trace[-1])) > 0.5:
            raise FitError(f"ADVI diverged by step {end}. Lower learning_rate, now {plan.learning_rate:g}.")
        with np.errstate(over="ignore"):
            q = family.gaussian(state.average if plan.averaged else state.parameters)
        if watch:
            watch(int(end), q)
    if not np.isfinite(q.root).all():
        raise FitError(f"ADVI diverged. Lower learning_rate, now {plan.learning_rate:g}.")
    return q, np.concatenate(trace) + entropy(family.gaussian(zeros))


@dataclass(frozen=True)
class AdamStep(Step[AdamState, AdamSettings, Any]):
    """One step of an `AdamPlan`, on the data that `rows` names."""

    rows: tuple[str, ...]
    batch: int
    pairs: int
    averaged: bool
    cost: float

    def __call__(
        self, graph: Graph, key: jax.Array, state: AdamState, settings: AdamSettings, data: Data
    ) -> tuple[AdamState, Tally]:
        return _step(graph, key, state, settings, data, self), Tally(self.cost)

    def record(self, state: AdamState) -> Any:
        return state.elbo


def _step(
    graph: Graph, key: jax.Array, state: AdamState, settings: AdamSettings, data: Data, step: AdamStep
) -> AdamState:
    rows, batch, pairs, averaged = step.rows, step.batch, step.pairs, step.averaged
    centre, d, share = settings.centre, graph.size, 1.0
    if batch:
        total = len(data[rows[0]])
        chosen = jax.random.randint(jax.random.fold_in(key, 1), (batch,), 0, total)
        data, share = dict(data) | {name: data[name][chosen] for name in rows}, batch / total

    def estimate(theta: jax.Array) -> jax.Array:
        prior, likelihood = graph.terms(theta, data)
        return prior + likelihood / share

    value, slope = jnp.zeros(()), jnp.zeros(d)
    if batch and averaged:
        value, slope = jax.tree.map(jnp.subtract, settings.anchor, jax.value_and_grad(estimate)(centre))

    def expected(at: jax.Array) -> jax.Array:
        return (
            (jax.vmap(estimate)(at).mean() if pairs else estimate(at[0]))
            + value
            + slope @ (at.mean(0) - centre)
        )

    bound, pull = jax.value_and_grad(expected)(state.points)
    bound += state.parameters[d : 2 * d].sum()
    gradient = elbo_gradient(jnp, state.parameters, settings.frame, settings.base, state.z, pull * len(pull))
    gradient = jnp.where(jnp.isfinite(jnp.sum(gradient**2)), gradient, 0)
    direction, adam = optax.scale_by_adam(b2=0.99).update(gradient, state.adam)
    done = state.adam.count
    decay = 0.5 * (1 + jnp.cos(jnp.pi * done / settings.steps))
    parameters = state.parameters + settings.rate * decay * direction
    weight = 1 / jnp.maximum(done - settings.steps / 2, 1)
    average = state.average + weight * (parameters - state.average) if averaged else state.average
    # The next step's weights are drawn here. Were they drawn there, XLA would fuse that into the network's
    # layers, and draw each weight again for every row.
    z = jax.random.normal(key, (max(pairs, 1), d), centre.dtype)
    z = jnp.concatenate([z, -z]) if pairs else z
    points = placed(jnp, parameters, centre, settings.frame, settings.base, z)
    return AdamState(parameters, average, bound, adam, z, points)
