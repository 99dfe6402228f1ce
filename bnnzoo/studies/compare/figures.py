"""The figures of a comparison against a reference."""

import math
import textwrap

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullFormatter

from bnnzoo.evaluation.plots import style
from bnnzoo.runtime import checks
from bnnzoo.runtime.errors import InputError
from bnnzoo.studies.compare.bands import Bands
from bnnzoo.studies.compare.equal_cost.views import TITLES
from bnnzoo.studies.compare.result import Comparison
from bnnzoo.studies.compare.summary import TARGET

_COSTS = {
    "evaluations": "Gradients, with a chain's evaluations of the density",
    "gradients": "Gradients",
    "seconds": "Seconds, without compiling and shared training",
    "budget": "Budget",
}
_NEAR_ONE = ("sd_ratio", "ball_mass", "interval_mass", "agreement")
_WIDTH = 7.2  # inches, which is a journal's full page
_REFERENCE, _OUTSIDE = "#c4c4c4", "#f6f1e4"


def error_against_cost(
    result: Comparison, distance: str = "squared_bias", cost: str = "evaluations", *, ax: Axes | None = None
) -> Axes:
    """Each method's distance from the reference against its cost, with a band that spans the repeats.

    Parameters
    ----------
    result
        What `compare` returned.
    distance
        A distance in `result.runs`, such as "energy" or "sd_ratio_outside".
    cost
        "evaluations", "gradients", "seconds" or "budget". A run whose cost is unknown is left out.
    """
    runs = result.runs
    checks.choice("distance", distance, [name for name in runs if f"{name}_floor" in runs])
    checks.choice("cost", cost, _COSTS)
    base = next(name for name in TITLES if distance.startswith(name))
    title = TITLES[base] + distance.removeprefix(base).replace("_", ", ")
    ax = style.axes(ax, _COSTS[cost], title, (_WIDTH, 4.4))
    shown = runs[runs[distance].notna() & (runs[cost] > 0)]
    for index, label in enumerate(runs["backend"].unique()):
        groups = shown[shown["backend"] == label].groupby("budget", dropna=False)
        points = groups[distance].agg(["mean", "min", "max"]).assign(x=groups[cost].mean()).sort_values("x")
        look, name = style.look(index), style.text(label) + ("" if len(points) else " (not shown)")
        ax.fill_between(points["x"], points["min"], points["max"], color=look["color"], alpha=0.1, lw=0)
        ax.vlines(points["x"], points["min"], points["max"], color=look["color"], alpha=0.45, lw=0.8)
        ax.plot(points["x"], points["mean"], lw=1.3, label=name, **look)
    if len(shown):
        floor = shown.loc[shown["draws"] == shown["draws"].max(), f"{distance}_floor"].iloc[0]
        ax.axhline(floor, color=style.GREY, lw=1, ls=":", label=f"{shown['draws'].max():,.0f} exact draws")
        ax.set(xscale="log", yscale="linear" if base in _NEAR_ONE else "log")
        for axis in [ax.xaxis] if base in _NEAR_ONE else [ax.xaxis, ax.yaxis]:
            _plain_ticks(axis)
    if base == "squared_bias":
        ax.axhline(TARGET, color=style.INK, lw=0.8, ls="--", label=f"target, {TARGET}")
    ax.grid(color="#ebebeb", lw=0.6)
    ax.set_axisbelow(True)
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize="small")
    return ax


def _plain_ticks(axis: Axis) -> None:
    """On a short logarithmic axis, matplotlib's own labels run into each other."""
    low, high = axis.get_data_interval()
    if high < 50 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    axis.set_minor_formatter(NullFormatter())


def cost_figure(result: Comparison, cost: str) -> Figure:
    """`error_against_cost` in a figure that pyplot does not hold."""
    figure = Figure(figsize=(_WIDTH, 4.4), layout="constrained")
    error_against_cost(result, cost=cost, ax=figure.add_subplot())
    return figure


def reference_band(result: Comparison, backend: str, *, ax: Axes | None = None) -> Axes:
    """One method's pointwise band over the reference's, in the first repeat at its largest budget."""
    bands = _bands(result)
    ax = style.axes(ax, bands.xlabel, bands.ylabel)
    _band(ax, result, checks.choice("backend with a fit", backend, bands.methods))
    return style.legend(ax, 3)


def reference_bands(result: Comparison) -> Figure:
    """`reference_band` for every method, as a figure whose panels share their axes."""
    bands = _bands(result)
    count = len(bands.methods)
    columns = min(count, 4 if count > 9 else 3 - (count == 4))
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(_WIDTH, 0.9 + rows * min(5.6 / columns, 2.3)), layout="constrained")
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for index, (ax, label) in enumerate(zip(panels, bands.methods, strict=False)):
        _band(ax, result, label)
        ax.set_title(style.text(textwrap.fill(label, 96 // columns)), loc="left", fontsize=9)
        ax.spines[["top", "right"]].set_visible(False)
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


def _bands(result: Comparison) -> Bands:
    if result.bands is None or not result.bands.methods:
        raise InputError("Bands need fits against a reference. Give compare repeats, budgets or a reference.")
    return result.bands


def _band(ax: Axes, result: Comparison, label: str) -> None:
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
