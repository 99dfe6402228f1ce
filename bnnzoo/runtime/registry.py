"""Finding the built-in priors, likelihoods, backends and models by their command-line names."""

import importlib
import pkgutil
from functools import cache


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
