"""Climbing a density by L-BFGS, within a budget."""

from collections.abc import Callable

import jax
import numpy as np
from scipy import optimize

from bnnzoo.inference.core.cost import Meter
from bnnzoo.inference.core.density import Density
from bnnzoo.inference.core.graph import Data, Graph
from bnnzoo.runtime.threads import checkpoint

type Iterate = tuple[np.ndarray, np.ndarray]


class _SpentError(Exception):
    pass


def climb(
    evaluate: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    meter: Meter,
    iterations: int,
    history: int = 10,
) -> tuple[list[Iterate], bool]:
    """Each iterate with its gradient, and whether the climb ended by itself.

    `evaluate` gives the value and the gradient, and counts them on `meter`.
    """
    visited: list[Iterate] = []
    latest: list[Iterate] = []
    lowest = np.inf

    def descend(x: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal lowest
        checkpoint()
        if visited and meter.left() < 1:
            raise _SpentError
        value, gradient = evaluate(x)
        if visited and not np.isfinite(value + gradient.sum()):  # SciPy's search backs off only from a number
            return abs(lowest) - lowest + 1, np.zeros_like(x)
        latest[:], lowest = [(x.copy(), gradient)], min(lowest, value)
        if not visited:
            visited.extend(latest)
        return -value, -gradient

    options = {
        "maxiter": iterations,
        "maxfun": 20 * iterations,
        "maxcor": history,
        "ftol": 1e-12,
        "gtol": 1e-6,
    }
    try:
        result = optimize.minimize(
            descend,
            start,
            jac=True,
            method="L-BFGS-B",
            options=options,
            callback=lambda _: visited.extend(latest),
        )
    except _SpentError:
        return visited, False
    return visited, result.status != 1


def slope(density: Density, theta: np.ndarray) -> tuple[float, np.ndarray]:
    """The log density and its gradient at one point."""
    density.meter.add(gradients=1)
    value, gradient = density.call(_value_and_gradient, theta)
    return float(value), gradient


def _value_and_gradient(graph: Graph, theta: jax.Array, data: Data) -> tuple[jax.Array, jax.Array]:
    return jax.value_and_grad(graph.logp)(theta, data)
