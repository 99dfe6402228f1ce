"""Truths with several inputs, tied or categorical inputs, and noise that is not plainly Gaussian."""

import numpy as np

from bnnzoo.studies.problems.base import Regression, TwoClasses


class Spikes(Regression):
    """Five narrow peaks, under heavy-tailed noise (Student's t with 4 degrees of freedom)."""

    name = "spikes"
    points = 1000

    def function(self, X: np.ndarray) -> np.ndarray:
        centres, widths = np.array([0.12, 0.33, 0.41, 0.66, 0.87]), np.array([8, 15, 6, 20, 10]) / 1000
        return np.exp(-0.5 * ((X - centres) / widths) ** 2) @ np.array([5.0, -4.0, 6.0, 3.0, -5.0])

    def errors(self, rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
        return rng.standard_t(4, len(X)) / np.sqrt(2)


class Sawtooth(Regression):
    """Six teeth, under noise whose SD grows sevenfold from left to right."""

    name = "sawtooth"
    points = 1000

    def function(self, X: np.ndarray) -> np.ndarray:
        return 4 * (6 * X[:, 0] % 1) - 2

    def errors(self, rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
        return (1 + 6 * X[:, 0]) / np.sqrt(19) * rng.standard_normal(len(X))


class Checkerboard(Regression):
    """A 4 × 4 board of ±1.5 in two inputs."""

    name = "checkerboard"
    dimension = 2

    def function(self, X: np.ndarray) -> np.ndarray:
        return 3 * (np.floor(4 * X).sum(axis=1) % 2) - 1.5


class Ripple(Regression):
    """Spherical waves in three inputs, fading away from their source."""

    name = "ripple"
    dimension = 3

    def function(self, X: np.ndarray) -> np.ndarray:
        distance = np.linalg.norm(X - 0.4, axis=1)
        return 4 * np.exp(-distance) * np.cos(18 * distance)


class Ridge(Regression):
    """A smooth wave along one direction of five inputs, under skewed (exponential) noise."""

    name = "ridge"
    dimension = 5

    def function(self, X: np.ndarray) -> np.ndarray:
        return 3 * np.sin(X @ np.array([3.0, -2.0, 2.0, 1.0, -1.0]))

    def errors(self, rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
        return rng.standard_exponential(len(X)) - 1


class Doses(Regression):
    """Tied inputs: 40 doses, each with its own departure from a smooth response."""

    name = "doses"
    points = 40

    def place(self, cube: np.ndarray) -> np.ndarray:
        return np.floor(40 * cube)

    def function(self, X: np.ndarray) -> np.ndarray:
        dose = X[:, 0]
        return 4 * np.tanh(dose / 15) + 0.8 * np.sin(dose**2)


class Sites(Regression):
    """A number and a category of six levels (one-hot), each level with a wave of its own."""

    name = "sites"
    dimension = 7

    def place(self, cube: np.ndarray) -> np.ndarray:
        return np.column_stack([cube[:, 0], np.eye(6)[(6 * cube[:, 1]).astype(int)]])

    def function(self, X: np.ndarray) -> np.ndarray:
        site = X[:, 1:].argmax(axis=1)
        return 2 * np.cos(2.0 * site) + 2 * np.sin(2 * np.pi * (1 + site) * X[:, 0])


class Islands(TwoClasses):
    """Two classes in two inputs, with log odds 3 sin(3πx₁) sin(4πx₂)."""

    name = "islands"
    dimension = 2

    def logit(self, X: np.ndarray) -> np.ndarray:
        return 3 * np.sin(3 * np.pi * X[:, 0]) * np.sin(4 * np.pi * X[:, 1])
