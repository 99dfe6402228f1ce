"""Maximising the ELBO by Adam on reparameterised gradients: Bayes-by-Backprop."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
from tqdm import tqdm

from bnnzoo.inference.core.density import Density
from bnnzoo.inference.core.gaussian import Gaussian, stretch
from bnnzoo.inference.core.graph import Data, Graph
from bnnzoo.inference.core.loop import Loop, State
from bnnzoo.inference.variational.family import Family, entropy, unpack
from bnnzoo.runtime.errors import FitError
from bnnzoo.runtime.seeds import derive

_CHECKPOINTS = 50


@dataclass(frozen=True)
class Schedule:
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


def optimise(
    density: Density,
    family: Family,
    schedule: Schedule,
    seed: int,
    bar: tqdm,
    watch: Callable[[int, Gaussian], None] | None,
) -> tuple[Gaussian, np.ndarray]:
    """The fitted Gaussian and the ELBO's estimate at each step. `watch` sees the fit as it goes."""
    zeros, frame, d = np.zeros(family.size), family.frame, density.size
    state: State = {
        "parameters": zeros,
        "average": zeros,
        "elbo": 0.0,
        "adam": optax.ScaleByAdamState(0, zeros, zeros),
    }
    state["z"] = np.random.default_rng(derive(seed, "first")).standard_normal((max(2 * schedule.pairs, 1), d))
    state["points"] = family.gaussian(zeros).place(state["z"])
    value, gradient = density.gradient(frame.centre[None])
    # A triangle has many entries, each with a noisy gradient, so they must move less.
    pace = np.where(np.arange(family.size) < 2 * d, 1.0, 1 / np.sqrt(d) if schedule.averaged else 1 / d)
    settings = {
        "centre": frame.centre,
        "frame": frame.root,
        "base": family.base,
        "anchor": (value[0], gradient[0]),
        "rate": schedule.learning_rate * pace,
        "steps": float(schedule.steps),
    }
    static = {"batch": schedule.batch, "pairs": schedule.pairs, "averaged": schedule.averaged}
    loop, trace = Loop(density, _step, seed, bar, rows=density.target.rows, **static), []
    ends = np.unique(np.linspace(0, schedule.steps, _CHECKPOINTS + 1 if watch else 11).astype(int))
    for begin, end in zip(ends[:-1], ends[1:], strict=True):  # noqa: RUF007
        (state,), records = loop.run([state], [settings], int(end - begin), ("elbo",))
        trace.append(records["elbo"][0])
        if not np.isfinite(state["parameters"]).all() or np.mean(~np.isfinite(trace[-1])) > 0.5:
            raise FitError(
                f"ADVI diverged by step {end}. Lower learning_rate, now {schedule.learning_rate:g}."
            )
        with np.errstate(over="ignore"):
            q = family.gaussian(state["average" if schedule.averaged else "parameters"])
        if watch:
            watch(int(end), q)
    if not np.isfinite(q.root).all():
        raise FitError(f"ADVI diverged. Lower learning_rate, now {schedule.learning_rate:g}.")
    return q, np.concatenate(trace) + entropy(family.gaussian(zeros))


def _step(
    graph: Graph,
    key: jax.Array,
    state: State,
    settings: State,
    data: Data,
    *,
    rows: tuple[str, ...],
    batch: int,
    pairs: int,
    averaged: bool,
) -> State:
    centre, d, share = settings["centre"], graph.size, 1.0
    if batch:
        total = len(data[rows[0]])
        chosen = jax.random.randint(jax.random.fold_in(key, 1), (batch,), 0, total)
        data, share = dict(data) | {name: data[name][chosen] for name in rows}, batch / total

    def estimate(theta: jax.Array) -> jax.Array:
        prior, likelihood = graph.terms(theta, data)
        return prior + likelihood / share

    value, slope = jnp.zeros(()), jnp.zeros(d)
    if batch and averaged:
        value, slope = jax.tree.map(jnp.subtract, settings["anchor"], jax.value_and_grad(estimate)(centre))

    def points(parameters: jax.Array, z: jax.Array) -> jax.Array:
        mean, root = unpack(jnp, parameters, centre, settings["frame"], settings["base"])
        return mean + stretch(root, z)

    def expected(at: jax.Array) -> jax.Array:
        return (
            (jax.vmap(estimate)(at).mean() if pairs else estimate(at[0]))
            + value
            + slope @ (at.mean(0) - centre)
        )

    bound, pull = jax.value_and_grad(expected)(state["points"])
    (gradient,) = jax.vjp(lambda parameters: points(parameters, state["z"]), state["parameters"])[1](pull)
    bound, gradient = bound + state["parameters"][d : 2 * d].sum(), gradient.at[d : 2 * d].add(1)
    gradient = jnp.where(jnp.isfinite(jnp.sum(gradient**2)), gradient, 0)
    direction, adam = optax.scale_by_adam(b2=0.99).update(gradient, state["adam"])
    done = state["adam"].count
    decay = 0.5 * (1 + jnp.cos(jnp.pi * done / settings["steps"]))
    parameters = state["parameters"] + settings["rate"] * decay * direction
    weight = 1 / jnp.maximum(done - settings["steps"] / 2, 1)
    average = state["average"] + weight * (parameters - state["average"]) if averaged else state["average"]
    # The next step's weights are drawn here. Were they drawn there, XLA would fuse that into the network's
    # layers, and draw each weight again for every row.
    z = jax.random.normal(key, (max(pairs, 1), d), centre.dtype)
    z = jnp.concatenate([z, -z]) if pairs else z
    drawn = {"z": z, "points": points(parameters, z)}
    return {"parameters": parameters, "average": average, "elbo": bound, "adam": adam} | drawn
