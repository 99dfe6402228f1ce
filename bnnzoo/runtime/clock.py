"""Seconds by stage, with compiling counted apart wherever it happens."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

STAGES = ("train", "compile", "tune", "sample")

_lock = threading.RLock()
_depth = 0
_compiled = 0.0


@contextmanager
def compiling() -> Iterator[None]:
    """Build graphs and compile, one thread at a time: PyTensor and Keras are not thread-safe."""
    global _depth, _compiled
    with _lock:
        _depth += 1
        began = time.perf_counter()
        try:
            yield
        finally:
            _depth -= 1
            if not _depth:
                _compiled += time.perf_counter() - began


def is_compiling() -> bool:
    """Whether some thread is inside `compiling`."""
    return _depth > 0


def compiled_seconds() -> float:
    """The seconds that this process has spent compiling."""
    return _compiled


def add_compiling(seconds: float) -> None:
    """Count seconds that were spent compiling outside `compiling`."""
    global _compiled
    with _lock:
        _compiled += seconds


class Stopwatch:
    """Adds up wall-clock seconds for each of `STAGES`."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(STAGES, 0.0)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Charge the block to `name`, less any time that it spends compiling."""
        began, before = time.perf_counter(), _compiled
        try:
            yield
        finally:
            elapsed = time.perf_counter() - began
            spent = min(_compiled - before, elapsed)
            self.seconds["compile"] += spent
            self.seconds[name] += elapsed - spent

    def add(self, seconds: Mapping[str, float]) -> None:
        """Count the stages of another part of the same fit."""
        for name, value in seconds.items():
            self.seconds[name] += value


@contextmanager
def exclusive() -> Iterator[None]:
    """Keep other threads out of Keras and PyTensor, for work that is not compiling."""
    with _lock:
        yield
