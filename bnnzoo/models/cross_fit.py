"""Last layers fitted both ways round, and pooled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

from bnnzoo.data.splits import split_rows
from bnnzoo.inference.backend import Backend
from bnnzoo.models.last_layer import LastLayer
from bnnzoo.models.model import BaseModel, Model, Monitor, PreparedModel
from bnnzoo.models.networks.mlp import MLP
from bnnzoo.models.networks.sizes import check_networks
from bnnzoo.models.networks.training import BUILT
from bnnzoo.models.posterior.convergence import announce
from bnnzoo.models.posterior.pooled import CrossFitPosterior
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.models.prepared import Prepared
from bnnzoo.models.priors.protocol import Prior
from bnnzoo.runtime import checks, seeds
from bnnzoo.runtime.clock import Stopwatch
from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.progress import bar
from bnnzoo.runtime.spec import Spec, shareable
from bnnzoo.runtime.threads import parallel_map


@dataclass(frozen=True, repr=False)
class CrossFit(Spec, BaseModel):
    """Last layers fitted both ways round on fresh splits, with their function draws pooled.

    One split treats its features as known. The pooled draws also vary as the features do, and every row
    serves both stages. That the resulting balls cover is measured, not proved.

    Parameters
    ----------
    last_layer
        The model of each member. It needs a network to train, and the default `split` of one half.
    repeats
        The number of splits, each of which gives two members.
    """

    name: ClassVar[str] = "cross-fit"
    out_of_fold: ClassVar[bool] = True

    last_layer: LastLayer = LastLayer()  # noqa: RUF009
    _: KW_ONLY
    repeats: int = 2

    def __post_init__(self) -> None:
        self._check(checks.count, "repeats")
        if not isinstance(self.last_layer, LastLayer):
            raise InputError(f"CrossFit takes a LastLayer, not {self.last_layer!r}.")
        if not self.last_layer.trains:
            raise InputError(
                "CrossFit needs a network to train. With fixed features, use the LastLayer itself."
            )
        if self.last_layer.split != 0.5:
            raise InputError("CrossFit swaps two halves, so it cannot honour split. Leave it at 0.5.")

    def parts(self) -> dict[str, Any]:
        """Its own settings, and those of its last layer."""
        return super().parts() | self.last_layer.parts()

    def with_parts(self, **parts: Any) -> CrossFit:
        last_layer, repeats = parts.pop("last_layer", self.last_layer), parts.pop("repeats", self.repeats)
        return replace(
            self, last_layer=last_layer.with_parts(**parts) if parts else last_layer, repeats=repeats
        )

    def check_inference(self, inference: Backend | None) -> None:
        self.last_layer.check_inference(inference)

    def shared(self) -> CrossFit:
        return self.with_parts(last_layer=self.last_layer.shared())

    def member(self) -> LastLayer:
        return self.last_layer

    def prepare(
        self, X: Any, y: Any, *, seed: int | None = None, progress: bool = True, missing: str = "refuse"
    ) -> PreparedCrossFit:
        """Split the rows and train every member's network, once for any number of backends."""
        root, rows, watch = seeds.resolve(seed), self.last_layer.read(X, y, missing), Stopwatch()
        n, strata, network = len(rows.y), rows.strata(), self.last_layer.network
        sized = network if isinstance(network, MLP) else BUILT
        check_networks(sized, -(-n // 2), rows.X[0].size, rows.outputs, 2 * self.repeats)
        splits = [split_rows(n, 0.5, seeds.derive(root, "split", r), strata) for r in range(self.repeats)]
        halves = [pair for first, second in splits for pair in ((first, second), (second, first))]
        with watch.stage("train"), bar(len(halves), "Training members", progress, unit="net") as shown:

            def train(index: int) -> Prepared:
                member = self.last_layer.prepare_on(
                    rows, *halves[index], seeds.derive(root, "member", index), False
                )
                shown.update()
                return member

            members = parallel_map(train, range(len(halves)))
        return PreparedCrossFit(self, members, watch.seconds)


class PreparedCrossFit(PreparedModel):
    """The members' splits and trained networks, ready for any backend."""

    def __init__(self, model: Model, members: Sequence[Prepared], timings: Mapping[str, float]) -> None:
        self.model, self._members, self.timings = model, tuple(members), dict(timings)

    @property
    def members(self) -> Sequence[Prepared]:
        """Each member's own `Prepared`."""
        return self._members

    def settle(self) -> None:
        for member in self.members:
            member.settle()

    def with_prior(self, prior: Prior) -> PreparedCrossFit:
        """The same splits and trained networks under another prior."""
        members = [member.with_prior(prior) for member in self.members]
        return PreparedCrossFit(self.model.with_parts(prior=prior), members, self.timings)

    def infer(
        self,
        inference: Backend | None = None,
        *,
        seed: int | None = None,
        progress: bool = True,
        monitor: Monitor | None = None,
    ) -> CrossFitPosterior:
        """Run the backend on every member, `NUTS()` by default, and pool the draws."""
        if monitor:
            raise InputError("monitor follows one fit, so a cross-fit cannot honour it. Use one of .members.")
        root, watch = seeds.resolve(seed), Stopwatch()
        # PyMC's own samplers, and a user's backend, may not be safe on threads.
        threaded = inference is None or (
            shareable(inference) and getattr(inference, "engine", "jax") == "jax"
        )
        with watch.stage("sample"), bar(len(self.members), "Members", progress, unit="fit") as shown:

            def fit(index: int) -> Posterior:
                member = self.members[index].infer_quietly(
                    inference, seeds.derive(root, "member", index), False
                )
                shown.update()
                return member

            members = list((parallel_map if threaded else map)(fit, range(len(self.members))))
        # Members overlap in time, so the wall-clock time is shared out as their own times are.
        tune, sample = (sum(member.timings[stage] for member in members) for stage in ("tune", "sample"))
        tuning = watch.seconds["sample"] * tune / (tune + sample)
        watch.add({"tune": tuning, "sample": -tuning})
        watch.add(self.timings)
        return announce(CrossFitPosterior(self.model, members, root, watch.seconds))
