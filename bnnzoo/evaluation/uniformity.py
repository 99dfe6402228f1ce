"""A simultaneous band for the ECDF of uniform values, and the test that goes with it.

The band is that of Säilynoja, Bürkner and Vehtari: binomial intervals at evenly spaced points, all at the
one pointwise level that makes them hold together. The chance of that is computed exactly, not simulated,
so small familywise levels are as accurate as large ones.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from bnnzoo.evaluation.arrays import Floats, as_unit
from bnnzoo.runtime import checks

_MOST_BINS = 100


@dataclass(frozen=True, eq=False)
class EcdfBand:
    """An ECDF at the points `x`, and edges that a uniform sample's stays within with chance `prob`."""

    x: Floats
    ecdf: Floats
    lower: Floats
    upper: Floats
    prob: float

    @property
    def inside(self) -> bool:
        """Whether the ECDF stays within the band everywhere."""
        return bool(((self.lower <= self.ecdf) & (self.ecdf <= self.upper)).all())


def ecdf_band(pit: ArrayLike, prob: float = 0.95) -> EcdfBand:
    """The ECDF of PIT values, shape (n,), with its simultaneous band at level `prob`."""
    x, counts = _counts(pit)
    n = int(counts[-1])
    lower, upper = _edges(n, _pointwise_tail(n, checks.probability("prob", prob)))
    x, ecdf, low, high = (np.append(0.0, part) for part in (x, counts / n, lower / n, upper / n))
    return EcdfBand(x, ecdf, low, high, prob)


def uniformity_pvalue(pit: ArrayLike) -> float:
    """The chance that a uniform sample's ECDF strays as far as this one, in binomial tail probability."""
    from scipy.stats import binom

    x, counts = _counts(pit)
    n = int(counts[-1])
    tail = min(binom.cdf(counts, n, x).min(), binom.sf(counts - 1, n, x).min())
    if tail >= 0.5:
        return 1.0
    if tail < 1e-12:  # Past the precision of one minus a probability: use the union bound.
        return float(2 * len(x) * tail)
    return float(np.clip(1 - _chance_inside(n, min(tail * (1 + 1e-9), 0.5)), 0, 1))


def _grid(n: int) -> Floats:
    bins = min(max(n, 2), _MOST_BINS)
    return np.arange(1, bins + 1) / bins


def _counts(pit: ArrayLike) -> tuple[Floats, np.ndarray]:
    values = np.sort(as_unit("pit", pit))
    x = _grid(len(values))
    return x, np.searchsorted(values, x, side="right")


def _edges(n: int, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest counts at each point whose binomial tails are at least `tail`."""
    from scipy.stats import binom

    x = _grid(n)[:-1]
    lower = binom.ppf(tail, n, x).astype(int)
    return np.append(lower, n), np.append(n - lower[::-1], n)


def _chance_inside(n: int, tail: float) -> float:
    """Counts in the bins are independent Poisson ones given their total, so convolve and condition."""
    from scipy.stats import poisson

    lower, upper = _edges(n, tail)
    step = poisson.pmf(np.arange((upper - np.append(0, lower[:-1])).max() + 1), n / len(lower))
    chances, first = np.ones(1), 0
    for low, high in zip(lower, upper, strict=True):
        chances, first = np.convolve(chances, step)[low - first : high - first + 1], low
    return float(chances[0] / poisson.pmf(n, n))


@lru_cache(maxsize=64)
def _pointwise_tail(n: int, prob: float) -> float:
    """The largest pointwise tail whose band holds with chance `prob` or more, by bisection."""
    holds, fails = (1 - prob) / (2 * _MOST_BINS), 0.5
    for _ in range(14):
        middle = float(np.sqrt(holds * fails))
        holds, fails = (middle, fails) if _chance_inside(n, middle) >= prob else (holds, middle)
    return holds
