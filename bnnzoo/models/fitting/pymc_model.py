"""The PyMC model of a design: the one definition of its density."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import astuple, replace
from typing import TYPE_CHECKING

import numpy as np

from bnnzoo.models.fitting.design import Design, bent
from bnnzoo.models.fitting.intercepts import intercept_data, with_intercepts
from bnnzoo.models.likelihoods.protocol import Likelihood, Symbol, Units
from bnnzoo.models.networks.training import TrainingSet
from bnnzoo.models.priors.protocol import BuiltinPrior, Prior
from bnnzoo.runtime.clock import exclusive
from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.padding import padded_size, repeated
from bnnzoo.runtime.spec import shareable

if TYPE_CHECKING:
    import pymc as pm

_OWN = "column_"  # before the name of a likelihood's own column, among the model's data
_QR_ROWS = 16_384  # factorised at a time, which bounds the memory of their copy


def by_row(data: Mapping[str, object]) -> tuple[str, ...]:
    """The names of the data that have an entry for each row."""
    own = (name for name in data if name.startswith(_OWN))
    return (*(name for name in ("X", "y_data", "offset", "counted", "group_index") if name in data), *own)


def observed(likelihood: Likelihood, link: Symbol, held: Mapping[str, Symbol], summary: bool = False) -> None:
    """Add y to the current model, from its `pm.Data`. An offset joins the link's first output."""
    if "offset" in held:
        link = link + held["offset"] if link.ndim == 1 else link[:, 0].inc(held["offset"])
    units = Units(*(held["y_units"][i] for i in range(3)))
    if summary:
        likelihood.observe_summary(link, held["y_data"], units, held.get("stands_for", 1.0))  # type: ignore[attr-defined]
    else:
        own = {name.removeprefix(_OWN): values for name, values in held.items() if name.startswith(_OWN)}
        likelihood.observe(link, held["y_data"], units, **own)


def model_data(design: Design, task: TrainingSet) -> dict[str, np.ndarray]:
    """Every number that depends on the data, by its name in the model."""
    terms = {"offset": task.terms.offset, "counted": task.terms.weights}
    terms |= {_OWN + name: values for name, values in task.terms.own.items()}
    terms |= intercept_data(design.rows, task) if design.rows.has_intercepts else {}
    terms["ceiling"] = None if design.rows.ceiling is None else np.array(design.rows.ceiling)
    return {
        "X": task.X,
        "y_data": task.y
        if task.y.max() < 2**31
        else task.y.astype(float),  # pm.Data keeps integers in 32 bits
        "y_units": np.array(astuple(design.rows.units)),
    } | {name: values for name, values in terms.items() if values is not None}


def prior_data(design: Design, prior: Prior) -> dict[str, np.ndarray]:
    """The numbers of each block's prior. A user's prior is given only the scale that the library suggests."""
    owner = prior if isinstance(prior, BuiltinPrior) and shareable(prior) else BuiltinPrior()
    return {"prior_numbers": np.array([owner.numbers(block) for block in design.blocks()])}


def summary_rows(task: TrainingSet) -> dict[str, np.ndarray]:
    """At most p + 2 rows with the same sums of squares as all of them, from a QR factorisation.

    Forming XᵀX instead would square the features' condition number, which is already large.
    """
    root = np.zeros((0, task.X.shape[1] + 2))
    weights = task.terms.counts(len(task.y))
    for first in range(0, len(task.y), _QR_ROWS):
        at = slice(first, first + _QR_ROWS)
        rows = np.column_stack([task.X[at], np.ones(len(weights[at])), task.y[at]])
        root = np.linalg.qr(np.vstack([root, np.sqrt(weights[at, None]) * rows]), mode="r")
    stands_for = np.array(weights.sum() / len(root))
    return {"X": root[:, :-2], "ones": root[:, -2], "y_data": root[:, -1], "stands_for": stands_for}


def padded_rows(design: Design, task: TrainingSet) -> dict[str, np.ndarray]:
    """The rows, and then copies that count for nothing. Every part of one table gets the same size."""
    size, data = padded_size(len(design.rows.y)), model_data(design, task)
    filled = {name: repeated(data[name], size) for name in by_row(data)}
    return filled | {"counted": filled.get("counted", 1.0) * (np.arange(size) < len(task.y))}


def build_model(design: Design, prior: Prior, data: Mapping[str, np.ndarray]) -> pm.Model:
    """A fresh model on `model_data`, in which `summary_rows` or `padded_rows` may have replaced the rows."""
    import pymc as pm
    import pytensor.tensor as pt

    summary, likelihood = "stands_for" in data, design.rows.likelihood
    data = {**data, **prior_data(design, prior)}
    own_rows = not summary and len(data["X"]) == len(design.used)
    coords = design.coords() | {"obs": design.used if own_rows else np.arange(len(data["X"]))}
    dims = dict.fromkeys(by_row(data), "obs") | {"X": ("obs", "feature")}
    with exclusive(), pm.Model(coords=coords, model=None) as model:
        held = {name: pm.Data(name, values, dims=dims.get(name)) for name, values in data.items()}
        weights = {}
        for i, block in enumerate(design.blocks()):
            numbers = [held["prior_numbers"][i, j] for j in range(data["prior_numbers"].shape[1])]
            if isinstance(prior, BuiltinPrior) and shareable(prior):
                weights[block.name] = prior.variable_at(block, *numbers)
            else:
                weights[block.name] = prior.variable(replace(block, scale=numbers[0]))
            _check_added(model, block.name, prior)
        if summary:
            weights["intercept"] *= held["ones"]
        inputs = held["X"]
        if design.architecture.graph_key() is None:  # with known shapes, a formula broadcasts as in NumPy
            inputs = pt.specify_shape(inputs, (None, design.width))
            weights = {b.name: pt.specify_shape(weights[b.name], b.shape) for b in design.blocks()}
        link = design.architecture.link(weights, inputs, pt)
        _check_link(design, link.ndim)
        if "ceiling" in held:
            link = bent(link, held["ceiling"], design.rows.outputs, pt)
        if "group_index" in held:
            link = with_intercepts(link, held, design.rows)
        if "link_shift" in held:
            shift = pt.specify_shape(held["link_shift"], data["link_shift"].shape)
            link = pm.Deterministic("link", link) + shift
        observed(likelihood, link, held, summary)
        _check_added(model, "y", likelihood)
        if "counted" in held and design.rows.terms.weights is not None:
            pm.Potential("y_weighted", (held["counted"] - 1) * pm.logp(model["y"], held["y_data"]))
    return model


def draw_prior(model: pm.Model, draws: int, seed: int) -> dict[str, np.ndarray]:
    """Draws of every unobserved variable from the prior, each with shape (1, draws, ...)."""
    import pymc as pm

    variables = model.unobserved_RVs
    with exclusive():
        values = pm.draw(variables, draws, random_seed=seed, mode="FAST_COMPILE")
    lead = (None, None) if draws == 1 else (None,)
    return {variable.name: np.asarray(value)[lead] for variable, value in zip(variables, values, strict=True)}


def _check_added(model: pm.Model, name: str, maker: object) -> None:
    if name not in model.named_vars:
        raise InputError(f"{type(maker).__name__} must add a PyMC variable named {name!r} to the model.")


def _check_link(design: Design, dimensions: int) -> None:
    """A link of shape (rows, 1) would broadcast against y, and so pair every row with every other."""
    outputs = design.rows.outputs
    if dimensions != 1 + (outputs > 1):
        shape = f"(rows, {outputs})" if outputs > 1 else "(rows,)"
        raise InputError(
            f"{type(design.architecture).__name__}.link must give shape {shape} for "
            f"{design.rows.likelihood!r}, but its result has {dimensions} axes."
        )
