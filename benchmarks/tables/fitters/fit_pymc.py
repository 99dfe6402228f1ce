"""Stock `pm.sample` with nutpie, on a 16 x 16 ReLU network with N(0, 1) weights and learned noise."""

import logging
import time

import harness
import numpy as np
import pymc as pm

CHAINS = 2  # PyMC's own default on one or two cores


def fit(task: harness.Task) -> harness.Prediction:
    """Sample, and evaluate every draw at the test rows."""
    began = time.perf_counter()
    with pm.Model():
        units = task.X
        for depth, shape in enumerate(task.layers()):
            weights, bias = pm.Normal(f"w{depth}", shape=shape), pm.Normal(f"b{depth}", shape=shape[1])
            units = pm.math.dot(pm.math.maximum(units, 0) if depth else units, weights) + bias
        if task.classes:
            pm.Bernoulli("y", logit_p=units[:, 0], observed=task.y)
        else:
            pm.Normal("y", units[:, 0], pm.HalfNormal("noise"), observed=task.y)
        draws = pm.sample(
            task.draws,
            tune=task.draws,
            chains=CHAINS,
            cores=min(CHAINS, harness.CORES),
            nuts_sampler="nutpie",
            random_seed=task.seed,
            progressbar=False,
        )["posterior"]
    compiling = time.perf_counter() - began - draws.attrs["sampling_time"]
    if draws.sizes["draw"] < task.draws or any(values.isnull().any() for values in draws.data_vars.values()):
        raise KeyboardInterrupt  # pm.sample swallows Ctrl-C and returns what it has
    units = task.X_test
    for depth in range(len(task.layers())):
        units = (np.maximum(units, 0) if depth else units) @ draws[f"w{depth}"].values
        units += draws[f"b{depth}"].values[..., None, :]
    if task.classes:
        score = harness.bernoulli_mixture(units[..., 0])
    else:
        score = harness.normal_mixture(units[..., 0], draws["noise"].values[..., None])
    settings = f"nutpie on 16 x 16, {CHAINS} chains of {task.draws} + {task.draws}"
    return harness.Prediction(score, settings, compile_seconds=compiling)


if __name__ == "__main__":
    logging.getLogger("pymc").setLevel(logging.ERROR)
    harness.main(fit)
