"""How large a network to fit, and for how long. Each size changes by small steps with the rows."""

from dataclasses import dataclass

import numpy as np

from bnnzoo.inference.mclmc import MCLMC
from bnnzoo.models.networks.mlp import MLP
from bnnzoo.runtime.padding import padded_size

CHAINS = 8
CANDIDATES = ((0, 1.0), (0, 0.1), (0, 0.01), (3, 0.1), (6, 0.1), (6, 0.01))
DEPTH = 2
WIDTH = 32
RATE = 0.01
STEPS = 3000
WORK = 6.0
ENERGY = 0.05
_MOST_FEATURES = 400
_FEWEST_FOR_WAVES = 100
_MOST_STEPS, _FEWEST_STEPS = 8_000, 30
_MOST_DRAWS = 60
_CHECK_SHARE = 0.4


@dataclass(frozen=True)
class Sizes:
    """What follows from the number of rows and inputs, and from `Recommended`'s `effort`."""

    rows: int
    inputs: int
    effort: float

    def networks(self) -> list[MLP]:
        """The candidates, from the simplest on."""
        width = WIDTH * int(np.clip(round(self._growth**0.375), 1, 4))
        batch = 64 * int(np.clip(round(self._growth**0.375), 1, 4))
        most = (_MOST_FEATURES / self.inputs - 1) / 2 if self.rows >= _FEWEST_FOR_WAVES else 0
        rate = RATE * (WIDTH / width) ** 0.5
        return [
            MLP((width,) * DEPTH, "silu", batch_size=batch, learning_rate=rate, periodic=[2.0**(k+1) for k in range(each)], gates=gates)
            for each, gates in CANDIDATES
            if each <= max(most, 0)
        ]

    def training_steps(self) -> int:
        """For each network."""
        return max(round(self.effort * STEPS * max(self._growth, 1) ** 0.3), 100)

    def checking(self, weights: int) -> MCLMC:
        """The chains that run without their held-back rows, for a network of that many weights."""
        return self._chains(weights, _CHECK_SHARE, 0.5)

    def backend(self, weights: int) -> MCLMC:
        """The chains that go on from there, on all rows."""
        return self._chains(weights, 1 - _CHECK_SHARE, 0.25)

    def _chains(self, weights: int, share: float, tuning: float) -> MCLMC:
        # Roughly a gradient's time, from the sizes alone, so that a seed fixes the draws.
        seconds = 2e-5 + 1e-8 * weights + padded_size(self.rows) * (2e-7 + 7e-11 * weights)
        affordable = WORK * max(self._growth, 1) ** 0.4 / (2 * CHAINS * seconds)
        steps = max(self.effort * share * min(affordable, _MOST_STEPS), _FEWEST_STEPS)
        tune, kept = round(tuning * steps), round((1 - tuning) * steps)
        draws = int(np.clip(kept // 10, 4, _MOST_DRAWS))
        lengths = {"tune": tune, "draws": draws, "thin": max(round(kept / draws), 1)}
        return MCLMC(chains=CHAINS, energy_variance=ENERGY / weights, ensemble=True, **lengths)

    @property
    def _growth(self) -> float:
        return padded_size(self.rows) / 1_000
