"""The user's own Keras model as a feature extractor."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

import numpy as np

from bnnzoo.models.networks.scope import keras_scope
from bnnzoo.models.networks.trunk import HoldsModel, KerasTrunk
from bnnzoo.runtime.clock import compiling
from bnnzoo.runtime.errors import InputError, unknown

if TYPE_CHECKING:
    import keras


@dataclass(frozen=True, repr=False)
class KerasFeatures(HoldsModel):
    """A trained Keras model, frozen, in place of an `MLP`.

    All rows then go to PyMC. They should be rows that the network has not seen: on its own training rows
    it looks more accurate than it is, and the posterior comes out too narrow. Inputs reach the network as
    they are given, and it is copied, so later training leaves a fit as it was.

    Parameters
    ----------
    model
        A Keras model with one input, of any shape.
    layer
        The name or position of the layer whose output, flattened, gives the features. By default they are
        the input of the model's head, or its output if it has no head. A head is the `Dense` layer that
        is called last, if it has one output, no activation, or one such as softmax or sigmoid.
    """

    model: keras.Model
    _: KW_ONLY
    layer: str | int | None = None

    def __post_init__(self) -> None:
        import keras

        if not isinstance(self.model, keras.Model):
            raise InputError(f"KerasFeatures takes a Keras model, not {type(self.model).__name__}.")
        if not self.model.built:
            raise InputError(
                "The Keras model has no weights yet. Train it, or pass a function that builds it."
            )
        names = [layer.name for layer in self.model.layers]
        if self.layer is not None and self.layer not in [*names, *range(-len(names), len(names))]:
            raise unknown("layer", self.layer, names)

    def __repr__(self) -> str:
        return f"KerasFeatures({self.model.name!r}" + (
            ")" if self.layer is None else f", layer={self.layer!r})"
        )


def trunk_of(
    model: keras.Model, layer: str | int | None, X: np.ndarray, outputs: int | None = None
) -> KerasTrunk:
    """A copy of the model up to its features, proved on a few rows of X to give what the model gives.

    `outputs` is for a model that is still to be trained: the width of the head that it will get.
    """
    with compiling(), keras_scope():
        from bnnzoo.models.networks.cutting import cut

        return cut(model, layer, X, outputs)
