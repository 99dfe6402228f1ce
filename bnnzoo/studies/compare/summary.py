"""A comparison's runs, summed up over the folds and repeats."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bnnzoo.evaluation.calibration import ks
from bnnzoo.models.scoring import weighted_rows
from bnnzoo.runtime.types import Json
from bnnzoo.studies.common import scores

TARGET = 0.01  # of the squared bias, as in Hoffman and Sountsov (2022)
RULES = 2  # Under rules 1, chains moved in coordinates of their own, and methods were charged differently.
NOT_CHECKED = "not checked"  # the verdict on draws that were made elsewhere
WORST_FIRST = ("failed", "refused", "not converged", NOT_CHECKED, "approximate", "converged")
NO_FIT = WORST_FIRST[:2]
TEXTS = ["coordinates", "variant", "reason", "settings", "bnnzoo_version"]
CELL = ["backend", "budget", "reference"]
_KEY = ["backend", "budget", "repeat", "reference", "fold", "rules"]
_USUAL = ["gradients", "densities", "evaluations", "seconds", "compile_seconds", "training", "train_seconds"]
_USUAL += ["draws", "rhat", "ess", "pareto_k", "squared_bias", "squared_bias_floor"]
_USUAL += ["symmetric_kl", "mean_shift", "sd_ratio"]
_WORST_FOLD = {"rhat": "max", "ess": "min", "pareto_k": "max"}
_WORST_FOLD |= {"mean_shift_max": "max", "sd_ratio_min": "min", "sd_ratio_max": "max"}

type ByRow = Mapping[tuple[str, float, str], Sequence[pd.DataFrame]]
"""For each (backend, budget, reference), each repeat's scores by held-out row. No budget is infinity."""


def as_runs(rows: Sequence[Mapping[str, Json]]) -> pd.DataFrame:
    """Records as a table with every usual column, whether or not any run gave a fit."""
    frame = pd.DataFrame(rows)
    others = {*_KEY, "verdict", *_USUAL, *TEXTS, "exact", "name", "extra", "shipped"}
    numbers = [*_USUAL, *sorted(set(frame) - others)]
    frame = frame.reindex(columns=[*_KEY, "verdict", *numbers, *TEXTS])
    frame[TEXTS] = frame[TEXTS].astype(object).where(frame[TEXTS].notna(), "").astype(str)
    return frame.astype(dict.fromkeys(["budget", *numbers], float))


def summarise(runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each backend, budget and reference, with each number's mean and error over the repeats.

    A repeat has given a fit only if it gave one on every fold, since the other folds alone would flatter it.
    """
    runs = runs.fillna({"budget": math.inf})
    numbers = [name for name in runs.select_dtypes("number") if name not in _KEY]
    repeat = [runs[name] for name in (*CELL, "repeat")]
    folds = runs.groupby("reference")["fold"].transform("nunique")
    whole = (~runs["verdict"].isin(NO_FIT)).groupby(repeat).transform("sum") == folds
    marks = {"fits": whole, "converged": whole & (runs["verdict"] == "converged")}
    over_folds = {name: _WORST_FOLD.get(name, "mean") for name in numbers} | dict.fromkeys(marks, "all")
    kept = pd.concat([runs[numbers].where(whole, axis=0), pd.DataFrame(marks)], axis=1)
    cells = kept.groupby(repeat, sort=False).agg(over_folds).groupby(CELL, sort=False)
    worst = runs.loc[runs["verdict"].map(WORST_FIRST.index).groupby(repeat[:3], sort=False).idxmin()]
    worst, means, errors = worst.set_index(CELL), cells[numbers].mean(), cells[numbers].sem()
    columns = {"verdict": worst["verdict"], "repeats": cells.size(), **cells[list(marks)].sum()}
    for name in numbers:
        columns[name] = means[name]
        if not name.endswith(("_floor", "_se")):
            columns[f"{name}_se"] = errors[name]
    columns |= dict(runs.groupby(CELL)[TEXTS[:2]].agg(lambda ran: "; ".join(filter(None, ran.unique()))))
    table = pd.DataFrame(columns | dict(worst[["rules", "reason"]]), worst.index).reset_index()
    return table.replace({"budget": {math.inf: math.nan}})


def with_held_out(
    summary: pd.DataFrame, by_row: ByRow, overlap: Mapping[str, float], baseline: str | None
) -> pd.DataFrame:
    """The summary with scores pooled over the held-out rows, and each paired with the baseline's.

    A standard error covers those rows, and the repeats. `overlap` is each reference's sum over its folds
    of (held-out rows / training rows), by which Nadeau and Bengio (2003) widen the variance.
    """
    values = {cell: [_scores(rows) for rows in repeats] for cell, repeats in by_row.items()}
    found: dict[tuple[str, float, str], dict[str, float]] = {}
    for cell, repeats in values.items():
        rows, others = by_row[cell][0], values.get((baseline or "", *cell[1:]))
        found[cell] = {"ks": np.mean([ks(r["pit"].iloc[weighted_rows(r)]).statistic for r in by_row[cell]])}
        for name in repeats[0]:
            own = np.array([one[name] for one in repeats])
            wanted = {name: (own.mean(axis=0), [own])}
            if others and name not in ("coverage", "width"):
                base = np.array([one[name] for one in others])
                sources = [] if cell[0] == baseline else [own, base]
                wanted[f"{name}_diff"] = own.mean(axis=0) - base.mean(axis=0), sources
            for title, (each, sources) in wanted.items():
                mean, error = scores.pooled_mean(each, 1, rows)
                variance = error**2 * (1 + overlap[cell[2]]) + sum(_seed_variance(s, rows) for s in sources)
                found[cell] |= {title: mean, f"{title}_se": math.sqrt(variance)}
    cells = summary.fillna({"budget": math.inf})[CELL].itertuples(index=False, name=None)
    pooled = pd.DataFrame([found.get(cell, {}) for cell in cells], summary.index)
    order = dict.fromkeys([*summary.columns[:-4], *pooled, *summary.columns[-4:]])
    return pooled.combine_first(summary)[list(order)]


def _scores(rows: pd.DataFrame) -> dict[str, np.ndarray]:
    return scores.headline(rows) | {name: rows[name].to_numpy() for name in ("coverage", "width")}


def _seed_variance(values: np.ndarray, rows: pd.DataFrame) -> float:
    """What the repeats add to the variance of the mean of (repeats, rows), or 0 for a single one."""
    means = np.average(values, axis=1, weights=rows.get("weight"))
    return float(means.var(ddof=1) / len(means)) if len(means) > 1 else 0.0


def by_row(runs: pd.DataFrame, rows: Sequence[pd.DataFrame | None]) -> ByRow:
    """Each run's scores by held-out row, joined over the folds, for each repeat that has them on all."""
    folds = runs.groupby("reference")["fold"].nunique()
    found: dict[tuple[str, float, str], list[pd.DataFrame]] = {}
    for (backend, budget, reference, _), part in runs.fillna({"budget": math.inf}).groupby([*CELL, "repeat"]):
        parts = [table for position in part.index if (table := rows[position]) is not None]
        if len(parts) == folds[reference]:
            found.setdefault((backend, budget, reference), []).append(pd.concat(parts, ignore_index=True))
    return found
