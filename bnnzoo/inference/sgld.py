"""Stochastic gradient Langevin dynamics."""

from dataclasses import dataclass
from typing import ClassVar

from bnnzoo.inference.stochastic.backend import StochasticBackend


@dataclass(frozen=True, kw_only=True, repr=False)
class SGLD(StochasticBackend):
    """Langevin steps `z ← z + ε g + N(0, 2ε)` on minibatch gradients g (Welling and Teh 2011).

    With no accept step, it is approximate. z is the preconditioned position. Near a single mode the
    minibatches are corrected by their known error there (Baker et al. 2019).

    Parameters
    ----------
    draws
        Draws kept from each chain: 1,000 by default, or 250 for a full network.
    tune
        Steps for each chain before the first draw, by default a third as many as follow.
    chains
        The number of chains. In a full network each starts from its own trained weights.
    thin
        Steps between two draws: 20 by default, 50 with no smooth mode, and 200 for a full network.
    step_size
        ε. By default it is tuned, from the chain's own gradients, to balance bias against Monte Carlo error.
    batch_size
        Rows in a minibatch, rounded up to an even number. The default is a tenth of the rows, from 32 to 256.
        It takes all rows if there are at most 64, and on a plain PyMC model.
    cyclical
        Before each draw the step size falls along a cosine from 2ε to zero (Zhang et al. 2020, with one
        draw a cycle as in Wenzel et al. 2020). By default there are then a fifth as many draws.
    budget, spend_all
        The most gradients to spend over all chains, and whether to go on until they are spent.
    """

    name: ClassVar[str] = "sgld"
    title: ClassVar[str] = "SGLD"

    def _friction(self) -> float:
        return 1.0
