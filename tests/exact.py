"""Exact references, and a comparison of draws with them in Monte Carlo standard errors."""

import itertools

import arviz as az
import numpy as np
from scipy import stats


def assert_moments(draws, mean, sd, *, min_ess=400):
    """Draws (chain, draw, k) match in mean and in width within four errors, and really mixed."""
    draws = np.asarray(draws).reshape(*np.shape(draws)[:2], -1)
    for k, (m, s) in enumerate(zip(np.ravel(mean), np.ravel(sd), strict=True)):
        x = draws[..., k]
        assert az.ess(x) > min_ess, f"coordinate {k}: ESS {az.ess(x)}"
        assert abs(x.mean() - m) < 4 * az.mcse(x, method="mean"), f"mean {k}: {x.mean()} is not {m}"
        assert abs(x.std() - s) < 4 * az.mcse(x, method="sd"), f"width {k}: {x.std()} is not {s}"


def correlated_rows(n=60, p=4, seed=0, noise=0.5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 1)) + 0.3 * rng.normal(size=(n, p)) + 0.5
    return X, X @ np.linspace(1, -0.5, p) + 0.3 + noise * rng.normal(size=n)


def with_ones(X):
    return np.column_stack([X, np.ones(len(X))])


def conjugate(X, y, noise, scale):
    """The mean and covariance of the weights, then the intercept."""
    A = with_ones(X)
    covariance = np.linalg.inv(A.T @ A / noise**2 + np.eye(A.shape[1]) / scale**2)
    return covariance @ A.T @ y / noise**2, covariance


def enumerate_patterns(X, y, noise, slab, spike, inclusion):
    """Spike-and-slab's inclusion probabilities, means and SDs, by summing over every pattern."""
    A = with_ones(X)
    patterns = np.array(list(itertools.product([0, 1], repeat=A.shape[1])))
    logs, means, squares = [], [], []
    for pattern in patterns:
        variances = np.where(pattern, slab, spike) ** 2
        evidence = stats.multivariate_normal(cov=(A * variances) @ A.T + noise**2 * np.eye(len(y))).logpdf(y)
        logs.append(evidence + stats.bernoulli.logpmf(pattern, inclusion).sum())
        covariance = np.linalg.inv(A.T @ A / noise**2 + np.diag(1 / variances))
        means.append(covariance @ A.T @ y / noise**2)
        squares.append(np.diag(covariance) + means[-1] ** 2)
    weights = np.exp(logs - np.max(logs))
    weights /= weights.sum()
    mean = weights @ means
    return weights @ patterns, mean, np.sqrt(weights @ squares - mean**2)


def grid_moments(log_density, axes):
    """Means and SDs by quadrature, for a function of one array for each axis."""
    points = np.meshgrid(*axes, indexing="ij")
    logs = log_density(*points)
    weights = np.exp(logs - logs.max())
    weights /= weights.sum()
    mean = np.array([np.sum(weights * x) for x in points])
    return mean, np.sqrt([np.sum(weights * (x - m) ** 2) for x, m in zip(points, mean, strict=True)])


def coefficients(tree):
    """A last layer's weights and intercept, with shape (chain, draw, p + 1)."""
    draws = tree["posterior"]
    return np.concatenate([draws["weights"].values, draws["intercept"].values[..., None]], axis=-1)
