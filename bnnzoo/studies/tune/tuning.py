"""Searching the prior, width, depth and learning rate by cross-validation."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from bnnzoo.evaluation.calibration import ks
from bnnzoo.evaluation.scores import mean_and_error
from bnnzoo.runtime import checks, seeds
from bnnzoo.runtime.errors import ConvergenceWarning, FitError, InputError, require_extra, warn
from bnnzoo.runtime.progress import bar
from bnnzoo.studies.common import tables
from bnnzoo.studies.common.holdout import Fold, hold_out
from bnnzoo.studies.compare.comparison import as_backend
from bnnzoo.studies.compare.runs import Run, attempt
from bnnzoo.studies.compare.table import headline
from bnnzoo.studies.tune.log import Log, Trial, fingerprint
from bnnzoo.studies.tune.space import Space

if TYPE_CHECKING:
    from bnnzoo.models.posterior.posterior import Posterior

SCORES = ("log_density", "crps", "ks")


@dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """What `tune` found.

    Attributes
    ----------
    model, inference
        The winner, ready for `model.fit(X, y, inference=inference)` on all rows, which `fit` does.
    trials : DataFrame
        Each trial's setting, cross-validated score, `status` and `reason`. Trial 0 is the starting model.
    best : int
        The winner's trial. Its cross-validated score is flattered by having been chosen.
    test_scores : DataFrame
        On rows that the search never saw: the `winner`'s scores with their `se`, the `start`'s, and the
        paired `difference` with its `difference_se`.
    posterior : Posterior
        The winner's fit to the search's rows, which gave those scores.
    """

    model: Any
    inference: Any
    trials: pd.DataFrame
    best: int
    test_scores: pd.DataFrame
    posterior: "Posterior"
    seed: int

    def fit(
        self, X: Any, y: Any, *, seed: int | None = None, progress: bool = True, missing: str = "refuse"
    ) -> "Posterior":
        """Fit the winning model with the winning backend."""
        return self.model.fit(X, y, inference=self.inference, seed=seed, progress=progress, missing=missing)

    def __repr__(self) -> str:
        failed = int((self.trials["status"] == "failed").sum())
        backend = "" if self.inference is None else f"\n{self.inference!r}"
        return (
            f"Trial {self.best} won, of {len(self.trials)} ({failed} failed; seed {self.seed}):\n"
            f"{self.model!r}{backend}\n\nOn rows that the search never saw:\n{tables.text(self.test_scores)}"
        )


def _run(space: Space, setting: dict[str, int], fold: Fold, seed: int, missing: str) -> Run:
    (model, inference), (train, test) = space.build(setting), fold
    return attempt(
        lambda: model.fit(train.X, train.y, inference=inference, seed=seed, progress=False, missing=missing),
        test,
        0.95,
        seed,
    )


def _trial(
    space: Space, setting: dict[str, int], folds: Sequence[Fold], score: str, seed: int, missing: str
) -> Trial:
    """Every setting meets the same folds and seeds, so that luck differs less between them."""
    start, parts, problems = time.perf_counter(), [], list[str]()
    for number, fold in enumerate(folds):
        run = _run(space, setting, fold, seeds.derive(seed, "fold", number), missing)
        if run.posterior is None:
            return Trial(setting, None, "failed", run.reason, time.perf_counter() - start)
        if score == "crps" and "crps" not in run.scores:
            raise InputError('CRPS is for a numeric y. For classes, use score="log_density".')
        parts.append(run.scores)
        problems += run.posterior.diagnostics.problems
    rows, seconds = pd.concat(parts), time.perf_counter() - start
    value = ks(rows["pit"]).statistic if score == "ks" else float(rows[score].mean(skipna=False))
    if not math.isfinite(value):
        return Trial(setting, None, "failed", f"The {score} is {value}.", seconds)
    return Trial(setting, value, "flagged" if problems else "ok", "".join(problems[:1]), seconds)


def _loss(trial: Trial, score: str) -> float:
    return math.inf if trial.score is None else -trial.score if score == "log_density" else trial.score


def _test_scores(winner: Run, start: Run) -> pd.DataFrame:
    ours, theirs = headline(winner.scores), {} if start.failure else headline(start.scores)
    rows = {}
    for name, values in ours.items():
        other = theirs.get(name, values * math.nan)
        rows[name] = (*mean_and_error(values), other.mean(), *mean_and_error(values - other))
    distances = [math.nan if run.failure else ks(run.scores["pit"]).statistic for run in (winner, start)]
    rows["ks"] = (distances[0], math.nan, distances[1], distances[0] - distances[1], math.nan)
    columns = ["winner", "se", "start", "difference", "difference_se"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("score")


def tune(
    model: Any,
    X: Any,
    y: Any,
    *,
    inference: Any = None,
    score: str = "log_density",
    trials: int = 20,
    folds: int = 5,
    test: Any = None,
    space: Mapping[str, Sequence[Any] | None] | None = None,
    storage: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    missing: str = "refuse",
    progress: bool = True,
) -> Tuning:
    """Search the prior, width, depth and learning rate with Optuna, and score the winner on unseen rows.

    Parameters
    ----------
    model
        The starting setting, which is trial 0. Whatever is not searched stays as it is here.
    X, y
        As for `fit`.
    inference : backend, optional
        By default NUTS. For a `FullNetwork` with `ADVI`, the learning rate searched is ADVI's.
    score : {"log_density", "crps", "ks"}
        Computed on the pooled out-of-fold rows. KS rewards calibration alone, however poor the fit.
    trials : int
        How many settings to try, the start included. None is tried twice.
    folds : int
    test : float or (X_test, y_test), optional
        The share of rows that the search never sees, 0.2 by default, or other rows to score the winner on.
    space : dict, optional
        A list of values for any of "prior", "width", "depth" and "learning_rate", or None to fix that one.
    storage : path, optional
        A JSON file that keeps each finished trial. Running again resumes, or adds trials, and ends as one
        unbroken run would.
    seed : int, optional
    missing, progress
        As for `fit`.
    """
    require_extra("optuna", "tune", "bnnzoo.tune")
    checks.choice("score", score, SCORES)
    dials = Space.around(model, None if inference is None else as_backend(inference), space)
    wanted = min(checks.count("trials", trials), dials.size + 1)
    log = Log.open(storage, seed)
    [final] = hold_out(X, y, test, None, seeds.derive(log.seed, "test"), missing)
    searched, own = final[0], seeds.derive(log.seed, "folds")
    inner = hold_out(
        searched.X, searched.y, None, checks.count("folds", folds, 2), own, missing, same_size=True
    )
    log.claim(
        rows=fingerprint(searched),
        model=model,
        inference=dials.inference,
        space=dials.values,
        score=score,
        folds=folds,
        missing=missing,
    )

    with bar(wanted, "Tuning", progress, unit="trial", initial=min(len(log.trials), wanted)) as shown:
        while len(log.trials) < wanted:
            tried = [(trial.setting, _loss(trial, score)) for trial in log.trials[1:]]
            setting = dials.propose(tried, log.seed) if log.trials else {}
            log.add(_trial(dials, setting, inner, score, log.seed, missing))
            shown.update()

    done = log.trials[:wanted]
    best = min(range(wanted), key=lambda number: _loss(done[number], score))
    if done[best].score is None:
        raise FitError(f"Every trial failed. The first: {done[0].reason}")
    last_seed = seeds.derive(log.seed, "winner")
    winner = _run(dials, done[best].setting, final, last_seed, missing)
    if winner.posterior is None:
        raise FitError(f"Trial {best} won, but its fit to all the search's rows failed: {winner.reason}")
    if not winner.posterior.diagnostics.ok:
        warn(
            f"The winner has not converged. {' '.join(winner.posterior.diagnostics.problems)}",
            ConvergenceWarning,
        )
    start = _run(dials, {}, final, last_seed, missing) if best else winner
    table = pd.DataFrame(
        {
            **dials.describe(t.setting),
            score: t.score,
            "status": t.status,
            "reason": t.reason,
            "seconds": t.seconds,
        }
        for t in done
    )
    table = table.assign(prior=table["prior"].map(repr)).rename_axis("trial")
    return Tuning(
        *dials.build(done[best].setting), table, best, _test_scores(winner, start), winner.posterior, log.seed
    )
