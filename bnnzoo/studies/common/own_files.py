"""A user's object, named as "file.py:name". Getting it runs the file."""

import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.settings import check_keys


def own_object(value: str, folder: Path, run: Callable[[str], dict[str, Any]] = runpy.run_path) -> Any:
    """The object, from a file that is named relative to `folder`. A cached `run` runs each file once."""
    file, _, name = value.rpartition(":")
    if not (folder / file).is_file():
        raise InputError(f"There is no file {folder / file}, which {value!r} refers to.")
    found = run(str(folder / file))
    check_keys(f"name in {file}:", [name], [known for known in found if not known.startswith("__")])
    return found[name]
