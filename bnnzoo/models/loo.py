"""Comparing fits by leave-one-out cross-validation."""

from collections.abc import Mapping

import pandas as pd

from bnnzoo.models.posterior.groups import rows_fingerprint
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.runtime.errors import InputError


def compare_loo(posteriors: Mapping[str, Posterior]) -> pd.DataFrame:
    """`az.compare` of named fits, once it is checked that they can be compared.

    ArviZ checks only that the numbers of rows agree. Two last layers with different seeds pass that check
    and yet saw different halves of the data, so their scores differ for a reason that is not the model.
    """
    import arviz as az

    if not isinstance(posteriors, Mapping) or len(posteriors) < 2:
        raise InputError("compare_loo takes a dict of at least two fits, by name.")
    (first, reference), *others = posteriors.items()
    for name, posterior in others:
        if rows_fingerprint(posterior.design) != rows_fingerprint(reference.design):
            raise InputError(
                f"{first!r} and {name!r} saw different rows ({len(reference.design.used):,} and "
                f"{len(posterior.design.used):,} of them), so their LOO scores cannot be compared. Fit both "
                "from one prepare(), or score both on the same held-out rows with bz.scores.evaluate."
            )
        if (posterior.design.rows.task == "real") != (reference.design.rows.task == "real"):
            raise InputError(f"One of {first!r} and {name!r} gives densities and the other probabilities.")
    return az.compare(
        {name: posterior.with_groups("log_likelihood") for name, posterior in posteriors.items()}
    )
