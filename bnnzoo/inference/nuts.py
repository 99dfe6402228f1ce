"""The No-U-Turn sampler."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

from bnnzoo.inference.chains.backend import EngineBackend, PosteriorShape
from bnnzoo.inference.target import Target
from bnnzoo.runtime import checks
from bnnzoo.runtime.errors import InputError

if TYPE_CHECKING:
    import xarray as xr
    from tqdm import tqdm

    from bnnzoo.inference.chains.engine import Engine
    from bnnzoo.inference.chains.sampler import Remarks, Run, Sampler
    from bnnzoo.inference.core.density import Density

_USUAL_DEPTH, _MOST_DEPTH = 10, 30  # Stan's default, and the most whose steps can be counted in 32 bits
_NETWORK_DEPTH = 7  # a network's trajectories seldom turn back, so deeper ones travel further and are fewer
# Steps in a network's trajectory, over the root of a chain's gradients. Tuned on the references gap,
# diabetes, learned-noise and two-classes, at budgets of 1e3 to 1e5.
_LENGTH_FACTOR = 1 / 3
_DEFAULT_SECONDS = 480  # of one core: about five minutes on two, which a user can be asked to wait
_WIDE_FACTOR = 4  # The compiled gradient takes half the time, and a real table may need ten minutes.
_TUNE_AFTER_PILOTS = 100  # They are its burn-in. 200 cost about a fifth more in all, for the same ESS.
_FEWEST_GRADIENTS = 2_000  # so that the default budget of a huge model still pays for some draws
_LONGEST_SHARE = 0.08  # of a chain's budget, for one trajectory, so that it pays for at least a dozen


@dataclass(frozen=True, kw_only=True, repr=False)
class NUTS(EngineBackend):
    """BlackJAX's No-U-Turn sampler (Hoffman and Gelman 2014), whitened by the posterior's curvature.

    The whitening starts from the Hessian at the mode, and is refitted to draws and gradients while
    tuning. In a full network each chain starts from its own trained weights, moves in the best
    `coordinates`, and goes on until the fit passes its checks or the budget is spent.

    Parameters
    ----------
    draws
        Draws kept from each chain. The default is 1,000, or for a full network as many as it takes to
        converge, from 250.
    tune
        Tuning steps for each chain. The default is 200 from a smooth mode or for a full network, 500 under
        a rough prior, and 1,000 where no mode was found. With default draws and budget, it is 100 after
        pilot runs.
    chains
        The number of chains, which run side by side on the machine's cores.
    thin
        Trajectories for each kept draw, 1 by default.
    target_accept
        The acceptance rate that sets the step size: 0.8 by default, or 0.9 under a rough prior.
    max_depth
        A trajectory has at most `2 ** max_depth` steps: 10 by default, or 7 for a full network. There, a
        budget of N gradients for each chain lowers the default to about √N / 3 steps. Any depth is lowered
        if one trajectory could take over 8% of a chain's budget.
    coordinates
        For a full network: "plain", "scaled", "whitened", "integrated", "pooled", or "auto" to choose.
    engine
        "jax", or "pymc" for the plain `pm.sample` with PyMC's own defaults.
    budget, spend_all
        The most gradients to spend over all chains, and whether to go on until they are spent. A full
        network's default budget follows from its size, and takes about five minutes on two cores, or
        ten in pooled coordinates.
    """

    name: ClassVar[str] = "nuts"
    title: ClassVar[str] = "NUTS"
    defaults: ClassVar = {
        "smooth": {"draws": 1_000, "tune": 200, "target_accept": 0.8},
        "modeless": {"draws": 1_000, "tune": 1_000, "target_accept": 0.8},
        "rough": {"draws": 1_000, "tune": 500, "target_accept": 0.9},
        "network": {"draws": 250, "tune": 200, "target_accept": 0.8},
    }

    target_accept: float | None = None
    max_depth: int | None = None
    engine: str = "jax"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(checks.count, "max_depth")
        self._check(checks.probability, "target_accept")
        self._check_engine(self.engine, "max_depth", "thin", "coordinates")
        if (self.max_depth or 1) > _MOST_DEPTH:
            raise InputError(f"max_depth may be at most {_MOST_DEPTH}, not {self.max_depth}.")

    def sample(self, target: Target, seed: int, progress: bool) -> xr.DataTree:
        if self.engine == "jax":
            return super().sample(target, seed, progress)
        from bnnzoo.inference.core import stock

        options = {"draws": self.draws, "tune": self.tune, "target_accept": self.target_accept}
        return self._from_stock(stock.sample(target, seed, "NUTS", self.chains, **options))

    def _runs_on(self, target: Target) -> bool:
        """Whether it draws until it has converged."""
        return target.network and target.watch is not None and self.draws is None and not self.spend_all

    def _budgeted(self, density: Density) -> Self:
        target, (first, *rivals) = density.target, self._candidates(density)
        depth, price = (
            self.max_depth or (_NETWORK_DEPTH if target.network else _USUAL_DEPTH),
            first.price(density),
        )
        options = self._filled({"max_depth": depth})
        if self.budget is None and self._runs_on(target):
            gradients = max(_DEFAULT_SECONDS / target.gradient_seconds, _FEWEST_GRADIENTS)
            gradients *= _WIDE_FACTOR if first.name == "pooled" else 1
            options._set("budget", int(float(f"{gradients * price:.2g}")))
            options = options._filled({"tune": _TUNE_AFTER_PILOTS} if rivals else {})
        if options.budget is None:
            return options
        steps = options.budget / (self.chains * price)
        longest = _LONGEST_SHARE * steps
        if target.network and self.budget and not self.max_depth:
            longest = min(longest, _LENGTH_FACTOR * math.sqrt(steps))
        options._set("max_depth", min(depth, int(math.log2(max(longest, 2)))))
        return options

    def _drawn(self, sampler: Sampler, density: Density, draws: int, bar: tqdm) -> tuple[Run, Remarks]:
        from bnnzoo.inference.chains.driver import until_converged

        if self._runs_on(density.target):
            return until_converged(sampler, density, draws, bar)
        return super()._drawn(sampler, density, draws, bar)

    def _resolved(self, shape: PosteriorShape) -> Self:
        options = super()._resolved(shape)
        if self.spend_all and self.draws is None:
            options._set("draws", 1_000)
        return options

    def _engine(self, density: Density) -> tuple[Engine, tuple[float, int]]:
        from bnnzoo.inference.chains.nuts import NUTSEngine

        assert self.max_depth
        assert self.target_accept
        room = _USUAL_DEPTH if self.max_depth <= _USUAL_DEPTH else _MOST_DEPTH
        return NUTSEngine(self.max_depth, room, density.target.network), (self.target_accept, self.max_depth)
