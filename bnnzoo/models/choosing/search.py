"""Choosing among networks on rows that are held back from their training."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bnnzoo.data.splits import count_units, folds
from bnnzoo.models.choosing.sizes import CHAINS, Sizes
from bnnzoo.models.fitting.design import Design
from bnnzoo.models.fitting.rows import Rows
from bnnzoo.models.fitting.starts import Start, named, suited_parameters
from bnnzoo.models.full_network import whole_network
from bnnzoo.models.networks.layers import forward
from bnnzoo.models.networks.mlp import MLP
from bnnzoo.models.networks.training import TrainingSet, train_and_score
from bnnzoo.runtime.seeds import derive
from bnnzoo.runtime.threads import parallel_map

FOLDS = 4
_PARTS, _MOST_IN_FOLD = 10, 1_000
_CHECKS = 16
_ENOUGH_TO_CHOOSE = 1_000  # rows, from which one pair of trials will do
_TINY = 1e-12
_MARGIN = 1.0  # over the root of the rows: the lead that periodic features must have
_TRIAL_SHARE = 0.35  # of a member's training steps


class _Trained(NamedTuple):
    """A network, with its loss and its residual on each row of the fold that it did not see."""

    start: Start
    losses: np.ndarray
    residuals: np.ndarray


def held_back(rows: Rows, seed: int) -> list[np.ndarray]:
    """Up to four folds that share no row, each a tenth of the rows and at most 1,000."""
    n, groups = len(rows.y), rows.terms.groups
    parts = max(min(max(_PARTS, -(-n // _MOST_IN_FOLD)), count_units(n, groups)), 2)
    return [held for _, held in folds(n, parts, derive(seed, "folds"), rows.strata(), groups)[:FOLDS]]


def best_network(rows: Rows, sizes: Sizes, held: Sequence[np.ndarray], seed: int) -> MLP:
    """The candidate whose short trials best predict the held-back rows, with a margin for the simpler.

    Trials go in pairs that are scored as an ensemble, since a flexible network gains most from one.
    """
    steps, own = round(_TRIAL_SHARE * sizes.training_steps()), derive(seed, "trial")
    together = 2 if len(held) == FOLDS else 1
    parts = [np.concatenate(folds) for folds in itertools.batched(held, together)]
    parts = parts[:1] if len(parts[0]) >= _ENOUGH_TO_CHOOSE else parts
    twice, scored = [part for part in parts for _ in range(2)], sum(map(len, parts))

    def loss(network: MLP) -> float:
        pairs = list(itertools.batched(_train(rows, network, twice, steps, own), 2))
        found = np.concatenate([-np.logaddexp(-one.losses, -other.losses) for one, other in pairs]).mean()
        if rows.task == "real":  # a mixture can have a good density around a poor mean
            residuals = np.concatenate([one.residuals + other.residuals for one, other in pairs])
            found += np.log(np.mean(residuals**2) + _TINY) / 2
        return float(found + _MARGIN * bool(network.periodic) / np.sqrt(scored))

    return min(sizes.networks(), key=loss)


def starts(rows: Rows, network: MLP, sizes: Sizes, held: Sequence[np.ndarray], seed: int) -> list[Start]:
    """A trained network for each chain. The folds are held back from them in turn."""
    each = [held[index % len(held)] for index in range(CHAINS)]
    return [one.start for one in _train(rows, network, each, sizes.training_steps(), derive(seed, "start"))]


def _train(rows: Rows, network: MLP, held: Sequence[np.ndarray], steps: int, seed: int) -> list[_Trained]:
    """For each fold, a network that did not see it, at the step at which its loss there was least."""
    design = whole_network(rows, network, len(held))
    task = design.task()

    def one(index: int) -> _Trained:
        own, fold = derive(seed, index), held[index]
        schedule = task.schedule(network, own)
        schedule = replace(schedule, training=np.setdiff1d(design.used, fold), validation=fold)
        schedule = replace(schedule, steps=steps, checks=_CHECKS)
        layers, losses = train_and_score(network, _unrounded(task, design, own), schedule, False)
        link = forward(task.X[fold], layers, network.activations)[:, 0]
        start = Start(named(layers), suited_parameters(task[fold], link, rows.units), schedule.passes)
        return _Trained(start, losses, (task.y[fold] - link)[task.terms[fold].copies()])

    return parallel_map(one, range(len(held)))


def _unrounded(task: TrainingSet, design: Design, seed: int) -> TrainingSet:
    """The rows with noise as large as y's rounding, or else training would collapse onto its tied values."""
    if not task.real:
        return task
    noise = np.random.default_rng(derive(seed, "rounding")).normal(0, design.rows.units.rounding, len(task.y))
    return replace(task, y=task.y + noise)
