"""Backends as `compare`, `sbc` and `tune` take them: as objects, or by name."""

from typing import Any

from bnnzoo.runtime import checks, registry
from bnnzoo.runtime.errors import InputError


def as_backend(given: Any) -> Any:
    """A backend, from itself or from its command-line name."""
    if isinstance(given, str):
        known = registry.known("inference")
        return known[checks.choice("inference backend", given.strip().lower(), known)]()
    if isinstance(given, type) or not callable(getattr(given, "run", None)):
        raise InputError(f"{given!r} is not a backend. Pass an object with a run method, such as NUTS().")
    return given
