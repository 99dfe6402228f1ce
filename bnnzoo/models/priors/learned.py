"""Weights whose prior scale may be learned.

A last layer keeps its weights as the parameters. A full network's parameters are the weights over their
scale: with hundreds of loose weights, the slightest bias in a sampler would else drive that scale to zero.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bnnzoo.models.priors.protocol import Block

CHOICES = ("layer", "unit")


def variable(block: Block, median: Any, learn: str | None, make: Callable[[str, Any], Any]) -> Any:
    """The block's variable, from `make(name, scale)`.

    The scale is `median`, or log-normal around it for the layer or for each unit that feeds it. Biases are
    too few to learn a scale from.
    """
    import pymc as pm

    if learn is None or block.bias:
        return make(block.name, median)
    dims = block.dims[:1] if learn == "unit" else None
    scale = pm.LogNormal(f"{block.name}_scale", pm.math.log(median), 1.0, dims=dims)
    scale = scale[:, None] if dims and len(block.dims) == 2 else scale
    if not block.deep:
        return make(block.name, scale)
    return pm.Deterministic(block.name, scale * make(f"{block.name}_raw", 1.0), dims=block.dims)


def scales(blocks: Sequence[Block], medians: Sequence[float], learn: str | None) -> dict[str, float]:
    """The fixed scale of the free variable that each block of a full network is proportional to."""
    pairs = zip(blocks, medians, strict=True)
    return dict((f"{b.name}_raw", 1.0) if learn and not b.bias else (b.name, median) for b, median in pairs)


def start(block: Block, median: float, learn: str | None, weights: np.ndarray) -> Mapping[str, np.ndarray]:
    """Values of the free variables that give these weights."""
    if learn is None or block.bias or not block.deep:
        return {block.name: weights}
    scale = np.full(block.shape[:1] if learn == "unit" else (), median)
    return {f"{block.name}_raw": weights / median, f"{block.name}_scale": scale}
