"""The problems. Those in `FROZEN` are for one run with the settings frozen, and never for development."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.suite import laws
from benchmarks.suite.laws import Law, gaussian

WILD = 9_999.0


def line(x: np.ndarray) -> np.ndarray:
    """Every input has a slope."""
    return x @ np.linspace(1.5, -0.5, x.shape[1])


def curve(x: np.ndarray) -> np.ndarray:
    """Additive and smooth in three inputs."""
    return 1.5 * x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 2] ** 2 / 2


def wave(x: np.ndarray) -> np.ndarray:
    """A sine of one input."""
    return 3 * np.sin(2 * x[:, 0])


def bump(x: np.ndarray) -> np.ndarray:
    """A hill in two inputs."""
    return 4 * np.exp(-(x[:, 0] ** 2 + (x[:, 1] - 0.5) ** 2) / 2) - 1


def product(x: np.ndarray) -> np.ndarray:
    """An interaction, and a saturating effect."""
    return x[:, 0] * x[:, 1] + 2 * np.tanh(x[:, 2])


def friedman(x: np.ndarray) -> np.ndarray:
    """Friedman's first function, for inputs of about unit SD."""
    u = x / np.sqrt(12) + 0.5
    return (
        10 * np.sin(np.pi * u[:, 0] * u[:, 1]) + 20 * (u[:, 2] - 0.5) ** 2 + 10 * u[:, 3] + 5 * u[:, 4]
    ) / 3


def steps(x: np.ndarray) -> np.ndarray:
    """Jumps in two inputs."""
    return np.floor(1.5 * x[:, 0]) % 3 + 2 * (x[:, 1] > 0.3)


def chirp(x: np.ndarray) -> np.ndarray:
    """A sine that speeds up."""
    return 2 * np.sin(2 * (x[:, 0] + 2) ** 2)


def teeth(x: np.ndarray) -> np.ndarray:
    """A sawtooth, beside a kink."""
    return 2 * (1.2 * x[:, 0] % 1) + np.abs(x[:, 1])


@dataclass(frozen=True)
class Problem:
    """A signal, a law of y around it, and how the table shows the inputs.

    Attributes
    ----------
    inputs
        "uniform", "normal", or "skewed", where the table holds exp(1.5 x).
    levels
        The number of levels of an added category, each with its own effect.
    wild
        "X" or "y", in which one training row in 250 then holds 9999.
    """

    rows: int
    columns: int
    signal: Callable[[np.ndarray], np.ndarray]
    law: Law
    inputs: str = "uniform"
    levels: int = 0
    wild: str = ""

    @property
    def smooth(self) -> bool:
        """Whether the truth is smooth, in at most five inputs."""
        return self.signal not in (steps, chirp, teeth) and self.columns <= 5 and not self.levels

    def sample(self, rows: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray, Any]:
        """Clean rows, their y, and its true law."""
        shape = (rows, self.columns)
        x = np.sqrt(3) * rng.uniform(-1, 1, shape) if self.inputs == "uniform" else rng.normal(size=shape)
        table = pd.DataFrame(np.exp(1.5 * x) if self.inputs == "skewed" else x).add_prefix("x")
        signal = self.signal(x)
        if self.levels:
            level = rng.permutation(np.arange(rows) % self.levels)
            table["site"] = [f"site {each}" for each in level]
            signal = signal + np.random.default_rng(self.levels).normal(size=self.levels)[level]
        law = self.law(signal)
        return table, law.rvs(random_state=rng), law

    def training(self, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
        """The rows to fit, with any wild cells."""
        table, y, _ = self.sample(self.rows, rng)
        if self.wild == "X":
            table.iloc[::250, 0] = WILD
        if self.wild == "y":
            y[::250] = WILD
        return table, y


DEVELOPMENT = {
    "line-20": Problem(20, 2, line, gaussian(1.0)),
    "line-150": Problem(150, 5, line, gaussian(2.0), "normal"),
    "wave-200": Problem(200, 1, wave, gaussian(0.5)),
    "curve-200": Problem(200, 5, curve, gaussian(0.5)),
    "curve-quiet-500": Problem(500, 5, curve, gaussian(0.05)),
    "friedman-100": Problem(100, 5, friedman, gaussian(0.5)),
    "product-fanning-1000": Problem(1_000, 5, product, laws.fanning(1.0), "normal"),
    "friedman-6000": Problem(6_000, 10, friedman, gaussian(0.33)),
    "steps-500": Problem(500, 5, steps, gaussian(0.3)),
    "chirp-1000": Problem(1_000, 1, chirp, gaussian(0.3)),
    "heavy-500": Problem(500, 5, curve, laws.heavy(0.5, 3)),
    "log-normal-500": Problem(500, 5, product, laws.log_normal(0.5)),
    "zeros-500": Problem(500, 5, curve, laws.ManyZeros),
    "rounded-500": Problem(500, 5, bump, laws.Rounded),
    "counts-500": Problem(500, 5, curve, laws.counts),
    "wild-x-500": Problem(500, 5, curve, gaussian(0.5), "normal", wild="X"),
    "wild-y-500": Problem(500, 5, curve, gaussian(0.5), "normal", wild="y"),
    "skewed-x-500": Problem(500, 5, curve, gaussian(0.5), "skewed"),
    "noise-columns-500": Problem(500, 203, curve, gaussian(0.5), "normal"),
    "levels-1500": Problem(1_500, 3, curve, gaussian(0.5), levels=150),
    "two-classes-200": Problem(200, 5, product, laws.two_classes(1.5)),
    "rare-class-3000": Problem(3_000, 5, curve, laws.two_classes(1.0, -6.5)),
    "four-classes-500": Problem(500, 5, curve, laws.ordered_classes(4)),
    "bump-20000": Problem(20_000, 5, bump, gaussian(1.0), "normal"),
}
FROZEN = {
    "bump-30": Problem(30, 2, bump, gaussian(0.5)),
    "line-quiet-100": Problem(100, 4, line, gaussian(0.1)),
    "bump-noisy-250": Problem(250, 3, bump, gaussian(1.5), "normal"),
    "friedman-quiet-800": Problem(800, 5, friedman, gaussian(0.1)),
    "teeth-2000": Problem(2_000, 4, teeth, gaussian(0.2)),
    "skewed-y-400": Problem(400, 4, product, laws.skewed(1.0)),
    "heavy-wild-y-700": Problem(700, 3, bump, laws.heavy(0.3, 4), wild="y"),
    "zeros-skewed-x-1500": Problem(1_500, 4, product, laws.ManyZeros, "skewed"),
    "counts-wild-x-300": Problem(300, 3, product, laws.counts, wild="X"),
    "noise-columns-1000": Problem(1_000, 205, friedman, gaussian(0.5)),
    "levels-rounded-3000": Problem(3_000, 3, product, laws.Rounded, levels=150),
    "fanning-15000": Problem(15_000, 8, curve, laws.fanning(0.5), "normal"),
    "five-classes-1200": Problem(1_200, 6, bump, laws.ordered_classes(5)),
    "rare-class-2000": Problem(2_000, 4, product, laws.two_classes(1.5, -7.3)),
}
PROBLEMS = DEVELOPMENT | FROZEN
