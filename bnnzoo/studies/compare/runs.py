"""Running each backend on one split, and keeping what a comparison needs of it."""

import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bnnzoo.evaluation.arrays import as_draws
from bnnzoo.models.scoring import by_row, encoded
from bnnzoo.runtime import progress as report
from bnnzoo.runtime import seeds
from bnnzoo.runtime.errors import BnnzooError, ConvergenceWarning, InputError
from bnnzoo.studies.common.holdout import Fold, Rows

if TYPE_CHECKING:
    from bnnzoo.models.posterior.posterior import Posterior

_MOST_POINTS = 500


@dataclass(frozen=True, eq=False)
class Run:
    """One backend on one split: a fit with its held-out scores, or the reason that there is none.

    `mean` and `sd` are the function's at up to 500 held-out rows. For classes they are of the logits,
    since near 0 or 1 a probability hides the difference between two fits.
    """

    posterior: "Posterior | None" = None
    scores: pd.DataFrame = field(default_factory=pd.DataFrame)
    mean: np.ndarray = field(default_factory=lambda: np.empty(0))
    sd: np.ndarray = field(default_factory=lambda: np.empty(0))
    failure: str = ""
    reason: str = ""


@dataclass(frozen=True, eq=False)
class Split:
    """Every backend's run on one split, and the reference's second run where there is one.

    `timings` are those of `prepare`, which each fit's own include. `shared_seconds` is all the time that
    belongs to no one backend.
    """

    train: Rows
    test: Rows
    runs: dict[str, Run]
    again: Run | None
    timings: Mapping[str, float]
    shared_seconds: float


def attempt(fit: Callable[[], "Posterior"], test: Rows, prob: float, seed: int) -> Run:
    """Fit and score. A refusal or a breakdown, even in a user's own backend, becomes the result."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # The caller reports the diagnostics.
            posterior = fit()
        scores = by_row(posterior, test.X, test.y, prob, seed)
        rows = encoded(posterior, test.X)
        points = rows[:: -(-len(rows) // _MOST_POINTS)]
        draws = as_draws(
            posterior.function(points, "response" if posterior.classes is None else "link"), classes=True
        )
    except Exception as error:
        reason = str(error) if isinstance(error, BnnzooError) else f"{type(error).__name__}: {error}"
        return Run(failure="refused" if isinstance(error, InputError) else "failed", reason=reason)
    if draws.ndim == 3:  # Adding one number to every class's logit changes nothing.
        draws = draws - draws.mean(axis=2, keepdims=True)
    return Run(posterior, scores, draws.mean(axis=0).ravel(), draws.std(axis=0).ravel())


def run_split(
    model: Any,
    fold: Fold,
    backends: Mapping[str, Any],
    reference: str | None,
    *,
    prob: float,
    seed: int,
    missing: str,
    progress: bool,
) -> Split:
    """Train once, then run each backend, and the `reference` a second time from another seed."""
    train, test = fold
    start = time.perf_counter()
    prepared = model.prepare(train.X, train.y, seed=seed, progress=progress, missing=missing)
    for member in getattr(prepared, "members", [prepared]):
        member.target()  # This sets the prior's scales, or the first backend would be charged for it.
    seconds, timings = time.perf_counter() - start, dict(prepared.timings)

    def run(name: str, label: str) -> Run:
        report.say(f"Running {label}", progress)
        fit = partial(prepared.infer, backends[name], seed=seeds.derive(seed, label), progress=progress)
        return attempt(fit, test, prob, seed)

    runs = {name: run(name, name) for name in backends}
    again = run(reference, f"{reference} again") if reference and not runs[reference].failure else None
    # A full network trains its starts when the first backend asks for them.
    late = [
        one.posterior.timings["train"] - timings.get("train", 0) for one in runs.values() if one.posterior
    ]
    return Split(train, test, runs, again, timings, seconds + max(late, default=0))
