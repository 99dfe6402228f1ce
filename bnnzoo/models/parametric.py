"""The base of a user's own model, given as a formula."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from bnnzoo.data.terms import TermOptions
from bnnzoo.models.fitting.architecture import Architecture
from bnnzoo.models.fitting.design import Design
from bnnzoo.models.fitting.options import check_parts
from bnnzoo.models.fitting.rows import Standardize, read_rows
from bnnzoo.models.likelihoods.protocol import Likelihood
from bnnzoo.models.model import BaseModel
from bnnzoo.models.prepared import Prepared
from bnnzoo.models.priors.normal import Normal
from bnnzoo.models.priors.protocol import Prior
from bnnzoo.runtime import seeds


@dataclass(frozen=True, kw_only=True)
class ParametricModel(BaseModel, Architecture):
    """Subclass this with `shapes` and `link`, for a model that takes any prior, likelihood and backend.

    Parameters
    ----------
    prior, likelihood, standardize
        As for `LastLayer`. A prior with no scale of its own has scale 1, in the model's units.
    """

    prior: Prior = Normal()  # noqa: RUF009
    likelihood: Likelihood | None = None
    standardize: Standardize = True

    def __post_init__(self) -> None:
        check_parts(self.parts())

    def architecture(self) -> Architecture:
        return self

    def prepare(
        self,
        X: Any,
        y: Any,
        *,
        seed: int | None = None,
        progress: bool = True,
        missing: str = "refuse",
        **terms: Unpack[TermOptions],
    ) -> Prepared:
        """Check and encode the rows, all of which go to PyMC."""
        rows = read_rows(X, y, self.likelihood, self.standardize, missing, **terms)
        design = Design(rows, np.arange(len(rows.y)), architecture=self)
        return Prepared(self, design, seeds.resolve(seed), {})
