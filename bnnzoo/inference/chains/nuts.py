"""Tuning and running BlackJAX's NUTS kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from blackjax.mcmc import hmc, nuts

from bnnzoo.inference.chains import whitening
from bnnzoo.inference.core.density import Density
from bnnzoo.inference.core.geometry import survey
from bnnzoo.inference.core.graph import Data, Graph
from bnnzoo.inference.core.loop import Loop, State
from bnnzoo.inference.core.result import Report, to_tree
from bnnzoo.inference.target import Target
from bnnzoo.runtime.clock import Stopwatch
from bnnzoo.runtime.limits import check_draws
from bnnzoo.runtime.progress import bar

if TYPE_CHECKING:
    from bnnzoo.inference.nuts import NUTS

_STATS = ("acceptance_rate", "diverging", "energy", "n_steps", "step_size", "tree_depth")
_RECORD = ("z", "gradient", "lp", *_STATS)


def sample(options: NUTS, target: Target, seed: int, progress: bool) -> xr.DataTree:
    """Draws from the target, as `NUTS` documents."""
    watch, chains, network = Stopwatch(), options.chains, target.multimodal
    with watch.stage("tune"):
        density = Density(target, chains)
        draws = options.draws or (250 if network else 1_000)
        check_draws(chains * draws, density.size)
        geometry = survey(density, seed)
    rough = target.rough is not None and not network
    tune = options.tune
    if tune is None:
        tune = 400 if network else 500 if rough else 200 if geometry.curved else 1_000
    depth = options.max_depth or (7 if network else 10)
    fixed = {"target_accept": options.target_accept or (0.9 if rough else 0.8)}
    sizes = [density.size**-0.25 * (1.0 if geometry.curved else 0.1)] * chains

    with bar(chains * (tune + draws), "NUTS", progress, unit="draw") as shown:
        loop = Loop(density, _step, seed, shown, depth=depth)
        with watch.stage("tune"):
            lengths = whitening.windows(tune)
            for window, length in enumerate(lengths, start=1):
                states, frames = whitening.whitened_states(density, geometry)
                for state, size in zip(states, sizes, strict=True):
                    state.update(dict.fromkeys(_STATS, 0.0), averaging=whitening.averaging(size))
                settings = [frame | fixed | {"tuning": True} for frame in frames]
                states, records = loop.run(states, settings, length, _RECORD)
                sizes = [whitening.tuned_step(state) for state in states]
                if window < len(lengths):
                    geometry = whitening.retuned(geometry, records)
        with watch.stage("sample"):
            _, records = loop.run(states, [s | {"tuning": False} for s in settings], draws, _RECORD)
            stats = {name: records[name] for name in ("lp", *_STATS)}
            stats["diverging"] = stats["diverging"].astype(bool)
            stats.update({name: stats[name].astype(int) for name in ("n_steps", "tree_depth")})
            tree = to_tree(density, whitening.positions(geometry, records["z"]), stats)

    cut = np.mean(stats["n_steps"] >= 2**depth - 1)
    notes = [f"{cut:.0%} of trajectories were cut short at max_depth={depth}."] if cut > 0.2 else []
    metric = "dense" if geometry.gaussians[0].root.ndim == 2 else "diagonal"
    return Report(f"NUTS ({metric} metric)", "markov", (), notes, watch.seconds, seed).attach(tree)


def _step(graph: Graph, key: jax.Array, state: State, settings: State, data: Data, *, depth: int) -> State:
    size = whitening.step_size(state, settings)
    new, info = nuts.build_kernel()(
        key,
        hmc.HMCState(state["z"], state["lp"], state["gradient"]),
        whitening.whitened_logp(graph, settings, data),
        size,
        jnp.ones_like(state["z"]),
        depth,
    )
    return {
        "z": new.position,
        "lp": new.logdensity,
        "gradient": new.logdensity_grad,
        "averaging": whitening.averaged(state, settings, info.acceptance_rate),
        "acceptance_rate": info.acceptance_rate,
        "diverging": info.is_divergent,
        "energy": info.energy,
        "n_steps": info.num_integration_steps,
        "step_size": size,
        "tree_depth": info.num_trajectory_expansions,
    }
