"""One log density and gradient, against the bare matrix products that it needs.

Both sides run inside compiled loops, at the same precision and with the same compiler options.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import bnnzoo as bz
from benchmarks import table
from benchmarks.last_layer import G0, size, thesis_model
from benchmarks.scale import table_of
from benchmarks.table import Figure, Figures, Options, timed
from bnnzoo.inference.core.density import Density
from bnnzoo.models.prepared import Prepared
from bnnzoo.runtime.compiled import Compiled


def _microseconds(function: Callable[[Any, Any], Any], start: Any, density: Density, count: int) -> float:
    """The best of five loops over `value_and_grad(function)`, for one pass."""

    def loop(start: Any, data: Any, count: Any, rate: Any) -> Any:
        # Each point depends on the last gradient, at a rate that the compiler cannot know is zero.
        def step(_: Any, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            point, total = carry
            value, gradient = jax.value_and_grad(function)(point, data)
            return jax.tree.map(lambda x, slope: x + rate * slope, point, gradient), total + value

        return jax.lax.fori_loop(0, count, step, (start, rate))

    compiled = Compiled(loop, x64=density.graph.x64)
    runs = [timed(lambda: jax.block_until_ready(compiled(start, density.data, count, 0.0))) for _ in range(6)]
    if not np.isfinite(float(runs[0][0][1])):
        raise FloatingPointError("The timed function is not finite.")
    return 1e6 * min(seconds for _, seconds in runs[1:]) / count


def _products(weights: list[Any], data: Any) -> Any:
    """With its gradient, this is the network's products forward and back, and one sum."""
    return jnp.sum(functools.reduce(jnp.matmul, weights, data["X"]) ** 2)


def _figure(measure: str, prepared: Prepared, hidden: tuple[int, ...], tiny: bool) -> Figure:
    density, rng, count = (
        Density(prepared.target().cheapest()),
        np.random.default_rng(1),
        10 if tiny else 1_000,
    )
    widths = (density.data["X"].shape[1], *hidden)
    weights = [rng.normal(0, 0.1, shape) for shape in [*itertools.pairwise(widths), widths[-1:]]]
    ours = _microseconds(density.graph.logp, density.starts[0], density, count)
    bare = _microseconds(_products, weights, density, count)
    note = f"{density.rows:,} rows, {density.size:,} parameters, {64 if density.graph.x64 else 32} bits"
    return Figure.ratio(measure, ours, bare, "µs", at_most=2, note=note)


def last_layer(options: Options) -> Figures:
    """A Bernoulli last layer on g0 at n = 15,000."""
    X, y = G0.sample(size(options.tiny), seed=1)
    prepared = thesis_model(options.tiny).prepare(X, y, seed=1, progress=False)
    yield _figure("last layer over its products", prepared, (), options.tiny)


def full_network(options: Options) -> Figures:
    """Gaussian ReLU networks on 1,000 rows of 8 inputs."""
    for width in (16,) if options.tiny else (16, 50):
        prepared = bz.FullNetwork(bz.MLP((width, width))).prepare(*table_of(1_000), seed=1)
        yield _figure(f"{width} x {width} over its products", prepared, (width, width), options.tiny)


if __name__ == "__main__":
    table.main("gradient", __doc__, [last_layer, full_network])
