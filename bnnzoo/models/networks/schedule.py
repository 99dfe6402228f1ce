"""Which rows a network trains on, for how long, and at what rate."""

from dataclasses import dataclass

import numpy as np

from bnnzoo.data.splits import split_rows
from bnnzoo.models.networks.mlp import MLP
from bnnzoo.runtime.seeds import derive

_FEWEST_TO_VALIDATE = 60
_MOST_VALIDATION = 10_000
_FEWEST_STEPS = 3_000
_DECAY = 0.1  # over the number of rows, so that the penalty acts as a weak prior


class Batches:
    """Minibatches from one shuffle of the rows after another."""

    def __init__(self, rows: np.ndarray, size: int, seed: int) -> None:
        self._rows, self._size, self._rng = rows, size, np.random.default_rng(seed)
        self._left = rows[:0]

    def take(self, count: int) -> np.ndarray:
        """The next batches, with shape (count, size)."""
        needed = count * self._size
        if (epochs := -(-(needed - len(self._left)) // len(self._rows))) > 0:
            shuffles = self._rng.permuted(np.tile(self._rows, (epochs, 1)), axis=1)
            self._left = np.concatenate([self._left, shuffles.ravel()])
        taken, self._left = self._left[:needed], self._left[needed:]
        return taken.reshape(count, self._size)


@dataclass(frozen=True, eq=False)
class Schedule:
    """One training run.

    Attributes
    ----------
    training, validation
        Positions of the rows that are trained on, and of those that choose the best weights.
    decay
        The weight of the penalty `½ Σ w²` beside the mean loss.
    """

    training: np.ndarray
    validation: np.ndarray
    steps: int
    batch: int
    learning_rate: float
    cosine: bool
    decay: float
    seed: int

    @property
    def passes(self) -> float:
        """The gradients that the run takes, in passes over all its rows, those for validation included."""
        return self.steps * self.batch / (len(self.training) + len(self.validation))

    def batches(self) -> Batches:
        """The run's minibatches."""
        return Batches(self.training, self.batch, derive(self.seed, "batches"))

    def rates(self) -> np.ndarray:
        """The learning rate of each step."""
        phase = np.arange(self.steps) / self.steps if self.cosine else np.zeros(self.steps)
        return self.learning_rate * 0.5 * (1 + np.cos(np.pi * phase))


def plan(network: MLP, n: int, seed: int, strata: np.ndarray | None, *, resample: bool = False) -> Schedule:
    """The schedule for n rows. With `resample` the training rows are a bootstrap sample.

    Validation rows are set aside before resampling, so that no copy of one is trained on.
    """
    thesis = network.training == "thesis"
    training, validation = np.arange(n), np.arange(0)
    if network.epochs is None and not thesis and n >= _FEWEST_TO_VALIDATE:
        share = min(0.15 if n < 2_000 else 0.1, _MOST_VALIDATION / n)
        validation, training = split_rows(n, share, derive(seed, "validation"), strata)
    rng = np.random.default_rng(derive(seed, "rows"))
    training = rng.choice(training, len(training)) if resample else rng.permutation(training)
    rows = len(training)
    usual = 48 if thesis else 64 if n < 2_000 else 128 if n < 20_000 else 256
    batch = min(network.batch_size or usual, rows)
    epoch = -(-rows // batch)
    if epochs := network.epochs or (100 if thesis else 0):
        steps = epochs * epoch
    else:
        steps = max(_FEWEST_STEPS, min(60 * epoch, 8_000), 5 * epoch)
    rate = network.learning_rate or (0.001 if thesis else 0.005 if n < 2_000 else 0.003)
    return Schedule(
        training, validation, steps, batch, rate, not thesis, 0 if thesis else _DECAY / rows, seed
    )
