"""The baselines: Keras's and PyMC's own calls, at their best, with compiling timed apart."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

import bnnzoo as bz
from benchmarks.table import timed
from bnnzoo.models.prepared import Prepared
from bnnzoo.runtime.threads import cores


@dataclass(frozen=True)
class Run:
    """A baseline's seconds, those of compiling apart, and what it made."""

    seconds: float
    compiling: float
    result: Any = None


def keras_fit(network: bz.MLP, X: np.ndarray, y: np.ndarray) -> Run:
    """`keras.Model.fit` of a two-class network, with the network's own epochs and batch size."""
    import jax
    import keras

    with jax.enable_x64(False):
        model, X, y = network.keras_model(X.shape[1], seed=1), X.astype("float32"), y.astype("float32")
        model.compile(keras.optimizers.Adam(), keras.losses.BinaryCrossentropy(from_logits=True))
        _, compiling = timed(lambda: model.fit(X, y, network.batch_size, epochs=1, verbose=0))
        _, seconds = timed(lambda: model.fit(X, y, network.batch_size, network.epochs, verbose=0))
    return Run(seconds, compiling)


def pm_sample(prepared: Prepared, tiny: bool) -> Run:
    """`pm.sample` with nutpie and PyMC's defaults, and a chain on every core. The result is a `Posterior`."""
    import pymc as pm

    from bnnzoo.inference.core.stock import quiet

    lengths = {"draws": 30, "tune": 30} if tiny else {"draws": 1_000}
    options = {"chains": max(2, cores()), "cores": cores(), "random_seed": 1, "progressbar": False}
    with quiet(), prepared.pymc_model:
        tree, elapsed = timed(lambda: pm.sample(nuts_sampler="nutpie", **lengths, **options))
    draws = tree["posterior"]
    if draws.sizes["draw"] < lengths["draws"] or any(v.isnull().any() for v in draws.data_vars.values()):
        raise KeyboardInterrupt  # pm.sample swallows Ctrl-C and returns what it has
    seconds = draws.attrs["sampling_time"]
    return Run(seconds, elapsed - seconds, prepared.posterior(tree))


def nutpie_sample(prepared: Prepared, draws: int) -> tuple[bz.Posterior, float]:
    """Two chains of nutpie, which `pm.sample` runs, and the CPU seconds of their tuning and sampling."""
    import nutpie

    from bnnzoo.inference.core.stock import quiet

    with quiet():
        compiled, began = nutpie.compile_pymc_model(prepared.pymc_model), time.process_time()
        tree = nutpie.sample(compiled, draws=draws, tune=draws // 2, chains=2, seed=1, progress_bar=False)
    seconds = time.process_time() - began
    return prepared.posterior(tree), seconds


def pm_fit(prepared: Prepared, steps: int) -> Run:
    """The loop of `pm.fit`, timed once its step is compiled."""
    import pymc as pm

    from bnnzoo.inference.core.stock import quiet

    with quiet(), prepared.pymc_model:
        advi = pm.ADVI(random_seed=1)
        _, compiling = timed(lambda: advi.fit(10, progressbar=False))
        _, seconds = timed(lambda: advi.refine(steps, progressbar=False))
    if len(advi.hist) < 10 + steps:
        raise KeyboardInterrupt  # as pm.sample does, it swallows Ctrl-C
    return Run(seconds, compiling)
