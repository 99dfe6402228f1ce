"""The sizes that backends refuse."""

from bnnzoo.runtime.errors import InputError

MAX_DENSE = 2_500
"""The most parameters for which a backend works with a full covariance matrix."""


def refuse_above(limit: int, size: int, what: str) -> None:
    """Refuse a model with more parameters than a method can cope with."""
    if size > limit:
        raise InputError(
            f"{what} takes at most {limit:,} parameters, and this model has {size:,}. "
            "Use a smaller network, or NUTS(), MCLMC() or mean-field ADVI()."
        )
