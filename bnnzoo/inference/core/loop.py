"""Running a compiled step many times, in pieces short enough for Ctrl-C and a progress bar."""

import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from bnnzoo.inference.core.density import Density, to_numpy
from bnnzoo.inference.core.graph import Data, Graph
from bnnzoo.runtime.compiled import on_device, random_key
from bnnzoo.runtime.threads import checkpoint, parallel_map

type State = dict[str, Any]
type Step = Callable[..., State]

_PIECE = 100
_PIECE_SECONDS = 0.5


class Loop:
    """Repeats `step(graph, key, state, settings, data, **static) -> state` for several chains.

    A state is a dict of arrays, and the entries named in `record` are kept after every step. Keys derive
    from the chain and the step, so the result depends neither on the pieces nor on the threads.
    """

    def __init__(self, density: Density, step: Step, seed: int, bar: tqdm, **static: Hashable) -> None:
        self._density = density
        self._step = step
        self._static = tuple(static.items())
        self._seed = seed
        self._done = 0
        self._piece = 1
        self.bar = bar

    def run(
        self, states: Sequence[State], settings: Sequence[State], steps: int, record: tuple[str, ...]
    ) -> tuple[list[State], State]:
        """The final states, and the recorded entries with shape (chains, steps, ...)."""
        graph = self._density.graph
        kernel = graph.kernel(_advance, step=self._step, record=record, static=self._static)

        def chain(index: int) -> tuple[State, State]:
            state, fixed = states[index], on_device(settings[index], x64=graph.x64)
            key = random_key(self._seed, "chain", index)
            kept = {name: np.empty((steps, *np.shape(state[name]))) for name in record}
            done = 0
            while done < steps:
                checkpoint()
                count, began = min(self._piece, steps - done), time.perf_counter()
                state, values = kernel(state, fixed, key, self._done + done, count, self._density.data)
                for name in record:
                    kept[name][done : done + count] = np.asarray(values[name])[:count]
                affordable = _PIECE_SECONDS * count / max(time.perf_counter() - began, 1e-9)
                self._piece = int(np.clip(affordable, 1, _PIECE))
                done += count
                self.bar.update(count)
            return to_numpy(state), kept

        self._piece = min(self._piece, 10)  # the settings may have made a step dearer
        finals, records = zip(*parallel_map(chain, range(len(states))), strict=True)
        self._done += steps
        return list(finals), {name: np.stack([kept[name] for kept in records]) for name in record}


def _advance(
    graph: Graph,
    state: State,
    settings: State,
    key: jax.Array,
    first: jax.Array,
    count: jax.Array,
    data: Data,
    *,
    step: Step,
    record: tuple[str, ...],
    static: tuple[tuple[str, Hashable], ...],
) -> tuple[State, State]:
    root = jax.random.wrap_key_data(key, impl="threefry2x32")

    def body(i: jax.Array, carry: tuple[State, State]) -> tuple[State, State]:
        old, kept = carry
        new = old | step(graph, jax.random.fold_in(root, first + i), old, settings, data, **dict(static))
        new = jax.tree.map(lambda value, like: jnp.asarray(value, like.dtype), new, old)
        return new, {name: kept[name].at[i].set(new[name]) for name in record}

    kept = {name: jnp.zeros((_PIECE, *state[name].shape), state[name].dtype) for name in record}
    return jax.lax.fori_loop(jnp.zeros_like(count), count, body, (state, kept))
