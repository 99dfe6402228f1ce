"""A reference's model as plain files, from which any language can build it."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd

from bnnzoo.inference.core.density import Density
from bnnzoo.models.fitting.dense import DenseNetwork, Linear
from bnnzoo.models.likelihoods.bernoulli import Bernoulli
from bnnzoo.models.likelihoods.categorical import Categorical
from bnnzoo.models.likelihoods.gaussian import Gaussian
from bnnzoo.models.likelihoods.poisson import Poisson
from bnnzoo.models.likelihoods.protocol import NOISE_FLOOR
from bnnzoo.models.prepared import Prepared
from bnnzoo.runtime import files
from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.types import Json
from bnnzoo.studies.references.quantities import LinkAtPoints

_MANIFEST = files.FileKind("bnnzoo export", rb'\{\s*"format": "bnnzoo-export"')
_FAMILIES = {Gaussian: "gaussian", Bernoulli: "bernoulli", Categorical: "categorical", Poisson: "poisson"}

_GUIDE = """\
The model of a bnnzoo reference, for a port to another language.

model.json    The layers with their priors, the likelihood, and the scale of the link.
rows.csv      The inputs x0, x1, ... and y of the training rows, as the model sees them. Scale nothing.
points.csv    The inputs at which a method is scored, and whether each point is `inside` the data.
vectors.csv   A few parameter vectors, one in each row.
densities.csv, gradients.csv, links.csv
              For each of those vectors: the log density, its gradient, and the link at the points.

The vector
  For each layer in turn it holds the weights and then the biases. The weights are a matrix of shape
  (inputs, units), row after row, so the unit changes fastest. If the noise is learned, t comes last.

The network
  Start with h = x. Each layer makes h = activation(h weights + biases). The last h is f.
  The activations have their usual names. leaky_relu has a slope of 0.2 below zero, and gelu uses erf.

The priors, which are independent for every weight and bias
  normal               N(0, sd^2)
  double-exponential   exp(-|w| / scale) / (2 scale)
  spike-and-slab       inclusion N(0, slab^2) + (1 - inclusion) N(0, spike^2)

The likelihood
  gaussian      y ~ N(f, noise^2). If noise is null, it is exp(t) + noise_floor, where exp(t) is half-normal
                with the scale noise_prior. The log density then includes t, the log of the Jacobian.
  bernoulli     y is 1 with probability 1 / (1 + exp(-f)).
  categorical   y is k with probability exp(f[k]) / sum(exp(f)). Classes count from 0.
  poisson       y ~ Poisson(exp(f)).
  The log density is that of the priors plus that of all rows, with every normalising constant.

The link, which is what a method hands in
  It is link.centre + link.scale f at each point. With several classes it is f less its mean over the classes,
  with the classes of the first point first. Write one row for each draw, with the columns of links.csv, and
  give that file to bnnzoo.External.
"""


def write(
    folder: str | os.PathLike[str],
    name: str,
    prepared: Prepared,
    link: LinkAtPoints,
    vectors: np.ndarray,
    density: Density,
) -> Path:
    """Write the files, with checks at `vectors`. Only an earlier export's files are replaced."""
    design, task = prepared.design, prepared.design.task()
    model = {"format": "bnnzoo-export", "version": 1, "name": name} | _described(prepared, density)
    slices, inputs = density.graph.slices, [f"x{j}" for j in range(design.width)]
    weights = {
        block.name: vectors[:, slices[block.name]].reshape(-1, *block.shape) for block in design.blocks()
    }
    outputs = design.link(weights, link.points)
    if link.outputs > 1:
        outputs = outputs - outputs.mean(-1, keepdims=True)
    links = model["link"]["centre"] + model["link"]["scale"] * outputs.reshape(len(vectors), -1)
    names = [f"{name}_{i}" for name, place in slices.items() for i in range(place.stop - place.start)]
    values, gradients = density.gradient(vectors)
    tables = {
        "rows.csv": pd.DataFrame(task.X, columns=inputs).assign(y=task.y),
        "points.csv": pd.DataFrame(design.features(link.points), columns=inputs).assign(
            inside=1 * link.inside
        ),
        "vectors.csv": pd.DataFrame(vectors, columns=names),
        "densities.csv": pd.DataFrame({"log_density": values}),
        "gradients.csv": pd.DataFrame(gradients, columns=names),
        "links.csv": pd.DataFrame(links, columns=link.labels()),
    }
    texts = {"model.json": json.dumps(model, indent=1) + "\n", "README.txt": _GUIDE}

    folder = files.check_folder(folder)
    files.check_target(manifest := folder / "model.json", _MANIFEST)
    taken = [file for file in [*tables, "README.txt"] if os.path.lexists(folder / file)]
    if taken and not (manifest.exists() and manifest.stat().st_size):
        raise InputError(f"{folder} has a {taken[0]} that is not from an export. Name another folder.")
    for file, text in texts.items():
        with files.atomic(folder / file) as scratch:
            scratch.write_text(text, "utf-8")
    for file, table in tables.items():
        files.write_csv(table, folder / file)
    return folder


def _described(prepared: Prepared, density: Density) -> Json:
    """The layers, the likelihood and the link. A model that these cannot describe in full is refused."""
    design, prior = prepared.design, density.target.scale_mixture
    rows, blocks, architecture = design.rows, design.blocks(), design.architecture
    names, likelihood = [block.name for block in blocks], rows.likelihood
    if not isinstance(architecture, Linear | DenseNetwork) or type(architecture) not in (
        Linear,
        DenseNetwork,
    ):
        raise InputError("Only a network of dense layers can be exported, since your own is code.")
    if type(likelihood) not in _FAMILIES:
        raise InputError(
            f"{likelihood!r} cannot be exported. Use Gaussian, Bernoulli, Categorical or Poisson."
        )
    if given := [*rows.terms.given(), *["robust scaling of counts"] * (rows.ceiling is not None)]:
        raise InputError(f"A model with {' and '.join(given)} cannot be exported.")
    if (
        prior is None
        or list(prior.scales) != names
        or list(density.graph.slices) not in (names, [*names, "sigma"])
    ):
        raise InputError(
            f"{prepared.model.parts()['prior']!r} cannot be exported. Use Normal, DoubleExponential or "
            "SpikeAndSlab, with scales that are not learned."
        )

    def law(name: str) -> Json:
        scale = float(prior.scales[name])
        if prior.law == "spike-and-slab":
            return {
                "law": prior.law,
                "slab": scale,
                "spike": scale * prior.spike,
                "inclusion": prior.inclusion,
            }
        return (
            {"law": "normal", "sd": scale}
            if prior.law == "fixed"
            else {"law": "double-exponential", "scale": scale}
        )

    activations = [*architecture.network.activations, "linear"]
    layers = [
        {
            "inputs": weights.shape[0],
            "units": int(np.prod(biases.shape)),
            "activation": activation,
            "weights": law(weights.name),
            "biases": law(biases.name),
        }
        for weights, biases, activation in zip(blocks[::2], blocks[1::2], activations, strict=True)
    ]
    family: Json = {"family": _FAMILIES[type(likelihood)]}
    if isinstance(likelihood, Gaussian):
        family["noise"] = likelihood.noise and likelihood.noise / rows.units.scale
        if not likelihood.noise:
            family |= {"noise_prior": rows.units.spread, "noise_floor": NOISE_FLOOR * rows.units.spread}
    link = {"centre": float(rows.y_scaling.centre), "scale": float(rows.y_scaling.scale)}
    return {"size": density.size, "layers": layers, "likelihood": family, "link": link}
