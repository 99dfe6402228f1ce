"""The coordinates that a chain moves in. They may change its speed, never the distribution."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bnnzoo.inference.core.cost import Tally
from bnnzoo.inference.core.density import Density
from bnnzoo.inference.core.graph import Data, Graph


@dataclass(frozen=True)
class Coordinates:
    """PyMC's own unconstrained coordinates. A subclass moves in others, and may draw latent variables.

    Its methods are traced by JAX. `x` is the position, `theta` the model's own vector, and `fixed` the
    arrays that `constants` gave.
    """

    @property
    def label(self) -> str:
        """How a result names these coordinates, or nothing for PyMC's own."""
        return ""

    def constants(self, density: Density, points: np.ndarray) -> Any:
        """The arrays that define the coordinates, fitted to some of the model's vectors. Not traced."""
        return None

    def enter(
        self, graph: Graph, key: jax.Array, theta: jax.Array, fixed: Any, data: Data
    ) -> tuple[jax.Array, Any, Tally]:
        """The position of `theta`, and a draw of the latent variables given it."""
        return theta, None, Tally()

    def logp(self, graph: Graph, x: jax.Array, latent: Any, fixed: Any, data: Data) -> jax.Array:
        """The log density of the position given the latent variables, up to a constant."""
        return graph.logp(x, data)

    def leave(
        self, graph: Graph, key: jax.Array, x: jax.Array, latent: Any, fixed: Any, data: Data
    ) -> tuple[jax.Array, Tally]:
        """The model's vector at a position, with a draw of whatever was integrated out."""
        return x, Tally()

    @property
    def redraws(self) -> bool:
        """Whether there are latent variables, so that a chain must leave and enter after each move."""
        return False


PLAIN = Coordinates()
