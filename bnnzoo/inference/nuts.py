"""The No-U-Turn sampler."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from bnnzoo.inference.backend import TargetBackend
from bnnzoo.inference.target import Target
from bnnzoo.runtime import checks
from bnnzoo.runtime.limits import check_draws

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, kw_only=True, repr=False)
class NUTS(TargetBackend):
    """BlackJAX's No-U-Turn sampler, in coordinates whitened by the posterior's curvature.

    The whitening starts from the Hessian at the mode, and is refitted to draws and gradients while
    tuning. In a full network each chain starts from its own trained weights, with a diagonal metric.

    Parameters
    ----------
    draws
        Draws kept from each chain: 1,000 by default, or 250 for a full network.
    tune
        Tuning steps for each chain. The default is 200 from a smooth mode, 400 for a full network, 500
        under a rough prior, and 1,000 where no mode was found.
    chains
        The number of chains, which run side by side on the machine's cores.
    target_accept
        The acceptance rate that sets the step size: 0.8 by default, or 0.9 under a rough prior.
    max_depth
        A trajectory has at most `2 ** max_depth` steps: 10 by default, or 7 for a full network.
    engine
        "jax", or "pymc" for the plain `pm.sample` with PyMC's own defaults.
    """

    name: ClassVar[str] = "nuts"

    draws: int | None = None
    tune: int | None = None
    chains: int = 4
    target_accept: float | None = None
    max_depth: int | None = None
    engine: str = "jax"

    def __post_init__(self) -> None:
        self._check(checks.count, "draws", "chains", "max_depth")
        self._check(checks.count, "tune", minimum=0)
        self._check(checks.probability, "target_accept")
        self._check_engine(self.engine, "max_depth")

    def starts(self) -> int:
        return self.chains

    def check_size(self, parameters: int) -> None:
        check_draws(self.chains * max(self.draws or 100, (self.tune or 0) // 10), parameters)

    def sample(self, target: Target, seed: int, progress: bool) -> xr.DataTree:
        if self.engine == "pymc":
            from bnnzoo.inference.core import stock

            options = {"draws": self.draws, "tune": self.tune, "target_accept": self.target_accept}
            return stock.sample(target, seed, "NUTS", self.chains, **options)
        from bnnzoo.inference.chains.nuts import sample

        return sample(self, target.cheapest(), seed, progress)
