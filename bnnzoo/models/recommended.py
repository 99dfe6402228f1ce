"""The model that needs no settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from bnnzoo.data.dataset import Dataset
from bnnzoo.evaluation.diagnostics import Finding
from bnnzoo.inference.backend import Backend
from bnnzoo.inference.core.result import Report
from bnnzoo.models.choosing import search
from bnnzoo.models.choosing.candidates import Sizes
from bnnzoo.models.choosing.check import HeldBack, run_held_back
from bnnzoo.models.choosing.support import best_likelihood, suitable
from bnnzoo.models.fitting.options import check_parts
from bnnzoo.models.fitting.rows import Rows
from bnnzoo.models.full_network import FullNetwork, whole_network
from bnnzoo.models.likelihoods.mixture import Mixture
from bnnzoo.models.likelihoods.protocol import Likelihood
from bnnzoo.models.model import BaseModel, Monitor, PreparedModel
from bnnzoo.models.networks.mlp import MLP
from bnnzoo.models.posterior.findings import HELD_BACK, announce, judged
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.models.prepared import Prepared
from bnnzoo.models.priors.normal import Normal
from bnnzoo.runtime import checks, seeds
from bnnzoo.runtime.clock import Stopwatch
from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.progress import bar, say
from bnnzoo.runtime.spec import Spec
from bnnzoo.runtime.threads import one_blas_thread
from bnnzoo.runtime.types import ColumnLike, ColumnOrName, TableLike

_MOST_EFFORT = 100  # a fit of seconds then takes an hour


@dataclass(frozen=True, repr=False, kw_only=True)
class Recommended(Spec, BaseModel):
    """A full network that is chosen, and then checked, on rows held back from its training.

    An ensemble of MCLMC chains explores its posterior from trained starts. The result's `model` says what
    was chosen, and its `diagnostics` how it did on the held-back rows. A `CalibrationWarning` says if its
    intervals were off there, or if a linear model or boosted trees did better.

    Parameters
    ----------
    likelihood
        With None it follows y. Counts get `NegativeBinomial`, amounts that cannot be negative `Amounts`, and
        other numbers `Mixture`. Where more than one could suit, held-back rows decide.
    effort
        A factor of up to 100 on the steps of training and of sampling, and so about on the time.
    """

    name: ClassVar[str] = "recommended"
    takes_backend: ClassVar[bool] = False
    default_missing: ClassVar[str] = "impute"

    likelihood: Likelihood | None = None
    effort: float = 1.0

    def __post_init__(self) -> None:
        check_parts(self.parts())
        self._check(checks.positive, "effort")
        if self.effort > _MOST_EFFORT:
            raise InputError(f"effort may be at most {_MOST_EFFORT}, not {self.effort:g}.")

    def choose(
        self,
        X: TableLike,
        y: ColumnLike,
        *,
        missing: str | None = None,
        seed: int | None = 0,
        **terms: ColumnOrName | None,
    ) -> tuple[FullNetwork, Backend]:
        """The model and the backend that `fit` would use with this seed. It trains the candidates to see.

        The backend is the last run alone. In `fit`, the run on held-back rows is its burn-in.
        """
        table, seed = self.read(X, y, missing=missing, **terms), seeds.resolve(seed)
        sizes = Sizes(len(table), table.X.shape[1], self.effort)
        with one_blas_thread():
            rows = self._rows(table, seed)
            pieces, held = search.held_back(rows, seed)
            network = search.best_network(pieces, held, sizes, seed)
        return _model(network, rows), _for(sizes, pieces).backend(whole_network(rows, network).size)

    def _prepare(self, table: Dataset, seed: int, progress: bool) -> PreparedModel:
        """Choose a network, train its starts and check it. `infer` then runs the chains on all rows."""
        sizes, watch = Sizes(len(table), table.X.shape[1], self.effort), Stopwatch()
        with one_blas_thread(), watch.stage("train"), bar(4, "Choosing a likelihood", progress) as shown:

            def now(stage: str) -> None:
                shown.update()
                shown.set_description(stage)

            rows = self._rows(table, seed)
            now("Compiling and trying networks")
            pieces, held = search.held_back(rows, seed)
            network = search.best_network(pieces, held, sizes, seed)
            now("Training starts")
            starts = search.starts(pieces, network, sizes, held, seed)
            now("Compiling and checking chains")
            model = _model(network, rows)
            design, divided = (replace(whole_network(each, network), padded=True) for each in (rows, pieces))
            sizes = _for(sizes, pieces)
            checking = replace(sizes, rows=len(pieces)).checking(design.size)
            check, ends = run_held_back(model, divided, starts, held, checking, seed)
        check = replace(check, divided=not np.isclose(pieces.weights.sum(), rows.weights.sum()))
        say(f"Chose {model!r}.\n{check}", progress)
        prepared = Prepared(model, design, seed, watch.seconds, starts=ends)
        return _Chosen(prepared, sizes.backend(design.size), check)

    def chooses_likelihood(self) -> bool:
        return True

    def numeric_likelihood(self) -> Likelihood:
        return Mixture()

    def _rows(self, table: Dataset, seed: int) -> Rows:
        laws = [self.likelihood] if self.likelihood else suitable(table, Mixture(), varying=True)
        return Rows.of(table, best_likelihood(table, laws, self.effort, seed), "robust")


def _for(sizes: Sizes, pieces: Rows) -> Sizes:
    """Rows are heavy if most of them had a piece for most of the folds."""
    return replace(sizes, heavy=len(pieces) > search.FOLDS * sizes.rows)


def _model(network: MLP, rows: Rows) -> FullNetwork:
    likelihood = None if rows.guessed else rows.likelihood
    return FullNetwork(network, prior=Normal(learn="input"), likelihood=likelihood, standardize="robust")


class _Chosen(PreparedModel):
    """A prepared model with its own default backend, and with how that did on held-back rows."""

    def __init__(self, prepared: Prepared, backend: Backend, check: HeldBack) -> None:
        self.model, self.timings = prepared.model, prepared.timings
        self._prepared, self._backend, self._check = prepared, backend, check

    @property
    def members(self) -> Sequence[PreparedModel]:
        return self._prepared.members

    def infer(
        self,
        inference: Backend | None = None,
        *,
        seed: int | None = None,
        progress: bool = True,
        monitor: Monitor | None = None,
    ) -> Posterior:
        if inference is not None:
            return self._prepared.infer(inference, seed=seed, progress=progress, monitor=monitor)
        fit = self._prepared._unjudged(self._backend, seeds.resolve(seed), progress, monitor)
        report, doubts = Report.of(fit._idata), self._check.doubts()
        settings = {**report.settings, "held_back_coverage": self._check.coverage}
        replace(report, settings=settings).attach(fit._idata)
        return announce(judged(fit, Finding(HELD_BACK, " ".join([str(self._check), *doubts]), bool(doubts))))
