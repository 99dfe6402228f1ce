"""Copies of Keras layers that share no state with the originals."""

import copy
from typing import Any

import keras
import numpy as np

from bnnzoo.models.networks.calls import replay

type Attributes = list[dict[str, Any]]


def copy_between(inputs: keras.KerasTensor, output: keras.KerasTensor, trainable: bool) -> keras.Model:
    """A new model that makes the calls from `inputs` to `output` on copies of the layers, and flattens it."""
    copies: dict[keras.Operation, keras.Operation] = {}

    def copy_of(original: keras.Operation) -> keras.Operation:
        if original not in copies:
            if _is_graph(original):
                made = keras.models.clone_model(original, clone_function=copy_of)
            else:
                made = _rebuilt(original)
            made.name = f"{original.name}_{len(copies)}"  # layers of different nested models may share a name
            copies[original] = made
        return copies[original]

    def constant(argument: Any) -> Any:
        if isinstance(argument, keras.Variable) and argument.trainable and trainable:
            raise ValueError(f"its weight {argument.name!r} is used outside any layer, and would not train")
        return np.array(argument) if isinstance(argument, keras.Variable | np.ndarray) else argument

    def call(original: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = keras.tree.map_structure(constant, (args, kwargs))
        return copy_of(original)(*args, **kwargs)

    start = keras.Input(inputs.shape[1:], dtype=inputs.dtype, name="rows")
    (end,) = replay(inputs, start, [output], call)
    for original, made in copies.items():
        if isinstance(original, keras.Layer) and not _is_graph(original):
            for mine, theirs in zip(made.variables, original.variables, strict=True):
                mine.assign(theirs.numpy())
                mine.trainable = theirs.trainable
            set_attributes(made, attributes(original))
    return keras.Model(start, keras.layers.Flatten(name="features")(end))


def attributes(layer: keras.Layer) -> Attributes:
    """Copies of the numbers, text and arrays that a layer and those inside it hold beside their weights.

    A configuration lacks those that were set later, such as the mean of an adapted `Normalization`.
    """
    return [
        {name: _copied(value) for name, value in vars(part).items() if name != "name" and _is_data(value)}
        for part in _leaves(layer)
    ]


def set_attributes(layer: keras.Layer, values: Attributes) -> None:
    """Give a layer the `attributes` of the one that it was copied from."""
    for part, own in zip(_leaves(layer), values, strict=True):
        vars(part).update(own)


def own_objects(model: keras.Layer) -> dict[str, Any]:
    """The user's own layer classes and activations in a model, by name."""
    layers = list(model._flatten_layers())
    parts = [type(layer) for layer in layers] + [getattr(layer, "activation", None) for layer in layers]
    functions = [part for part in parts if callable(part) and hasattr(part, "__name__")]
    return {part.__name__: part for part in functions if not part.__module__.startswith("keras.")}


def _rebuilt(original: keras.Operation) -> keras.Operation:
    if isinstance(original, keras.Layer) and (original.variables or len(original._flatten_layers()) > 1):
        with keras.saving.custom_object_scope(own_objects(original)):
            return type(original).from_config(original.get_config())
    # With no weights it needs no configuration, which a Lambda or a user's layer may not have.
    made = object.__new__(type(original))
    vars(made).update(vars(original), _inbound_nodes=[], _outbound_nodes=[])
    return made


def _is_graph(operation: keras.Operation) -> bool:
    return isinstance(operation, keras.Sequential | keras.Function)


def _leaves(layer: keras.Layer) -> list[keras.Layer]:
    parts = layer._flatten_layers()
    return [part for part in parts if not (_is_graph(part) or isinstance(part, keras.layers.InputLayer))]


def _copied(value: Any) -> Any:
    # Keras wraps a layer's lists and dicts in types of its own, which do not pickle.
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if isinstance(value, list) else copy.copy(value)


def _is_data(value: Any) -> bool:
    if isinstance(value, dict):
        return _is_data(list(value.values()))
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_is_data, value))
    return isinstance(value, int | float | str | np.generic | np.ndarray) or keras.ops.is_tensor(value)
