"""The groups that ArviZ needs for LOO and predictive checks, made on request."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bnnzoo.inference.core.result import Report, labelled
from bnnzoo.models.fitting.design import Design
from bnnzoo.models.fitting.pymc_model import build_model, draw_prior, model_data
from bnnzoo.models.posterior.draws import log_likelihood
from bnnzoo.runtime import checks
from bnnzoo.runtime.errors import InputError

if TYPE_CHECKING:
    from bnnzoo.models.posterior.posterior import Posterior

GROUPS = ("log_likelihood", "posterior_predictive", "prior", "prior_predictive", "function")


def prior_posterior(model: Any, design: Design, draws: int, seed: int) -> Posterior:
    """Draws from a model's prior."""
    from bnnzoo.models.posterior.posterior import Posterior

    if not hasattr(model, "prior"):
        raise InputError(f"{type(model).__name__} has no prior: its draws are trained networks.")
    built = build_model(design, model.prior, model_data(design, design.task()))
    values = draw_prior(built, checks.count("draws", draws), seed)
    tree = xr.DataTree.from_dict({"posterior": labelled(values, built.named_vars_to_dims, design.coords())})
    return Posterior(model, design, Report("the prior", "independent").attach(tree), seed=seed)


def with_groups(posterior: Posterior, names: Sequence[str], seed: int | None) -> xr.DataTree:
    """What `Posterior.with_groups` returns."""
    for name in names:
        checks.choice("group", name, GROUPS)
    tree, rows, used = posterior.idata.copy(), posterior.design.rows, posterior.design.used
    X, values, draws = posterior.X[used], rows.response(rows.y)[used], posterior.draws

    def add(group: str, array: xr.DataArray) -> None:
        attrs = {"sample_dims": ["chain", "draw"]} if "chain" in array.dims else {}
        tree[group] = array.assign_coords(obs=used).to_dataset(name="y").assign_attrs(attrs)

    def simulated(source: Posterior) -> xr.DataArray:
        array = source.predictive(X, seed)
        return array.copy(data=np.searchsorted(rows.labels.values, array.values)) if rows.labels else array

    add("observed_data", xr.DataArray(values if rows.labels else rows.y[used], dims="obs"))
    if "log_likelihood" in names:
        add(
            "log_likelihood",
            draws.collect("y", X, lambda link, at: log_likelihood(rows, draws.law(link), values[at])),
        )
    if "posterior_predictive" in names:
        add("posterior_predictive", simulated(posterior))
    if "function" in names:
        tree["posterior"] = (
            tree["posterior"].to_dataset().assign(function=posterior.function(X).assign_coords(obs=used))
        )
    if "prior" in names or "prior_predictive" in names:
        prior = posterior.prior(seed=seed)
        tree["prior"] = prior.idata["posterior"].to_dataset()
        if "prior_predictive" in names:
            add("prior_predictive", simulated(prior))
    return tree


def rows_fingerprint(design: Design) -> str:
    """Equal for two fits whose likelihoods saw the same y at the same positions."""
    rows = design.rows
    values = rows.response(rows.y) if rows.labels else rows.y
    return hashlib.sha256(design.used.tobytes() + values[design.used].astype(float).tobytes()).hexdigest()
