"""The one-step correction, which gives an average effect an interval that covers whatever a fit shrank.

A prior that suits prediction shrinks effects, and the posterior's width does not show it. The part of an
effect that the fit missed is still in its residuals. So they are regressed on a working model, and what that
regression adds to the average is added to the fit's (Yiu, Fong, Holmes and Rousseau, "Semiparametric
posterior corrections"). The addition is a weighted sum of the residuals, so it has a sandwich variance.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, special

from bnnzoo.evaluation.arrays import Floats

_OWN_DEGREE, _OTHER_DEGREE = 4, 3  # A higher degree widens every interval, to remove a finer bias.
# The prior variance of all main effects together, and of all products, over that of the noise on the link's
# scale. It matters only where the rows are too few for the columns, and keeps the weights finite there.
_MAIN_VARIANCE, _PRODUCT_VARIANCE = 2.0, 0.25
_LINK_NOISE = 3.3  # For a log or logit link: the variance of the logistic distribution.
_MOST_COLUMNS, _MOST_CELLS = 400, 30_000_000  # They keep a regression under a second, and under 250 MB.
_DRAWS = 20_000  # The Monte Carlo error of an interval's end is then 2% of a standard error.


class Estimate(NamedTuple):
    """Some quantities, each with shape (quantities, classes).

    `step` is how far one more event would move each, and `df` is the degrees of freedom of its variance.
    """

    centre: Floats
    variance: Floats
    df: Floats
    step: Floats


class Basis:
    """The working model: polynomials in each input's ranks, and products of pairs of inputs.

    Parameters
    ----------
    X, weights
        The encoded training rows, and how often each counts.
    own
        The positions of the columns of the input whose effect is wanted. These are never shrunk.
    """

    def __init__(self, X: Floats, weights: Floats, own: np.ndarray) -> None:
        self._own, self._others = own, np.setdiff1d(np.arange(X.shape[1]), own)
        self._ranks = [_mid_ranks(column, weights) for column in X.T]
        curved = sum(min(len(self._ranks[j][0]) - 1, _OTHER_DEGREE) for j in self._others)
        # Curves, then products with the input, then all other products, for as long as there is room.
        added = [curved, len(own) * len(self._others), len(self._others) * (len(self._others) - 1) // 2]
        room = np.cumsum(added) <= min(_MOST_COLUMNS, _MOST_CELLS // len(X))
        self._curves, self._own_products, self._pairs = room.tolist()

    def own(self, values: Floats) -> tuple[Floats, Floats]:
        """The columns for values of the input, after a column of ones, and those that enter products."""
        parts = [
            self._polynomials(j, column, _OWN_DEGREE) for j, column in zip(self._own, values.T, strict=True)
        ]
        linear = np.hstack([part[:, :1] for part in parts])
        return np.hstack([np.ones((len(values), 1)), *parts]), linear[:, : None if self._own_products else 0]

    def others(self, X: Floats) -> tuple[Floats, Floats, Floats]:
        """For some rows: the other inputs' main effects, their products, and their linear terms alone."""
        degree, none = _OTHER_DEGREE if self._curves else 1, np.empty((len(X), 0))
        parts = [self._polynomials(j, X[:, j], degree) for j in self._others]
        linear = np.hstack([none, *(part[:, :1] for part in parts)])
        first, second = np.triu_indices(linear.shape[1] * self._pairs, 1)
        return np.hstack([none, *parts]), linear[:, first] * linear[:, second], linear

    def blocks(self, X: Floats) -> list[Floats]:
        """The input's own columns, the other main effects, and all products."""
        (own, factor), (main, pairs, linear) = self.own(X[:, self._own]), self.others(X)
        return [own, main, np.hstack([pairs, _products(factor, linear)])]

    def averaged(self, X: Floats, values: Floats, shares: Floats) -> Floats:
        """The sums of `blocks` over rows, by `shares` (values, rows), with the input at each value."""
        (own, factor), (main, pairs, linear) = self.own(values), self.others(X)
        totals = shares.sum(1, keepdims=True)
        return np.hstack([own * totals, shares @ main, shares @ pairs, _products(factor, shares @ linear)])

    def _polynomials(self, j: int, column: Floats, degree: int) -> Floats:
        """Legendre's, which have variance 1 and no correlation where a column has no ties."""
        values, ranks = self._ranks[j]
        degree = min(degree, len(values) - 1)
        table = np.polynomial.legendre.legvander(2 * np.interp(column, values, ranks) - 1, degree)
        return np.asarray(table * np.sqrt(2 * np.arange(degree + 1) + 1), float)[:, 1:]


def _mid_ranks(column: Floats, weights: Floats) -> tuple[Floats, Floats]:
    values, codes = np.unique(column[weights > 0], return_inverse=True)
    counts = np.bincount(codes, weights[weights > 0])
    return values, (np.cumsum(counts) - counts / 2) / counts.sum()


def _products(first: Floats, second: Floats) -> Floats:
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)


@dataclass(frozen=True, eq=False)
class Residuals:
    """What some draws of a fit leave unexplained at its training rows.

    Attributes
    ----------
    values
        y less its mean, with shape (rows, draws, classes).
    slopes
        How fast each row's residual falls as its link rises: 1, a count's mean, or p (1 − p).
    weights, groups
        How often each row counts, and the code of its group, if there are groups.
    additive
        The link is the mean itself, and not its logarithm or logit.
    discrete
        y counts events, so one more would add at least 1 to it.
    variances
        Those of y by the fit, where its tail may be too long for some rows to show. They are a floor.
    """

    values: Floats
    slopes: Floats
    weights: Floats
    groups: np.ndarray | None
    additive: bool
    discrete: bool
    variances: Floats | float = 0.0


class Correction:
    """The regression of residuals on a working model, whose columns are `Basis.blocks` at the same rows."""

    def __init__(self, residuals: Residuals, blocks: list[Floats]) -> None:
        self._of, weights, slopes = residuals, residuals.weights, residuals.slopes
        values, information = residuals.values, weights * slopes
        self._dispersion = weights @ np.square(values).mean(1) / information.sum()
        self._event = max(self._dispersion.mean(), float(residuals.discrete))  # the size of one, in y's units
        noise = 1.0 if residuals.additive else self._event / _LINK_NOISE
        penalties = [
            np.full(block.shape[1], noise * (weights @ np.square(block)).sum() / weights.sum() / variance)
            for block, variance in zip(blocks, (np.inf, _MAIN_VARIANCE, _PRODUCT_VARIANCE), strict=True)
        ]
        self._columns = columns = np.hstack(blocks)
        gram = columns.T @ (information[:, None] * columns)
        # A category's indicators sum to the column of ones, so the matrix may be singular.
        self._inverse = inverse = linalg.pinvh(gram + np.diag(np.concatenate(penalties)), rtol=1e-11)
        flat = values.reshape(len(values), -1)
        fitted = columns @ (inverse @ (columns.T @ (weights[:, None] * flat)))
        self._left = (flat - slopes[:, None] * fitted).reshape(values.shape)
        # The regression takes some of the noise out of what it leaves: 2H − H², for its hat matrix H.
        scales, axes = np.linalg.eigh(2 * inverse - inverse @ gram @ inverse)
        self._taken = slopes[:, None] * (columns @ (axes * np.sqrt(scales.clip(0))))
        self._sum: Callable[[Floats], Floats] = np.asarray
        if residuals.groups is None:  # each copy of a row is then a unit, and only these lengths matter
            self._copies, self._taken = weights, np.linalg.norm(self._taken, axis=1, keepdims=True)
        else:
            codes = np.unique(residuals.groups, return_inverse=True)[1]
            self._sum = sparse.csr_array((weights, (codes, np.arange(len(codes))))).dot
            self._copies = np.ones(codes.max() + 1)

    def estimate(self, plain: Floats, gradients: Floats) -> Estimate:
        """Corrected quantities, from the fit's own draws of them, with shape (draws, quantities, classes).

        `gradients` (quantities, columns) says how each moves with the working model's coefficients.
        """
        each = zip(plain.swapaxes(0, 1), gradients @ self._inverse @ self._columns.T, strict=True)
        return Estimate(*np.stack([self._one(*pair) for pair in each], axis=1))

    def _one(self, plain: Floats, alpha: Floats) -> Floats:
        """The fields of one quantity's `Estimate`, where `alpha` is the weight of each row's residual."""
        of, copies, tiny = self._of, self._copies, np.finfo(float).tiny
        corrected = plain + np.tensordot(of.weights * alpha, of.values, 1)
        sums = self._sum((alpha[:, None, None] * self._left).reshape(len(alpha), -1))
        squares = np.square(sums).reshape(len(sums), *plain.shape).mean(1)
        sandwich, expected = copies @ squares, self._sum(alpha**2 * of.slopes)
        total = copies @ expected + tiny
        taken = min(copies @ np.square(self._sum(alpha[:, None] * self._taken)).sum(1) / total, 1.0)
        # What was taken is put back at the level that the rest shows. The pooled dispersion counts as one
        # more unit, so it decides only where nothing is left, as for a level that is seen once.
        units = 1 / (copies @ (expected / total) ** 2 + tiny)
        level = (units * sandwich + self._dispersion * total) / (units * (1 - taken) + 1)
        # What the draws still differ by is the part of the fit's uncertainty that the working model lacks.
        variance = np.maximum(
            sandwich + taken * level, of.weights @ (alpha**2 * of.variances)
        ) + corrected.var(0)
        # Satterthwaite's degrees of freedom. A count's gamma or beta law already allows for few events.
        parts = sandwich * expected[:, None] / total if of.discrete else squares / np.sqrt(2)
        df = 1 / (copies @ np.square(parts / (variance + tiny)) + 1e-6)
        step = total / (of.weights @ np.abs(alpha * of.slopes) + tiny)
        return np.stack([corrected.mean(0), variance, df, np.full(len(df), step * self._event)])


def simulated(levels: Estimate, changes: Estimate | None, support: tuple[float, float]) -> Floats:
    """Draws of averages that stay within the `support` of the mean, with shape (draws, values, classes).

    Each is Student's t, which a bounded support bends into a gamma or a beta law with half an event added.
    With no events that gives Jeffreys' interval. `changes` is each average less the first. With it, each
    is drawn jointly with the first, so that their difference and ratio are right too.
    """
    (lowest, highest), classes = support, max(levels.centre.shape[1], 2)
    bounded = np.isfinite(lowest)
    step = levels.step * bounded
    variance = levels.variance + step**2 / 2
    first, other, share = _standard_draws()
    if changes is None:
        scores = first * np.sqrt(levels.df / special.chdtri(levels.df, share))
    else:
        apart = changes.variance + (changes.step * bounded) ** 2
        product = 2 * np.sqrt(variance[:1] * variance) + np.finfo(float).tiny
        correlation = np.clip((variance[:1] + variance - apart) / product, -1, 1)
        scores = correlation * first + np.sqrt(1 - correlation**2) * other
        scores *= np.sqrt(changes.df[1:].min(0) / special.chdtri(changes.df[1:].min(0), share))
    if not bounded:
        return levels.centre + np.sqrt(variance) * scores
    centre = levels.centre.clip(lowest, highest) + step / 2
    if np.isfinite(highest):
        centre /= highest + classes * step / 2
        size = np.maximum(centre * (1 - centre) * highest**2 / variance - 1, 1)
        return highest * _bent(scores, partial(special.betaincinv, centre * size, (1 - centre) * size))
    return _bent(scores, lambda chance: special.gammaincinv(centre**2 / variance, chance) * variance / centre)


def _standard_draws() -> tuple[Floats, Floats, Floats]:
    """Two normal samples and a uniform one, each evenly spread and symmetric, so that no seed is needed."""
    rng, half = np.random.default_rng(0), (np.arange(_DRAWS // 2) + 0.5) / (_DRAWS // 2)
    first, other, share = (rng.permutation(half)[:, None, None] for _ in range(3))
    first, other = special.ndtri(first), special.ndtri(other)
    return np.concatenate([first, -first]), np.concatenate([other, -other]), np.concatenate([share, share])


def _bent(scores: Floats, quantile: Callable[[Floats], Floats]) -> Floats:
    """Normal scores as draws of another law. Its quantiles are slow, so they are interpolated."""
    grid = np.linspace(-7, 7, 281)
    table = quantile(special.ndtr(grid)[:, None, None])
    columns = zip(scores.reshape(len(scores), -1).T, table.reshape(len(grid), -1).T, strict=True)
    return np.column_stack([np.interp(score, grid, values) for score, values in columns]).reshape(
        scores.shape
    )
