"""The version of the `.bnn` format, and how an older manifest becomes today's."""

from typing import Any

from bnnzoo.runtime.serial import Json

FORMAT = "bnnzoo-model"
VERSION = 2


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    """The manifest as version 2 has it. Version 1 did not say of which kind each specification is."""
    if manifest["version"] > 1:
        return manifest
    rows = manifest["rows"] | {"likelihood": _with_kinds(manifest["rows"]["likelihood"], "likelihood")}
    return manifest | {"model": _with_kinds(manifest["model"], "model"), "rows": rows}


def _with_kinds(stored: Json, role: str) -> Json:
    if not isinstance(stored, dict) or "own" in stored:
        return stored
    options = {option: _with_kinds(item, option) for option, item in stored["options"].items()}
    return stored | {"kind": "model" if role == "last_layer" else role, "options": options}
