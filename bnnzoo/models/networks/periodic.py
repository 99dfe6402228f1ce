"""Sines and cosines of each input, with which a small network can follow a rough function."""

from collections.abc import Sequence

import numpy as np

_WAVES = {"sin": np.sin, "cos": np.cos}


def expand(inputs: np.ndarray, frequencies: Sequence[float]) -> np.ndarray:
    """The inputs, and then for each frequency all their sines and all their cosines."""
    if not frequencies:
        return inputs
    return np.hstack([inputs, *(wave(each * inputs) for each in frequencies for wave in _WAVES.values())])


def names(inputs: Sequence[str], frequencies: Sequence[float]) -> list[str]:
    """A name for each column of `expand`."""
    return [*inputs, *(f"{wave}({each:g} {x})" for each in frequencies for wave in _WAVES for x in inputs)]


def column_frequencies(columns: int, frequencies: Sequence[float]) -> np.ndarray:
    """The frequency of each of `expand`'s columns, which is 0 for an input itself."""
    each = np.repeat([0.0, *frequencies], [1, *[len(_WAVES)] * len(frequencies)])
    return np.repeat(each, columns // len(each))
