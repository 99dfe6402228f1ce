"""What a new process waits for, against importing the libraries alone."""

import os
import subprocess
import sys
from functools import partial

from benchmarks import ROOT, table
from benchmarks.table import Figure, Figures, Options, timed

FIT = """
import bnnzoo as bz
X, y = bz.problems.get("g0").sample({n}, seed=1)
model = bz.LastLayer(bz.MLP.from_theory({n}), prior=bz.priors.Normal(1.0))
model.fit(X, y, inference=bz.Metropolis(draws=250), seed=1, progress=False)
"""


def _seconds(repeats: int, *arguments: str) -> float:
    """The best time of a Python process, after one run that fills the caches."""
    environment = {"KERAS_BACKEND": "jax", **os.environ}
    options = {"check": True, "stdout": subprocess.DEVNULL, "cwd": ROOT, "env": environment}
    run = partial(subprocess.run, [sys.executable, *arguments], **options)
    run()
    return min(timed(run)[1] for _ in range(repeats))


def help_text(options: Options) -> Figures:
    """`bnnzoo --help` against `import pymc`."""
    ours = _seconds(5, "-m", "bnnzoo", "--help")
    theirs = _seconds(1 if options.tiny else 2, "-c", "import pymc")
    yield Figure.ratio("--help over import pymc", ours, theirs, at_most=0.1)


def new_process(options: Options) -> Figures:
    """A last layer on g0 at n = 15,000 with a warm disk cache, against `import pymc, keras`."""
    repeats = 1 if options.tiny else 2
    ours = _seconds(repeats, "-c", FIT.format(n=300 if options.tiny else 15_000))
    yield Figure.ratio("fit over the imports", ours, _seconds(repeats, "-c", "import pymc, keras"), at_most=3)


if __name__ == "__main__":
    table.main("startup", __doc__, [help_text, new_process])
