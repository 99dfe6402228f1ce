"""How large a network to fit, and for how long. Each size changes by small steps with the rows."""

from dataclasses import dataclass, replace

import numpy as np

from bnnzoo.inference.mclmc import MCLMC
from bnnzoo.models.networks.mlp import MLP
from bnnzoo.runtime.padding import padded_size

CHAINS = 8
_FREQUENCIES = (2, 4, 8, 16, 32, 64)
_CANDIDATES = ((0, 1.0), (0, 0.1), (3, 0.1), (6, 0.5), (6, 0.05))  # how many frequencies, and the gates
_MOST_FEATURES = 400
_FEWEST_FOR_WAVES = 100
_RATE = 0.03
_TRAINING_STEPS = 3_000  # up to 1,000 rows
_WORK = 4.5  # for the chains up to 1,000 rows, in the units of `_gradient_work`
_ENERGY = 0.15  # the energy variance of a step, over all weights. Far more would heat the posterior.
_MOST_STEPS, _FEWEST_STEPS = 8_000, 30
_MOST_DRAWS, _FEWEST_DRAWS = 60, 10
_CHECK_SHARE = 0.4


@dataclass(frozen=True)
class Sizes:
    """What follows from the number of rows and inputs, and from `Recommended`'s `effort`."""

    rows: int
    inputs: int
    effort: float

    def networks(self) -> list[MLP]:
        """The candidates, from the simplest on. They differ in their periodic features and their gates."""
        factor = min(self._growth**0.375, 4)
        hidden, batch = (8 * round(3 * factor),) * 3, 16 * round(4 * factor)
        plain = MLP(hidden, "silu", batch_size=batch, learning_rate=round(_RATE / factor**0.5, 3))
        most = max((_MOST_FEATURES // self.inputs - 1) // 2, 0) if self.rows >= _FEWEST_FOR_WAVES else 0
        return [
            replace(plain, periodic=_FREQUENCIES[: min(waves, most)], gates=gates)
            for waves, gates in _CANDIDATES
            if most or not waves
        ]

    def training_steps(self) -> int:
        """For each network."""
        return max(round(self.effort * _TRAINING_STEPS * self._growth**0.3), 100)

    def checking(self, weights: int) -> MCLMC:
        """The chains that run without their held-back rows, for a network of that many weights."""
        return self._chains(weights, _CHECK_SHARE, tuning=0.5)

    def backend(self, weights: int) -> MCLMC:
        """The chains that go on from there, on all rows."""
        return self._chains(weights, 1 - _CHECK_SHARE, tuning=0.25)

    def _chains(self, weights: int, share: float, tuning: float) -> MCLMC:
        affordable = _WORK * self._growth**0.4 / (2 * CHAINS * self._gradient_work(weights))
        steps = share * max(self.effort * min(affordable, _MOST_STEPS), _FEWEST_STEPS)
        tune, kept = round(tuning * steps), round((1 - tuning) * steps)
        draws = min(int(np.clip(kept // 8, _FEWEST_DRAWS, _MOST_DRAWS)), kept)
        thin, energy = max(round(kept / draws), 1), _ENERGY / weights
        return MCLMC(chains=CHAINS, tune=tune, draws=draws, thin=thin, energy_variance=energy, ensemble=True)

    def _gradient_work(self, weights: int) -> float:
        """Roughly a gradient's seconds, from the sizes alone, so that a seed fixes the draws."""
        return 2e-5 + 1e-8 * weights + padded_size(self.rows) * (2e-7 + 7e-11 * weights)

    @property
    def _growth(self) -> float:
        return max(padded_size(self.rows) / padded_size(1_000), 1)
