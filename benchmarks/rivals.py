"""Each self-tuned rival against the best setting of a small grid, on the shipped references.

Run `python -m benchmarks.rivals`. Each repeat is stored as it ends, so a second run resumes the first.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

import bnnzoo as bz
from benchmarks import RESULTS
from bnnzoo.evaluation.distances import Moments, distances
from bnnzoo.inference.backend import Backend, TargetBackend
from bnnzoo.inference.running import in_shared_coordinates
from bnnzoo.runtime.files import atomic
from bnnzoo.runtime.seeds import derive
from bnnzoo.runtime.types import Settings
from bnnzoo.studies.references.reference import Reference, summary_of
from bnnzoo.studies.references.shipped import suites

TUNED, DEFAULT = "self-tuned", "default"
KEY = ["reference", "budget", "rival", "setting", "repeat"]
FACTORS = (0.1, 0.3, 3, 10)

type Grid = Callable[[Settings], dict[str, dict[str, object]]]
"""Options by a label, given what the self-tuned fit chose."""


def times(option: str, factors: tuple[float, ...] = FACTORS, *kept: str) -> Grid:
    """Multiples of a tuned option, with the options in `kept` as they were tuned."""
    return lambda chosen: {
        f"{option} x {factor}": {option: chosen[option] * factor} | {name: chosen[name] for name in kept}
        for factor in factors
    }


def among(option: str, *values: object) -> Grid:
    """Fixed values of an option."""
    return lambda _: {f"{option} = {value}": {option: value} for value in values}


@dataclass(frozen=True)
class Rival:
    """A method, and the grids that it is set against, one option at a time."""

    method: Backend | bz.BaseModel
    grids: tuple[Grid, ...]


BATCHES = among("batch_size", 8, 32, 10**9)  # the last means all rows
RIVALS = {
    "nuts": Rival(bz.NUTS(), (among("max_depth", 3, 5, 7), among("target_accept", 0.6, 0.95))),
    "sgld": Rival(bz.SGLD(), (times("step_size", FACTORS, "batch_size"), BATCHES)),
    "sghmc": Rival(
        bz.SGHMC(),
        (times("step_size", FACTORS, "friction", "batch_size"), among("friction", 0.01, 0.1), BATCHES),
    ),
    "mclmc": Rival(bz.MCLMC(), (among("energy_variance", 1e-6, 5e-4, 1e-2), among("length", 0.1, 0.3, 1))),
    "mclmc-adjusted": Rival(
        bz.MCLMC(adjusted=True), (among("target_accept", 0.6, 0.95), among("max_steps", 4, 16))
    ),
    "pathfinder": Rival(bz.Pathfinder(), (among("history", 3, 20), among("paths", 2, 20))),
    "laplace-linearized": Rival(bz.Laplace(linearized=True), ()),
    "swag": Rival(
        bz.SWAG(), (times("learning_rate", (0.1, 3)), times("scale", (0.3, 3)), among("batch_size", 8, 16))
    ),
    "ivon": Rival(bz.IVON(), (among("learning_rate", 0.01, 0.03, 0.3, 1), among("batch_size", 32))),
    "mc-dropout": Rival(bz.MCDropout(), (among("rate", 0.0003, 0.001, 0.005, 0.02, 0.08, 0.25),)),
}


def fit(reference: Reference, method: Backend | bz.BaseModel, seed: int) -> bz.Posterior:
    """A backend on the reference's model, or a baseline with its network and likelihood on its rows."""
    if isinstance(method, TargetBackend):
        if reference.task is None:
            return method.run(reference.prepared, seed=seed)
        return reference.prepared.infer(method, seed=seed, progress=False)
    rows, parts = reference.data, reference.prepared.model.parts()
    shared = {name: parts.get(name) for name in ("network", "prior", "likelihood", "standardize")}
    return method.with_parts(**shared).fit(*rows, seed=seed, progress=False)


def measure(
    reference: Reference, method: Backend | bz.BaseModel, seed: int
) -> tuple[dict[str, object], Settings]:
    """One fit's distances and cost, and its settings. A fit that is refused or fails has the reason."""
    try:
        with warnings.catch_warnings(action="ignore", category=bz.ConvergenceWarning):
            result = fit(reference, method, seed)
    except bz.BnnzooError as error:
        return {"reason": str(error)}, {}
    table, run = reference.moments, summary_of(result)
    moments = Moments(*table[["mean", "variance", "square_variance"]].to_numpy().T, table["ess"].min())
    found = distances(reference.values(result), reference.draws, moments=moments)
    kept = ("squared_bias", "mean_shift", "sd_ratio", "sd_ratio_min", "sd_ratio_max")
    spent = result.cost.evaluations if isinstance(method, TargetBackend) else result.cost.training
    return {name: found[name] for name in kept} | {"gradients": spent}, run["settings"]


def runs(reference: Reference, name: str, budget: int, repeat: int) -> Iterator[dict[str, object]]:
    """A rival's self-tuned fit, and then its grid, all from one seed."""
    rival, seed = RIVALS[name], derive(1, reference.name, name, repeat)
    spending = {"spend_all": True} if isinstance(rival.method, TargetBackend) else {}
    method = in_shared_coordinates(replace(rival.method, budget=budget, **spending))
    row, chosen = measure(reference, method, seed)
    yield row | {"setting": TUNED}
    for grid in rival.grids if chosen else ():
        for label, options in grid(chosen).items():
            yield measure(reference, replace(method, **options), seed)[0] | {"setting": label}
    if name == "mclmc" and repeat == 0:
        yield measure(reference, rival.method, seed)[0] | {"setting": DEFAULT}


def summary(table: pd.DataFrame) -> pd.DataFrame:
    """Medians over the repeats, where a failed fit counts as infinitely biased."""
    rows = []
    for (reference, budget, rival), fits in table.groupby(KEY[:3], sort=False):
        medians = fits["squared_bias"].fillna(np.inf).groupby(fits["setting"]).median()
        grid, default = medians.drop([TUNED, DEFAULT], errors="ignore"), fits[fits["setting"] == DEFAULT]
        row = {"reference": reference, "budget": budget, "rival": rival, "self_tuned": medians[TUNED]}
        if len(grid):
            row |= {"best": grid.min(), "best_setting": grid.idxmin(), "ratio": medians[TUNED] / grid.min()}
        if len(default):
            row["default_sd_ratio"] = default["sd_ratio"].iloc[0]
        rows.append(row | {"reason": fits.loc[fits["setting"] == TUNED, "reason"].iloc[0]})
    return pd.DataFrame(rows)


def benchmark(
    references: list[Reference], names: list[str], budget: int, repeats: int, out: Path
) -> pd.DataFrame:
    """Add the fits that `out` lacks, and give the summary of all that it then holds."""
    rows = pd.read_csv(out).to_dict("records") if out.exists() else []
    done = {(row["reference"], row["budget"], row["rival"], row["repeat"]) for row in rows}
    for reference in references:
        for name in names:
            for repeat in range(repeats):
                if (reference.name, budget, name, repeat) in done:
                    continue
                key = dict(zip(KEY, (reference.name, budget, name, "", repeat), strict=True))
                empty = {"squared_bias": np.nan, "sd_ratio": np.nan, "reason": np.nan}
                rows += [key | empty | row for row in runs(reference, name, budget, repeat)]
                with atomic(out) as scratch:
                    pd.DataFrame(rows).to_csv(scratch, index=False, float_format="%.5g")
    return summary(pd.DataFrame(rows))


def main() -> None:
    """Write each fit to rivals-runs.csv, and the summary to rivals.csv."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--references", nargs="+", help="by default, those that need no file")
    parser.add_argument("--rivals", nargs="+", choices=list(RIVALS), default=list(RIVALS))
    parser.add_argument("--budget", type=float, default=1e4)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, default=RESULTS, help="the folder")
    args = parser.parse_args()
    references = [bz.references.get(name) for name in args.references or suites()["small"]]
    args.out.mkdir(parents=True, exist_ok=True)
    table = benchmark(references, args.rivals, int(args.budget), args.repeats, args.out / "rivals-runs.csv")
    table.to_csv(args.out / "rivals.csv", index=False, float_format="%.3g")
    print(table.drop(columns="reason").to_string(index=False, float_format="{:.3g}".format, na_rep=""))


if __name__ == "__main__":
    main()
