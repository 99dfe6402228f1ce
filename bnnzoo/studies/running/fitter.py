"""The data of one replicate, and the fits that its methods make and share."""

import copy
import dataclasses
import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bnnzoo.evaluation.arrays import as_floats
from bnnzoo.runtime import seeds
from bnnzoo.runtime.clock import Stopwatch
from bnnzoo.studies.design.cases import Case
from bnnzoo.studies.design.fingerprint import fingerprint, is_ours
from bnnzoo.studies.design.methods import Method, network_of
from bnnzoo.studies.problems import Problem, realize


def seed_for(seed: int, *labels: str | int) -> int:
    """A derived seed of 32 bits, which every library takes."""
    return seeds.derive(seed, *labels) % 2**32


@dataclass(frozen=True, eq=False)
class Data:
    """What every method in a replicate is given, and is judged against.

    Attributes
    ----------
    problem : Problem
        With this replicate's own truth, if that varies.
    X, y : ndarray
        The n rows to fit.
    grid, truth : ndarray
        The problem's grid, and the truth on it.
    X_test, y_test : ndarray
        Fresh rows that no method sees.
    seed : int
        The replicate's own, from which the others derive.
    """

    problem: Problem
    X: np.ndarray
    y: np.ndarray
    grid: np.ndarray
    truth: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    seed: int


def simulate(study_seed: int, case: Case, n: int, replicate: int, test: int) -> Data:
    """The data of one replicate. They depend on nothing else in the design."""
    seed = seeds.derive(study_seed, case.name, n, replicate)
    problem = realize(case.problem, seed_for(seed, "truth"))
    X, y = problem.sample(n, seed=seed_for(seed, "rows"))
    X_test, y_test = problem.sample(test, seed=seed_for(seed, "test")) if test else (X[:0], y[:0])
    grid = problem.grid()
    return Data(problem, X, y, grid, as_floats("The truth", problem.truth(grid)), X_test, y_test, seed)


@dataclass(frozen=True)
class Fitted:
    """A method's result, what it was inferred from (or None), and its seconds apart from compiling."""

    posterior: Any
    prepared: Any
    seconds: float


class Fitter:
    """Fits methods to one replicate's data, doing once whatever they have in common.

    Shared work is seeded by the network alone, so a method gets the same result with or without the others.
    Each method is charged the seconds of all the work that it uses.
    """

    def __init__(self, data: Data, n: int) -> None:
        self._data, self._n = data, n
        self._done: dict[str, tuple[Any, float]] = {}

    def fit(self, method: Method) -> Fitted:
        """Fit one method."""
        data, model, inference = self._data, method.model_at(self._n), method.inference
        own_seed = seed_for(data.seed, "method", method.name)
        if not is_ours(model):
            posterior, seconds = _timed(lambda: _fit_users(model, data, inference, own_seed))
            return Fitted(posterior, None, seconds)

        for library in ("pymc", "blackjax", "arviz", *(["keras"] if network_of(model) else [])):
            importlib.import_module(library)  # here, so that a worker's first fit is not charged for it
        common = {"seed": seed_for(data.seed, "network", fingerprint(network_of(model))), "progress": False}
        if hasattr(model, "last_layer") or not hasattr(model, "prepare"):
            posterior, seconds = self._once(
                (model, inference), lambda: model.fit(data.X, data.y, inference=inference, **common)
            )
            return Fitted(posterior, None, seconds)

        base = dataclasses.replace(model, prior=type(model)().prior) if model.name == "last-layer" else model
        shared, training = self._once(base, lambda: base.prepare(data.X, data.y, **common))
        prepared = shared if base == model else self._once(model, lambda: shared.with_prior(model.prior))[0]
        posterior, seconds = _timed(lambda: prepared.infer(inference, seed=own_seed, progress=False))
        return Fitted(posterior, prepared, training + seconds)

    def _once(self, specification: object, work: Callable[[], Any]) -> tuple[Any, float]:
        key = fingerprint(specification)
        if key not in self._done:
            self._done[key] = _timed(work)
        return self._done[key]


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    watch = Stopwatch()
    with watch.stage("sample"):  # any stage would do: each leaves out compiling
        result = work()
    return result, watch.seconds["sample"]


def _fit_users(model: Any, data: Data, inference: Any, seed: int) -> Any:
    """Call a copy of a user's method on a copy of the rows, so that no fit leaves a trace on another."""
    model = copy.deepcopy(model)
    fit = getattr(model, "fit", model)
    extras: dict[str, Any] = {} if inference is None else {"inference": inference}
    if "progress" in inspect.signature(fit).parameters:
        extras["progress"] = False
    return fit(data.X.copy(), data.y.copy(), seed=seed, **extras)
