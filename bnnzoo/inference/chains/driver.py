"""Drawing from tuned chains within a budget, and what a result keeps so that they can go on."""

import math

import numpy as np
import xarray as xr
from tqdm import tqdm

from bnnzoo.inference.chains.sampler import Run, Sampler, Saved
from bnnzoo.inference.core.density import Density
from bnnzoo.runtime.errors import InputError

TUNING_GROUP = "tuning"
_FEWEST_DRAWS = 4


def draw(
    sampler: Sampler, density: Density, draws: int, bar: tqdm, *, may_thin: bool, spend_all: bool
) -> Run:
    """`draws` from every chain, or as many as the budget pays for.

    With `may_thin`, a short budget first lowers the thinning. With `spend_all` a long one raises it.
    """
    chains, left, fewest = len(density.starts), density.meter.left(), min(draws, _FEWEST_DRAWS)
    if math.isfinite(left):
        transitions = max(left, 0) / (chains * sampler.step_cost())
        fitting = max(math.ceil(transitions / draws), 1)
        if spend_all or may_thin:
            sampler.thin = fitting if spend_all else min(sampler.thin, fitting)
        if sampler.steady:
            draws = min(draws, int(transitions / sampler.thin))
    if draws >= fewest:
        bar.reset(chains * draws)
        if len(run := sampler.run(draws, bar)) >= fewest:
            return run
    raise density.meter.too_small(f"{chains} chains to tune and then give {fewest} draws each")


def with_tuning(tree: xr.DataTree, saved: Saved, backend: str) -> xr.DataTree:
    """The tree, with the chains' last positions and their tuning as a group that names the backend."""
    arrays = {name: np.asarray(values) for name, values in saved.items()}
    tree[TUNING_GROUP] = xr.Dataset(
        {name: ([f"{name}_{axis}" for axis in range(array.ndim)], array) for name, array in arrays.items()},
        attrs={"backend": backend},
    )
    return tree


def tuning_of(tree: xr.DataTree) -> Saved:
    """The inverse of `with_tuning`."""
    if TUNING_GROUP not in tree.children:
        raise InputError(
            "These draws cannot be extended, since they hold no chains' tuning. SMC, the approximations, "
            'engine="pymc" and fits from version 0.1 keep none. Fit again with more draws.'
        )
    return {str(name): array.values for name, array in tree[TUNING_GROUP].data_vars.items()}


def appended(old: xr.DataTree, new: xr.DataTree) -> xr.DataTree:
    """The draws and statistics of `old`, and then those of `new`."""
    groups = {}
    for name in ("posterior", "sample_stats"):
        later = new[name].to_dataset()
        joined = xr.concat([old[name].to_dataset()[list(later.data_vars)], later], "draw")
        groups[name] = joined.assign_coords(draw=np.arange(joined.sizes["draw"]))
    return xr.DataTree.from_dict(groups)
