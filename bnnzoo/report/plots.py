"""Plots of a `Posterior`. Each finds the arrays for one of `evaluation.plots`."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from bnnzoo.data.encoder import Encoded
from bnnzoo.data.target import as_vector
from bnnzoo.evaluation import bands
from bnnzoo.evaluation.arrays import as_draws
from bnnzoo.evaluation.arrays import as_vector as as_numbers
from bnnzoo.evaluation.plots import calibration, style, training
from bnnzoo.evaluation.plots import curves as curve_plots
from bnnzoo.evaluation.plots import effects as draw
from bnnzoo.models.balls import credible_ball
from bnnzoo.models.posterior.effects import Input, averages, contrasts, named, quantity
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.models.prepared import Prepared
from bnnzoo.models.scoring import encoded, mean_probabilities
from bnnzoo.report.tables import apart
from bnnzoo.runtime import checks
from bnnzoo.runtime.checks import check_pairing
from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.types import ColumnLike, TableLike

_CURVE_POINTS, _SURFACE_POINTS = 300, 80  # along an axis: enough to look smooth at a figure's usual size
_PRIOR_DRAWS = 1000  # which leave 25 draws beyond each end of a 95% interval


def fit(
    posterior: Posterior,
    X: TableLike | None = None,
    *,
    truth: Callable[[np.ndarray], ArrayLike] | ArrayLike | None = None,
    prob: float = 0.95,
    band: str = "pointwise",
    blowup: float = 1.0,
    curves: int = 8,
    predictive: bool = True,
    along: str | int | None = None,
    extend: float = 0.0,
    ax: Axes | None = None,
) -> Axes:
    """The data, the posterior mean, some draws, the function's band and the band of new y.

    Parameters
    ----------
    posterior : Posterior
        With more than two classes, the plot has one curve and band for each, and nothing else.
    X : array or table, optional
        Where to evaluate. By default the input `along` runs over its range, and the others are held at
        their median or commonest level.
    truth : function or array, optional
        A function of rows, such as a problem's `truth`, or its values at `X`.
    prob : float
        The level of both bands.
    band : {"pointwise", "minmax", "ball", "sup", "scaled"}
        The function's band: "ball" envelops the draws in the L2 ball, and the last two are simultaneous.
        These three are those of `credible_ball`, so they are widened where it is.
    blowup : float
        Stretch the function's band by this factor, such as one of `blowups(n)`.
    curves : int
        How many draws to show.
    predictive : bool
        Whether to show the band of new y, for a numeric y with no exposure or offset.
    along : str or int
        The input on the horizontal axis, by default the first.
    extend : float
        Go beyond the data on each side, by this multiple of their range.
    """
    rows, x, labels = _along_input(posterior, X, along, extend)
    function, classes = posterior.function(rows), posterior.classes
    edges = _edges(posterior, rows, function, band, prob, blowup)
    if classes is not None and function.ndim == 4:
        if truth is not None:
            raise InputError(
                "truth is one curve, but this fit has one for each class. Add them with ax.plot."
            )
        return curve_plots.class_curves(
            x,
            function,
            list(classes),
            prob=prob,
            band=band,
            blowup=blowup,
            edges=edges,
            xlabel=labels["xlabel"],
            ax=ax,
        )
    new = None
    if predictive and classes is None and not posterior.design.rows.terms.shifting():
        new = tuple(posterior.predict(rows, prob)[["predictive_lower", "predictive_upper"]].to_numpy().T)
    check_pairing(X, truth)
    true = truth(np.asarray(rows)) if callable(truth) else truth
    return curve_plots.fit(
        x,
        function,
        predictive=new,
        truth=true,
        prob=prob,
        band=band,
        blowup=blowup,
        edges=edges,
        curves=curves,
        ax=ax,
        **labels,
    )


def _edges(
    posterior: Posterior, rows: np.ndarray, function: xr.DataArray, band: str, prob: float, blowup: float
) -> tuple[np.ndarray, np.ndarray]:
    """The function's band at some rows, within the range that the function can have."""
    if band in ("sup", "scaled"):
        return credible_ball(posterior, prob, "sup", X=rows, scaled=band == "scaled").band(blowup)
    if band == "ball" and posterior.bias_aware:
        blowup *= credible_ball(posterior, prob, X=rows).radius / credible_ball(function, prob).radius
    lower, upper = np.clip(bands.band(function, band, prob, blowup), *posterior.design.rows.response.support)
    return lower, upper


def prior_draws(
    source: Posterior | Prepared,
    X: TableLike | None = None,
    *,
    curves: int = 30,
    along: str | int | None = None,
    extend: float = 0.0,
    seed: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Functions drawn from the prior of a `Posterior` or a prepared model, over the data. See `fit`."""
    prior = source.prior(checks.count("curves", curves), seed)
    rows, x, labels = _along_input(prior, X, along, extend)
    function = np.asarray(prior.function(rows))
    last_class = function[..., -1] if function.ndim == 4 else function
    return curve_plots.draws(x, last_class, curves=curves, label="prior draws", ax=ax, **labels)


def decision_surface(
    posterior: Posterior,
    inputs: Sequence[str | int] | None = None,
    *,
    extend: float = 0.1,
    ax: Axes | None = None,
) -> Axes:
    """A classifier's most probable class over two `inputs`, by default the first two.

    The others are at their median or commonest level.
    """
    if posterior.classes is None or len(posterior.input_names) < 2:
        raise InputError("A decision surface needs a classifier with at least two inputs. Use plots.fit.")
    columns = [0, 1] if inputs is None else [_position(posterior, name) for name in inputs]
    if len(set(columns)) != 2 or len(columns) != 2:
        raise InputError(f"inputs must name two different inputs, not {inputs!r}.")
    seen = np.asarray(posterior.X)[:, columns]
    x1, x2 = (_span(values, extend, _SURFACE_POINTS) for values in seen.T)
    rows = _typical_rows(posterior, dict(zip(columns, map(np.ravel, np.meshgrid(x1, x2)), strict=True)))
    table = mean_probabilities(posterior, rows).reshape(len(x2), len(x1), -1)
    xlabel, ylabel = (posterior.input_names[column] for column in columns)
    return curve_plots.decision_surface(
        x1, x2, table, list(posterior.classes), data=(seen, posterior.y), xlabel=xlabel, ylabel=ylabel, ax=ax
    )


def _pit(source: Posterior | ArrayLike, X: TableLike | None, y: ColumnLike | None) -> np.ndarray:
    if isinstance(source, Posterior) and X is not None and y is not None:
        return source.pit(X, y, seed=source.seed)
    if isinstance(source, Posterior) or X is not None or y is not None:
        raise InputError("Pass a Posterior with held-out X and y, or PIT values alone.")
    return as_numbers("pit", source)


def rank_histogram(
    source: Posterior | ArrayLike,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    *,
    bins: int = 10,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The ranks of held-out y among the predictive draws. `source` is a `Posterior`, or PIT values alone."""
    return calibration.rank_histogram(_pit(source, X, y), bins=bins, prob=prob, ax=ax)


def ecdf(
    source: Posterior | ArrayLike,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    *,
    prob: float = 0.95,
    difference: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The ECDF of held-out PIT, with a simultaneous band. `source` is a `Posterior`, or PIT values alone."""
    return calibration.ecdf(_pit(source, X, y), prob=prob, difference=difference, ax=ax)


def reliability(
    posterior: Posterior,
    X: TableLike,
    y: ColumnLike,
    *,
    bins: int = 10,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """A classifier's reliability curve on held-out rows, with its calibration error."""
    if posterior.classes is None:
        raise InputError("A reliability curve is for classes. For a numeric y, use plots.ecdf.")
    check_pairing(X, y)
    table = mean_probabilities(
        posterior, X, posterior.design.rows.new_terms(X, {"offset": None}, "refuse").offset
    )
    return calibration.reliability(as_vector(y), table, list(posterior.classes), bins=bins, prob=prob, ax=ax)


def elbo(posterior: Posterior, *, ax: Axes | None = None) -> Axes:
    """The ELBO of a variational fit, by step."""
    if posterior.elbo is None:
        raise InputError(f"This fit has no ELBO: it used {posterior.backend}. Fit with ADVI().")
    return training.elbo(posterior.elbo, ax=ax)


def history(
    posterior: Posterior, metrics: str | Sequence[str] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Metrics by epoch, such as MSE and KS, as recorded by `prepared.infer(ADVI(), monitor=...)`."""
    if posterior.history is None:
        raise InputError("This fit has no history. Record one with prepared.infer(ADVI(), monitor=...).")
    return training.history(posterior.history, metrics, ax=ax)


def weights(
    posterior: Posterior,
    name: str | None = None,
    *,
    prob: float = 0.95,
    most: int = 30,
    ax: Axes | None = None,
) -> Axes:
    """Weights' posteriors against their prior: those under one `name` of `posterior.weights()`, or all."""
    after, before = posterior.weights(), posterior.prior(_PRIOR_DRAWS, 0).weights()
    names = list(after) if name is None else [checks.choice("weight name", name, after)]
    labels = [label for key in names for label in _element_names(key, after[key])]
    draws, prior = (
        np.hstack([as_draws(np.reshape(group[key].values, (*group[key].shape[:2], -1))) for key in names])
        for group in (after, before)
    )
    return training.weights(draws, prior, labels, prob=prob, most=most, ax=ax)


def _element_names(name: str, draws: xr.DataArray) -> list[str]:
    """Such as "w[age, 3]", for each element of a DataArray (chain, draw, ...)."""
    axes = [map(str, draws[dim].values) for dim in draws.dims[2:]]
    return [f"{name}[{', '.join(at)}]" if at else name for at in itertools.product(*axes)]


def _position(posterior: Posterior, name: str | int) -> int:
    """The position of an input, from its name, or failing that from its position."""
    if not posterior.design.rows.encoder.columns:
        raise InputError("This plot needs a table of inputs, but the model was fitted on tensors.")
    names = list(posterior.input_names)
    return names.index(named(name, names))


def _span(values: np.ndarray, extend: float, points: int) -> np.ndarray:
    """Evenly spaced points over the range of `values`, and `extend` times that range past each end."""
    margin = (0 if extend == 0 else checks.positive("extend", extend)) * (np.ptp(values) or 1)
    return np.linspace(values.min() - margin, values.max() + margin, points)


def _typical_rows(posterior: Posterior, columns: dict[int, np.ndarray]) -> np.ndarray:
    """Rows with the given columns, and every other input at its median or commonest level."""
    encoder = posterior.design.rows.encoder
    typical = encoder.expand(np.array([[column.fill for column in encoder.columns]]))
    rows = np.repeat(typical, len(next(iter(columns.values()))), axis=0)
    for column, values in columns.items():
        rows[:, column] = values
    return rows.view(Encoded)


def _along_input(
    posterior: Posterior, X: TableLike | None, along: str | int | None, extend: float
) -> tuple[np.ndarray, np.ndarray, dict]:
    """The rows to evaluate, their x, and the data and labels that go with them."""
    column = _position(posterior, posterior.input_names[0] if along is None else along)
    seen, y, classes = np.asarray(posterior.X)[:, column], posterior.y, posterior.classes
    if X is not None and extend:
        raise InputError("Give X or extend, not both: X already fixes the range.")
    rows = (
        _typical_rows(posterior, {column: _span(seen, extend, _CURVE_POINTS)})
        if X is None
        else encoded(posterior, X)
    )
    others = " (other inputs at typical values)" if X is None and rows.shape[1] > 1 else ""
    name = posterior.design.rows.target or "y"
    response, shift = posterior.design.rows.response, posterior.design.rows.terms.shift
    if shift is not None and (plain := response.without_shift(y, shift)) is not None:
        y, name = (
            plain,
            f"{name} per unit of exposure"
            if response.log_link and not response.censored
            else f"{name} less the offset",
        )
    if "trials" in (own := posterior.design.rows.terms.own):
        y, name = y / np.maximum(own["trials"], 1), f"{name} per trial"
    if response.censored:
        name = f"{name} (a censored row is at its last time)"
    labels = {
        "data": (seen, y if classes is None else y == classes[-1]),
        "xlabel": f"{posterior.input_names[column]}{others}",
        "ylabel": name if classes is None else f"probability of {classes[-1]}",
    }
    return rows, np.asarray(rows)[:, column], labels


def effect(
    posterior: Posterior,
    input: str | int,
    values: ColumnLike | None = None,
    prob: float = 0.95,
    *,
    X: TableLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """`Posterior.effect`, as a curve with its pointwise band, or as an interval for each level."""
    table, seen = posterior.effect(input, values, prob, X=X), Input.of(posterior.design.rows, input).seen
    return draw.effect(
        table, quantity(posterior.design.rows, table.attrs.get("horizon")), seen=seen[:, 0], ax=ax
    )


def contrast(
    posterior: Posterior,
    input: str | int,
    a: object,
    b: object = None,
    prob: float = 0.95,
    *,
    ratio: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """`Posterior.contrast` of `a` with `b`, with each of a list, or by default with each other level."""
    chosen = Input.of(posterior.design.rows, input)
    others = [value for value in chosen.usual_values() if value != a] if b is None else b
    others = np.ravel(np.array(others, object)).tolist()
    over = averages(posterior.draws, None, {}, posterior.bias_aware)
    tables = contrasts(over, input, a, others, prob, ratio)
    labels = [
        " against ".join(apart(other, a)) + ("" if label is None else f": {label}")
        for other, table in zip(others, tables, strict=True)
        for label in table.get("class", [None])
    ]
    xlabel = f"{'ratio of' if ratio else 'difference in'} {quantity(posterior.design.rows, over.horizon)}"
    ax = draw.forest(pd.concat(tables), labels, xlabel, float(ratio), ax)
    style.heading(ax, style.text(f"{chosen.column.name}, with {style.level(prob)} intervals"))
    return ax


def inclusion(posterior: Posterior, *, restarts: Sequence[Posterior] = (), ax: Axes | None = None) -> Axes:
    """Each input's inclusion probability, with a line from its lowest chain or restart to its highest."""
    return inclusion_table(posterior.inclusion(restarts=restarts), ax)


def inclusion_table(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """That plot, from what `Posterior.inclusion` gives."""
    table = table.sort_values("probability", ascending=False, kind="stable")
    ends = table.rename(columns={"probability": "mean", "lowest": "lower", "highest": "upper"})
    ax = draw.forest(ends, list(table.index), "inclusion probability, with its range over runs", 0.5, ax)
    ax.set_xlim(-0.03, 1.03)
    return ax
