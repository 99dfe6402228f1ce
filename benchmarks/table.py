"""What the speed benchmarks share: their options, a clock, and the table of figures."""

import argparse
import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import pandas as pd

import bnnzoo as bz
from benchmarks import RESULTS
from bnnzoo.report.tables import text
from bnnzoo.runtime.files import atomic
from bnnzoo.runtime.threads import cores


@dataclass(frozen=True)
class Figure:
    """One line of the table.

    Attributes
    ----------
    value
        What the target is about: usually a ratio of `ours` and `baseline`, which are in `unit`.
    at_least, at_most
        The target, if there is one.
    compile_ours, compile_baseline
        Seconds of compiling, which are in no other column. Ours come from the disk cache if it is warm.
    sound
        False where a condition of the target failed, such as convergence. The target is then missed.
    """

    measure: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    ours: float = math.nan
    baseline: float = math.nan
    unit: str = ""
    compile_ours: float = math.nan
    compile_baseline: float = math.nan
    note: str = ""
    sound: bool = True

    @classmethod
    def ratio(
        cls, measure: str, ours: float, baseline: float, unit: str = "s", **rest: float | str | None
    ) -> Self:
        """Ours over the baseline."""
        return cls(measure, ours / baseline, ours=ours, baseline=baseline, unit=unit, **rest)

    @classmethod
    def speedup(cls, measure: str, ours: float, baseline: float, **rest: float | str | None) -> Self:
        """The baseline's seconds over ours."""
        return cls(
            f"{measure}, times faster", baseline / ours, ours=ours, baseline=baseline, unit="s", **rest
        )

    def row(self) -> dict[str, object]:
        """The figure with its target and verdict as text."""
        fields = asdict(self)
        low, high, sound = (fields.pop(name) for name in ("at_least", "at_most", "sound"))
        target = " and ".join(f"{sign} {x:.3g}" for sign, x in ((">=", low), ("<=", high)) if x is not None)
        met = sound and (low is None or self.value >= low) and (high is None or self.value <= high)
        verdict = "" if not target else "met" if met else "missed"
        return {"measure": self.measure, "value": self.value, "target": target, "verdict": verdict} | fields


type Options = argparse.Namespace
type Figures = Iterator[Figure]
type Section = Callable[[Options], Figures]


def timed[T](call: Callable[[], T]) -> tuple[T, float]:
    """The call's result and its wall-clock seconds."""
    began = time.perf_counter()
    return call(), time.perf_counter() - began


def resumed(
    cases: Iterable[dict[str, object]], score: Callable[..., dict[str, object]], path: Path | None
) -> pd.DataFrame:
    """A row for each case. Those that the CSV file lacks are scored, and added to it as they end."""
    rows = pd.read_csv(path).to_dict("records") if path and path.exists() else []
    for case in cases:
        if not any(case.items() <= row.items() for row in rows):
            rows.append(case | score(**case))
            if path:
                with atomic(path) as scratch:
                    pd.DataFrame(rows).to_csv(scratch, index=False, float_format="%.6g")
    return pd.DataFrame(rows)


def add_options(parser: argparse.ArgumentParser) -> None:
    """The options of every speed benchmark."""
    parser.add_argument("--data", type=Path, help="the folder that holds yacht.csv and concrete.csv")
    parser.add_argument("--old", type=Path, help="another checkout of bnnzoo, to measure beside this one")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--save", action="store_true", help="write the figures to benchmarks/results")
    mode("--tiny", action="store_true", help="only check that the script runs; the figures mean nothing")


def main(name: str, description: str | None, sections: Sequence[Section]) -> None:
    """Run the sections named on the command line, or all of them, and print each one's table."""
    known = {section.__name__.replace("_", "-"): section for section in sections}
    parser = argparse.ArgumentParser(
        prog=f"python -m benchmarks.{name}",
        description=description,
        epilog="sections:\n" + "\n".join(f"  {key:16}{section.__doc__}" for key, section in known.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="all of them by default")
    add_options(parser)
    options = parser.parse_args()
    for key in set(options.sections) - known.keys():
        parser.error(f"There is no section {key!r}. Choose from {', '.join(known)}.")
    warnings.simplefilter("ignore", bz.ConvergenceWarning)  # the tables give the diagnostics
    for key in options.sections or known:
        print(f"\n{name} {key}, on {cores()} core(s): {known[key].__doc__}", flush=True)
        table = pd.DataFrame([figure.row() for figure in known[key](options)]).replace("", math.nan)
        if table.empty:
            continue
        if options.tiny:
            table = table.drop(columns="verdict")
        print(text(table.dropna(axis=1, how="all")), flush=True)
        if options.save:
            _save(RESULTS / f"{name}.csv", table.assign(section=key, cores=cores()))


def _save(path: Path, table: pd.DataFrame) -> None:
    """Replace one section's rows in the file."""
    if path.exists():
        stored = pd.read_csv(path)
        table = pd.concat([stored[~stored["section"].isin(table["section"])], table])
    with atomic(path) as scratch:
        table.set_index("section").to_csv(scratch, float_format="%.4g")
