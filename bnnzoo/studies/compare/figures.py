"""The figures of a comparison."""

import math
import textwrap
from collections.abc import Callable, Mapping
from functools import partial
from typing import Protocol

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullFormatter

from bnnzoo.evaluation.plots import calibration, style
from bnnzoo.models.posterior.points import watched
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.models.scoring import weighted_rows
from bnnzoo.report import plots
from bnnzoo.report.page import Notice, Plot
from bnnzoo.runtime import checks
from bnnzoo.runtime.errors import InputError
from bnnzoo.studies.common.attempt import attempt
from bnnzoo.studies.compare.bands import Bands
from bnnzoo.studies.compare.summary import CELL, TARGET
from bnnzoo.studies.compare.views import SCORES, TITLES, titles

_COSTS = {
    "evaluations": "Gradients, with a density alone as half of one",
    "gradients": "Gradients alone",
    "seconds": "Seconds, without compiling and shared training",
    "budget": "Budget",
}
_NEAR_ONE = ("sd_ratio", "ball_mass", "interval_mass", "agreement")
_WIDTH = 7.2  # inches, which is a journal's full page
_REFERENCE, _OUTSIDE = "#c4c4c4", "#f6f1e4"
_GRID, _MOST_SHADED = "#ebebeb", 6  # More methods' bands would hide each other.
_SCORES = SCORES | {"crps": "CRPS", "brier": "Brier score"}
_RANKED = "The methods in the order of their mean rank, with a mark for each reference."
_TRACED = 3  # points, whose traces fill one figure


class Compared(Protocol):
    """What the figures need of a `Comparison`."""

    prob: float
    references: list[str]

    @property
    def runs(self) -> pd.DataFrame: ...
    @property
    def extra_runs(self) -> pd.DataFrame: ...
    @property
    def table(self) -> pd.DataFrame: ...
    @property
    def headline(self) -> pd.DataFrame: ...
    @property
    def ranking(self) -> pd.DataFrame: ...
    @property
    def newcomers(self) -> list[str]: ...
    @property
    def bands(self) -> Bands | None: ...


def error_against_cost(
    result: Compared, distance: str | None = None, cost: str = "evaluations", *, ax: Axes | None = None
) -> Axes:
    """Each method's distance from the reference against its cost, with a band that spans the repeats.

    Parameters
    ----------
    result
        What `compare` returned. Of several references, give one, as in `result["gap"]`.
    distance
        A distance or a held-out score in `result.runs`, such as "symmetric_kl" or "rmse". By default it is
        "squared_bias", or with no reference "log_density".
    cost
        "evaluations", "gradients", "seconds" or "budget". A run whose cost is unknown is left out.
    """
    _check_single(result)
    runs = pd.concat([result.runs, result.extra_runs], ignore_index=True)
    known = [
        name for name in runs if (f"{name}_floor" in runs or name in _SCORES) and runs[name].notna().any()
    ]
    distance = checks.choice(
        "distance", distance or ("squared_bias" if "squared_bias" in known else "log_density"), known
    )
    checks.choice("cost", cost, _COSTS)
    base = next(name for name in TITLES | _SCORES if distance.startswith(name))
    title = (TITLES | _SCORES)[base] + distance.removeprefix(base).replace("_", ", ")
    ax, names = style.axes(ax, _COSTS[cost], title, (_WIDTH, 4.4)), titles(runs)
    # Folds differ for reasons that all methods share, so each repeat is first averaged over them.
    repeats = runs.groupby(["backend", "budget", "repeat"], dropna=False, sort=False, as_index=False)
    shown = repeats[list(dict.fromkeys(["draws", distance, *([cost] * (cost != "budget"))]))].mean(
        skipna=False
    )
    shown = shown[shown[distance].notna() & (shown[cost] > 0)]
    for index, (label, name) in enumerate(names.items()):
        groups = shown[shown["backend"] == label].groupby("budget", dropna=False)
        points = groups[distance].agg(["mean", "min", "max"]).assign(x=groups[cost].mean()).sort_values("x")
        look, name = style.look(index), style.text(name) + ("" if len(points) else " (not shown)")
        if len(names) <= _MOST_SHADED:
            ax.fill_between(points["x"], points["min"], points["max"], color=look["color"], alpha=0.1, lw=0)
        ax.vlines(points["x"], points["min"], points["max"], color=look["color"], alpha=0.45, lw=0.8)
        ax.plot(points["x"], points["mean"], lw=1.3, label=name, **look)
    if len(shown):
        if base not in _SCORES:
            most = runs.loc[runs["draws"].idxmax()]
            label = f"{most['draws']:,.0f} exact draws"
            ax.axhline(most[f"{distance}_floor"], color=style.GREY, lw=1, ls=":", label=label)
        linear = base in (*_NEAR_ONE, *_SCORES)
        ax.set(xscale="log", yscale="linear" if linear else "log")
        for axis in [ax.xaxis] if linear else [ax.xaxis, ax.yaxis]:
            _plain_ticks(axis)
    if base == "squared_bias":
        ax.axhline(TARGET, color=style.INK, lw=0.8, ls="--", label=f"target, {TARGET}")
    ax.grid(color=_GRID, lw=0.6)
    ax.set_axisbelow(True)
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize="small")
    return ax


def ranking(result: Compared) -> Figure:
    """A row for each method, best first, and a mark for each reference: its cost and how far off it is.

    With no reference, the marks are the held-out log density less the best method's, and the cost.
    """
    order, names = list(result.ranking.index), titles(result.runs)
    if "reached" in result.ranking:
        cells = result.headline.reset_index()
        panels = {"evaluations": f"Gradients to reach a squared bias of {TARGET}"}
        panels["symmetric_kl"] = "Symmetric KL at the largest budget"
    else:
        cells = result.table.reset_index().query("fits == repeats")
        cells = cells.drop_duplicates(["backend", "reference"], keep="last").reindex(
            columns=[*CELL, "evaluations", "log_density"]
        )
        cells["log_density"] -= cells.groupby("reference")["log_density"].transform("max")
        panels = {"log_density": "Held-out log density, less the best", "evaluations": "Gradients"}
    cells, count = cells[cells["backend"].isin(order)], len(result.references)
    height = 1.1 + 0.2 * math.ceil(count / 4) + 0.3 * len(order)
    figure = Figure(figsize=(_WIDTH, height), layout="constrained")
    for ax, (column, title) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        for place in range(0, len(order), 2):
            ax.axhspan(place - 0.5, place + 0.5, color="#f4f4f4", lw=0, zorder=0)
        for index, name in enumerate(result.references):
            own = cells[cells["reference"] == name]
            rows = own["backend"].map(order.index) + 0.5 * (index + 0.5) / count - 0.25
            ax.plot(
                own[column], rows, **{**style.look(index), "linestyle": "none"}, ms=5, label=style.text(name)
            )
        if column != "log_density" and (cells[column] > 0).any():
            ax.set_xscale("log")
            _plain_ticks(ax.xaxis, 15)
        elif cells[column].isna().all():
            ax.set_xticks([])
        ax.set_xlabel(title, fontsize=9)
        ax.spines[["top", "right", "left"]].set_visible(False)
        ax.tick_params(labelsize=8.5, left=False)
        ax.grid(axis="x", color="#dddddd", lw=0.6)
    left = figure.axes[0]
    for place, (_, row) in enumerate(result.ranking.iterrows()):
        unfitted = count - row["references"]  # which ranks last there, so the order needs the remark
        remarks = ["not reached"] * bool(row.get("reached") == 0)
        remarks += [f"no fit on {unfitted} of {count}"] * bool(unfitted)
        if remarks:
            text, axis = "; ".join(remarks), left.get_yaxis_transform()
            left.text(0.98, place, text, transform=axis, ha="right", va="center", color=style.GREY, size=8)
    left.set_yticks(range(len(order)), [style.text(textwrap.shorten(names[label], 40)) for label in order])
    for label, tick in zip(order, left.get_yticklabels(), strict=True):
        tick.set_fontweight("bold" if label in result.newcomers else "normal")
    left.set_ylim(len(order) - 0.5, -0.5)
    figure.legend(
        *left.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False, fontsize=8.5
    )
    return figure


def _check_single(result: Compared) -> None:
    if len(result.references) > 1:
        first = result.references[0]
        raise InputError(f"This plot is of one reference. Give result[{first!r}], or use plots.ranking.")


def _plain_ticks(axis: Axis, span: float = 50) -> None:
    """On a short logarithmic axis, matplotlib's own labels run into each other."""
    low, high = axis.get_data_interval()
    if high < span * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    axis.set_minor_formatter(NullFormatter())


def reference_band(result: Compared, backend: str, *, ax: Axes | None = None) -> Axes:
    """One method's pointwise band over the reference's, in the first repeat at its largest budget."""
    bands = _bands(result)
    ax = style.axes(ax, bands.xlabel, bands.ylabel)
    _band(ax, result, checks.choice("backend with a fit", backend, bands.methods))
    return style.legend(ax, 3)


def reference_bands(result: Compared) -> Figure:
    """`reference_band` for every method, as a figure whose panels share their axes."""
    bands = _bands(result)
    count = len(bands.methods)
    columns = min(count, 4 if count > 9 else 3 - (count == 4))
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(_WIDTH, 0.9 + rows * min(5.6 / columns, 2.3)), layout="constrained")
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for index, (ax, label) in enumerate(zip(panels, bands.methods, strict=False)):
        _band(ax, result, label)
        ax.set_title(
            style.text(textwrap.fill(titles(result.runs)[label], 96 // columns)), loc="left", fontsize=9
        )
        ax.spines[["top", "right"]].set_visible(False)
        ax.locator_params(axis="x", nbins=5)  # the default's labels run together in a narrow panel
        ax.tick_params(labelsize=8, labelbottom=index + columns >= count)
    for ax in panels[count:]:
        ax.remove()
    figure.supxlabel(style.text(bands.xlabel), fontsize=10)
    figure.supylabel(style.text(bands.ylabel), fontsize=10)
    level = style.level(bands.prob)
    keys: list[Artist] = [Patch(color=_REFERENCE, label=f"the reference's {level} band")]
    keys += [Line2D([], [], color=style.INK, lw=1, label="the method's, with its mean dashed")]
    keys += [] if bands.inside.all() else [Patch(color=_OUTSIDE, label="outside the data")]
    figure.legend(handles=keys, loc="outside upper center", ncols=3, frameon=False, fontsize=8.5)
    return figure


def _bands(result: Compared) -> Bands:
    _check_single(result)
    if result.bands is None:
        raise InputError("Bands need fits against a reference. Give compare a reference, or add NUTS.")
    return result.bands


def _band(ax: Axes, result: Compared, label: str) -> None:
    bands = _bands(result)
    x, (mean, lower, upper) = bands.x, bands.methods[label]
    colour = style.look(list(result.runs["backend"].unique()).index(label))["color"]
    edges = np.concatenate([x[:1], (x[1:] + x[:-1]) / 2, x[-1:]])
    for first, last in np.flatnonzero(np.diff(np.r_[0, ~bands.inside, 0])).reshape(-1, 2):
        ax.axvspan(edges[first], edges[last], color=_OUTSIDE, lw=0, zorder=0)
    name = style.text(label)
    if bands.names is None:
        ax.fill_between(x, *bands.reference[1:], color=_REFERENCE, lw=0, label="reference")
        ax.plot(x, lower, color=colour, lw=1.1, label=name)
        ax.plot(x, upper, color=colour, lw=1.1)
        ax.plot(x, mean, color=colour, lw=0.8, ls="--", label="its mean")
        ax.margins(x=0)
    else:
        ax.bar(
            x,
            np.ptp(bands.reference[1:], axis=0),
            0.7,
            bands.reference[1],
            color=_REFERENCE,
            label="reference",
        )
        ax.vlines(x, lower, upper, color=colour, lw=1.1, label=name)
        ax.plot(x, mean, "_", color=colour)
        step = math.ceil(len(x) / 12)
        ax.set_xticks(x[::step], [style.text(one) for one in bands.names[::step]], rotation=90)
    # One wild method must not flatten the others' panels.
    low, high = bands.reference.min(), bands.reference.max()
    every, reach = np.array([bands.reference, *bands.methods.values()]), (high - low) / 2
    ax.set_ylim(max(every.min(), low - reach) - reach / 10, min(every.max(), high + reach) + reach / 10)


def for_report(
    result: Compared, scores: Mapping[str, pd.DataFrame], fits: Mapping[str, Posterior]
) -> dict[str, Plot | Notice]:
    """A page's plots by name, from each method's scores by held-out row and its fit, where there are any.

    One that cannot be drawn leaves a notice, and the page stays whole.
    """
    makers: dict[str, Callable[[], Plot]] = {}
    measured, several = result.runs["squared_bias"].notna().any(), result.runs["budget"].nunique() > 1
    if measured or (several and scores):
        spread = "A line joins the means over repeats, and its bars span them all."
        spread += " Draws with no spread score only 0.5, so above the target go by the table." * bool(
            measured
        )
        makers["error-gradients"] = partial(_cost_plot, result, "evaluations", spread)
        makers["error-seconds"] = partial(_cost_plot, result, "seconds", "The same, by time.")
    if measured and len(result.ranking) > _MOST_SHADED:
        makers["ranking"] = lambda: Plot(ranking(result), _RANKED, crop=False)
    if result.bands is not None:
        bands = "Each method's pointwise band and mean over the reference's, at its largest budget."
        makers["bands"] = lambda: Plot(reference_bands(result), bands, crop=False)
    if scores:
        makers["calibration"] = partial(_calibration, scores, result.prob)
    for label, fit in fits.items():
        if fit.members[0].elbo is not None or fit.members[0].diagnostics.rhat is not None:
            makers[f"diagnostics of {label}"] = partial(_diagnostics, fit, label)
    return _drawn(makers)


def for_several(result: Compared, each: Mapping[str, Compared]) -> dict[str, Plot | Notice]:
    """The same for several references: the ranking, and then each one's errors against cost."""
    makers: dict[str, Callable[[], Plot]] = {"ranking": lambda: Plot(ranking(result), _RANKED, crop=False)}
    return _drawn(
        makers | {f"on {name}": partial(_cost_plot, one, "evaluations", name) for name, one in each.items()}
    )


def _drawn(makers: Mapping[str, Callable[[], Plot]]) -> dict[str, Plot | Notice]:
    def drawn(make: Callable[[], Plot]) -> Plot | None:
        plot = make()
        return plot if plot.png else None

    outcomes = {name: attempt(partial(drawn, make)) for name, make in makers.items()}
    return {
        name: one.value or Notice(f"A plot could not be drawn. {one.reason}")
        for name, one in outcomes.items()
    }


def _cost_plot(result: Compared, cost: str, caption: str) -> Plot:
    figure = Figure(figsize=(_WIDTH, 4.4), layout="constrained")
    error_against_cost(result, cost=cost, ax=figure.add_subplot())
    return Plot(figure, caption, crop=False)


def _calibration(scores: Mapping[str, pd.DataFrame], prob: float) -> Plot:
    columns = min(3, len(scores))
    rows = math.ceil(len(scores) / columns)
    figure = Figure(figsize=(3.8 * columns, 4.3 * rows), layout="constrained")
    caption = (
        "The held-out rows' PIT against the uniform. A curve that rises and then falls below zero means "
        "intervals that are too narrow; the reverse, too wide; and one arch, bias."
    )
    for index, (label, table) in enumerate(scores.items()):
        ax, counted = figure.add_subplot(rows, columns, index + 1), table.iloc[weighted_rows(table)]
        if "y" in table:
            chances, caption = counted.filter(regex="^p_"), "Reliability on the held-out rows."
            classes = [name.removeprefix("p_") for name in chances]
            y = np.array(classes)[counted["y"].astype(int)]
            calibration.reliability(y, chances, classes, bins=5, prob=prob, ax=ax)
        else:
            calibration.ecdf(counted["pit"], prob=prob, difference=True, ax=ax)
        style.heading(style.legend(ax, 1), f"{style.text(label)}\n{ax.get_title('left')}".strip())
    return Plot(figure, caption)


def _diagnostics(posterior: Posterior, label: str) -> Plot:
    """An optimiser's ELBO, or ArviZ's plots of a Markov chain's function values."""
    import arviz as az
    from matplotlib import pyplot

    fit, *others = posterior.members
    whose = f"{label}, first member" if others else label
    if fit.elbo is not None:
        figure = Figure(figsize=(7, 3.4), layout="constrained")
        style.heading(plots.elbo(fit, ax=figure.add_subplot()), style.text(whose))
        return Plot(figure, f"{whose}: the ELBO should be flat by the end.")
    values = watched(fit.draws)[..., :_TRACED]
    tree = az.from_dict({"posterior": {f"f(point {j + 1})": values[..., j] for j in range(values.shape[-1])}})
    size = {"figsize": (11, 4.6), "layout": "constrained"}
    collection = az.plot_trace_dist(tree, backend="matplotlib", compact=False, figure_kwargs=size)
    figure = collection.viz["figure"].item()
    pyplot.close(figure)
    figure.suptitle(style.text(whose), x=0.01, ha="left")
    return Plot(figure, f"{whose}: the function at some points, by chain. The chains should look alike.")
