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
        d = len(self.base)
        mean = self.frame.place(parameters[:d])
        if self.base.ndim == 1:
            return Gaussian(mean, self.base * np.exp(parameters[d:]))
        return Gaussian(mean, self.base @ _triangle(np, parameters, d))


@dataclass(frozen=True, eq=False)
class Approximation:
    """What an optimiser found: a Gaussian, the ELBO on the way there by epoch, and any problems."""

    q: Gaussian
    elbo: np.ndarray
    epochs: np.ndarray
    problems: list[str]


def placed(xp: Any, parameters: Any, centre: Any, frame: Any, base: Any, z: Any) -> Any:
    """A member's points for draws `z`, in NumPy or JAX. It forms no root, which is a product of matrices."""
    d = len(centre)
    mean = centre + stretch(frame, parameters[:d])
    if base.ndim == 1:
        return mean + stretch(base * xp.exp(parameters[d : 2 * d]), z)
    return mean + stretch(base, stretch(_triangle(xp, parameters, d), z))


def elbo_gradient(xp: Any, parameters: Any, frame: Any, base: Any, z: Any, gradients: Any) -> Any:
    """The ELBO's gradient, from the density's gradients at the member's points for draws `z`."""
    d = len(base)
    shift, pulled = pull_back(frame, gradients.mean(0)), pull_back(base, gradients)
    parts = [shift, xp.mean(pulled * z, axis=0) * xp.exp(parameters[d : 2 * d]) + 1]
    if base.ndim == 2:
        below = np.ravel_multi_index(np.tril_indices(d, -1), (d, d))
        parts.append((pulled.T @ z / len(z)).ravel()[below])
    return xp.concatenate(parts)


def _triangle(xp: Any, parameters: Any, d: int) -> Any:
    places = np.zeros((d, d), np.int32)
    places[np.tril_indices(d, -1)] = np.arange(2 * d, len(parameters))
    return xp.where(places > 0, parameters[places], 0) + xp.diag(xp.exp(parameters[d : 2 * d]))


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
