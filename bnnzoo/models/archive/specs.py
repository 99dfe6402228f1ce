"""Specifications as JSON. Only our own classes are ever made from a file; a user's are passed in."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bnnzoo.models.networks.mlp import MLP
from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.registry import discover
from bnnzoo.runtime.spec import Spec, shareable

FORMAT = "bnnzoo-model"
VERSION = 1

_PACKAGES = ("bnnzoo.models", "bnnzoo.models.priors", "bnnzoo.models.likelihoods")


def to_json(value: Any, role: str = "model") -> Any:
    """A specification with every option written out, so that a later default cannot change its meaning."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, tuple):
        return [to_json(item, role) for item in value]
    if isinstance(value, Spec) and shareable(value):
        fields = dataclasses.fields(value)  # type: ignore[arg-type]
        options = {field.name: to_json(getattr(value, field.name), field.name) for field in fields}
        return {"type": getattr(value, "name", "mlp"), "options": options}
    return {"own": role, "class": getattr(value, "__name__", type(value).__name__)}


def from_json(stored: Any, own: Mapping[str, Any]) -> Any:
    """The inverse of `to_json`. `own` holds the user's objects, by their role."""
    if isinstance(stored, list):
        return tuple(from_json(item, own) for item in stored)
    if not isinstance(stored, dict):
        return stored
    if "own" in stored:
        role, name = stored["own"], stored["class"]
        given = own.get(role)
        if given is None or (role != "network" and type(given).__name__ != name):
            raise InputError(
                f"This model was fitted with your own {role}, of the class {name}, and code is never loaded "
                f"from a file. Pass it in, as in load(path, {role}={name}(...))."
            )
        return given
    known = {"mlp": MLP} | {name: kind for package in _PACKAGES for name, kind in discover(package).items()}
    return known[stored["type"]](**{name: from_json(value, own) for name, value in stored["options"].items()})


def roles(stored: Any) -> set[str]:
    """The roles in which a stored specification has one of the user's objects."""
    if not isinstance(stored, dict):
        return set()
    return {stored["own"]} if "own" in stored else set().union(*map(roles, stored["options"].values()))
