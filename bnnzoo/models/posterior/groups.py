"""The groups that ArviZ needs for LOO and predictive checks, made on request."""

import hashlib
from collections.abc import Sequence

import numpy as np
import xarray as xr

from bnnzoo.inference.core.result import Report, labelled
from bnnzoo.models.fitting.design import Design
from bnnzoo.models.fitting.pymc_model import build_model, draw_prior, model_data
from bnnzoo.models.fitting.record import PosteriorRecord
from bnnzoo.models.posterior.draws import Draws, log_likelihood, noise_seed
from bnnzoo.runtime import checks, seeds
from bnnzoo.runtime.errors import ConvergenceWarning, InputError, warn
from bnnzoo.runtime.settings import HasParts

GROUPS = ("log_likelihood", "posterior_predictive", "prior", "prior_predictive", "function")
PRIOR_DRAWS = 500
_PRIOR = "the prior"


def prior_tree(model: HasParts, design: Design, draws: int, seed: int) -> xr.DataTree:
    """Draws from a model's prior, as a `posterior` group."""
    if "prior" not in model.parts():
        raise InputError(f"{type(model).__name__} has no prior: its draws are trained networks.")
    built = build_model(design, model.parts()["prior"], model_data(design, design.task()))
    values = draw_prior(built, checks.count("draws", draws), seed)
    tree = xr.DataTree.from_dict({"posterior": labelled(values, built.named_vars_to_dims, design.coords())})
    return Report(_PRIOR, "independent", exact=False).attach(tree)


def is_posterior(model: HasParts, tree: xr.DataTree) -> bool:
    """Whether draws aim at the posterior, unlike those of the prior, of dropout or of an ensemble."""
    report = Report.of(tree)
    return "prior" in model.parts() and report.backend != _PRIOR and report.kind != "ensemble"


def with_groups(fit: PosteriorRecord, names: Sequence[str], seed: int | None) -> xr.DataTree:
    """What `Posterior.with_groups` returns."""
    for name in names:
        checks.choice("group", name, GROUPS)
    tree, rows, used = fit.idata.copy(), fit.design.rows, fit.design.used
    X, values, draws = rows.X[used], rows.response(rows.y)[used], Draws.of(fit.design, fit.idata)

    def add(group: str, array: xr.DataArray) -> None:
        attrs = {"sample_dims": ["chain", "draw"]} if "chain" in array.dims else {}
        tree[group] = array.assign_coords(obs=used).to_dataset(name="y").assign_attrs(attrs)

    def simulated(source: Draws, root: int) -> xr.DataArray:
        array = source.predictive(X, noise_seed(root, seed, X))
        return array.copy(data=np.searchsorted(rows.labels.values, array.values)) if rows.labels else array

    add("observed_data", xr.DataArray(values if rows.labels else rows.y[used], dims="obs"))
    if "log_likelihood" in names:
        if not is_posterior(fit.model, tree):
            warn(
                "These draws are not a posterior, so LOO on their log-likelihood would mislead. "
                "Score them on held-out rows with bz.scores.evaluate.",
                ConvergenceWarning,
            )
        add(
            "log_likelihood",
            draws.collect("y", X, lambda link, at: log_likelihood(rows, draws.law(link), values[at])),
        )
    if "posterior_predictive" in names:
        add("posterior_predictive", simulated(draws, fit.seed))
    if "function" in names:
        tree["posterior"] = (
            tree["posterior"].to_dataset().assign(function=draws.function(X).assign_coords(obs=used))
        )
    if "prior" in names or "prior_predictive" in names:
        root = seeds.derive(noise_seed(fit.seed, seed), "prior")
        prior = prior_tree(fit.model, fit.design, PRIOR_DRAWS, root)
        tree["prior"] = prior["posterior"].to_dataset()
        if "prior_predictive" in names:
            add("prior_predictive", simulated(Draws.of(fit.design, prior), root))
    return tree


def rows_fingerprint(design: Design) -> str:
    """Equal for two fits whose likelihoods saw the same y at the same positions."""
    rows = design.rows
    values = rows.response(rows.y) if rows.labels else rows.y
    return hashlib.sha256(design.used.tobytes() + values[design.used].astype(float).tobytes()).hexdigest()
