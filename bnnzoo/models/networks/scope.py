"""Using Keras without touching the process's precision or random state."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def keras_scope(seed: int = 0) -> Iterator[Any]:
    """Keras in 32 bits. New layers seed themselves from Python's `random`, so that is lent and given back."""
    import jax
    import keras

    state = random.getstate()
    random.seed(seed)
    try:
        with jax.enable_x64(False):
            yield keras
    finally:
        random.setstate(state)
