"""Full networks under NUTS: whether the defaults converge, their ESS a second, and where convergence ends."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.datasets import load_diabetes

import bnnzoo as bz
from benchmarks import RESULTS, stock, table
from benchmarks.table import Figure, Figures, Options, timed
from benchmarks.tables import splits
from bnnzoo.evaluation.bands import pointwise
from bnnzoo.inference.backend import Backend
from bnnzoo.models.prepared import Prepared
from bnnzoo.runtime.threads import cores

SINUSOID, G0 = bz.problems.get("sinusoid"), bz.problems.get("g0")
BRULAND = bz.FullNetwork(
    bz.MLP((20, 20)),
    prior=bz.priors.SpikeAndSlab(),
    likelihood=bz.likelihoods.Gaussian(1.0),
    standardize=False,
)
FITS = RESULTS / "convergence-fits.csv"
SEEDS = 10


@dataclass(frozen=True)
class Network:
    """A model, and its rows for a seed."""

    model: bz.FullNetwork
    rows: Callable[[int], tuple[np.ndarray, np.ndarray]]

    def prepared(self, seed: int) -> Prepared:
        """The model on that seed's rows."""
        return self.model.prepare(*self.rows(seed), seed=seed, progress=False)


def _tanh(*hidden: int) -> bz.FullNetwork:
    return bz.FullNetwork(bz.MLP(hidden, "tanh"))


NETWORKS = {
    "Bruland's model, n = 32": Network(BRULAND, lambda seed: SINUSOID.sample(32, seed=seed)),
    "diabetes, tanh 20": Network(_tanh(20), lambda seed: load_diabetes(return_X_y=True)),
    "tanh 20 x 20, n = 500": Network(_tanh(20, 20), lambda seed: SINUSOID.sample(500, seed=seed)),
    "Bruland's model, n = 500": Network(BRULAND, lambda seed: SINUSOID.sample(500, seed=seed)),
    "g0, tanh 16 x 16, n = 2,000": Network(_tanh(16, 16), lambda seed: G0.sample(2_000, seed=seed)),
}

_LONG = bz.NUTS(max_depth=9, tune=300, budget=3_000_000)
LOW_NOISE = [
    ("concrete", _tanh(3), _LONG),
    ("concrete", _tanh(8), _LONG),
    ("concrete", _tanh(16, 16), _LONG),
    ("yacht", _tanh(3), _LONG),
    ("yacht", _tanh(20), bz.NUTS(max_depth=10, tune=300, budget=10_000_000)),
    ("yacht", _tanh(20), bz.SMC(budget=5_000_000)),
    ("yacht", _tanh(50), bz.NUTS()),
]


def _measured(prepared: Prepared, backend: Backend, seed: int) -> tuple[bz.Posterior, dict[str, object]]:
    """A fit with its starts' training. The clock's seconds leave compiling out, and the CPU's do not."""
    began = time.process_time()
    post, seconds = timed(lambda: prepared.infer(backend, seed=seed, progress=False))
    found = post.diagnostics
    return post, {
        "converged": found.verdict == "converged",
        "seconds": seconds - post.timings["compile"],
        "compiling": post.timings["compile"],
        "cpu_seconds": time.process_time() - began,
        "gradients": post.cost.gradients,
        "rhat": found.rhat,
        "ess": found.ess,
        "coordinates": post.settings.get("coordinates"),
    }


def _share_in_band(post: bz.Posterior) -> float:
    grid = SINUSOID.grid()
    lower, upper = pointwise(post.function(grid).values.reshape(-1, len(grid)), 0.95)
    return float(np.mean((lower <= SINUSOID.truth(grid)) & (SINUSOID.truth(grid) <= upper)))


def defaults(options: Options) -> Figures:
    """NUTS() on five networks and ten seeds each. --save resumes from results/convergence-fits.csv."""
    backend = bz.NUTS(draws=10, tune=10) if options.tiny else bz.NUTS()

    def score(network: str, seed: int) -> dict[str, object]:
        post, row = _measured(NETWORKS[network].prepared(seed), backend, seed)
        held = _share_in_band(post) if NETWORKS[network].model is BRULAND else np.nan
        return row | {"held": held, "cores": cores()}

    cases = [{"network": name, "seed": seed} for name in NETWORKS for seed in range(SEEDS)]
    fits = table.resumed(cases[: 1 if options.tiny else None], score, FITS if options.save else None)
    for name, own in fits.groupby("network", sort=False):
        note = f"of {len(own)}; coordinates {own['coordinates'].value_counts().to_dict()}"
        yield Figure(f"{name}: converged", own["converged"].sum(), at_least=9, note=note)
        note = f"longest {own['seconds'].max():.0f}; median gradients {own['gradients'].median():,.0f}"
        yield Figure(f"{name}: median seconds", own["seconds"].median(), at_most=90, note=note)


def efficiency(options: Options) -> Figures:
    """The lowest ESS for a CPU second, tuning included, against nutpie, which is what pm.sample runs."""
    targets = {"Bruland's model, n = 32": 3, "tanh 20 x 20, n = 500": 50, "Bruland's model, n = 500": None}
    backend = bz.NUTS(draws=10, tune=10) if options.tiny else bz.NUTS()
    for name, at_least in list(targets.items())[: 1 if options.tiny else None]:
        network = NETWORKS[name]
        cold = _measured(network.prepared(1), backend, 1)[1]
        ours = _measured(network.prepared(1), backend, 1)[1]
        theirs, seconds = stock.nutpie_sample(network.prepared(1), 20 if options.tiny else 400)
        yield Figure.ratio(
            name,
            ours["ess"] / ours["cpu_seconds"],
            theirs.diagnostics.ess / seconds,
            "ESS/s",
            at_least=at_least,
            compile_ours=cold["compiling"],
            sound=ours["converged"],
            note=f"R-hat {ours['rhat']:.3f} against {theirs.diagnostics.rhat:.3f}; "
            f"ESS {ours['ess']:.0f} against {theirs.diagnostics.ess:.0f}",
        )


def low_noise(options: Options) -> Figures:
    """Long runs on the first standard split of yacht.csv and concrete.csv."""
    if options.data is None:
        print("Skipped: name the folder that holds yacht.csv and concrete.csv with --data.")
        return
    for name, model, backend in LOW_NOISE:
        (split,) = splits.standard_splits(*splits.read(options.data, name), 1)
        prepared = model.prepare(split.X, split.y, seed=1, progress=False)
        post, row = _measured(prepared, bz.NUTS(draws=10, tune=10) if options.tiny else backend, 1)
        scores = bz.scores.evaluate(post, split.X_test, split.y_test)
        note = (
            f"ESS {row['ess']:.0f}; {row['gradients']:,.0f} gradients, {row['cpu_seconds']:.0f} CPU s; "
            f"test RMSE {scores['rmse']:.3f} and log density {scores['log_density']:.3f}"
        )
        yield Figure(
            f"{name}, {model.network!r}, {backend.name}: R-hat", row["rhat"], at_most=1.05, note=note
        )


if __name__ == "__main__":
    table.main("convergence", __doc__, [defaults, efficiency, low_noise])
