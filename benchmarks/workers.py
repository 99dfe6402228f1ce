"""What a second worker gains outside studies."""

import os
from functools import partial

import bnnzoo as bz
from benchmarks import table
from benchmarks.table import Figure, Figures, Options, timed


def sbc(options: Options) -> Figures:
    """500 simulations of NUTS on two workers, against one that is held to one core (Linux)."""
    rows = bz.problems.get("g0").sample(200, seed=0)
    prepared = bz.LastLayer(bz.MLP((8, 8)), prior=bz.priors.Normal(1.0)).prepare(
        *rows, seed=0, progress=False
    )
    backend = bz.Laplace(draws=100) if options.tiny else bz.NUTS()
    check = partial(bz.sbc, prepared, inference=backend, seed=0, progress=False)
    check(simulations=10, workers=1)  # fills the disk cache, so that neither side compiles from nothing
    simulations, allowed = 10 if options.tiny else 500, os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(allowed)])
    try:
        alone, one = timed(partial(check, simulations=simulations, workers=1))
    finally:
        os.sched_setaffinity(0, allowed)
    shared, two = timed(partial(check, simulations=simulations, workers=2))
    sound = shared.pit.equals(alone.pit) and not shared.failures
    note = "with the workers' start"
    yield Figure.speedup("two workers against one", two, one, at_least=1.6, sound=sound, note=note)


if __name__ == "__main__":
    table.main("workers", __doc__, [sbc])
