"""Metropolis-Hastings."""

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
class Metropolis(TargetBackend):
    """Metropolis-Hastings with a proposal that uses the posterior's curvature.

    Every proposal is accepted or rejected on PyMC's exact density. It refuses more than 2,500 parameters,
    or 1,000 in a full network.

    Parameters
    ----------
    draws
        Draws kept from each chain.
    tune
        Sets the length of the pilot runs that choose and fit the proposal. Each takes a fifth of this, and
        at least 20 draws; there are more of them where the posterior is hard. The default is 500.
    chains
        The number of chains.
    proposal
        "independence" draws from a Gaussian fitted to the posterior, with heavy tails mixed in. "langevin"
        and "random-walk" take preconditioned local steps. "auto" tries independence, or flips of the
        indicators under a spike-and-slab prior, and turns to Langevin steps if too much is rejected. The
        result names the one used.
    thin
        Proposals between two kept draws. By default, enough for the pilot runs to mix.
    engine
        "jax", or "pymc" for `pm.Metropolis` with PyMC's own defaults, which moves one coordinate at a time.
    """

    name: ClassVar[str] = "metropolis"

    draws: int = 1_000
    tune: int | None = None
    chains: int = 4
    proposal: str = "auto"
    thin: int | None = None
    engine: str = "jax"

    def __post_init__(self) -> None:
        self._check(checks.count, "draws", "chains", "thin")
        self._check(checks.count, "tune", minimum=0)
        self._check(checks.choice, "proposal", choices=("auto", "independence", "langevin", "random-walk"))
        self._check_engine(self.engine, "proposal", "thin")

    def starts(self) -> int:
        return self.chains

    def check_size(self, parameters: int) -> None:
        check_draws(self.chains * max(self.draws or 100, (self.tune or 0) // 10), parameters)

    def sample(self, target: Target, seed: int, progress: bool) -> xr.DataTree:
        if self.engine == "pymc":
            from bnnzoo.inference.core import stock

            return stock.sample(target, seed, "Metropolis", self.chains, draws=self.draws, tune=self.tune)
        from bnnzoo.inference.proposals.choose import sample

        return sample(self, target.cheapest(), seed, progress)
