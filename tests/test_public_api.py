"""The public names, their signatures and the commands' flags, against the listing in `public_api.txt`.

After a change made on purpose, run this file as a script to write the listing again.
"""

import argparse
import dataclasses
import importlib
import inspect
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Protocol

import pytest

import bnnzoo
from bnnzoo.cli.main import build_parser

LISTING = Path(__file__).with_name("public_api.txt")
# Users get these from other calls, and never name them.
RETURNED = [
    "bnnzoo.evaluation.diagnostics.Diagnostics",
    "bnnzoo.models.prepared.Prepared",
    "bnnzoo.studies.compare.comparison.Comparison",
    "bnnzoo.studies.results.StudyResults",
    "bnnzoo.studies.sbc.SBC",
    "bnnzoo.studies.tune.tuning.Tuning",
]


def is_ours(value):
    return str(getattr(value, "__module__", "")).split(".")[0] == "bnnzoo"


def signature(function):
    """Names, kinds and defaults. Annotations print differently from one Python to the next."""
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def class_lines(name, cls):
    if issubclass(cls, BaseException):
        yield f"{name}: {', '.join(base.__name__ for base in cls.__bases__)}"
        return
    yield name + ("" if Protocol in cls.__bases__ else signature(cls))
    fields = {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    members = {key: value for base in cls.__mro__[::-1] if is_ours(base) for key, value in vars(base).items()}
    for key, value in sorted(members.items()):
        if key.startswith("_") or key in fields or (key.startswith("set_") and key.endswith("_request")):
            continue  # scikit-learn writes the set_*_request methods
        method = not isinstance(value, property | cached_property) and inspect.isroutine(getattr(cls, key))
        yield f"{name}.{key}{signature(getattr(cls, key)) if method else ''}"


def lines(name, value):
    if isinstance(value, ModuleType):
        defined = [key for key, item in vars(value).items() if getattr(item, "__module__", None) == name]
        for key in sorted(getattr(value, "__all__", defined)):
            if not key.startswith("_"):
                yield from lines(f"{name}.{key}", getattr(value, key))
    elif inspect.isclass(value):
        yield from class_lines(name, value)
    else:
        yield name + (signature(value) if callable(value) else "")


def flag_lines(command, parser):
    for action in parser._actions:
        words = [command, "/".join(action.option_strings) or action.dest.upper()]
        if action.choices:
            words.append("{" + ",".join(map(str, action.choices)) + "}")
        if action.required:
            words.append("required")
        elif action.default not in (None, argparse.SUPPRESS):
            words.append(f"default={action.default!r}")
        yield " ".join(words)


def listing():
    found = [*lines("bnnzoo", bnnzoo), *lines("bnnzoo.sklearn", importlib.import_module("bnnzoo.sklearn"))]
    for path in RETURNED:
        module, _, name = path.rpartition(".")
        found += list(class_lines(name, getattr(importlib.import_module(module), name)))[1:]
    parser, commands = build_parser()
    found += flag_lines("$ bnnzoo", parser)
    for name, command in commands.items():
        found += flag_lines(f"$ bnnzoo {name}", command)
    return found


def test_the_public_api_is_as_listed():
    advice = "If the change is meant, run `python tests/test_public_api.py` and commit the listing."
    assert listing() == LISTING.read_text(encoding="utf-8").splitlines(), advice


@pytest.mark.parametrize(
    "changed",
    [lambda y, prob=0.95: 0, lambda x, prob=0.9: 0, lambda x, *, prob=0.95: 0, lambda x: 0],
    ids=["renamed", "new default", "keyword-only", "removed"],
)
def test_a_break_changes_the_listing(changed):
    assert list(lines("f", lambda x, prob=0.95: 0)) == ["f(x, prob=0.95)"] != list(lines("f", changed))


if __name__ == "__main__":
    LISTING.write_text("\n".join(listing()) + "\n", encoding="utf-8")
