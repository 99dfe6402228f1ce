"""Last layers fitted both ways round, and pooled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from bnnzoo.data.splits import split_rows
from bnnzoo.inference.backend import Backend
from bnnzoo.models.fitting.options import check_backend
from bnnzoo.models.last_layer import LastLayer
from bnnzoo.models.posterior.convergence import announce
from bnnzoo.models.posterior.pooled import CrossFitPosterior
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.models.prepared import Prepared
from bnnzoo.runtime import checks, seeds
from bnnzoo.runtime.clock import Stopwatch
from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.progress import bar
from bnnzoo.runtime.spec import Spec, shareable
from bnnzoo.runtime.threads import parallel_map


@dataclass(frozen=True, repr=False)
class CrossFit(Spec):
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

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        inference: Backend | None = None,
        seed: int | None = None,
        progress: bool = True,
        missing: str = "refuse",
    ) -> CrossFitPosterior:
        """Fit the members side by side, each with `inference`. The options are those of `LastLayer.fit`."""
        if inference is not None:
            check_backend(inference)
        seed = seeds.resolve(seed)
        prepared = self.prepare(X, y, seed=seed, progress=progress, missing=missing)
        return prepared.infer(inference, seed=seed, progress=progress)

    def prepare(
        self, X: Any, y: Any, *, seed: int | None = None, progress: bool = True, missing: str = "refuse"
    ) -> PreparedCrossFit:
        """Split the rows and train every member's network, once for any number of backends."""
        root, rows, watch = seeds.resolve(seed), self.last_layer.read(X, y, missing), Stopwatch()
        n, strata = len(rows.y), rows.strata()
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


class PreparedCrossFit:
    """The members' splits and trained networks, ready for any backend.

    Attributes
    ----------
    members
        Each member's own `Prepared`.
    """

    def __init__(self, model: CrossFit, members: Sequence[Prepared], timings: Mapping[str, float]) -> None:
        self.model, self.members, self.timings = model, tuple(members), dict(timings)

    def infer(
        self, inference: Backend | None = None, *, seed: int | None = None, progress: bool = True
    ) -> CrossFitPosterior:
        """Run the backend on every member, `NUTS()` by default, and pool the draws."""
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
