"""`engine="pymc"`: PyMC's own calls with PyMC's own defaults, which are the baseline in benchmarks."""

import importlib.util
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bnnzoo.inference.core.result import Report, with_elbo
from bnnzoo.inference.target import Target
from bnnzoo.runtime.clock import Stopwatch
from bnnzoo.runtime.errors import FitError

_DRAWS = 1_000
_STEPS = 10_000


@contextmanager
def quiet() -> Iterator[None]:
    """Hold back PyMC's log, and its warnings about weights: the fit's diagnostics speak instead."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)


def sample(target: Target, seed: int, method: str, chains: int, **options: Any) -> xr.DataTree:
    """`pm.sample` with "Metropolis" or "NUTS". Options that are None keep PyMC's defaults."""
    options = {name: value for name, value in options.items() if value is not None}
    watch = Stopwatch()
    with watch.stage("sample"), quiet(), target.build():
        if method == "Metropolis":
            options["step"], variant = pm.Metropolis(), "one coordinate at a time"
        else:
            variant = "nutpie" if importlib.util.find_spec("nutpie") else "pymc"
            options["nuts_sampler"] = variant
        if variant != "nutpie":
            options["cores"] = 1  # PyMC would fork, which is unsafe once JAX has started
        tree = pm.sample(
            chains=chains,
            random_seed=seed % 2**32,
            progressbar=False,
            compute_convergence_checks=False,
            **options,
        )
    sizes = tree["posterior"].sizes
    padded = any(np.isnan(values).any() for values in tree["posterior"].data_vars.values())
    if padded or (sizes["chain"], sizes["draw"]) != (chains, options.get("draws", _DRAWS)):
        raise KeyboardInterrupt  # PyMC swallows Ctrl-C and returns what it has
    stats = tree["sample_stats"].to_dataset()
    kept = xr.DataTree.from_dict({"posterior": tree["posterior"].to_dataset(), "sample_stats": stats})
    label = f"{method} (pm.sample, {variant})"
    return Report(label, "markov", seconds=watch.seconds, seed=seed).attach(kept)


def fit(target: Target, seed: int, family: str, draws: int, steps: int | None) -> xr.DataTree:
    """`pm.fit`, which runs a fixed number of steps and does not itself say whether they were enough."""
    steps = steps or _STEPS
    watch = Stopwatch()
    with quiet(), target.build():
        try:
            with watch.stage("tune"):
                method = "advi" if family == "meanfield" else "fullrank_advi"
                approximation = pm.fit(steps, method, random_seed=seed % 2**32, progressbar=False)
        except FloatingPointError as error:
            raise FitError('pm.fit diverged to NaN. Use engine="jax", which is preconditioned.') from error
        if len(approximation.hist) < steps:
            raise KeyboardInterrupt  # PyMC swallows Ctrl-C and returns what it has
        with watch.stage("sample"):
            posterior = approximation.sample(draws, random_seed=seed % 2**32)["posterior"].to_dataset()
    from bnnzoo.inference.variational.check import judge_stock

    problems = judge_stock(target, approximation, family, seed)
    tree = xr.DataTree.from_dict({"posterior": posterior})
    with_elbo(tree, -np.asarray(approximation.hist), np.arange(1.0, steps + 1))
    return Report(f"ADVI (pm.fit, {family})", "independent", problems, (), watch.seconds, seed).attach(tree)
