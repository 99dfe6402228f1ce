"""What a problem is, and the parts that the built-in ones share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from bnnzoo.runtime import checks, seeds
from bnnzoo.runtime.errors import InputError


@runtime_checkable
class Problem(Protocol):
    """A source of data whose regression function is known.

    Any object with these three methods is a problem. Two more members are optional: ``name``, which labels
    it in tables, and ``realize(seed)``, which returns the problem for one replicate, so that the truth may
    differ between replicates.
    """

    def sample(self, n: int, *, seed: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Draw X of shape (n, d) and y of shape (n,)."""

    def truth(self, X: ArrayLike) -> np.ndarray:
        """E[y | x] for each row, of shape (rows,). For two classes, the probability of the last label."""

    def grid(self) -> np.ndarray:
        """The points, of shape (points, d), at which a fit is compared with the truth."""


def realize(problem: Problem, seed: int) -> Problem:
    """The problem as one replicate sees it: itself, unless its truth is random."""
    draw = getattr(problem, "realize", None)
    return problem if draw is None else draw(seed)


class Simulated(ABC):
    """A problem on the unit cube, given its `function` and how to `observe` it.

    The default inputs are uniform, and the default grid is evenly spread over the same cube.
    """

    dimension: int = 1
    points: ClassVar[int] = 500

    @abstractmethod
    def function(self, X: np.ndarray) -> np.ndarray:
        """The truth at checked inputs of shape (rows, dimension)."""

    @abstractmethod
    def observe(self, rng: np.random.Generator, X: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Draw y, whose mean is `truth`."""

    def place(self, cube: np.ndarray) -> np.ndarray:
        """Map points of the unit cube to inputs. The sample and the grid both pass through here."""
        return cube

    def inputs(self, rng: np.random.Generator, n: int) -> np.ndarray:
        """Draw X, of shape (n, dimension)."""
        return self.place(rng.uniform(size=(n, self.dimension)))

    def sample(self, n: int, seed: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Draw X of shape (n, dimension) and y of shape (n,)."""
        rng = np.random.default_rng(seeds.resolve(seed))
        X = self.inputs(rng, checks.count("n", n))
        return X, self.observe(rng, X, self.function(X))

    def truth(self, X: ArrayLike) -> np.ndarray:
        """E[y | x], of shape (rows,). With one input, X may be (rows,) or (rows, 1)."""
        rows = np.asarray(X, dtype=float)
        if rows.ndim < 2 and self.dimension == 1:
            rows = rows.reshape(-1, 1)
        if rows.ndim != 2 or rows.shape[1] != self.dimension:
            raise InputError(f"This problem takes X of shape (rows, {self.dimension}), not {np.shape(X)}.")
        return self.function(rows)

    def grid(self) -> np.ndarray:
        """Fixed points of shape (points, dimension), spread like the inputs."""
        if self.dimension == 1:
            return self.place((np.arange(self.points)[:, None] + 0.5) / self.points)
        # Roberts's additive recurrence: low discrepancy in any dimension, and no random stream to drift.
        root = 2.0
        for _ in range(64):
            root = (1 + root) ** (1 / (self.dimension + 1))
        steps = root ** -np.arange(1.0, self.dimension + 1)
        return self.place((0.5 + np.arange(1, 2 * self.points + 1)[:, None] * steps) % 1)


@dataclass(frozen=True, kw_only=True)
class Regression(Simulated):
    """y is the truth plus noise, Gaussian unless `errors` is overridden. `noise` is its overall SD."""

    noise: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "noise", checks.positive("noise", self.noise))

    def errors(self, rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
        """Noise with mean 0 given x, and variance 1 on average over x."""
        return rng.standard_normal(len(X))

    def observe(self, rng: np.random.Generator, X: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return truth + self.noise * self.errors(rng, X)


@dataclass(frozen=True, kw_only=True)
class TwoClasses(Simulated):
    """y is 1 with probability sigmoid(`logit`), and otherwise 0."""

    @abstractmethod
    def logit(self, X: np.ndarray) -> np.ndarray:
        """The log odds at inputs of shape (rows, dimension)."""

    def function(self, X: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -self.logit(X)))

    def observe(self, rng: np.random.Generator, X: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return rng.binomial(1, truth)
