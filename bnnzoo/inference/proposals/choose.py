"""Choosing a proposal from pilot runs, and sampling with it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import xarray as xr

from bnnzoo.inference.backend import MAX_DENSE, refuse_above
from bnnzoo.inference.core.density import Density
from bnnzoo.inference.core.geometry import survey
from bnnzoo.inference.core.result import Report, to_tree
from bnnzoo.inference.proposals.independence import Independence
from bnnzoo.inference.proposals.pilot import Proposal
from bnnzoo.inference.target import Target
from bnnzoo.runtime.clock import Stopwatch, compiling
from bnnzoo.runtime.limits import check_draws
from bnnzoo.runtime.progress import bar

if TYPE_CHECKING:
    from bnnzoo.inference.metropolis import Metropolis

MAX_NETWORK = 1_000


def sample(options: Metropolis, target: Target, seed: int, progress: bool) -> xr.DataTree:
    """Draws from the target, as `Metropolis` documents. Nothing is adapted once draws are being kept."""
    watch = Stopwatch()
    with bar(options.chains * options.draws, "Metropolis", progress, unit="draw") as shown:
        with watch.stage("tune"):
            density = Density(target)
            refuse_above(MAX_NETWORK if target.multimodal else MAX_DENSE, density.size, "Metropolis")
            check_draws(options.chains * options.draws, density.size)
            density = Density(target, options.chains)
            length = max((500 if options.tune is None else options.tune) // 5, 20)
            proposal = _choose(density, options.proposal, length, seed)
            proposal.thin = options.thin or proposal.thin
        with watch.stage("sample"):
            run = proposal.run(options.draws, shown)
            tree = to_tree(density, run.points, {"lp": run.lp, "acceptance_rate": run.accepted})
    thinned = f", thinned by {proposal.thin}" if proposal.thin > 1 else ""
    label = f"Metropolis ({proposal.label}{thinned})"
    return Report(label, "markov", seconds=watch.seconds, seed=seed).attach(tree)


def _choose(density: Density, wanted: str, length: int, seed: int) -> Proposal:
    geometry, mixture = survey(density, seed), density.target.mixture
    if wanted == "auto" and mixture is not None and geometry.curved and geometry.shared:
        with compiling():
            from bnnzoo.inference.proposals.flips import Flips

        flips = Flips(density, geometry, mixture, seed)
        flips.tune(length)
        return flips
    if wanted in ("auto", "independence") and geometry.curved and geometry.shared:
        independence = Independence(density, geometry.gaussians[0], geometry.positions, seed)
        if independence.tune(length):
            return independence

    with compiling():  # this imports BlackJAX, which easy targets never need
        from bnnzoo.inference.proposals.local import Local

    local = Local(density, geometry, seed, langevin=wanted != "random-walk")
    local.tune(length)
    if wanted != "independence":
        return local
    independence = Independence(density, local.geometry.gaussians[0], local.geometry.positions, seed + 1)
    independence.tune(length)
    return independence
