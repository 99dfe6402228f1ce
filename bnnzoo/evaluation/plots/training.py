"""Plots of the fitting itself: the ELBO, metrics by epoch, and the weights against their prior."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from bnnzoo.evaluation import bands
from bnnzoo.evaluation.arrays import as_column, as_draws
from bnnzoo.evaluation.plots import style
from bnnzoo.runtime import checks
from bnnzoo.runtime.errors import InputError


def elbo(trace: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """The ELBO by step, shape (steps,), with a running mean. The climb of the first tenth is cut off."""
    steps = trace.index if isinstance(trace, pd.Series) else None
    values = pd.Series(as_column("trace", trace), steps, dtype=float).replace([-np.inf, np.inf], np.nan)
    window = max(1, len(values) // 50)
    smooth = values.rolling(window, center=True, min_periods=1).mean()
    ax = style.axes(ax, values.index.name or "step", "ELBO")
    if window > 1:
        ax.plot(values, color=style.BLUE, alpha=0.25, linewidth=0.6, label="each estimate")
    ax.plot(
        smooth, color=style.BLUE, linewidth=1.8, label=f"running mean of {window}" if window > 1 else "ELBO"
    )
    late = values.iloc[len(values) // 10 :]
    low, high = late.quantile(0.005), values.max()
    if low < high:
        ax.set_ylim(low - 0.25 * (high - low), high + 0.05 * (high - low))
    return style.legend(ax)


def history(
    table: pd.DataFrame, metrics: str | Sequence[str] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Metrics by epoch, such as MSE and KS, from a table with one column for each.

    The epoch is the column of that name, or else the index. Positive values that span more than a factor
    of 20 get a log scale.
    """
    table = table.set_index("epoch") if "epoch" in table else table
    names = list(table) if metrics is None else [metrics] if isinstance(metrics, str) else list(metrics)
    shown = table[[checks.choice("metric", name, table.columns) for name in names]]
    ax = style.axes(ax, table.index.name or "epoch", names[0] if len(names) == 1 else "value")
    for index, name in enumerate(names):
        ax.plot(shown[name], color=style.colour(index), linewidth=1.6, label=style.text(name))
    least, most = shown.min(axis=None), shown.max(axis=None)
    if least > 0 and most > 20 * least:
        ax.set_yscale("log")
    return style.legend(ax, 4)


def weights(
    draws: ArrayLike,
    prior: ArrayLike,
    names: Sequence[object] | None = None,
    *,
    prob: float = 0.95,
    most: int = 30,
    ax: Axes | None = None,
) -> Axes:
    """Each weight's posterior median and interval, over its prior's interval.

    Both arrays are (draws, weights) or (chain, draw, weights). Of more than `most` weights, those furthest
    from zero in posterior SDs are shown.
    """
    values, before = as_draws(draws), as_draws(prior)
    size = values.shape[1]
    labels = range(size) if names is None else names
    if not size == before.shape[1] == len(labels):
        raise InputError(f"There are {size} weights, {before.shape[1]} priors and {len(labels)} names.")
    strength = np.abs(values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-150)
    chosen = np.sort(np.argsort(-strength, kind="stable")[: checks.count("most", most)])
    rows, level = np.arange(len(chosen)), style.level(prob)
    wide, narrow = bands.pointwise(before[:, chosen], prob), bands.pointwise(values[:, chosen], prob)
    ax = style.axes(ax, "value", "", (6.4, 1.6 + 0.19 * len(chosen)))
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    ax.hlines(rows, *wide, color=style.GREY, alpha=0.3, linewidth=7, label=f"prior: {level} interval")
    ax.hlines(rows, *narrow, color=style.BLUE, linewidth=2, label=f"posterior: {level} interval and median")
    ax.plot(np.median(values[:, chosen], axis=0), rows, "o", color=style.BLUE, markersize=4)
    ax.set_yticks(rows, [style.text(labels[index]) for index in chosen], fontsize="small")
    ax.set_ylim(len(chosen) - 0.3, -0.7)
    if len(chosen) < size:
        style.heading(ax, f"The {len(chosen)} clearest of {size:,} weights")
    return style.legend(ax)
