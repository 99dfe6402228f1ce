"""Baselines in which each trained network is one draw."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from bnnzoo.inference.core.result import Report, labelled
from bnnzoo.models.fitting.options import check_model
from bnnzoo.models.fitting.rows import read_rows
from bnnzoo.models.fitting.starts import trained_start
from bnnzoo.models.full_network import whole_network
from bnnzoo.models.likelihoods.protocol import Likelihood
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
class _Ensemble(Spec):
    resample: ClassVar[bool]

    network: MLP = MLP()  # noqa: RUF009
    _: KW_ONLY
    members: int = 5
    likelihood: Likelihood | None = None
    standardize: bool = True

    def __post_init__(self) -> None:
        check_model(self, mlp_only=True)
        self._check(checks.count, "members")

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        inference: None = None,
        seed: int | None = None,
        progress: bool = True,
        missing: str = "refuse",
    ) -> Posterior:
        """Train the members, side by side. The options are those of `LastLayer.fit`, but for a backend."""
        if inference is not None:
            raise InputError(
                f"{type(self).__name__} takes no backend: its members are its draws. Leave out inference."
            )
        root, watch = seeds.resolve(seed), Stopwatch()
        design = whole_network(read_rows(X, y, self.likelihood, self.standardize, missing), self.network)
        task, resample = design.task(), self.resample and self.members > 1
        with (
            one_blas_thread(),
            watch.stage("train"),
            bar(self.members, "Members", progress, unit="net") as shown,
        ):

            def train(index: int) -> dict[str, Any]:
                own = seeds.derive(root, "member", index)
                layers, parameters = trained_start(design, self.network, task, own, resample=resample)
                shown.update()
                return design.named(layers) | parameters

            members = parallel_map(train, range(self.members))
        values = {name: np.stack([member[name] for member in members])[None] for name in members[0]}
        if "sigma" in values:
            values["noise"] = values["sigma"] * design.rows.units.scale
        dims = {block.name: block.dims for block in design.blocks()}
        tree = xr.DataTree.from_dict({"posterior": labelled(values, dims, design.coords())})
        note = "The draws are trained networks, not a posterior."
        report = Report(
            f"{self.members} trained network{'s' * (self.members > 1)}", "independent", notes=[note]
        )
        return announce(
            judged(Posterior(self, design, report.attach(tree), seed=root, timings=watch.seconds))
        )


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
