"""The function averaged over rows with one input set, either plain or with the one-step correction."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from bnnzoo.data.terms import Terms
from bnnzoo.evaluation.correction import Basis, Correction, Estimate, Residuals, simulated
from bnnzoo.models.fitting.architecture import Weights
from bnnzoo.models.fitting.dense import DenseNetwork, Linear
from bnnzoo.models.fitting.design import Design
from bnnzoo.models.likelihoods.protocol import Law
from bnnzoo.models.likelihoods.weibull import Restricted
from bnnzoo.models.posterior.draws import Draws
from bnnzoo.runtime.threads import one_blas_thread

# A corrected effect takes little of its width from the draws, so few will do: as many as make this many
# evaluations of a row, within these bounds. The fewest are two from each of the default's chains.
_EVALUATIONS, _FEWEST_DRAWS, _MOST_DRAWS = 80_000, 16, 200
# A residual this many times the 99th percentile is taken for a slip of typing. A log-normal y whose SD is
# three times its mean has under 0.1% of that mean so far out.
_SLIP = 30
_FEWEST_TO_TELL = 20  # rows other than zeros. Among fewer, a long tail often has one so far out.
_NUDGE = 1e-4  # of the link, for a slope by differences
_TINY = 1e-30  # keeps the slope of a probability that has rounded to 1 above zero
_MANY_LEVELS = 8  # from which an input's indicators are worth taking out of the products


@dataclass(frozen=True, eq=False)
class Averages:
    """Draws of the mean of y over some rows, which keep their weights, exposures and offsets.

    Attributes
    ----------
    X, terms
        The encoded rows to average over.
    corrected
        Whether the fit's residuals correct each average. See `evaluation.correction`.
    horizon
        For times, which count only up to it.
    """

    draws: Draws
    X: np.ndarray
    terms: Terms
    corrected: bool
    horizon: float | None

    @one_blas_thread()
    def each(self, places: np.ndarray, settings: np.ndarray) -> np.ndarray:
        """With the columns at `places` set to each row of `settings`. Shape (draws, settings, classes)."""
        plain, shares = self._plain(places, settings)
        if not self.corrected:
            return plain
        correction, gradients = self._regression(places, settings, shares)
        return simulated(correction.estimate(plain, gradients), None, self._support)

    @one_blas_thread()
    def against_first(self, places: np.ndarray, settings: np.ndarray) -> list[np.ndarray]:
        """For each setting after the first, joint draws of the first and of it: shape (draws, 2, classes)."""
        (plain, shares), pairs = self._plain(places, settings), [[0, k] for k in range(1, len(settings))]
        if not self.corrected:
            return [plain[:, pair] for pair in pairs]
        correction, gradients = self._regression(places, settings, shares)
        levels = np.array(correction.estimate(plain, gradients))
        changes = np.array(correction.estimate(plain - plain[:, :1], gradients - gradients[0]))
        return [simulated(Estimate(*levels[:, at]), Estimate(*changes[:, at]), self._support) for at in pairs]

    @property
    def _support(self) -> tuple[float, float]:
        return (0.0, self.horizon) if self.horizon else self.draws.rows.response.support

    def _restricted(self, law: Law) -> Law:
        return Restricted(law, self.horizon) if self.horizon else law

    def _means(self, draws: Draws, link: np.ndarray, at: slice) -> np.ndarray:
        """Shape (draws, rows, classes)."""
        mean = draws.rows.response.mean
        return np.atleast_3d(draws.averaged(link, at, lambda law: mean(self._restricted(law))))

    def _slopes(
        self, draws: Draws, link: np.ndarray, at: slice, means: np.ndarray, sizes: np.ndarray
    ) -> np.ndarray:
        if self.horizon:
            return (self._means(draws, link + _NUDGE, at) - means).mean((0, 2)).clip(0) / _NUDGE + _TINY
        return slopes(means, sizes, self._support)

    @cached_property
    def _used(self) -> Draws:
        most = int(np.clip(_EVALUATIONS // len(self.draws.rows), _FEWEST_DRAWS, _MOST_DRAWS))
        return self.draws.thinned(most) if self.corrected else self.draws

    def _at(self, terms: Terms) -> Draws:
        """The draws at some rows. A correction leaves the groups' intercepts in the residuals."""
        return self._used.at(replace(terms, groups=None) if self.corrected else terms)

    def _plain(self, places: np.ndarray, settings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The draws' own averages, and how much each row's link moves each of them."""
        inputs, terms = np.array(self.X, float), self.terms
        weights = np.ones(len(inputs)) if terms.weights is None else terms.weights
        sizes = self.draws.rows.response.sizes(terms, len(inputs))
        shares, averages, pulls = weights / (weights @ sizes), [], []

        def total(link: np.ndarray, at: slice) -> tuple[np.ndarray, np.ndarray]:
            means = self._means(draws, link, at)
            rises = self._slopes(draws, link, at, means, sizes[at])
            return np.tensordot(means, shares[at], (1, 0)), rises * shares[at]

        for setting in settings:
            inputs[:, places] = setting
            draws = self._at(terms)
            if len(places) >= _MANY_LEVELS:
                draws = replace(
                    draws, parts=tuple(_folded(*part, places, inputs[:1]) for part in draws.parts)
                )
            sums, pieces = zip(*draws.map(inputs, total), strict=True)
            averages.append(np.sum(sums, axis=0))
            pulls.append(np.concatenate(pieces))
        return np.stack(averages, axis=1), np.stack(pulls)

    def _regression(
        self, places: np.ndarray, settings: np.ndarray, shares: np.ndarray
    ) -> tuple[Correction, np.ndarray]:
        rows = self.draws.rows
        basis = Basis(rows.X, rows.weights, places)
        return Correction(self._residuals, basis.blocks(rows.X)), basis.averaged(self.X, settings, shares)

    @cached_property
    def _residuals(self) -> Residuals:
        rows = self.draws.rows
        draws, response, weights = self._at(rows.terms), rows.response, rows.weights
        sizes = response.sizes(rows.terms, len(rows))
        y = np.minimum(rows.y, self.horizon) if self.horizon else rows.y

        def completed(link: np.ndarray, at: slice) -> np.ndarray:
            values = response.completed(self._restricted(draws.law(link, at)), y[at])
            return values if response.per_class else values[..., None]

        def piece(link: np.ndarray, at: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            filled, means = completed(link, at), self._means(draws, link, at)
            falls = rises = self._slopes(draws, link, at, means, sizes[at])
            if response.censored:  # a censored time is filled in from the fit, and so moves with its link
                falls = (rises - (completed(link + _NUDGE, at) - filled).mean((0, 2)) / _NUDGE).clip(0)
            return (filled - means).swapaxes(0, 1), falls, falls / rises

        values, falls, seen = map(np.concatenate, zip(*draws.map(rows.X, piece), strict=True))
        if np.isinf(self._support[1]) and weights[positive := rows.y != 0].sum() >= _FEWEST_TO_TELL:
            errors = np.abs(values.mean((1, 2))) / np.sqrt(sizes)
            level = min(0.99, 1 - 1.5 / weights[positive].sum())  # which leaves out the largest
            usual = np.quantile(errors[positive], level, method="inverted_cdf", weights=weights[positive])
            weights = np.where(positive & (errors > _SLIP * usual), 0, weights)
        additive = bool(np.isinf(response.support[0]))
        found = Residuals(values, falls, weights, rows.terms.groups, additive, response.discrete)
        if not response.log_link or response.discrete:
            return found

        def variance(link: np.ndarray, at: slice) -> np.ndarray:
            whole = np.median(self._restricted(draws.law(link, at)).var(), axis=0) * rows.units.scale**2
            return whole * seen[at]  # less of it shows in a time that is censored

        # A few amounts or times often lack the long tail that the fit has learned from all of them.
        return replace(found, variances=np.concatenate(draws.map(rows.X, variance)))


def slopes(means: np.ndarray, sizes: np.ndarray, support: tuple[float, float]) -> np.ndarray:
    """How fast each row's mean rises with the link that suits its range, from (draws, rows, classes)."""
    if np.isinf(support[0]):
        return np.ones(len(sizes))
    return (means * (1 - means / (support[1] * sizes[:, None]))).mean((0, 2)).clip(0) + _TINY


@dataclass(frozen=True, eq=False, kw_only=True)
class _Narrowed(Design):
    """A design with only some of its features."""

    kept: np.ndarray

    def features(self, encoded: np.ndarray) -> np.ndarray:
        return super().features(encoded)[:, self.kept]


def _folded(design: Design, weights: Weights, places: np.ndarray, row: np.ndarray) -> tuple[Design, Weights]:
    """The same function for rows that agree with `row` at `places`, with those features moved to the biases.

    A level then costs the same however many others there are.
    """
    if not isinstance(design.architecture, Linear | DenseNetwork):
        return design, weights
    names = np.array(design.rows.encoder.names)
    fixed = np.resize(np.isin(names, names[places]), design.width)  # periodic features repeat the inputs
    fixed = np.isin(design.feature_names, names[places]) if design.extractor else fixed
    first, bias = list(weights)[:2]
    added = np.tensordot(weights[first], design.features(row)[0] * fixed, (1, 0))
    narrowed = _Narrowed(**{field.name: getattr(design, field.name) for field in fields(design)}, kept=~fixed)
    return narrowed, {**weights, first: weights[first][:, ~fixed], bias: weights[bias] + added}
