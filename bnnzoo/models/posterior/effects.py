"""What each input does: partial dependence (Friedman 2001), contrasts, and a linear model's coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from bnnzoo.data.columns import Column, level_name, numbers_in
from bnnzoo.data.dataset import NewRows
from bnnzoo.data.frames import UncutFrame, find_name, listed, unique
from bnnzoo.data.scaling import RobustScaling
from bnnzoo.data.terms import TermValues
from bnnzoo.models.fitting.dense import Linear
from bnnzoo.models.fitting.design import Design
from bnnzoo.models.fitting.rows import Rows
from bnnzoo.models.posterior.averages import Averages
from bnnzoo.models.posterior.draws import Draws
from bnnzoo.runtime import checks
from bnnzoo.runtime.errors import DataWarning, InputError, unknown, warn
from bnnzoo.runtime.types import ColumnLike

_POINTS = 20  # on a curve: each costs a pass over the rows, and these already look smooth
_TAIL = 0.025  # of an input's values, left out at each end of the default range
_FOLLOWED = 0.05  # of the rows, which are still followed at the default horizon


def named(given: str | int, names: Sequence[str]) -> str:
    """The input of that name, or if there is none, the one at that position counted from 0."""
    if (name := find_name(str(given), names)) is not None:
        return name
    if isinstance(given, int | np.integer) and 0 <= given < len(names):
        return names[int(given)]
    raise unknown("input", given, names)


def quantity(rows: Rows, horizon: float | None = None) -> str:
    """What is averaged, in the user's words."""
    name = rows.target or "y"
    if horizon:
        return f"restricted mean of {name} up to {horizon:g}"
    if rows.labels:
        return (
            "probability" if rows.response.per_class else f"probability of {name} = {rows.labels.values[-1]}"
        )
    if "trials" in rows.terms.own:
        return f"{name} per trial"
    if rows.terms.exposure is not None:
        return f"{name} per unit of {rows.terms.columns.get('exposure', 'exposure')}"
    return name


@dataclass(frozen=True, eq=False)
class Input:
    """One of the user's columns, where it lies among the encoded ones, and its values there in training.

    `counted` has each of those as often as its row's weight.
    """

    column: Column
    places: np.ndarray
    seen: np.ndarray
    counted: np.ndarray

    @classmethod
    def of(cls, rows: Rows, given: str | int) -> Self:
        """From its name, or failing that from its position counted from 0."""
        names = [column.name for column in rows.encoder.columns]
        if not names:
            raise InputError("An effect needs a table of inputs, but the model was fitted on tensors.")
        for term in [term for term, column in rows.terms.columns.items() if column == str(given)]:
            raise InputError(f"{given!r} gave the fit its {term}, so it is no input and has no effect.")
        name = named(given, names)
        places = np.flatnonzero(np.array(rows.encoder.sources) == name)
        column = rows.encoder.columns[names.index(name)]
        seen = rows.X[:, places[: len(places) - column.marked]]
        return cls(column, places, seen, seen[rows.terms.copies(len(places))])

    def usual_values(self) -> list[object]:
        """Every level, every number if there are few, or else numbers spread over most of the rows."""
        if self.column.levels is not None:
            return list(self.column.levels)
        if len(distinct := np.unique(self.seen)) <= _POINTS:
            return distinct.tolist()
        low, high = np.quantile(self.counted, [_TAIL, 1 - _TAIL])
        if low == high:
            low, high = distinct[[0, -1]]
        return [*np.linspace(low, high, _POINTS).tolist()]

    def encoded(self, values: Sequence[object]) -> np.ndarray:
        """Shape (values, encoded columns). A number beyond the training range gives a warning."""
        name, levels = self.column.name, self.column.levels
        if levels is not None:
            for value in [value for value in values if level_name(value) not in levels]:
                raise unknown(f"level of {name!r}:", value, levels)
            codes = np.array([levels.index(level_name(value)) for value in values])
            return self.column.expand(codes.astype(float))
        numbers = numbers_in(pd.Series(values, dtype=object))
        if numbers is None and self.column.origin is not None:
            numbers = self.column.codes(pd.Series(values, name=name))
        if numbers is None or not np.isfinite(numbers).all():
            raise InputError(
                f"{name!r} holds numbers, so its values must be finite ones, not {listed(values)}."
            )
        low, high = self.seen.min(), self.seen.max()
        if len(beyond := numbers[(numbers < low) | (numbers > high)]):
            warn(
                f"{name!r} ran from {low:.4g} to {high:.4g} in training, so the figures at "
                f"{listed(beyond, 3, '{:.4g}')} rest on the prior and the network's shape.",
                DataWarning,
            )
        return self.column.expand(numbers)


def averages(
    draws: Draws, X: NewRows | None, terms: TermValues, corrected: bool, horizon: float | None = None
) -> Averages:
    """Averages over the rows X, or by default over the training rows, with the terms that they have."""
    rows = draws.rows
    over = rows if X is None else X
    encoded, given = rows.encoded(over), rows.new_terms(over, {"weights": None, **terms}, "warn")
    return Averages(draws, encoded, given, corrected, _horizon(rows, horizon))


def _horizon(rows: Rows, given: float | None) -> float | None:
    """A whole mean time would rest on the law's tail after the follow-up ends, which no row shows."""
    if not rows.response.censored:
        if given is not None:
            raise InputError(f"A horizon is for times, and {rows.likelihood!r} is no model of times.")
        return None
    if given is not None:
        return checks.positive("horizon", given)
    return float(np.quantile(rows.y, 1 - _FOLLOWED, method="inverted_cdf", weights=rows.weights))


def effect(over: Averages, given: str | int, values: ColumnLike | None, prob: float) -> pd.DataFrame:
    """What `Posterior.effect` returns."""
    rows, prob = over.draws.rows, checks.probability("prob", prob)
    chosen = Input.of(rows, given)
    settings = chosen.usual_values() if values is None else np.ravel(np.array(values, object)).tolist()
    if not settings:
        raise InputError("values is empty. Give at least one, or leave it out.")
    table = _reported(
        over, chosen, over.each(chosen.places, chosen.encoded(settings)), prob, quantity(rows, over.horizon)
    )
    name = unique([*table.columns, chosen.column.name])[-1]
    table.insert(0, name, [value for value in settings for _ in range(len(table) // len(settings))])
    return table


def contrasts(
    over: Averages, given: str | int, a: object, others: Sequence[object], prob: float, ratio: bool = False
) -> list[pd.DataFrame]:
    """What `Posterior.contrast` returns, for each of some values against `a`."""
    rows, prob = over.draws.rows, checks.probability("prob", prob)
    if any(map(pd.api.types.is_list_like, [a, *others])):
        raise InputError("A contrast is between two single values. For several, use effect().")
    chosen, tables = Input.of(rows, given), []
    for b, means in zip(others, over.against_first(chosen.places, chosen.encoded([a, *others])), strict=True):
        if ratio and not np.all(means > 0):
            raise InputError("A ratio needs a mean that is surely above zero, as a rate or a probability is.")
        first, second, kind = means[:, :1], means[:, 1:], "ratio of" if ratio else "difference in"
        heading = f"{kind} {quantity(rows, over.horizon)}, {chosen.column.name} from {a} to {b}"
        tables.append(
            _reported(over, chosen, second / first if ratio else second - first, prob, heading, ratio)
        )
    return tables


def _reported(
    over: Averages, chosen: Input, values: np.ndarray, prob: float, heading: str, median: bool = False
) -> pd.DataFrame:
    rows = over.draws.rows
    table = summarised(values if rows.response.per_class else values[..., 0], rows, prob, median)
    table.attrs |= {"input": chosen.column.name, "corrected": over.corrected}
    table.attrs |= {"horizon": over.horizon} if over.horizon else {}
    table.columns.name = f"{heading} ({'corrected' if over.corrected else 'plain posterior'})"
    return table


def summarised(values: np.ndarray, rows: Rows, prob: float, median: bool = False) -> pd.DataFrame:
    """The centre and the equal-tailed interval of draws (draws, quantities[, classes]), with a row for each.

    The centre is the mean, unless the `median` is asked for or a long tail puts the mean outside.
    """
    flat = values.reshape(len(values), -1)
    lower, middle, upper = np.quantile(flat, [(1 - prob) / 2, 0.5, (1 + prob) / 2], axis=0)
    mean = middle if median else flat.mean(0)
    table = UncutFrame(
        {"mean": np.where((lower <= mean) & (mean <= upper), mean, middle), "lower": lower, "upper": upper}
    )
    if values.ndim == 3:
        table.insert(0, "class", rows.output_names * values.shape[1])
    table.attrs["prob"] = prob
    if rows.labels and not rows.response.per_class:
        table.attrs["label"] = rows.labels.values.tolist()[-1]
    return table


def is_linear(design: Design) -> bool:
    """Whether the link is a linear function of the user's own columns."""
    bent = design.extractor or design.frequencies or isinstance(design.rows.x_scaling, RobustScaling)
    return isinstance(design.architecture, Linear) and not bent


def coefficient_draws(draws: Draws) -> xr.DataArray:
    """With dims (chain, draw, term), and for over two classes a last one for all but the first of them."""
    (design, blocks), rows = draws.parts[0], draws.rows
    if not is_linear(design):
        raise InputError(
            "Only a model that is linear in its inputs, such as LastLayer(None), has coefficients. "
            "Use effect() or contrast()."
        )
    ((weights, bias),) = Linear().layers(blocks)
    slopes = weights * rows.response.scaling.scale / rows.x_scaling.scale[:, None]
    intercept = rows.response.scaling.undo(bias) - np.einsum("i,dio->do", rows.x_scaling.centre, slopes)
    terms: dict[str, np.ndarray] = {}
    sources = np.array(rows.encoder.sources)
    for column in rows.encoder.columns:
        places = np.flatnonzero(sources == column.name)
        reference = 0.0
        if len(column.levels or ()) > 2:  # each level has an indicator, so only their differences are known
            reference, places = slopes[:, places[0]], places[1:]
        intercept = intercept + reference
        terms |= {rows.encoder.names[place]: slopes[:, place] - reference for place in places}
        if column.marked:  # the indicator of a filled-in value is no level
            terms[rows.encoder.names[places[-1]]] = slopes[:, places[-1]]
    values = np.stack([intercept, *terms.values()], axis=1)
    values = values.reshape(draws.chains, -1, *values.shape[1:])
    dims, coords = ("chain", "draw", "term", "class"), {"term": unique(["(intercept)", *terms])}
    if not rows.response.per_class or rows.outputs == 1:
        return xr.DataArray(values[..., 0], coords, dims[:-1])
    return xr.DataArray(values[..., 1:] - values[..., :1], coords | {"class": rows.output_names[1:]}, dims)


def coefficients(draws: Draws, prob: float) -> pd.DataFrame:
    """What `Posterior.coefficients` returns."""
    array = coefficient_draws(draws)
    values = array.values.reshape(draws.count, -1)
    table = summarised(values, draws.rows, checks.probability("prob", prob))
    table.insert(1, "sd", values.std(0))
    table.index = array.indexes["term"].repeat(array.sizes.get("class", 1))
    if "class" in array.dims:
        table.insert(0, "class", np.tile(array["class"], array.sizes["term"]))
    return table
