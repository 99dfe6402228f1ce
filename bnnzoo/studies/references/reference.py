"""A posterior that others are measured against."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from bnnzoo.data.encoder import Encoded
from bnnzoo.inference.core.result import Report
from bnnzoo.models.model import PreparedModel
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.runtime.errors import InputError
from bnnzoo.studies.references.certificate import bulk_ess, failures, uncertified
from bnnzoo.studies.references.quantities import Fit, FreeVariables, LinkAtPoints

if TYPE_CHECKING:
    import pymc as pm

MOST_DRAWS = 8_000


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
        A row for each `check`, with its `value`, its `limit`, and whether it `passed`.
    runs
        For the "main" and the "second" run: the `backend`, its `settings`, and the `gradients` it took.
    vectors, log_densities
        A few draws as unconstrained vectors, and the log density of each when the reference was made.
    command
        For a shipped reference, the command that makes it again.
    """

    name: str
    prepared: PreparedModel | pm.Model
    quantities: LinkAtPoints | FreeVariables
    draws: np.ndarray
    moments: pd.DataFrame
    certificate: pd.DataFrame
    runs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    vectors: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    log_densities: np.ndarray = field(default_factory=lambda: np.empty(0))
    command: str | None = None

    @classmethod
    def from_fit(
        cls, prepared: PreparedModel | pm.Model, fit: Fit, *, points: Any = None, name: str | None = None
    ) -> Self:
        """An uncertified reference from one fit of `prepared`: a `Posterior`, or a PyMC model's DataTree."""
        quantities: LinkAtPoints | FreeVariables
        if isinstance(fit, Posterior):
            quantities = LinkAtPoints.of(fit.design.rows, points)
        elif points is not None:
            raise InputError("A PyMC model is judged on its free variables. Leave out points.")
        else:
            quantities = FreeVariables.of(prepared, fit)
        values, run = quantities.values(fit), summary_of(fit)
        moments = _moments(values).assign(inside=np.repeat(quantities.inside, quantities.outputs))
        moments.index = pd.Index(quantities.labels(), name="quantity")
        draws = thinned(values, MOST_DRAWS)
        return cls(name or run["backend"], prepared, quantities, draws, moments, uncertified(), {"main": run})

    @property
    def certified(self) -> bool:
        """Whether every check passed."""
        return bool(self.certificate["passed"].all())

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
        """Which points lie within the data's range. Those in a gap do not."""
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

    def __repr__(self) -> str:
        verdict = "certified" if self.certified else "not certified"
        methods = " and ".join(run["backend"] for run in self.runs.values())
        head = f"Reference {self.name!r}: {verdict}, {len(self.moments):,} quantities, from {methods}"
        return "\n".join([head, *(f"  - {problem}" for problem in self.problems)])


def thinned(values: np.ndarray, most: int) -> np.ndarray:
    """At most that many evenly spaced draws in all, of an array (chain, draw, ...)."""
    chains, length = values.shape[:2]
    return values[:, np.linspace(0, length - 1, min(length, max(most // chains, 1))).round().astype(int)]


def summary_of(fit: Fit) -> dict[str, Any]:
    """What a reference records of a run, as plain values."""
    run = fit if isinstance(fit, Posterior) else Report.of(fit)
    gradients = None if np.isnan(run.cost.gradients) else float(run.cost.gradients)
    return {"backend": run.backend, "settings": dict(run.settings), "gradients": gradients}


def _moments(values: np.ndarray) -> pd.DataFrame:
    flat = values.reshape(-1, values.shape[-1])
    squares = (flat - flat.mean(0)) ** 2
    lower, upper = np.quantile(flat, [0.025, 0.975], axis=0)
    columns = {"mean": flat.mean(0), "variance": squares.mean(0), "square_variance": squares.var(0)}
    return pd.DataFrame(columns | {"lower": lower, "upper": upper, "ess": bulk_ess(values)})
