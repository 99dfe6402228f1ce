"""Checks of single options. Each returns the value in its plain Python type."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from bnnzoo.runtime.errors import InputError, unknown


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def count(name: str, value: Any, minimum: int = 1) -> int:
    """A whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def positive(name: str, value: Any) -> float:
    """A finite number above zero."""
    if not _is_number(value) or value <= 0:
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def probability(name: str, value: Any) -> float:
    """A number strictly between 0 and 1."""
    if not _is_number(value) or not 0 < value < 1:
        hint = f" Did you mean {value / 100:g}?" if _is_number(value) and 1 < value < 100 else ""
        raise InputError(f"{name} must lie strictly between 0 and 1, not {value!r}.{hint}")
    return float(value)


def choice[T](name: str, value: T, choices: Collection[object]) -> T:
    """One of a few named values."""
    if value not in list(choices):
        raise unknown(name, value, choices)
    return value
