"""Keep the summaries of study folders in benchmarks/results/studies, where the manual's tables come from."""

import argparse
from pathlib import Path

import pandas as pd

import bnnzoo as bz
from benchmarks import RESULTS
from bnnzoo.runtime.files import atomic


def summary(folder: Path) -> pd.DataFrame:
    """A study's summary, with the coverage of the sup-norm band beside it, and no empty column."""
    results = bz.load_study(folder)
    table = results.summary()
    table["sup_coverage"] = results.summary(norm="sup")["coverage"]
    # These repeat the plain coverage unless a fit failed.
    repeats = [] if table["failed"].any() else [name for name in table if name.endswith("_all")]
    return table.drop(columns=repeats).dropna(axis=1, how="all")


def main() -> None:
    """Write one file for each folder, named after it."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.summaries", description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    (RESULTS / "studies").mkdir(exist_ok=True)
    for folder in parser.parse_args().folders:
        with atomic(RESULTS / "studies" / f"{folder.resolve().name}.csv") as scratch:
            summary(folder).to_csv(scratch, index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
