"""Predictions, effects, balls and the selection of inputs."""

import numpy as np
import pandas as pd

from benchmarks.manual.results import fixed, percent, read, table, with_errors

_NEW_TRUTHS = ("cusps", "hills", "disc", "additive", "saturation")
_PEERS = {"gp": "GP", "bart": "BART", "mgcv": "mgcv"}


def real_tables() -> str:
    rows = read("tables-summary").query("method == 'bnnzoo'").sort_values("rmse", key=pd.isna, kind="stable")
    return table(
        {
            "Table": rows["dataset"],
            "Splits": rows["splits"],
            "Log density": with_errors(rows, "log_density"),
            "RMSE": with_errors(rows, "rmse"),
            "CRPS": rows["crps"],
            "95% intervals cover": percent(rows["coverage"], 1),
            "Accuracy": percent(rows["accuracy"], 1),
            "Warned": rows["flagged"],
        }
    )


def beside_peers() -> str:
    rows = read("tables-peers").pivot(index="dataset", columns="peer")
    titles = {
        "bde": "Log density, less bde's",
        "laplace-torch": "Less laplace-torch's",
        "gp": "Less the GP's",
    }
    columns = {title: fixed(rows["log_density", peer], 3) for peer, title in titles.items()}
    columns |= {f"{name.upper()}, less bde's": fixed(rows[name, "bde"], 3) for name in ("rmse", "crps")}
    return table({"Table": rows.index, **columns})


def generated_tables() -> str:
    rows = read("suite-frozen").sort_values("rows", kind="stable")
    return table(
        {
            "Problem": rows["problem"].str.replace(r"-\d+$", "", regex=True),
            "Rows": rows["rows"],
            "Error over the true law's": fixed(rows["error_ours"] / rows["error_true"]),
            "Over the baseline's": fixed(rows["over_baseline"]),
            "95% intervals cover": percent(rows["coverage"], 1),
            "Width over the true law's": fixed(rows["over_true_width"]),
            "The function's intervals cover": percent(rows["function_coverage"], 1),
        }
    )


def effects() -> str:
    rows = read("answers-contrasts").query("model == 'recommended'")

    def totalled(name: str) -> list[int]:
        return [*rows[name], rows[name].sum()]

    return table(
        {
            "Truth": [*rows["truth"], "All"],
            "Fits": totalled("replicates"),
            "Covers": totalled("covers"),
            "Covers uncorrected": totalled("plain_covers"),
            "Bias over half-width": fixed([*(2 * rows["bias"] / rows["width"]), np.nan]),
            "Width over the linear model's": fixed([*rows["over_linear_width"], np.nan]),
            "Ball covers": totalled("ball_covers"),
            "Band holds": totalled("band_held"),
        }
    )


def selection() -> str:
    rows = read("answers-selection")
    real, noise = (rows[rows["truth"] == truth] for truth in ("friedman1", "pure noise"))
    return table(
        {
            "Method": real["method"],
            "Stated rate": real["level"],
            "Found all five": real["all_real"],
            "Mean number found": real["real_found"],
            "Realised rate": real["fdr"],
            "Realised rate on pure noise": noise["fdr"],
        }
    )


def times() -> str:
    rows = read("answers-times")
    return table(
        {
            "Times": rows["truth"],
            "Censored": percent(rows["censored"]),
            "Fits": rows["fits"],
            "A confounded treatment's covers": rows["treatment_covers"],
            "Its bias over half-width": fixed(rows["treatment_bias"]),
            "An idle input's covers": rows["idle_covers"],
        }
    )


def balls() -> str:
    rows = pd.concat([read("answers-balls"), read("answers-large")])
    rows = rows.merge(read("answers-peers"), how="left", on=["problem", "n"])
    errors = rows[[f"{peer}_error" for peer in _PEERS]].set_axis(list(_PEERS.values()), axis=1)
    return table(
        {
            "Truth": [name + " (new)" * (name in _NEW_TRUTHS) for name in rows["problem"]],
            "n": rows["n"],
            "Fits": rows["replicates"],
            "Ball covers": rows["covers"],
            "Plain ball covers": rows["plain_covers"],
            "Band holds": rows["band_holds"],
            "Band misses unwarned": rows["band_silent_misses"],
            "Best peer": errors.dropna(how="all").idxmin(axis=1).reindex(rows.index),
            "Error": fixed(rows["error_ratio"]),
            "Radius": fixed(rows["radius_ratio"]),
        }
    )


def halves() -> str:
    files = {"15k": 2, "100k": 1, "100k-g2-two-repeats": 2}
    rows = pd.concat([read(f"studies/cross-fit-{name}").assign(splits=k) for name, k in files.items()])
    plain, aware = (rows[rows["method"] == method] for method in ("cross-fit", "bias-aware"))
    return table(
        {
            "Truth": plain["problem"],
            "n": plain["n"],
            "Splits": plain["splits"],
            "Fits": plain["replicates"],
            "Plain ball covers": percent(plain["coverage"]),
            "Radius over oracle": with_errors(plain, "radius_over_oracle"),
            "Plain scaled band": percent(plain["scaled_coverage"]),
            "Bias-aware ball": percent(aware["coverage"]),
            "Its radius over oracle": with_errors(aware, "radius_over_oracle"),
        }
    )
