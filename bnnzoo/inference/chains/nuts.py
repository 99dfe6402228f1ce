"""BlackJAX's No-U-Turn transition (Hoffman and Gelman 2014), with multinomial sampling (Betancourt 2017)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc import hmc, nuts

from bnnzoo.inference.chains import step_size
from bnnzoo.inference.chains.engine import ChainState, Engine, LogDensityFunction
from bnnzoo.inference.chains.sampler import Remarks, Stats
from bnnzoo.inference.chains.step_size import Controls
from bnnzoo.inference.core.cost import Tally


@dataclass(frozen=True)
class NUTSEngine(Engine):
    """Trajectories of at most `2 ** depth` steps. `long` says that most are expected to reach that."""

    depth: int
    long: bool

    stats = ("acceptance_rate", "diverging", "energy", "n_steps", "step_size", "tree_depth")
    thins = False
    steady = False

    def move(
        self, key: jax.Array, state: ChainState, logp: LogDensityFunction, controls: Controls
    ) -> tuple[ChainState, Tally]:
        size, start = step_size.current(state.own, controls), hmc.HMCState(state.z, state.lp, state.gradient)
        new, info = nuts.build_kernel()(key, start, logp, size, jnp.ones_like(state.z), self.depth)
        stats = {
            "acceptance_rate": info.acceptance_rate,
            "diverging": info.is_divergent,
            "energy": info.energy,
            "n_steps": info.num_integration_steps,
            "step_size": size,
            "tree_depth": info.num_trajectory_expansions,
        }
        own = step_size.updated(state.own, controls, info.acceptance_rate)
        return ChainState(new.position, new.logdensity, new.logdensity_grad, own, stats), Tally(
            info.num_integration_steps
        )

    def first_step(self, size: int, curved: bool) -> float:
        return size**-0.25 * (1.0 if curved else 0.1)

    def step_cost(self) -> float:
        return 2**self.depth if self.long else min(2**self.depth, 8)

    def reported(self, stats: Stats) -> dict[str, np.ndarray]:
        whole = {name: stats[name].astype(int) for name in ("n_steps", "tree_depth")}
        flags = {
            "diverging": stats["diverging"] > 0,
            "reached_max_treedepth": stats["n_steps"] >= 2**self.depth - 1,
        }
        return dict(stats) | whole | flags

    def remarks(self, stats: Stats) -> Remarks:
        cut = np.mean(stats["reached_max_treedepth"])
        note = f"{cut:.0%} of trajectories were cut short at max_depth={self.depth}."
        return Remarks(notes=(note,) if cut > 0.2 else ())
