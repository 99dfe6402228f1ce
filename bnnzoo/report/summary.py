"""One fit's answers for an applied reader: its effects first, and how it was sampled last."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from bnnzoo.data.terms import in_proportion
from bnnzoo.evaluation.plots import effects as effect_plots
from bnnzoo.evaluation.plots.style import level
from bnnzoo.models.posterior import effects
from bnnzoo.models.posterior.averages import Averages
from bnnzoo.models.posterior.effects import Input
from bnnzoo.models.posterior.groups import IN_USER_UNITS
from bnnzoo.models.posterior.inclusion import has_inclusion
from bnnzoo.models.posterior.posterior import Posterior, facts
from bnnzoo.report import plots, tables
from bnnzoo.report.page import Block, Notice, Page, Plot, Section, kind_of
from bnnzoo.runtime import checks, files

# These keep a summary to about a page, and to a few seconds.
_MOST_INPUTS, _MOST_LEVELS, _PANELS_ACROSS = 12, 12, 3
_MOST_ROWS, _MOST_PLOTTED_ROWS, _FEWEST_ROWS = 2_000, 500, 200
_MOST_WORK, _FEWEST_DRAWS = 8_000_000, 250  # draws × rows × units, for one value of one input
_CORRECTED = (
    "Each is corrected by the fit's residuals, so that its interval allows for what a network shrinks."
)
_PLAIN = (
    "They are the plain posterior's figures, with no correction for what the model shrinks or leaves out."
)


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What `summary` returns. `print` it, or `save` it as a page. A table that does not apply is None.

    Attributes
    ----------
    contrasts
        For each input, its upper quartile against its lower, or each level against the commonest.
    coefficients, inclusion
        From the `Posterior`'s methods of those names.
    parameters
        The likelihood's own, such as the noise.
    left_out
        The inputs that have no row in `contrasts`.
    horizon
        For times, that of the restricted means in `contrasts`.
    """

    posterior: Posterior
    prob: float
    contrasts: pd.DataFrame | None
    coefficients: pd.DataFrame | None
    inclusion: pd.DataFrame | None
    parameters: pd.DataFrame | None
    left_out: Sequence[str]
    horizon: float | None

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().fragment()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a self-contained HTML page with a plot of each effect, or LaTeX if the name ends in .tex."""
        self._page(plotted=kind_of(path) is files.REPORT).save(path)

    def _page(self, plotted: bool = False) -> Page:
        rows = self.posterior.design.rows
        glance = {"Rows": round(rows.weights.sum()), "Intervals": level(self.prob)}
        return Page(f"A model of {rows.target or 'y'}", [*self._sections(plotted)], glance)

    def _sections(self, plotted: bool) -> Iterator[Section]:
        fit, found = self.posterior, self.posterior.diagnostics
        doubts = [finding.text for finding in found.findings if finding.warns]
        unconverged = [
            "This fit has not converged, so do not report these figures. The last section says why."
        ]
        if first := [*map(Notice, unconverged * (not found.ok) + doubts), *self._effects(plotted)]:
            yield Section("Effects", first)
        if self.coefficients is not None:
            link = fit.design.rows.response.link_name
            note = (
                f"The change in {f'the {link}' if link else effects.quantity(fit.design.rows)} for one unit "
                "of each input, or against a category's first level."
            )
            if (classes := fit.classes) is not None:
                note += (
                    f" The odds are {'' if len(classes) > 2 else f'of {classes[-1]} '}against {classes[0]}."
                )
            yield Section("Coefficients", [note, self.coefficients])
        if self.inclusion is not None:
            note = "mcse is the Monte Carlo error, and lowest and highest are over the chains."
            figures = [_inclusion_plot(self.inclusion)] if plotted else []
            yield Section("Inclusion probabilities", [note, self.inclusion.round(3), *figures])
        if self.parameters is not None:
            note = " ".join(f"{name} is {IN_USER_UNITS[name]}." for name in self.parameters.index)
            yield Section("The likelihood's parameters", [note, self.parameters])
        shown = {name: value.partition("\n")[0] for name, value in facts(fit).items()}
        remarks = [
            *fit.data_notes,
            *map(Notice, found.problems),
            *(note for note in found.notes if note not in doubts),
        ]
        yield Section("The fit", [*remarks, pd.DataFrame({"": list(shown), "value": list(shown.values())})])

    def _effects(self, plotted: bool) -> Iterator[Block]:
        rows, names = self.posterior.design.rows, []
        if self.contrasts is not None:
            used = len(_averages(self.posterior, _MOST_ROWS, self.horizon).X)
            over = "all rows" if used == len(rows) else f"{used:,} of the rows"
            yield (
                f"The difference in {effects.quantity(rows, self.horizon)} when one input goes from one "
                f"value to another, averaged over {over}. Numbers go from their lower quartile to their "
                f"upper. {_CORRECTED if self.posterior.bias_aware else _PLAIN} They prove no cause."
            )
            labels = [(name, *tables.apart(a, b)) for name, a, b in self.contrasts.index]
            yield self.contrasts.set_axis(pd.MultiIndex.from_tuples(labels, names=["input", "from", "to"]))
            names = list(self.contrasts.index.unique("input"))
        if self.left_out:
            yield f"Not shown: {', '.join(self.left_out)}. Name any that vary with inputs= or --inputs."
        for chosen in (Input.of(rows, name) for name in names):
            if rare := [str(value) for value in chosen.usual_values() if value not in _some_values(chosen)]:
                yield f"Rarer levels of {chosen.column.name} that are not shown: {', '.join(rare)}."
        if plotted and names:
            yield self._curves(names)

    def _curves(self, names: Sequence[str]) -> Plot:
        across, rows = min(len(names), _PANELS_ACROSS), self.posterior.design.rows
        down, over, ax = (
            -(-len(names) // across),
            _averages(self.posterior, _MOST_PLOTTED_ROWS, self.horizon),
            None,
        )
        figure = Figure(figsize=(4 * across, 3.2 * down), layout=ConstrainedLayoutEngine(wspace=0.08))
        for index, name in enumerate(names, start=1):
            chosen, ax = Input.of(rows, name), figure.add_subplot(down, across, index, sharey=ax)
            table = effects.effect(over, name, _some_values(chosen), self.prob)
            effect_plots.effect(table, effects.quantity(rows, self.horizon), seen=chosen.seen[:, 0], ax=ax)
            ax.set_title("", loc="left")
        caption = f"The mean over {len(over.X):,} rows with one input set, and pointwise intervals."
        return Plot(figure, caption)


def summary(
    posterior: Posterior,
    prob: float = 0.95,
    *,
    inputs: Sequence[str | int] | None = None,
    horizon: float | None = None,
) -> Summary:
    """A fit's effects, any coefficients and inclusion probabilities, and then its diagnostics.

    Parameters
    ----------
    prob
        The intervals' level.
    inputs
        Those whose effects are wanted. By default the first 12, or the 12 likeliest to be included.
    horizon
        For times, as for `Posterior.effect`.
    """
    prob, design = checks.probability("prob", prob), posterior.design
    rows, selects = design.rows, has_inclusion(posterior.model.parts().get("prior"))
    included = posterior.inclusion() if selects and design.blocks()[0].inputs else None
    every = [column.name for column in rows.encoder.columns]
    names: Sequence[str | int] = every[:_MOST_INPUTS]
    if inputs is not None:
        names = [inputs] if isinstance(inputs, str | int) else inputs
    elif included is not None and list(included.index) == every:
        names = list(included["probability"].nlargest(_MOST_INPUTS).index)
    over, parts = _averages(posterior, _MOST_ROWS, horizon), []
    for chosen in (Input.of(rows, name) for name in names):
        name, (a, *others) = chosen.column.name, _compared(chosen)
        for b, table in zip(others, effects.contrasts(over, name, a, others, prob), strict=True):
            parts.append(table.rename_axis(columns=None).assign(input=name, **{"from": a, "to": b}))
    contrasts = pd.concat(parts).set_index(["input", "from", "to"]) if parts else None
    linear = posterior.coefficients(prob) if effects.is_linear(design) else None
    left_out = [name for name in every if all(part["input"].iloc[0] != name for part in parts)]
    return Summary(
        posterior, prob, contrasts, linear, included, _parameters(posterior, prob), left_out, over.horizon
    )


def _averages(posterior: Posterior, most: int, horizon: float | None) -> Averages:
    """Averages over at most that many of the training rows. A slow fit gives up draws, and then rows."""
    over = effects.averages(posterior.draws, None, {}, posterior.bias_aware, horizon)
    rows = posterior.design.rows
    if not over.corrected:  # a correction takes few draws in any case
        units = max(sum(math.prod(block.shape) for block in posterior.design.blocks() if block.bias), 1)
        most = min(most, max(_MOST_WORK // (_FEWEST_DRAWS * units), _FEWEST_ROWS))
        affordable = max(_MOST_WORK // (min(most, len(rows)) * units), _FEWEST_DRAWS)
        over = replace(over, draws=over.draws.thinned(affordable))
    if len(rows) <= most:
        return over
    order = np.random.default_rng(0).permutation(len(rows))
    some = order[in_proportion(rows.weights[order], most)]
    return replace(over, X=rows.X[some], terms=replace(rows.terms[some], weights=None))


def _inclusion_plot(table: pd.DataFrame) -> Plot:
    likeliest = table.nlargest(3 * _MOST_INPUTS, "probability")
    figure = Figure(figsize=(6.4, 1 + 0.25 * len(likeliest)), layout="constrained")
    plots.inclusion_table(likeliest, figure.subplots())
    return Plot(figure, "The likeliest inputs.")


def _parameters(posterior: Posterior, prob: float) -> pd.DataFrame | None:
    drawn = posterior.draws.parameters
    if not (names := [name for name in IN_USER_UNITS if name in drawn]):
        return None
    table = effects.summarised(np.hstack([drawn[name] for name in names]), posterior.design.rows, prob)
    return table.set_axis(pd.Index(names, name="parameter"))


def _some_values(chosen: Input) -> list[object]:
    """The usual values, but of very many levels only the commonest."""
    values = chosen.usual_values()
    if chosen.column.levels is None or len(values) <= _MOST_LEVELS:
        return values
    counts = chosen.counted.sum(0)
    return [values[j] for j in np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEVELS])]


def _compared(chosen: Input) -> list[object]:
    """An input's value of reference, and then those that are set against it."""
    if (levels := chosen.column.levels) is not None:
        commonest = levels[int(chosen.counted.sum(0).argmax())] if len(levels) > 2 else levels[0]
        return [commonest, *(other for other in _some_values(chosen) if other != commonest)]
    low, high = np.quantile(chosen.counted, [0.25, 0.75], method="nearest").tolist()
    if low == high:
        low, high = float(chosen.seen.min()), float(chosen.seen.max())
    return [low, high] if low < high else [low]
