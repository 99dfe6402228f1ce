"""Running each backend on each split, and keeping what a comparison needs of it."""

import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bnnzoo.evaluation.arrays import as_draws
from bnnzoo.models.model import BaseModel, PreparedModel
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.models.scoring import encoded
from bnnzoo.runtime import seeds
from bnnzoo.runtime.errors import DataWarning
from bnnzoo.runtime.progress import say
from bnnzoo.studies.common.attempt import FAILED, Outcome, attempt, pass_on_warnings
from bnnzoo.studies.common.holdout import Fold, RawRows
from bnnzoo.studies.common.runner import Runner
from bnnzoo.studies.common.scores import score_rows
from bnnzoo.studies.compare.measuring import WORST_FIRST, Row, posterior_row
from bnnzoo.studies.compare.methods import Contender, is_baseline, is_nuts

_MOST_POINTS = 500


@dataclass(frozen=True, eq=False)
class BackendRun:
    """One backend on one split: a fit with its held-out scores, or the reason that there is none.

    `mean` and `sd` are the function's at up to 500 held-out rows. For classes they are of the logits,
    since near 0 or 1 a probability hides the difference between two fits.
    """

    posterior: Posterior | None = None
    scores: pd.DataFrame = field(default_factory=pd.DataFrame)
    mean: np.ndarray = field(default_factory=lambda: np.empty(0))
    sd: np.ndarray = field(default_factory=lambda: np.empty(0))
    failure: str = ""
    reason: str = ""
    row: Row = field(default_factory=dict)

    @property
    def verdict(self) -> str:
        """That of the fit's diagnostics, or "refused" or "failed"."""
        return self.failure if self.posterior is None else self.posterior.diagnostics.verdict


@dataclass(frozen=True, eq=False)
class Split:
    """Every backend's run on one split, and the reference's second run where there is one.

    `timings` are those of `prepare`, which each fit's own include. `shared_seconds` is all the time that
    belongs to no one backend.
    """

    train: RawRows
    test: RawRows
    runs: dict[str, BackendRun]
    again: BackendRun | None
    timings: Mapping[str, float]
    shared_seconds: float
    prepared: PreparedModel | None = None


@dataclass(frozen=True, eq=False)
class _TrainedFold:
    rows: Fold
    prepared: PreparedModel
    seed: int
    seconds: float
    missing: str


@dataclass(frozen=True)
class _BackendJob:
    fold: int
    backend: str
    again: bool = False

    @property
    def label(self) -> str:
        return f"{self.backend} again" if self.again else self.backend

    def __str__(self) -> str:
        return f"{self.label}, fold {self.fold + 1}"


def worst(runs: Sequence[BackendRun]) -> BackendRun:
    """The first of a backend's runs that has its worst verdict."""
    return min(runs, key=lambda run: WORST_FIRST.index(run.verdict))


def run_splits(
    model: BaseModel,
    folds: Sequence[Fold],
    backends: Mapping[str, Any],
    *,
    prob: float,
    seed: int,
    missing: str,
    workers: int | None,
    scheduler: str | None,
    progress: bool,
) -> tuple[tuple[Split, ...], str | None, str | None]:
    """The splits, and the labels of the reference and of the NUTS that scores are paired with.

    Each fold is trained once, here. Each backend then runs on it, and the reference a second time.
    """
    checked = {
        name: attempt(partial(model.check_inference, None if is_baseline(one) else one))
        for name, one in backends.items()
    }
    if all(outcome.status == FAILED for outcome in checked.values()):  # There is nothing to train for.
        refused = {name: _as_run(outcome) for name, outcome in checked.items()}
        return (Split(*folds[0], refused, None, {}, 0.0),), *_reference(backends, [refused])
    trained = [
        _train(model, fold, seeds.derive(seed, "fold", number), missing, progress)
        for number, fold in enumerate(folds, start=1)
    ]
    here, numbers = workers is None and scheduler is None, range(len(folds))
    work = partial(_fit_and_score, trained, backends, prob, progress and here)
    with Runner(work, workers, scheduler, progress) as runner:
        label = "" if here else "Comparing"  # In this process, each fit shows its own bar.
        outcomes = dict(runner.run([_BackendJob(k, name) for k in numbers for name in backends], label))
        runs = [{name: _as_run(outcomes[_BackendJob(k, name)]) for name in backends} for k in numbers]
        reference, nuts = _reference(backends, runs)
        repeats = [
            _BackendJob(k, reference, True) for k in numbers if reference and runs[k][reference].posterior
        ]
        outcomes |= runner.run(repeats, label)
    pass_on_warnings(outcomes.values())
    again = {job.fold: _as_run(outcomes[job]) for job in repeats}
    return tuple(_split(trained[k], runs[k], again.get(k)) for k in numbers), reference, nuts


def _reference(
    backends: Mapping[str, Contender], runs: Sequence[Mapping[str, BackendRun]]
) -> tuple[str | None, str | None]:
    """The reference, and the first NUTS with the best verdict over all folds.

    They are one, unless that NUTS did not converge and others did. Of those, the highest ESS wins.
    """
    weakest = {name: worst([fold[name] for fold in runs]) for name in backends}
    ranks = {name: WORST_FIRST.index(weakest[name].verdict) for name in backends if is_nuts(backends[name])}
    nuts = max(ranks, key=ranks.__getitem__, default=None)
    converged = {name: run.row["ess"] for name, run in weakest.items() if run.verdict == "converged"}
    return nuts if nuts in converged else max(converged, key=converged.__getitem__, default=nuts), nuts


def prepare_quietly(
    model: BaseModel, rows: RawRows, seed: int, missing: str, progress: bool
) -> PreparedModel:
    """The model prepared on rows whose warnings `hold_out` has given."""
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        return model.prepare(
            rows.X, rows.y, seed=seed, progress=progress, missing=missing, **rows.terms.given()
        )


def some_rows(posterior: Posterior, test: RawRows) -> np.ndarray:
    """The encoded held-out rows at which functions are compared."""
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        rows = encoded(posterior, test.X)
    return rows[:: -(-len(rows) // _MOST_POINTS)]


def _train(model: BaseModel, fold: Fold, seed: int, missing: str, progress: bool) -> _TrainedFold:
    start = time.perf_counter()
    prepared = prepare_quietly(model, fold[0], seed, missing, progress)
    prepared.settle()  # Otherwise the first backend would be charged for it.
    return _TrainedFold(fold, prepared, seed, time.perf_counter() - start, missing)


def _fit_and_score(
    folds: Sequence[_TrainedFold], backends: Mapping[str, Any], prob: float, progress: bool, job: _BackendJob
) -> BackendRun:
    fold = folds[job.fold]
    (train, test), method, seed = fold.rows, backends[job.backend], seeds.derive(fold.seed, job.label)
    say(f"Running {job if len(folds) > 1 else job.label}", progress)
    if is_baseline(method):
        posterior = method.fit(
            train.X, train.y, seed=seed, progress=progress, missing=fold.missing, **train.terms.given()
        )
    else:  # A second run from the same starts could hide that the first depends on them.
        prepared = fold.prepared.with_starts(seed) if job.again else fold.prepared
        posterior = prepared.infer(method, seed=seed, progress=progress)
    row = posterior_row(posterior, None if is_baseline(method) else fold.prepared.timings)
    scores = score_rows(posterior, test.X, test.y, fold.seed, prob, **test.terms.given())
    if test.terms.groups is not None:  # as they are numbered over all folds
        scores["group"] = test.terms.groups
    scale = "response" if posterior.classes is None else "link"
    draws = as_draws(posterior.function(some_rows(posterior, test), scale), classes=True)
    if draws.ndim == 3:  # Adding one number to every class's logit changes nothing.
        draws = draws - draws.mean(axis=2, keepdims=True)
    return BackendRun(posterior, scores, draws.mean(axis=0).ravel(), draws.std(axis=0).ravel(), row=row)


def _as_run(outcome: Outcome[Any]) -> BackendRun:
    return outcome.value or BackendRun(
        failure="refused" if outcome.refused else FAILED, reason=outcome.reason
    )


def _split(fold: _TrainedFold, runs: dict[str, BackendRun], again: BackendRun | None) -> Split:
    timings = dict(fold.prepared.timings)
    # A full network trains its starts when the first backend asks for them.
    late = max(run.row.get("train_seconds", 0) for run in runs.values())
    return Split(*fold.rows, runs, again, timings, fold.seconds + late, fold.prepared)
