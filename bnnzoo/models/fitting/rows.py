"""The checked table as one model reads it: with a likelihood, and the scaling of X and y."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bnnzoo.data.dataset import Dataset, Lacking, NewRows
from bnnzoo.data.scaling import RobustScaling, Scaling, Standardize
from bnnzoo.data.target import Labels
from bnnzoo.data.terms import Terms, TermValues
from bnnzoo.models.likelihoods.amounts import Amounts
from bnnzoo.models.likelihoods.bernoulli import Bernoulli
from bnnzoo.models.likelihoods.binomial import Binomial
from bnnzoo.models.likelihoods.categorical import Categorical
from bnnzoo.models.likelihoods.gaussian import Gaussian
from bnnzoo.models.likelihoods.ordinal import Ordinal
from bnnzoo.models.likelihoods.poisson import Poisson
from bnnzoo.models.likelihoods.protocol import BaseLikelihood, Likelihood, Units, member
from bnnzoo.models.likelihoods.responses import Response, response_of
from bnnzoo.models.likelihoods.weibull import Weibull
from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.types import ColumnLike

_BY_KIND: dict[str, Likelihood] = {
    "binary": Bernoulli(),
    "classes": Categorical(),
    "ordered": Ordinal(),
    "numbers": Gaussian(),
}
IMPLIED: dict[str, Likelihood] = {name: one for one in (Binomial(), Weibull()) for name in one.columns}
"""The columns that imply a likelihood."""


def implied_by(terms: Iterable[str]) -> Likelihood | None:
    """The likelihood that terms of these names imply, if any do."""
    names = set(terms)
    return next((one for name, one in (IMPLIED | {"exposure": Poisson()}).items() if name in names), None)


def default_likelihood(table: Dataset) -> Likelihood:
    """The likelihood that a table gets if none is named."""
    return implied_by(table.terms.given()) or _BY_KIND[table.kind]


def own_columns(likelihood: Likelihood | None) -> Mapping[str, float]:
    """The columns that a fit with this likelihood takes, besides the four that every fit does."""
    return member(likelihood, "columns")


def _ceiling(table: Dataset, response: Response) -> float | None:
    """At twice the largest y for a unit of exposure, so that the rows themselves hardly ever reach it."""
    y = response.encode(table.y)
    if not (seen := (y > 0) & (table.weights > 0)).any():
        return None
    shift = 0.0 if table.terms.shift is None else table.terms.shift[seen]
    return float(np.max(np.log(2.0 * y[seen]) - shift)) - response.level


@dataclass(frozen=True, eq=False, kw_only=True)
class Rows(Dataset):
    """All training rows of a fit. X is encoded, and y is in the user's units or labels.

    Attributes
    ----------
    guessed
        The likelihood was chosen from y.
    ceiling
        The architecture's output above which a mean with a log link grows linearly. See `design.bent`.
    """

    likelihood: Likelihood
    guessed: bool
    x_scaling: Scaling
    response: Response
    ceiling: float | None = None

    @classmethod
    def of(
        cls, table: Dataset, likelihood: Likelihood | None, standardize: Standardize, scale_X: bool = True
    ) -> Self:
        """A table as a model with these settings reads it. Images and token ids are never standardised."""
        if len(table) < 2:
            raise InputError("A fit needs at least two rows, but there is 1 sample.")
        chosen = likelihood or default_likelihood(table)
        for name in table.terms.own.keys() - own_columns(chosen).keys():
            instead = f", or use {IMPLIED[name]!r}" if name in IMPLIED else ""
            raise InputError(f"{chosen!r} takes no {name}. Leave that out{instead}.")
        if isinstance(chosen, BaseLikelihood):
            chosen, table = chosen.resolved(table)
        response_of(chosen).check_terms(table.terms, chosen)
        response = response_of(chosen).of(table, standardize)
        X, scale_X = table.X[table.copies()], scale_X and table.X.ndim == 2 and table.X.dtype.kind == "f"
        robust = standardize == "robust" and scale_X
        return cls(
            table.X,
            response.checked(table.y),
            table.target,
            replace(table.encoder, training=table.X),
            table.terms,
            table.kind,
            order=table.order,
            likelihood=chosen,
            guessed=likelihood is None,
            x_scaling=RobustScaling.fitted(X)
            if robust
            else Scaling.of_inputs(X, bool(standardize) and scale_X),
            response=response,
            ceiling=_ceiling(table, response) if robust and isinstance(chosen, Poisson | Amounts) else None,
        )

    @property
    def task(self) -> str:
        """The name of the kind of y."""
        return self.response.task

    @property
    def labels(self) -> Labels | None:
        """The classes, if y has any."""
        return self.response.labels

    @property
    def y_scaling(self) -> Scaling:
        """From y in the user's units to the model's."""
        return self.response.scaling

    @property
    def units(self) -> Units:
        """The same, as a likelihood is told it."""
        return self.response.units

    @property
    def outputs(self) -> int:
        """The number of outputs that the network needs."""
        return member(self.likelihood, "outputs")(len(self.labels.values) if self.labels else 0)

    @property
    def output_names(self) -> list[object]:
        """A label for each output, or for each class where the function has a value for each."""
        if self.labels and (self.response.per_class or self.outputs == len(self.labels.values)):
            return self.labels.values.tolist()
        return ["mean", "noise"] if self.outputs == 2 else list(range(self.outputs))

    @property
    def neutral(self) -> Mapping[str, float]:
        return {**super().neutral, **own_columns(self.likelihood)}

    @cached_property
    def has_intercepts(self) -> bool:
        """Whether each group has a random intercept.

        That takes two groups. Where each is a single row, only counts can tell its intercept from its noise.
        """
        groups, counts = self.terms.groups, self.response.discrete and not self.labels
        if groups is None or len(self.terms.group_labels) < 2:
            return False
        return counts or len(np.unique(groups)) < len(groups)

    def new_terms(self, X: NewRows, options: TermValues, lacking: Lacking) -> Terms:
        if self.response.censored and lacking != "refuse" and options.get("censored") is None:
            options = {**options, "censored": 0}  # it belongs to y, so a prediction does not need it
        return super().new_terms(X, options, lacking)

    def new_rows(self, X: NewRows, y: ColumnLike, options: TermValues, missing: str = "refuse") -> Dataset:
        rows = super().new_rows(X, y, options, missing)
        self.response.check_rows(rows)
        return rows

    def strata(self) -> np.ndarray | None:
        """Each row's class, which a split keeps in proportion."""
        return self.response.encode(self.y) if self.labels else None

    def own_values(self, terms: Terms, rows: int) -> dict[str, np.ndarray]:
        """The likelihood's own columns at some rows. One that `terms` lacks has its declared value."""
        declared = own_columns(self.likelihood).items()
        return {name: terms.own.get(name, np.full(rows, float(value))) for name, value in declared}
