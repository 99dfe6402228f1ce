"""The standing comparison, the rivals' tuning, convergence and speed."""

import pandas as pd

from benchmarks.manual.results import figures, fixed, read, table
from bnnzoo.report.tables import markdown
from bnnzoo.studies.compare import standing
from bnnzoo.studies.compare.result import Comparison


def standing_comparison() -> str:
    result = Comparison(standing.load())
    facts, versions = result.facts(), result.design["versions"][-1]
    repeats = result.runs.groupby("reference", sort=False)["repeat"].nunique()
    names = "; ".join(
        f"{', '.join(f'`{name}`' for name in own.index)} ({count} repeat{'s' * (count > 1)})"
        for count, own in repeats.groupby(repeats, sort=False)
    )
    parts = [
        f"These results are of {len(result.ranking)} methods on {names}. "
        f"The budgets are {facts['Budgets']}, with seed {facts['Seed']}. "
        f"They were made by bnnzoo {versions['bnnzoo']} with JAX {versions['jax']}."
    ]
    for _, frame, note in result.views()[:2]:
        parts += [note, markdown(frame).strip()]
    return "\n\n".join(parts)


def self_tuning() -> str:
    ratios = read("rivals").pivot(index="rival", columns="reference", values="ratio")
    return table({"Method": ratios.index, **{name: fixed(ratios[name], 1) for name in ratios}})


def small_networks() -> str:
    fits = read("convergence-fits").groupby("network", sort=False)
    return table(
        {
            "Network": fits.size().index,
            "Fits": fits.size(),
            "Converged": fits["converged"].sum(),
            "Median seconds": fits["seconds"].median().round(),
            "Longest": fits["seconds"].max().round(),
            "Median gradients": fits["gradients"].median().round(-3),
        }
    )


def beside_nutpie() -> str:
    measures = read("convergence").query("section == 'efficiency'")["measure"]
    return figures("convergence", dict(zip(measures, measures, strict=True)), "nutpie")


def wide_networks() -> str:
    fits = read("wide-fits").groupby("table", sort=False)
    return table(
        {
            "Table": fits.size().index,
            "Fits": fits.size(),
            "Converged": fits["converged"].sum(),
            "Median CPU seconds": fits["cpu_seconds"].median().round(),
            "Most": fits["cpu_seconds"].max().round(),
            "Median million gradients": fixed(fits["gradients"].median() / 1e6, 1),
        }
    )


def wide_efficiency() -> str:
    rows = read("wide").query("section == 'efficiency'")
    what = rows["measure"].str.replace("the old checkout", "bnnzoo 0.2.0").str.split(", beside ", expand=True)
    columns = {"Our ESS a second": rows["ours"], "Theirs": rows["baseline"], "Ratio": fixed(rows["value"], 1)}
    return table({"Table": what[0], "Beside": what[1], **columns})


def prior_starts() -> str:
    rows = read("prior_starts")
    return table(
        {
            "Reference": rows["reference"],
            "R-hat": fixed(rows["rhat"], 3),
            "Bulk ESS": rows["ess"].round(),
            "Largest difference, over its limit": fixed(rows["gap_over_limit"]),
            "Passed": rows["passed"].map({True: "yes", False: "no"}),
        }
    )


def narrow_networks() -> str:
    rows = read("convergence").query("section == 'low-noise'")
    what = rows["measure"].str.extract(r"(\w+), MLP\(hidden=\((.*?),?\).*, (\w+):")
    spent = rows["note"].str.replace(",", "").str.extract(r"(\d+) gradients.* RMSE ([\d.]+)").astype(float)
    return table(
        {
            "Table": what[0],
            "Hidden units": what[1],
            "Backend": what[2].str.upper(),
            "Million gradients": fixed(spent[0] / 1e6, 1),
            "R-hat": rows["value"],
            "Test RMSE": spent[1],
        }
    )


def port() -> str:
    run, names = read("port").iloc[0], {"squared_bias": "Squared bias", "energy": "Energy distance"}
    floors = [run[f"{name}_floor"] for name in names]
    return table({"Distance": names.values(), "NumPyro": run[list(names)], "Floor": floors})


def last_layer_speed() -> str:
    labels = {
        "training, times faster": "Training, 100 epochs of batch 48",
        "nuts, normal prior": "NUTS",
        "metropolis, normal prior": "Metropolis",
        "metropolis, spike-and-slab prior": "Metropolis under spike-and-slab",
        "replicate, default training, times faster": "A whole replicate, with default training",
        "replicate, the thesis's training, times faster": "The same, trained exactly as the baseline is",
    }
    return figures("last_layer", labels, "Keras and PyMC")


def variational_speed() -> str:
    return figures("full_network", {f"Bayes-by-Backprop, n = {n}": f"n = {n}" for n in (32, 500)}, "pm.fit")


def first_fit() -> str:
    rows = read("first_fit")
    return table({"CPU seconds": rows.iloc[:, 0], "Default fit": fixed(rows["ours"], 0)})


def scale() -> str:
    rows = read("scale").drop_duplicates("section", keep="first").set_index("section")
    memory = read("scale").query("unit == 'GB'").set_index("section")["value"]
    labels = pd.Series(
        {
            "read": "Reading a CSV file of a million rows and 9 columns",
            "fit": "A last layer on a million rows, numeric y",
            "classes": "The same for two classes",
            "predict": "Predicting a million rows from 1,000 draws",
            "wide": "A last layer on 512 features and 100,000 rows",
            "network": "A 50 × 50 network on 100,000 rows, by ADVI",
        }
    )
    return table(
        {
            "Job": labels,
            "Seconds": fixed(rows["ours"][labels.index], 0),
            "Over a tenth of the rows": fixed(rows["value"][labels.index], 1),
            "Peak GB": fixed(memory.reindex(labels.index), 1),
        }
    )
