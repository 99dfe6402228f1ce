"""A comparison's runs, summed up over the repeats."""

import numpy as np
import pandas as pd

from bnnzoo.studies.compare.measuring import KEY, WORST_FIRST

TARGET = 0.01  # of the squared bias
NO_FIT = ("refused", "failed")


def summarise(runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each backend and budget, with each number's mean and standard error over the repeats."""
    numbers = [name for name in runs.select_dtypes("number") if name not in (*KEY, "fold")]
    rows = []
    for (backend, budget), part in runs.groupby(["backend", "budget"], sort=False, dropna=False):
        worst = part.iloc[np.argmin([WORST_FIRST.index(verdict) for verdict in part["verdict"]])]
        fits = part[~part["verdict"].isin(NO_FIT)]
        row = {"backend": backend, "budget": budget, "verdict": worst["verdict"], "repeats": len(part)}
        row |= {"fits": len(fits), "converged": int((part["verdict"] == "converged").sum())}
        means, errors = fits[numbers].mean(), fits[numbers].sem()
        for name in numbers:
            row |= {name: means[name]} | ({} if name.endswith("_floor") else {f"{name}_se": errors[name]})
        rows.append(row | {"reason": worst["reason"]})
    return pd.DataFrame(rows)


def headline(summary: pd.DataFrame) -> pd.DataFrame:
    """For each backend, the least budget from which its mean squared bias stays at or below the target."""
    costs = ["budget", "gradients", "gradients_se", "evaluations", "evaluations_se", "seconds", "seconds_se"]
    found = ["squared_bias", "squared_bias_se", "squared_bias_floor", "verdict"]
    rows = {}
    for backend, part in summary.groupby("backend", sort=False):
        # A mean over only those repeats that gave a fit would flatter the method.
        bias = part["squared_bias"].where(part["fits"] == part["repeats"])
        stays = (bias <= TARGET)[::-1].cummin()[::-1]
        row = {"reached": bool(stays.any())}
        if stays.any():
            row |= part[stays].iloc[0][costs].to_dict()
        if bias.notna().any():
            row |= part.loc[stays.idxmax() if stays.any() else bias.idxmin(), found].to_dict()
        else:
            row["verdict"] = part["verdict"].iloc[-1]
        rows[backend] = row
    columns = ["reached", *costs, *found]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="backend")).reindex(columns=columns)
