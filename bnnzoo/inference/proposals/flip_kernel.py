"""One Metropolis iteration under a spike-and-slab prior.

The stand-in for the posterior is `s(w) = bᵀw − ½ wᵀHw + log prior(w)`. Given the indicators it is
Gaussian, so they can be flipped with the weights integrated out. Those moves are reversible for the
stand-in, and accepting on the change in `logp − s` makes them exact for the real density.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular

from bnnzoo.inference.chains import step_size
from bnnzoo.inference.chains.step_size import Controls
from bnnzoo.inference.core.cost import Tally
from bnnzoo.inference.core.graph import Data, Graph
from bnnzoo.inference.core.loop import Step
from bnnzoo.inference.proposals.local import BLOCK, block_of_steps

FLIPS_PER_WEIGHT = 5


class FlipState(NamedTuple):
    """One chain: its weights and log density, its last share of accepted jumps, and its step size."""

    w: Any
    lp: Any
    accepted: Any
    averaging: Any


class FlipSettings(NamedTuple):
    """The stand-in; which weights are `mixed`, and their positions; the prior's precisions and log odds."""

    H: Any
    b: Any
    mixed: Any
    candidates: Any
    slab: Any
    spike: Any
    log_odds: Any
    flips: Any
    persistence: Any
    controls: Controls


@dataclass(frozen=True)
class FlipStep(Step[FlipState, FlipSettings, FlipState]):
    """`thin` iterations. With `local`, each ends in Langevin steps with the indicators fixed."""

    local: bool

    def __call__(
        self, graph: Graph, key: jax.Array, state: FlipState, settings: FlipSettings, data: Data
    ) -> tuple[FlipState, Tally]:
        size, thin = step_size.current(state.averaging, settings.controls), settings.controls.thin

        def iterate(i: jax.Array, carry: tuple) -> tuple:
            w, lp, accepted, stepped = carry
            jump_key, walk_key = jax.random.split(jax.random.fold_in(key, i))
            w, lp, precisions, lower, accept = _jump(graph, jump_key, w, lp, settings, data)
            if self.local:
                w, lp, share = _walk(graph, walk_key, w, precisions, lower, size, settings, data)
                stepped += share
            return w, lp, accepted + accept, stepped

        zero, averaging = jnp.zeros_like(size), state.averaging
        w, lp, accepted, stepped = jax.lax.fori_loop(0, thin, iterate, (state.w, state.lp, zero, zero))
        if self.local:
            averaging = step_size.updated(averaging, settings.controls, stepped / thin)
        return FlipState(w, lp, accepted / thin, averaging), Tally(self.local * (BLOCK + 1) * thin, thin)

    def record(self, state: FlipState) -> FlipState:
        return state._replace(averaging=None)


def _components(w: jax.Array, settings: FlipSettings) -> tuple[jax.Array, jax.Array]:
    """The log prior of each weight in the slab and in the spike, up to one constant."""
    slab = settings.log_odds + 0.5 * (jnp.log(settings.slab) - settings.slab * w**2)
    return slab, 0.5 * (jnp.log(settings.spike) - settings.spike * w**2)


def _log_prior(w: jax.Array, settings: FlipSettings) -> jax.Array:
    return jnp.sum(jnp.where(settings.mixed, jnp.logaddexp(*_components(w, settings)), 0))


def _precisions(included: jax.Array, settings: FlipSettings) -> jax.Array:
    return jnp.where(included, settings.slab, settings.spike) * settings.mixed


def _jump(
    graph: Graph, key: jax.Array, w: jax.Array, lp: jax.Array, settings: FlipSettings, data: Data
) -> tuple:
    """Draw the indicators, flip some, propose weights to go with them, and accept or reject."""
    size, H, b = graph.size, settings.H, settings.b
    uniform_key, normal_key = jax.random.split(key)
    uniforms = jax.random.uniform(uniform_key, (size + 1 + 2 * FLIPS_PER_WEIGHT * size,), w.dtype)
    slab, spike = _components(w, settings)
    included = uniforms[:size] < jax.nn.sigmoid(slab - spike)
    precisions = _precisions(included, settings)
    lower = jnp.linalg.cholesky(H + jnp.diag(precisions))
    covariance = cho_solve((lower, True), jnp.eye(size))
    mean = cho_solve((lower, True), b)

    flipped = _flip(included, covariance, mean, uniforms[size + 1 :].reshape(2, -1), settings)
    new_precisions = _precisions(flipped, settings)
    new_lower = jnp.linalg.cholesky(H + jnp.diag(new_precisions))
    keep = settings.persistence  # how much of the standardised position is carried over
    u = keep * ((w - mean) @ lower) + jnp.sqrt(1 - keep**2) * jax.random.normal(normal_key, (size,), w.dtype)
    proposal = solve_triangular(
        new_lower, solve_triangular(new_lower, b, lower=True) + u, lower=True, trans=1
    )

    new_lp = graph.logp(proposal, data)
    stand_in = (proposal - w) @ (b - 0.5 * H @ (proposal + w))
    stand_in += _log_prior(proposal, settings) - _log_prior(w, settings)
    accept = jnp.log(uniforms[size]) < new_lp - lp - stand_in
    pairs = zip((proposal, new_lp, new_precisions, new_lower), (w, lp, precisions, lower), strict=True)
    return *(jnp.where(accept, new, old) for new, old in pairs), accept


def _flip(
    included: jax.Array, covariance: jax.Array, mean: jax.Array, uniforms: jax.Array, settings: FlipSettings
) -> jax.Array:
    """Metropolis flips of indicators chosen with replacement, since an ordered sweep is not reversible."""
    candidates, gap = settings.candidates, settings.spike - settings.slab
    picks = candidates[(uniforms[0] * len(candidates)).astype(int)]
    thresholds = jnp.log(uniforms[1])
    bonus = settings.log_odds + 0.5 * jnp.log(settings.slab / settings.spike)
    index = jnp.arange(len(mean))

    def attempt(i: jax.Array, carry: tuple) -> tuple:
        included, S, m = carry
        j = picks[i]
        sign = jnp.where(included[j], 1.0, -1.0)
        delta, v = sign * gap, S[j]
        k = 1 + delta * v[j]
        flip = (k > 0) & (thresholds[i] < -sign * bonus - 0.5 * jnp.log(k) - delta * m[j] ** 2 / (2 * k))
        k = jnp.where(flip, k, 1.0)
        gain, at = jnp.where(flip, delta, 0.0) / k, index == j
        # Row and column j are set directly: subtracting would lose them to rounding in a narrow spike.
        S = jnp.where(at[:, None], v / k, jnp.where(at, v[:, None] / k, S - gain * jnp.outer(v, v)))
        return included ^ (at & flip), S, jnp.where(at, m / k, m - gain * m[j] * v)

    return jax.lax.fori_loop(0, settings.flips, attempt, (included, covariance, mean))[0]


def _walk(
    graph: Graph,
    key: jax.Array,
    w: jax.Array,
    precisions: jax.Array,
    lower: jax.Array,
    size: jax.Array,
    settings: FlipSettings,
    data: Data,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Langevin steps on the weights given the indicators, whitened by the stand-in for those."""
    root = solve_triangular(lower, jnp.eye(len(w)), lower=True)

    def given_indicators(point: jax.Array) -> jax.Array:
        return -_log_prior(point, settings) - 0.5 * precisions @ point**2

    def logp(z: jax.Array) -> jax.Array:
        point = w + z @ root
        return graph.logp(point, data) + given_indicators(point)

    evaluate, origin = jax.value_and_grad(logp), jnp.zeros_like(w)
    (z, value, _), accepted = block_of_steps(key, evaluate, (origin, *evaluate(origin)), size)
    point = w + z @ root
    return point, value - given_indicators(point), accepted / BLOCK
