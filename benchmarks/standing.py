"""The standing comparison: every backend and baseline against shipped references, on equal terms.

The runs are kept in out/standing, so running this again resumes it, or adds more repeats or references.
It then writes the results that ship with the package, and the manual's figures. Its tables
come from `python -m benchmarks.manual`.
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

import bnnzoo as bz
from bnnzoo.cli.options import counts
from bnnzoo.studies.common.backends import backend_names
from bnnzoo.studies.compare import standing, store
from bnnzoo.studies.compare.result import Comparison
from bnnzoo.studies.references.shipped import expanded

ROOT = Path(__file__).parents[1]
REPEATS = {"gap": 2, "two-classes": 2, "sinusoid-32": 2, "tables": 1}
METHODS = [name for name in backend_names() if name != "multi-start"]  # which is multi-swag
METHODS += ["deep-ensemble", "bootstrap", "mc-dropout", "last-layer"]
# A step of full-rank ADVI takes time as the square of the weights. This much in all takes minutes.
DEAR, MOST_WORK = "advi-fullrank", 5e9


def run(args: argparse.Namespace) -> None:
    """Make the runs that the folder lacks."""
    methods = args.inference.split(",")
    for word in args.references or REPEATS:
        repeats = args.repeats or REPEATS.get(word, 1)
        design = {"repeats": repeats, "seed": 1, "out": args.out, "workers": args.workers}
        for reference in map(bz.references.get, expanded([word])):
            few = [budget for budget in args.budgets if budget * reference.vectors.shape[1] ** 2 <= MOST_WORK]
            if cheap := [method for method in methods if method != DEAR or few == args.budgets]:
                bz.compare(reference, inference=cheap, budgets=args.budgets, **design)
            if cheap != methods and few:
                bz.compare(reference, inference=[DEAR], budgets=few, **design)


def thesis_figure(result: Comparison) -> Figure:
    """The bands of NUTS and of mean-field ADVI, each over the reference's."""
    drawn = Figure(figsize=(9, 3.6), layout="constrained")
    titles = {"nuts": "NUTS", "advi": "Bayes-by-Backprop (mean-field ADVI)"}
    for ax, (backend, title) in zip(drawn.subplots(1, 2, sharey=True), titles.items(), strict=True):
        bz.plots.reference_band(result, backend, ax=ax)
        ax.set(xlabel=title)
        ax.label_outer()
    return drawn


def publish(folder: Path, docs: Path) -> None:
    """Ship the folder's results, and draw the manual's figures."""
    standing.save(store.read(folder))
    shipped, whole = Comparison(standing.load()), bz.load_comparison(folder)
    figures = {"standing.png": bz.plots.ranking(shipped)}
    if "sinusoid-32" in whole.references and {"nuts", "advi"} <= set(whole["sinusoid-32"].runs["backend"]):
        figures["bayes-by-backprop.png"] = thesis_figure(whole["sinusoid-32"])
    for file, drawn in figures.items():
        drawn.savefig(docs / "images" / file, dpi=110, metadata={"Software": None})
    print(shipped)


def main() -> None:
    """Run or resume the comparison, and publish it."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("references", nargs="*", help="names or suites, in place of the design's")
    add("--inference", default=",".join(METHODS), help="default: all of them")
    add("--budgets", type=counts, default=[1_000, 10_000, 100_000])
    add("--repeats", type=int, help="default: two, or one on a table")
    add("--workers", type=int, help="default: run in this process")
    add("--out", type=Path, default=ROOT / "out" / "standing", help="where the runs are kept")
    args = parser.parse_args()
    run(args)
    publish(args.out, ROOT / "docs")


if __name__ == "__main__":
    main()
