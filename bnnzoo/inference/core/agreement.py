"""PyMC's own evaluation of a model, in plain Python, against which our translation is proved."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pymc as pm
from pymc.data import MinibatchOp
from pymc.initial_point import make_initial_point_fn
from pytensor.compile.mode import FAST_COMPILE, Mode
from pytensor.graph.traversal import ancestors

from bnnzoo.inference.core.conversion import refusing
from bnnzoo.inference.target import Point
from bnnzoo.runtime.errors import InputError

_PYMC_CANNOT = "PyMC itself cannot evaluate this model ({}). Correct that first."
_STABILISED = Mode("py", "fast_run").excluding("fusion", "inplace", "BlasOpt")
_STEPS = (0.0, 0.01, 0.3, 1.0, 1.0, 2.0)  # the most by which each trial point leaves the start, on any axis


class Evaluation(NamedTuple):
    """A model at one point. The gradient is NaN where there is none."""

    logp: float
    gradient: np.ndarray
    variables: Sequence[np.ndarray]


def pymc_start(model: pm.Model, point: Point, seed: int) -> list[np.ndarray]:
    """The unconstrained start of each free variable: from `point`, or else where PyMC puts it."""
    with refusing("PyMC cannot find a start for this model ({}). Check the model and its initial values."):
        return list(make_initial_point_fn(model=model, overrides=dict(point))(seed).values())


def has_minibatches(model: pm.Model) -> bool:
    """Whether any of the model's data pass through `pm.Minibatch`."""
    graph = ancestors([*model.basic_RVs, *model.potentials, *model.rvs_to_values.values()])
    return any(variable.owner and isinstance(variable.owner.op, MinibatchOp) for variable in graph)


def trial_points(start: Sequence[np.ndarray]) -> list[list[np.ndarray]]:
    """The start, and a few fixed points around it."""
    rng = np.random.default_rng(0)
    return [[x + step * rng.uniform(-1, 1, x.shape) for x in start] for step in _STEPS]


def pymc_evaluations(
    model: pm.Model, points: Sequence[Sequence[np.ndarray]], mode: Mode = FAST_COMPILE
) -> list[Evaluation]:
    """PyMC's answers, from NumPy, which checks every index. Refuses a model on which PyMC raises."""
    options = {"inputs": model.value_vars, "mode": mode, "on_unused_input": "ignore", "point_fn": False}
    evaluations = []
    with refusing(_PYMC_CANNOT):
        values = model.compile_fn(
            [model.logp(), *model.replace_rvs_by_values(model.unobserved_RVs)], **options
        )
        slope: Callable[..., np.ndarray] | None = None
        with suppress(Exception):  # PyTensor lacks some derivatives that JAX has
            slope = model.compile_fn(model.dlogp(), **options)
        for point in points:
            arguments = [np.asarray(x, value.dtype) for x, value in zip(point, model.value_vars, strict=True)]
            logp, variables, gradient = -np.inf, [], np.array(np.nan)
            with suppress(np.linalg.LinAlgError):  # a singular matrix, to which JAX too gives no density
                logp, *variables = values(*arguments)
            if slope and np.isfinite(logp):
                with suppress(Exception):
                    gradient = slope(*arguments)
            evaluations.append(Evaluation(-np.inf if np.isnan(logp) else float(logp), gradient, variables))
    return evaluations


def check_agreement(
    model: pm.Model,
    points: Sequence[Sequence[np.ndarray]],
    ours: Sequence[Evaluation],
    theirs: Sequence[Evaluation],
) -> None:
    """Refuse a model for which we and PyMC differ at any of the trial points."""
    # Unless PyTensor rewrites it, as it does for pm.sample, a formula such as log(1 + exp(x)) can overflow.
    if _difference(model, ours, theirs) and (
        difference := _difference(model, ours, pymc_evaluations(model, points, _STABILISED))
    ):
        raise InputError(f'JAX does not reproduce this model: {difference}. Use engine="pymc".')


def _difference(model: pm.Model, ours: Sequence[Evaluation], theirs: Sequence[Evaluation]) -> str | None:
    tolerance = 1e-5 if all(value.dtype == "float64" for value in model.value_vars) else 1e-2
    for step, our, their in zip(_STEPS, ours, theirs, strict=True):
        if not np.isclose(our.logp, their.logp, rtol=tolerance, atol=tolerance):
            return f"its log density is {our.logp:.8g} at a point where PyMC's is {their.logp:.8g}"
        if not np.isfinite(their.logp):
            continue
        for variable, a, b in zip(model.unobserved_RVs, our.variables, their.variables, strict=True):
            if a.shape != b.shape or not _close(a, b, tolerance):
                return f"its value of {variable.name!r} is not PyMC's"
        # The start often lies on a kink, where any slope is as good as another.
        if step and not _close(our.gradient, their.gradient, 10 * tolerance):
            return "its gradient is not PyMC's"
    slopes = [our.gradient for our in ours[1:] if np.isfinite(our.logp)]
    if slopes and not np.isfinite(slopes).all(axis=1).any():
        return "its gradient is not finite"
    return None


def _close(ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> bool:
    """Whether arrays agree wherever PyMC's is finite. Rounding in the largest entry reaches the others."""
    known = np.isfinite(theirs)
    floor = tolerance * 1e-3 * np.abs(theirs[known].astype(float)).max(initial=1.0)
    return bool(np.all(np.isclose(ours, theirs, rtol=tolerance, atol=floor) | ~known))
