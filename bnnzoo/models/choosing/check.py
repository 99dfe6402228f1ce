"""Scoring the chains on rows that were held back from them, beside a linear model and boosted trees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats
from threadpoolctl import threadpool_limits

from bnnzoo.data.dataset import Dataset
from bnnzoo.data.scaling import Scaling
from bnnzoo.data.terms import in_proportion
from bnnzoo.inference.mclmc import MCLMC
from bnnzoo.models.fitting.design import Design
from bnnzoo.models.fitting.rows import Rows
from bnnzoo.models.fitting.starts import Start
from bnnzoo.models.model import Model
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.models.prepared import Prepared
from bnnzoo.runtime.seeds import derive

type Estimator = Any

LINEAR, TREES = "a linear model", "boosted trees"
_LOWEST, _HIGHEST = 0.90, 0.985  # near enough to 95%, since a fold's two chains cover less than all eight
_FALSE_ALARM = 0.025  # for each doubt, as for one side of a 95% interval
_WORSE = 1.1  # the ratio of errors beyond which a baseline's lead matters
_INSTEAD = {LINEAR: "LastLayer(None) fits one.", TREES: "The function may have jumps. Raise effort."}
_PENALTIES = np.logspace(-3, 4, 8)  # of the ridge, from next to none to one that leaves only the mean
_TREES = {"max_iter": 40, "learning_rate": 0.2, "early_stopping": False, "random_state": 0}  # for speed
_MOST_COPIES = 1_000  # of a weighted fold's rows, as many as the largest plain fold has
_LEAST_PROBABILITY = 1e-6  # keeps the log loss finite at a class that training lacked


@dataclass(frozen=True, eq=False)
class HeldBack:
    """For each held-back row: its PIT, the chains' loss, and each baseline's."""

    pit: np.ndarray
    losses: np.ndarray
    baselines: Mapping[str, np.ndarray]
    classes: bool
    groups: int | None = None  # where there are any, they and not the rows are independent
    divided: bool = False  # each holds only some of a row's trials or events, so its error is smaller

    @property
    def coverage(self) -> float:
        """The share of the rows inside their central 95% interval."""
        return float(np.mean(np.abs(self.pit - 0.5) < 0.475))

    def __str__(self) -> str:
        own, others = self._error(self.losses), {k: self._error(v) for k, v in self.baselines.items()}
        if self.divided:
            errors = " and ".join(f"{own / v:.2f} times that of {k}" for k, v in others.items() if v)
        else:
            errors = f"{own:.3g}, against " + " and ".join(f"{v:.3g} for {k}" for k, v in others.items())
        units, measure = "parts of rows" if self.divided else "rows", "log loss" if self.classes else "RMSE"
        covered = f"On {len(self.pit):,} held-back {units}, 95% intervals covered {self.coverage:.1%}."
        return covered + f" The {measure} was {errors}." * bool(others and errors)

    def doubts(self) -> list[str]:
        """A sentence for each fault that is beyond chance."""
        rows, found = self.groups or len(self.pit), []
        covered = round(self.coverage * rows)
        if stats.binom.cdf(covered, rows, _LOWEST) < _FALSE_ALARM:
            found.append("The intervals are too narrow. Raise effort, and check them on rows of your own.")
        if stats.binom.sf(covered - 1, rows, _HIGHEST) < _FALSE_ALARM:
            found.append("The intervals are too wide. Raise effort, and check them on rows of your own.")
        better = [name for name, losses in self.baselines.items() if self._beaten_by(losses)]
        return found + [f"{name.capitalize()} did better. {_INSTEAD[name]}" for name in better]

    def _error(self, losses: np.ndarray) -> float:
        return float(losses.mean() if self.classes else np.sqrt(losses.mean()))

    def _beaten_by(self, losses: np.ndarray) -> bool:
        lead = self.losses - losses
        units = self.groups or len(lead)
        if units < 2 or self._error(self.losses) <= _WORSE * self._error(losses):
            return False
        return bool(lead.mean() > stats.t.isf(_FALSE_ALARM, units - 1) * lead.std(ddof=1) / np.sqrt(units))


def run_held_back(
    model: Model,
    design: Design,
    starts: Sequence[Start],
    held: Sequence[np.ndarray],
    backend: MCLMC,
    seed: int,
) -> tuple[HeldBack, list[Start]]:
    """Run each start's chain without the fold that its training did not see, and score it on that fold.

    Also gives where the chains ended, so that this run is the burn-in of one on all rows.
    """
    rows, scores, ends = design.rows, [], []
    counted = [_copies(rows, fold) for fold in held]
    for index, fold in enumerate(held):
        own, part = starts[index :: len(held)], replace(design, used=np.setdiff1d(design.used, fold))
        prepared = Prepared(model, part, seed, {}, starts=own)
        fit = prepared._unjudged(replace(backend, chains=len(own)), derive(seed, "check", index), False)
        scored = rows[counted[index]]
        scored = replace(scored, terms=replace(scored.terms, groups=None))  # its groups are new to the fit
        scores.append([fit.pit(scored, scored.y), _losses(fit, scored)])
        ends += [_end(fit, chain, start) for chain, start in enumerate(own)]
    # A censored y is only a bound, on which the baselines can be neither fitted nor scored. They run in turn,
    # since scikit-learn resets the warning filters, and on threads it would lose the user's.
    by_fold = [{}] if rows.response.censored else [baseline_losses(rows, each) for each in counted]
    baselines = {name: np.concatenate([each[name] for each in by_fold]) for name in by_fold[0]}
    pit, losses = np.hstack(scores)
    groups = None if rows.terms.groups is None else len(np.unique(rows.terms.groups[np.concatenate(held)]))
    return HeldBack(pit, losses, baselines, bool(rows.labels), groups), ends


def _copies(rows: Rows, fold: np.ndarray) -> np.ndarray:
    """A fold's positions, each as often as its weight asks, so that every copy gets a PIT of its own."""
    weights = rows.weights[fold]
    return fold[in_proportion(weights, max(min(round(weights.sum()), _MOST_COPIES), len(fold)))]


def _losses(fit: Posterior, held: Dataset) -> np.ndarray:
    if fit.classes is not None:
        return -fit.log_density(held, held.y)
    return (fit.function(held, "response").values.mean((0, 1)) - held.y) ** 2


def _end(fit: Posterior, chain: int, start: Start) -> Start:
    """A chain's last draw, whose training includes the gradients that led to it."""
    last = fit.idata["posterior"].isel(chain=chain, draw=-1)
    weights = {name: last[name].values for name in start.weights}
    parameters = {name: float(last[name]) for name in start.parameters}
    return Start(weights, parameters, start.passes + fit.cost.gradients / fit.draws.chains)


def baseline_losses(rows: Rows, fold: np.ndarray) -> dict[str, np.ndarray]:
    """Each baseline's squared error or log loss at the rows of `fold`, after a fit to the others."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from sklearn.linear_model import LogisticRegression, RidgeCV

    X, y, weights = Scaling.of(rows.X).apply(rows.X), rows.response.numbers(rows.y), rows.terms.weights
    fit, shift = np.setdiff1d(np.arange(len(rows)), fold), None if rows.labels else rows.terms.shift
    size = rows.response.sizes(rows.terms, len(rows))
    if shift is not None and rows.response.log_link:
        size = np.exp(shift)
    elif shift is not None and rows.response.additive:
        y = y - shift
    if np.ptp(size) or size[0] != 1:  # the model is of the rate, and a row counts by its size
        y, weights = y / np.where(size > 0, size, 1), size / size.mean() * rows.weights
    data, seen = (X[fit], y[fit], None if weights is None else weights[fit]), np.unique(y[fit])

    def losses(model: Estimator) -> np.ndarray:
        if not rows.labels:
            mean = model.fit(*data).predict(X[fold]) if len(seen) > 1 else seen
            return (size[fold] * (mean - y[fold])) ** 2
        chances = np.zeros((len(fold), y.max() + 1))
        chances[:, seen] = model.fit(*data).predict_proba(X[fold]) if len(seen) > 1 else 1
        return -np.log(np.maximum(chances[np.arange(len(fold)), y[fold]], _LEAST_PROBABILITY))

    def logistic_losses(model: Estimator) -> np.ndarray:
        """For successes out of trials, where each row is entered once as a success and once as a failure."""
        counts = np.tile((size * rows.weights)[fit], 2) * np.append(y[fit], 1 - y[fit])
        model.fit(np.tile(X[fit], (2, 1)), np.repeat([1, 0], len(fit)), counts)
        return (size[fold] * (model.predict_proba(X[fold])[:, 1] - y[fold])) ** 2

    shares = not rows.labels and rows.response.support == (0, 1) and len(seen) > 1
    linear = LogisticRegression(max_iter=2_000) if rows.labels or shares else RidgeCV(_PENALTIES)
    trees = HistGradientBoostingClassifier if rows.labels else HistGradientBoostingRegressor
    with threadpool_limits(1, "openmp"):  # so that its sums do not depend on the cores
        return {LINEAR: (logistic_losses if shares else losses)(linear), TREES: losses(trees(**_TREES))}
