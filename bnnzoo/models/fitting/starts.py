"""Where a backend starts: a ridge fit for a last layer, and trained weights for a full network."""

from collections.abc import Sequence

import numpy as np

from bnnzoo.inference.target import Point
from bnnzoo.models.fitting.design import Design
from bnnzoo.models.likelihoods.protocol import member
from bnnzoo.models.networks.layers import Layer, forward
from bnnzoo.models.networks.mlp import MLP
from bnnzoo.models.networks.training import Task, train_mlp
from bnnzoo.models.priors.protocol import BuiltinPrior, Prior

_RIDGE_ROWS = 4_000

type Fitted = tuple[Sequence[Layer], dict[str, float]]
"""A plain network's layers, and the likelihood's parameters that go with them."""


def linear_start(design: Design, task: Task) -> Fitted:
    """A linear model near the mode: for real y a ridge fit, with its leave-one-out residuals as noise."""
    weights = np.zeros((task.X.shape[1], task.outputs))
    bias = np.array(member(task.likelihood, "baseline")(task.y, task.outputs), float)
    if not task.real:
        return [(weights, bias)], member(task.likelihood, "estimate")(
            task.y - task.y.mean(), design.rows.units
        )
    stride = -(-len(task.y) // _RIDGE_ROWS)
    X, y = task.X[::stride], task.y[::stride]
    centre, level = X.mean(0), y.mean()
    left, values, right = np.linalg.svd(X - centre, full_matrices=False)
    along, best = left.T @ (y - level), np.inf
    residuals = y - level
    for penalty in (values[0] ** 2 + 1e-300) * np.logspace(1, -7, 9):
        shrink = values**2 / (values**2 + penalty)
        leverage = left**2 @ shrink + 1 / max(len(y), 2)
        errors = (y - level - left @ (shrink * along)) / np.maximum(1 - leverage, 1e-12)
        if (score := np.mean(errors**2)) < best:
            best, residuals = score, errors
            weights[:, 0] = right.T @ (along * values / (values**2 + penalty))
    bias[0] = level - centre @ weights[:, 0]
    return [(weights, bias)], member(task.likelihood, "estimate")(residuals, design.rows.units)


def trained_start(
    design: Design, network: MLP, task: Task, seed: int, *, resample: bool = False, progress: bool = False
) -> Fitted:
    """A trained network. Its noise comes from rows that it was not trained on, where there are any."""
    schedule = task.schedule(network, seed, resample)
    layers = train_mlp(network, task, schedule, progress)
    rows = np.setdiff1d(np.arange(len(task.y)), schedule.training)
    rows = rows if len(rows) >= 5 else schedule.training
    residuals = task.y[rows] - forward(task.X[rows], layers, network.activations)[:, 0]
    return layers, member(task.likelihood, "estimate")(residuals, design.rows.units)


def as_point(design: Design, prior: Prior, fitted: Fitted, free: Sequence[str] | None) -> Point:
    """A plain network as values of the free variables. `free` names them, for a prior of the user's own."""
    weights, point = design.named(fitted[0]), dict(fitted[1])
    if not isinstance(prior, BuiltinPrior):
        return point | {name: value for name, value in weights.items() if name in (free or ())}
    return point | {
        k: v for block in design.blocks() for k, v in prior.start(block, weights[block.name]).items()
    }
