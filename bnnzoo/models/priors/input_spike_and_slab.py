"""Spike-and-slab on whole inputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, logit

from bnnzoo.inference.target import ScaleMixture
from bnnzoo.models.priors.protocol import Block, BuiltinPrior
from bnnzoo.runtime import checks
from bnnzoo.runtime.errors import InputError

_SHARE = "inclusion"


@dataclass(frozen=True, repr=False)
class InputSpikeAndSlab(BuiltinPrior):
    """For a full network: each input has one gate g, and every weight out of it is `N(0, g²)`.

    A gate is half-normal, of scale `slab` with probability `inclusion` and otherwise of scale `spike`. A
    category's indicators share their gate, and so do an input's periodic features. All other weights are
    as under `Normal()`. The parameters are each gate's log, and the weights over their gate.

    Parameters
    ----------
    slab, spike
        For standardised inputs. An input whose gate is in the spike has a negligible effect.
    inclusion
        With None it is learned under a uniform prior, which allows for the number of inputs.
    """

    name: ClassVar[str] = "input-spike-and-slab"

    slab: float = 1.0
    spike: float = 0.003
    inclusion: float | None = None

    def __post_init__(self) -> None:
        self._check(checks.positive, "slab", "spike")
        self._check(checks.probability, "inclusion")
        if self.spike >= self.slab:
            raise InputError(f"spike must be below slab; got spike={self.spike:g} and slab={self.slab:g}.")

    def variable(self, block: Block) -> Any:
        import pymc as pm

        if not block.deep:
            raise InputError(
                "InputSpikeAndSlab needs a FullNetwork with a hidden layer. In a linear model, "
                "SpikeAndSlab() already selects inputs."
            )
        if not block.inputs:
            return pm.Normal(block.name, 0.0, block.scale, dims=block.dims)
        share = self.inclusion or pm.Beta(_SHARE, 1.0, 1.0)
        given, shape = (share, self.slab, self.spike), (max(block.inputs) + 1,)
        logs = pm.CustomDist("log_gate", *given, logp=_logp, random=_random, shape=shape, dims="input")
        raw = pm.Normal(f"{block.name}_raw", 0.0, 1.0, dims=block.dims)
        gates = pm.math.dot(np.eye(*shape, dtype="float32")[list(block.inputs)], pm.math.exp(logs))
        return pm.Deterministic(block.name, gates[:, None] * raw, dims=block.dims)

    def start(self, block: Block, weights: np.ndarray) -> Mapping[str, np.ndarray]:
        if not block.inputs:
            return {block.name: weights}
        inputs = np.array(block.inputs)
        squares = np.bincount(inputs, np.mean(weights**2, axis=1)) / np.bincount(inputs)
        gates = np.maximum(np.sqrt(squares), self.spike)
        return {f"{block.name}_raw": weights / gates[inputs, None], "log_gate": np.log(gates)}

    def input_probabilities(self, draws: Mapping[str, np.ndarray]) -> np.ndarray:
        """P(slab given the gate) for each draw and input."""
        share = self.inclusion or draws[_SHARE][:, None]
        squares = np.exp(2 * draws["log_gate"])
        odds = math.log(self.spike / self.slab) + 0.5 * squares * (self.spike**-2 - self.slab**-2)
        return expit(logit(share) + odds)

    def rough(self) -> str:
        return "a gate has no joint mode with its weights"

    def scale_mixture(self, blocks: Sequence[Block]) -> ScaleMixture:
        scales = dict((f"{b.name}_raw", 1.0) if b.inputs else (b.name, b.scale) for b in blocks)
        return ScaleMixture("fixed", scales)


def _logp(log_gate: Any, share: Any, slab: Any, spike: Any) -> Any:
    import pytensor.tensor as pt

    square = pt.exp(2 * log_gate)
    wide = pt.log(share) - pt.log(slab) - 0.5 * square / slab**2
    narrow = pt.log1p(-share) - pt.log(spike) - 0.5 * square / spike**2
    return log_gate + wide + pt.softplus(narrow - wide) + 0.5 * math.log(2 / math.pi)


def _random(share: Any, slab: Any, spike: Any, rng: np.random.Generator, size: Any) -> np.ndarray:
    return np.log(np.abs(rng.normal(0.0, np.where(rng.random(size) < share, slab, spike), size)))
