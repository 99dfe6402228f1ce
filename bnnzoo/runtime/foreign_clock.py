"""Counting what other people's code spends compiling, from the clocks that JAX, PyTensor and Numba keep."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from bnnzoo.runtime import clock


@contextmanager
def foreign_compiling() -> Iterator[None]:
    """Count as compiling whatever the block spends in those three compilers."""
    import jax.monitoring
    from numba.core.event import install_timer
    from pytensor.compile.debug import profiling

    spans: list[tuple[float, float]] = []
    numba: list[float] = []

    def listen(event: str, start: float, end: float, **_: object) -> None:
        if event.startswith("/jax/core/compile/") and not clock.is_compiling():
            spans.append((start, end))

    def pytensor() -> float:
        return profiling.total_graph_rewrite_time + profiling.total_time_linker

    before, ours, began = pytensor(), clock.compiled_seconds(), time.perf_counter()
    jax.monitoring.register_event_time_span_listener(listen)
    try:
        with install_timer("numba:compiler_lock", numba.append):
            yield
    finally:
        jax.monitoring.unregister_event_time_span_listener(listen)
        uncounted = time.perf_counter() - began - (clock.compiled_seconds() - ours)
        clock.add_compiling(min(_covered(spans) + sum(numba) + pytensor() - before, uncounted))


def _covered(spans: list[tuple[float, float]]) -> float:
    """The length of the spans' union. They nest, since tracing one function traces those that it calls."""
    total = reached = 0.0
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0.0)
        reached = max(reached, end)
    return total
