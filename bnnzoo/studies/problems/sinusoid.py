"""The regression problem of Bruland (2021)."""

import numpy as np

from bnnzoo.studies.problems.base import Regression


class Sinusoid(Regression):
    """10 sin(2πx) at evenly spaced x on [-0.5, 0.5]."""

    name = "sinusoid"
    points = 200

    def place(self, cube: np.ndarray) -> np.ndarray:
        return cube - 0.5

    def inputs(self, rng: np.random.Generator, n: int) -> np.ndarray:
        return np.linspace(-0.5, 0.5, n)[:, None]

    def function(self, X: np.ndarray) -> np.ndarray:
        return 10 * np.sin(2 * np.pi * X[:, 0])
