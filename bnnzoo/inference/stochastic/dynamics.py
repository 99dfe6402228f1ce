"""One draw of Langevin dynamics on minibatch gradients, by BlackJAX's SGHMC diffusion.

With step size ε and friction a, the momentum p and the whitened position z move as `z ← z + √ε p`, and then
`p ← (1 − a) p + √ε g(z) + N(0, 2aT)`. That is SGHMC, with a = 1 SGLD, and with T = 0 too plain SGD.

Along a direction with curvature λ and gradient noise of variance V, the variance of z is too large by
about `ε (λ / (4 − 2a) + V / 2a)`. The two halves of a minibatch give, at no further cost, a vector whose
second moment is that bracket: the probe.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from blackjax.sgmcmc import diffusions

from bnnzoo.inference.core.cost import Tally
from bnnzoo.inference.core.gaussian import pull_back, stretch
from bnnzoo.inference.core.graph import Data, Graph
from bnnzoo.inference.core.loop import Step

_LIGHT_FRICTION = 0.25  # below it, a curvature that varies also heats the chain, and so counts for more
_FASTEST_GROWTH = 1.2  # of the step size, in one step


class Particle(NamedTuple):
    """One chain. `power` is the probe's running mean square, and `clipped` a share of the last steps."""

    z: Any
    momentum: Any
    probe: Any
    power: Any
    step_size: Any
    clipped: Any


class Forces(NamedTuple):
    """What stays fixed while a chain runs. Its position is `centre + root z`.

    Attributes
    ----------
    anchor
        The gradient on all rows at z = 0, for the control variate.
    allowance
        If positive, the step size adapts, so that it is this over the probe's mean square.
    ceiling
        A gradient is shortened where the probe's square passes this (Brosse et al. 2019).
    cyclical
        1 if the step size falls along a cosine, from twice its value to zero, before each draw; else 0.
    """

    centre: Any
    root: Any
    anchor: Any
    friction: Any
    temperature: Any
    allowance: Any
    ceiling: Any
    cyclical: Any
    thin: Any


@dataclass(frozen=True)
class Dynamics(Step[Particle, Forces, Particle]):
    """`forces.thin` steps.

    Attributes
    ----------
    rows, total
        The data that have one entry for each row, and the number of rows.
    batch
        Rows in a minibatch, an even number, drawn with replacement; or 0 for all rows.
    anchored
        A minibatch's known error at z = 0 is taken off its gradient (Baker et al. 2019).
    """

    rows: tuple[str, ...]
    total: int
    batch: int
    anchored: bool

    @property
    def cost(self) -> float:
        """The gradients in one step."""
        return (1 + self.anchored) * self.batch / self.total if self.batch else 1.0

    def __call__(
        self, graph: Graph, key: jax.Array, state: Particle, settings: Forces, data: Data
    ) -> tuple[Particle, Tally]:
        def step(i: jax.Array, old: Particle) -> Particle:
            pace = 1 + settings.cyclical * jnp.cos(jnp.pi * (i + 0.5) / settings.thin)
            new = self._step(graph, jax.random.fold_in(key, i), old, pace, settings, data)
            return jax.tree.map(lambda value, like: jnp.asarray(value, like.dtype), new, old)

        start = state._replace(clipped=jnp.zeros_like(state.clipped))
        return jax.lax.fori_loop(0, settings.thin, step, start), Tally(self.cost * settings.thin)

    def record(self, state: Particle) -> Particle:
        return state._replace(momentum=None)

    def _step(
        self, graph: Graph, key: jax.Array, old: Particle, pace: jax.Array, forces: Forces, data: Data
    ) -> Particle:
        (choosing, kicking), friction = jax.random.split(key), forces.friction
        size = jnp.sqrt(pace * old.step_size)
        # BlackJAX moves the position first. Given the gradient there, its scheme is stable at low friction.
        gradient, noise = self._gradient(graph, choosing, old.z + size * old.momentum, forces, data)
        margin = jnp.maximum(jnp.sqrt(_LIGHT_FRICTION / friction), 1)
        of_curvature, of_noise = margin / (4 - 2 * friction), 1 / (2 * friction)
        probe = of_curvature**0.5 * gradient + jnp.maximum(of_noise - of_curvature, 0) ** 0.5 * noise
        square = probe @ probe
        shortened = gradient * jnp.sqrt(jnp.minimum(forces.ceiling / (square + 1e-30), 1))
        diffuse = diffusions.sghmc(friction / size)
        z, momentum = diffuse(kicking, old.z, old.momentum, shortened, size, forces.temperature)

        power = old.power + 0.05 * (square - old.power)
        suited = forces.allowance / (jnp.maximum(power, square / 4) + 1e-30)
        adapting, share = forces.allowance > 0, 1 / forces.thin
        step_size = jnp.where(adapting, jnp.minimum(suited, _FASTEST_GROWTH * old.step_size), old.step_size)
        moved = Particle(
            z, momentum, probe, power, step_size, old.clipped + share * (square > forces.ceiling)
        )
        shorter = jnp.where(adapting, old.step_size / 2, old.step_size)
        undone = old._replace(momentum=-old.momentum / 2, step_size=shorter, clipped=old.clipped + share)
        return jax.tree.map(lambda a, b: jnp.where(jnp.isfinite(square), a, b), moved, undone)

    def _gradient(
        self, graph: Graph, key: jax.Array, z: jax.Array, forces: Forces, data: Data
    ) -> tuple[jax.Array, jax.Array]:
        """The estimate of the whitened gradient, and a vector with the covariance of its error."""
        theta = forces.centre + stretch(forces.root, z)
        if not self.batch:
            lp, gradient = jax.value_and_grad(graph.logp)(theta, data)
            return jnp.where(jnp.isfinite(lp), pull_back(forces.root, gradient), jnp.nan), jnp.zeros_like(z)

        def on(chosen: jax.Array) -> jax.Array:
            rows = dict(data) | {name: data[name][chosen] for name in self.rows}

            def estimate(point: jax.Array) -> jax.Array:
                prior, likelihood = graph.terms(point, rows)
                return prior + likelihood * (self.total / len(chosen))

            lp, gradient = jax.value_and_grad(estimate)(theta)
            if self.anchored:
                gradient += forces.anchor - jax.grad(estimate)(forces.centre)
            return jnp.where(jnp.isfinite(lp), pull_back(forces.root, gradient), jnp.nan)

        first, second = map(on, jax.random.randint(key, (2, self.batch // 2), 0, self.total))
        return (first + second) / 2, (first - second) / 2
