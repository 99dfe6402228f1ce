"""JAX functions that compile once per shape, at a fixed precision, on any thread."""

import hashlib
import os
import pickle
import platform
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable

from bnnzoo.runtime import cache as disk
from bnnzoo.runtime.clock import compiling
from bnnzoo.runtime.seeds import derive

_MAX_PROGRAM_CHARACTERS = 4_000_000  # a longer program holds someone's data as constants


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
        dtype = {"f": np.float64 if self._x64 else np.float32, "i": np.int32}
        for i, leaf in enumerate(leaves):
            if not isinstance(leaf, jax.Array):
                array = np.asarray(leaf)
                leaves[i] = array.astype(dtype.get(array.dtype.kind, array.dtype), copy=False)
        signature = (tree, *((leaf.shape, leaf.dtype) for leaf in leaves))
        arguments = jax.tree.unflatten(tree, leaves)
        with jax.enable_x64(self._x64):
            if signature not in self._programs:
                with compiling():
                    if signature not in self._programs:
                        self._programs[signature] = self._compile(arguments)
            return self._programs[signature](*arguments)

    def _compile(self, arguments: tuple[Any, ...]) -> Any:
        Compiled.count += 1
        with warnings.catch_warnings(), jax.default_matmul_precision("highest"):
            # PyTensor graphs ask for 64 bits by name, also where 32 were chosen on purpose.
            warnings.filterwarnings("ignore", "Explicitly requested dtype")
            lowered = jax.jit(self._function).lower(*arguments)
        text = lowered.as_text()
        if len(text) > _MAX_PROGRAM_CHARACTERS:
            return lowered.compile(_options())
        # The text leaves out arguments that go unused, but a program still checks their shapes.
        shapes = [(leaf.shape, leaf.dtype.name) for leaf in jax.tree.leaves(arguments)]
        key = hashlib.sha256(f"{_machine()}{shapes}{lowered.in_tree}{text}".encode()).hexdigest()
        if (stored := disk.read(key)) is not None:
            with suppress(Exception):  # whatever is wrong with an entry, compiling mends it
                return serialize_executable.deserialize_and_load(
                    pickle.loads(stored), lowered.in_tree, lowered.out_tree, None, jax.devices()[:1]
                )
        program = lowered.compile(_options())
        with suppress(Exception):  # not every program can be serialised, one with callbacks for instance
            disk.write(key, pickle.dumps(serialize_executable.serialize(program)[0]))
        return program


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


@cache
def _machine() -> str:
    """All that a compiled program depends on besides its text."""
    features = platform.processor()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        features = next(line for line in lines if line.startswith(("flags", "Features")))
    device = jax.devices()[0]
    software = (jax.__version__, jax.lib.__version__, os.environ.get("XLA_FLAGS"), _options())
    return repr((software, device.client.platform_version, device.device_kind, platform.machine(), features))
