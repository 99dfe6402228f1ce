"""One hidden layer of 50 tanh units on real tables: its gradient, and what the default NUTS makes of it.

Times are CPU seconds. The tables come from --data, or else as for a reference.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import bnnzoo as bz
from benchmarks import RESULTS, ROOT, stock, table
from benchmarks.table import Figure, Figures, Options
from bnnzoo.evaluation.diagnostics import rhat_and_ess
from bnnzoo.inference.coordinates import fused, integrated
from bnnzoo.runtime.compiled import Compiled
from bnnzoo.runtime.threads import one_blas_thread
from bnnzoo.studies.references.shipped import RECIPES
from bnnzoo.studies.references.tables import Split

UNITS, TABLES, FITS = 50, ("concrete", "yacht", "wine"), RESULTS / "wide-fits.csv"
FIT = """
import sys, time
import numpy as np
import bnnzoo as bz

rows, noise, draws = np.load("rows.npz"), *(eval(text, vars(bz.likelihoods)) for text in sys.argv[1:])
model, began = bz.FullNetwork(bz.MLP((50,), "tanh"), likelihood=noise), time.process_time()
fit = model.fit(rows["X"], rows["y"], inference=bz.NUTS(draws=draws), seed=1, progress=False)
seconds = time.process_time() - began - fit.timings["compile"]
np.savez("fit.npz", function=fit.function(rows["test"]).values, seconds=seconds)
"""


def _split(name: str, options: Options) -> Split:
    if options.data:
        os.environ["BNNZOO_DATA"] = str(options.data)
    return Split.first(name)


def _least_seconds(calls: list[Callable[[], object]]) -> np.ndarray:
    """Each call's best of seven turns, which alternate so that a busy machine slows all alike."""

    def seconds(call: Callable[[], object]) -> float:
        began = time.process_time()
        jax.block_until_ready(call())
        return time.process_time() - began

    with one_blas_thread():
        return np.min([[seconds(call) for call in calls] for _ in range(7)], axis=0)


def _in_jax(X: jax.Array, layer: jax.Array, *others: jax.Array) -> jax.Array:
    hidden = jnp.tanh(layer[:-1].T @ X.T + layer[-1][:, None])
    return integrated.log_marginal(jnp.concatenate([hidden, jnp.ones_like(hidden[:1])]), *others)


def _looped(
    marginal: Callable[..., jax.Array], arguments: list[np.ndarray], count: int
) -> Callable[[], object]:
    def loop(rate: jax.Array, X: jax.Array, layer: jax.Array, *others: jax.Array) -> object:
        # Each point depends on the last gradient, at a rate that the compiler cannot know is zero.
        def step(_: int, at: jax.Array) -> jax.Array:
            value, (slope, by_noise) = jax.value_and_grad(marginal, (1, 3))(X, at, *others)
            return at + rate * (slope + value + by_noise)

        return jax.lax.fori_loop(0, count, step, layer)

    compiled = Compiled(loop, x64=False)
    return lambda: compiled(0.0, *arguments)


def gradient(options: Options) -> Figures:
    """The integrated density and gradient: the compiled function against the JAX path."""
    count, rng, size = 5 if options.tiny else 300, np.random.default_rng(1), 768
    square = rng.normal(size=(size, size))
    products = [lambda matrix=matrix: matrix @ matrix for matrix in (square.astype(np.float32), square)]
    peaks = 2 * size**3 / _least_seconds(products)
    jax.devices()
    fused.registered()
    for name in ("concrete", "yacht"):
        X, y = ((values - values.mean(0)) / values.std(0) for values in _split(name, options).rows())
        rows, inputs = X.shape
        arguments = [X, rng.normal(0, 0.7, (inputs + 1, UNITS)), np.full(UNITS + 1, 0.3), np.array(0.2), y]
        loops = [_looped(marginal, arguments, count) for marginal in (integrated.tanh_marginal, _in_jax)]
        ours, theirs = 1e6 * _least_seconds(loops) / count
        yield Figure.ratio(
            f"{name}: time over JAX's", ours, theirs, "µs", at_most=0.5 if name == "concrete" else None
        )
        # In 32 bits, the layer forward and back, and the features' derivative. In 64, half a Gram matrix.
        operations = rows * np.array([2 * UNITS * (2 * (inputs + 1) + UNITS + 2), (UNITS + 2) * (UNITS + 3)])
        note = f"peak is BLAS's, in 32 and 64 bits: {peaks[0] / 1e9:.0f} and {peaks[1] / 1e9:.0f} GFLOP/s"
        yield Figure.ratio(
            f"{name}: share of the core's peak", 1e6 * np.sum(operations / peaks), ours, "µs", note=note
        )


def _default(name: str, seed: int, options: Options) -> dict[str, object]:
    split, began = _split(name, options), time.process_time()
    backend = bz.NUTS(budget=20_000) if options.tiny else bz.NUTS()
    fit = RECIPES[name].model.fit(*split.rows(), inference=backend, seed=seed, progress=False)
    seconds, found = time.process_time() - began, fit.diagnostics
    rhat, ess = rhat_and_ess(fit.function(split.numbers[split.test, :-1]).values)
    row = {"converged": found.ok, "cpu_seconds": seconds, "gradients": fit.cost.gradients}
    return row | {"rhat": found.rhat, "ess": found.ess, "test_rhat": rhat.max(), "test_ess": ess.min()}


def defaults(options: Options) -> Figures:
    """NUTS() on three tables, from five seeds each. --save resumes from results/wide-fits.csv."""
    cases = [{"table": name, "seed": seed} for name in TABLES for seed in range(1, 2 if options.tiny else 6)]
    fits = table.resumed(
        cases, lambda table, seed: _default(table, seed, options), FITS if options.save else None
    )
    for name, own in fits.groupby("table", sort=False):
        yield Figure(f"{name}: converged", own["converged"].sum(), at_least=4, note=f"of {len(own)}")
        yield Figure(f"{name}: most CPU seconds, with compiling", own["cpu_seconds"].max(), at_most=1_200)


def _in_checkout(checkout: Path, name: str, options: Options) -> tuple[np.ndarray, float]:
    """The function at the test rows from `NUTS(draws=1_000)`, and its CPU seconds, in a new process."""
    split, noise = _split(name, options), RECIPES[name].model.likelihood
    with tempfile.TemporaryDirectory() as folder:
        X, y = split.rows()
        np.savez(Path(folder, "rows.npz"), X=X, y=y, test=split.numbers[split.test, :-1])
        given = [repr(noise), "10" if options.tiny else "1_000"]
        environment = os.environ | {"PYTHONPATH": str(checkout.absolute())}
        subprocess.check_call(
            [sys.executable, "-W", "ignore", "-c", FIT, *given], cwd=folder, env=environment
        )
        with np.load(Path(folder, "fit.npz")) as fit:
            return fit["function"], float(fit["seconds"])


def _nutpie(name: str, options: Options) -> tuple[np.ndarray, float]:
    split = _split(name, options)
    prepared = RECIPES[name].model.prepare(*split.rows(), seed=1, progress=False)
    fit, seconds = stock.nutpie_sample(prepared, 20 if options.tiny else 400)
    return fit.function(split.numbers[split.test, :-1]).values, seconds


def efficiency(options: Options) -> Figures:
    """The lowest ESS at the test rows for a CPU second, beside nutpie's and that of the checkout --old."""
    for name in ("yacht", "concrete"):
        runs = {"ours": _in_checkout(ROOT, name, options), "nutpie": _nutpie(name, options)}
        if options.old:
            runs["the old checkout"] = _in_checkout(options.old, name, options)
        rates, notes = {}, {}
        for who, (function, seconds) in runs.items():
            rhat, ess = rhat_and_ess(function)
            rates[who] = ess.min() / seconds
            notes[who] = f"R-hat {rhat.max():.3f} and ESS {ess.min():.0f} in {seconds:.0f} s"
        for who in list(runs)[1:]:
            aim, note = 50 if who == "nutpie" else 4, f"{notes['ours']}, against {notes[who]}"
            yield Figure.ratio(
                f"{name}, beside {who}", rates["ours"], rates[who], "ESS/s", at_least=aim, note=note
            )


if __name__ == "__main__":
    table.main("wide", __doc__, [gradient, defaults, efficiency])
