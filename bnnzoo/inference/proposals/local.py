"""Preconditioned local proposals: Langevin steps and the random walk."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from bnnzoo.inference.chains import whitening
from bnnzoo.inference.core.density import Density
from bnnzoo.inference.core.geometry import Geometry
from bnnzoo.inference.core.graph import Data, Graph
from bnnzoo.inference.core.loop import Loop, State
from bnnzoo.inference.proposals.pilot import Run, next_thinning
from bnnzoo.runtime.progress import bar as progress_bar
from bnnzoo.runtime.seeds import derive

BLOCK = 8
"""Local proposals come in blocks whose random numbers are drawn together, which is much faster."""

_RECORD = ("z", "gradient", "lp", "accepted")
_ROUNDS = 8


class Local:
    """Small steps in whitened coordinates, along the gradient if `langevin`.

    Attributes
    ----------
    geometry
        The preconditioner, and where the chains are.
    """

    def __init__(self, density: Density, geometry: Geometry, seed: int, *, langevin: bool) -> None:
        self._density = density
        self._loop = Loop(
            density, _step, derive(seed, "local"), progress_bar(0, "", False), langevin=langevin
        )
        self._target_accept = 0.5 if langevin else 0.234
        first = density.size ** (-1 / 6 if langevin else -1 / 2) * (1.0 if geometry.curved else 0.1)
        self._sizes = [first] * len(geometry.positions)
        self.geometry = geometry
        self.label = "Langevin proposal" if langevin else "random-walk proposal"
        self.thin = BLOCK

    def tune(self, length: int) -> None:
        """Fit the preconditioner and the step size, and raise `thin` until a pilot run mixes."""
        most = 32 if self._density.target.multimodal else 512
        for done in range(1, _ROUNDS + 1):
            records, run = self._advance(length, tuning=True)
            self.geometry = whitening.retuned(self.geometry, records)
            previous, self.thin = self.thin, next_thinning(self.thin, run, most)
            if self.thin == previous and done >= (2 if self.geometry.curved else 5):
                break
        self._advance(length, tuning=True)

    def run(self, draws: int, bar: tqdm) -> Run:
        """Continue every chain for this many kept draws."""
        self._loop.bar = bar
        return self._advance(draws, tuning=False)[1]

    def _advance(self, draws: int, *, tuning: bool) -> tuple[State, Run]:
        old = self.geometry
        states, frames = whitening.whitened_states(self._density, old)
        for state, size in zip(states, self._sizes, strict=True):
            state.update(averaging=whitening.averaging(size), accepted=0.0)
        fixed = {"tuning": tuning, "target_accept": self._target_accept, "thin": self.thin}
        states, records = self._loop.run(states, [frame | fixed for frame in frames], draws, _RECORD)
        self._sizes = [whitening.tuned_step(state) for state in states]
        if old.shared:
            self._sizes = [float(np.median(self._sizes))] * len(states)
        points = whitening.positions(old, records["z"])
        self.geometry = Geometry(old.gaussians, points[:, -1], old.shared, old.curved)
        return records, Run(points, records["lp"], records["accepted"])


def block_of_steps(
    key: jax.Array,
    evaluate: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    start: tuple[jax.Array, jax.Array, jax.Array],
    size: jax.Array,
    count: jax.Array | int = BLOCK,
) -> tuple[tuple[jax.Array, jax.Array, jax.Array], jax.Array]:
    """Up to `BLOCK` Metropolis-adjusted Langevin steps from (point, log density, gradient).

    With a gradient of zero these are random-walk steps. Also returns how many were accepted.
    """
    dtype = start[0].dtype
    normals = jax.random.normal(key, (BLOCK, len(start[0]) + 1), dtype)
    thresholds = jnp.log(jax.scipy.special.ndtr(normals[:, 0]))

    def move(i: jax.Array, carry: tuple) -> tuple:
        (z, lp, gradient), accepted = carry
        noise = normals[i, 1:]
        proposal = z + size * (noise + 0.5 * size * gradient)
        new_lp, new_gradient = evaluate(proposal)
        back = noise + 0.5 * size * (gradient + new_gradient)
        accept = thresholds[i] < new_lp - lp + 0.5 * jnp.sum(noise**2 - back**2)
        pairs = zip((proposal, new_lp, new_gradient), (z, lp, gradient), strict=True)
        return tuple(jnp.where(accept, new, old) for new, old in pairs), accepted + accept

    return jax.lax.fori_loop(0, count, move, (start, jnp.zeros((), dtype)))


def _step(
    graph: Graph, key: jax.Array, state: State, settings: State, data: Data, *, langevin: bool
) -> State:
    logp, thin = whitening.whitened_logp(graph, settings, data), settings["thin"]
    evaluate = jax.value_and_grad(logp) if langevin else lambda z: (logp(z), jnp.zeros_like(z))
    size = whitening.step_size(state, settings)

    def block(i: jax.Array, carry: tuple) -> tuple:
        count = jnp.minimum(BLOCK, thin - i * BLOCK)
        point, accepted = block_of_steps(jax.random.fold_in(key, i), evaluate, carry[0], size, count)
        return point, carry[1] + accepted

    start = (state["z"], state["lp"], state["gradient"] * langevin)
    (z, lp, gradient), accepted = jax.lax.fori_loop(
        0, -(-thin // BLOCK), block, (start, jnp.zeros_like(size))
    )
    if not langevin:  # the walk itself uses no gradient, but fitting its preconditioner does
        gradient = jax.lax.cond(settings["tuning"], jax.grad(logp), jnp.zeros_like, z)
    averaging = whitening.averaged(state, settings, accepted / thin)
    return {"z": z, "lp": lp, "gradient": gradient, "accepted": accepted / thin, "averaging": averaging}
