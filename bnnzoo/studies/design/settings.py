"""Changing any part of a specification by name, and grids of such changes. Every typo is refused."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from bnnzoo.runtime import registry
from bnnzoo.runtime.errors import InputError, unknown
from bnnzoo.studies.design.specs import PACKAGES, describe

type Settings = Mapping[str, Any]


@contextmanager
def within(place: str) -> Iterator[None]:
    """Say where in a design a refusal arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def check_keys(what: str, settings: Collection[str], known: Collection[str]) -> None:
    """Refuse the first key that is not known, with a suggestion."""
    for key in settings:
        if not known:
            raise InputError(f"Unknown {what} {key!r}. There are none to choose from.")
        if key not in known:
            raise unknown(what, key, known)


def listed(value: Any) -> list[Any]:
    """One value or several, as a list."""
    return list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]


def table(what: str, value: Any) -> dict[str, Any]:
    """A mapping in which each dotted key, such as "prior.scale", has become a nested one."""
    if not isinstance(value, Mapping):
        raise InputError(f"{what} must be a table of settings, not {value!r}.")
    nested: dict[str, Any] = {}
    for key, item in value.items():
        head, dot, rest = str(key).partition(".")
        if dot:
            before = nested.get(head, {})
            item = {**(before if isinstance(before, Mapping) else {"name": before}), rest: item}
        nested[head] = item
    return nested


def field_names(spec: Any) -> list[str]:
    """What can be set on a dataclass or its instance. For a `CrossFit`, on its last layer too."""
    if not dataclasses.is_dataclass(spec):
        return []
    names = [field.name for field in dataclasses.fields(spec) if field.init]
    return [*names, *field_names(getattr(spec, "last_layer", None))]


def named(kind: str, name: Any) -> type:
    """The built-in class of one kind with this name."""
    known = registry.discover(PACKAGES[kind])
    if not isinstance(name, str) or name not in known:
        raise unknown(kind, name, known)
    return known[name]


def change(spec: Any, settings: Settings) -> Any:
    """A copy of the dataclass `spec` with other settings, or, given a class, a new instance."""
    label = spec.__name__ if isinstance(spec, type) else type(spec).__name__
    check_keys(f"setting of {label}", settings, field_names(spec))
    if not settings and not isinstance(spec, type):
        return spec
    own = {field.name for field in dataclasses.fields(spec)}
    values = {
        key: part(key, getattr(spec, key, None), value) for key, value in settings.items() if key in own
    }
    if inner := {key: value for key, value in settings.items() if key not in own}:
        values["last_layer"] = change(values.get("last_layer", spec.last_layer), inner)
    try:
        return spec(**values) if isinstance(spec, type) else dataclasses.replace(spec, **values)
    except TypeError as error:
        raise InputError(f"{label} cannot take {dict(settings)}: {error}.") from error


def part(key: str, current: Any, value: Any) -> Any:
    """The new value of one field. A name or a table describes a specification; anything else is literal."""
    if key == "network" and isinstance(value, str):
        if value != "none":
            raise InputError(f'network must be a table of settings, or "none", not {value!r}.')
        return None
    if key == "network" and current is None and isinstance(value, Mapping):
        from bnnzoo.models.networks.mlp import MLP

        current = MLP
    if key in PACKAGES and isinstance(value, str):
        value = {"name": value}
    if not isinstance(value, Mapping):
        return tuple(value) if isinstance(value, list) else value
    settings = table(key, value)
    if key in PACKAGES and "name" in settings:
        name = settings.pop("name")
        if not isinstance(name, str):
            current = name
        elif getattr(current, "name", None) != name:
            current = named(key, name)
    if current is None:
        raise InputError(f"Say which {key} the settings {settings} are for, by giving its name.")
    return change(current, settings)


def grid_points(grid: Settings) -> list[dict[str, Any]]:
    """Every combination of the listed values, each by its dotted key. An empty grid has one point."""
    axes = dict(_axes(grid, "grid"))
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _axes(grid: Any, key: str) -> Iterator[tuple[str, list[Any]]]:
    if isinstance(grid, Mapping):
        for name, values in grid.items():
            yield from _axes(values, f"{key}.{name}")
    elif key == "grid":
        raise InputError(f"grid must map each setting to a list of values, not {grid!r}.")
    elif not isinstance(grid, list | tuple | range | np.ndarray) or not len(grid):
        raise InputError(f"{key} must be a list of at least one value, not {grid!r}.")
    else:
        yield key.removeprefix("grid."), list(grid)


def shown(value: Any) -> str:
    """A setting as it appears in a name: short, and with no comma, which separates names in a command."""
    if isinstance(value, Mapping):
        return "(" + " ".join(f"{key}={shown(item)}" for key, item in value.items()) + ")"
    if isinstance(value, list | tuple):
        return "-".join(map(shown, value)) or "none"
    if isinstance(value, float):
        return f"{value:.12g}"
    return (str(value) if isinstance(value, str | int | np.generic) else describe(value)).replace(",", "")


def variant(name: str, point: Settings) -> str:
    """The name of one point of a grid, such as ``bbb[prior.slab=0.5]``."""
    return f"{name}[{shown(point)[1:-1]}]" if point else name


def matches(name: str, wanted: Collection[str]) -> bool:
    """Whether a name is wanted, by itself or as one of a grid's variants."""
    return any(name == other or name.startswith(other + "[") for other in wanted)
