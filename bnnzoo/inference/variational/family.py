"""Gaussian approximations as vectors of parameters, scaled so that the ELBO's curvature is near one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from bnnzoo.inference.core.gaussian import Gaussian, pull_back, stretch


@dataclass(frozen=True, eq=False)
class Family:
    """Gaussians around a starting one.

    The mean is `frame.place(shift)`. The root is `base` times a lower triangle with diagonal
    `exp(log_scale)`. Mean-field has a diagonal base and no triangle, so it stays independent in the
    model's own coordinates however the mean is preconditioned.
    """

    frame: Gaussian
    base: np.ndarray

    @classmethod
    def around(cls, frame: Gaussian, *, full: bool) -> "Family":
        """The family whose zero is the optimum if the posterior is `frame`."""
        if full:
            return cls(frame, frame.root if frame.root.ndim == 2 else np.diag(frame.root))
        return cls(frame, frame.root if frame.root.ndim == 1 else np.diag(frame.precision()) ** -0.5)

    @property
    def size(self) -> int:
        """The number of variational parameters."""
        d = len(self.base)
        return 2 * d + (d * (d - 1) // 2 if self.base.ndim == 2 else 0)

    def gaussian(self, parameters: np.ndarray) -> Gaussian:
        """The member with these parameters."""
        return Gaussian(*unpack(np, parameters, self.frame.centre, self.frame.root, self.base))

    def gradient(self, parameters: np.ndarray, z: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """The ELBO's gradient, from the density's gradients at the member's points for draws `z`."""
        d = len(self.base)
        shift = pull_back(self.frame.root, gradients.mean(0))
        pulled = pull_back(self.base, gradients)
        parts = [shift, np.mean(pulled * z, axis=0) * np.exp(parameters[d : 2 * d]) + 1]
        if self.base.ndim == 2:
            parts.append((pulled.T @ z / len(z))[np.tril_indices(d, -1)])
        return np.concatenate(parts)


@dataclass(frozen=True, eq=False)
class Approximation:
    """What an optimiser found: a Gaussian, the ELBO on the way there by epoch, and any problems."""

    q: Gaussian
    elbo: np.ndarray
    epochs: np.ndarray
    problems: list[str]


def unpack(xp: Any, parameters: Any, centre: Any, frame: Any, base: Any) -> tuple[Any, Any]:
    """The mean and root for a parameter vector, in NumPy or JAX."""
    d = len(centre)
    mean, scales = centre + stretch(frame, parameters[:d]), xp.exp(parameters[d : 2 * d])
    if base.ndim == 1:
        return mean, base * scales
    places = np.zeros((d, d), np.int32)
    places[np.tril_indices(d, -1)] = np.arange(2 * d, len(parameters))
    return mean, base @ (xp.where(places > 0, parameters[places], 0) + xp.diag(scales))


def entropy(gaussian: Gaussian) -> float:
    """The differential entropy."""
    root = gaussian.root
    volume = np.log(root).sum() if root.ndim == 1 else np.linalg.slogdet(root)[1]
    return float(volume + 0.5 * len(root) * np.log(2 * np.pi * np.e))


def balanced_normals(count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Standard normal draws in opposite pairs, stratified, and with exactly unit covariance.

    An average over them is exact for a quadratic, so they find a Gaussian posterior's optimum exactly.
    `count` must be over twice `size`.
    """
    half = count // 2
    strata = (np.arange(half)[:, None] + 0.5 + np.zeros(size)) / half
    z = ndtri(0.5 + 0.5 * rng.permuted(strata, axis=0)) * rng.choice([-1.0, 1.0], (half, size))
    values, vectors = np.linalg.eigh(z.T @ z / half)
    z = z @ (vectors / np.sqrt(values)) @ vectors.T
    return np.concatenate([z, -z])
