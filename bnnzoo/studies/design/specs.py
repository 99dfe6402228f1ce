"""Our own specifications as JSON, so that a study folder can rebuild its design without pickle."""

import re
from typing import Any

from bnnzoo.runtime import registry
from bnnzoo.runtime.errors import InputError
from bnnzoo.studies.design.fingerprint import changed_settings, is_ours

PACKAGES = {
    "model": "bnnzoo.models",
    "prior": "bnnzoo.models.priors",
    "likelihood": "bnnzoo.models.likelihoods",
    "inference": "bnnzoo.inference",
    "problem": "bnnzoo.studies.problems",
}


def encode(value: Any) -> Any:
    """Plain JSON values. Anything of the user's own leaves only its name."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if is_ours(value):
        settings = {name: encode(item) for name, item in changed_settings(value).items()}
        return {"class": type(value).__name__, "settings": settings}
    return {"own": getattr(value, "__name__", type(value).__name__)}


def decode(value: Any) -> Any:
    """The inverse of `encode`. It builds nothing but our own specifications."""
    if isinstance(value, list):
        return tuple(decode(item) for item in value)
    if not isinstance(value, dict):
        return value
    settings = {name: decode(item) for name, item in value.get("settings", {}).items()}
    if (cls := _find(value.get("class"))) is None:
        raise InputError(
            f"This needs your own {value.get('own') or value.get('class')!r}, and a study folder holds no "
            "code. Pass the design too: bz.load_study(folder, study)."
        )
    return cls(**settings)


def describe(value: Any) -> str:
    """One line for a reader: the settings that are not at their defaults."""
    if is_ours(value):
        settings = ", ".join(f"{name}={describe(item)}" for name, item in changed_settings(value).items())
        return f"{type(value).__name__}({settings})"
    return getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", repr(value))[:200]


def _find(name: str | None) -> type | None:
    if name is None:
        return None
    if name == "MLP":
        from bnnzoo.models.networks.mlp import MLP

        return MLP
    classes = (cls for package in PACKAGES.values() for cls in registry.discover(package).values())
    return next((cls for cls in classes if cls.__name__ == name), None)
