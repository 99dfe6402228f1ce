"""Choosing a chain's coordinates by the effective draws that a pilot run gets for its cost."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from bnnzoo.inference.chains.whitened import WhitenedChains
from bnnzoo.inference.core.result import to_tree

_WINDOWS = (15, 15, 30)  # draws; the last is measured
_TRANSITION_COST = 32  # about what a draw of a pilot run costs, where the engine can be thinned
_MARGIN = 1.5  # by which the first must be beaten, since a pilot is noisy and blind to slow drifts
_MOST_SHARE = 0.4  # of the budget for tuning


def best_chains(makers: Sequence[Callable[[], WhitenedChains]], bar: tqdm) -> WhitenedChains:
    """The chains whose pilot run did best, or the first if the budget is too short for pilots.

    The pilots run one after another from where the last one ended, so they also serve as burn-in.
    """
    first = makers[0]()
    density, watch = first.density, first.density.target.watch
    needed = len(makers) * len(first.steps) * sum(_WINDOWS) * max(first.step_cost(), _TRANSITION_COST)
    if len(makers) == 1 or watch is None or needed > _MOST_SHARE * density.meter.left():
        return first
    rivals, values, costs = [first, *(make() for make in makers[1:])], [], []
    positions = first.geometry.positions
    bar.reset(len(rivals) * len(first.steps) * sum(_WINDOWS))
    for chains in rivals:
        chains.geometry = replace(chains.geometry, positions=positions)
        chains.thin = max(int(_TRANSITION_COST / chains.step_cost()), 1)
        for length in _WINDOWS:
            run = chains.window(length, bar, refit=True)
        positions = chains.geometry.positions
        values.append(watch(to_tree(density, run.points, {})))
        costs.append(chains.step_cost() * chains.thin * chains.coordinates.relative_cost)
    variance = np.concatenate(values, axis=1).var((0, 1))
    rates = np.array([effective_share(v, variance) for v in values]) / costs
    rates[0] *= _MARGIN
    best = rivals[int(np.argmax(rates))]
    best.geometry, best.thin = replace(best.geometry, positions=positions), 1
    return best


def effective_share(values: np.ndarray, variance: np.ndarray) -> float:
    """ESS over draws, `(1 − ρ) / (1 + ρ)`, from the lag-one autocorrelation of the slower quantities.

    A pilot is too short for any later lag, or for its very worst quantity to mean much.
    """
    jumps = np.mean(np.diff(values, axis=1) ** 2, axis=(0, 1))
    decay = np.minimum(jumps[variance > 0] / (2 * variance[variance > 0]), 1)
    return float(np.quantile(decay / (2 - decay), 0.1)) if decay.size else 0.0
