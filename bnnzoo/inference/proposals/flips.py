"""Tuning the spike-and-slab proposal of `flip_kernel`."""

import numpy as np
from scipy.special import expit, logit
from tqdm import tqdm

from bnnzoo.inference.chains import whitening
from bnnzoo.inference.core.density import Density
from bnnzoo.inference.core.gaussian import Gaussian
from bnnzoo.inference.core.geometry import Geometry
from bnnzoo.inference.core.loop import Loop
from bnnzoo.inference.proposals import flip_kernel
from bnnzoo.inference.proposals.pilot import Run, next_thinning
from bnnzoo.inference.target import Mixture
from bnnzoo.runtime.progress import bar as progress_bar
from bnnzoo.runtime.seeds import derive

_ROUNDS = 6
_MOST_THINNING = 48


class Flips:
    """Flips indicators under a quadratic stand-in for the likelihood, and accepts on the real density.

    Where the stand-in is poor, as for separable classes, the jumps are made smaller and Langevin steps
    are added between them.
    """

    def __init__(self, density: Density, geometry: Geometry, mixture: Mixture, seed: int) -> None:
        self._density, self._seed, self._pilots = density, seed, 0
        self._mixed = density.mask(mixture.names)
        self._slab, self._spike = mixture.slab**-2, mixture.spike**-2
        self._log_odds = float(logit(mixture.inclusion))
        # The stand-in is kept as the Gaussian that it gives under a Normal prior of the mixture's variance.
        variance = mixture.inclusion * mixture.slab**2 + (1 - mixture.inclusion) * mixture.spike**2
        self._smoothing = self._mixed / variance
        self._gaussian: Gaussian = geometry.gaussians[0]
        self._positions = geometry.positions
        self._size = density.size ** (-1 / 6)
        self._reach = 1.0
        self._local = False
        self.thin = 1

    @property
    def label(self) -> str:
        """The variant's name."""
        return "spike-and-slab flips" + (" with Langevin steps" if self._local else "")

    def tune(self, length: int) -> None:
        """Refit the stand-in, add local steps if it stays poor, and raise `thin` until a pilot run mixes."""
        silent = progress_bar(0, "", False)
        pilot = self._advance(length, silent, tuning=True)
        for _ in range(2):
            if pilot.acceptance() < 0.85 and pilot.acceptance() > 0.1:
                self._refit(pilot)
                pilot = self._advance(length, silent, tuning=True)
        if pilot.flows():
            self.thin = max(pilot.thinning(), next_thinning(1, pilot, _MOST_THINNING))
            return
        self._local, self.thin, self._reach = True, 2, 0.5
        for done in range(1, _ROUNDS + 1):
            pilot = self._advance(length, silent, tuning=True)
            if done > 1:  # the first refit, not the thinning, is what mends the first pilot
                self._reach = float(np.clip(self._reach * (pilot.acceptance() + 0.1) / 0.45, 0.02, 1.0))
                previous, self.thin = self.thin, next_thinning(self.thin, pilot, _MOST_THINNING)
                if self.thin == previous and done > 2:
                    break
            self._refit(pilot)

    def run(self, draws: int, bar: tqdm) -> Run:
        """Continue every chain for this many kept draws."""
        return self._advance(draws, bar, tuning=False)

    def _refit(self, pilot: Run) -> None:
        """Regress the likelihood's gradient on the pilot's draws."""
        w = np.concatenate(pilot.points)
        odds = self._log_odds + 0.5 * (np.log(self._slab / self._spike) + (self._spike - self._slab) * w**2)
        precisions = self._mixed * (self._spike + expit(odds) * (self._slab - self._spike))
        gradients = self._density.gradient(w)[1] + (precisions - self._smoothing) * w
        self._gaussian = self._gaussian.regressed(w, gradients)

    def _quadratic(self) -> tuple[np.ndarray, np.ndarray]:
        """H and b of the stand-in, with H lifted where noise left it indefinite."""
        centre, precision = self._gaussian.centre, self._gaussian.precision()
        H = precision - np.diag(self._smoothing)
        values, vectors = np.linalg.eigh(H)
        lift = (vectors * np.maximum(1e-6 * self._slab - values, 0)) @ vectors.T
        return H + lift, (precision + lift) @ centre

    def _advance(self, draws: int, bar: tqdm, *, tuning: bool) -> Run:
        H, b = self._quadratic()
        weights = int(self._mixed.sum())
        settings = {
            "H": H,
            "b": b,
            "mixed": self._mixed,
            "candidates": np.flatnonzero(self._mixed),
            "slab": self._slab,
            "spike": self._spike,
            "log_odds": self._log_odds,
            "flips": int(np.ceil(weights * (self._reach if self._local else flip_kernel.FLIPS_PER_WEIGHT))),
            "persistence": np.sqrt(1 - self._reach**2),
            "thin": self.thin,
            "tuning": tuning,
            "target_accept": 0.5,
        }
        states = [
            {"w": w, "lp": lp, "accepted": 0.0, "averaging": whitening.averaging(self._size)}
            for w, lp in zip(self._positions, self._density.logp(self._positions), strict=True)
        ]
        self._pilots += 1
        seed = derive(self._seed, "flips", self._pilots)
        loop = Loop(self._density, flip_kernel.step, seed, bar, local=self._local)
        states, records = loop.run(states, [settings] * len(states), draws, ("w", "lp", "accepted"))
        self._size = float(np.median([whitening.tuned_step(state) for state in states]))
        self._positions = records["w"][:, -1]
        return Run(records["w"], records["lp"], records["accepted"])
