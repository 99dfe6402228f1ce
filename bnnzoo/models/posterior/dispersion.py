"""Whether counts vary more than a Poisson fit allows."""

import numpy as np

from bnnzoo.models.likelihoods.poisson import Poisson
from bnnzoo.models.posterior.draws import Draws

OVERDISPERSED = "The counts are overdispersed"
_SCORE = 3.0  # standard errors
_RATIO = 1.1  # below which intervals are under 5% too short
_MOST_ROWS, _MOST_DRAWS = 10_000, 100


def overdispersion(draws: Draws) -> tuple[str, ...]:
    """A sentence if the score test of Dean and Lawless (1989) rejects, and the excess is enough to matter."""
    rows, used = draws.rows, draws.parts[0][0].used
    if type(rows.likelihood) is not Poisson:
        return ()
    used = used[:: -(-len(used) // _MOST_ROWS)]
    y, terms = rows.y[used], rows.terms[used]
    weights = np.ones(len(y)) if terms.weights is None else terms.weights
    mean = draws.fitted(used, _MOST_DRAWS)
    with np.errstate(all="ignore"):
        squares = (y - mean) ** 2
        score = weights @ (squares - y) / np.sqrt(2 * weights**2 @ mean**2)
        ratio = weights @ squares / (weights @ mean)
    if not (score > _SCORE and ratio > _RATIO):
        return ()
    return (
        f"{OVERDISPERSED}: they vary {ratio:.1f} times as much as a Poisson's, so every interval is too "
        "short. Use NegativeBinomial() (--likelihood negative-binomial).",
    )
