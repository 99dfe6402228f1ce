"""The HTML page of a comparison."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnnzoo.evaluation.plots import calibration, style
from bnnzoo.models import plotting
from bnnzoo.models.scoring import encoded
from bnnzoo.studies.common.page import Block, Notice, Page, Plot, Section, Table, versions
from bnnzoo.studies.compare.table import differences, pooled

if TYPE_CHECKING:
    from bnnzoo.studies.compare.comparison import Comparison

_TRACED_ROWS = 3


def page(result: "Comparison") -> Page:
    """The tables of `result`, each with its plots."""
    parts: dict[str, list[Block]] = {title: [Table(view, note)] for title, view, note in result.views()}
    variants = result.table.loc[list(result.posteriors), ["variant"]]
    parts["Convergence and time"] += [
        *map(Notice, result.remarks()),
        Table(variants, "What ran", folded=True),
    ]
    if "Where backends differ" in parts:
        caption = "Each dot is the function at one held-out row."
        parts["Where backends differ"].append(Plot(_differences(result), caption))
    if result.posteriors:
        parts["Calibration"] = [_calibration(result)]
        if next(iter(result.posteriors.values())).X.shape[1:] == (1,):
            parts["Fits"] = [
                Plot(_panels(result, lambda name, ax: plotting.fit(result.posteriors[name], ax=ax), 2))
            ]
        parts["Diagnostics"] = [plot for name in result.posteriors for plot in _diagnostics(result, name)]
    figures = result.table.drop(columns=["variant", "reason"]).T.rename_axis("figure")
    libraries = pd.Series(versions(), name="version").rename_axis("library").to_frame()
    parts["Details"] = [
        Table(figures, "Every figure", folded=True),
        Table(libraries, "Versions", folded=True),
    ]
    target = result.splits[0].train.y.name
    return Page(
        "Backends compared" + (f" on {target}" if isinstance(target, str) else ""),
        [Section(title, blocks) for title, blocks in parts.items() if blocks],
        facts=result.facts(),
        lead=repr(result.model),
    )


def _panels(result: "Comparison", draw: Callable[[str, Axes], object], across: int = 3) -> Figure:
    """One panel for each backend that gave a fit."""
    names = list(result.posteriors)
    columns = min(across, len(names))
    rows = -(-len(names) // columns)
    figure = Figure(figsize=(11.4 * columns / across, 4.3 * rows), layout="constrained")
    for index, name in enumerate(names):
        ax = figure.add_subplot(rows, columns, index + 1)
        draw(name, ax)
        style.heading(ax, f"{style.text(name)}\n{ax.get_title('left')}".strip())
    return figure


def _differences(result: "Comparison") -> Figure:
    order = sorted(result.posteriors, key=lambda name: name == result.reference)
    found = {
        name: gaps
        for name in order
        if (gaps := differences(result.splits, name, result.reference)) is not None
    }
    figure = Figure(figsize=(10, 1.2 + 0.6 * len(found)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    style.axes(left, f"shift of the mean, in SDs of {result.reference}", "").axvline(
        0, color=style.INK, lw=0.8
    )
    style.axes(right, f"SD over that of {result.reference}", "").axvline(1, color=style.INK, lw=0.8)
    for index, (name, gaps) in enumerate(found.items()):
        height = index + np.random.default_rng(0).uniform(-0.25, 0.25, len(gaps))
        colour = style.GREY if name == result.reference else style.colour(index)
        for ax, column in ((left, "shift"), (right, "ratio")):
            ax.scatter(gaps[column], height, s=9, color=colour, alpha=0.5, linewidths=0)
    labels = [style.text(name) + (", run again" if name == result.reference else "") for name in found]
    left.set_yticks(range(len(found)), labels)
    left.invert_yaxis()
    return figure


def _calibration(result: "Comparison") -> Plot:
    classes = next(iter(result.posteriors.values())).classes
    y = np.concatenate([split.test.y for split in result.splits])

    def draw(name: str, ax: Axes) -> None:
        scores = pooled(result.splits, name)
        if classes is None:
            calibration.ecdf(scores["pit"], prob=result.prob, difference=True, ax=ax)
        else:
            calibration.reliability(
                y, scores.filter(regex="^p_"), list(classes), bins=5, prob=result.prob, ax=ax
            )
        style.legend(ax, 1)

    caption = (
        "The held-out rows' PIT against the uniform. A curve that rises and then falls below zero means "
        "intervals that are too narrow; the reverse, too wide; and one arch, bias."
    )
    return Plot(_panels(result, draw), caption if classes is None else "Reliability on the held-out rows.")


def _diagnostics(result: "Comparison", name: str) -> list[Plot]:
    """ArviZ's plots of a Markov chain's function values, or an optimiser's ELBO."""
    import arviz as az
    from matplotlib import pyplot

    fit: Any = result.posteriors[name]
    members = getattr(fit, "members", None)
    fit, whose = (members[0], f"{name}, first member") if members else (fit, name)
    if fit.elbo is not None:
        figure = Figure(figsize=(7, 3.4), layout="constrained")
        style.heading(plotting.elbo(fit, ax=figure.add_subplot()), style.text(whose))
        return [Plot(figure, f"{whose}: the ELBO should be flat by the end.")]
    if fit.diagnostics.rhat is None:
        return []
    rows = encoded(fit, result.splits[0].test.X)[:_TRACED_ROWS]
    values = np.asarray(fit.function(rows, "link" if fit.classes is not None else "response"))
    values = values[..., -1] - values.mean(axis=-1) if values.ndim == 4 else values
    tree = az.from_dict({"posterior": {f"f(row {j + 1})": values[:, :, j] for j in range(len(rows))}})
    collection = az.plot_trace_dist(
        tree,
        backend="matplotlib",
        compact=False,
        figure_kwargs={"figsize": (11, 4.6), "layout": "constrained"},
    )
    figure = collection.viz["figure"].item()
    pyplot.close(figure)
    figure.suptitle(style.text(whose), x=0.01, ha="left")
    return [Plot(figure, f"{whose}: the function at held-out rows, by chain. The chains should look alike.")]
