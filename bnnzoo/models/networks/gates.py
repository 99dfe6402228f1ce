"""How far each input's gate is open when training starts."""

import numpy as np
from numpy.polynomial import legendre
from scipy import stats

FEW = 10  # inputs, up to which all gates start open
_MOST_ROWS = 2_000
_X_DEGREE, _Y_DEGREE = 3, 2


def openings(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """1 for an input that is plainly related to y, and for the others the less the more there are.

    With all of many gates open, a network learns the noise by heart before the penalty can close them.
    The relation is a smooth test of independence on ranks (Kallenberg and Ledwina 1999).
    """
    X, y = X[:_MOST_ROWS], y[:_MOST_ROWS]
    rows, inputs = X.shape
    if inputs <= FEW:
        return np.ones(inputs)
    correlations = np.einsum("rik,rl->ikl", _shapes(X, _X_DEGREE), _shapes(y, _Y_DEGREE)) / rows
    chance = stats.chi2.sf(rows * np.sum(correlations**2, axis=(1, 2)), _X_DEGREE * _Y_DEGREE)
    return np.where(chance < 1 / inputs, 1.0, FEW / inputs)


def _shapes(values: np.ndarray, degree: int) -> np.ndarray:
    """Legendre polynomials of the ranks, along a new last axis, each with mean 0 and SD 1 over the rows."""
    shapes = legendre.legvander(2 * stats.rankdata(values, axis=0) / (len(values) + 1) - 1, degree)[..., 1:]
    return (shapes - shapes.mean(0)) / np.maximum(shapes.std(0), 1e-9)
