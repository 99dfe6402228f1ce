"""Monte Carlo dropout."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from scipy.special import logsumexp

from bnnzoo.data.dataset import Dataset
from bnnzoo.data.splits import split_rows
from bnnzoo.models.ensembles import TrainedBaseline, TrainedDraws
from bnnzoo.models.fitting.architecture import Weights
from bnnzoo.models.fitting.design import Design
from bnnzoo.models.fitting.rows import Rows
from bnnzoo.models.fitting.starts import Start, suited_parameters, trained_start
from bnnzoo.models.fitting.targets import make_target
from bnnzoo.models.full_network import whole_network
from bnnzoo.models.model import PreparedModel
from bnnzoo.models.networks.training import TrainingSet
from bnnzoo.models.posterior.draws import Draws, with_shift
from bnnzoo.models.priors.normal import Normal
from bnnzoo.models.priors.protocol import BuiltinPrior, Prior
from bnnzoo.runtime import checks, seeds
from bnnzoo.runtime.clock import Stopwatch, compiling
from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.limits import check_draws
from bnnzoo.runtime.progress import bar
from bnnzoo.runtime.threads import one_blas_thread, parallel_map

if TYPE_CHECKING:
    from bnnzoo.inference.core.density import Density

_RATES = (0.001, 0.005, 0.02, 0.08, 0.25)  # The authors start at 0.005, which is too high for quiet tables.
_HELD_BACK, _MOST_HELD_BACK, _FEWEST_ROWS = 0.2, 1_000, 10  # the authors' share; more rows only cost time
_TRIAL_DRAWS = 200  # masks, which trade the noise in a trial's score against its time
_NOISE_SHARES = (1.0, 0.85, 0.7, 0.5, 0.25)  # of the residuals; the masks explain the rest


class _Trial(NamedTuple):
    """A rate's log density on the held-back rows, the noise that gave it, and its trained weights."""

    score: float
    rate: float
    parameters: Mapping[str, float]
    theta: np.ndarray


@dataclass(frozen=True, repr=False)
class MCDropout(TrainedBaseline):
    """One network trained with dropout, whose draws are its random masks (Gal and Ghahramani 2016).

    Training maximises the mean of the log posterior density over masks, so the weight decay is the prior's.
    The rate and the noise are those that best predict a fifth of the rows, when those are held back. The
    network is then trained on all rows. Hidden units are dropped, and inputs are not.

    Parameters
    ----------
    network, likelihood, standardize
        As for `FullNetwork`.
    prior
        As for `FullNetwork`. The method needs a Gaussian prior, so any other gives only its rough SD.
    rate
        The chance that a unit is dropped. By default it is the best of 0.001, 0.005, 0.02, 0.08 and 0.25.
    draws
        The number of masks. One mask serves all rows, so that a draw is a function.
    budget
        The most passes over the rows for all training, that of the trials included.
    """

    name: ClassVar[str] = "mc-dropout"

    _: KW_ONLY
    prior: Prior = Normal()  # noqa: RUF009
    rate: float | None = None
    draws: int = 1_000

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(checks.probability, "rate")
        self._check(checks.count, "draws")
        if not self.network.hidden:
            raise InputError("MCDropout drops hidden units, so its network needs a hidden layer.")

    def _prepare(self, table: Dataset, seed: int, progress: bool) -> PreparedModel:
        """Choose the rate, train the network and draw its masks, so that `infer` only gathers them."""
        watch = Stopwatch()
        design = whole_network(Rows.of(table, self.likelihood, self.standardize), self.network)
        check_draws(max(self.draws, _TRIAL_DRAWS), design.size)
        task, rates = design.task().copied(), (self.rate,) if self.rate else _RATES
        if (n := len(task.y)) < _FEWEST_ROWS:
            raise InputError(f"MCDropout holds rows back, and needs {_FEWEST_ROWS} in all, not {n}.")
        share, strata = min(_HELD_BACK, _MOST_HELD_BACK / n), task.y if design.rows.labels else None
        held, kept = split_rows(n, share, seeds.derive(seed, "trial"), strata, task.terms.groups)
        passes = self._passes(len(rates) + 2)  # a network without dropout, the trials, and the last run
        with one_blas_thread(), watch.stage("train"), bar(0, "Dropout", progress) as shown:
            with compiling():
                from bnnzoo.inference.approximate import masks

            schedule = task.schedule(self.network, seed)
            schedule = replace(schedule, batch=schedule.batch + -schedule.batch % masks.MASKS).within(passes)
            shown.reset(schedule.steps * (len(rates) + 1))
            start = trained_start(
                self.network, task[kept], design.rows.units, seeds.derive(seed, "network"), passes=passes
            )
            density = self._density(design, task, start)
            units, free = _units(design, density), density.mask(start.weights)
            shuffle = np.random.default_rng(seeds.derive(seed, "rows")).permutation

            def train(theta: np.ndarray, rate: float, order: np.ndarray, count: int) -> np.ndarray:
                run = masks.Training(units, free, rate, order, count, schedule.steps, schedule.learning_rate)
                return masks.maximise(density, theta, run, schedule.batch, seed, shown)

            def attempt(rate: float) -> _Trial:
                theta = train(density.starts[0] / np.where(units, 1 - rate, 1), rate, order, len(kept))
                drawn = _masked(design, density, theta, rate, _TRIAL_DRAWS, seed)
                score, parameters = _scored(design, task, held, drawn)
                return _Trial(score, rate, parameters, theta)

            order = np.concatenate([shuffle(kept), held])
            best = max(parallel_map(attempt, rates), key=lambda trial: trial.score)
            theta = train(best.theta, best.rate, shuffle(n), n)
        values = dict(_masked(design, density, theta, best.rate, self.draws, seed))
        values |= {name: np.full(self.draws, value) for name, value in best.parameters.items()}
        passes = start.passes * len(kept) / n + schedule.passes * (len(rates) + 1)
        settings = {"rate": best.rate, "draws": self.draws, "budget": self.budget}
        label = f"MC dropout (rate {best.rate:g})"
        return TrainedDraws(self, design, values, label, passes, settings, seed, watch.seconds)

    def _density(self, design: Design, task: TrainingSet, start: Start) -> "Density":
        """The full network's density, under a Gaussian prior with the SDs of this model's own."""
        from bnnzoo.inference.core.density import Density

        prior = self.prior if isinstance(self.prior, BuiltinPrior) else BuiltinPrior()
        suggested = design.architecture.prior_scales(task, design.rows.units)
        scaled = replace(design, scales={name: prior.deviation(scale) for name, scale in suggested.items()})
        return Density(make_target(scaled, Normal(), task, lambda count: [start] * count))


def _units(design: Design, density: "Density") -> np.ndarray:
    """For each coordinate, the hidden unit that it leads out of, counted from 1, or else 0."""
    units = np.zeros(density.size, int)
    weights = [block for block in design.blocks() if block.name.startswith("weights")]
    for block in weights[1:]:
        outputs = math.prod(block.shape[1:])
        units[density.graph.slices[block.name]] = units.max() + 1 + np.arange(block.shape[0]).repeat(outputs)
    return units


def _masked(
    design: Design, density: "Density", theta: np.ndarray, rate: float, draws: int, seed: int
) -> Weights:
    """Draws of the weights, in which those out of a dropped unit are zero."""
    units = _units(design, density)
    kept = np.random.default_rng(seeds.derive(seed, "masks")).random((draws, units.max() + 1)) >= rate
    points, places = theta * (kept[:, units] | (units == 0)), density.graph.slices
    return {b.name: points[:, places[b.name]].reshape(draws, *b.shape) for b in design.blocks()}


def _scored(
    design: Design, task: TrainingSet, held: np.ndarray, drawn: Weights
) -> tuple[float, Mapping[str, float]]:
    """The highest log density of the held-back rows, and the likelihood's parameters that give it."""
    rows, terms, scores = design.rows, task.terms[held], []
    link = design.architecture.links(drawn, task.X[held])
    first = link.mean(0).reshape(len(held), -1)[:, 0]
    for share in _NOISE_SHARES:
        parameters = suited_parameters(task[held], first, rows.units, share)
        each = {name: np.full((len(link), 1), value) for name, value in parameters.items()}
        law = Draws(((design, {}),), each, 1, terms).law(with_shift(link, terms.offset))
        logs = logsumexp(rows.response.log_likelihood(law, task.y[held]), axis=0)
        scores.append((float(np.average(logs, weights=terms.weights)), parameters))
    return max(scores, key=lambda pair: pair[0])
