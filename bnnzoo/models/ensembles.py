"""Baselines in which each trained network is one draw."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from bnnzoo.inference.backend import Backend
from bnnzoo.inference.core.cost import Cost
from bnnzoo.inference.core.result import Report, labelled
from bnnzoo.models.fitting.architecture import Architecture
from bnnzoo.models.fitting.dense import dense
from bnnzoo.models.fitting.design import Design
from bnnzoo.models.fitting.options import check_mlp, check_parts
from bnnzoo.models.fitting.rows import read_rows
from bnnzoo.models.fitting.starts import Start, trained_start
from bnnzoo.models.full_network import whole_network
from bnnzoo.models.likelihoods.protocol import Likelihood
from bnnzoo.models.model import BaseModel, Monitor, PreparedModel
from bnnzoo.models.networks.mlp import MLP
from bnnzoo.models.posterior.convergence import announce, judged
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.runtime import checks, seeds
from bnnzoo.runtime.clock import Stopwatch
from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.progress import bar
from bnnzoo.runtime.spec import Spec
from bnnzoo.runtime.threads import one_blas_thread, parallel_map


@dataclass(frozen=True, repr=False)
class _Ensemble(Spec, BaseModel):
    takes_backend: ClassVar[bool] = False
    resample: ClassVar[bool]

    network: MLP = MLP()  # noqa: RUF009
    _: KW_ONLY
    members: int = 5
    likelihood: Likelihood | None = None
    standardize: bool = True

    def __post_init__(self) -> None:
        check_mlp(self, self.network)
        check_parts(self.parts())
        self._check(checks.count, "members")

    def architecture(self) -> Architecture:
        return dense(self.network)

    def prepare(
        self, X: Any, y: Any, *, seed: int | None = None, progress: bool = True, missing: str = "refuse"
    ) -> PreparedModel:
        """Train the members, side by side. They are the draws, so `infer` only gathers them."""
        root, watch = seeds.resolve(seed), Stopwatch()
        rows = read_rows(X, y, self.likelihood, self.standardize, missing)
        design = whole_network(rows, self.network, self.members)
        task, resample = design.task(), self.resample and self.members > 1
        with (
            one_blas_thread(),
            watch.stage("train"),
            bar(self.members, "Members", progress, unit="net") as shown,
        ):

            def train(index: int) -> Start:
                own = seeds.derive(root, "member", index)
                network = trained_start(self.network, task, rows.units, own, resample=resample)
                shown.update()
                return network

            networks = parallel_map(train, range(self.members))
        return _TrainedEnsemble(self, design, networks, root, watch.seconds)


@dataclass(eq=False, repr=False)
class _TrainedEnsemble(PreparedModel):
    model: _Ensemble
    design: Design
    networks: Sequence[Start]
    seed: int
    timings: dict[str, float]

    def infer(
        self,
        inference: Backend | None = None,
        *,
        seed: int | None = None,
        progress: bool = True,
        monitor: Monitor | None = None,
    ) -> Posterior:
        self.model.check_inference(inference)
        if monitor:
            raise InputError("monitor records ADVI's progress by epoch, so an ensemble cannot honour it.")
        design, count = self.design, len(self.networks)
        draws: list[dict[str, Any]] = [{**network.weights, **network.parameters} for network in self.networks]
        values = {name: np.stack([draw[name] for draw in draws])[None] for name in draws[0]}
        if "sigma" in values:
            values["noise"] = values["sigma"] * design.rows.units.scale
        dims = {block.name: block.dims for block in design.blocks()}
        tree = xr.DataTree.from_dict({"posterior": labelled(values, dims, design.coords())})
        report = Report(
            f"{count} trained network{'s' * (count > 1)}",
            "independent",
            notes=["The draws are trained networks, not a posterior."],
            exact=False,
            cost=Cost(0.0, 0.0, sum(network.passes for network in self.networks)),
        )
        fit = Posterior(self.model, design, report.attach(tree), seed=self.seed, timings=self.timings)
        return announce(judged(fit))


@dataclass(frozen=True, repr=False)
class DeepEnsemble(_Ensemble):
    """Networks trained on all rows from different starts. One member is the plain network.

    Parameters
    ----------
    network, likelihood, standardize
        As for `FullNetwork`. A member's noise is estimated on rows that it was not trained on, if any.
    members
        The number of networks.
    """

    name: ClassVar[str] = "deep-ensemble"
    resample: ClassVar[bool] = False


@dataclass(frozen=True, repr=False, kw_only=True)
class Bootstrap(_Ensemble):
    """Networks trained on resamples of the rows. Casara (2021) judged them by their min/max band.

    Parameters
    ----------
    network, likelihood, standardize
        As for `DeepEnsemble`.
    members
        The number of networks. A single one is the plain network, trained on the rows as they are.
    """

    name: ClassVar[str] = "bootstrap"
    resample: ClassVar[bool] = True

    members: int = 50
