"""Spike-and-slab's inclusion probabilities, by weight, layer or input."""

import itertools

import numpy as np
import pandas as pd
import xarray as xr

from bnnzoo.models.fitting.dense import DenseNetwork
from bnnzoo.models.fitting.design import Design
from bnnzoo.models.posterior.draws import flat_draws
from bnnzoo.runtime import checks
from bnnzoo.runtime.errors import InputError


def probabilities(prior: object, design: Design, idata: xr.DataTree, by: str) -> pd.Series:
    """What `Posterior.inclusion_probability` returns."""
    checks.choice("by", by, ("weight", "layer", "input"))
    if not hasattr(prior, "inclusion_probability"):
        raise InputError(
            f"Inclusion probabilities need the prior SpikeAndSlab(), and this fit has {prior!r}."
        )
    draws, blocks, coords = flat_draws(idata), design.blocks(), design.coords()
    values = {block.name: prior.inclusion_probability(block.name, draws).mean(0) for block in blocks}
    if by == "layer":
        series = pd.Series({name: array.mean() for name, array in values.items()})
    elif by == "input":
        if design.extractor:
            raise InputError(
                "Only the last layer has this prior, and its features mix the inputs. To rank inputs, use "
                "FullNetwork, or LastLayer(None)."
            )
        if blocks[0].dims[:1] != ("feature",):
            raise InputError(
                'This model has no weights that belong to one input. Use by="weight" or "layer".'
            )
        first = values[blocks[0].name]
        if isinstance(design.architecture, DenseNetwork):
            # Weights into a unit that nothing uses follow the prior, so count each unit by its use.
            use = np.sum(design.architecture.layers(draws)[1][0] ** 2, axis=-1)
            each = prior.inclusion_probability(blocks[0].name, draws)
            first = np.einsum("diu,du->i", each, use / use.sum(1, keepdims=True)) / len(use)
        series = pd.Series(first.reshape(len(first), -1).mean(1), coords["feature"])
    else:
        plain = [block.dims for block in blocks] == [("feature",), ()] and "intercept" not in coords[
            "feature"
        ]
        names = [
            (str(labels[0]) if plain else f"{block.name}[{', '.join(map(str, labels))}]")
            if labels
            else block.name
            for block in blocks
            for labels in itertools.product(*(coords[dim] for dim in block.dims))
        ]
        series = pd.Series(np.concatenate([array.ravel() for array in values.values()]), names)
    return series.rename("inclusion").rename_axis(by)
