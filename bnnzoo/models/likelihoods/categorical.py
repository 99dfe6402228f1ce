"""The likelihood for any number of classes."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bnnzoo.models.likelihoods.distributions import Classes
from bnnzoo.models.likelihoods.protocol import BaseLikelihood, Parameters, Response, Units


@dataclass(frozen=True, repr=False)
class Categorical(BaseLikelihood):
    """The classes have probabilities `softmax(f(x))`, with one output each, so none is a reference."""

    name: ClassVar[str] = "categorical"
    task: ClassVar[Response] = "classes"

    def outputs(self, classes: int) -> int:
        return classes

    def observe(self, link: Any, y: Any, units: Units) -> Any:
        import pymc as pm

        return pm.Categorical("y", logit_p=link, observed=y, dims="obs")

    def distribution(self, link: np.ndarray, parameters: Parameters, units: Units) -> Classes:
        return Classes(link)

    def loss(self, link: Any, y: Any) -> Any:
        from keras import ops

        return -ops.sum(ops.log_softmax(link) * ops.one_hot(ops.cast(y, "int32"), link.shape[1]), axis=1)

    def baseline(self, y: np.ndarray, outputs: int) -> np.ndarray:
        logits = np.log(np.bincount(y.astype(int), minlength=outputs) + 0.5)
        return logits - logits.mean()
