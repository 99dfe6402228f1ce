"""`bnnzoo compare`: several backends on one model, side by side."""

import argparse
from typing import Any

from bnnzoo.cli import options
from bnnzoo.runtime import files
from bnnzoo.runtime.errors import FitError
from bnnzoo.runtime.progress import say

COMPARISON = files.FileKind("comparison table", rb"backend,([^\n]*,)?verdict,")
DESCRIPTION = """Hold out rows, train once, and run each backend on the same features. Prints each backend's
held-out scores, diagnostics and time, and where its function differs from that of NUTS.
Writes comparison.csv and report.html."""
EXAMPLES = """examples:
  bnnzoo compare data.csv --target price --out results
  bnnzoo compare data.csv --target price --out results --prior spike-and-slab --folds 5
  bnnzoo compare train.csv --target price --test test.csv --out results --inference nuts,laplace"""


def add_parser(subparsers: Any) -> None:
    """Add the command and its options."""
    parser = subparsers.add_parser(
        "compare", help="run several backends on one model", description=DESCRIPTION, epilog=EXAMPLES
    )
    parser.add_argument("--out", metavar="DIR", required=True, help="the folder for the table and the report")
    parser.add_argument(
        "--inference", metavar="A,B", action="append", help="the backends (default: metropolis,nuts,advi)"
    )
    parser.add_argument(
        "--prob", metavar="P", type=float, default=0.95, help="the intervals' level (default 0.95)"
    )
    held_out = parser.add_mutually_exclusive_group().add_argument
    held_out("--test", metavar="FILE", help="rows to score on (default: a fifth of DATA, held out)")
    held_out("--folds", metavar="K", type=int, help="cross-validate in K folds")
    add = parser.add_argument
    add("--workers", metavar="K", type=int, help="fit in K local processes (default: in this one)")
    add("--scheduler", metavar="ADDRESS", help="fit on the workers of this Dask scheduler")
    options.add_table_options(parser)
    options.add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    """Print the comparison, and write its table and report."""
    from bnnzoo.inference.running import check_size
    from bnnzoo.runtime.spreadsheet import write_csv
    from bnnzoo.studies.compare.comparison import DEFAULT_BACKENDS, compare

    out, inputs = files.check_folder(args.out), [args.data, args.test or args.data]
    table, report = out / "comparison.csv", out / "report.html"
    files.check_target(table, COMPARISON, inputs)
    files.check_target(report, files.REPORT, inputs)
    X, y = options.read_xy(args)
    test = None if args.test is None else options.read_xy(args, args.test)
    model = options.build_model(args, default="last-layer")
    backends = options.build_backends(",".join(args.inference or DEFAULT_BACKENDS).split(","), args)
    for backend in backends:  # Too large for any model is a slip. Too large for this one gets a row.
        check_size(backend, parameters=2)  # one weight and an intercept
    settings = options.given(args, ("folds", "prob", "missing", "workers", "scheduler"))
    result = compare(model, X, y, backends, test, args.seed, progress=not args.quiet, **settings)
    try:
        print(result, flush=True)
    finally:  # also if standard output has been closed
        write_csv(result.table.reset_index(), table)
        result.save_report(report)
    say(f"Wrote {table} and {report}", not args.quiet)
    if not result.posteriors:
        raise FitError("No backend gave a fit. The table has each one's reason.")
