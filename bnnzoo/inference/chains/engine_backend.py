"""The base of the chain backends that are one engine, tuned in windows."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bnnzoo.inference.chains.backend import ChainBackend
from bnnzoo.runtime.clock import compiling

if TYPE_CHECKING:
    from tqdm import tqdm

    from bnnzoo.inference.chains.engine import Engine
    from bnnzoo.inference.chains.sampler import Sampler, Saved
    from bnnzoo.inference.chains.whitened import WhitenedChains
    from bnnzoo.inference.core.density import Density
    from bnnzoo.inference.core.geometry import Geometry


@dataclass(frozen=True, kw_only=True, repr=False)
class EngineBackend(ChainBackend):
    """A new sampler subclasses this, and gives its `name`, `title`, `defaults` and `_engine`."""

    @abstractmethod
    def _engine(self, density: Density) -> tuple[Engine, float]:
        """The transition, and what its step size is tuned towards. Every option has been resolved."""

    def _tune(self, chains: WhitenedChains, bar: tqdm) -> None:
        """Tune the chains, and set their thinning."""
        chains.tune(self.tune or 0, bar)
        chains.thin = self.thin or 1

    def _tuned(self, density: Density, geometry: Geometry, seed: int, bar: tqdm) -> Sampler:
        chains = self._chains(density, geometry, seed)
        self._tune(chains, bar)
        return chains

    def _restored(self, density: Density, saved: Saved, seed: int) -> Sampler:
        from bnnzoo.inference.chains.whitened import saved_geometry

        chains = self._chains(density, saved_geometry(saved), seed)
        chains.restore(saved)
        return chains

    def _chains(self, density: Density, geometry: Geometry, seed: int) -> WhitenedChains:
        with compiling():  # this imports BlackJAX
            from bnnzoo.inference.chains.whitened import WhitenedChains

            engine, aim = self._engine(density)
        return WhitenedChains(density, engine, geometry, seed, aim)
