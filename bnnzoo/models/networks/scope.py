"""Using Keras without touching the process's precision or random state."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def keras_scope(seed: int = 0) -> Iterator[Any]:
    """Keras in 32 bits. New layers seed themselves from Python's `random`, so that is lent and given back."""
    import jax

    state = random.getstate()
    random.seed(seed)
    try:
        with jax.enable_x64(False):
            import keras  # in here, since Keras warns at import if PyTensor has turned 64 bits on

            yield keras
    finally:
        random.setstate(state)
