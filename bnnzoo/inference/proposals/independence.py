"""Proposals that ignore the current point, so that all of them can be evaluated together."""

import numpy as np
from scipy.special import gammaln
from tqdm import tqdm

from bnnzoo.inference.core.density import Density
from bnnzoo.inference.core.gaussian import Gaussian
from bnnzoo.inference.proposals.pilot import Run
from bnnzoo.runtime.progress import bar as progress_bar
from bnnzoo.runtime.seeds import derive

_HEAVY_DEGREES = 4.0
_PIECE = 250
_FEW_ROWS = 600


class Independence:
    """Proposes from a Gaussian mixed with a little Student-t, whose tails keep a chain from sticking."""

    label = "independence proposal"

    def __init__(self, density: Density, gaussian: Gaussian, positions: np.ndarray, seed: int) -> None:
        self._density = density
        self._gaussian = gaussian
        self._positions = positions.copy()
        self._rng = np.random.default_rng(derive(seed, "independence"))
        self._share, self._width = 0.03, 1.0  # of the Student-t part
        self.thin = 1

    def tune(self, length: int, refits: int = 2) -> bool:
        """Refit the Gaussian while that is worth it, set `thin`, and say whether the proposal is good."""
        silent, size = progress_bar(0, "", False), self._density.size
        pilot = self.run(length, silent)
        for _ in range(refits):
            if pilot.acceptance() > 0.85 or self._gaussian.root.ndim == 1:
                break
            z = self._rng.standard_normal((max(100, 3 * size), size))
            points = self._gaussian.place(np.concatenate([z, -z]))
            _, gradients = self._density.gradient(points)
            if not np.isfinite(gradients).all():
                break
            previous, self._gaussian = self._gaussian, self._gaussian.regressed(points, gradients)
            trial = self.run(length, silent)
            if trial.acceptance() < pilot.acceptance():
                self._gaussian = previous
                break
            pilot = trial
        self.thin = pilot.thinning()
        if self._density.rows > _FEW_ROWS:
            # A lower rate would do on average, but means rare long sticks that a short pilot cannot see.
            return pilot.flows() and pilot.acceptance() > 0.75
        if pilot.acceptance() < 0.95:  # on few rows the tails are skewed, and more proposals cost little
            self._share, self._width, self.thin = 0.25, 1.5, 6 * self.thin
        return pilot.flows() and pilot.acceptance() > 0.88

    def run(self, draws: int, bar: tqdm) -> Run:
        """Continue every chain for this many kept draws."""
        pieces = []
        for done in range(0, draws, _PIECE):
            pieces.append(self._piece(min(_PIECE, draws - done)))
            bar.update(pieces[-1][1].size)
        return Run(*(np.concatenate(parts, axis=1) for parts in zip(*pieces, strict=True)))

    def _piece(self, draws: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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
        return points[kept], lp[kept], accepted


def _log_proposal(squares: np.ndarray, size: int, share: float, width: float) -> np.ndarray:
    """The proposal's log density in whitened coordinates, from their squared length."""
    nu = _HEAVY_DEGREES
    normal = -0.5 * squares - 0.5 * size * np.log(2 * np.pi)
    constant = gammaln((nu + size) / 2) - gammaln(nu / 2) - 0.5 * size * np.log(nu * np.pi * width**2)
    student = constant - (nu + size) / 2 * np.log1p(squares / (nu * width**2))
    return np.logaddexp(np.log1p(-share) + normal, np.log(share) + student)
