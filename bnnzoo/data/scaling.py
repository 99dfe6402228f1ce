"""Standardising."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Scaling:
    """The map `(values − centre) / scale`, column by column."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, enabled: bool = True) -> Self:
        """Mean and SD over the rows, or no change if not `enabled`. A constant column is only centred."""
        if not enabled:
            shape = values.shape[1:] if values.ndim == 2 else ()
            return cls(np.zeros(shape), np.ones(shape))
        constant = np.all(values == values[0], axis=0)
        centre = np.where(constant, values[0], values.mean(0, dtype=float))
        # Dividing by the range first keeps the squares of very large or small values representable.
        extent = np.where(constant, 1.0, np.ptp(values, axis=0))
        return cls(centre, np.where(constant, 1.0, extent * ((values - centre) / extent).std(0)))

    def apply(self, values: np.ndarray) -> np.ndarray:
        """To the model's units. Values that need no change keep their type."""
        if not self.centre.any() and np.all(self.scale == 1):
            return values
        return (values - self.centre) / self.scale

    def undo(self, values: Any) -> Any:
        """Back to the user's units."""
        return self.centre + self.scale * values
