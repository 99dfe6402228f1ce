"""The same fits on a GPU and on the CPU: `python -m benchmarks.device`, with JAX's CUDA build installed.

For each fit it prints the warm seconds on both, and how far the function's mean and SD differ, in posterior
SDs. Last layers have fixed features here, so that they differ only by Monte Carlo error.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bnnzoo as bz


def _fits() -> dict[str, tuple]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, 24))
    labels = rng.random(len(X)) < 1 / (1 + np.exp(-X[:, :4].sum(1) / 2))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.5 * rng.normal(size=len(X))
    linear, sparse = bz.LastLayer(None), bz.LastLayer(None, prior=bz.priors.SpikeAndSlab())
    short = bz.MCLMC(chains=2, tune=500, draws=50, thin=10, ensemble=True)
    return {
        "linear, NUTS, 100,000 rows": (linear, X, labels, bz.NUTS(draws=500)),
        "linear, Metropolis, 100,000 rows": (linear, X, labels, bz.Metropolis()),
        "linear, ADVI, 100,000 rows": (linear, X, labels, bz.ADVI()),
        "spike-and-slab, Metropolis, 5,000 rows": (sparse, X[:5000], labels[:5000], bz.Metropolis()),
        "trained last layer, 15,000 rows": (bz.LastLayer(), X[:15_000, :4], y[:15_000], bz.Metropolis()),
        "full network, MCLMC, 20,000 rows": (bz.FullNetwork(), X[:20_000, :4], y[:20_000], short),
        "full network, ADVI, 20,000 rows": (bz.FullNetwork(), X[:20_000, :4], y[:20_000], bz.ADVI()),
    }


def _measure(path: Path) -> None:
    import jax

    warnings.simplefilter("ignore", bz.ConvergenceWarning)
    results = {}
    for name, (model, X, y, backend) in _fits().items():
        posterior = model.fit(X, y, inference=backend, seed=1, progress=False)
        draws = posterior.function(X[:200]).values.reshape(-1, 200)
        seconds = sum(posterior.timings.values()) - posterior.timings["compile"]
        density = posterior.log_density(X[:2000], y[:2000]).mean()
        results[name] = (draws.mean(0), draws.std(0), seconds, density, posterior.diagnostics.verdict)
        print(jax.devices()[0].device_kind, name, f"{seconds:.1f} s", file=sys.stderr, flush=True)
    path.write_bytes(pickle.dumps(results))


def main() -> None:
    """Run every fit in one process for each device, and compare."""
    runs = {}
    with tempfile.TemporaryDirectory() as folder:
        for platform in ("cuda", "cpu"):
            path = Path(folder, platform)
            command = [sys.executable, "-m", "benchmarks.device", str(path)]
            subprocess.run(command, env=os.environ | {"JAX_PLATFORMS": platform}, check=True)
            runs[platform] = pickle.loads(path.read_bytes())
    rows = {}
    for name, (mean, sd, seconds, density, verdict) in runs["cpu"].items():
        gpu = runs["cuda"][name]
        rows[name] = {
            "CPU s": seconds,
            "GPU s": gpu[2],
            "mean shift": np.sqrt(np.mean(((gpu[0] - mean) / sd) ** 2)),
            "SD ratio": np.median(gpu[1] / sd),
            "log density gap": gpu[3] - density,
            "verdicts": f"{verdict}, {gpu[4]}",
        }
    print(pd.DataFrame.from_dict(rows, orient="index").round(3).to_string())


if __name__ == "__main__":
    _measure(Path(sys.argv[1])) if sys.argv[1:] else main()
