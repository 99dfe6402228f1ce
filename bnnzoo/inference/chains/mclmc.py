"""Tuning and running BlackJAX's MCLMC kernel.

BlackJAX's own tuner is one long compiled loop that takes the density as a constant. This one runs in
pieces, with the data as arguments, and steers by the same measure: the energy error for each parameter.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from blackjax.mcmc import mclmc
from blackjax.mcmc.integrators import IntegratorState

from bnnzoo.inference.chains import whitening
from bnnzoo.inference.core.density import Density
from bnnzoo.inference.core.geometry import survey
from bnnzoo.inference.core.graph import Data, Graph
from bnnzoo.inference.core.loop import Loop, State
from bnnzoo.inference.core.result import Kind, Report, to_tree
from bnnzoo.inference.target import Target
from bnnzoo.runtime.clock import Stopwatch
from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.limits import check_draws
from bnnzoo.runtime.progress import bar
from bnnzoo.runtime.seeds import derive

if TYPE_CHECKING:
    from bnnzoo.inference.mclmc import MCLMC

_RECORD = ("z", "gradient", "lp", "step_size", "energy_variance", "failures")
_TUNING_THIN = 10
_NETWORK_MEMORY = 500.0  # steps over which a network's momentum is forgotten


def sample(options: MCLMC, target: Target, seed: int, progress: bool) -> xr.DataTree:
    """Draws from the target, as `MCLMC` documents."""
    watch, chains, network = Stopwatch(), options.chains, target.multimodal
    draws = options.draws or (250 if network else 1_000)
    blocks = -(-(options.tune or (4_000 if network else 2_000)) // _TUNING_THIN)
    with watch.stage("tune"):
        density = Density(target, chains)
        if density.size < 2:
            raise InputError("MCLMC needs at least two parameters, and this model has one. Use NUTS().")
        check_draws(chains * draws, density.size)
        geometry = survey(density, seed)
    wanted = options.energy_variance or (0.1 if network else 1e-4)
    # Whitened, the typical set has radius √size. A network's is unknown, so count steps there instead.
    fixed = {
        "wanted": wanted,
        "length": 0.0 if network else np.sqrt(density.size),
        "steps": _NETWORK_MEMORY * network,
    }
    rng = np.random.default_rng(derive(seed, "momentum"))
    sizes = [0.25 * np.sqrt(density.size) if geometry.curved else 0.01] * chains

    with bar(chains * (blocks + draws), "MCLMC", progress, unit="draw") as shown:
        loop = Loop(density, _step, seed, shown)
        with watch.stage("tune"):
            # Scales fitted to a network go stale as its units switch, and then steps turn unstable.
            lengths = [blocks] if network else whitening.windows(blocks)
            for window, length in enumerate(lengths, start=1):
                states, frames = whitening.whitened_states(density, geometry)
                for state, size in zip(states, sizes, strict=True):
                    direction = rng.standard_normal(density.size)
                    state.update(momentum=direction / np.linalg.norm(direction), step_size=size)
                    state.update(energy_variance=0.0, failures=0.0)
                settings = [frame | fixed | {"gain": 1.0, "thin": _TUNING_THIN} for frame in frames]
                states, records = loop.run(states, settings, length, _RECORD)
                sizes = np.exp(np.log(records["step_size"][:, length // 2 :]).mean(1)).tolist()
                if window < len(lengths):
                    geometry = whitening.retuned(geometry, records)
        with watch.stage("sample"):
            states = [state | {"step_size": size} for state, size in zip(states, sizes, strict=True)]
            # An ensemble claims no exactness, so its steps may go on shrinking where a chain stiffens.
            sampling = {"gain": 0.3 * options.ensemble, "thin": options.thin or (20 if network else 10)}
            _, records = loop.run(states, [s | sampling for s in settings], draws, _RECORD)
            stats = {name: records[name] for name in ("lp", "step_size", "energy_variance")}
            tree = to_tree(density, whitening.positions(geometry, records["z"]), stats)

    problems, undone = judge_undone(records["failures"].mean(), options.ensemble)
    bias = "MCLMC has no accept step, so its draws carry a bias that grows with energy_variance."
    notes = [bias, *undone]
    kind: Kind = "ensemble" if options.ensemble else "markov"
    return Report(
        "MCLMC (unadjusted, approximate)", kind, problems, notes, watch.seconds, seed, False
    ).attach(tree)


def judge_undone(share: float, ensemble: bool) -> tuple[list[str], list[str]]:
    """The problems and the notes of a run in which this share of the steps was undone."""
    if share <= 0.05:
        return [], []
    undone = f"{share:.0%} of MCLMC's steps were unstable and had to be undone."
    # An ensemble's steps keep growing until some fail, so near a cliff it settles at about 6%.
    if ensemble and share <= 0.2:
        return [], [undone]
    return [f"{undone} Lower energy_variance, raise tune, or use NUTS()."], []


def _step(graph: Graph, key: jax.Array, state: State, settings: State, data: Data) -> State:
    """`thin` steps of the kernel, and then a nudge of the step size."""
    logp = whitening.whitened_logp(graph, settings, data)
    size, wanted = state["step_size"], settings["wanted"]
    length = settings["length"] + settings["steps"] * size
    kernel = mclmc.build_kernel(desired_energy_var_max_ratio=1e3, desired_energy_var=wanted)

    def move(i: jax.Array, carry: tuple[IntegratorState, jax.Array, jax.Array]) -> tuple:
        old, squares, failures = carry
        new, info = kernel(jax.random.fold_in(key, i), old, logp, jnp.ones_like(old.position), length, size)
        undone = new.logdensity == old.logdensity
        return new, squares + jnp.where(undone, 0, info.energy_change**2), failures + undone

    zero = jnp.zeros_like(size)
    start = IntegratorState(state["z"], state["momentum"], state["lp"], state["gradient"])
    new, squares, failures = jax.lax.fori_loop(0, settings["thin"], move, (start, zero, zero))
    variance = squares / settings["thin"] / graph.size
    # The energy variance grows as the sixth power of the step; go a part of the way, within bounds.
    excess = jnp.log(variance / wanted + 1e-6) / 6
    change = jnp.clip(-0.3 * excess, -0.2, 0.2) - 0.5 * failures / settings["thin"]
    change = jnp.where(failures > 0, jnp.minimum(change, -0.05), change)
    return {
        "z": new.position,
        "momentum": new.momentum,
        "lp": new.logdensity,
        "gradient": new.logdensity_grad,
        "step_size": jnp.minimum(size * jnp.exp(settings["gain"] * change), 0.5 * graph.size**0.5),
        "energy_variance": variance,
        "failures": failures / settings["thin"],
    }
