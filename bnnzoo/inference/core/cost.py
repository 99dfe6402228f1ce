"""What a fit took, in evaluations of the density."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Cost:
    """Evaluations over all chains, in passes over all rows, with tuning and mode-finding included.

    A minibatch counts as its share of the rows, and a Hessian as one gradient for each column. A gradient
    on sufficient statistics counts as one. What cannot be counted is NaN.

    Attributes
    ----------
    gradients
        Evaluations of the gradient, each of which gives the density too.
    densities
        Evaluations of the density alone.
    training
        Passes spent on training the features or the starts, which every backend on that model shares.
    """

    gradients: float = math.nan
    densities: float = math.nan
    training: float = math.nan

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.gradients + other.gradients, self.densities + other.densities, self.training + other.training
        )
