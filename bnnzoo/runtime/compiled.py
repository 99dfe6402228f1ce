"""JAX functions that compile once per shape, at a fixed precision, on any thread."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bnnzoo.runtime.cache import disk_cache
from bnnzoo.runtime.clock import compiling
from bnnzoo.runtime.seeds import derive


class Compiled:
    """`jax.jit(function)` at 64 or 32 bits, whatever the process's own setting is.

    Attributes
    ----------
    count
        How many programs this process has compiled, or loaded from disk.
    """

    count = 0

    def __init__(self, function: Callable[..., Any], *, x64: bool) -> None:
        self._function = function
        self._x64 = x64
        self._programs: dict[Any, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        leaves, tree = jax.tree.flatten(arguments)
        leaves = [leaf if isinstance(leaf, jax.Array) else self._cast(np.asarray(leaf)) for leaf in leaves]
        signature = (tree, *((leaf.shape, leaf.dtype) for leaf in leaves))
        arguments = jax.tree.unflatten(tree, leaves)
        with jax.enable_x64(self._x64):
            if signature not in self._programs:
                with compiling():
                    if signature not in self._programs:
                        self._programs[signature] = self._compile(arguments)
            return self._programs[signature](*arguments)

    def _cast(self, array: np.ndarray) -> np.ndarray:
        """Floats at the chosen precision, and integers in 32 bits wherever they fit."""
        if array.dtype.kind == "f":
            return array.astype(np.float64 if self._x64 else np.float32, copy=False)
        if array.dtype.kind != "i":
            return array
        narrow = array.astype(np.int32, copy=False)
        if np.array_equal(narrow, array):
            return narrow
        if not self._x64:
            raise OverflowError("A program in 32 bits was given an integer that needs more.")
        return array

    def _compile(self, arguments: tuple[Any, ...]) -> Any:
        Compiled.count += 1
        with warnings.catch_warnings(), jax.default_matmul_precision("highest"):
            # PyTensor graphs ask for 64 bits by name, also where 32 were chosen on purpose.
            warnings.filterwarnings("ignore", "Explicitly requested dtype")
            lowered = jax.jit(self._function).lower(*arguments)
        with disk_cache():
            return lowered.compile(_options())


def random_key(seed: int, *labels: str | int) -> np.ndarray:
    """A raw JAX key, made without running JAX."""
    return np.array(divmod(derive(seed, *labels), 1 << 32), dtype=np.uint32)


def on_device[T](arrays: T, *, x64: bool) -> T:
    """Copy arrays to the device once, for use in many calls."""
    with jax.enable_x64(x64):
        return jax.device_put(arrays)


def _options() -> dict[str, Any]:
    # Chains already fill the cores, and a sum split over threads would depend on their number.
    return {"xla_cpu_multi_thread_eigen": False} if jax.default_backend() == "cpu" else {}
