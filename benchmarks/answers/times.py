"""How often the default model's contrasts of restricted mean times cover, on censored rows."""

import warnings

import numpy as np
import pandas as pd
from scipy import integrate, special, stats

import bnnzoo as bz

REPLICATES = 30
TRUTHS = {  # rows, the law of a time over its scale, and the longest follow-up
    "Weibull, 400 rows": (400, stats.weibull_min(1.3), 3.0),
    "log-normal, 140 rows": (140, stats.lognorm(1.0), 10.0),
}
CONTRASTS = {"treatment": (0, 0, 1), "idle": (5, -0.7, 0.7)}  # a column, and its two values


def _scale(X: np.ndarray) -> np.ndarray:
    return np.exp(0.5 * X[:, 0] - 0.8 * np.tanh(X[:, 1]) + 0.2 * X[:, 2] ** 2)


def cases() -> list[dict[str, object]]:
    """Every fit, replicate by replicate."""
    return [{"truth": truth, "replicate": replicate} for replicate in range(REPLICATES) for truth in TRUTHS]


def score(truth: str, replicate: int) -> dict[str, float]:
    """The intervals for a confounded treatment, and for an input with no effect, at the default horizon."""
    (rows, law, longest), rng = TRUTHS[truth], np.random.default_rng([list(TRUTHS).index(truth), replicate])
    x = np.sqrt(0.5) * (rng.normal(size=(rows, 1)) + rng.normal(size=(rows, 5)))
    X = np.column_stack([rng.random(rows) < special.expit(x[:, 0]), x])
    times, ends = _scale(X) * law.rvs(rows, random_state=rng), rng.uniform(0, longest, rows)
    with warnings.catch_warnings(action="ignore"):
        fit = bz.Recommended().fit(
            X, np.minimum(times, ends), censored=times > ends, seed=replicate, progress=False
        )

    def restricted_mean(column: int, value: float, horizon: float) -> float:
        scales = _scale(np.where(np.arange(X.shape[1]) == column, value, X))
        return integrate.quad(lambda time: law.sf(time / scales).mean(), 0, horizon)[0]

    row = {"censored": np.mean(times > ends)}
    for name, (column, a, b) in CONTRASTS.items():
        found = fit.contrast(column, a, b)
        low, high = (restricted_mean(column, value, found.attrs["horizon"]) for value in (a, b))
        row |= {**found.iloc[0].add_prefix(f"{name}_"), f"{name}_true": high - low}
    return row


def table(fits: pd.DataFrame) -> pd.DataFrame:
    """For each truth: how many intervals covered, and their bias over their half-width."""
    found = fits.groupby("truth", sort=False)["censored"].agg(fits="size", censored="mean")
    for name in CONTRASTS:
        mean, lower, upper, true = (fits[f"{name}_{part}"] for part in ("mean", "lower", "upper", "true"))
        sums = pd.DataFrame(
            {"covers": true.between(lower, upper), "bias": mean - true, "width": upper - lower}
        )
        sums = sums.groupby(fits["truth"]).sum()
        found[f"{name}_covers"], found[f"{name}_bias"] = sums["covers"], 2 * sums["bias"] / sums["width"]
    return found
