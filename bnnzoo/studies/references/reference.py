"""A posterior that others are measured against, and its file: JSON, arrays and a model, with no pickle."""

from __future__ import annotations

import json
import os
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import xarray as xr

from bnnzoo import __version__
from bnnzoo.data.encoder import Encoded
from bnnzoo.data.frames import UncutFrame
from bnnzoo.inference.core.result import Report, labelled
from bnnzoo.models.fitting.design import Design
from bnnzoo.models.loading import load
from bnnzoo.models.model import PreparedModel, as_model
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.models.prepared import Prepared
from bnnzoo.runtime import files
from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.threads import one_blas_thread
from bnnzoo.runtime.types import Json, Settings, TableLike
from bnnzoo.studies.common.plain_model import PlainModel, unwrapped, wrapped
from bnnzoo.studies.references import tables
from bnnzoo.studies.references.certificate import AMONG, EVERYWHERE, Check, bulk_ess, failures, uncertified
from bnnzoo.studies.references.quantities import Fit, FreeVariables, LinkAtPoints, Quantities, quantities_of

if TYPE_CHECKING:
    import pymc as pm

    from bnnzoo.inference.core.density import Density
    from bnnzoo.inference.target import Point, Target

type Sampled = PreparedModel | PlainModel | pm.Model

VERSION = 2
REFERENCE = files.FileKind("bnnzoo reference", rb"(?s)PK\x03\x04.{26}reference\.json")
MOST_DRAWS = 8_000  # twice the ESS that a certificate asks for, so that thinning loses little
_COMPACT_DRAWS = 2_000  # 4 kB for each quantity. The moments still come from the whole run.
VECTORS = 4  # whose log densities are stored. One might match another model's by chance.
_MOMENTS = ("mean", "variance", "square_variance", "lower", "upper", "ess", "inside")


@dataclass(frozen=True, eq=False, repr=False)
class Reference:
    """Draws of a posterior at stated points, with the checks that say whether they can be trusted.

    `bz.reference` makes one, and `bz.references` has some ready.

    Attributes
    ----------
    name
        What results call it.
    prepared
        The prepared model with its rows, or the plain PyMC model.
    draws
        At most 8,000 evenly spaced draws of the main run, shape (chain, draw, quantities).
    moments
        A row for each quantity, from the whole main run: its `mean` and `variance`, the variance of its
        squared deviation (`square_variance`), the `lower` and `upper` ends of its central 95%, its bulk
        `ess`, and whether it is `inside` the data's range.
    certificate
        A row for each `check`, with its `value`, its `limit`, whether it `passed`, and `where`.
    runs
        For the "main" and the "second" run: the `backend`, its `settings`, and the `gradients` it took. For
        a network, the second's `starts` are "prior" or "trained".
    vectors, log_densities
        A few draws as unconstrained vectors, and the log density of each when the reference was made.
    command
        For a shipped reference, the command that makes it again.
    split
        For a reference on a public table, its rows there. A file then holds their positions, and no row.
    """

    name: str
    prepared: PreparedModel | pm.Model
    quantities: Quantities
    draws: np.ndarray
    moments: pd.DataFrame
    certificate: pd.DataFrame
    runs: Mapping[str, Settings] = field(default_factory=dict)
    vectors: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    log_densities: np.ndarray = field(default_factory=lambda: np.empty(0))
    command: str | None = None
    split: tables.Split | None = None

    @classmethod
    def from_fit(
        cls, prepared: Sampled, fit: Fit, *, points: TableLike | None = None, name: str | None = None
    ) -> Self:
        """An uncertified reference from one fit of `prepared`: a `Posterior`, or a PyMC model's DataTree."""
        return cls.of(name, prepared, quantities_of(wrapped(prepared), fit, points), fit)

    @classmethod
    def of(cls, name: str | None, prepared: Sampled, quantities: Quantities, fit: Fit) -> Self:
        """`from_fit`, for quantities that have been chosen."""
        values, run = quantities.values(fit), summary_of(fit)
        moments = _moments(values).assign(inside=np.repeat(quantities.inside, quantities.outputs))
        moments.index = pd.Index(quantities.labels(), name="quantity")
        name, draws = name or run["backend"], thinned(values, MOST_DRAWS)
        return cls(name, unwrapped(prepared), quantities, draws, moments, uncertified(), {"main": run})

    @property
    def certified(self) -> bool:
        """Whether every check passed at the points that it holds."""
        return not self.problems

    @property
    def holds(self) -> str:
        """Where it is certified: "everywhere" that it has points, only "among the data", or "nowhere"."""
        if not self.certified:
            return "nowhere"
        return AMONG if failures(self.certificate, beyond=True) else EVERYWHERE

    @property
    def problems(self) -> list[str]:
        """A sentence for each check that failed."""
        return failures(self.certificate)

    @property
    def points(self) -> np.ndarray:
        """Encoded rows in the user's units, which `Posterior.function` takes. For a PyMC model, names."""
        points = self.quantities.points.copy()
        return points.view(Encoded) if isinstance(self.quantities, LinkAtPoints) else points

    @property
    def inside(self) -> np.ndarray:
        """Which points lie within the data's range. Those in a gap do not, and a table's test rows do."""
        return self.quantities.inside.copy()

    @property
    def outputs(self) -> int:
        """The quantities at each point: one, or with more than two classes a centred logit for each."""
        return self.quantities.outputs

    @property
    def task(self) -> str | None:
        """What y is: "real", "counts", "binary" or "classes". None for a PyMC model."""
        return self.quantities.rows.task if isinstance(self.quantities, LinkAtPoints) else None

    @property
    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """The encoded inputs and the y of all training rows, to fit another model to."""
        if not isinstance(self.quantities, LinkAtPoints):
            raise InputError("A plain PyMC model does not say which of its data are X and y.")
        return self.quantities.rows.X.copy().view(Encoded), self.quantities.rows.y.copy()

    def values(self, fit: Fit) -> np.ndarray:
        """Another fit's draws of the same quantities, shape (chain, draw, quantities)."""
        return self.quantities.values(fit)

    def matches_model(self) -> bool:
        """Whether `prepared` still gives the stored log densities, and so is the model that was sampled."""
        if not len(self.vectors):
            raise InputError("A reference from a single fit stores no log densities. Use bz.reference.")
        return np.allclose(
            log_densities(wrapped(self.prepared), self.vectors), self.log_densities, 1e-9, 1e-6
        )

    def export(self, folder: str | os.PathLike[str]) -> Path:
        """Write the model as CSV and JSON, with log densities and gradients that check a port of it.

        The folder's README.txt describes the files. A port's draws enter `compare` through `External`.
        """
        from bnnzoo.studies.references import export

        if not isinstance(self.prepared, Prepared) or not isinstance(self.quantities, LinkAtPoints):
            raise InputError("Only the reference of one network can be exported. A PyMC model is code.")
        density, vectors = density_at(self.prepared.target(), [{}]), self.vectors
        if not len(vectors):
            vectors = np.random.default_rng(0).normal(0, 0.5, (VECTORS, density.size))
        return export.write(folder, self.name, self.prepared, self.quantities, vectors, density)

    def save(self, path: str | os.PathLike[str], *, compact: bool = False) -> None:
        """Write it for `Reference.load`. `compact` keeps only 2,000 of the draws, in 16 bits."""
        draws, quantities, fit = self.draws, self.quantities, None
        if compact:
            centre, unit = _location_and_scale(self.moments)
            draws = ((thinned(draws, _COMPACT_DRAWS) - centre) / unit).astype(np.float16)
        arrays = {"draws": draws, "vectors": self.vectors, "log_densities": self.log_densities}
        manifest: Json = {"format": "bnnzoo-reference", "version": VERSION, "bnnzoo": __version__}
        manifest |= {"name": self.name, "command": self.command, "runs": self.runs, "compact": compact}
        manifest["certificate"] = self.certificate.to_dict("list")
        manifest["moments"] = self.moments.reset_index().to_dict("list")
        if isinstance(quantities, FreeVariables):
            manifest["shapes"], arrays["varying"] = quantities.shapes, quantities.varying
        elif isinstance(self.prepared, Prepared):
            design, arrays["inside"] = self.prepared.design, quantities.inside
            if split := self.split:
                manifest["table"] = {"name": split.name, "digest": tables.digest_of(split.numbers)}
                arrays |= {"train": split.train, "test": split.test}
                design = _with_rows(design, np.zeros_like(design.rows.X), np.zeros_like(design.rows.y))
            else:
                arrays["points"] = quantities.points
            fit = _placeholder(self.prepared, design)
        else:
            raise InputError("Only the reference of one posterior can be saved. Save the fit in its place.")
        files.check_target(path, REFERENCE)
        with files.atomic(path) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("reference.json", json.dumps(manifest, indent=1))
            with archive.open("arrays.npz", "w", force_zip64=True) as entry:
                np.savez(entry, allow_pickle=False, **arrays)
            if fit is not None:
                with tempfile.TemporaryDirectory() as folder:
                    fit.save(Path(folder, "model.bnn"))
                    archive.write(Path(folder, "model.bnn"), "model.bnn")

    @classmethod
    def load(cls, path: str | os.PathLike[str], **own: object) -> Self:
        """Open a file that `save` wrote.

        Code is never stored, so pass a plain PyMC model as `model`, and any other objects of your own as
        for `bz.load`. They are refused unless they give the stored log densities.
        """
        with files.open_archive(path, "reference", VERSION) as archive:
            manifest, arrays = archive.manifest, archive.arrays("arrays.npz")
            certificate, runs, split = UncutFrame(manifest["certificate"]), manifest["runs"], None
            if table := manifest.get("table"):
                numbers = tables.read(table["name"], table["digest"])
                split = tables.Split(table["name"], numbers, arrays["train"], arrays["test"])
            prepared, quantities = _stored_model(archive, arrays, own, split)
            if manifest["version"] == 1:  # it checked all points together, and trained both runs' starts
                certificate["where"] = EVERYWHERE
                network = isinstance(quantities, LinkAtPoints) and quantities.design.architecture.multimodal
                if "second" in runs:
                    runs["second"]["starts"] = "trained" if network else None
            moments, draws = pd.DataFrame(manifest["moments"]).set_index("quantity"), arrays["draws"]
            if manifest["compact"]:
                centre, unit = _location_and_scale(moments)
                draws = centre + unit * draws.astype(float)
            checks = (certificate, runs, arrays["vectors"], arrays["log_densities"])
            loaded = cls(
                manifest["name"], prepared, quantities, draws, moments, *checks, manifest["command"], split
            )
            _check_whole(loaded)
        if own and len(loaded.vectors) and not loaded.matches_model():
            raise InputError(f"This is not the model of {path}: its log density differs. Pass the original.")
        return loaded

    def __repr__(self) -> str:
        verdict = {"nowhere": "not certified", AMONG: f"certified {AMONG}"}.get(self.holds, "certified")
        methods = " and ".join(run["backend"] for run in self.runs.values())
        head = f"Reference {self.name!r}: {verdict}, {len(self.moments):,} quantities, from {methods}"
        if starts := self.runs.get("second", {}).get("starts"):
            head += {"prior": ", started from the prior", "trained": ", both from trained starts"}[starts]
        return "\n".join([head, *(f"  - {problem}" for problem in self.problems)])


def thinned(values: np.ndarray, most: int) -> np.ndarray:
    """At most that many evenly spaced draws in all, of an array (chain, draw, ...)."""
    chains, length = values.shape[:2]
    return values[:, np.linspace(0, length - 1, min(length, max(most // chains, 1))).round().astype(int)]


def summary_of(fit: Fit) -> Settings:
    """What a reference records of a run, as plain values."""
    run = Report.of(fit) if isinstance(fit, xr.DataTree) else fit
    gradients = None if np.isnan(run.cost.gradients) else float(run.cost.gradients)
    return {"backend": run.backend, "settings": dict(run.settings), "gradients": gradients}


def log_densities(model: Prepared | PlainModel, vectors: np.ndarray) -> np.ndarray:
    """The log density at each of (vectors, size), or NaN if the model has another size."""
    target = model.target()
    density = density_at(target, [{}] if target.network else list(target.starts(1)))  # no network is trained
    return density.logp(vectors) if vectors.shape[1] == density.size else np.full(len(vectors), np.nan)


def density_at(target: Target, starts: list[Point]) -> Density:
    """The target's density in 64 bits, with these starts in place of its own."""
    from bnnzoo.inference.core.density import Density

    with one_blas_thread():
        return Density(replace(target, single=False, starts=lambda count: starts), len(starts))


def _with_rows(design: Design, X: np.ndarray, y: np.ndarray) -> Design:
    """The design with other numbers in its rows. Its scaling and its prior's scales stay."""
    rows = design.rows
    if (X.shape, y.shape) != (rows.X.shape, rows.y.shape):
        raise ValueError("its rows do not fit its model")
    encoder = replace(rows.encoder, training=X)
    return replace(design, rows=replace(rows, X=X, y=y.astype(rows.y.dtype), encoder=encoder))


def _placeholder(prepared: Prepared, design: Design) -> Posterior:
    """A fit of one arbitrary draw, whose file holds the rows, the trained features and the prior's scales."""
    rng = np.random.default_rng(0)
    weights = {block.name: rng.normal(size=(1, 1, *block.shape)) for block in design.blocks()}
    tree = xr.DataTree.from_dict({"posterior": labelled(weights, {}, {})})
    return Posterior(prepared.model, design, tree, seed=prepared.seed)


def _stored_model(
    archive: files.Archive, arrays: dict[str, np.ndarray], own: Settings, split: tables.Split | None
) -> tuple[Prepared | pm.Model, Quantities]:
    if "shapes" in archive.manifest:
        if own.keys() != {"model"}:
            raise InputError(
                f"{archive.filename} is the reference of a PyMC model. Pass that, and only that, as model=."
            )
        shapes = {name: tuple(shape) for name, shape in archive.manifest["shapes"].items()}
        return own["model"], FreeVariables(shapes, arrays["varying"])
    with tempfile.TemporaryDirectory() as folder:
        inner = archive.extract("model.bnn", folder)
        try:
            fit = load(inner, **own)
        except InputError as error:
            raise InputError(str(error).replace(inner, f"The model in {archive.filename}")) from error
    design, inside = _with_rows(fit.design, *split.rows()) if split else fit.design, arrays["inside"]
    points = split.points()[0][: len(inside)] if split else arrays["points"]
    return Prepared(as_model(fit.model), design, fit.seed, {}), LinkAtPoints(design, points, inside)


def _check_whole(loaded: Reference) -> None:
    """Raise if a stored part is missing or does not fit the others, which would show only in use."""
    quantities, moments, certificate = loaded.quantities, loaded.moments, loaded.certificate
    needed = [(moments, _MOMENTS), (certificate, (*Check._fields, "where"))]
    needed += [(run, ("backend", "settings", "gradients")) for run in loaded.runs.values()]
    for part, names in [*needed, (loaded.runs, ("main",))]:
        for name in names:
            if name not in part:
                raise KeyError(name)
    points, count = loaded.points, len(quantities.labels())
    fitting = {
        "draws": loaded.draws.ndim == 3 and loaded.draws.size and loaded.draws.shape[-1] == count,
        "moments": len(moments) == count and all(kind.kind in "fb" for kind in moments.dtypes),
        "certificate": len(certificate) and certificate["passed"].dtype == bool,
        "points": loaded.inside.shape == (len(points),) and loaded.inside.dtype == bool,
        "log densities": loaded.vectors.ndim == 2 and loaded.log_densities.shape == loaded.vectors.shape[:1],
    }
    if isinstance(quantities, LinkAtPoints):
        fitting["points"] &= points.shape[1:] == quantities.rows.X.shape[1:]
    if wrong := [name for name, fits in fitting.items() if not fits]:
        raise ValueError(f"wrong size or type: {', '.join(wrong)}")


def _location_and_scale(moments: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    deviations = np.sqrt(moments["variance"].to_numpy())
    return moments["mean"].to_numpy(), np.where(deviations > 0, deviations, 1.0)


def _moments(values: np.ndarray) -> pd.DataFrame:
    flat = values.reshape(-1, values.shape[-1])
    squares = (flat - flat.mean(0)) ** 2
    lower, upper = np.quantile(flat, [0.025, 0.975], axis=0)
    columns = {"mean": flat.mean(0), "variance": squares.mean(0), "square_variance": squares.var(0)}
    return pd.DataFrame(columns | {"lower": lower, "upper": upper, "ess": bulk_ess(values)})
