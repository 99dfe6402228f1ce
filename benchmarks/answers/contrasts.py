"""How often a 95% interval holds a contrast, and its width beside a correctly specified linear model's."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

import bnnzoo as bz

ROWS = 400
_QUICK = bz.Metropolis(draws=500, chains=2)
MODELS = {
    "cross-fit": (bz.CrossFit(), _QUICK, 100),
    "last-layer": (bz.LastLayer(), _QUICK, 100),
    "linear": (bz.LastLayer(None), _QUICK, 100),
    "recommended": (bz.Recommended(), None, 10),
}
"""Each with its backend and its number of replicates."""


@dataclass(frozen=True)
class Truth:
    """y is the sum of `terms(t, x)` plus N(0, 1), for five inputs x with one correlation between any two."""

    terms: Callable[[np.ndarray, np.ndarray], list[np.ndarray]]
    assign: Callable[[np.random.Generator, np.ndarray], np.ndarray]
    correlation: float = 0.0
    between: tuple[float, float] = (0, 1)


def _coin(rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
    return rng.integers(2, size=len(x)).astype(float)


def _by_need(rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
    return (rng.random(len(x)) < special.expit(x[:, 0] + 0.5 * x[:, 1])).astype(float)


def _beside_first(rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
    return 0.7 * x[:, 0] + np.sqrt(1 - 0.7**2) * rng.normal(size=len(x))


def _curves(x: np.ndarray) -> list[np.ndarray]:
    return [2 * np.tanh(x[:, 0]), 0.5 * x[:, 1] ** 2, 0.7 * x[:, 2] * x[:, 3]]


TRUTHS = {
    "randomised, linear": Truth(lambda t, x: [0.5 * t, x[:, 0], -x[:, 1], 0.5 * x[:, 2]], _coin),
    "randomised, curved": Truth(lambda t, x: [0.3 * t, *_curves(x)], _coin, 0.5),
    "randomised, varying": Truth(lambda t, x: [t, t * x[:, 0], np.sin(2 * x[:, 1]), x[:, 0]], _coin),
    "confounded group": Truth(lambda t, x: [0.5 * t, *_curves(x)], _by_need, 0.5),
    "correlated dose": Truth(lambda t, x: [np.tanh(t), *_curves(x)], _beside_first, 0.5, (-0.7, 0.7)),
    "correlated, no effect": Truth(lambda t, x: _curves(x), _beside_first, 0.5, (-0.7, 0.7)),
}


def cases() -> list[dict[str, Any]]:
    """Every fit, replicate by replicate, so that a run that is stopped has the same number for each truth."""
    return [
        {"model": model, "truth": truth, "replicate": replicate}
        for model, (*_, replicates) in MODELS.items()
        for replicate in range(replicates)
        for truth in TRUTHS
    ]


def score(model: str, truth: str, replicate: int) -> dict[str, float]:
    """One interval, the true contrast on the same rows, and the width of least squares on the true terms."""
    law, rng = TRUTHS[truth], np.random.default_rng([list(TRUTHS).index(truth), replicate])
    shared = np.sqrt(law.correlation) * rng.normal(size=(ROWS, 1))
    x = shared + np.sqrt(1 - law.correlation) * rng.normal(size=(ROWS, 5))
    t = law.assign(rng, x)
    A = np.column_stack([np.ones(ROWS), *law.terms(t, x)])
    y = A[:, 1:].sum(1) + rng.normal(size=ROWS)
    low, high = (np.mean(law.terms(np.full(ROWS, value), x), axis=1) for value in law.between)
    change, left = np.append(0, high - low), ROWS - A.shape[1]
    variance = np.linalg.lstsq(A, y)[1].item() / left * change @ np.linalg.solve(A.T @ A, change)
    specification, backend, _ = MODELS[model]
    with warnings.catch_warnings(action="ignore"):
        fit = specification.fit(np.column_stack([t, x]), y, inference=backend, seed=replicate, progress=False)
    found = fit.contrast(0, *law.between).iloc[0].to_dict()
    exact = 2 * stats.t.ppf(0.975, left) * np.sqrt(variance)
    return found | {"true": change.sum(), "linear_width": exact, "flagged": not fit.diagnostics.ok}


def table(fits: pd.DataFrame) -> pd.DataFrame:
    """For each model and truth. The width's ratio is for a randomised group alone."""
    fits = fits.assign(
        covers=fits["true"].between(fits["lower"], fits["upper"]),
        width=fits["upper"] - fits["lower"],
        bias=fits["mean"] - fits["true"],
        replicates=1,
    )
    cells = fits.groupby(["model", "truth"], sort=False)
    found = cells[["replicates", "covers", "flagged"]].sum().join(cells[["true", "bias", "width"]].mean())
    randomised = found.index.get_level_values("truth").str.startswith("randomised")
    return found.assign(over_linear_width=(found["width"] / cells["linear_width"].mean()).where(randomised))
