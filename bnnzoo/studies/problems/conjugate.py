"""A linear model with its truth drawn from the prior, on which an exact posterior covers at its level."""

from dataclasses import dataclass, replace

import numpy as np

from bnnzoo.runtime import checks
from bnnzoo.studies.problems.base import Regression


@dataclass(frozen=True, kw_only=True)
class Conjugate(Regression):
    """A line in correlated inputs, whose weights each replicate draws from N(0, scale²).

    The matching model is ``LastLayer(None, prior=Normal(scale), likelihood=Gaussian(noise),
    standardize=False)``. `draw` seeds the weights, the intercept among them.
    """

    name = "conjugate"
    points = 125

    dimension: int = 4
    scale: float = 1.0
    draw: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.count("dimension", self.dimension)
        checks.count("draw", self.draw, minimum=0)
        object.__setattr__(self, "scale", checks.positive("scale", self.scale))

    def realize(self, seed: int) -> "Conjugate":
        """The problem with weights of its own."""
        return replace(self, draw=seed)

    def place(self, cube: np.ndarray) -> np.ndarray:
        return np.cumsum(2 * cube - 1, axis=1)

    def function(self, X: np.ndarray) -> np.ndarray:
        # A stream apart from that of sample(), even where the two seeds are equal.
        weights = np.random.default_rng([self.draw, 1]).normal(0, self.scale, self.dimension + 1)
        return weights[0] + X @ weights[1:]
