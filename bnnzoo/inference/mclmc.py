"""Microcanonical Langevin Monte Carlo."""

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
class MCLMC(TargetBackend):
    """BlackJAX's microcanonical sampler. It has no accept step, so it is labelled approximate.

    Every step costs two gradients, which makes it the cheapest way to explore a full network. Its bias
    grows with the step size, and the step size is tuned to hold the energy error at a set level.

    Parameters
    ----------
    draws
        Draws kept from each chain: 1,000 by default, or 250 for a full network.
    tune
        Steps for each chain before the first draw: 2,000 by default, or 4,000 for a full network.
    chains
        The number of chains. In a full network each starts from its own trained weights.
    thin
        Steps between two draws: 10 by default, or 20 for a full network.
    energy_variance
        The variance of the energy error in one step, for each parameter. Smaller is slower and less biased.
        The default is 0.0001, or 0.1 for a full network, where moving far matters more.
    ensemble
        Treat the chains as a deep ensemble, in which each explores its own mode. They are then not
        expected to agree, and the fit makes no claim to be the whole posterior.
    """

    name: ClassVar[str] = "mclmc"

    draws: int | None = None
    tune: int | None = None
    chains: int = 4
    thin: int | None = None
    energy_variance: float | None = None
    ensemble: bool = False

    def __post_init__(self) -> None:
        self._check(checks.count, "draws", "chains", "thin", "tune")
        self._check(checks.positive, "energy_variance")
        self._check(checks.choice, "ensemble", choices=(False, True))

    def starts(self) -> int:
        return self.chains

    def check_size(self, parameters: int) -> None:
        check_draws(self.chains * max(self.draws or 100, (self.tune or 0) // 10), parameters)

    def sample(self, target: Target, seed: int, progress: bool) -> xr.DataTree:
        from bnnzoo.inference.chains.mclmc import sample

        return sample(self, target.cheapest(), seed, progress)
