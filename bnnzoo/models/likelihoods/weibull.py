"""The likelihood for times to an event, some of which may be censored on the right."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy import special

from bnnzoo.data.dataset import Dataset
from bnnzoo.data.scaling import Standardize
from bnnzoo.data.target import as_numbers, refuse_rows
from bnnzoo.data.terms import Terms
from bnnzoo.models.likelihoods.protocol import Law, Likelihood, Parameters, SurrogateLoss, Symbol, Task, Units
from bnnzoo.models.likelihoods.responses import Unscaled
from bnnzoo.runtime.errors import InputError

_LARGEST_LOG = 300.0  # so that a square is still finite
_FAR_HAZARD = 500.0  # beyond it survival underflows, and the mean residual time has its asymptotic form


class Times(Unscaled):
    """Positive times. Where a row is censored, its event came later than y."""

    task = "times"
    log_link = censored = True
    support = (0.0, np.inf)
    link_name = "log time"

    @classmethod
    def of(cls, table: Dataset, standardize: Standardize) -> Self:
        """The link is centred on the log of the time at risk for each event, so y's unit does not matter."""
        cls.check_rows(table)
        if not (events := table.weights @ (1 - _censored(table))):
            raise InputError(
                "Every row is censored, so no event was seen. censored must be True where the event came "
                "later than y. If your column marks the events, pass its opposite."
            )
        offset = 0.0 if table.terms.offset is None else table.terms.offset
        return cls.at_level(np.log(table.weights @ (table.y * np.exp(-offset)) / events))

    @classmethod
    def check_terms(cls, terms: Terms, likelihood: Likelihood) -> None:
        if terms.exposure is not None:
            raise InputError("Times take no exposure: y is itself the time at risk.")
        if (censored := terms.own.get("censored")) is not None:
            advice = (
                "It must be True or 1 where the event came later than y, and otherwise False or 0. If 1 "
                "means censored and 2 an event, pass censored=status == 1 (--censored status=1)."
            )
            refuse_rows("censored", (censored != 0) & (censored != 1), None, "other value", advice)

    @classmethod
    def check_rows(cls, table: Dataset) -> None:
        y = as_numbers(table.y if table.raw_y is None else table.raw_y)
        advice = "A time must be above 0. If a 0 means within the first unit of time, make it half a unit."
        refuse_rows("y", y <= 0, table.index, "zero or negative value", advice)

    @classmethod
    def stand_in(cls, rows: int) -> np.ndarray:
        return np.linspace(0.5, 1.5, rows)

    def cdf_range(self, law: Law, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        below = law.cdf(values)
        return below, np.where(law.censored == 1, 1.0, below)

    def completed(self, law: Law, y: np.ndarray) -> np.ndarray:
        return np.where(law.censored == 1, law.mean_beyond(y), y)

    def recorded[T: Dataset](self, table: T, y: np.ndarray) -> T:
        """A row that was censored is followed for as long again, and any other until its event."""
        limit = np.where(_censored(table) == 1, table.y, np.inf)
        terms = replace(table.terms, own={"censored": (y > limit).astype(float)})
        return replace(table, y=np.minimum(y, limit), terms=terms)

    def link_units(self, y: np.ndarray) -> tuple[float, float]:
        return 1.0, float(np.log(y.mean()))


def _censored(table: Dataset) -> np.ndarray:
    return table.terms.own.get("censored", np.zeros(len(table)))


@dataclass(frozen=True, eq=False)
class WeibullLaw:
    """The law of the time to the event, from the log of its scale. Only `logpdf` depends on `censored`."""

    log_scale: np.ndarray
    shape: np.ndarray
    censored: np.ndarray

    def mean(self) -> np.ndarray:
        return _exp(self.log_scale + special.gammaln(1 + 1 / self.shape))

    def var(self) -> np.ndarray:
        return _exp(self.log_scale + special.gammaln(1 + 2 / self.shape) / 2) ** 2 - self.mean() ** 2

    def logpdf(self, y: np.ndarray) -> np.ndarray:
        """The log density of an event at y, or for a censored row the log probability of a later one."""
        return _log_likelihood(np.log, _exp, y, self.log_scale, self.shape, self.censored)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return -np.expm1(-self.hazard(y))

    def sf(self, y: np.ndarray | float) -> np.ndarray:
        return np.exp(-self.hazard(y))

    def ppf(self, u: np.ndarray) -> np.ndarray:
        return _exp(self.log_scale + np.log(-np.log1p(-u)) / self.shape)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> np.ndarray:
        return self.ppf(random_state.random(size))

    def restricted_mean(self, horizon: np.ndarray | float) -> np.ndarray:
        """E[min(T, horizon)], which is the area under the survival curve up to there."""
        hazard = self.hazard(horizon)
        before = self.mean() * special.gammainc(1 + 1 / self.shape, hazard)
        return before + horizon * np.exp(-hazard)

    def mean_beyond(self, y: np.ndarray) -> np.ndarray:
        """E[T given T > y]."""
        hazard = self.hazard(y)
        near = np.minimum(hazard, _FAR_HAZARD)
        exact = self.mean() * special.gammaincc(1 + 1 / self.shape, near) * np.exp(near)
        return np.where(
            hazard < _FAR_HAZARD, exact, y * (1 + 1 / (self.shape * np.maximum(hazard, _FAR_HAZARD)))
        )

    def hazard(self, y: np.ndarray | float) -> np.ndarray:
        """The cumulative hazard."""
        with np.errstate(divide="ignore"):
            return _exp(self.shape * (np.log(y) - self.log_scale))


@dataclass(frozen=True, eq=False)
class Restricted:
    """The moments of min(T, horizon), for a time T with the law `whole`."""

    whole: WeibullLaw
    horizon: float

    @property
    def censored(self) -> np.ndarray:
        return self.whole.censored

    def mean(self) -> np.ndarray:
        return self.whole.restricted_mean(self.horizon)

    def var(self) -> np.ndarray:
        square = replace(self.whole, log_scale=2 * self.whole.log_scale, shape=self.whole.shape / 2)  # of T
        return (square.restricted_mean(self.horizon**2) - self.mean() ** 2).clip(0)

    def mean_beyond(self, y: np.ndarray) -> np.ndarray:
        """Given T > y, for y up to the horizon. Each form loses its digits where the other is used."""
        law, end = self.whole, np.asarray(self.horizon)
        early = y + (self.mean() - law.restricted_mean(y)) / np.maximum(law.sf(y), 0.5)
        late = law.mean_beyond(y) - np.exp(law.hazard(y) - law.hazard(end)) * (law.mean_beyond(end) - end)
        return np.where(law.sf(y) > 0.5, early, late)


@dataclass(frozen=True, repr=False)
class Weibull(SurrogateLoss):
    """Times with survival `exp(−(t / exp(f(x)))^shape)`. Passing `censored` to `fit` implies it.

    It is both an accelerated failure time model and one of proportional hazards, with log hazard ratio
    `−shape × f(x)`. The `shape` has a log-normal prior around 1, which is a constant hazard. Censoring must
    tell nothing of a row's time beyond what its inputs do.
    """

    name: ClassVar[str] = "weibull"
    task: ClassVar[Task] = Times
    columns: ClassVar[Mapping[str, float]] = {"censored": 0}

    def observe(self, link: Symbol, y: Symbol, units: Units, **columns: Symbol) -> Symbol:
        import pymc as pm
        import pytensor.tensor as pt

        def logp(value: Symbol, *given: Symbol) -> Symbol:
            return _log_likelihood(pt.log, pt.exp, value, *given)

        def random(*given: np.ndarray, rng: np.random.Generator, size: tuple[int, ...]) -> np.ndarray:
            return WeibullLaw(*given).rvs(size or given[0].shape, rng)

        given = link, pm.LogNormal("shape", 0.0, 1.0), columns["censored"]
        return pm.CustomDist("y", *given, logp=logp, random=random, observed=y, dims="obs")

    def distribution(
        self, link: np.ndarray, parameters: Parameters, units: Units, **columns: np.ndarray
    ) -> WeibullLaw:
        return WeibullLaw(link, parameters["shape"], columns["censored"])

    def loss(self, link: Symbol, y: Symbol, **columns: Symbol) -> Symbol:
        from keras import ops

        excess = ops.log(y) - link[:, 0]
        return ops.exp(ops.minimum(excess, 20)) - (1 - columns["censored"]) * excess

    def baseline(self, y: np.ndarray, outputs: int, **columns: np.ndarray) -> np.ndarray:
        return np.log([np.sum(y) / max(np.sum(1 - columns["censored"]), 0.5)])

    def estimate(self, residuals: np.ndarray, units: Units) -> dict[str, float]:
        return {"shape": 1.0}


def _exp(values: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(values, _LARGEST_LOG))


def _log_likelihood(
    log: Symbol, exp: Symbol, y: Symbol, log_scale: Symbol, shape: Symbol, censored: Symbol
) -> Symbol:
    z = shape * (log(y) - log_scale)
    return (1 - censored) * (log(shape) + z - log(y)) - exp(z)
