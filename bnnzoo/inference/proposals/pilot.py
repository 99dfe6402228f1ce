"""What a proposal offers, and how a pilot run of it is judged."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from tqdm import tqdm


@dataclass(frozen=True, eq=False)
class Run:
    """Draws (chains, draws, size), with the log density and the share of proposals accepted for each."""

    points: np.ndarray
    lp: np.ndarray
    accepted: np.ndarray

    def acceptance(self) -> float:
        """The acceptance rate over all chains."""
        return float(self.accepted.mean())

    def longest_rejection(self) -> int:
        """The most draws in a row for which some chain accepted nothing."""
        moves = (np.flatnonzero(np.r_[True, chain > 0, True]) for chain in self.accepted)
        return max(int(np.diff(places).max()) - 1 for places in moves)

    def flows(self) -> bool:
        """Whether a global proposal is good enough to keep: it accepts often, and no chain sticks."""
        return self.acceptance() >= 0.6 and self.longest_rejection() <= 12

    def autocorrelation(self) -> float:
        """The worst lag-one autocorrelation of the log density, a coordinate, or a distance from its mean.

        Means are pooled over the chains, so chains that sit apart count as correlated.
        """
        offsets = self.points - self.points.mean((0, 1))
        series = np.concatenate([offsets, np.abs(offsets), self.lp[..., None]], axis=-1)
        jumps, variance = np.mean(np.diff(series, axis=1) ** 2, axis=(0, 1)), series.var((0, 1))
        return float(np.max(1 - np.divide(jumps, 2 * variance, out=np.zeros_like(jumps), where=variance > 0)))

    def thinning(self) -> int:
        """Proposals for each draw that make a global proposal's draws nearly independent."""
        return 1 if self.acceptance() > 0.85 else 2 if self.acceptance() > 0.75 else 4


class Proposal(Protocol):
    """Tuned chains, ready to go on."""

    thin: int

    @property
    def label(self) -> str:
        """The variant's name."""

    def run(self, draws: int, bar: tqdm) -> Run:
        """Continue every chain for this many kept draws."""


def next_thinning(thin: int, run: Run, most: int) -> int:
    """The thinning that should bring the autocorrelation down to about 0.4, or `thin` if it is enough."""
    correlation = min(run.autocorrelation(), 0.99)
    if correlation < 0.55:
        return thin
    return min(most, int(np.ceil(thin * min(np.log(0.4) / np.log(correlation), 4.0))))
