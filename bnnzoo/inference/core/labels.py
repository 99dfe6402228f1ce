"""A model's dimensions and coordinates, in a form that xarray is sure to take once sampling is over."""

from collections.abc import Mapping, Sequence

import pandas as pd
import pymc as pm

from bnnzoo.runtime.errors import InputError

type Dims = Mapping[str, Sequence[str | None]]


def dims_of(model: pm.Model) -> Dims:
    """Each variable's dimensions. One that is repeated, as in a covariance matrix, is named only once."""
    return {
        name: tuple(None if axis in axes[:i] else axis for i, axis in enumerate(axes))
        for name, axes in model.named_vars_to_dims.items()
    }


def coords_of(model: pm.Model) -> dict[str, pd.Index]:
    """The labels of each dimension that has any. A tuple, such as a row of a MultiIndex, is one label."""
    known = {name: values for name, values in model.coords.items() if values is not None}
    return {name: pd.Index(list(values), tupleize_cols=False) for name, values in known.items()}


def check_labels(model: pm.Model, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Refuse a model whose variables, of these shapes, cannot stand in one labelled Dataset."""
    dims, lengths = dims_of(model), {name: len(labels) for name, labels in coords_of(model).items()}
    taken = {"chain", "draw"}
    for name, shape in shapes.items():
        axes = dims.get(name) or (None,) * len(shape)
        for i, (given, length) in enumerate(zip(axes, shape, strict=True)):
            axis = given or f"{name}_dim_{i}"
            taken.add(axis)
            if axis in ("chain", "draw") or "/" in axis:
                raise InputError(f"The draws cannot have a dimension named {axis!r}. Rename it.")
            if lengths.setdefault(axis, length) != length:
                raise InputError(
                    f"{name!r} has {length} entries along {axis!r}, a dimension of length {lengths[axis]}. "
                    "Correct its dims or the model's coords."
                )
    if clashes := sorted(taken & shapes.keys()):
        raise InputError(f"The variable {clashes[0]!r} has the name of a dimension of the draws. Rename it.")
