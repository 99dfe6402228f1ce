"""Automatic differentiation variational inference."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from bnnzoo.inference.backend import TargetBackend
from bnnzoo.inference.target import Target
from bnnzoo.runtime import checks
from bnnzoo.runtime.errors import InputError

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, kw_only=True, repr=False)
class ADVI(TargetBackend):
    """The Gaussian that maximises the ELBO, in PyMC's unconstrained coordinates.

    By default a small model is solved without noise: the ELBO is averaged over fixed draws and maximised
    by L-BFGS, and the answer is checked on fresh draws. A full network is fitted by Adam on
    reparameterised gradients, which is Bayes-by-Backprop; so is any model once `steps`, `learning_rate`
    or `batch_size` is given. A fit that has not reached its optimum says so.

    Parameters
    ----------
    family
        "meanfield", independent in the model's own coordinates, or "fullrank" (up to 2,500 parameters).
    draws
        The number of independent draws: 4,000 by default, or 1,000 for a full network.
    steps
        Adam's steps, 10,000 by default.
    learning_rate
        Adam's first rate, which decays to zero along a cosine.
    batch_size
        Rows in a minibatch, whose likelihood is scaled to all rows. A full network takes 256 by default
        once it has over 1,024 rows. A size above the number of rows means all of them.
    engine
        "jax", or "pymc" for the plain `pm.fit` with PyMC's own defaults.
    """

    name: ClassVar[str] = "advi"

    family: str = "meanfield"
    draws: int | None = None
    steps: int | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    engine: str = "jax"

    def __post_init__(self) -> None:
        self._check(checks.choice, "family", choices=("meanfield", "fullrank"))
        self._check(checks.count, "draws", "steps", "batch_size")
        self._check(checks.positive, "learning_rate")
        self._check_engine(self.engine, "learning_rate", "batch_size")

    def sample(self, target: Target, seed: int, progress: bool) -> xr.DataTree:
        if self.engine == "pymc":
            from bnnzoo.inference.core import stock

            if target.monitor:
                raise InputError('engine="pymc" cannot honour monitor. Leave it out, or use engine="jax".')
            return stock.fit(target, seed, self.family, self.draws or 500, self.steps)
        from bnnzoo.inference.variational.fit import sample

        return sample(self, target, seed, progress)
