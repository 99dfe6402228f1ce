"""Scoring the chains on the rows that were held back from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import stats

from bnnzoo.data.encoder import Encoded
from bnnzoo.data.terms import in_proportion
from bnnzoo.inference.mclmc import MCLMC
from bnnzoo.models.choosing.yardsticks import LINEAR, TREES, yardstick_losses
from bnnzoo.models.fitting.design import Design
from bnnzoo.models.fitting.starts import Start
from bnnzoo.models.model import Model
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.models.prepared import Prepared
from bnnzoo.runtime.seeds import derive
from bnnzoo.runtime.threads import parallel_map

_LOWEST, _HIGHEST = 0.90, 0.985  # near enough to 95%, since a fold's two chains cover less than all eight
_FALSE_ALARM = 0.025  # for each doubt
_WORSE = 1.1  # the ratio of errors beyond which a yardstick's lead matters
_INSTEAD = {LINEAR: "LastLayer(None) fits one.", TREES: "The function may have jumps. Raise effort."}


@dataclass(frozen=True, eq=False)
class HeldBack:
    """For each held-back row: its PIT, the chains' loss, and each yardstick's."""

    pit: np.ndarray
    losses: np.ndarray
    yardsticks: Mapping[str, np.ndarray]
    classes: bool

    @property
    def coverage(self) -> float:
        """The share of the rows inside their central 95% interval."""
        return float(np.mean(np.abs(self.pit - 0.5) < 0.475))

    def __str__(self) -> str:
        others = " and ".join(f"{self._error(each):.3g} for {name}" for name, each in self.yardsticks.items())
        measure = "log loss" if self.classes else "RMSE"
        return (
            f"On {len(self.pit):,} held-back rows, 95% intervals covered {self.coverage:.1%}. "
            f"The {measure} was {self._error(self.losses):.3g}, against {others}."
        )

    def doubts(self) -> list[str]:
        """A sentence for each fault that is beyond chance."""
        rows, found = len(self.pit), []
        covered = round(self.coverage * rows)
        if stats.binom.cdf(covered, rows, _LOWEST) < _FALSE_ALARM:
            found.append("The intervals are too narrow. Raise effort, and check them on rows of your own.")
        if stats.binom.sf(covered - 1, rows, _HIGHEST) < _FALSE_ALARM:
            found.append("The intervals are too wide. Raise effort, and check them on rows of your own.")
        better = [name for name, losses in self.yardsticks.items() if self._beaten_by(losses)]
        return found + [f"{name.capitalize()} did better. {_INSTEAD[name]}" for name in better]

    def _error(self, losses: np.ndarray) -> float:
        return float(losses.mean() if self.classes else np.sqrt(losses.mean()))

    def _beaten_by(self, losses: np.ndarray) -> bool:
        lead = self.losses - losses
        if len(lead) < 2 or self._error(self.losses) <= _WORSE * self._error(losses):
            return False
        return bool(lead.mean() > stats.t.isf(_FALSE_ALARM, len(lead) - 1) * stats.sem(lead))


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
    for index, fold in enumerate(held):
        own, part = starts[index :: len(held)], replace(design, used=np.setdiff1d(design.used, fold))
        prepared = Prepared(model, part, seed, {}, starts=own)
        fit = prepared._unjudged(replace(backend, chains=len(own)), derive(seed, "check", index), False)
        X, y, terms = rows.X[fold].view(Encoded), rows.y[fold], rows.terms[fold].shifting()
        scores.append([fit.pit(X, y, **terms), _losses(fit, X, y, terms)])
        ends += [_end(fit, chain, start) for chain, start in enumerate(own)]
    weights = rows.terms[np.concatenate(held)].weights
    counted = slice(None) if weights is None else in_proportion(weights, len(weights))
    pit, losses = np.hstack(scores)[:, counted]
    by_fold = parallel_map(partial(yardstick_losses, rows), held)
    yardsticks = {name: np.concatenate([each[name] for each in by_fold])[counted] for name in by_fold[0]}
    return HeldBack(pit, losses, yardsticks, bool(rows.labels)), ends


def _losses(fit: Posterior, X: np.ndarray, y: np.ndarray, terms: Mapping[str, np.ndarray]) -> np.ndarray:
    if fit.classes is not None:
        return -fit.log_density(X, y, **terms)
    return (fit.function(X, "response", **terms).values.mean((0, 1)) - y) ** 2


def _end(fit: Posterior, chain: int, start: Start) -> Start:
    """A chain's last draw, whose training includes the gradients that led to it."""
    last = fit.idata["posterior"].isel(chain=chain, draw=-1)
    weights = {name: last[name].values for name in start.weights}
    parameters = {name: float(last[name]) for name in start.parameters}
    return Start(weights, parameters, start.passes + fit.cost.gradients / fit.draws.chains)
