"""A second exact sampler that is about as fast as NUTS, and shares none of its trajectories' logic."""

from collections.abc import Callable
from functools import partial
from typing import Any

from bnnzoo.inference.kernel import Kernel


def jittered_hmc(steps: int, target_accept: float, tune: int | None) -> Kernel:
    """Hamiltonian Monte Carlo (Neal 2011) with a random number of steps, whose mean is about `steps`."""
    build = partial(_build, steps=steps)
    return Kernel(build, target_accept=target_accept, tune=tune, draws=500, thin=1, name="Jittered HMC")


def _build(logdensity: Callable[..., Any], step_size: Any, *, steps: int) -> tuple[Callable, Callable]:
    import blackjax
    import jax

    kernel = blackjax.hmc.build_kernel()

    def init(position: Any) -> Any:
        return blackjax.hmc.init(position, logdensity)

    def step(key: Any, state: Any) -> Any:
        length_key, step_key = jax.random.split(key)
        length = jax.random.randint(length_key, (), 1, 2 * steps)
        return kernel(step_key, state, logdensity, step_size, jax.numpy.ones_like(state.position), length)

    return init, step
