"""Whether a fit's mean is right on average. A mixture can have a good density around a mean that is not."""

import numpy as np

from bnnzoo.models.posterior.draws import Draws

_MOST_ROWS, _MOST_DRAWS = 4_000, 40
_ERRORS = 2.5
_MATTERS = 0.1  # of the residuals' SD


def mean_doubts(draws: Draws) -> list[str]:
    """A sentence if the training rows' mean residual is beyond chance, and large enough to matter."""
    rows = draws.rows
    if rows.labels:
        return []
    used = slice(None, None, -(-len(rows.y) // _MOST_ROWS))
    y, terms = rows.y[used], rows.terms[used]
    residuals = (y - draws.fitted(used, _MOST_DRAWS))[terms.copies()]
    bias = residuals.mean()
    if abs(bias) <= residuals.std() * max(_MATTERS, _ERRORS / np.sqrt(len(y))):
        return []
    observed = y[terms.copies()].mean()
    return [
        f"Its predictions average {observed - bias:.4g} on the training rows, where y averages "
        f"{observed:.4g}. If you need the mean, name another likelihood, such as Gaussian()."
    ]
