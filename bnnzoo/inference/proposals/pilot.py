"""How a pilot run of a proposal is judged."""

import numpy as np

from bnnzoo.inference.chains.sampler import Run


def acceptance(pilot: Run) -> float:
    """The acceptance rate over all chains."""
    return float(pilot.stats["acceptance_rate"].mean())


def flows(pilot: Run) -> bool:
    """Whether a global proposal is good enough to keep: it accepts often, and no chain sticks."""
    moves = (np.flatnonzero(np.r_[True, chain > 0, True]) for chain in pilot.stats["acceptance_rate"])
    longest_rejection = max(int(np.diff(places).max()) - 1 for places in moves)
    return acceptance(pilot) >= 0.6 and longest_rejection <= 12


def global_thinning(pilot: Run) -> int:
    """Proposals for each draw that make a global proposal's draws nearly independent."""
    if acceptance(pilot) > 0.85:
        return 1
    return 2 if acceptance(pilot) > 0.75 else 4


def next_thinning(thin: int, pilot: Run, most: int) -> int:
    """The thinning that should bring the autocorrelation down to about 0.4, or `thin` if it is enough."""
    correlation = min(pilot.autocorrelation(), 0.99)
    if correlation < 0.55:
        return thin
    return min(most, int(np.ceil(thin * min(np.log(0.4) / np.log(correlation), 4.0))))
