"""The error that neighbouring rows share, from out-of-fold residuals."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bnnzoo.evaluation.arrays import Floats

_MOST_NEIGHBOURS = 64
_TREE_COLUMNS = 7  # With more columns than this, comparing all pairs is faster than a tree.
_TREE_ROWS = 2_000


class HeldOut(Protocol):
    """One member's record on the rows that its network g never saw. Each field has one value per row."""

    @property
    def rows(self) -> np.ndarray:
        """Positions in X."""

    @property
    def residuals(self) -> np.ndarray:
        """`y - g`."""

    @property
    def disagreement(self) -> np.ndarray:
        """`g` less the mean of all members' networks."""


@dataclass(frozen=True)
class SharedError:
    """What the pairs of each row with its `k` nearest neighbours show.

    Attributes
    ----------
    estimate : float
        `T = mean(r_i r_j)`. Noise is independent between rows, so this is the squared error they share.
    null_se, se : float
        Its standard error if the residuals are pure noise, and in general.
    visible : float
        `rho = sum(d_i d_j) / sum((d_i^2 + d_j^2) / 2)`: the share of an error that such pairs can see.
    """

    k: int
    estimate: float
    null_se: float
    se: float
    visible: float


def standardised(X: Floats) -> Floats:
    """The rows in the units in which neighbours are found."""
    deviation = X.std(axis=0)
    return (X - X.mean(axis=0)) / np.where(deviation > 0, deviation, 1)


def nearest(points: Floats, k: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's `k` nearest other rows, nearest first, shape (n, k). Ties fall at random."""
    from sklearn.neighbors import NearestNeighbors

    size = len(points)
    order = rng.permutation(size)
    # A faint extra coordinate lines tied rows up at random, so that they do not all pick the same few.
    # Only a tree computes distances finely enough to see it.
    spread = np.column_stack([points[order], np.linspace(0, 1e-6, size)])
    tree = (
        points.shape[1] <= _TREE_COLUMNS or size <= _TREE_ROWS or len(np.unique(points, axis=0)) < 0.9 * size
    )
    search = NearestNeighbors(n_neighbors=k, algorithm="kd_tree" if tree else "brute").fit(spread)
    found = np.empty((size, k), dtype=np.int32)
    found[order] = order[search.kneighbors(return_distance=False)]  # With no query, no row finds itself.
    return found


def shared_errors(X: Floats, members: Sequence[HeldOut]) -> Iterator[SharedError]:
    """`SharedError` for k = 1, 2, 4, ..., 64, with the members' pairs pooled. X is (n, columns)."""
    from scipy.sparse import csr_array

    points = standardised(X)
    most = min(_MOST_NEIGHBOURS, *(len(member.rows) - 1 for member in members))
    rng = np.random.default_rng(0)
    neighbours = [nearest(points[member.rows], most, rng) for member in members]

    # One entry per unordered pair: the sum of its products, plus i times how often it occurs.
    pairs = csr_array((len(X), len(X)), dtype=complex)
    seen = whole = 0.0
    for k in (2**power for power in range(most.bit_length())):
        for member, found in zip(members, neighbours, strict=True):
            new, rows = found[:, k // 2 : k], np.asarray(member.rows, dtype=np.int32)
            r, d = np.asarray(member.residuals, float), np.asarray(member.disagreement, float)
            seen += float((d[:, None] * d[new]).sum())
            whole += float((d[:, None] ** 2 + d[new] ** 2).sum()) / 2
            ends = np.minimum(rows[:, None], rows[new]).ravel(), np.maximum(rows[:, None], rows[new]).ravel()
            pairs += csr_array(((r[:, None] * r[new]).ravel() + 1j, ends), shape=pairs.shape)
        total = pairs.data.sum()
        estimate = total.real / total.imag
        q = (pairs.data.real - estimate * pairs.data.imag) / total.imag
        terms = csr_array((q, pairs.indices, pairs.indptr), shape=pairs.shape)
        null = float(np.square(q).sum())
        general = max(null, float(np.square(terms.sum(axis=0) + terms.sum(axis=1)).sum()) - null)
        yield SharedError(
            k, float(estimate), math.sqrt(null), math.sqrt(general), seen / whole if whole else 1.0
        )
