"""Chains that move in whitened coordinates, with a step size tuned by dual averaging."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.step_size import DualAveragingAdaptationState, dual_averaging_adaptation

from bnnzoo.inference.core.density import Density
from bnnzoo.inference.core.gaussian import pull_back, stretch
from bnnzoo.inference.core.geometry import Geometry
from bnnzoo.inference.core.graph import Data, Graph
from bnnzoo.inference.core.loop import State


def whitened_states(density: Density, geometry: Geometry) -> tuple[list[State], list[State]]:
    """For each chain, its state `z`, `lp` and `gradient`, and its settings `centre` and `root`."""
    values, gradients = density.gradient(geometry.positions)
    states = [
        {"z": gaussian.whiten(position[None])[0], "lp": value, "gradient": pull_back(gaussian.root, gradient)}
        for gaussian, position, value, gradient in zip(
            geometry.gaussians, geometry.positions, values, gradients, strict=True
        )
    ]
    return states, [{"centre": gaussian.centre, "root": gaussian.root} for gaussian in geometry.gaussians]


def whitened_logp(graph: Graph, settings: State, data: Data) -> Callable[[jax.Array], jax.Array]:
    """The log density as a function of whitened coordinates."""
    return lambda z: graph.logp(settings["centre"] + stretch(settings["root"], z), data)


def positions(geometry: Geometry, z: np.ndarray) -> np.ndarray:
    """Recorded whitened draws (chains, draws, size) in the model's unconstrained coordinates."""
    return np.stack([gaussian.place(draws) for gaussian, draws in zip(geometry.gaussians, z, strict=True)])


def retuned(geometry: Geometry, records: State) -> Geometry:
    """The geometry that suits a pilot run, which recorded `z` and `gradient`."""
    gradients = [
        g / gaussian.root if gaussian.root.ndim == 1 else np.linalg.solve(gaussian.root.T, g.T).T
        for gaussian, g in zip(geometry.gaussians, records["gradient"], strict=True)
    ]
    return geometry.matched(positions(geometry, records["z"]), np.stack(gradients))


def averaging(step_size: float) -> DualAveragingAdaptationState:
    """The state from which dual averaging starts."""
    log = np.log(step_size)
    return DualAveragingAdaptationState(log, log, 1, 0.0, log + np.log(2.0))


def step_size(state: State, settings: State) -> jax.Array:
    """The step size to use now: the running one while `settings["tuning"]`, and then its average."""
    average = state["averaging"]
    return jnp.exp(jnp.where(settings["tuning"], average.log_step_size, average.log_step_size_avg))


def averaged(state: State, settings: State, acceptance: jax.Array) -> DualAveragingAdaptationState:
    """The state of dual averaging after one more step, towards `settings["target_accept"]`."""
    _, update, _ = dual_averaging_adaptation(settings["target_accept"], gamma=0.1)
    new = update(state["averaging"], jnp.nan_to_num(acceptance))
    return jax.tree.map(lambda a, b: jnp.where(settings["tuning"], a, b), new, state["averaging"])


def tuned_step(state: State) -> float:
    """The step size that dual averaging arrived at."""
    return float(np.exp(state["averaging"].log_step_size_avg))


def windows(tune: int) -> list[int]:
    """Lengths of the tuning windows. The preconditioner is updated after each but the last."""
    last = min(tune, max(tune // 4, 25))
    lengths: list[int] = []
    length = 25
    while (left := tune - last - sum(lengths)) >= 15:
        lengths.append(left if left < 2 * length else length)
        length *= 2
    return [*lengths, tune - sum(lengths)]
