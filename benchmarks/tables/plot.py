"""Accuracy against time."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from benchmarks.tables.methods import METHODS
from bnnzoo.evaluation.plots import style


def accuracy_against_time(means: pd.DataFrame) -> Figure:
    """A panel for each table. A method that has no warm fit is drawn hollow, at its cold time."""
    tables = means[means["splits"] > 0].groupby("dataset")
    columns = min(max(len(tables), 1), 4)
    rows = max(-(-len(tables) // columns), 1)
    figure, handles = Figure(figsize=(max(3.3 * columns, 6.6), 3 * rows + 0.8), layout="constrained"), {}
    for place, (dataset, table) in enumerate(tables, start=1):
        ax = style.axes(figure.add_subplot(rows, columns, place), "seconds a split", "test log density")
        for row in table.itertuples():
            index, cold = METHODS.index(row.method), pd.isna(row.seconds)
            handles[index] = ax.errorbar(
                row.cold_seconds if cold else row.seconds,
                row.log_density,
                row.log_density_se,
                fmt="o^sDvP"[index],
                color=style.colour(index),
                fillstyle="none" if cold else "full",
            )
        ax.set(xscale="log", title=style.text(f"{dataset}, {table['splits'].max()} split(s)"))
        low, high = ax.get_xlim()
        ax.set_xlim(low / 3, high * 3)
        ax.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    order = sorted(handles)
    labels = [METHODS[index] for index in order]
    figure.legend([handles[i] for i in order], labels, loc="outside lower center", ncols=6, frameon=False)
    figure.suptitle("Bars: one standard error over splits. Hollow: timed cold", fontsize="medium")
    return figure
