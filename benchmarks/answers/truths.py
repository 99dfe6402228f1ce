"""Five truths for balls, which no setting was developed on."""

import numpy as np

from bnnzoo.studies.problems.base import Regression


class Cusps(Regression):
    """Two square-root cusps on a slope."""

    name = "cusps"

    def function(self, X: np.ndarray) -> np.ndarray:
        x = X[:, 0]
        return 9 * np.sqrt(np.abs(x - 0.3)) - 7 * np.sqrt(np.abs(x - 0.75)) - 6 * x


class Hills(Regression):
    """Three smooth hills of different widths, in two inputs."""

    name = "hills"
    dimension = 2

    def function(self, X: np.ndarray) -> np.ndarray:
        centres, widths = np.array([[0.25, 0.3], [0.7, 0.7], [0.75, 0.2]]), np.array([0.2, 0.12, 0.08])
        squares = np.sum((X[:, None] - centres) ** 2, axis=2)
        return np.exp(-0.5 * squares / widths**2) @ np.array([4.0, -5.0, 4.0])


class Disc(Regression):
    """A raised disc on a tilted plane, with a third input that is idle."""

    name = "disc"
    dimension = 3

    def function(self, X: np.ndarray) -> np.ndarray:
        return 3.0 * (np.linalg.norm(X[:, :2] - 0.5, axis=1) < 0.3) + 2 * X[:, 0]


class Additive(Regression):
    """A line, a parabola, a wave and a hinge, among eight inputs."""

    name = "additive"
    dimension = 8

    def function(self, X: np.ndarray) -> np.ndarray:
        a, b, c, d = X[:, :4].T
        return 3 * a + 12 * (b - 0.5) ** 2 + 1.5 * np.sin(3 * np.pi * c) + 6 * np.maximum(d - 0.6, 0)


class Saturation(Regression):
    """A Michaelis-Menten curve in a skewed input, whose height depends on a second, under Laplace noise."""

    name = "saturation"
    dimension = 2

    def place(self, cube: np.ndarray) -> np.ndarray:
        return np.column_stack([np.exp(5 * cube[:, 0]), cube[:, 1]])

    def function(self, X: np.ndarray) -> np.ndarray:
        return (4 + 6 * X[:, 1]) * X[:, 0] / (8 + X[:, 0])

    def errors(self, rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
        return rng.laplace(size=len(X)) / np.sqrt(2)


FRESH = {Cusps(): 500, Hills(): 800, Disc(): 1_000, Additive(): 600, Saturation(): 400}
"""Each with its number of rows."""
