"""The result of every fit."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from html import escape

import numpy as np
import pandas as pd
import xarray as xr

from bnnzoo.data.dataset import NewRows
from bnnzoo.data.terms import TermValues
from bnnzoo.evaluation.diagnostics import Diagnostics
from bnnzoo.inference.backend import Backend
from bnnzoo.inference.core.cost import Cost
from bnnzoo.inference.core.result import Report
from bnnzoo.inference.running import extend_chains
from bnnzoo.models import saving
from bnnzoo.models.fitting.dense import Linear
from bnnzoo.models.fitting.design import Design, PosteriorRecord
from bnnzoo.models.fitting.starts import Start
from bnnzoo.models.fitting.targets import make_target
from bnnzoo.models.likelihoods.protocol import member
from bnnzoo.models.posterior import effects, groups, inclusion
from bnnzoo.models.posterior.averages import Averages
from bnnzoo.models.posterior.draws import Draws, noise_seed
from bnnzoo.models.posterior.findings import announce, judged
from bnnzoo.models.posterior.predictions import Predictions
from bnnzoo.runtime import checks, seeds
from bnnzoo.runtime.clock import Stopwatch
from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.settings import HasParts
from bnnzoo.runtime.threads import one_blas_thread
from bnnzoo.runtime.types import ColumnLike, ColumnOrName, Settings


class Posterior(Predictions):
    """Draws of a network, in the user's units and labels. Models make it; see `LastLayer.fit`.

    Attributes
    ----------
    model
        The specification that was fitted.
    diagnostics
        `.ok`, `.problems`, and the worst `.rhat` and `.ess` over the function.
    timings
        Seconds by stage: train, compile, tune and sample.
    seed
        The seed of the fit, also where it was drawn.
    history
        What a `monitor` recorded, by epoch, or None.
    """

    def __init__(
        self,
        model: HasParts,
        design: Design,
        idata: xr.DataTree,
        *,
        seed: int,
        timings: Mapping[str, float] | None = None,
        history: pd.DataFrame | None = None,
        diagnostics: Diagnostics = Diagnostics(),  # noqa: B008
    ) -> None:
        self.model, self.design, self._idata = model, design, idata
        self.seed, self.history, self.diagnostics = seed, history, diagnostics
        self._kernel: Backend | None = None  # a user's, which the draws cannot name
        self.timings = Stopwatch().seconds | dict(timings or {})

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws, for ArviZ. See also `idata_for` and `with_groups`.

        First come a linear model's `coefficient`s, or else the `function` at five rows, and any `noise`, all
        in the user's units. The parameters that were sampled follow, in the model's standardised units.
        """
        return groups.recognisable(self._idata, self.draws)

    @property
    def members(self) -> Sequence[Posterior]:
        """The fits whose draws are pooled in this one. Only a cross-fit has any other than itself."""
        return (self,)

    @property
    def cost(self) -> Cost:
        """`gradients`, `densities` and the shared `training`, in passes over the rows, over all members."""
        first, *others = (Report.of(member._idata).cost for member in self.members)
        return sum(others, first)

    @property
    def settings(self) -> Settings:
        """Every option of the backend as it was resolved. Where members differ, it has a value for each."""
        each = [Report.of(member._idata).settings for member in self.members]
        values = {name: [settings.get(name) for settings in each] for one in each for name in one}
        return {name: v[0] if v.count(v[0]) == len(v) else tuple(v) for name, v in values.items()}

    @cached_property
    def draws(self) -> Draws:
        """The draws as functions, which every prediction goes through."""
        return Draws.of(self.design, self._idata)

    @property
    def backend(self) -> str:
        """The method that made the draws, and its variant."""
        return Report.of(self._idata).backend

    @property
    def bias_aware(self) -> bool:
        """Whether effects and balls allow for the fit's bias, as those of `Recommended` and `CrossFit` do."""
        return "held_back_coverage" in self.settings or (
            len(self.members) > 1 and self.backend != groups.PRIOR
        )

    @property
    def elbo(self) -> pd.Series | None:
        """ADVI's ELBO by epoch, or by iteration where it ran without noise; None for other backends."""
        return self._idata["variational"]["elbo"].to_pandas() if "variational" in self._idata else None

    @property
    def log_evidence(self) -> float | None:
        """`SMC`'s log marginal likelihood of y in the user's units, on the rows that PyMC saw, or None."""
        if self.log_evidence_error is None:
            return None
        jacobian = self.design.rows.weights[self.design.used].sum() * np.log(self.design.rows.units.scale)
        return float(self._idata.attrs["log_evidence"] - jacobian)

    @property
    def log_evidence_error(self) -> float | None:
        """The standard error of `log_evidence`, from independent runs. A cross-fit's is in its members."""
        error = self._idata.attrs.get("log_evidence_error")
        return None if error is None or len(self.members) > 1 else float(error)

    def effect(
        self,
        input: str | int,
        values: ColumnLike | None = None,
        prob: float = 0.95,
        *,
        X: NewRows | None = None,
        corrected: bool | None = None,
        horizon: float | None = None,
        **terms: ColumnOrName | None,
    ) -> pd.DataFrame:
        """The mean of y over the rows, with one input set to each of some values. It proves no cause.

        The rows keep their weights, offsets and exposures. With exposures it is the total of y over theirs.

        Parameters
        ----------
        input
            A column's name, or if no column has that name, its position counted from 0.
        values
            By default a category's levels, or up to 20 numbers over the central 95% of the column.
        prob
            The level of the equal-tailed intervals.
        X, **terms
            Other rows to average over, with any `weights`, and any terms as for `predict`.
        corrected
            Whether to add what the fit's residuals show that it missed, so that the interval covers although
            a network shrinks effects. By default a `bias_aware` fit does, and others give their plain draws.
        horizon
            For times, the mean is restricted to this one. By default it is the 95th percentile of y.

        Returns
        -------
        pandas.DataFrame
            The input's value, `mean`, `lower` and `upper`. Over two classes have a row each, by `class`.
            Its heading names the quantity, and says whether it is corrected.
        """
        return effects.effect(self._averages(X, terms, corrected, horizon), input, values, prob)

    def contrast(
        self,
        input: str | int,
        a: object,
        b: object,
        prob: float = 0.95,
        *,
        X: NewRows | None = None,
        ratio: bool = False,
        corrected: bool | None = None,
        horizon: float | None = None,
        **terms: ColumnOrName | None,
    ) -> pd.DataFrame:
        """`effect` at b less that at a, or with `ratio` over it: one row of `mean`, `lower` and `upper`.

        A ratio's `mean` is the median of its draws.
        """
        return effects.contrasts(self._averages(X, terms, corrected, horizon), input, a, [b], prob, ratio)[0]

    def _averages(
        self, X: NewRows | None, terms: TermValues, corrected: bool | None, horizon: float | None
    ) -> Averages:
        checks.choice("corrected", corrected, (None, False, True))
        corrects = self.bias_aware if corrected is None else corrected
        return effects.averages(self.draws, X, terms, corrects, horizon)

    def coefficients(self, prob: float = 0.95) -> pd.DataFrame:
        """A linear model's `mean`, `sd`, `lower` and `upper` for each term, in the user's units.

        They are on the link's scale, such as log odds. A level is against its category's first, and a class
        against the first class.
        """
        return effects.coefficients(self.draws, prob)

    def inclusion(self, by: str = "input", *, restarts: Sequence[Posterior] = ()) -> pd.DataFrame:
        """Inclusion probabilities, with their Monte Carlo error. It warns if the runs disagree.

        Parameters
        ----------
        by
            As for `inclusion_probability`.
        restarts
            Fits of the same model and rows from other seeds. Each chain is a run, and so is each fit by an
            approximation such as `ADVI`, which alone has no error to show.

        Returns
        -------
        pandas.DataFrame
            `probability`; its standard error over runs, `mcse`; the `lowest` and `highest` run; and
            `disagree`, if those are over 0.2 apart.
        """
        return inclusion.table([fit._record() for fit in (self, *restarts)], by)

    def inclusion_probability(self, by: str = "weight") -> pd.Series:
        """The `probability` of `inclusion`, with its errors in `attrs["mcse"]`.

        `by` is "weight" for each one, "layer" for the mean over each array of weights or biases, or "input".
        In a network under `SpikeAndSlab`, that is the mean over the weights that leave each input, which
        only ranks the inputs. It counts each hidden unit by the sum of its squared outgoing weights.
        """
        table = self.inclusion(by)
        series = table["probability"].rename("inclusion")
        series.attrs["mcse"] = table["mcse"].to_dict()
        return series

    def select(self, fdr: float = 0.1, *, restarts: Sequence[Posterior] = ()) -> list[str]:
        """The most inputs, likeliest first, whose posterior expected share of false ones is at most `fdr`.

        None with an inclusion probability under a half is taken. `restarts` are as for `inclusion`.
        """
        return inclusion.selected([fit._record() for fit in (self, *restarts)], fdr)

    def weights(self) -> dict[str, xr.DataArray]:
        """The draws of each array of weights or biases, in the model's units."""
        return {block.name: self.idata["posterior"][block.name] for block in self.design.blocks()}

    def prior(self, draws: int = groups.PRIOR_DRAWS, seed: int | None = None) -> Posterior:
        """Draws from this fit's prior, with a `Posterior`'s methods."""
        root = seeds.derive(noise_seed(self.seed, seed), "prior")
        return Posterior(
            self.model, self.design, groups.prior_tree(self.model, self.design, draws, root), seed=root
        )

    def with_groups(self, *names: str, seed: int | None = None, X: NewRows | None = None) -> xr.DataTree:
        """The sampled parameters with more groups, for the rows that PyMC saw, in the user's units.

        The names are "log_likelihood" (for `az.loo`), "posterior_predictive" (for predictive checks),
        "log_prior" (for `az.psense_summary`), "prior", "prior_predictive", and "function". With no name, the
        first two are added. Classes appear as their positions among the sorted labels.

        "function" adds the function to `posterior`, at those rows or at the points `X`. Those lie along the
        dimension `point`, which is labelled with their inputs.
        """
        return groups.with_groups(self._record(), groups.checked(names, X), seed, X)

    def idata_for(self, use: str, *, X: NewRows | None = None) -> xr.DataTree:
        """What one of ArviZ's checks needs, or an `InputError` that says why it does not suit this fit.

        `use` is "trace", "rank", "energy", "loo", "loo_pit", "ppc" or "psense". Where a check looks at
        parameters, a network's weights give way to its function, at `X` or else at five training rows.
        """
        for fit in self.members:
            groups.check_suits(fit._record(), use, pooled=fit is not self)
        names = groups.GROUPS_FOR[use]
        if use in groups.BY_ROW:
            return self.with_groups(*names)
        return groups.on_parameters(self._record(), names, X)

    def member_diagnostics(self) -> pd.DataFrame:
        """A row for each of `members`: its `verdict`, `rhat`, `ess`, `pareto_k` and `problems`."""
        found = [member.diagnostics for member in self.members]
        rows = [(one.verdict, one.rhat, one.ess, one.pareto_k, " ".join(one.problems)) for one in found]
        return pd.DataFrame(rows, columns=["verdict", "rhat", "ess", "pareto_k", "problems"]).rename_axis(
            "member"
        )

    def extend(self, draws: int, *, inference: Backend | None = None, progress: bool = True) -> Posterior:
        """A new fit in which the same chains, with their tuning, have that many more draws each.

        It works for every chain backend, also after `save` and `load`. Only a loaded fit by a `Kernel` of
        your own needs that kernel again, as `inference`.
        """
        return announce(self._extended(checks.count("draws", draws), inference, progress))

    def _extended(self, draws: int, inference: Backend | None, progress: bool) -> Posterior:
        inference = inference or self._kernel
        with one_blas_thread():
            tree = _continued(self._record(), draws, inference, progress)
            before, after = (Report.of(each).seconds for each in (self._idata, tree))
            timings = {stage: self.timings[stage] + after[stage] - before[stage] for stage in after}
            longer = Posterior(self.model, self.design, tree, seed=self.seed, timings=timings)
            longer._kernel = inference
            return judged(longer, *self.diagnostics.findings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, training rows included, for `bnnzoo.load`. It is written whole or not at all."""
        saving.save(self._record(), [member._record() for member in self.members], path)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_kernel": None}

    def __repr__(self) -> str:
        lines = [f"  {name:<11}{value}".replace("\n", "\n" + " " * 11) for name, value in facts(self).items()]
        return "\n".join(["Posterior", *lines])

    def _repr_html_(self) -> str:
        cell = 'style="text-align:left;vertical-align:top;white-space:pre-wrap"'
        lines = [f"<tr><th {cell}>{k}</th><td {cell}>{escape(v)}</td></tr>" for k, v in facts(self).items()]
        body = f"<caption {cell}>Posterior</caption>{''.join(lines)}"
        return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'

    def _record(self) -> PosteriorRecord:
        return PosteriorRecord(
            self.model, self.design, self._idata, self.seed, self.timings, self.history, self.diagnostics
        )


def facts(fit: Posterior) -> dict[str, str]:
    """What is shown of a fit, line by line."""
    design, draws = fit.design, fit.draws
    rows, used = design.rows, len(design.used)
    stages = f"{used:,} for the whole fit"
    if used < len(rows.y):
        stages = f"{len(rows.y) - used:,} to train the network, {used:,} for its last layer"
    if design.unseen is not None:
        stages = f"{len(rows.y) - len(design.unseen):,} to train the network, all {used:,} for its last layer"
    if len(draws.parts) > 1:
        stages += f", in each of {len(draws.parts)} members"
    if rows.terms.weights is not None:
        stages += f"; by their weights all count as {rows.weights.sum():,.0f}"
    facts = {"model": repr(fit.model)}
    if prior := fit.model.parts().get("prior"):
        linear = isinstance(design.architecture, Linear)
        own = linear and len(draws.parts) == 1 and getattr(prior, "scale", 0) is None
        facts["prior"] = repr(prior) + (f", with the SD set to {design.scales['weights']:.3g}" if own else "")
    source = "the design" if rows.terms.own else "y"
    facts["likelihood"] = repr(rows.likelihood) + f", chosen from {source}" * rows.guessed
    if terms := rows.terms.given():
        columns = rows.terms.columns
        facts["design"] = ", ".join(
            f"{name} from {columns[name]!r}" if name in columns else name for name in terms
        )
    if (censored := rows.terms.own.get("censored")) is not None:
        facts["events"] = (
            f"{rows.weights @ (1 - censored):,.0f} seen, {rows.weights @ censored:,.0f} censored"
        )
    if rows.labels:
        facts["classes"] = ", ".join(map(str, rows.labels.values.tolist()))
    if fit.log_evidence is not None:
        facts["evidence"] = f"log p(y) = {fit.log_evidence:.2f} ± {fit.log_evidence_error:.2f}"
    return facts | {
        "rows": stages,
        "backend": fit.backend,
        "draws": f"{draws.chains} × {draws.count // draws.chains:,}, from seed {fit.seed}",
        "seconds": ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in fit.timings.items()),
        "verdict": str(fit.diagnostics),
    }


def _continued(fit: PosteriorRecord, draws: int, inference: Backend | None, progress: bool) -> xr.DataTree:
    """The fit's `idata`, with that many more draws of each chain."""
    design, prior = fit.design, fit.model.parts().get("prior")
    if prior is None:
        raise InputError("These draws are trained networks and not chains, so they cannot be extended.")
    # The chains go on from where they were. This start only saves training one that would go unused.
    last, task = fit.idata["posterior"].isel(chain=0, draw=-1), design.task()
    parameters = member(task.likelihood, "estimate")(task.y - task.y.mean(), design.rows.units)
    start = Start({block.name: last[block.name].values for block in design.blocks()}, parameters)
    target = make_target(design, prior, task, lambda count: [start] * count)
    tree = extend_chains(target, fit.idata, draws, progress, inference)
    before, after = Report.of(fit.idata), Report.of(tree)
    return replace(after, settings={**before.settings, **after.settings}).attach(tree)
