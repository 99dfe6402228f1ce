"""Rows are paired by position. Two pandas indexes can show that this is a mistake."""

import pandas as pd

from bnnzoo.runtime.errors import DataWarning, InputError, warn


def check_pairing(X: object, y: object, name: str = "X", other: str = "y") -> None:
    """Refuse two pandas objects with the same index in different orders, and warn if it only overlaps.

    `name` and `other` are what a message calls `X` and `y`.
    """
    if not isinstance(X, pd.DataFrame | pd.Series) or not isinstance(y, pd.DataFrame | pd.Series):
        return
    if len(X) != len(y) or X.index.equals(y.index):
        return
    advice = (
        f"Pass {other}.loc[{name}.index] to pair them by label, "
        f"or {other}.to_numpy() to pair them by position."
    )
    shared = X.index.isin(y.index)
    if shared.all() and y.index.isin(X.index).all():
        raise InputError(
            f"{name} and {other} have the same index labels in a different order, so their rows may be "
            f"mismatched. {advice}"
        )
    default = pd.RangeIndex(len(X))  # as after reset_index, so it says nothing of where a row came from
    if shared.any() and not X.index.equals(default) and not y.index.equals(default):
        warn(
            f"{name} and {other} share only {shared.sum():,} of their {len(X):,} index labels, so their rows "
            f"may be mismatched. {advice}",
            DataWarning,
        )
