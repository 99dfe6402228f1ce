"""A comparison's tables and remarks, laid out for a reader. Each function takes one reference's rows."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from bnnzoo.report.tables import MISSING, cell, with_error
from bnnzoo.studies.common.advice import said_once
from bnnzoo.studies.common.scores import error_note
from bnnzoo.studies.compare.summary import NOT_CHECKED, RULES, TARGET

NAMES = ["ranking", "references", "scores", "headline", "budgets"]
NAMES += ["distances", "distances-inside", "distances-outside", "classes"]
TITLES = {
    "squared_bias": "Squared bias",
    "symmetric_kl": "Symmetric KL",
    "mean_shift": "Mean shift",
    "sd_ratio": "SD ratio",
    "wasserstein": "Wasserstein",
    "energy": "Energy",
    "ball_mass": "Ball mass",
    "interval_mass": "Interval mass",
    "agreement": "Agreement",
    "total_variation": "Total variation",
}
SCORES = {"rmse": "RMSE", "error_rate": "Error rate", "log_density": "Log density"}
_SHAPE = ["mean_shift", "sd_ratio", "wasserstein", "energy", "ball_mass", "interval_mass"]
_SHARES = ("ball_mass", "interval_mass", "agreement")
_REGIONS = {"_inside": " inside the data's range", "_outside": " outside the data's range"}
_DIVERGENCE = (
    "The symmetric KL is 0 for the posterior itself, and grows as draws become too narrow or too wide."
)

type View = tuple[str, pd.DataFrame, str]


def titles(runs: pd.DataFrame) -> dict[str, str]:
    """Each label as tables and figures show it: with whatever sets its rows apart from the others'."""
    shown = {}
    for label, part in runs.groupby("backend", sort=False):
        own = [name for name in part["coordinates"].unique() if name not in ("", "plain")]
        marks = [f"{name} coordinates" for name in own if name not in str(label)]
        marks += ["old rules"] * bool(part["rules"].max() < RULES and "old rules" not in str(label))
        marks += ["stated cost"] * bool((part["verdict"] == NOT_CHECKED).any())
        shown[str(label)] = f"{label} ({', '.join(marks)})" if marks else str(label)
    return shown


def laid_out(
    summary: pd.DataFrame, headline: pd.DataFrame, prob: float, baseline: str | None, folds: bool
) -> dict[str, View]:
    """Each table's title, cells and note, by the name of its file."""
    found: dict[str, View] = {}
    last = summary[summary["fits"] > 0].drop_duplicates("backend", keep="last")
    if "log_density" in last:
        notes = ["At each method's largest budget."] * bool(last["budget"].notna().any())
        notes += ["± is one standard error.", error_note(1 + folds)]
        notes += [f"Δ is the difference from {baseline}, paired by row."] * bool(baseline)
        notes += ["Coverage is of the smallest set of labels with that probability."] * ("error_rate" in last)
        found["scores"] = ("Held-out scores", _scores(last, baseline, prob), " ".join(notes))
    if last["squared_bias"].notna().any():
        note = (
            "A method that reaches it has recovered the posterior: its worst mean and variance are what "
            "several hundred exact draws would give. The rest are in the order of their symmetric KL. That "
            "and the SD ratio are at the largest budget, and ideally 0 and 1. ± is one standard error."
        )
        found["headline"] = (f"Cost to reach a squared bias of {TARGET}", _headline(headline), note)
    note = (
        "Means over the repeats that gave a fit, ± one standard error. The verdict is the worst that the "
        "method's own diagnostics gave, which do not see the reference. Seconds leave out compiling and "
        "shared training."
    )
    note += " The floor is the squared bias of as many exact draws." * ("headline" in found)
    found["budgets"] = ("Convergence and cost", _budgets(summary), note)
    if not last["sd_ratio"].notna().any():
        return found
    regions = _REGIONS if "squared_bias_outside" in last and "squared_bias_inside" in last else {"": ""}
    note = (
        "At each method's largest budget, in the reference's SDs. A mass is the share of the reference in "
        f"the method's {100 * prob:g}% ball or intervals. Exact rows are floors for about that many draws."
    )
    for suffix, words in regions.items():
        shape = _distances(last, {name + suffix: TITLES[name] for name in _SHAPE})
        found[f"distances{suffix.replace('_', '-')}"] = (f"Distances{words}", shape, note)
    if "agreement" in last:
        names = ("agreement", "total_variation")
        heads = {
            name + suffix: f"{TITLES[name]} {suffix[1:]}".strip() for name in names for suffix in regions
        }
        found["classes"] = ("Class probabilities", _distances(last, heads), "At the largest budget.")
    return found


def overall(ranking: pd.DataFrame, headline: pd.DataFrame, summary: pd.DataFrame) -> dict[str, View]:
    """The ranking, and a grid of each method on each reference. These take the rows of all references."""
    count = summary["reference"].nunique()
    columns = {"Mean rank": _estimates(ranking, "rank")}
    if "reached" in ranking:
        columns["Reached"] = [f"{reached} of {count}" for reached in ranking["reached"]]
        columns["Gradients"] = _shown(ranking["evaluations"])
        columns |= {TITLES[name]: _estimates(ranking, name) for name in ("sd_ratio", "symmetric_kl")}
        why = headline[~headline["reached"]].groupby("backend")["why_not"].agg(lambda texts: texts.mode()[0])
        columns["Mostly why not"] = list(why.reindex(ranking["backend"], fill_value=""))
        how = (
            f"On each reference, the methods that reach a squared bias of {TARGET} are ranked by their cost, "
            "and the rest follow by their symmetric KL. Gradients is a geometric mean over the references "
            "where a method reached the target, so compare it only between methods that reached the same. "
            f"The SD ratio and the KL are geometric means over those where it gave draws. {_DIVERGENCE}"
        )
        costs, divergences = _shown(headline["evaluations"]), headline["symmetric_kl"]
        missed = [MISSING if np.isnan(value) else f"({cell(value, 2)})" for value in divergences]
        cells = headline.assign(
            cell=np.where(headline["reached"], np.char.replace(costs, MISSING, "yes"), missed)
        )
        what = "The gradients to reach the target, or else in brackets the symmetric KL. A dash is no fit."
    else:
        columns |= {
            "Log density": _estimates(ranking, "log_density"),
            "Gradients": _shown(ranking["evaluations"]),
        }
        how = "On each table, the methods are ranked by their held-out log density at their largest budget."
        last = summary[summary["fits"] > 0].drop_duplicates(["backend", "reference"], keep="last")
        cells, what = last.assign(cell=_estimates(last, "log_density")), "Held-out log densities."
    if (ranking["references"] < count).any():
        columns["With a fit"] = [f"{fitted} of {count}" for fitted in ranking["references"]]
    grid = cells.pivot(index="backend", columns="reference", values="cell")
    grid = grid.reindex(index=ranking["backend"], columns=summary["reference"].unique()).fillna(MISSING)
    return {
        "ranking": ("Ranking", _frame(ranking, columns), f"{how} ± is one standard error."),
        "references": ("Each by itself", grid.rename_axis(index="Method", columns=None), what),
    }


def luck(runs: pd.DataFrame, headline: pd.DataFrame) -> list[str]:
    """Where the target is so near a floor that reaching it says little."""
    if (floor := runs["squared_bias_floor"].min()) > TARGET / 2:
        return [
            f"Even exact draws would score a squared bias of {floor:.2g} or more here, so reaching {TARGET} "
            "is partly luck. Use more draws, or make a longer reference with bz.reference."
        ]
    lucky = headline[headline["reached"] & (headline["squared_bias_floor"] > TARGET)]
    return [
        f"{row.backend} reached {TARGET} with so few draws that exact ones would score "
        f"{row.squared_bias_floor:.2g} on average, so that is partly luck."
        for row in lucky.itertuples()
    ]


def reasons(rows: pd.DataFrame, several: bool) -> list[str]:
    """The reason in each of these rows of a summary. What several of them share is said once."""
    labels = [
        row.backend
        + (f" on {row.reference}" if several else "")
        + ("" if np.isnan(row.budget) else f" at {row.budget:,.0f}")
        for row in rows.itertuples()
    ]
    own, shared = said_once(dict(zip(labels, rows["reason"], strict=True)))
    verdicts = dict(zip(labels, rows["verdict"], strict=True))
    return [*(f"{label} ({verdicts[label]}): {text}" for label, text in own.items() if text), *shared]


def _frame(table: pd.DataFrame, columns: Mapping[str, Iterable[str]]) -> pd.DataFrame:
    """These cells for the table's rows, less any column that is empty."""
    shown = {title: list(cells) for title, cells in columns.items()}
    shown = {title: cells for title, cells in shown.items() if set(cells) - {MISSING, ""}}
    return pd.DataFrame(shown, pd.Index(table["backend"], name="Method"))


def _estimates(table: pd.DataFrame, name: str, digits: int = 1) -> list[str]:
    values, errors = (table.get(column, pd.Series(np.nan, table.index)) for column in (name, f"{name}_se"))
    if name.startswith(_SHARES):  # An error below a thousandth is rounded up to it.
        errors = errors.mask(errors.between(1e-12, 0.001), 0.001)
    pairs = zip(values, errors, strict=True)
    return [with_error(value, error, digits) if error > 0 else cell(value, 3) for value, error in pairs]


def _shown(values: Iterable[float], form: str = ",.0f") -> list[str]:
    return [MISSING if np.isnan(value) else format(value, form) for value in values]


def _scores(last: pd.DataFrame, baseline: str | None, prob: float) -> pd.DataFrame:
    columns: dict[str, list[str]] = {}
    for name, title in SCORES.items():
        paired = np.where(last["backend"] == baseline, MISSING, _estimates(last, f"{name}_diff", 2))
        columns |= {title: _estimates(last, name, 2), f"Δ {title}": paired.tolist()}
    coverage = _shown(last.get("coverage", [np.nan] * len(last)), ".1%")
    return _frame(last, columns | {f"{100 * prob:g}% coverage": coverage})


def _headline(headline: pd.DataFrame) -> pd.DataFrame:
    order = ["reached", "evaluations", "symmetric_kl", "squared_bias"]
    ranked = headline.sort_values(order, ascending=[False, True, True, True])
    columns = {"Reached": [*map(cell, ranked["reached"])], "Gradients": _shown(ranked["evaluations"])}
    columns["Seconds"] = [cell(value, 2) for value in ranked["seconds"]]
    columns |= {TITLES[name]: _estimates(ranked, name) for name in ("sd_ratio", "symmetric_kl")}
    return _frame(ranked, columns | {"Why not": list(ranked["why_not"])})


def _budgets(summary: pd.DataFrame) -> pd.DataFrame:
    columns = {"Budget": _shown(summary["budget"]), "Verdict": list(summary["verdict"])}
    if (summary["fits"] < summary["repeats"]).any():
        columns["Fits"] = _shown(summary["fits"])
    if summary["budget"].isna().all():
        columns |= {"R-hat": _shown(summary["rhat"], ".3f"), "ESS": _shown(summary["ess"])}
        columns |= {"Pareto k": _shown(summary["pareto_k"], ".2f")}
    columns["Gradients"] = _shown(summary["evaluations"].fillna(summary["gradients"]))
    columns |= {
        "Seconds": _estimates(summary, "seconds"),
        "Squared bias": _estimates(summary, "squared_bias"),
    }
    columns["Floor"] = [cell(value, 2) for value in summary["squared_bias_floor"]]
    if summary["budget"].notna().any() and summary["squared_bias"].isna().all():
        columns |= {title: _estimates(summary, name) for name, title in SCORES.items()}
    return _frame(summary, columns)


def _distances(last: pd.DataFrame, heads: Mapping[str, str]) -> pd.DataFrame:
    """The methods' rows, and then a floor for each size of sample, to within a factor of 2."""
    sizes = last.dropna(subset="squared_bias_floor").sort_values("draws", ascending=False, kind="stable")
    sizes = sizes.groupby(np.log2(sizes["draws"] / sizes["draws"].max()).round(), sort=False).head(1)
    floors = {name: sizes.get(f"{name}_floor", np.nan) for name in heads}
    table = pd.concat([last, sizes[["draws"]].assign(backend="(exact)", **floors)], ignore_index=True)
    columns = {title: _estimates(table, name) for name, title in heads.items()}
    return _frame(table, {"Draws": _shown(table["draws"])} | columns)
