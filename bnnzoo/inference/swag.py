"""Stochastic weight averaging, with a Gaussian around the average."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from bnnzoo.inference.approximate.frame import MODE_SHARE, ApproximateBackend, Draws
from bnnzoo.inference.target import Target
from bnnzoo.runtime import checks
from bnnzoo.runtime.clock import compiling
from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.limits import STEPS, check_draws
from bnnzoo.runtime.seeds import derive

if TYPE_CHECKING:
    from tqdm import tqdm

    from bnnzoo.inference.core.density import Density
    from bnnzoo.inference.core.gaussian import Gaussian

_STEPS, _ITERATES = 20_000, 500  # more of either cost time or memory, and leave less noise in the covariance
_LARGEST_BATCH = 128  # the default in the authors' code
_ROUNDS, _MOST_PAIRS = 3, 32  # of the scale's calibration, of which one round is exact for a Gaussian
_NOTE = "SWAG describes where SGD wanders near one mode, which need not be the posterior's shape."


@dataclass(frozen=True, kw_only=True, repr=False)
class SWAG(ApproximateBackend):
    """A Gaussian fitted to the iterates of SGD at a constant rate (Maddox et al. 2019). It is approximate.

    Its covariance is `scale² (D + R) / 2`, where D is the diagonal of the iterates' covariance and R is
    that of the last `rank` iterates. SGD is preconditioned as `SGLD` is, and D is diagonal in those
    coordinates. It needs minibatches, and so refuses a plain PyMC model.

    Parameters
    ----------
    draws
        The number of independent draws: 4,000 by default, or 1,000 for a full network.
    steps
        SGD's steps, 20,000 by default. The first third tune it, and 500 iterates of the others are kept.
    learning_rate
        For the preconditioned gradient of the log density. By default it is tuned to 0.3 of the rate at
        which SGD would be as wide as the posterior in its stiffest direction (Mandt et al. 2017).
    batch_size
        Rows in a minibatch, rounded up to an even number. The default is a twentieth of the rows, up to 128.
    rank
        The number of iterates in R.
    scale
        1 is the paper's. By default it minimises the Fisher divergence from the posterior, so that the
        density's gradients at the draws are as large as the Gaussian's own.
    budget, spend_all
        The most gradients to spend, and whether SGD takes as many steps as they pay for.
    """

    name: ClassVar[str] = "swag"

    draws: int | None = None
    steps: int | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    rank: int = 20
    scale: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(checks.count, "draws", "batch_size", "rank")
        self._check(checks.count, "steps", minimum=100)
        self._check(checks.positive, "learning_rate", "scale")

    def check_size(self, parameters: int) -> None:
        check_draws(max(self.draws or 1_000, _ITERATES), parameters)
        STEPS.check((self.budget if self.spend_all else self.steps) or 0, "SWAG is asked for at least")

    def _target(self, target: Target) -> Target:
        return target

    def _fit(self, density: Density, seed: int, bar: tqdm) -> Draws:
        with compiling():
            from bnnzoo.inference.approximate.sgmcmc import StochasticChains, batch_of
            from bnnzoo.inference.core.geometry import initial_geometry

        batch = batch_of(density, self.batch_size, int(np.clip(density.rows // 20, 1, _LARGEST_BATCH)))
        if not batch:
            raise InputError(
                "SWAG takes its spread from the noise of minibatches, so it needs a likelihood that is "
                "known to be a sum over rows, and a batch_size below their number. Try SGLD()."
            )
        with density.meter.share(MODE_SHARE):
            chain = StochasticChains(density, initial_geometry(density, seed), batch, seed, temperature=0.0)
        pairs = 0 if self.scale else int(np.clip(density.meter.left() / 60, 2, _MOST_PAIRS))
        steps = self._steps(density, self.steps or _STEPS, chain.step_cost(), 100, kept=2 * pairs * _ROUNDS)
        chain.tune(steps // 3, steps, 1.0, bar)
        chain.step_size = self.learning_rate or chain.step_size
        left, iterates = steps - steps // 3, min(_ITERATES, steps // 3)
        chain.thin = left // iterates
        iterates = max(iterates, int(0.9 * left / chain.thin))  # or rounding could waste a third of the steps
        bar.reset(iterates)
        run, frame = chain.run(iterates, bar), chain.geometry.gaussians[0]
        law = _Spread(frame, frame.whiten(run.points[0]), self.rank)
        rng = np.random.default_rng(derive(seed, "swag"))
        scale = self.scale or _calibrated(density, law, pairs, rng)
        points = law.mean + scale * law.offsets(self.draws or 0, rng)
        chosen = {"steps": steps, "learning_rate": chain.step_size, "batch_size": batch, "scale": scale}
        problems = [text.replace("step_size", "learning_rate") for text in chain.remarks(run.stats).problems]
        return Draws(
            "SWAG" if self.scale else "SWAG (scale fitted)",
            points,
            {},
            problems,
            (_NOTE,),
            chosen | {"spend_all": False},
        )


class _Spread:
    """SWAG's Gaussian, from iterates in the whitened coordinates of `frame`."""

    def __init__(self, frame: Gaussian, z: np.ndarray, rank: int) -> None:
        self._frame, self.mean = frame, frame.place(z.mean(0))
        deviations = (z - z.cumsum(0) / np.arange(1, len(z) + 1)[:, None])[-rank:]  # from the running mean
        self._diagonal = z.std(0) / 2**0.5
        self._components = deviations / np.sqrt(2 * max(len(deviations) - 1, 1))

    def offsets(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws, less the mean."""
        z = rng.standard_normal((count, len(self.mean))) * self._diagonal
        z += rng.standard_normal((count, len(self._components))) @ self._components
        return self._frame.place(z) - self._frame.centre

    def squares(self, gradients: np.ndarray) -> np.ndarray:
        """`gᵀ Σ g` for each gradient g."""
        from bnnzoo.inference.core.gaussian import pull_back

        g = pull_back(self._frame.root, gradients)
        return np.sum((g * self._diagonal) ** 2, 1) + np.sum((g @ self._components.T) ** 2, 1)


def _calibrated(density: Density, law: _Spread, pairs: int, rng: np.random.Generator) -> float:
    """The scale s at which `E[gᵀ s²Σ g] = −E[gᵀ (θ − mean)]`. Opposite draws cancel g at the mean."""
    scale = 1.0
    for _ in range(_ROUNDS):
        offsets = scale * law.offsets(pairs, rng)
        plus, minus = np.split(density.gradient(law.mean + np.concatenate([offsets, -offsets]))[1], 2)
        pull = (minus - plus) / 2
        with np.errstate(all="ignore"):
            heat = scale**2 * law.squares(pull).sum() / np.sum(pull * offsets)
        scale /= float(np.sqrt(np.clip(heat, 1e-2, 1e2))) if heat > 0 else 10.0
    return scale
