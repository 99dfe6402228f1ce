"""An architecture's tangent at one value of its weights, with which linearised Laplace predicts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
import xarray as xr

from bnnzoo.inference.laplace import LINEARIZATION
from bnnzoo.models.fitting.architecture import Architecture, Weights
from bnnzoo.models.fitting.dense import Linear
from bnnzoo.models.fitting.design import Design
from bnnzoo.models.priors.protocol import Block

_NUDGE = 1e-7  # of the way to a draw; a difference serves any link, and in 64 bits is good to 7 digits


@dataclass(frozen=True, eq=False)
class _Tangent(Architecture):
    curved: Architecture
    point: Weights

    def shapes(self, features: int, outputs: int) -> dict[str, tuple[int, ...]]:
        return self.curved.shapes(features, outputs)

    def blocks(self, features: int, outputs: int) -> list[Block]:
        return self.curved.blocks(features, outputs)

    def widest(self) -> int:
        return self.curved.widest()

    def link(self, weights: Mapping[str, Any], X: Any, xp: ModuleType) -> Any:
        return self.links({name: block[None] for name, block in weights.items()}, X)[0]

    def links(self, draws: Weights, X: np.ndarray) -> np.ndarray:
        nudged = {name: at + _NUDGE * (draws[name] - at) for name, at in self.point.items()}
        there = self.curved.links(self.point, X)
        return there + (self.curved.links(nudged, X) - there) / _NUDGE


def as_predicting(design: Design, idata: xr.DataTree) -> Design:
    """The design through which these draws predict: itself, unless they record a point of linearisation."""
    if LINEARIZATION not in idata.children or isinstance(design.architecture, Linear):
        return design
    point = {block.name: idata[LINEARIZATION][block.name].values[None] for block in design.blocks()}
    return replace(design, architecture=_Tangent(design.architecture, point))
