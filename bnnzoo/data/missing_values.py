"""Finding missing and infinite values, and saying where they are."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bnnzoo.data.frames import counted, listed, row_name
from bnnzoo.runtime.errors import InputError

POLICIES = ("refuse", "drop", "impute")
IN_TRAINING = (
    'Use missing="drop" (--missing drop) to leave such rows out, or missing="impute" (--missing impute) '
    "to fill in each column's median or commonest level."
)


def describe(mask: np.ndarray, index: pd.Index, names: Sequence[str], noun: str) -> str:
    """How many cells of the (rows, columns) `mask` are set, and where the first one is."""
    row, column = divmod(int(mask.argmax()), mask.shape[1])
    total = int(np.count_nonzero(mask))
    text = f"{counted(total, noun)}{', the first' if total > 1 else ''} in {row_name(index, row)}"
    if not names:
        return text
    others = [names[j] for j in np.flatnonzero(mask.any(axis=0)).tolist() if j != column]
    return f"{text}, column {names[column]!r}" + (f" (also in {listed(others)})" if others else "")


def refuse_missing(mask: np.ndarray, index: pd.Index, names: Sequence[str], advice: str) -> None:
    """Refuse inputs if any cell of `mask` is set."""
    if mask.any():
        raise InputError(f"The inputs have {describe(mask, index, names, 'missing (NaN) value')}. {advice}")


def refuse_infinite(mask: np.ndarray, index: pd.Index, names: Sequence[str]) -> None:
    """Refuse inputs if any cell of `mask` is set."""
    if mask.any():
        raise InputError(
            f"The inputs have {describe(mask, index, names, 'infinite value')}. "
            "Replace inf by a number, or by a missing value."
        )


def tensor_gaps(array: np.ndarray) -> np.ndarray:
    """Where an N-d array is NaN, with shape (rows, cells in a row). Infinity is refused."""
    flat = array.reshape(len(array), -1)
    if array.dtype.kind != "f":
        return np.zeros((len(array), 1), dtype=bool)
    refuse_infinite(np.isinf(flat), pd.RangeIndex(len(flat)), ())
    return np.isnan(flat)
