"""One draw of a chain: an engine's move in whitened coordinates, and any latent variables after it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

from bnnzoo.inference.chains.engine import ChainState, Engine, LogDensityFunction
from bnnzoo.inference.chains.step_size import Controls
from bnnzoo.inference.coordinates.plain import PLAIN, Coordinates
from bnnzoo.inference.core.cost import Tally
from bnnzoo.inference.core.gaussian import stretch, unstretch
from bnnzoo.inference.core.graph import Data, Graph
from bnnzoo.inference.core.loop import Step


class ChainSettings(NamedTuple):
    """What stays fixed while a chain runs. Its position in its coordinates is `centre + root z`."""

    centre: Any
    root: Any
    controls: Controls
    fixed: Any


class Walker(NamedTuple):
    """A chain, with its coordinates' latent variables and, unless those are plain, the model's vector."""

    state: ChainState
    latent: Any = None
    theta: Any = None


class Draw(NamedTuple):
    """What is kept of a walker."""

    z: Any
    gradient: Any
    theta: Any
    stats: dict[str, Any]


@dataclass(frozen=True)
class Transition(Step[Walker, ChainSettings, Draw]):
    """An engine in some coordinates."""

    engine: Engine
    coordinates: Coordinates

    @property
    def shareable(self) -> bool:  # type: ignore[override]
        return self.engine.shareable

    def __call__(
        self, graph: Graph, key: jax.Array, state: Walker, settings: ChainSettings, data: Data
    ) -> tuple[Walker, Tally]:
        logp = self._logp(graph, state.latent, settings, data)
        if self.coordinates == PLAIN:
            moved, tally = self.engine.move(key, state.state, logp, settings.controls)
            return Walker(moved), tally
        moving, leaving, entering = jax.random.split(key, 3)
        moved, tally = self.engine.move(moving, state.state, logp, settings.controls)
        x = settings.centre + stretch(settings.root, moved.z)
        theta, left = self.coordinates.leave(graph, leaving, x, state.latent, settings.fixed, data)
        if not self.coordinates.redraws:
            return Walker(moved, state.latent, theta), _sum(tally, left)
        walker, entered = self.enter(graph, entering, moved, theta, settings, data)
        return walker, _sum(tally, left, entered)

    def record(self, state: Walker) -> Draw:
        chain = state.state
        return Draw(chain.z, chain.gradient, state.theta, {"lp": chain.lp} | chain.stats)

    def enter(
        self,
        graph: Graph,
        key: jax.Array,
        state: ChainState,
        theta: jax.Array,
        settings: ChainSettings,
        data: Data,
    ) -> tuple[Walker, Tally]:
        """A walker at the model's vector `theta`, with the engine's part of `state`."""
        drawing, starting = jax.random.split(key)
        x, latent, drawn = self.coordinates.enter(graph, drawing, theta, settings.fixed, data)
        placed = state._replace(z=unstretch(settings.root, x - settings.centre))
        started, tally = self.engine.enter(starting, placed, self._logp(graph, latent, settings, data))
        return Walker(started, latent, None if self.coordinates == PLAIN else theta), _sum(drawn, tally)

    def _logp(self, graph: Graph, latent: Any, settings: ChainSettings, data: Data) -> LogDensityFunction:
        def logp(z: jax.Array) -> jax.Array:
            x = settings.centre + stretch(settings.root, z)
            return self.coordinates.logp(graph, x, latent, settings.fixed, data)

        return logp


def _sum(*tallies: Tally) -> Tally:
    return Tally(*(sum(parts) for parts in zip(*tallies, strict=True)))
