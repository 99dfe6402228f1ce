"""Comparing inference backends on one model and one set of features."""

import html
import os
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from bnnzoo.data.frames import unique
from bnnzoo.models.model import as_model
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.runtime import checks, seeds
from bnnzoo.runtime.errors import ConvergenceWarning, InputError, warn
from bnnzoo.studies.common import tables
from bnnzoo.studies.common.backends import as_backend
from bnnzoo.studies.common.holdout import hold_out
from bnnzoo.studies.common.runner import check_workers
from bnnzoo.studies.common.scores import error_note
from bnnzoo.studies.compare import table as views
from bnnzoo.studies.compare.runs import Split, run_splits

DEFAULT_BACKENDS = ("metropolis", "nuts", "advi")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. Print it, or show it in a notebook.

    Attributes
    ----------
    splits : tuple of Split
        Each fold's rows, fits and scores by row.
    reference : str or None
        The backend that the others' functions are measured against: the first NUTS that converged, or
        failing that the first that gave a fit.
    """

    model: Any
    splits: tuple[Split, ...]
    reference: str | None
    prob: float
    seed: int

    @cached_property
    def posteriors(self) -> dict[str, Posterior]:
        """The fit of each backend that gave one, by name. With several folds, the first fold's."""
        return views.fitted(self.splits)

    @property
    def baseline(self) -> str | None:
        """The backend that scores are paired with: the reference, or else the first that gave a fit."""
        return self.reference if self.reference in self.posteriors else next(iter(self.posteriors), None)

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each backend.

        - `verdict`: that of its diagnostics, or "refused" or "failed"; `reason` explains it.
        - `rmse` and `crps`, or `error_rate` and `brier`, and `log_density`, on the held-out rows. Each has
          `_se`, and `_diff` and `_diff_se`: its paired difference from `baseline`. With several folds,
          standard errors allow for the training rows that they share.
        - `coverage`, `coverage_se` and `width` of the predictive interval, and `ks` of the PIT.
        - `rhat`, `ess` and `pareto_k`, the worst over folds.
        - `gradients`, `seconds` and `compile_seconds`, summed over folds. They leave out the shared training.
        - `mean_shift` (median and `_max`, in the reference's SDs) and `sd_ratio` (median, `_min`, `_max`)
          of the function. The reference's own row shows how much a second run of it differs.
        """
        return views.build_table(self.splits, self.reference, self.baseline)

    def facts(self) -> dict[str, object]:
        """The data and settings at a glance."""
        folds, held = len(self.splits), sum(len(split.test) for split in self.splits)
        fit = next(iter(self.posteriors.values()), None)
        return {
            "Prior": repr(as_model(self.model).parts().get("prior")),
            "Likelihood": repr(fit.likelihood) if fit else None,
            "Training rows": len(self.splits[0].train),
            "Held-out rows": held if folds == 1 else f"{held:,} in {folds} folds",
            "Set-up and training": f"{sum(split.shared_seconds for split in self.splits):.1f} s",
            "Seed": str(self.seed),
        }

    def views(self) -> list[tuple[str, pd.DataFrame, str]]:
        """The table in readable parts, each with a title and a sentence on how to read it."""
        parts = []
        if self.baseline is not None:
            note = f"± is one standard error. Δ is the difference from {self.baseline}, paired by row. "
            note += error_note(len(self.splits))
            if self.posteriors[self.baseline].classes is not None:
                note += " Coverage is of the smallest set of labels with that probability."
            parts.append(("Held-out scores", views.scores_view(self.table, self.baseline, self.prob), note))
        note = "R-hat and ESS are the worst over the function. Pareto k above 0.7 marks a poor approximation."
        parts.append(("Convergence and time", views.checks_view(self.table), note))
        if self.reference is not None and self.table["mean_shift"].notna().any():
            note = (
                f"The function at held-out rows, against {self.reference}. Shifts are in its SDs. "
                "The second run shows what Monte Carlo error alone does."
            )
            if (verdict := self.table.loc[self.reference, "verdict"]) != "converged":
                note = f"The reference is {verdict}, so it may not be the posterior. {note}"
            if self.posteriors[self.reference].classes is not None:
                note += " The function is compared on the logit scale."
            parts.append(("Where backends differ", views.differences_view(self.table, self.reference), note))
        return parts

    def remarks(self) -> list[str]:
        """Each refusal, failure, failed diagnostic and note, as a sentence."""
        said = [f"{name} ({row.verdict}): {row.reason}" for name, row in self.table.iterrows() if row.reason]
        if self.reference is None:
            said.append("Add NUTS to the backends to see where their functions differ from its.")
        elif self.table.loc[self.reference, "verdict"] == "not converged":
            said.append(
                f"Since {self.reference} did not converge, a difference from it may be its own fault."
            )
        return said

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page: the tables, calibration, and ArviZ's diagnostic plots."""
        from bnnzoo.studies.compare.report import figures, page

        target = self.splits[0].train.y.name
        title = "Backends compared" + (f" on {target}" if isinstance(target, str) else "")
        plots = figures(self.splits, self.reference, self.prob)
        page(title, repr(self.model), self.facts(), self.table, self.views(), self.remarks(), plots).save(
            path
        )

    def __repr__(self) -> str:
        head = "\n".join(f"{name}: {tables.cell(value)}" for name, value in self.facts().items())
        parts = [
            f"{title}\n{tables.text(view)}\n{textwrap.fill(note, 100)}" for title, view, note in self.views()
        ]
        remarks = [textwrap.fill(remark, 100, subsequent_indent="  ") for remark in self.remarks()]
        return "\n\n".join([f"{textwrap.fill(repr(self.model), 100)}\n{head}", *parts, *remarks])

    def _repr_html_(self) -> str:
        parts = [
            f"<h4>{title}</h4>{view.reset_index().to_html(index=False)}<p><small>{html.escape(note)}</small></p>"
            for title, view, note in self.views()
        ]
        return "".join([*parts, *(f"<p>{html.escape(remark)}</p>" for remark in self.remarks())])


def _named_backends(inference: Any) -> dict[str, Any]:
    if isinstance(inference, Mapping):
        named = {str(name): as_backend(backend) for name, backend in inference.items()}
    else:
        listed = [
            as_backend(one) for one in (inference if isinstance(inference, list | tuple) else [inference])
        ]
        names = unique(getattr(backend, "name", type(backend).__name__) for backend in listed)
        named = dict(zip(names, listed, strict=True))
    if not named:
        raise InputError("inference is empty. Name at least one backend.")
    return named


def compare(
    model: Any,
    X: Any,
    y: Any,
    inference: Sequence[Any] | Mapping[str, Any] | None = None,
    test: Any = None,
    seed: int | None = None,
    *,
    folds: int | None = None,
    prob: float = 0.95,
    missing: str = "refuse",
    progress: bool = True,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Comparison:
    """Hold out rows, train once, run each backend on the same features, and score each on those rows.

    A backend that refuses or fails gets a row with its reason. NUTS runs twice, to show how much of a
    difference is Monte Carlo error.

    Parameters
    ----------
    model : LastLayer, FullNetwork, CrossFit, or your own `Model` that takes a backend
    X, y
        As for `fit`.
    inference : list of backends or their names, or a dict of them by label
        By default Metropolis, NUTS and ADVI.
    test : float or (X_test, y_test), optional
        The share of rows to hold out, 0.2 by default, or other rows to score on.
    seed : int, optional
        Fixes the split, the training and each backend. Adding a backend changes no other's row.
    folds : int, optional
        Cross-validate, in place of `test`.
    prob : float
        The level of the predictive intervals.
    missing, progress
        As for `fit`.
    workers : int, optional
        Local processes that run the backends and folds side by side. By default they run in this one.
    scheduler : str, optional
        The address of a Dask scheduler, to run them on its workers instead.
    """
    adapted = as_model(model)
    if not adapted.takes_backend:
        raise InputError(
            f"compare needs a model that takes a backend, such as LastLayer(), FullNetwork() or CrossFit(), "
            f"not {model!r}."
        )
    backends = _named_backends(DEFAULT_BACKENDS if inference is None else inference)
    prob, seed = checks.probability("prob", prob), seeds.resolve(seed)
    check_workers(workers, scheduler)
    guessed = adapted.parts().get("likelihood") is None
    splits, reference = run_splits(
        adapted,
        hold_out(X, y, test, folds, seeds.derive(seed, "hold out"), missing, guessed=guessed),
        backends,
        prob=prob,
        seed=seed,
        missing=missing,
        workers=workers,
        scheduler=scheduler,
        progress=progress,
    )
    result = Comparison(model, splits, reference, prob, seed)
    for name, reason in result.table.loc[result.table["verdict"] == "not converged", "reason"].items():
        warn(f"{name} has not converged. {reason}", ConvergenceWarning)
    return result
