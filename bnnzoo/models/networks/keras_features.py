"""The user's own Keras model as a feature extractor."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bnnzoo.models.networks.scope import keras_scope
from bnnzoo.runtime.clock import compiling
from bnnzoo.runtime.errors import InputError, unknown

if TYPE_CHECKING:
    import keras

_BATCH = 128
_HEAD_ACTIVATIONS = ("linear", "softmax", "sigmoid", "log_softmax", "exponential", "softplus")


@dataclass(frozen=True, repr=False)
class KerasFeatures:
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
        the input of the model's head, or its output if it has no head. A head is a final `Dense` layer
        with no activation, or with one such as softmax or sigmoid.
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


@dataclass(frozen=True, eq=False)
class KerasTrunk:
    """A private copy of a Keras model, cut where the features are."""

    model: keras.Model

    @property
    def width(self) -> int:
        """The number of features."""
        return int(self.model.outputs[0].shape[-1])

    def as_input(self, inputs: np.ndarray) -> np.ndarray:
        """Rows in the type and shape that the model takes."""
        expected = self.model.inputs[0]
        return np.asarray(inputs, expected.dtype).reshape(len(inputs), *expected.shape[1:])

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        features = np.empty((len(inputs), self.width))
        for first in range(0, len(inputs), _BATCH):
            batch = self.as_input(inputs[first : first + _BATCH])
            # Batches all have one size, so a row gives the same features alone or among others.
            values = self._apply(np.resize(batch, (_BATCH, *batch.shape[1:])))
            features[first : first + _BATCH] = values[: len(batch)]
        if not np.isfinite(features).all():
            raise InputError("The Keras model gives NaN or infinite features for some of these rows.")
        return features

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self.model}

    @cached_property
    def _apply(self) -> Any:
        import keras

        from bnnzoo.runtime.compiled import Compiled

        model = self.model
        if keras.backend.backend() != "jax":
            return model.predict_on_batch
        call = Compiled(lambda *arrays: model.stateless_call(*arrays, training=False)[0], x64=False)
        trainable = [variable.value for variable in model.trainable_variables]
        others = [variable.value for variable in model.non_trainable_variables]
        return lambda batch: np.asarray(call(trainable, others, batch))


def trunk_of(
    model: keras.Model, layer: str | int | None, shape: tuple[int, ...], head_width: int | None = None
) -> KerasTrunk:
    """A copy of the model up to its features, for rows of this shape.

    With `head_width`, a last layer counts as a head only if it has that many outputs.
    """
    with compiling(), keras_scope() as keras:
        inputs = _input_for(keras, model, shape)
        try:
            # Tracing anew works alike for Sequential, Functional, reloaded and subclassed models.
            output = model.call(inputs)
        except Exception as error:
            raise InputError(f"The Keras model cannot be traced on rows of shape {shape}: {error}") from error
        if layer is not None:
            chosen = model.get_layer(layer) if isinstance(layer, str) else model.layers[layer]
            output = inputs if isinstance(chosen, keras.layers.InputLayer) else _last_call(chosen).outputs[0]
        elif (head := _head(keras, model)) is not None and head_width in (None, head.units):
            output = _last_call(head).input_tensors[0]
        if not isinstance(output, keras.KerasTensor):
            raise InputError("The Keras model has several outputs. Name the features' layer with layer=.")
        shared = keras.Model(inputs, keras.layers.Flatten()(output))
        with keras.saving.custom_object_scope(own_objects(shared)):
            copy = keras.models.clone_model(shared, clone_function=_clone_layer, recursive=True)
        for mine, theirs in zip(copy.weights, shared.weights, strict=True):
            mine.assign(theirs.numpy())
    return KerasTrunk(copy)


def own_objects(model: keras.Model) -> dict[str, Any]:
    """The user's own layer classes and activations in a model, by name."""
    layers = list(model._flatten_layers())
    parts = [type(layer) for layer in layers] + [getattr(layer, "activation", None) for layer in layers]
    functions = [part for part in parts if callable(part) and hasattr(part, "__name__")]
    return {part.__name__: part for part in functions if not part.__module__.startswith("keras")}


def _clone_layer(layer: Any) -> Any:
    # A layer with no weights cannot change, and may be a Lambda, which cannot be rebuilt.
    return type(layer).from_config(layer.get_config()) if getattr(layer, "weights", None) else layer


def _input_for(keras: Any, model: keras.Model, shape: tuple[int, ...]) -> Any:
    declared = getattr(model, "inputs", None) or [keras.Input(shape)]
    if len(declared) > 1:
        raise InputError(f"The Keras model has {len(declared)} inputs, but X can feed only one.")
    expected = tuple(declared[0].shape[1:])
    if expected[:-1] == shape and expected[-1] == 1:  # images without their axis of one channel
        shape = expected
    if len(expected) != len(shape) or any(a not in (None, b) for a, b in zip(expected, shape, strict=True)):
        raise InputError(
            f"The Keras model takes rows of shape {expected}, but those of X have shape {shape}."
        )
    return keras.Input(shape, dtype=declared[0].dtype)


def _head(keras: Any, model: keras.Model) -> Any:
    trailing = (keras.layers.Activation, keras.layers.Softmax, keras.layers.Reshape, keras.layers.Flatten)
    for layer in reversed(model.layers):
        if getattr(getattr(layer, "activation", None), "__name__", "linear") not in _HEAD_ACTIVATIONS:
            break
        if not isinstance(layer, trailing):
            return layer if isinstance(layer, keras.layers.Dense) else None
    return None


def _last_call(layer: Any) -> Any:
    # `layer.output` belongs to the first call, which in a reloaded model is not part of its graph.
    return layer._inbound_nodes[-1]
