"""Gaussian approximations as vectors of parameters, scaled so that the ELBO's curvature is near one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from bnnzoo.inference.core.gaussian import Gaussian, pull_back, stretch


@dataclass(frozen=True, eq=False)
class Family:
    """Gaussians around a starting one.

    The mean is `frame.place(shift)`. The root is `base`, times the diagonal `exp(log_scale)`, times a lower
    triangle with a unit diagonal. So the triangle's entries keep their size as the scales grow. Mean-field
    has a diagonal base and no triangle, so it stays independent in the model's own coordinates however the
    mean is preconditioned.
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
        mean, scales = self.frame.place(parameters[:d]), np.exp(parameters[d : 2 * d])
        if self.base.ndim == 1:
            return Gaussian(mean, self.base * scales)
        return Gaussian(mean, (self.base * scales) @ _correlated(np, parameters[2 * d :], np.eye(d)).T)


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
    mean, scales = centre + stretch(frame, parameters[:d]), xp.exp(parameters[d : 2 * d])
    if base.ndim == 1:
        return mean + base * scales * z
    return mean + stretch(base, scales * _correlated(xp, parameters[2 * d :], z))


def elbo_gradient(xp: Any, parameters: Any, frame: Any, base: Any, z: Any, gradients: Any) -> Any:
    """The ELBO's gradient, from the density's gradients at the member's points for draws `z`."""
    d = len(base)
    shift, scales = pull_back(frame, gradients.mean(0)), xp.exp(parameters[d : 2 * d])
    pulled = pull_back(base, gradients)
    if base.ndim == 1:
        return xp.concatenate([shift, xp.mean(pulled * z, axis=0) * scales + 1])
    spread = xp.mean(pulled * _correlated(xp, parameters[2 * d :], z), axis=0) * scales + 1
    below = xp.tril((pulled * scales).T @ z[:, :-1] / len(z), -1).ravel()
    return xp.concatenate([shift, spread, (below + below[::-1])[: len(below) // 2]])


def _correlated(xp: Any, entries: Any, z: Any) -> Any:
    """Draws times the triangle with a unit diagonal and these entries below it.

    Followed by their mirror image, the entries fill d rows of d - 1, and each falls once below the diagonal.
    """
    d = z.shape[1]
    below = xp.tril(xp.concatenate([entries, entries[::-1]]).reshape(d, d - 1), -1)
    return z + z[:, :-1] @ below.T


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
