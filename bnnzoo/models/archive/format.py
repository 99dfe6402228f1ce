"""What writing and loading agree on: the format's version, its migration, and the probe of a user's model."""

from typing import Any

import xarray as xr

from bnnzoo.models.fitting.design import Design
from bnnzoo.runtime.serial import Json

FORMAT = "bnnzoo-model"
VERSION = 2
_PROBED_ROWS = 16


def probe(design: Design, idata: xr.DataTree) -> list[float]:
    """The first draw's link at a few rows, which shows whether a user's model is the one that was fitted."""
    first = idata["posterior"].to_dataset().isel(chain=0, draw=0)
    blocks = design.blocks()
    if any(block.name not in first or first[block.name].shape != block.shape for block in blocks):
        return []
    weights = {block.name: first[block.name].values[None] for block in blocks}
    return design.link(weights, design.rows.X[:: -(-len(design.rows.X) // _PROBED_ROWS)]).ravel().tolist()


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
