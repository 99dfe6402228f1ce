"""The Bayesian part of a network: its inputs, its layers, and the names of its weights."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bnnzoo.models.fitting.rows import Rows
from bnnzoo.models.networks.keras_features import KerasTrunk
from bnnzoo.models.networks.layers import DenseFeatures, Layer, forward
from bnnzoo.models.networks.training import Task
from bnnzoo.models.priors.protocol import Block


@dataclass(frozen=True, eq=False)
class Design:
    """Fixed features, and then Bayesian layers. A last layer has no hidden ones, a full network no features.

    Attributes
    ----------
    used
        Positions of the rows that the Bayesian layers are fitted on.
    extractor, head
        The trained network that gives the features, and the head that it was trained with.
    hidden, activations
        The Bayesian hidden layers.
    scales
        The prior SD that the library suggests for each block, once it has been set.
    """

    rows: Rows
    used: np.ndarray
    extractor: DenseFeatures | KerasTrunk | None = None
    head: Layer | None = None
    hidden: tuple[int, ...] = ()
    activations: tuple[str, ...] = ()
    scales: Mapping[str, float] = field(default_factory=dict)

    def features(self, encoded: np.ndarray) -> np.ndarray:
        """The inputs of the first Bayesian layer, shape (rows, features), for encoded rows."""
        inputs = self.rows.x_scaling.apply(np.asarray(encoded))
        return self.extractor(inputs) if self.extractor else inputs

    def task(self) -> Task:
        """The rows that are fitted, as the Bayesian layers see them."""
        rows = self.rows
        return Task(
            self.features(rows.X[self.used]), rows.response(rows.y)[self.used], rows.likelihood, rows.outputs
        )

    def coords(self) -> dict[str, list[Any]]:
        """Labels for the weights' dimensions."""
        width = self.extractor.width if self.extractor else 0
        coords: dict[str, list[Any]] = {"feature": [f"h{j}" for j in range(width)] or self.rows.encoder.names}
        coords |= {f"unit_{depth}": list(range(units)) for depth, units in enumerate(self.hidden, start=1)}
        return coords | ({"output": self.rows.output_names} if self.rows.outputs > 1 else {})

    def blocks(self) -> list[Block]:
        """Weights and biases by turns: `weights_1`, `bias_1` and so on, then `weights` and `intercept`."""
        sizes = {name: len(labels) for name, labels in self.coords().items()}
        axes = [*sizes] if self.rows.outputs > 1 else [*sizes, None]
        blocks = []
        for depth, (before, after) in enumerate(itertools.pairwise(axes), start=1):
            names = (
                (f"weights_{depth}", f"bias_{depth}")
                if depth <= len(self.hidden)
                else ("weights", "intercept")
            )
            for name, wanted in zip(names, [(before, after), (after,)], strict=True):
                dims = tuple(axis for axis in wanted if axis)
                shape = tuple(sizes[axis] for axis in dims)
                scale = self.scales.get(name, 1.0)
                blocks.append(Block(name, dims, shape, scale, bias=name == names[1], deep=bool(self.hidden)))
        return blocks

    def named(self, layers: Sequence[Layer]) -> dict[str, np.ndarray]:
        """One network's layers by the names and shapes of the blocks."""
        arrays = zip(self.blocks(), itertools.chain(*layers), strict=True)
        return {block.name: array.reshape(block.shape) for block, array in arrays}

    def layers(self, draws: Mapping[str, np.ndarray]) -> list[Layer]:
        """Draws of the blocks, each (draws, ...), as weights (draws, in, out) and biases (draws, out)."""
        pairs = [(draws[w.name], draws[b.name]) for w, b in itertools.batched(self.blocks(), 2)]
        return [(w.reshape(*w.shape[:2], -1), b.reshape(len(b), -1)) for w, b in pairs]

    def link(self, layers: Sequence[Layer], encoded: np.ndarray) -> np.ndarray:
        """The outputs for each draw, shape (draws, rows), with a last axis if there are several."""
        features = self.features(encoded)
        if self.hidden:
            outputs = forward(features, layers, self.activations)
        else:  # one large product, which leaves each row's draws side by side in memory for sorting
            ((weights, bias),) = layers
            outputs = np.stack(
                [features @ w.T + b for w, b in zip(np.moveaxis(weights, 2, 0), bias.T, strict=True)]
            ).T
        return outputs if self.rows.outputs > 1 else outputs[..., 0]
