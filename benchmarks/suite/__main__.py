"""Score the default model on generated problems. Each fit is stored as it ends, so running again resumes.

Stored fits are never redone: use a new file after changing the model.
"""

import argparse
from functools import partial
from pathlib import Path

import pandas as pd

import bnnzoo as bz
from benchmarks.suite.problems import DEVELOPMENT, FROZEN, PROBLEMS
from benchmarks.suite.scoring import score, targets
from benchmarks.table import resumed
from bnnzoo.report.tables import text

GROUPS = {"development": DEVELOPMENT, "frozen": FROZEN}
SHOWN = ["problem", "error_ours", "error_true", "over_baseline", "coverage", "over_true_width"]
SHOWN += ["function_coverage", "cpu_seconds"]


def main() -> None:
    """Fit the problems that the file lacks, and print its scores and the targets."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suite", description=__doc__)
    add = parser.add_argument
    add("problems", nargs="+", choices=[*GROUPS, *PROBLEMS], metavar="PROBLEM", help="or development, frozen")
    add("--out", type=Path, required=True, help="a CSV file")
    add("--seed", type=int, default=1)
    add("--effort", type=float, default=1.0)
    args = parser.parse_args()
    names = [name for word in args.problems for name in GROUPS.get(word, [word])]
    cases = [{"problem": name, "seed": args.seed} for name in names]
    resumed(cases, partial(score, model=bz.Recommended(effort=args.effort)), args.out)
    fits = pd.read_csv(args.out)
    print(text(fits.filter(SHOWN).assign(warned=fits["warning"].notna())), text(targets(fits)), sep="\n\n")
    print(f"\nThe function's intervals hold the truth at {fits['function_coverage'].mean():.1%} of rows.")


if __name__ == "__main__":
    main()
