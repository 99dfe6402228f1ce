"""Microcanonical Langevin Monte Carlo."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from bnnzoo.inference.chains.backend import Terrain
from bnnzoo.inference.chains.engine_backend import EngineBackend
from bnnzoo.runtime import checks
from bnnzoo.runtime.errors import InputError

if TYPE_CHECKING:
    from tqdm import tqdm

    from bnnzoo.inference.chains.engine import Engine
    from bnnzoo.inference.chains.whitened import WhitenedChains
    from bnnzoo.inference.core.density import Density
    from bnnzoo.inference.core.result import Kind

_TUNING_THIN = 10
_ONE_MODE = {"draws": 1_000, "tune": 2_000, "thin": 10, "energy_variance": 1e-4}


@dataclass(frozen=True, kw_only=True, repr=False)
class MCLMC(EngineBackend):
    """BlackJAX's microcanonical sampler (Robnik et al. 2023). With no accept step, it is approximate.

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
    budget, spend_all
        The most gradients to spend over all chains, and whether to go on until they are spent.
    """

    name: ClassVar[str] = "mclmc"
    title: ClassVar[str] = "MCLMC"
    defaults: ClassVar[dict[Terrain, dict[str, Any]]] = {
        "smooth": _ONE_MODE,
        "modeless": _ONE_MODE,
        "rough": _ONE_MODE,
        "network": {"draws": 250, "tune": 4_000, "thin": 20, "energy_variance": 0.1},
    }

    energy_variance: float | None = None
    ensemble: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(checks.count, "tune")
        self._check(checks.positive, "energy_variance")
        self._check(checks.choice, "ensemble", choices=(False, True))

    def _check_density(self, density: Density) -> None:
        super()._check_density(density)
        if density.size < 2:
            raise InputError("MCLMC needs at least two parameters, and this model has one. Use NUTS().")

    def _engine(self, density: Density) -> tuple[Engine, float]:
        from bnnzoo.inference.chains.mclmc import MCLMCEngine

        assert self.energy_variance
        return MCLMCEngine(density.target.multimodal, self.ensemble), self.energy_variance

    def _tune(self, chains: WhitenedChains, bar: tqdm) -> None:
        chains.thin = _TUNING_THIN
        # Scales fitted to a network go stale as its units switch, and then steps turn unstable.
        chains.tune(-(-(self.tune or 0) // _TUNING_THIN), bar, refit=not chains.density.target.multimodal)
        chains.thin = self.thin or 1

    def _claims(self) -> tuple[Kind, bool]:
        return "ensemble" if self.ensemble else "markov", False
