"""Where a backend starts: a ridge fit for a last layer, and trained weights for a full network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bnnzoo.models.likelihoods.protocol import Units, member
from bnnzoo.models.networks.layers import Layer, forward
from bnnzoo.models.networks.mlp import MLP
from bnnzoo.models.networks.training import TrainingSet, train_mlp

_RIDGE_ROWS = 4_000


@dataclass(frozen=True, eq=False)
class Start:
    """One value of each block, the likelihood's parameters that go with them, and the passes of training."""

    weights: Mapping[str, np.ndarray]
    parameters: Mapping[str, float]
    passes: float = 0.0


def layer_names(hidden: int) -> list[tuple[str, str]]:
    """Each layer's blocks: `weights_1` and `bias_1`, and so on, and last `weights` and `intercept`."""
    return [
        *((f"weights_{depth}", f"bias_{depth}") for depth in range(1, hidden + 1)),
        ("weights", "intercept"),
    ]


def named(layers: Sequence[Layer]) -> dict[str, np.ndarray]:
    """A network's layers as blocks. A single output has no axis."""
    *hidden, head = layers
    if len(head[1]) == 1:
        head = (head[0][:, 0], head[1].reshape(()))
    pairs = zip(layer_names(len(hidden)), [*hidden, head], strict=True)
    return {name: array for names, layer in pairs for name, array in zip(names, layer, strict=True)}


def linear_start(task: TrainingSet, units: Units) -> Start:
    """A linear model near the mode: for real y a ridge fit, with its leave-one-out residuals as noise."""
    estimate = member(task.likelihood, "estimate")
    weights = np.zeros((task.X.shape[1], task.outputs))
    bias = np.array(member(task.likelihood, "baseline")(task.y, task.outputs), float)
    if not task.real:
        return Start(named([(weights, bias)]), estimate(task.y - task.y.mean(), units))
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
    return Start(named([(weights, bias)]), estimate(residuals, units))


def trained_start(
    network: MLP,
    task: TrainingSet,
    units: Units,
    seed: int,
    *,
    resample: bool = False,
    passes: float = np.inf,
) -> Start:
    """A trained network. Its noise comes from rows that it was not trained on, where there are any."""
    schedule = task.schedule(network, seed, resample).within(passes)
    layers = train_mlp(network, task, schedule, False)
    rows = np.setdiff1d(np.arange(len(task.y)), schedule.training)
    rows = rows if len(rows) >= 5 else schedule.training
    residuals = task.y[rows] - forward(task.X[rows], layers, network.activations)[:, 0]
    return Start(named(layers), member(task.likelihood, "estimate")(residuals, units), schedule.passes)
