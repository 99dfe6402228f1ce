"""Choosing a cross-fit's network by how well its members predict the rows that they never saw."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bnnzoo.models.fitting.design import Design
from bnnzoo.models.fitting.rows import Rows
from bnnzoo.models.fitting.starts import suited_parameters
from bnnzoo.models.networks.mlp import MLP
from bnnzoo.models.posterior.draws import log_likelihood, with_shift

_FREQUENCIES = (2, 4, 8, 16, 32, 64)
_CANDIDATES = (  # the activation, how many frequencies, and the gates
    ("silu", 0, 1.0),
    ("silu", 0, 0.1),
    ("tanh", 0, 0.01),
    ("silu", 3, 0.1),
    ("silu", 6, 0.05),
    ("relu", 6, 0.2),
)
_MOST_FEATURES = 400
_FEWEST_FOR_WAVES = 100
_MANY_ROWS = 4_000
_ENOUGH_TO_CHOOSE = 3_500  # held-out rows, for the first round


def candidates(rows: Rows) -> list[MLP]:
    """From the smoothest on. They differ in their activation, their periodic features and their gates."""
    n, inputs = rows.X.shape
    plain = MLP((32,) * 3, learning_rate=0.015) if n >= _MANY_ROWS else MLP((24,) * 3, learning_rate=0.03)
    most = max((_MOST_FEATURES // inputs - 1) // 2, 0) if n >= _FEWEST_FOR_WAVES else 0
    networks = (
        replace(plain, activation=activation, periodic=_FREQUENCIES[: min(waves, most)], gates=gates)
        for activation, waves, gates in _CANDIDATES
    )
    return list(dict.fromkeys(networks))


def rounds(held: Sequence[np.ndarray], networks: int) -> list[tuple[int, range]]:
    """How many candidates train which members: all train some, the best two more, and the best the rest."""
    enough = int(np.searchsorted(np.cumsum([*map(len, held)]), _ENOUGH_TO_CHOOSE)) + 1
    first = min(enough, -(-len(held) // 2))
    second = min(2 * first, len(held))
    return [(networks, range(first)), (min(networks, 2), range(first, second)), (1, range(second, len(held)))]


def held_out_loss(members: Sequence[Design]) -> float:
    """Minus the mean log-likelihood of each row, under the mean link of the networks that left it out."""
    rows = members[0].rows
    total, times = np.zeros((len(rows.y), rows.outputs)), np.zeros(len(rows.y))
    for member in members:
        assert member.head
        total[member.held_out] += member.features(rows.X[member.held_out]) @ member.head[0] + member.head[1]
        times[member.held_out] += 1
    scored = np.flatnonzero(times)
    link, task = total[scored] / times[scored, None], Design(rows, scored).task()
    parameters = {
        name: np.array([[value]]) for name, value in suited_parameters(task, link[:, 0], rows.units).items()
    }
    link = with_shift(link[None] if rows.outputs > 1 else link.T, task.terms.offset)
    logs = log_likelihood(rows, rows.likelihood.distribution(link, parameters, rows.units), task.y)
    return float(np.nan_to_num(-np.average(logs[0], weights=task.terms.weights), nan=np.inf))
