"""The double exponential prior, also called Laplace's."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

from bnnzoo.models.priors.protocol import Block, BuiltinPrior, learned_scale
from bnnzoo.runtime import checks


@dataclass(frozen=True, repr=False)
class DoubleExponential(BuiltinPrior):
    """Independent weights with density `exp(−|w| / scale) / (2 scale)`, in the centred parameterisation.

    Parameters
    ----------
    scale
        The scale of every weight, bias and intercept, whose SD is `√2 scale`. With None the SD is the one
        that `Normal()` would take.
    learn
        "layer" or "unit" learns scales, as for `Normal`.
    """

    name: ClassVar[str] = "double-exponential"

    scale: float | None = None
    learn: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._check(checks.positive, "scale")
        self._check_learn()

    def variable(self, block: Block) -> Any:
        import pymc as pm

        scale = learned_scale(block, self.scale or block.scale / math.sqrt(2), self.learn)
        return pm.Laplace(block.name, 0.0, scale, dims=block.dims)

    def suggested(self) -> bool:
        return self.scale is None

    def deviation(self, suggested: float) -> float:
        return math.sqrt(2) * self.scale if self.scale else suggested

    def rough(self) -> str:
        return "the double exponential prior has a kink at zero"
