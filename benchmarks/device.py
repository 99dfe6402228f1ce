"""The same fits on a GPU and on the CPU, with JAX's CUDA build installed.

For each fit it prints the seconds on both without compiling, and how far the function's mean and SD differ,
in posterior SDs. A last layer with fixed features differs only by Monte Carlo error.
"""

import argparse
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

import bnnzoo as bz
from benchmarks.table import resumed
from bnnzoo.report.tables import text


def _fits() -> dict[str, tuple]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, 24))
    labels = rng.random(len(X)) < 1 / (1 + np.exp(-X[:, :4].sum(1) / 2))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.5 * rng.normal(size=len(X))
    linear, sparse = bz.LastLayer(None), bz.LastLayer(None, prior=bz.priors.SpikeAndSlab())
    short = bz.MCLMC(chains=2, tune=500, draws=50, thin=10, ensemble=True)
    return {
        "linear-nuts": (linear, X, labels, bz.NUTS(draws=500)),
        "linear-metropolis": (linear, X, labels, bz.Metropolis()),
        "linear-advi": (linear, X, labels, bz.ADVI()),
        "spike-and-slab-metropolis": (sparse, X[:5000], labels[:5000], bz.Metropolis()),
        "last-layer-metropolis": (bz.LastLayer(), X[:15_000, :4], y[:15_000], bz.Metropolis()),
        "network-mclmc": (bz.FullNetwork(), X[:20_000, :4], y[:20_000], short),
        "network-advi": (bz.FullNetwork(), X[:20_000, :4], y[:20_000], bz.ADVI()),
        "wide-layer-nuts": (bz.FullNetwork(bz.MLP((50,), "tanh")), X[:300, :4], y[:300], bz.NUTS()),
        "recommended": (bz.Recommended(), X[:2000, :4], y[:2000], None),
    }


def _measure(fit: str) -> dict[str, Any]:
    import jax

    warnings.simplefilter("ignore", bz.ConvergenceWarning)
    model, X, y, backend = _fits()[fit]
    posterior = model.fit(X, y, inference=backend, seed=1, progress=False)
    draws = posterior.function(X[:200]).values.reshape(-1, 200)
    return {
        "mean": draws.mean(0),
        "sd": draws.std(0),
        "rows": len(y),
        "seconds": sum(posterior.timings.values()) - posterior.timings["compile"],
        "density": posterior.log_density(X[:2000], y[:2000]).mean(),
        "verdict": posterior.diagnostics.verdict,
        "device": f"{jax.devices()[0].device_kind}, JAX {jax.__version__}",
    }


def _on(platform: str, fit: str) -> dict[str, Any]:
    """A new process, since JAX chooses its platform once."""
    os.environ["JAX_PLATFORMS"] = platform
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure, fit).result()


def compared(fit: str) -> dict[str, object]:
    """One fit on each device."""
    gpu, cpu = _on("cuda", fit), _on("cpu", fit)
    return {
        "rows": cpu["rows"],
        "cpu_seconds": cpu["seconds"],
        "gpu_seconds": gpu["seconds"],
        "mean_shift": np.sqrt(np.mean(((gpu["mean"] - cpu["mean"]) / cpu["sd"]) ** 2)),
        "sd_ratio": np.median(gpu["sd"] / cpu["sd"]),
        "log_density_gap": gpu["density"] - cpu["density"],
        "cpu_verdict": cpu["verdict"],
        "gpu_verdict": gpu["verdict"],
        "cores": os.cpu_count(),
        "device": gpu["device"],
    }


def main() -> None:
    """Run the fits that are named, and print the comparison."""
    parser, names = (
        argparse.ArgumentParser(prog="python -m benchmarks.device", description=__doc__),
        [*_fits()],
    )
    parser.add_argument("fits", nargs="*", choices=names, metavar="FIT", help=", ".join(names))
    parser.add_argument("--out", type=Path, help="a CSV file to write, and to resume from")
    args = parser.parse_args()
    print(text(resumed([{"fit": name} for name in args.fits or names], compared, args.out)))


if __name__ == "__main__":
    main()
