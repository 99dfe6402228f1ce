"""Measure balls, contrasts and the selection of inputs on known truths. Running it again resumes."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import RESULTS
from benchmarks.answers import balls, contrasts, default_ball, selection, times
from benchmarks.table import resumed
from bnnzoo.report.tables import text

STUDIES = {"balls": balls.ours, "peers": balls.others, "large": balls.large}
FITS = {"contrasts": contrasts, "default-ball": default_ball, "selection": selection, "times": times}


def tables(out: Path) -> dict[str, pd.DataFrame]:
    """A summary of each part that the folder has."""
    found = {name: balls.coverage(out / name) for name in ("balls", "large") if (out / name).exists()}
    if "balls" in found:
        found["peers"] = balls.beside_peers(out / "balls", out / "peers")
    paths = {name: out / f"{name}.csv" for name in FITS}
    return found | {
        name: FITS[name].table(pd.read_csv(path)) for name, path in paths.items() if path.exists()
    }


def main() -> None:
    """Run the parts that are named, and print the tables of all that are stored."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.answers", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", choices=[*STUDIES, *FITS], metavar="PART", help=", ".join([*STUDIES, *FITS]))
    add("--out", type=Path, required=True, help="the folder for the fits")
    add("--workers", type=int, help="processes for balls, peers and large (default: one for each core)")
    add("--save", action="store_true", help="also write the tables to benchmarks/results")
    args = parser.parse_args()
    for name in args.parts:
        if name in STUDIES:
            STUDIES[name]().run(args.out / name, args.workers, report=False)
        else:
            resumed(FITS[name].cases(), FITS[name].score, args.out / f"{name}.csv")
    for name, table in tables(args.out).items():
        print(f"\n{name.capitalize()}\n{text(table)}")
        if name == "peers":
            covered = table.query("problem != 'undetectable'")  # a ball that misses is not sharp
            error, radius = np.exp(np.log(covered[["error_ratio", "radius_ratio"]]).mean())
            print(f"As geometric means over the best peer's error: error {error:.2f}, radius {radius:.2f}")
        if args.save:
            table.to_csv(RESULTS / f"answers-{name}.csv", float_format="%.4g")


if __name__ == "__main__":
    main()
