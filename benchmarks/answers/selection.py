"""Selecting inputs at a false discovery rate, beside hidimstat's model-X knockoffs."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

import bnnzoo as bz

ROWS, INPUTS, REPLICATES = 500, 20, 10
MODEL = bz.FullNetwork(bz.MLP((16,), "tanh", gates=0.1), prior=bz.priors.InputSpikeAndSlab())
REAL = {"friedman1": 5, "pure noise": 0}
LEVELS = (0.1, 0.2)  # with five real inputs, knockoffs can select nothing below a fifth
_QUADRATIC = 2


def cases() -> list[dict[str, Any]]:
    """Every fit."""
    return [
        {"method": method, "truth": truth, "replicate": replicate}
        for method in ("bnnzoo", "knockoffs")
        for replicate in range(REPLICATES)
        for truth in REAL
    ]


def score(method: str, truth: str, replicate: int) -> dict[str, Any]:
    """The positions that are selected at each level, as text."""
    rng = np.random.default_rng([REAL[truth], replicate])
    X, y = rng.uniform(size=(ROWS, INPUTS)), rng.normal(size=ROWS)
    if REAL[truth]:
        y += bz.problems.get(truth).truth(X[:, :10])
    with warnings.catch_warnings(action="ignore"):
        chosen, checks = (_ours if method == "bnnzoo" else _knockoffs)(X, y, replicate)
    return {
        f"at {level}": " ".join(["inputs", *map(str, one)]) for level, one in zip(LEVELS, chosen, strict=True)
    } | checks


def _ours(X: np.ndarray, y: np.ndarray, seed: int) -> tuple[list[list[int]], dict[str, Any]]:
    fit = MODEL.fit(X, y, seed=seed, progress=False)
    found = fit.inclusion()
    checks = {"converged": fit.diagnostics.ok, "rhat": fit.diagnostics.rhat, "mcse": found["mcse"].max()}
    checks |= {"disagree": found["disagree"].any()}
    return [[fit.input_names.index(name) for name in fit.select(level)] for level in LEVELS], checks


def _knockoffs(X: np.ndarray, y: np.ndarray, seed: int) -> tuple[list[list[int]], dict[str, Any]]:
    """With its defaults: Gaussian knockoffs and the lasso's coefficients, on standardised inputs."""
    from hidimstat import ModelXKnockoff

    method = ModelXKnockoff(random_state=seed)
    method.fit_importance((X - X.mean(0)) / X.std(0), y)
    return [np.flatnonzero(method.fdr_selection(level)).tolist() for level in LEVELS], {}


def table(fits: pd.DataFrame) -> pd.DataFrame:
    """For each method, truth and level: what was found, and the mean share of false selections."""
    rows = []
    for fit in fits.to_dict("records"):
        real = set(range(REAL[fit["truth"]]))
        for level in LEVELS:
            chosen = set(map(int, fit[f"at {level}"].split()[1:]))
            found = {"all_real": bool(real) and real <= chosen, "quadratic": _QUADRATIC in chosen & real}
            found["real_found"] = len(chosen & real)
            rows.append(
                fit
                | found
                | {"level": level, "replicates": 1, "fdr": len(chosen - real) / max(len(chosen), 1)}
            )
    cells = pd.DataFrame(rows).groupby(["method", "truth", "level"], sort=False)
    counts = cells[["replicates", "all_real", "quadratic", "converged", "disagree"]].sum(min_count=1)
    return counts.join(cells[["real_found", "fdr"]].mean()).join(cells[["rhat", "mcse"]].max())
