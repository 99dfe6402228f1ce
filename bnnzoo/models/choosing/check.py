"""Scoring the chains on the rows that were held back from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from bnnzoo.data.encoder import Encoded
from bnnzoo.inference.mclmc import MCLMC
from bnnzoo.models.choosing.linear import linear_losses
from bnnzoo.models.fitting.design import Design
from bnnzoo.models.fitting.starts import Start
from bnnzoo.models.model import Model
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.models.prepared import Prepared
from bnnzoo.runtime.seeds import derive

_LOWEST, _HIGHEST = 0.92, 0.985  # coverage that is near enough to 95%
_FALSE_ALARM = 0.025
_WORSE = 1.1  # the ratio of losses beyond which a linear model's lead matters


@dataclass(frozen=True, eq=False)
class HeldBack:
    """For each held-back row: its PIT, and the loss of the chains and of a linear model."""

    pit: np.ndarray
    losses: np.ndarray
    linear: np.ndarray
    classes: bool

    @property
    def coverage(self) -> float:
        """The share of the rows inside their central 95% interval."""
        return float(np.mean(np.abs(self.pit - 0.5) < 0.475))

    def __str__(self) -> str:
        name, power = ("log loss", 1.0) if self.classes else ("RMSE", 0.5)
        ours, linear = (losses.mean() ** power for losses in (self.losses, self.linear))
        return (
            f"On {len(self.pit):,} held-back rows, 95% intervals covered {self.coverage:.1%}, "
            f"and the {name} was {ours:.3g} against a linear model's {linear:.3g}."
        )

    def doubts(self) -> list[str]:
        """A sentence for each fault that is beyond chance."""
        rows, found = len(self.pit), []
        covered, lead = round(self.coverage * rows), self.losses - self.linear
        if stats.binom.cdf(covered, rows, _LOWEST) < _FALSE_ALARM:
            found.append("The intervals are too narrow. Raise effort, and check them on rows of your own.")
        if stats.binom.sf(covered - 1, rows, _HIGHEST) < _FALSE_ALARM:
            found.append("The intervals are too wide. Raise effort, and check them on rows of your own.")
        beyond_chance = lead.mean() > stats.t.isf(_FALSE_ALARM, rows - 1) * stats.sem(lead)
        if beyond_chance and self.losses.mean() > _WORSE * self.linear.mean():
            found.append("A linear model predicts better. LastLayer(None) fits one.")
        return found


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
        fit = prepared.infer_quietly(replace(backend, chains=len(own)), derive(seed, "check", index), False)
        X, y = rows.X[fold].view(Encoded), rows.y[fold]
        scores.append([fit.pit(X, y), _losses(fit, X, y), linear_losses(part, fold)])
        ends += [_end(fit, chain, start) for chain, start in enumerate(own)]
    pit, losses, linear = np.hstack(scores)
    return HeldBack(pit, losses, linear, bool(rows.labels)), ends


def _losses(fit: Posterior, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    if fit.classes is not None:
        return -fit.log_density(X, y)
    return (fit.function(X).values.mean((0, 1)) - y) ** 2


def _end(fit: Posterior, chain: int, start: Start) -> Start:
    """A chain's last draw, whose training includes the gradients that led to it."""
    last = fit.idata["posterior"].isel(chain=chain, draw=-1)
    weights = {name: last[name].values for name in start.weights}
    parameters = {name: float(last[name]) for name in start.parameters}
    return Start(weights, parameters, start.passes + fit.cost.gradients / fit.draws.chains)
