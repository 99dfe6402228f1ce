"""The training rows, with everything that maps the user's X and y to the model's and back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Unpack

import numpy as np

from bnnzoo.data.dataset import encode
from bnnzoo.data.encoder import Encoder
from bnnzoo.data.robust import RobustScaling, by_quantiles
from bnnzoo.data.scaling import Scaling
from bnnzoo.data.target import Labels, as_counts, as_numbers, as_series
from bnnzoo.data.terms import TermOptions, Terms, of_new_rows
from bnnzoo.models.likelihoods.bernoulli import Bernoulli
from bnnzoo.models.likelihoods.categorical import Categorical
from bnnzoo.models.likelihoods.gaussian import Gaussian
from bnnzoo.models.likelihoods.poisson import Poisson
from bnnzoo.models.likelihoods.protocol import Likelihood, Response, Units, member
from bnnzoo.runtime.errors import DataWarning, InputError, warn
from bnnzoo.runtime.spec import shareable

type Lacking = Literal["allow", "warn", "refuse"]
type Standardize = bool | Literal["robust"]

_LIKELIHOODS: dict[str, Callable[[], Likelihood]] = {
    "binary": Bernoulli,
    "classes": Categorical,
    "numbers": Gaussian,
}
# Of y's spread: the width given to a value that many rows share. A narrower spike holds a mixture's other
# components near it, and so drags the mean.
_SPIKE = 0.15
_SPIKE_SHARE, _FEWEST_IN_SPIKE = 0.05, 5


@dataclass(frozen=True, eq=False)
class Rows:
    """All training rows of a fit.

    Attributes
    ----------
    X, y
        Encoded inputs, and y in the user's units or labels.
    guessed
        The likelihood was chosen from y.
    terms
        Any exposure, offset, weights and groups, in the user's units.
    """

    X: np.ndarray
    y: np.ndarray
    target: str | None
    encoder: Encoder
    labels: Labels | None
    likelihood: Likelihood
    guessed: bool
    x_scaling: Scaling
    y_scaling: Scaling
    units: Units
    terms: Terms = field(default_factory=Terms)

    def __post_init__(self) -> None:
        object.__setattr__(self, "encoder", replace(self.encoder, training=self.X))

    @property
    def task(self) -> Response:
        """What y is."""
        return member(self.likelihood, "task")

    @property
    def outputs(self) -> int:
        """The number of outputs that the network needs."""
        return member(self.likelihood, "outputs")(len(self.labels.values) if self.labels else 0)

    @property
    def output_names(self) -> list[Any]:
        """A label for each output."""
        if self.labels and self.outputs == len(self.labels.values):
            return self.labels.values.tolist()
        return ["mean", "noise"] if self.outputs == 2 else list(range(self.outputs))

    def response(self, y: Any, rows: int | None = None) -> np.ndarray:
        """Any y, checked, as the model sees it: standardised, or as whole numbers for counts and classes."""
        if self.labels:
            return self.labels.encode(as_series(y, rows))
        if self.task == "counts":
            return as_counts(y, rows).astype(np.int64)
        return self.y_scaling.apply(as_numbers(y, rows))

    def reported(self, values: np.ndarray) -> np.ndarray:
        """Values of the model's y in the user's units or labels."""
        if self.labels:
            return self.labels.values[values]
        return self.y_scaling.undo(values) if self.task == "real" else values

    def strata(self) -> np.ndarray | None:
        """Each row's class, which a split keeps in proportion."""
        return self.response(self.y) if self.labels else None

    def new_terms(self, X: Any, options: Mapping[str, Any], lacking: Lacking) -> Terms:
        """The terms of new rows. `lacking` applies if the fit had an exposure or offset, and they do not."""
        terms = of_new_rows(X, options, self.terms)
        for name in self.terms.shifting().keys() - terms.shifting().keys():
            column, neutral = self.terms.columns.get(name), int(name == "exposure")
            cause = (
                f"The fit had an {name}, but these rows have {f'no column {column!r}' if column else 'none'}"
            )
            if lacking == "refuse":
                raise InputError(f"{cause}. Pass {name}=, since their y cannot be scored without it.")
            if lacking == "warn":
                warn(
                    f"{cause}, so it is taken as {neutral}. Pass {name}={neutral} if that is meant.",
                    DataWarning,
                )
        return terms

    def shift(self, terms: Terms) -> np.ndarray | None:
        """What these terms add to the link, in the model's units."""
        _check_terms(terms, self.likelihood)
        return None if terms.shift is None else terms.shift / self.units.scale


def read_rows(
    X: Any,
    y: Any,
    likelihood: Likelihood | None,
    standardize: Standardize,
    missing: str,
    *,
    keras: str | None = None,
    **terms: Unpack[TermOptions],
) -> Rows:
    """Check and encode the rows of a fit.

    With `keras` X may have any shape. A "trained" network gets it as it is. So does an "untrained" one,
    unless X is a table of real numbers: images and token ids are not ours to standardise.
    """
    plain = isinstance(X, np.ndarray) and X.ndim <= 2 and X.dtype.kind == "f"
    data = encode(X, y, missing=missing, tensor=keras is not None and not plain, **terms)
    if len(data.y) < 2:
        raise InputError("A fit needs at least two rows, but there is 1 sample.")
    rates = data.terms.exposure is not None
    if likelihood is None:
        data.note_guess()
    chosen = likelihood or (Poisson() if rates else _LIKELIHOODS[data.task]())
    _check_terms(data.terms, chosen)
    task, labels, values = member(chosen, "task"), None, data.y
    if task in ("binary", "classes"):
        labels = Labels.of(values)
        if task == "binary" and len(labels.values) > 2:
            raise InputError(
                f"{chosen!r} takes two classes, but y has {len(labels.values)}. Use Categorical()."
            )
    else:
        values = as_counts(values) if task == "counts" else as_numbers(values)
    table = keras != "trained" and data.X.ndim == 2 and data.X.dtype.kind == "f"
    y_scaling, units, robust = Scaling.of(values, False), Units(), standardize == "robust"
    copies = data.terms.copies(data.X[0].size)
    if task == "real":
        net = (values if data.terms.offset is None else values - data.terms.offset)[copies]
        own = by_quantiles(net) if robust else Scaling.of(net)
        y_scaling = own if standardize else y_scaling
        unit = float(y_scaling.scale)
        spike = _SPIKE * float(own.scale) if robust and _has_spike(net) else 0.0
        units = Units(unit, float(own.scale) / unit, max(_rounding(values[copies]), spike) / unit)
    x_scaling = Scaling.of(data.X[copies], bool(standardize) and table)
    if robust and table:
        x_scaling = RobustScaling.fitted(data.X[copies])
    guessed = likelihood is None
    return Rows(
        data.X,
        values,
        data.target,
        data.encoder,
        labels,
        chosen,
        guessed,
        x_scaling,
        y_scaling,
        units,
        data.terms,
    )


def _check_terms(terms: Terms, likelihood: Likelihood) -> None:
    task = member(likelihood, "task")
    if terms.exposure is not None and task != "counts":
        raise InputError(
            f"An exposure multiplies the rate of counts, so {likelihood!r} cannot take one. "
            "Use Poisson() or NegativeBinomial(), or give an offset."
        )
    if terms.offset is not None and task == "classes":
        raise InputError("An offset is added to one link, but more than two classes have a link each.")
    if terms.offset is not None and task == "real" and not shareable(likelihood):
        raise InputError("With your own likelihood for a real y, subtract the offset from y yourself.")


def _has_spike(y: np.ndarray) -> bool:
    """Whether one value, as a zero often does, takes up a share of the rows."""
    return bool(np.unique(y, return_counts=True)[1].max() >= max(_SPIKE_SHARE * len(y), _FEWEST_IN_SPIKE))


def _rounding(y: np.ndarray) -> float:
    """The SD of a uniform error as wide as the smallest step between y's values, if some are tied."""
    distinct = np.unique(y)
    return float(np.diff(distinct).min() / np.sqrt(12)) if 1 < len(distinct) < len(y) else 0.0
