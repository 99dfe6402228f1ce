"""Draws from a model's prior, as unconstrained vectors that are checked against its density."""

import jax
import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from bnnzoo.inference.core.density import Density
from bnnzoo.inference.core.graph import Data, Graph
from bnnzoo.inference.target import Target
from bnnzoo.runtime.clock import compiling, exclusive
from bnnzoo.runtime.errors import InputError

_CHECKED = 1_000
_MOST_ERRORS = 8.0


class PriorError(InputError):
    """The model's prior cannot be drawn from."""


def _refusal(cause: str) -> PriorError:
    return PriorError(
        f"SMC starts from draws of the prior, but {cause}. "
        "Give every variable a proper prior that PyMC can draw from, or use NUTS()."
    )


def prior_draws(target: Target, density: Density, count: int, seed: int) -> np.ndarray:
    """Independent draws, shape (count, size). `density` may be that of the reduced target."""
    if density.graph.has_potentials and target.rows:
        raise _refusal("this model has a pm.Potential, which such draws would ignore")
    with compiling():
        model = target.build()
    if set(ancestors(model.free_RVs)) & set(model.observed_RVs):
        raise _refusal("a free variable of this model depends on an observed one")
    with exclusive(), np.errstate(all="ignore"):
        points = _forward(model, max(count, _CHECKED), seed)
    _refuse_where(~np.isfinite(points).all(0), density, "lie outside what its transform allows, or overflow")
    _refuse_where(_mismatched(density, points[:_CHECKED]), density, "do not follow its log density")
    return points[:count]


def _forward(model: pm.Model, count: int, seed: int) -> np.ndarray:
    transforms = model.rvs_to_transforms
    free = [transforms[rv].forward(rv, *rv.owner.inputs) if transforms[rv] else rv for rv in model.free_RVs]
    try:
        values = pm.draw(free, count, random_seed=seed, mode="FAST_COMPILE")
    except NotImplementedError as error:
        raise _refusal("a prior is improper, as pm.Flat is, or has no way to be drawn from") from error
    return np.hstack([np.reshape(value, (count, -1)) for value in values], dtype=float)


def _mismatched(density: Density, points: np.ndarray) -> np.ndarray:
    """The coordinates that fail Stein's identity E[h ∂log p + h′] = 0, for a bounded h."""
    low, centre, high = np.quantile(points, [0.25, 0.5, 0.75], axis=0)
    with np.errstate(all="ignore"):
        h = np.tanh((points - centre) / (high - low))
        terms = h * density.call(_scores, points) + (1 - h**2) / (high - low)
        return np.abs(np.nanmean(terms, 0)) > _MOST_ERRORS * np.nanstd(terms, 0) / np.sqrt(len(points))


def _scores(graph: Graph, points: jax.Array, data: Data) -> jax.Array:
    return jax.lax.map(jax.grad(lambda theta: graph.terms(theta, data)[0]), points)


def _refuse_where(wrong: np.ndarray, density: Density, fault: str) -> None:
    for name, place in density.graph.slices.items():
        if wrong[place].any():
            raise _refusal(f"draws of {name!r} {fault}")
