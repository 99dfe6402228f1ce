"""The calls that a Keras model makes, in their order, and which of them is its head.

Keras records each call on a symbolic tensor as a node. It has no public way to read them.
"""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from graphlib import TopologicalSorter
from typing import Any

import keras
from keras import KerasTensor, layers

_LINKS = ("softmax", "sigmoid", "log_softmax", "exponential", "softplus")
_AFTER_A_HEAD = (
    *(layers.Activation, layers.Softmax, layers.Rescaling, layers.Normalization, layers.Identity),
    *(layers.Reshape, layers.Flatten, layers.Dropout, layers.GaussianDropout, layers.GaussianNoise),
)
_AFFINE = ("Add", "Subtract", "Multiply", "Divide", "TrueDivide", "Reshape", "Squeeze", "ExpandDims", "Cast")


class UnclearHeadError(Exception):
    """A model's output looks like a prediction, but does not come from one `Dense` layer."""


@contextmanager
def tracing(model: keras.Model) -> Iterator[None]:
    """Calls of the model's layers that are recorded in this block are forgotten after it."""
    parts = list(model._flatten_layers())
    parts += [op for part in parts if isinstance(part, keras.Function) for op in part.operations]
    records = [(nodes, len(nodes)) for part in parts for nodes in (part._inbound_nodes, part._outbound_nodes)]
    try:
        yield
    finally:
        for nodes, length in records:
            del nodes[length:]


def trace(block: keras.Layer, *args: Any, **kwargs: Any) -> list[KerasTensor]:
    """A block's outputs, with the calls inside it recorded, and left free to train or to predict."""
    if "training" in inspect.signature(block.call).parameters:
        kwargs.setdefault("training", None)
    return keras.tree.flatten(block.call(*args, **kwargs))


def replay(
    inputs: KerasTensor, value: Any, outputs: Sequence[KerasTensor], call: Callable[..., Any]
) -> list[Any]:
    """The outputs when `inputs` has this value, with `call(layer, *args, **kwargs)` making each call."""
    values = {id(inputs): value}
    for node in _calls(outputs):
        if not node.is_input:
            args, kwargs = node.arguments.fill_in(values)
            if kwargs.get("training") is None:  # passed on, it would hide the caller's own mode
                kwargs.pop("training", None)
            results = keras.tree.flatten(call(node.operation, *args, **kwargs))
            values |= zip(map(id, node.outputs), results, strict=True)
    return [values[id(output)] for output in outputs]


def output_of(layer: keras.Layer, inputs: KerasTensor) -> KerasTensor | None:
    """What a layer gave when it was last called on something made from `inputs`, if it was."""
    if isinstance(layer, layers.InputLayer):
        return inputs
    ours = [node for node in layer._inbound_nodes if _maker(inputs) in _calls(node.outputs)]
    return ours[-1].outputs[0] if ours else None


def before_head(output: KerasTensor, outputs: int | None) -> KerasTensor:
    """The input of the head that gives `output`, or `output` itself if it is not a prediction.

    With `outputs`, the number that the likelihood needs, a wide linear layer is a head only at that width.
    """
    single, linked, plain, tensor = _width(output) == 1, False, True, output
    while True:
        node = _maker(tensor)
        operation, sources = node.operation, [x for x in node.input_tensors if x.dtype != "bool"]  # no masks
        if (inner := _opened(node, tensor)) is not None:
            tensor = inner
            continue
        activation = _activation(operation)
        if activation not in ("linear", *_LINKS) and not (single or linked):
            return output
        linked |= activation in (_LINKS if outputs is None else ("softmax", "log_softmax"))
        predicts = single or linked
        if isinstance(operation, layers.Dense):
            if not predicts and outputs not in (None, operation.units):
                return output
            if predicts or plain:
                return sources[0]
            raise UnclearHeadError
        if len(sources) != 1 or _width(sources[0]) != _width(tensor):
            if predicts or (len(sources) > 1 and all(before_head(x, outputs) is not x for x in sources)):
                raise UnclearHeadError
            return output
        if not (predicts or isinstance(operation, _AFTER_A_HEAD) or type(operation).__name__ in _AFFINE):
            if isinstance(operation, layers.Layer) and not _own_code(operation):
                return output
            plain = False
        tensor = sources[0]


def _maker(tensor: KerasTensor) -> Any:
    operation, index, _ = tensor._keras_history
    return operation._inbound_nodes[index]


def _calls(outputs: Sequence[KerasTensor]) -> list[Any]:
    parents, waiting = {}, [_maker(output) for output in outputs]
    while waiting:
        if (node := waiting.pop()) not in parents:
            parents[node] = [_maker(tensor) for tensor in node.input_tensors]
            waiting += parents[node]
    return list(TopologicalSorter(parents).static_order())


def _opened(node: Any, tensor: KerasTensor) -> KerasTensor | None:
    """The same tensor as made inside a nested model or a user's block, if that can be traced."""
    block = node.operation
    if isinstance(block, keras.Model) or (_own_code(block) and len(block._flatten_layers()) > 1):
        with suppress(Exception):  # a block's `call` is the user's code, and need not take symbolic tensors
            inner = trace(block, *node.arguments.args, **node.arguments.kwargs)
            return inner[tensor._keras_history.tensor_index]
    return None


def _own_code(operation: keras.Operation) -> bool:
    return isinstance(operation, layers.Lambda) or not type(operation).__module__.startswith("keras.")


def _activation(operation: keras.Operation) -> str:
    """The name of the activation that a layer, or a function in `keras.ops`, ends in."""
    if not isinstance(operation, layers.Layer) or isinstance(operation, layers.Softmax):
        name = type(operation).__name__.lower()
        return name if hasattr(keras.activations, name) else "linear"
    return getattr(getattr(operation, "activation", None), "__name__", "linear")


def _width(tensor: KerasTensor) -> int:
    return math.prod(size or 0 for size in tensor.shape[1:])
