"""Features of one input each, which stand beside a network's own.

A last layer can only rescale what its network has learned. With these it can also change each input's own
effect, so the doubt about that effect is part of the posterior.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bnnzoo.data.scaling import Scaling
from bnnzoo.models.fitting.rows import Rows

_KNOTS = (-1.0, 0.0, 1.0)  # in SDs
_STEEPNESS = 1.5
_ROWS_FOR_EACH = 12


@dataclass(frozen=True)
class MainEffects:
    """Every encoded input, standardised, and a smooth step at three places in those that are `curved`."""

    curved: tuple[int, ...]
    scaling: Scaling

    @classmethod
    def affordable(cls, rows: Rows) -> Self | None:
        """With steps, without them, or not at all, so that each feature has a dozen rows."""
        X = rows.X
        room = len(X) // _ROWS_FOR_EACH - X.shape[1]
        if room < 0:
            return None
        curved = np.flatnonzero(((X.min(0) < X) & (X.max(0) > X)).any(0)).tolist()
        return cls.on(rows, curved if len(_KNOTS) * len(curved) <= room else [])

    @classmethod
    def on(cls, rows: Rows, curved: list[int]) -> Self:
        """For these rows, with steps in the columns at the positions `curved`."""
        return cls((*curved,), Scaling.of(rows.x_scaling.apply(rows.X)))

    def __call__(self, scaled: np.ndarray) -> np.ndarray:
        z = self.scaling.apply(scaled)
        return np.hstack([z, *(np.tanh(_STEEPNESS * (z[:, list(self.curved)] - knot)) for knot in _KNOTS)])

    def names(self, inputs: list[str]) -> list[str]:
        """A name for each feature."""
        return [*inputs, *(f"step({inputs[j]}, {knot:g})" for knot in _KNOTS for j in self.curved)]
