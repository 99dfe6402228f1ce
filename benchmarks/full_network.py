"""Full networks: Bayes-by-Backprop and NUTS against stock PyMC, and their accuracy on the sinusoid."""

from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd

import bnnzoo as bz
from benchmarks import stock, table
from benchmarks.table import Figure, Figures, Options, timed
from benchmarks.tables import splits
from bnnzoo.evaluation.bands import pointwise

SINUSOID = bz.problems.get("sinusoid")
BRULAND = bz.FullNetwork(
    bz.MLP((20, 20)),
    prior=bz.priors.SpikeAndSlab(),
    likelihood=bz.likelihoods.Gaussian(1.0),
    standardize=False,
)
YACHT = bz.FullNetwork(bz.MLP((16, 16)))
# The best of twelve settings of like cost, on validation rows inside the training rows of splits 11 to 20.
SHORT_CHAINS = bz.NUTS(chains=12, tune=170, draws=60)


def _nuts(tiny: bool) -> bz.NUTS:
    return bz.NUTS(draws=20, tune=20, chains=2) if tiny else bz.NUTS()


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


def _held_out(run: stock.Run, split: splits.Split) -> dict[str, float]:
    density = run.result.log_density(split.X_test, split.y_test).mean()
    rhat = run.result.diagnostics.rhat
    return {"seconds": run.seconds, "compiling": run.compiling, "rhat": rhat, "density": density}


def _our_nuts(split: splits.Split, backend: bz.NUTS) -> stock.Run:
    """A warm fit, with the compiling of the cold one before it."""
    fit = partial(YACHT.fit, split.X, split.y, inference=backend, progress=False)
    compiling = fit(seed=0).timings["compile"]
    posterior, seconds = timed(partial(fit, seed=1))
    return stock.Run(seconds, compiling, posterior)


def yacht(options: Options) -> Figures:
    """NUTS against pm.sample on the same 16 x 16 model, on the first ten standard splits of yacht.csv."""
    if options.data is None:
        print("Skipped: name the folder that holds yacht.csv with --data.")
        return
    backends = {"default": _nuts(options.tiny)} | ({} if options.tiny else {"12 short chains": SHORT_CHAINS})
    scores = defaultdict(list)
    for split in splits.standard_splits(*splits.read(options.data, "yacht"), 2 if options.tiny else 10):
        for name, backend in backends.items():
            scores[name].append(_held_out(_our_nuts(split, backend), split))
        prepared = YACHT.prepare(split.X, split.y, seed=1)
        scores["stock"].append(_held_out(stock.pm_sample(prepared, options.tiny), split))
    theirs = pd.DataFrame(scores["stock"])
    for name in backends:
        ours = pd.DataFrame(scores[name])
        yield Figure.speedup(
            f"NUTS, {name}",
            ours["seconds"].mean(),
            theirs["seconds"].mean(),
            at_least=5,
            compile_ours=ours["compiling"].iloc[0],
            compile_baseline=theirs["compiling"].iloc[0],
            note=f"mean R-hat {ours['rhat'].mean():.2f} against {theirs['rhat'].mean():.2f}",
        )
        gains = (ours["density"] - theirs["density"]).to_numpy()
        gain, error = bz.scores.mean_and_error(gains)
        yield Figure(
            f"gain in log density, {name}",
            gain,
            at_least=0,
            ours=ours["density"].mean(),
            baseline=theirs["density"].mean(),
            note=f"paired standard error {error:.3f}; by split: {' '.join(f'{g:+.2f}' for g in gains)}",
        )


def _scored(n: int, backend: bz.ADVI | bz.NUTS, tiny: bool) -> pd.DataFrame:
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


def _failures_and_band(n: int, fits: pd.DataFrame, at_least: float | None = None) -> Figures:
    note = f"of {len(fits)}; diagnostics flagged {fits['flagged'].sum():.0f}"
    yield Figure(f"n = {n}: failed fits", len(fits) - fits["mse"].count(), at_most=0, note=note)
    held = fits["held"].fillna(0)
    note = f"standard error {held.sem():.3f}"
    yield Figure(f"n = {n}: share of the curve in the 95% band", held.mean(), at_least, note=note)


def sinusoid_bbb(options: Options) -> Figures:
    """Bayes-by-Backprop's accuracy and calibration over 20 seeds. Nothing here is timed."""
    for n, typical, worst, ks in [(32, 1.6, 2.2, None), (500, 1.1, 1.2, 0.03)][: 1 if options.tiny else 2]:
        fits = _scored(n, bz.ADVI(steps=200) if options.tiny else bz.ADVI(), options.tiny)
        yield Figure(f"n = {n}: median MSE", fits["mse"].median(), at_most=typical)
        yield Figure(f"n = {n}: worst MSE", fits["mse"].max(), at_most=worst)
        yield Figure(f"n = {n}: median KS, noise included", fits["ks"].median(), at_most=ks)
        yield from _failures_and_band(n, fits)


def sinusoid_nuts(options: Options) -> Figures:
    """How much of the true curve NUTS's band holds, over 20 seeds. Nothing here is timed."""
    n = 32 if options.tiny else 500
    yield from _failures_and_band(n, _scored(n, _nuts(options.tiny), options.tiny), at_least=0.85)


if __name__ == "__main__":
    table.main("full_network", __doc__, [steps, yacht, sinusoid_bbb, sinusoid_nuts])
