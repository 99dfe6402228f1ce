"""A problem made from a plain function."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bnnzoo.runtime import checks
from bnnzoo.runtime.errors import InputError
from bnnzoo.studies.problems.base import Simulated


@dataclass(frozen=True)
class FunctionProblem(Simulated):
    """What `from_function` returns."""

    formula: Callable[..., Any]
    label: str
    bounds: tuple[float, float]
    response: str
    noise: float
    varies: bool
    dimension: int = 1
    draw: int = 0

    @property
    def name(self) -> str:
        return self.label

    def realize(self, seed: int) -> "FunctionProblem":
        """The problem for one replicate."""
        return replace(self, draw=seed)

    def place(self, cube: np.ndarray) -> np.ndarray:
        return self.bounds[0] + (self.bounds[1] - self.bounds[0]) * cube

    def function(self, X: np.ndarray) -> np.ndarray:
        formula = self.formula(np.random.default_rng(self.draw)) if self.varies else self.formula
        values = np.asarray(formula(X[:, 0] if self.dimension == 1 else X), dtype=float)
        if values.shape not in ((), (len(X),), (len(X), 1)):
            raise InputError(f"{self.label}: the function gave shape {values.shape} for {len(X)} rows.")
        return np.broadcast_to(values.ravel(), len(X)).copy()

    def observe(self, rng: np.random.Generator, X: np.ndarray, truth: np.ndarray) -> np.ndarray:
        if self.response == "gaussian":
            return truth + self.noise * rng.standard_normal(len(X))
        if truth.min() < 0 or (self.response == "bernoulli" and truth.max() > 1):
            raise InputError(
                f"{self.label}: the function runs from {truth.min():.3g} to {truth.max():.3g}, which cannot "
                f"be the mean of a {self.response} y. Give the mean itself, not its logit or logarithm."
            )
        return rng.binomial(1, truth) if self.response == "bernoulli" else rng.poisson(truth)


def from_function(
    function: Callable[..., Any],
    name: str | None = None,
    *,
    dimension: int = 1,
    bounds: tuple[float, float] = (0.0, 1.0),
    response: str = "gaussian",
    noise: float | None = None,
    varies: bool = False,
) -> FunctionProblem:
    """A problem with uniform inputs whose truth is `function`.

    Parameters
    ----------
    function : callable
        Gives E[y | x] for all rows at once. Its argument has shape (rows,) when `dimension` is 1, and
        (rows, dimension) otherwise.
    name : str, optional
        The label in tables. The function's own name by default.
    dimension : int
        The number of inputs.
    bounds : (float, float)
        The range of every input.
    response : {"gaussian", "bernoulli", "poisson"}
        The distribution of y about the truth.
    noise : float, optional
        The SD of a Gaussian y; 1 by default.
    varies : bool
        If true, `function` takes a `numpy.random.Generator` and returns the truth for one replicate.
    """
    if not callable(function):
        raise InputError(f"from_function takes a function of x, not {function!r}.")
    if checks.choice("response", response, ("gaussian", "bernoulli", "poisson")) != "gaussian" and noise:
        raise InputError(f"A {response} y has no noise setting. Leave it out.")
    if np.shape(bounds) != (2,) or not -np.inf < bounds[0] < bounds[1] < np.inf:
        raise InputError(f"bounds must be (low, high) with low below high, not {bounds!r}.")
    return FunctionProblem(
        function,
        name or getattr(function, "__name__", "custom").replace("<lambda>", "custom"),
        (float(bounds[0]), float(bounds[1])),
        response,
        checks.positive("noise", 1.0 if noise is None else noise),
        varies,
        checks.count("dimension", dimension),
    )
