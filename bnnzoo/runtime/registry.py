"""Finding the built-in models, priors, likelihoods, backends and problems by their command-line names."""

import importlib
import pkgutil
from functools import cache

from bnnzoo.runtime.errors import unknown

PACKAGES = {
    "model": "bnnzoo.models",
    "network": "bnnzoo.models.networks",
    "prior": "bnnzoo.models.priors",
    "likelihood": "bnnzoo.models.likelihoods",
    "inference": "bnnzoo.inference",
    "problem": "bnnzoo.studies.problems",
}
"""Where the classes of each kind are. A setting that takes one has the kind as its name."""


@cache
def discover(package: str) -> dict[str, type]:
    """Each public class with a `name` of its own in the modules directly under `package`.

    A new file in the package is therefore all that a new name needs.
    """
    found: dict[str, type] = {}
    for entry in pkgutil.iter_modules(importlib.import_module(package).__path__):
        if entry.ispkg:
            continue
        module = importlib.import_module(f"{package}.{entry.name}")
        for label, value in vars(module).items():
            own = isinstance(value, type) and value.__module__ == module.__name__
            if own and not label.startswith("_") and isinstance(vars(value).get("name"), str):
                found[vars(value)["name"]] = value
    return dict(sorted(found.items()))


def known(kind: str) -> dict[str, type]:
    """The built-in classes of one kind, by name."""
    if kind == "network":  # scanning that package would import Keras
        return {"mlp": pkgutil.resolve_name(f"{PACKAGES[kind]}.mlp:MLP")}
    return discover(PACKAGES[kind])


def named(kind: str, name: object) -> type:
    """The built-in class of one kind with this name."""
    if not isinstance(name, str) or name not in known(kind):
        raise unknown(kind, name, known(kind))
    return known(kind)[name]


def identify(cls: type) -> tuple[str, str] | None:
    """The kind and the name of a built-in class, or None for any other."""
    kinds = [kind for kind, package in PACKAGES.items() if cls.__module__.rpartition(".")[0] == package]
    return next(((kind, name) for kind in kinds for name, found in known(kind).items() if found is cls), None)
