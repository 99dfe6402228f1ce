"""Full networks: Bayes-by-Backprop against stock PyMC, and its accuracy on the sinusoid."""

import numpy as np
import pandas as pd

import bnnzoo as bz
from benchmarks import stock, table
from benchmarks.convergence import BRULAND, SINUSOID
from benchmarks.table import Figure, Figures, Options
from bnnzoo.evaluation.bands import pointwise


def steps(options: Options) -> Figures:
    """Bayes-by-Backprop's steps a second against pm.fit's, on the sinusoid with ReLU 2 x 20."""
    count = 200 if options.tiny else 10_000
    for n in (32,) if options.tiny else (32, 500):
        prepared = BRULAND.prepare(*SINUSOID.sample(n, seed=1), seed=1, progress=False)
        cold, warm = (prepared.infer(bz.ADVI(steps=count), seed=seed, progress=False) for seed in (1, 2))
        theirs = stock.pm_fit(prepared, count // 2)
        yield Figure.ratio(
            f"Bayes-by-Backprop, n = {n}",
            count / warm.timings["tune"],
            count // 2 / theirs.seconds,
            "steps/s",
            at_least=5,
            compile_ours=cold.timings["compile"],
            compile_baseline=theirs.compiling,
        )


def _scored(n: int, backend: bz.ADVI, tiny: bool) -> pd.DataFrame:
    """Each seed's scores on 2,000 fresh points. A fit that breaks down keeps its row, with no scores."""
    rows, grid = [], SINUSOID.grid()
    for seed in range(2 if tiny else 20):
        try:
            posterior = BRULAND.fit(
                *SINUSOID.sample(n, seed=seed), inference=backend, seed=seed, progress=False
            )
        except bz.FitError:
            rows.append({})
            continue
        X, y = SINUSOID.sample(2_000, seed=1_000 + seed)
        lower, upper = pointwise(posterior.function(grid).values.reshape(-1, len(grid)), 0.95)
        rows.append(
            {
                "mse": bz.scores.mse(y, posterior.function(X).values.mean(axis=(0, 1))),
                "ks": bz.scores.ks(posterior.pit(X, y)).statistic,
                "held": np.mean((lower <= SINUSOID.truth(grid)) & (SINUSOID.truth(grid) <= upper)),
                "flagged": float(not posterior.diagnostics.ok),
            }
        )
    return pd.DataFrame(rows, columns=["mse", "ks", "held", "flagged"])


def _failures_and_band(n: int, fits: pd.DataFrame) -> Figures:
    note = f"of {len(fits)}; diagnostics flagged {fits['flagged'].sum():.0f}"
    yield Figure(f"n = {n}: failed fits", len(fits) - fits["mse"].count(), at_most=0, note=note)
    held = fits["held"].fillna(0)
    note = f"standard error {held.sem():.3f}"
    yield Figure(f"n = {n}: share of the curve in the 95% band", held.mean(), note=note)


def sinusoid_bbb(options: Options) -> Figures:
    """Bayes-by-Backprop's accuracy and calibration over 20 seeds. Nothing here is timed."""
    for n, typical, worst, ks in [(32, 1.6, 2.2, None), (500, 1.1, 1.2, 0.03)][: 1 if options.tiny else 2]:
        fits = _scored(n, bz.ADVI(steps=200) if options.tiny else bz.ADVI(), options.tiny)
        yield Figure(f"n = {n}: median MSE", fits["mse"].median(), at_most=typical)
        yield Figure(f"n = {n}: worst MSE", fits["mse"].max(), at_most=worst)
        yield Figure(f"n = {n}: median KS, noise included", fits["ks"].median(), at_most=ks)
        yield from _failures_and_band(n, fits)


if __name__ == "__main__":
    table.main("full_network", __doc__, [steps, sinusoid_bbb])
