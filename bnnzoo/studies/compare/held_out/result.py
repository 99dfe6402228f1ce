"""The result of a comparison on held-out rows."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from bnnzoo.models.model import as_model
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.studies.common.advice import said_once
from bnnzoo.studies.common.scores import error_note
from bnnzoo.studies.compare.held_out import table as views
from bnnzoo.studies.compare.held_out.runs import Split, some_rows
from bnnzoo.studies.compare.measuring import KEY, Row, Yardstick, as_runs
from bnnzoo.studies.compare.result import Comparison
from bnnzoo.studies.references.reference import Reference


@dataclass(frozen=True, eq=False, repr=False)
class HeldOutComparison(Comparison):
    """A `Comparison` of one run of each method, scored on held-out rows.

    Attributes
    ----------
    splits : tuple of Split
        Each fold's rows, fits and scores by row.
    reference : str or None
        The backend that the others' functions are measured against: the first NUTS that converged, or
        else the converged backend with the highest ESS, or else a NUTS that gave a fit.
    """

    model: Any
    splits: tuple[Split, ...]
    reference: str | None
    prob: float
    seed: int
    _nuts: str | None

    @cached_property
    def posteriors(self) -> dict[str, Posterior]:
        """The fit of each backend that gave one, by name. With several folds, the first fold's."""
        return views.fitted(self.splits)

    @property
    def baseline(self) -> str | None:
        """The backend that scores are paired with: the best NUTS, or else the first that gave a fit."""
        return self._nuts if self._nuts in self.posteriors else next(iter(self.posteriors), None)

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

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each backend and `fold`. The reference's own distances are those of its second run."""
        rows = [
            {"backend": name, "repeat": 0, "fold": fold} | row
            for fold, split in enumerate(self.splits)
            for name, row in self._rows(split).items()
        ]
        return as_runs(rows, [*KEY, "fold"])

    def _rows(self, split: Split) -> dict[str, Row]:
        rows = {
            name: {"verdict": run.verdict, "reason": run.reason} | run.row for name, run in split.runs.items()
        }
        if self.reference is None or (base := split.runs[self.reference].posterior) is None:
            return rows
        points = some_rows(base, split.test)
        yardstick = Yardstick(Reference.from_fit(split.prepared, base, points=points), self.prob)
        for name, run in (split.runs | {self.reference: split.again}).items():
            if run is not None and run.posterior is not None:
                rows[name] |= yardstick.measure(run.posterior)[0]
        return rows

    def facts(self) -> dict[str, object]:
        folds, held = len(self.splits), sum(len(split.test) for split in self.splits)
        fit = next(iter(self.posteriors.values()), None)
        return {
            "Prior": repr(as_model(self.model).parts().get("prior")),
            "Likelihood": repr(fit.likelihood) if fit else None,
            **({"Design": ", ".join(terms)} if (terms := self.splits[0].train.terms.given()) else {}),
            "Training rows": len(self.splits[0].train),
            "Held-out rows": held if folds == 1 else f"{held:,} in {folds} folds",
            "Set-up and training": f"{sum(split.shared_seconds for split in self.splits):.1f} s",
            "Seed": str(self.seed),
        }

    def views(self) -> list[tuple[str, pd.DataFrame, str]]:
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
        own, shared = said_once(self.table["reason"].to_dict())
        said = [f"{name} ({self.table.loc[name, 'verdict']}): {text}" for name, text in own.items() if text]
        said += shared
        if self.reference is None:
            said.append("Add NUTS to the backends to see how far their functions are from the exact one.")
        elif self.table.loc[self.reference, "verdict"] == "not converged":
            said.append(
                f"Since {self.reference} did not converge, a difference from it may be its own fault."
            )
        return said

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page: the tables, calibration, and ArviZ's diagnostic plots."""
        from bnnzoo.studies.compare.held_out.report import figures, page

        target = self.splits[0].train.y.name
        title = "Backends compared" + (f" on {target}" if isinstance(target, str) else "")
        plots = figures(self.splits, self.reference, self.prob)
        page(title, repr(self.model), self.facts(), self.table, self.views(), self.remarks(), plots).save(
            path
        )
