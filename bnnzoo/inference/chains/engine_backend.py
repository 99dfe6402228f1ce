"""The base of the chain backends that are one engine, tuned in windows."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from bnnzoo.inference.chains.backend import ChainBackend
from bnnzoo.runtime import checks
from bnnzoo.runtime.clock import compiling

if TYPE_CHECKING:
    from tqdm import tqdm

    from bnnzoo.inference.chains.engine import Engine
    from bnnzoo.inference.chains.sampler import Sampler, Saved
    from bnnzoo.inference.chains.whitened import WhitenedChains
    from bnnzoo.inference.coordinates.plain import Coordinates
    from bnnzoo.inference.core.density import Density
    from bnnzoo.inference.core.geometry import Geometry


@dataclass(frozen=True, kw_only=True, repr=False)
class EngineBackend(ChainBackend):
    """A new sampler subclasses this, and gives its `name`, `title`, `defaults` and `_engine`.

    Parameters
    ----------
    coordinates
        What a full network's chains move in. "plain" is PyMC's own coordinates. "scaled" is each weight
        over its prior SD, with a scale mixture's indicators drawn between moves. "whitened" also whitens
        the last layer, and "integrated" integrates it out. "auto" chooses by pilot runs.
    """

    coordinates: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(
            checks.choice, "coordinates", choices=("auto", "plain", "scaled", "whitened", "integrated")
        )

    @abstractmethod
    def _engine(self, density: Density) -> tuple[Engine, Any]:
        """The transition, and what its step size is tuned towards. Every option has been resolved."""

    def _tune(self, chains: WhitenedChains, bar: tqdm) -> None:
        """Tune the chains, and set their thinning."""
        chains.tune(self.tune or 0, bar)
        chains.thin = self.thin or 1

    def _tuned(self, density: Density, geometry: Geometry, seed: int, bar: tqdm) -> Sampler:
        with compiling():  # these import BlackJAX
            from bnnzoo.inference.chains.pilot import best_chains

        def started(coordinates: Coordinates) -> WhitenedChains:
            return self._chains(density, coordinates.geometry(density, geometry), seed, coordinates)

        chains = best_chains([partial(started, each) for each in self._candidates(density)], bar)
        self._tune(chains, bar)
        return chains

    def _restored(self, density: Density, saved: Saved, seed: int) -> Sampler:
        from bnnzoo.inference.chains.whitened import saved_geometry

        chains = self._chains(density, saved_geometry(saved), seed, self._candidates(density)[0])
        chains.restore(saved)
        return chains

    def _candidates(self, density: Density) -> list[Coordinates]:
        from bnnzoo.inference.coordinates.choice import candidates

        return candidates(density.target, self.coordinates)

    def _chains(
        self, density: Density, geometry: Geometry, seed: int, coordinates: Coordinates
    ) -> WhitenedChains:
        from bnnzoo.inference.chains.whitened import WhitenedChains

        engine, aim = self._engine(density)
        return WhitenedChains(density, engine, geometry, seed, aim, coordinates)
