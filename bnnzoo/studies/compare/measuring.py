"""One fit as numbers: its verdict, its cost, and its distances from a reference."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from bnnzoo.evaluation import distances
from bnnzoo.evaluation.diagnostics import Diagnostics
from bnnzoo.inference.core.result import Report
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.runtime.threads import one_blas_thread
from bnnzoo.studies.references.reference import Fit, Reference

type Row = dict[str, Any]

KEY = ["backend", "budget", "repeat"]
COSTS = ["gradients", "densities", "evaluations", "seconds", "compile_seconds", "training", "train_seconds"]
CHECKS = ["draws", "rhat", "ess", "pareto_k"]
TEXTS = ["variant", "reason", "settings"]
WORST_FIRST = ("failed", "refused", "not converged", "approximate", "converged")


def posterior_row(fit: Posterior, shared: Mapping[str, float] | None) -> Row:
    """A fit's verdict and cost, apart from the `shared` seconds. A baseline, with None, pays for training."""
    own = {stage: max(value - (shared or {}).get(stage, 0), 0) for stage, value in fit.timings.items()}
    row = _row(fit.diagnostics, Report.of(fit.members[0].idata).kind, fit, own, baseline=shared is None)
    return row | {"draws": fit.draws.count}


def tree_row(tree: xr.DataTree, diagnostics: Diagnostics) -> Row:
    """The same for a fit of a plain PyMC model."""
    report, sizes = Report.of(tree), tree["posterior"].sizes
    row = _row(diagnostics, report.kind, report, report.seconds, baseline=False)
    return row | {"draws": sizes["chain"] * sizes["draw"]}


def _row(
    diagnostics: Diagnostics, kind: str, run: Posterior | Report, seconds: Mapping[str, float], baseline: bool
) -> Row:
    gradients, training = run.cost.gradients, run.cost.training
    compiling, train_seconds = seconds.get("compile", 0.0), seconds.get("train", 0.0)
    if baseline:
        gradients, training, train_seconds = gradients + training, 0.0, 0.0
    # An approximation evaluates the density only to check itself, but a chain may move by densities alone.
    moves_by_densities = kind != "independent" or gradients == 0
    return {
        "verdict": diagnostics.verdict,
        "gradients": gradients,
        "densities": run.cost.densities,
        "evaluations": gradients + run.cost.densities if moves_by_densities else gradients,
        "seconds": sum(seconds.values()) - compiling - train_seconds,
        "compile_seconds": compiling,
        "training": training,
        "train_seconds": train_seconds,
        "rhat": diagnostics.rhat,
        "ess": diagnostics.ess,
        "pareto_k": diagnostics.pareto_k,
        "exact": diagnostics.exact and diagnostics.rhat is not None,
        "variant": run.backend,
        "reason": " ".join((*diagnostics.problems, *diagnostics.notes)),
        "settings": json.dumps(dict(run.settings), default=repr),
    }


def as_runs(rows: list[Row], key: list[str] = KEY) -> pd.DataFrame:
    """Rows as a table with every usual column, whether or not any run gave a fit."""
    frame, first = (
        pd.DataFrame(rows),
        [*key, "verdict", *COSTS, *CHECKS, "squared_bias", "squared_bias_floor"],
    )
    texts = [*TEXTS, *(["bnnzoo_version"] if "bnnzoo_version" in frame else [])]
    numbers = sorted(set(frame) - {*first, *texts, "exact"})
    frame = frame.reindex(columns=[*first, *numbers, *texts])
    frame[texts] = frame[texts].astype(object).where(frame[texts].notna(), "").astype(str)
    return frame.astype(dict.fromkeys(["budget", *first[len(key) + 1 :], *numbers], float))


def band_of(draws: np.ndarray, prob: float) -> np.ndarray:
    """The mean and the ends of the equal-tailed interval, shape (3, quantities)."""
    flat = draws.reshape(-1, draws.shape[-1])
    return np.vstack([flat.mean(axis=0), np.quantile(flat, [(1 - prob) / 2, (1 + prob) / 2], axis=0)])


@dataclass(frozen=True, eq=False)
class Yardstick:
    """Measures fits against a reference. The floors of each size of sample are worked out once."""

    reference: Reference
    prob: float
    _floors: dict[int, dict[str, float]] = field(default_factory=dict)

    def measure(self, fit: Fit) -> tuple[dict[str, float], np.ndarray]:
        """Each distance with its `_floor`, and the fit's band."""
        values = self.reference.values(fit)
        draws, inside = self._by_point(values), self.reference.inside
        with one_blas_thread():
            found = distances.distances(draws, self._draws, **self._options)
            if self._classes:
                found |= distances.class_distances(_chances(draws), _chances(self._draws), inside=inside)
            floors = self._floor(draws.shape[1])
        return found | {f"{name}_floor": value for name, value in floors.items()}, band_of(values, self.prob)

    def _floor(self, size: int) -> dict[str, float]:
        if size not in self._floors:
            worth, inside = self._options["moments"].worth, self.reference.inside
            found = distances.floors(self._draws, size, worth=worth, **self._options)
            if self._classes:
                found |= distances.class_floors(_chances(self._draws), size, worth=worth, inside=inside)
            self._floors[size] = found
        return self._floors[size]

    @property
    def _classes(self) -> bool:
        return self.reference.task in ("binary", "classes")

    @cached_property
    def _draws(self) -> np.ndarray:
        return self._by_point(self.reference.draws)

    @cached_property
    def _options(self) -> dict[str, Any]:
        table = self.reference.moments
        mean, variance, squares = table[["mean", "variance", "square_variance"]].to_numpy().T
        worth = table["ess"].median() if table["ess"].notna().any() else math.prod(self._draws.shape[:2])
        moments = distances.Moments(mean, variance, squares, float(worth))
        return {"inside": self.reference.inside, "prob": self.prob, "moments": moments}

    def _by_point(self, values: np.ndarray) -> np.ndarray:
        """Shape (1, draws, points, outputs)."""
        return values.reshape(1, -1, len(self.reference.inside), self.reference.outputs).astype(float)


def _chances(logits: np.ndarray) -> np.ndarray:
    return special.expit(logits[..., 0]) if logits.shape[-1] == 1 else special.softmax(logits, axis=-1)
