"""What one fit is made of: its rows, its fixed features, and its Bayesian part."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import ModuleType
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from bnnzoo.data.frames import unique
from bnnzoo.data.scaling import RobustScaling, Scaling
from bnnzoo.data.terms import Terms
from bnnzoo.evaluation.diagnostics import Diagnostics
from bnnzoo.inference.laplace import LINEARIZATION
from bnnzoo.models.fitting.architecture import Architecture, Weights
from bnnzoo.models.fitting.dense import Linear
from bnnzoo.models.fitting.rows import Rows
from bnnzoo.models.likelihoods.protocol import Symbol
from bnnzoo.models.networks.keras_features import KerasTrunk
from bnnzoo.models.networks.layers import DenseFeatures, Layer, wave_names, with_waves
from bnnzoo.models.networks.training import TrainingSet
from bnnzoo.models.priors.protocol import Block
from bnnzoo.runtime.settings import HasParts

_KNOTS = (-1.0, 0.0, 1.0)  # in SDs; more steps follow a rougher curve, and widen every interval
_STEEPNESS = 1.5  # a step then rises over about the distance between two knots
_ROWS_FOR_EACH = 12  # with fewer rows for each added feature, the last layer would fit noise


@dataclass(frozen=True)
class MainEffects:
    """Every encoded input, standardised, and a smooth step at three places in those that are `curved`.

    A last layer can only rescale what its network has learned. With these features beside the network's, it
    can also change each input's own effect, so the doubt about that effect is part of the posterior.
    """

    curved: tuple[int, ...]
    scaling: Scaling

    @classmethod
    def affordable(cls, rows: Rows) -> Self | None:
        """As many as leave 12 rows for each: the inputs and their steps, the inputs alone, or None."""
        X = rows.X
        room = len(X) // _ROWS_FOR_EACH - X.shape[1]
        if room < 0:
            return None
        curved = np.flatnonzero(((X.min(0) < X) & (X.max(0) > X)).any(0)).tolist()
        return cls.on(rows, curved if len(_KNOTS) * len(curved) <= room else [])

    @classmethod
    def on(cls, rows: Rows, curved: list[int]) -> Self:
        """For these rows, with steps in the columns at the positions `curved`."""
        return cls((*curved,), Scaling.of(rows.x_scaling.apply(rows.X)))

    def __call__(self, scaled: np.ndarray) -> np.ndarray:
        z = self.scaling.apply(scaled)
        return np.hstack([z, *(np.tanh(_STEEPNESS * (z[:, list(self.curved)] - knot)) for knot in _KNOTS)])

    def names(self, inputs: list[str]) -> list[str]:
        """A name for each feature."""
        return [*inputs, *(f"step({inputs[j]}, {knot:g})" for knot in _KNOTS for j in self.curved)]


@dataclass(frozen=True, eq=False)
class Design:
    """Fixed features, if there are any, and then a Bayesian architecture.

    Attributes
    ----------
    used
        Positions of the rows that the architecture is fitted on.
    extractor, head
        The trained network that gives the features, and the head that it was trained with.
    scales
        The prior SD that the library suggests for each block, once it has been set.
    frequencies
        Those of the periodic features that are set beside the inputs.
    padded
        Samplers see the rows filled up to one of a few sizes, so that they seldom compile anew.
    main_effects
        Features of one input each, which follow the trained ones.
    unseen
        Positions of the rows that the trained network never saw, where they are not just those in `used`.
    """

    rows: Rows
    used: np.ndarray
    extractor: DenseFeatures | KerasTrunk | None = None
    head: Layer | None = None
    architecture: Architecture = field(default_factory=Linear)
    scales: Mapping[str, float] = field(default_factory=dict)
    frequencies: tuple[float, ...] = ()
    padded: bool = False
    main_effects: MainEffects | None = None
    unseen: np.ndarray | None = None

    @property
    def input_names(self) -> list[str]:
        """The encoded inputs, and any periodic features of them."""
        return wave_names(self.rows.encoder.names, self.frequencies)

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.feature_names)

    @cached_property
    def feature_names(self) -> list[str]:
        """A name for each feature."""
        if not self.extractor:
            return self.input_names
        beside = self.main_effects.names(self.rows.encoder.names) if self.main_effects else []
        return unique([*(f"h{j}" for j in range(self.extractor.width)), *beside])

    @property
    def held_out(self) -> np.ndarray:
        """Positions of the rows that the trained network never saw."""
        return self.used if self.unseen is None else self.unseen

    @property
    def size(self) -> int:
        """The number of Bayesian weights."""
        return sum(math.prod(block.shape) for block in self.blocks())

    @property
    def parameters(self) -> int:
        """The number of Bayesian weights and of the groups' intercepts."""
        return self.size + len(self.rows.terms.group_labels) * self.rows.has_intercepts

    def features(self, encoded: np.ndarray) -> np.ndarray:
        """The inputs of the architecture, shape (rows, features), for encoded rows."""
        scaled = self.rows.x_scaling.apply(np.asarray(encoded))
        inputs = with_waves(scaled, self.frequencies)
        features = self.extractor(inputs) if self.extractor else inputs
        return np.hstack([features, self.main_effects(scaled)]) if self.main_effects else features

    def task(self) -> TrainingSet:
        """The rows that are fitted, as the architecture sees them."""
        rows = self.rows
        X, y = self.features(rows.X[self.used]), rows.response.encode(rows.y)[self.used]
        terms = rows.terms[self.used]
        shift, scaled = rows.response.shift(terms), isinstance(rows.x_scaling, RobustScaling)
        if shift is not None and rows.response.additive:
            y, shift = y - shift, None
        if level := rows.response.level:
            shift = np.full(len(y), level) + (0.0 if shift is None else shift)
        left = Terms(None, shift, terms.weights, terms.groups, rows.own_values(terms, len(y)))
        return TrainingSet(X, y, rows.likelihood, rows.outputs, scaled, left)

    def coords(self) -> dict[str, list[object]]:
        """Labels for the weights' dimensions."""
        rows = self.rows
        coords: dict[str, list[object]] = {"feature": list(self.feature_names)}
        if not self.extractor:
            coords["input"] = list(rows.encoder.inputs)
        if rows.has_intercepts:
            coords |= {"group": list(rows.terms.group_labels)}
        for block in self.blocks():
            for dim, size in zip(block.dims, block.shape, strict=True):
                coords.setdefault(dim, rows.output_names if dim == "output" else list(range(size)))
        return coords

    def blocks(self) -> list[Block]:
        """The architecture's blocks, with their suggested scales."""
        blocks = self.architecture.blocks(self.width, self.rows.outputs)
        position = {name: j for j, name in enumerate(self.rows.encoder.inputs)}
        sources = np.resize([position[name] for name in self.rows.encoder.sources], self.width).tolist()
        return [
            replace(
                block,
                scale=self.scales.get(block.name, 1.0),
                inputs=(*sources,) if block.dims[:1] == ("feature",) and not self.extractor else (),
            )
            for block in blocks
        ]

    def link(self, draws: Weights, encoded: np.ndarray) -> np.ndarray:
        """The outputs for each draw, shape (draws, rows), with a last axis if there are several."""
        link, level = self.architecture.links(draws, self.features(encoded)), self.rows.response.level
        if self.rows.ceiling is not None:
            link = bent(link, self.rows.ceiling, self.rows.outputs, np)
        return link + (level if link.ndim == 2 else level * np.eye(1, link.shape[2])) if level else link


def bent(link: Symbol, ceiling: Symbol, outputs: int, xp: ModuleType) -> Symbol:
    """A link whose first output, once exponentiated, grows only linearly above the ceiling.

    Where rows are sparse, a few draws of a network stray far up, and as exponents they would decide the mean.
    """
    excess = xp.maximum(link - ceiling, 0)
    return link - (excess - xp.log1p(excess)) * (np.eye(1, outputs, dtype="int8")[0] if outputs > 1 else 1)


_NUDGE = 1e-7  # of the way to a draw; a difference serves any link, and in 64 bits is good to 7 digits


@dataclass(frozen=True, eq=False)
class _Tangent(Architecture):
    """An architecture's tangent at one value of its weights, with which linearised Laplace predicts."""

    curved: Architecture
    point: Weights

    def shapes(self, features: int, outputs: int) -> dict[str, tuple[int, ...]]:
        return self.curved.shapes(features, outputs)

    def blocks(self, features: int, outputs: int) -> list[Block]:
        return self.curved.blocks(features, outputs)

    def widest(self) -> int:
        return self.curved.widest()

    def link(self, weights: Mapping[str, Symbol], X: Symbol, xp: ModuleType) -> Symbol:
        return self.links({name: block[None] for name, block in weights.items()}, X)[0]

    def links(self, draws: Weights, X: np.ndarray) -> np.ndarray:
        nudged = {name: at + _NUDGE * (draws[name] - at) for name, at in self.point.items()}
        there = self.curved.links(self.point, X)
        return there + (self.curved.links(nudged, X) - there) / _NUDGE


def as_predicting(design: Design, idata: xr.DataTree) -> list[Design]:
    """The designs through which equal shares of these draws predict: itself, or its tangents if recorded."""
    if LINEARIZATION not in idata.children or isinstance(design.architecture, Linear):
        return [design]
    points = {b.name: idata[LINEARIZATION][b.name].values.reshape(-1, 1, *b.shape) for b in design.blocks()}
    each = (dict(zip(points, point, strict=True)) for point in zip(*points.values(), strict=True))
    return [replace(design, architecture=_Tangent(design.architecture, point)) for point in each]


@dataclass(frozen=True, eq=False)
class PosteriorRecord:
    """The attributes of a `Posterior`. A pooled fit has the `design` and `idata` of its first member."""

    model: HasParts
    design: Design
    idata: xr.DataTree
    seed: int
    timings: Mapping[str, float]
    history: pd.DataFrame | None
    diagnostics: Diagnostics
