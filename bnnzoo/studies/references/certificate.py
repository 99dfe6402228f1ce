"""The checks of a reference, as a function of two arrays of draws."""

import numpy as np
import pandas as pd

_COLUMNS = ["check", "value", "limit", "passed"]


def uncertified() -> pd.DataFrame:
    """The certificate of a single fit, which nothing has confirmed."""
    return pd.DataFrame([("exact methods that agree", 1.0, 2.0, False)], columns=_COLUMNS)


def failures(certificate: pd.DataFrame) -> list[str]:
    """A sentence for each check that failed."""
    failed = certificate[~certificate["passed"]]
    return [
        f"Failed on {check}: {value:,.5g}, where the limit is {limit:,.5g}."
        for check, value, limit in zip(failed["check"], failed["value"], failed["limit"], strict=True)
    ]


def bulk_ess(draws: np.ndarray) -> np.ndarray:
    """ArviZ's bulk ESS of each quantity of (chain, draw, quantities), or NaN for too few draws."""
    from arviz_stats.base import array_stats

    if draws.shape[1] < 8:
        return np.full(draws.shape[-1], np.nan)
    return array_stats.ess(draws, chain_axis=0, draw_axis=1, method="bulk")
