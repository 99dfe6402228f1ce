"""A digest of what an object computes: equal in every process, and different after an edit.

Our own specifications count by their settings, and installed libraries by name. A user's code counts by its
bytecode and by every value that it reads from a closure, a default or a global.
"""

import dataclasses
import dis
import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from numbers import Real
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from bnnzoo.runtime.errors import InputError

_STANDARD = sysconfig.get_path("stdlib")
_LIBRARIES = {"site-packages", "dist-packages"}
_BOOKKEEPING = {"_abc_impl", "_is_protocol", "_is_runtime_protocol"}


def fingerprint(value: object) -> str:
    """Sixteen hexadecimal digits."""
    return hashlib.sha256(repr(_describe(value, ())).encode()).hexdigest()[:16]


def is_ours(value: object) -> bool:
    """Whether this is an instance of one of the package's own dataclasses."""
    return dataclasses.is_dataclass(value) and type(value).__module__.startswith("bnnzoo.")


def is_installed(module: str | None) -> bool:
    """Whether a module belongs to Python, to bnnzoo or to an installed library, and not to the user."""
    name = module or "__main__"
    if name.partition(".")[0] == "bnnzoo":
        return True
    if name == "__main__" or name not in sys.modules:
        return False
    file = getattr(sys.modules[name], "__file__", None)  # None if built in, or a namespace package
    return (
        not isinstance(file, str) or file.startswith(_STANDARD) or bool(_LIBRARIES & {*PurePath(file).parts})
    )


def changed_settings(spec: Any) -> dict[str, Any]:
    """The fields of a dataclass that are not at their defaults. A field added later so changes no digest."""
    changed = {}
    for field in dataclasses.fields(spec):
        if field.init:
            value = getattr(spec, field.name)
            default = field.default_factory() if callable(field.default_factory) else field.default
            if default is dataclasses.MISSING or _describe(value, ()) != _describe(default, ()):
                changed[field.name] = value
    return changed


def _describe(value: Any, path: tuple[int, ...]) -> Any:
    """Nested lists of plain values. `path` holds the objects that we are inside of, to cut cycles."""
    if value is None or isinstance(value, bool | str | bytes | complex):
        return value
    if isinstance(value, Real):
        return int(float(value)) if isinstance(value, float) and value.is_integer() else _number(value)
    if id(value) in path:
        return ["cycle", path.index(id(value))]
    path = (*path, id(value))
    if isinstance(value, list | tuple):
        return [_describe(item, path) for item in value]
    if isinstance(value, set | frozenset):
        return ["set", *sorted(repr(_describe(item, path)) for item in value)]
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if is_ours(value):
        return [type(value).__name__, _describe(sorted(changed_settings(value).items()), path)]
    return _describe(_parts(value), path)


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _parts(value: Any) -> Any:
    """What an object's behaviour depends on, one level down."""
    if isinstance(value, Mapping):
        return ["mapping", *value.items()]
    if isinstance(value, ModuleType):
        return ["module", value.__name__]
    if isinstance(value, PurePath):
        return ["path", str(value)]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_argcount]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return value.fget
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, type):
        return _class_parts(value)
    if hasattr(value, "__wrapped__"):  # static methods, and cached or compiled functions
        return value.__wrapped__
    if hasattr(value, "get_weights") and hasattr(value, "layers"):  # Keras numbers its names by process
        configs = [{**layer.get_config(), "name": None} for layer in value.layers]
        return [[type(layer) for layer in value.layers], configs, value.get_weights()]
    return _state(value)


def _function_parts(function: FunctionType) -> list[Any]:
    closure = []
    for cell in function.__closure__ or ():
        try:
            closure.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            closure.append(None)
    if is_installed(function.__globals__.get("__name__")):
        return [function.__module__, function.__qualname__, getattr(function, "__wrapped__", closure)]
    steps = list(_instructions(function.__code__))
    names = sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
    read = [function.__globals__[name] for name in names if name in function.__globals__ and name[:2] != "__"]
    attributes = sorted({step.argval for step in steps if step.opname == "LOAD_ATTR"})
    through_modules = [
        vars(module)[name]
        for module in (*read, *closure)
        if isinstance(module, ModuleType) and not is_installed(module.__name__)
        for name in attributes
        if name in vars(module)
    ]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, closure, read, through_modules]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _class_parts(cls: type) -> list[Any]:
    if is_installed(cls.__module__):
        return [cls.__module__.partition(".")[0], cls.__qualname__]
    members = [
        (name, member)
        for name, member in sorted(vars(cls).items())
        if name in ("__init__", "__post_init__", "__call__")
        or not (name.startswith("__") or name in _BOOKKEEPING or type(member).__name__ == "member_descriptor")
    ]
    return [cls.__name__, cls.__bases__, members]


def _state(value: Any) -> list[Any]:
    """What pickling would keep."""
    if hasattr(value, "func") and hasattr(value, "attrname"):  # functools.cached_property
        return [value.func]
    try:
        reduced = value.__reduce_ex__(4)
    except TypeError as error:
        if callable(value) and hasattr(value, "__name__"):
            return [value.__name__]
        raise InputError(
            f"The study refers to a {type(value).__name__}, which cannot be sent to a worker ({error}). "
            "Create it inside the function that uses it."
        ) from error
    if isinstance(reduced, str):
        return [reduced]
    return [type(value), *(list(part) if isinstance(part, Iterator) else part for part in reduced)]
