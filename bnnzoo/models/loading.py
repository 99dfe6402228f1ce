"""Reading a fitted model, in any version of its format."""

import io
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import NoReturn

import numpy as np
import pandas as pd
import xarray as xr

from bnnzoo.data.encoder import Encoder
from bnnzoo.data.scaling import RobustScaling, Scaling
from bnnzoo.data.target import Labels
from bnnzoo.data.terms import NAMES, Terms
from bnnzoo.evaluation.diagnostics import Diagnostics
from bnnzoo.inference.core.result import Report
from bnnzoo.models.fitting.design import Design, MainEffects
from bnnzoo.models.fitting.rows import Rows, own_columns
from bnnzoo.models.likelihoods.protocol import Likelihood, Units
from bnnzoo.models.likelihoods.responses import response_of
from bnnzoo.models.model import Duck, Model, as_model
from bnnzoo.models.networks.keras_features import KerasFeatures
from bnnzoo.models.networks.layers import DenseFeatures
from bnnzoo.models.posterior.pooled import CrossFitPosterior
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.models.priors.protocol import Prior
from bnnzoo.models.saving import VERSION, keras_from_bytes, probe
from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.files import Archive, open_archive
from bnnzoo.runtime.registry import Json, from_json, own_roles
from bnnzoo.runtime.types import Settings


def load(
    path: str | os.PathLike[str],
    *,
    prior: Prior | None = None,
    likelihood: Likelihood | None = None,
    custom_objects: Mapping[str, object] | None = None,
    model: Model | None = None,
) -> Posterior:
    """Open a file that `Posterior.save` wrote.

    A file that holds a user's own Keras network is loaded in Keras's safe mode. Even so, open such a file
    only if you trust its source.

    Parameters
    ----------
    prior, likelihood
        Your own objects, if the fit used any. Code is never loaded from a file.
    custom_objects
        Your own Keras layers, by name.
    model
        Your own model, if the fit was of one, with the settings that it had.
    """
    with open_archive(path, "model", VERSION) as archive:
        manifest, own = (
            _migrated(archive.manifest),
            {"prior": prior, "likelihood": likelihood, "model": model},
        )
        for role in {k for k, v in own.items() if v is not None} - {*own_roles(manifest["model"])}:
            raise InputError(
                f"{path} was fitted with a built-in {role}, so {role}= has no effect. Leave it out."
            )
        return _read(archive, manifest, own, custom_objects)


def _migrated(manifest: Json) -> Json:
    """The manifest as later versions have it. Version 1 did not say of which kind each specification is."""
    if manifest["version"] > 1:
        return manifest
    rows = manifest["rows"] | {"likelihood": _with_kinds(manifest["rows"]["likelihood"], "likelihood")}
    return manifest | {"model": _with_kinds(manifest["model"], "model"), "rows": rows}


def _with_kinds(stored: Json, role: str) -> Json:
    if not isinstance(stored, dict) or "own" in stored:
        return stored
    options = {option: _with_kinds(item, option) for option, item in stored["options"].items()}
    return stored | {"kind": "model" if role == "last_layer" else role, "options": options}


def _read(
    archive: Archive,
    manifest: Json,
    own: Settings,
    custom_objects: Mapping[str, object] | None,
) -> Posterior:
    if own["model"] is not None:  # it brings its own likelihood
        own = {**own} | {"likelihood": as_model(own["model"]).parts().get("likelihood")}
    rows = _rows(archive, manifest["rows"], own)
    folders = {f"member-{i}": stored for i, stored in enumerate(manifest["members"])}
    designs = [_design(archive, folder, stored, rows, custom_objects) for folder, stored in folders.items()]
    if "network" in own_roles(manifest["model"]):
        trunk: Duck = designs[0].extractor
        network = KerasFeatures(trunk.model, layer=-1) if designs[0].head is None else _Unsaved()
        own = {**own} | {"network": network}
    model = as_model(_specification(manifest["model"], own))
    members = []
    for design, (folder, stored) in zip(designs, folders.items(), strict=True):
        with xr.open_datatree(io.BytesIO(archive.read(f"{folder}/draws.nc")), engine="h5netcdf") as opened:
            tree = xr.DataTree.from_dict(
                {node.path: node.to_dataset().load().copy() for node in opened.subtree}
            )
        design = replace(design, architecture=model.member().architecture())
        if stored.get("probe"):
            _check_probe(model, probe(design, tree), stored["probe"])
        diagnostics = Diagnostics.from_dict(stored["diagnostics"])
        if manifest["version"] == 1:  # it did not record which methods are exact
            exact = diagnostics.exact and Report.of(tree).kind == "markov"
            tree.attrs["exact"], diagnostics = int(exact), replace(diagnostics, exact=exact)
        members.append(
            Posterior(
                model.member(),
                design,
                tree,
                seed=stored["seed"],
                timings=stored["timings"],
                history=stored["history"] and pd.DataFrame.from_dict(stored["history"], "tight"),
                diagnostics=diagnostics,
            )
        )
    if len(members) > 1:
        return CrossFitPosterior(model, members, manifest["seed"], manifest["timings"])
    return members[0]


def _specification(stored: Json, own: Settings) -> Duck:
    def given(role: str, name: str) -> object:
        if own.get(role) is None or (role != "network" and type(own[role]).__name__ != name):
            raise InputError(
                f"This model was fitted with your own {role}, of the class {name}, and code is never loaded "
                f"from a file. Pass it in, as in load(path, {role}={name}(...))."
            )
        return own[role]

    return from_json(stored, given)


def _check_probe(model: Model, found: list[float], stored: list[float]) -> None:
    if len(found) != len(stored) or not np.allclose(found, stored, rtol=1e-6):
        raise InputError(
            f"{model!r} does not give the function that was saved. Pass it with the code and the settings "
            "that it had when it was fitted."
        )


def _rows(archive: Archive, stored: Json, own: Settings) -> Rows:
    arrays = archive.arrays("rows.npz")
    labels = stored["labels"] and Labels.from_dict(stored["labels"])
    plain = arrays["x_centre"], arrays["x_scale"]
    likelihood = _specification(stored["likelihood"], own)
    response = response_of(likelihood)(
        labels, Scaling(arrays["y_centre"], arrays["y_scale"]), Units(*stored["units"])
    )
    terms = {name: arrays[name] for name in (*NAMES, *own_columns(likelihood)) if name in arrays}
    return Rows(
        arrays["X"],
        labels.values[arrays["y"]] if labels else arrays["y"],
        stored["target"],
        replace(Encoder.from_dict(stored["encoder"]), training=arrays["X"]),
        Terms.of(terms, stored.get("columns", {}), stored.get("group_labels", ())),
        "numbers" if not labels else "binary" if len(labels.values) == 2 else "classes",
        order=tuple(labels.values.tolist()) if labels else None,
        likelihood=likelihood,
        guessed=stored["guessed"],
        x_scaling=RobustScaling(*plain, arrays["x_anchor"], arrays["x_rate"])
        if "x_rate" in arrays
        else Scaling(*plain),
        response=response,
        ceiling=stored.get("ceiling"),
    )


def _design(
    archive: Archive,
    folder: str,
    stored: Json,
    rows: Rows,
    custom_objects: Mapping[str, object] | None,
) -> Design:
    arrays = archive.arrays(f"{folder}/network.npz")
    extractor: Duck = None
    if activations := stored["features"]:
        layers = tuple((arrays[f"weights_{i}"], arrays[f"bias_{i}"]) for i in range(len(activations)))
        extractor = DenseFeatures(layers, tuple(activations))
    elif f"{folder}/network.keras" in archive.namelist():
        extractor = keras_from_bytes(archive.read(f"{folder}/network.keras"), custom_objects)
    head = (arrays["head_weights"], arrays["head_bias"]) if "head_bias" in arrays else None
    curved = stored.get("main_effects")
    return Design(
        rows,
        arrays["used"],
        extractor,
        head,
        scales=stored["scales"],
        frequencies=tuple(stored.get("frequencies", ())),
        main_effects=None if curved is None else MainEffects.on(rows, curved),
        unseen=arrays.get("unseen"),
    )


class _Unsaved:
    """Stands where the user's function that built the network stood. The trained network itself is saved."""

    def __call__(self, shape: tuple[int, ...]) -> NoReturn:
        raise InputError("A file holds no code, so to fit again give LastLayer your network function anew.")

    def __repr__(self) -> str:
        return "<your network function>"
