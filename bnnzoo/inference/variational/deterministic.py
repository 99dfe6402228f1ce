"""Maximising the ELBO without noise: an average over fixed draws, handed to L-BFGS."""

import numpy as np
from scipy.optimize import minimize
from tqdm import tqdm

from bnnzoo.inference.core.density import Density
from bnnzoo.inference.core.gaussian import Gaussian
from bnnzoo.inference.variational import check
from bnnzoo.inference.variational.family import (
    Approximation,
    Family,
    balanced_normals,
    elbo_gradient,
    entropy,
)
from bnnzoo.runtime.seeds import derive

_ROUNDS = 5
_MOST_DRAWS = 16_384
_FEWEST_EVALUATIONS, _EVALUATIONS = 6, 20  # of the ELBO, that a budget must and should pay for


def optimise(density: Density, frame: Gaussian, full: bool, seed: int, bar: tqdm) -> Approximation:
    """The optimum, with the ELBO after each iteration.

    Fixed draws can be overfitted, so the answer is checked on fresh ones, and while it is not clearly
    within tolerance it is refitted on four times as many.
    """
    rng = np.random.default_rng(derive(seed, "fixed draws"))
    family = Family.around(frame, full=full)
    trace: list[float] = []
    parameters, advice = np.zeros(family.size), "Use NUTS() or Metropolis()."
    # Many draws cost little on few rows, and keep the error from the draws far below the tolerance.
    count = max(3 * density.size, int(np.clip(2**19 // max(density.rows, 256), 64, 2_048)))
    density.meter.require(3 * density.size * _FEWEST_EVALUATIONS, "ADVI to maximise the ELBO")
    count = int(np.clip(density.meter.left() / _EVALUATIONS, 3 * density.size, count))
    for _ in range(_ROUNDS):
        parameters = _maximise(
            density, family, parameters, balanced_normals(count, density.size, rng), trace, bar
        )
        q = family.gaussian(parameters)
        mean, scale = check.distance(density, q, frame, balanced_normals(2 * count, density.size, rng))
        if (mean < check.MEAN_TOLERANCE / 2 and scale < check.SCALE_TOLERANCE / 2) or count >= _MOST_DRAWS:
            break
        count = min(4 * count, _MOST_DRAWS)
        if density.meter.left() < count * _FEWEST_EVALUATIONS:
            advice = "Raise budget."
            break
    epochs = np.arange(1.0, len(trace) + 1)
    return Approximation(q, np.array(trace), epochs, check.off_optimum(mean, scale, advice))


def _maximise(
    density: Density, family: Family, start: np.ndarray, z: np.ndarray, trace: list[float], bar: tqdm
) -> np.ndarray:
    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        if density.meter.left() < 3 * len(z):  # the check needs twice as many
            return 1e300, np.zeros_like(parameters)
        q = family.gaussian(parameters)
        values, gradients = density.gradient(q.place(z))
        bar.update()
        if not (np.isfinite(values).all() and np.isfinite(gradients).all()):
            return 1e300, np.zeros_like(parameters)
        slope = elbo_gradient(np, parameters, family.frame.root, family.base, z, gradients)
        return -values.mean() - entropy(q), -slope

    d = density.size
    bounds = [(-30, 30) if d <= i < 2 * d else (None, None) for i in range(family.size)]
    result = minimize(
        loss,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        callback=lambda intermediate_result: trace.append(-intermediate_result.fun),
        options={"gtol": 2e-3, "ftol": 1e-13, "maxiter": 500, "maxcor": 20},
    )
    if result.fun < 1e300 or not trace:
        trace.append(-result.fun)
    return result.x
