"""Proposals that ignore the current point, so that all of them can be evaluated together."""

import numpy as np
from scipy.special import gammaln
from tqdm import tqdm

from bnnzoo.inference.chains.sampler import Run, Sampler, Saved
from bnnzoo.inference.core.density import Density
from bnnzoo.inference.core.gaussian import Gaussian
from bnnzoo.inference.proposals.pilot import acceptance, flows, global_thinning
from bnnzoo.runtime.seeds import derive

_HEAVY_DEGREES = 4.0
_PIECE = 250
_MOST_PROPOSALS = 10_000  # of one chain, in memory at once
_FEW_ROWS = 600


class Independence(Sampler):
    """Proposes from a Gaussian mixed with a little Student-t, whose tails keep a chain from sticking."""

    label = "independence proposal"

    def __init__(self, density: Density, gaussian: Gaussian, positions: np.ndarray, seed: int) -> None:
        self._density = density
        self._gaussian = gaussian
        self._positions = positions.copy()
        self._rng = np.random.default_rng(derive(seed, "independence"))
        self._share, self._width = 0.03, 1.0  # of the Student-t part

    def tune(self, length: int, bar: tqdm, refits: int = 2) -> bool:
        """Refit the Gaussian while that is worth it, set `thin`, and say whether the proposal is good."""
        chains, size = self._positions.shape
        pilot = self.run(length, bar)
        for _ in range(refits):
            if acceptance(pilot) > 0.85 or self._gaussian.root.ndim == 1:
                break
            pairs = max(100, 3 * size)
            if self._density.meter.left() < 2 * pairs + chains * (length + 1):
                break
            z = self._rng.standard_normal((pairs, size))
            points = self._gaussian.place(np.concatenate([z, -z]))
            _, gradients = self._density.gradient(points)
            if not np.isfinite(gradients).all():
                break
            previous, self._gaussian = self._gaussian, self._gaussian.regressed(points, gradients)
            trial = self.run(length, bar)
            if acceptance(trial) < acceptance(pilot):
                self._gaussian = previous
                break
            pilot = trial
        self.thin = global_thinning(pilot)
        if self._density.rows > _FEW_ROWS:
            # A lower rate would do on average, but means rare long sticks that a short pilot cannot see.
            return flows(pilot) and acceptance(pilot) > 0.75
        if acceptance(pilot) < 0.95:  # on few rows the tails are skewed, and more proposals cost little
            self._share, self._width, self.thin = 0.25, 1.5, 6 * self.thin
        return flows(pilot) and acceptance(pilot) > 0.88

    def run(self, draws: int, bar: tqdm) -> Run:
        pieces, piece = [], int(np.clip(_MOST_PROPOSALS // self.thin, 1, _PIECE))
        for done in range(0, draws, piece):
            pieces.append(self._piece(min(piece, draws - done)))
            bar.update(pieces[-1].stats["lp"].size)
        return Run.joined(pieces)

    def saved(self) -> Saved:
        gaussian = {"centres": self._gaussian.centre[None], "roots": self._gaussian.root[None]}
        return gaussian | {"positions": self._positions, "tails": np.array([self._share, self._width])}

    def restore(self, saved: Saved) -> None:
        """Take up the tails that `saved` gave."""
        self._share, self._width = saved["tails"].tolist()

    def choices(self) -> dict[str, str]:
        return {"proposal": "independence", "coordinates": "plain"}

    def _piece(self, draws: int) -> Run:
        (chains, size), steps, rng = self._positions.shape, draws * self.thin, self._rng
        shape = (chains, steps + 1, 1)
        heavy = self._width * np.sqrt(_HEAVY_DEGREES / rng.chisquare(_HEAVY_DEGREES, shape))
        z = rng.standard_normal((chains, steps + 1, size)) * np.where(
            rng.random(shape) < self._share, heavy, 1
        )
        points = self._gaussian.place(z)
        points[:, 0], z[:, 0] = self._positions, self._gaussian.whiten(self._positions)
        lp = self._density.logp(points.reshape(-1, size)).reshape(chains, -1)
        ratios = (lp - _log_proposal(np.sum(z**2, axis=-1), size, self._share, self._width)).tolist()
        thresholds = (-rng.exponential(size=lp.shape)).tolist()

        held = np.zeros((chains, steps + 1), int)
        for chain in range(chains):
            current, ratio = 0, ratios[chain]
            for step in range(1, steps + 1):
                if ratio[step] - ratio[current] > thresholds[chain][step]:
                    current = step
                held[chain, step] = current
        accepted = (np.diff(held, axis=1) > 0).reshape(chains, draws, self.thin).mean(-1)
        kept = np.arange(chains)[:, None], held[:, self.thin :: self.thin]
        self._positions = points[kept][:, -1]
        return Run(points[kept], {"lp": lp[kept], "acceptance_rate": accepted})


def _log_proposal(squares: np.ndarray, size: int, share: float, width: float) -> np.ndarray:
    """The proposal's log density in whitened coordinates, from their squared length."""
    nu = _HEAVY_DEGREES
    normal = -0.5 * squares - 0.5 * size * np.log(2 * np.pi)
    constant = gammaln((nu + size) / 2) - gammaln(nu / 2) - 0.5 * size * np.log(nu * np.pi * width**2)
    student = constant - (nu + size) / 2 * np.log1p(squares / (nu * width**2))
    return np.logaddexp(np.log1p(-share) + normal, np.log(share) + student)
