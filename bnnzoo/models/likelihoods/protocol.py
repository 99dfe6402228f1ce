"""What a likelihood is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

import numpy as np

from bnnzoo.runtime.spec import Spec

type Response = Literal["real", "counts", "binary", "classes"]
type Parameters = Mapping[str, np.ndarray]

NOISE_FLOOR = 1e-6
"""A learned noise SD is at least this share of y's spread, so that an exact fit still has a posterior."""


@dataclass(frozen=True)
class Units:
    """How y, as the model sees it, relates to the user's. The values are tensors inside a PyMC model.

    Attributes
    ----------
    scale
        One unit of the model's y in the user's units.
    spread
        The SD of y in the model's units, which is 1 once it is standardised.
    rounding
        The SD of the error from recording y on a grid, in the model's units. It is 0 if y has no ties.
    """

    scale: Any = 1.0
    spread: Any = 1.0
    rounding: Any = 0.0


class Likelihood(Protocol):
    """Any object with these two methods is a likelihood, for real y and one output of the network.

    It may also have any member of `BaseLikelihood`, such as `task = "counts"`.
    """

    def observe(self, link: Any, y: Any, units: Units) -> Any:
        """Add the observed variable "y" and any scalar parameters to the current PyMC model.

        `link` is the network's output, of shape (rows,), or (rows, outputs) if there are several.
        """

    def distribution(self, link: np.ndarray, parameters: Parameters, units: Units) -> Any:
        """The same law for prediction, as a frozen SciPy distribution or an object with its methods.

        `link` has shape (draws, rows[, outputs]), and each of `parameters` has shape (draws, 1).
        """


class BaseLikelihood(Spec):
    """The optional members of a likelihood, with their defaults.

    Attributes
    ----------
    task
        What y is. Only "real" is standardised, and classes arrive as the codes 0, 1, and so on.
    """

    task: ClassVar[Response] = "real"

    def outputs(self, classes: int) -> int:
        """How many outputs the network needs."""
        return 1

    def loss(self, link: Any, y: Any) -> Any:
        """Each row's training loss in `keras.ops`, for `link` (rows, outputs) and real y standardised."""
        return 0.5 * (link[:, 0] - y) ** 2

    def baseline(self, y: np.ndarray, outputs: int) -> np.ndarray:
        """The outputs of a network that ignores its inputs."""
        return np.zeros(outputs)

    def estimate(self, residuals: np.ndarray, units: Units) -> dict[str, float]:
        """The free parameters that suit these residuals, as a start or for a plain network."""
        return {}


def member(likelihood: Likelihood, name: str) -> Any:
    """An optional member of any likelihood, or its default."""
    return getattr(likelihood, name, getattr(BaseLikelihood(), name))


def learned_noise(units: Units) -> Any:
    """Add `sigma ~ HalfNormal(spread)` and `noise`, the same in the user's units; return the SD to use."""
    import pymc as pm

    deviation = pm.HalfNormal("sigma", units.spread) + NOISE_FLOOR * units.spread
    pm.Deterministic("noise", deviation * units.scale)
    return deviation
