"""An exact conjugate method in NumPy, so that the engine's tests start their workers in a moment."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np


def with_intercept(X):
    return np.column_stack([np.ones(len(X)), X])


@dataclass(frozen=True)
class Exact:
    """The posterior of a line under N(0, 1) weights and unit noise, with its SD times `width`."""

    width: float = 1.0
    draws: int = 400

    def fit(self, X, y, *, seed):
        design = with_intercept(X)
        covariance = np.linalg.inv(design.T @ design + np.eye(design.shape[1]))
        noise = np.random.default_rng(seed).standard_normal((self.draws, design.shape[1]))
        weights = covariance @ design.T @ y + self.width * noise @ np.linalg.cholesky(covariance).T
        return lambda X: weights @ with_intercept(X).T


@dataclass(frozen=True)
class Gated:
    """`Exact`, but while the file `closed` exists, every fit after a worker's first few waits for it to go.

    A waiting worker leaves its process id in the folder, so a test can act at a known point of a run.
    """

    folder: str
    free: int = 3

    def fit(self, X, y, *, seed):
        folder, pid = Path(self.folder), os.getpid()
        (folder / f"fit-{pid}-{seed}").touch()
        while (folder / "closed").exists() and len(list(folder.glob(f"fit-{pid}-*"))) > self.free:
            (folder / f"waiting-{pid}").touch()
            time.sleep(0.02)
        return Exact().fit(X, y, seed=seed)


@dataclass(frozen=True)
class Fatal:
    """`Exact`, but it kills its own worker the first `times` that it sees the data starting with `first`."""

    folder: str
    first: float
    times: int

    def fit(self, X, y, *, seed):
        if y[0] == self.first and len(list(Path(self.folder).iterdir())) < self.times:
            (Path(self.folder) / str(os.getpid())).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return Exact().fit(X, y, seed=seed)
