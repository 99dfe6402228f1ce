"""`bnnzoo summary`: a saved model's effects, coefficients, inclusion probabilities and verdict."""

import argparse

from bnnzoo.runtime import files
from bnnzoo.runtime.checks import probability

EXAMPLES = """examples:
  bnnzoo summary model.bnn
  bnnzoo summary model.bnn --inputs dose,arm --prob 0.9 --out summary.html"""


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    """Add the command."""
    summary = "print a saved model's effects, coefficients, inclusion probabilities and verdict"
    parser = subparsers.add_parser(
        "summary", help=summary, description=f"{summary.capitalize()}.", epilog=EXAMPLES
    )
    add = parser.add_argument
    add("model", metavar="MODEL.bnn", help="a model saved by `bnnzoo fit` or by Posterior.save")
    add("--out", metavar="FILE.html", help="also write a page with a plot of each effect, or LaTeX to a .tex")
    add("--prob", metavar="P", type=float, default=0.95, help="the intervals' level (default 0.95)")
    add("--inputs", metavar="A,B", action="append", help="those whose effects are shown (default: up to 12)")
    add("--horizon", metavar="T", type=float, help="for times, where the restricted mean of each effect ends")


def run(args: argparse.Namespace) -> None:
    """Print the summary, and write any page."""
    from bnnzoo.data.frames import pick_columns
    from bnnzoo.models.loading import load
    from bnnzoo.report.page import kind_of
    from bnnzoo.report.summary import summary

    prob = probability("--prob", args.prob)
    if args.out is not None:
        files.check_target(args.out, kind_of(args.out), [args.model])
    posterior = load(args.model)
    inputs = args.inputs and pick_columns(args.inputs, posterior.design.rows.encoder.inputs)
    found = summary(posterior, prob, inputs=inputs, horizon=args.horizon)
    try:
        print(found, flush=True)
    finally:  # also if standard output has been closed
        if args.out is not None:
            found.save(args.out)
    if args.out is not None:
        print(f"Wrote {args.out}")
