"""What a backend is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from bnnzoo.inference.target import Point, Target
from bnnzoo.runtime import checks, seeds
from bnnzoo.runtime.errors import ConvergenceWarning, InputError, warn
from bnnzoo.runtime.spec import Spec
from bnnzoo.runtime.threads import one_blas_thread

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

MAX_DENSE = 2_500
"""The most parameters for which a backend works with a full covariance matrix."""


@runtime_checkable
class Backend(Protocol):
    """Anything with this method can be passed as `inference`.

    Its draws are judged as Markov chains, unless it has the attribute `independent = True`.
    """

    def run(self, model: pm.Model, *, seed: int, initvals: Point | None = None) -> xr.DataTree:
        """Draws of the model's variables, as a `posterior` group with dims (chain, draw, ...)."""


class TargetBackend(Spec, ABC):
    """Base of the built-in backends, which can also use the hints of a `Target`."""

    def run(
        self, model: pm.Model, *, seed: int | None = None, initvals: Point | Sequence[Point] | None = None
    ) -> xr.DataTree:
        """Sample any PyMC model whose free variables are continuous.

        Parameters
        ----------
        model
            The model. It is left unchanged.
        seed
            Fixes every draw. None draws a seed, which is kept in the result's `attrs`.
        initvals
            Starting values by variable name, or one such mapping for each chain.

        Returns
        -------
        xarray.DataTree
            The groups `posterior` and `sample_stats`. R-hat and ESS are left to the caller, who knows
            which quantities matter; what the backend itself noticed is raised as a warning.
        """
        import pymc as pm

        if not isinstance(model, pm.Model):
            raise InputError(f"run() takes a pm.Model, not {type(model).__name__}.")
        points = [initvals or {}] if initvals is None or isinstance(initvals, Mapping) else list(initvals)
        points = [{name: _shaped(model, name, value) for name, value in point.items()} for point in points]
        target = Target(lambda: model, starts=lambda count: [points[i % len(points)] for i in range(count)])
        with one_blas_thread():
            tree = self.sample(target, seeds.resolve(seed), progress=False)
        if tree.attrs["problems"]:
            warn(tree.attrs["problems"], ConvergenceWarning)
        return tree

    @abstractmethod
    def sample(self, target: Target, seed: int, progress: bool) -> xr.DataTree:
        """Sample a target. The result's `attrs` are those of `core.result.Report`."""

    def _check_engine(self, engine: str, *unsupported: str) -> None:
        checks.choice("engine", engine, ("jax", "pymc"))
        for option in unsupported:
            if engine == "pymc" and option in self.options():
                raise InputError(f'engine="pymc" cannot honour {option}. Leave it out, or use engine="jax".')


def _shaped(model: pm.Model, name: str, value: Any) -> np.ndarray:
    """A starting value in its variable's shape, which the compiled density takes its shapes from."""
    free = {rv.name: rv for rv in model.free_RVs}
    shape = tuple(free[checks.choice("free variable", name, free)].shape.eval(mode="FAST_COMPILE").tolist())
    try:
        return np.broadcast_to(np.asarray(value, float), shape)
    except ValueError as error:
        raise InputError(f"initvals[{name!r}] must have shape {shape}, not {np.shape(value)}.") from error


def refuse_above(limit: int, size: int, what: str) -> None:
    """Refuse a model with more parameters than a method can cope with."""
    if size > limit:
        raise InputError(
            f"{what} takes at most {limit:,} parameters, and this model has {size:,}. "
            "Use a smaller network, or NUTS(), MCLMC() or mean-field ADVI()."
        )
