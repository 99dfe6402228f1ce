"""Choosing among networks on rows that are held back from their training."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bnnzoo.data.splits import folds
from bnnzoo.models.choosing.sizes import CHAINS, Sizes
from bnnzoo.models.fitting.design import Design
from bnnzoo.models.fitting.rows import Rows
from bnnzoo.models.fitting.starts import Start, named
from bnnzoo.models.full_network import whole_network
from bnnzoo.models.likelihoods.protocol import member
from bnnzoo.models.networks.layers import forward
from bnnzoo.models.networks.mlp import MLP
from bnnzoo.models.networks.training import TrainingSet, train_and_score
from bnnzoo.runtime.seeds import derive
from bnnzoo.runtime.threads import parallel_map

FOLDS = 4
_PARTS, _MOST_IN_FOLD = 10, 1_000
_CHECKS = 16
_TRIAL_SHARE = 0.35  # of a member's training steps


def held_back(rows: Rows, seed: int) -> list[np.ndarray]:
    """Up to four folds that share no row, each a tenth of the rows and at most 1,000."""
    n = len(rows.y)
    parts = min(max(_PARTS, -(-n // _MOST_IN_FOLD)), n)
    return [held for _, held in folds(n, parts, derive(seed, "folds"), rows.strata())[:FOLDS]]


def best_network(rows: Rows, sizes: Sizes, held: Sequence[np.ndarray], seed: int) -> MLP:
    """The candidate whose short trials best predict the held-back rows."""
    steps, own = round(_TRIAL_SHARE * sizes.training_steps()), derive(seed, "trial")

    def loss(network: MLP) -> float:
        return float(np.mean([loss for _, loss in _train(rows, network, held, steps, own)]))

    return min(sizes.networks(), key=loss) if len(sizes.networks()) > 1 else sizes.networks()[0]


def starts(rows: Rows, network: MLP, sizes: Sizes, held: Sequence[np.ndarray], seed: int) -> list[Start]:
    """A trained network for each chain. The folds are held back from them in turn."""
    each = [held[index % len(held)] for index in range(CHAINS)]
    return [start for start, _ in _train(rows, network, each, sizes.training_steps(), derive(seed, "start"))]


def _train(
    rows: Rows, network: MLP, held: Sequence[np.ndarray], steps: int, seed: int
) -> list[tuple[Start, float]]:
    """For each fold, a network that did not see it, at the step at which its loss there was least."""
    design = whole_network(rows, network, len(held))
    task = design.task()

    def one(index: int) -> tuple[Start, float]:
        own, fold = derive(seed, index), held[index]
        schedule = task.schedule(network, own)
        schedule = replace(schedule, training=np.setdiff1d(design.used, fold), validation=fold)
        schedule = replace(schedule, steps=steps, checks=_CHECKS)
        layers, loss = train_and_score(network, _unrounded(task, design, own), schedule, False)
        residuals = task.y[fold] - forward(task.X[fold], layers, network.activations)[:, 0]
        parameters = member(task.likelihood, "estimate")(residuals, rows.units)
        return Start(named(layers), parameters, schedule.passes), loss

    return parallel_map(one, range(len(held)))


def _unrounded(task: TrainingSet, design: Design, seed: int) -> TrainingSet:
    """The rows with noise as large as y's rounding, or else training would collapse onto its tied values."""
    if not task.real:
        return task
    noise = np.random.default_rng(derive(seed, "rounding")).normal(0, design.rows.units.rounding, len(task.y))
    return replace(task, y=task.y + noise)
