"""Writing a fitted model as one zip archive, with no pickle. `docs/formats.md` describes it."""

import io
import json
import math
import os
import tempfile
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple
from importlib import metadata
from pathlib import Path

import numpy as np
import xarray as xr

from bnnzoo import __version__
from bnnzoo.inference.core.result import Report
from bnnzoo.models.fitting.design import Design, PosteriorRecord
from bnnzoo.models.fitting.rows import Rows
from bnnzoo.models.networks.keras_features import KerasTrunk, keras_scope
from bnnzoo.models.networks.layers import DenseFeatures
from bnnzoo.runtime import files
from bnnzoo.runtime.clock import exclusive
from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.registry import to_json
from bnnzoo.runtime.spec import shareable
from bnnzoo.runtime.types import Json

VERSION = 3
_PROBED_ROWS = 16  # spread over the table; more would only lengthen the manifest
_LIBRARIES = ("pymc", "pytensor", "jax", "blackjax", "keras", "arviz", "numpy")


def save(fit: PosteriorRecord, members: Sequence[PosteriorRecord], path: str | os.PathLike[str]) -> None:
    """Write the archive, whole or not at all."""
    files.check_target(path, files.MODEL)
    with files.atomic(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        manifest = {
            "format": "bnnzoo-model",
            "version": VERSION,
            "libraries": {"bnnzoo": __version__} | {name: metadata.version(name) for name in _LIBRARIES},
            "model": to_json(fit.model),
            "seed": fit.seed,
            "timings": fit.timings,
            "rows": _write_rows(archive, fit.design.rows),
            "members": [_write_member(archive, f"member-{i}", member) for i, member in enumerate(members)],
        }
        archive.writestr("model.json", json.dumps(manifest, indent=1))


def probe(design: Design, idata: xr.DataTree) -> list[float]:
    """The first draw's link at a few rows, which shows whether a user's model is the one that was fitted."""
    first = idata["posterior"].to_dataset().isel(chain=0, draw=0)
    blocks = design.blocks()
    if any(block.name not in first or first[block.name].shape != block.shape for block in blocks):
        return []
    weights = {block.name: first[block.name].values[None] for block in blocks}
    return design.link(weights, design.rows.X[:: -(-len(design.rows.X) // _PROBED_ROWS)]).ravel().tolist()


def _write_arrays(archive: zipfile.ZipFile, name: str, arrays: dict[str, np.ndarray]) -> None:
    with archive.open(name, "w", force_zip64=True) as entry:
        np.savez_compressed(entry, allow_pickle=False, **arrays)


def _write_rows(archive: zipfile.ZipFile, rows: Rows) -> Json:
    arrays = {"X": rows.X, "y": rows.response.numbers(rows.y)}
    for axis, scaling in (("x", rows.x_scaling), ("y", rows.y_scaling)):
        arrays |= {f"{axis}_{name}": values for name, values in vars(scaling).items()}
    _write_arrays(archive, "rows.npz", arrays | rows.terms.given())
    return {
        "columns": dict(rows.terms.columns),
        "group_labels": rows.terms.group_labels,
        "target": rows.target,
        "encoder": rows.encoder.to_dict(),
        "labels": rows.labels.to_dict() if rows.labels else None,
        "likelihood": to_json(rows.likelihood, "likelihood"),
        "guessed": rows.guessed,
        "ceiling": rows.ceiling,
        "units": astuple(rows.units),
    }


def _write_member(archive: zipfile.ZipFile, folder: str, member: PosteriorRecord) -> Json:
    design, extractor = member.design, member.design.extractor
    arrays, features = {"used": design.used}, None
    if design.unseen is not None:
        arrays["unseen"] = design.unseen
    if design.head:
        arrays |= {"head_weights": design.head[0], "head_bias": design.head[1]}
    if isinstance(extractor, DenseFeatures):
        features = list(extractor.activations)
        for depth, (weights, bias) in enumerate(extractor.layers):
            arrays |= {f"weights_{depth}": weights, f"bias_{depth}": bias}
    elif extractor is not None:
        inputs = design.rows.x_scaling.apply(design.rows.X[:8])
        archive.writestr(f"{folder}/network.keras", _keras_to_bytes(extractor, inputs))
    _write_arrays(archive, f"{folder}/network.npz", arrays)

    tree, buffer = member.idata.copy(), io.BytesIO()
    for node in tree.subtree:  # netCDF has no None, booleans or dicts, which other samplers may have left
        node.attrs = {key: value if _storable(value) else str(value) for key, value in node.attrs.items()}
    tree.to_netcdf(buffer, engine="h5netcdf")
    # A network is sampled in 32 bits and kept in 64, so half of its bytes are zero.
    archive.writestr(f"{folder}/draws.nc", buffer.getvalue(), zipfile.ZIP_DEFLATED, compresslevel=1)
    report = Report.of(tree)
    return {
        "backend": report.backend,
        "settings": report.settings,
        "cost": {name: None if math.isnan(value) else value for name, value in asdict(report.cost).items()},
        "seed": member.seed,
        "timings": member.timings,
        "diagnostics": member.diagnostics.to_dict(),
        "history": None if member.history is None else member.history.astype(float).to_dict("tight"),
        "features": features,
        "main_effects": design.main_effects and design.main_effects.curved,
        "frequencies": design.frequencies,
        "probe": None if shareable(member.model) else probe(design, member.idata),
        "scales": dict(design.scales),
    }


def _storable(value: object) -> bool:
    if isinstance(value, list):
        return all(isinstance(item, str) for item in value)
    return isinstance(value, str | int | float) and not isinstance(value, bool)


def _keras_to_bytes(trunk: KerasTrunk, rows: np.ndarray) -> bytes:
    """The saved network, once it is proved to load and to give the same features at `rows`."""
    from bnnzoo.models.networks.copying import own_objects

    try:
        with exclusive(), tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Keras warns of a lambda; the refusal below says more
            trunk.model.save(path := Path(folder, "network.keras"))
            content = path.read_bytes()
        same = np.allclose(
            _load_keras(content, own_objects(trunk.model))(rows), trunk(rows), rtol=1e-4, atol=1e-6
        )
    except (ValueError, TypeError, NotImplementedError, AttributeError) as error:
        raise InputError(
            "The Keras network could not be loaded again in safe mode, so nothing was saved. Replace any "
            "Lambda layer by a Layer subclass with get_config, or stop short of it with layer=. "
            f"Keras said: {_gist(error)}"
        ) from error
    if not same:
        raise InputError(
            "The Keras network gives other features once reloaded, so nothing was saved. A layer holds "
            "something that its get_config lacks: add it there, or stop short of that layer with layer=."
        )
    return content


def keras_from_bytes(content: bytes, custom_objects: Mapping[str, object] | None) -> KerasTrunk:
    """A user's own network in a file, which is only ever loaded in safe mode."""
    try:
        return _load_keras(content, custom_objects)
    except (ValueError, TypeError) as error:
        raise InputError(
            "The file's Keras network did not load. If it has layers of your own, pass them in, as in "
            f'load(path, custom_objects={{"MyLayer": MyLayer}}). Keras said: {_gist(error)}'
        ) from error


def _load_keras(content: bytes, custom_objects: Mapping[str, object] | None) -> KerasTrunk:
    with keras_scope() as keras, tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "network.keras")).write_bytes(content)
        return KerasTrunk(
            keras.saving.load_model(path, dict(custom_objects or {}), compile=False, safe_mode=True)
        )


def _gist(error: Exception) -> str:
    return str(error).rsplit("Exception encountered:", 1)[-1].strip().split(". ")[0][:300]
