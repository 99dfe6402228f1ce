"""The checks of a reference, as a function of two arrays of draws."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from bnnzoo.data.frames import UncutFrame
from bnnzoo.evaluation.diagnostics import ess_between_runs, rhat_and_ess

RHAT = 1.01  # Vehtari et al. (2021)
MAIN_ESS = 4_000  # A mean's error is then 1.6% of the posterior's SD.
SECOND_ESS = 2_000  # The two runs' difference then has an error of 2.7% of that SD.
DIVERGENCES = 0.001  # A lower share would refuse a long run for a stray one.
AMONG, BEYOND, EVERYWHERE = "among the data", "beyond the data", "everywhere"
TAILS = (0.05, 0.95)  # those of the tail ESS in Vehtari et al.
_FALSE_ALARM = 0.002  # for each of the five checks of agreement, so 1% in all
_FEWEST_DRAWS = 8  # of a chain, so that each half has the four that an ESS needs

# Runs within this error refuse a width that is 10% wrong 99 times in 100.
WIDTH_ERROR = math.log(1.1) / math.sqrt(2) / float(stats.norm.isf(_FALSE_ALARM / 2) + stats.norm.isf(0.01))


class Check(NamedTuple):
    """One row of a certificate."""

    check: str
    value: float
    limit: float
    passed: bool


@dataclass(frozen=True, eq=False)
class Sample:
    """One method's draws.

    Attributes
    ----------
    values
        Shape (chain, draw, quantities).
    divergences
        The share of its transitions that diverged.
    particles
        Each chain is a run of particles, which count for no more than the spread between runs allows.
    """

    values: np.ndarray
    divergences: float = 0.0
    particles: bool = False

    def at(self, quantities: np.ndarray) -> "Sample":
        """The draws of some of the quantities."""
        return replace(self, values=self.values[..., quantities])

    def errors(self, series: np.ndarray) -> np.ndarray:
        """The Monte Carlo error of the mean of each series (chain, draw, k) that was made from the draws."""
        ess = _ess(series, "mean")
        if self.particles:
            ess = np.minimum(ess, ess_between_runs(series))
        return np.where(np.ptp(series, axis=(0, 1)) > 0, series.std((0, 1)) / np.sqrt(ess), 0.0)


class Precision(NamedTuple):
    """What one run must show by itself."""

    rhat: Check
    ess: Check
    width: Check
    divergences: Check

    def shortfall(self) -> float:
        """About how many times as long the run must be. It is 1 if more draws would mend nothing."""
        if self.rhat.passed and self.ess.passed and self.width.passed:
            return 1.0
        ratios = [
            (self.rhat.value - 1) / (self.rhat.limit - 1),
            self.ess.limit / max(self.ess.value, 1.0),
            (self.width.value / self.width.limit) ** 2,
        ]
        return float(np.nan_to_num(ratios, nan=np.inf).max())


def regions(inside: np.ndarray) -> dict[str, np.ndarray]:
    """The sets of quantities that are certified apart, since those beyond the data mix last."""
    if inside.all() or not inside.any():
        return {EVERYWHERE: np.ones_like(inside)}
    return {AMONG: inside, BEYOND: ~inside}


def certify(main: Sample, second: Sample, inside: np.ndarray | None = None) -> pd.DataFrame:
    """A row for each check in each region: its `value`, its `limit`, whether it `passed`, and `where`."""
    tables = []
    for where, kept in regions(np.ones(main.values.shape[-1], bool) if inside is None else inside).items():
        first, other = main.at(kept), second.at(kept)
        alone = [*precision(first, "main", MAIN_ESS), *precision(other, "second", SECOND_ESS)]
        tables.append(pd.DataFrame([*alone, *_agreement(first, other)]).assign(where=where))
    return UncutFrame(pd.concat(tables, ignore_index=True))


def precision(sample: Sample, run: str, least_ess: float) -> Precision:
    """The checks of one run, each at its worst quantity."""
    values, rhat, ess, width = sample.values, math.inf, 0.0, math.inf
    if _usable(sample):
        sizes = bulk_ess(values)
        if sample.particles:
            sizes = np.minimum(sizes, ess_between_runs(values))
        rhat, ess = rhat_and_ess(values)[0].max(), sizes.min()
        distances = _pooled_distances(values, values.reshape(-1, values.shape[-1]))
        width = sample.errors(distances)[0] / distances.mean()
    return Precision(
        _below(f"{run} run: R-hat", rhat, RHAT),
        Check(f"{run} run: bulk ESS", float(ess), float(least_ess), bool(ess > least_ess)),
        _below(f"{run} run: relative error of the pooled width", width, WIDTH_ERROR),
        _below(f"{run} run: share of divergences", sample.divergences, DIVERGENCES),
    )


def uncertified() -> pd.DataFrame:
    """The certificate of a single fit, which nothing has confirmed."""
    return pd.DataFrame([Check("exact methods that agree", 1.0, 2.0, False)]).assign(where=EVERYWHERE)


def failures(certificate: pd.DataFrame, beyond: bool = False) -> list[str]:
    """A sentence for each check that failed: of those beyond the data, or of all the others."""
    chosen = certificate.loc[(certificate["where"] == BEYOND) == beyond, list(Check._fields)]
    rows = (Check(*row) for row in chosen.itertuples(index=False))
    return [f"{r.check} is {r.value:,.5g}, where the limit is {r.limit:,.5g}." for r in rows if not r.passed]


def bulk_ess(draws: np.ndarray) -> np.ndarray:
    """ArviZ's bulk ESS of each quantity of (chain, draw, quantities), or NaN for too few draws."""
    return _ess(draws, "bulk") if draws.shape[1] >= _FEWEST_DRAWS else np.full(draws.shape[-1], np.nan)


def _agreement(main: Sample, second: Sample) -> list[Check]:
    """The largest difference between the runs in standard errors, against Bonferroni's limit."""
    both = np.concatenate([sample.values.reshape(-1, main.values.shape[-1]) for sample in (main, second)])
    low, high = np.quantile(both, TAILS, axis=0)
    statistics = {
        "mean": lambda values: values,
        "SD": lambda values: (values - values.mean((0, 1))) ** 2,
        f"{TAILS[0]:.0%} quantile": lambda values: (values < low).astype(float),
        f"{TAILS[1]:.0%} quantile": lambda values: (values > high).astype(float),
        "pooled width": lambda values: _pooled_distances(values, both),
    }
    checks = []
    for name, statistic in statistics.items():
        first, other, worst = statistic(main.values), statistic(second.values), math.inf
        if _usable(main) and _usable(second):
            gaps = np.abs(first.mean((0, 1)) - other.mean((0, 1)))
            errors = np.hypot(main.errors(first), second.errors(other))
            worst = np.divide(gaps, errors, out=np.where(gaps > 0, np.inf, 0.0), where=errors > 0).max()
        limit = stats.norm.isf(_FALSE_ALARM / 2 / first.shape[-1])
        checks.append(_below(f"difference in {name}, in standard errors", worst, limit))
    return checks


def _pooled_distances(values: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """Each draw's mean distance from the medians of `flat`, in its typical distances: (chain, draw, 1)."""
    centre = np.median(flat, axis=0)
    return (np.abs(values - centre) / np.abs(flat - centre).mean(0)).mean(-1, keepdims=True)


def _usable(sample: Sample) -> bool:
    """Whether there are enough draws to judge, all finite, and every quantity moved."""
    values = sample.values
    moved = np.all(np.ptp(values, axis=(0, 1)) > 0)
    return bool(values.shape[1] >= _FEWEST_DRAWS and np.isfinite(values).all() and moved)


def _ess(series: np.ndarray, method: str) -> np.ndarray:
    from arviz_stats.base import array_stats

    with np.errstate(divide="ignore", invalid="ignore"):
        return array_stats.ess(series, chain_axis=0, draw_axis=1, method=method)


def _below(check: str, value: float, limit: float) -> Check:
    return Check(check, float(value), float(limit), bool(value < limit))
