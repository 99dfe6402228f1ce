"""Last layers fitted both ways round, and pooled."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from bnnzoo.data.splits import split_rows
from bnnzoo.evaluation.diagnostics import Diagnostics
from bnnzoo.inference.backend import Backend
from bnnzoo.models.fitting.options import check_backend
from bnnzoo.models.last_layer import LastLayer
from bnnzoo.models.posterior import Posterior
from bnnzoo.models.results.draws import Draws
from bnnzoo.models.results.verdict import announce
from bnnzoo.runtime import checks, seeds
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
        root, rows, began = seeds.resolve(seed), self.last_layer.read(X, y, missing), time.perf_counter()
        strata = rows.strata()
        splits = [
            split_rows(len(rows.y), 0.5, seeds.derive(root, "split", r), strata) for r in range(self.repeats)
        ]
        halves = [pair for first, second in splits for pair in ((first, second), (second, first))]
        with bar(len(halves), "Members", progress, unit="fit") as shown:

            def fit(index: int) -> Posterior:
                own = seeds.derive(root, "member", index)
                member = self.last_layer.prepare_on(rows, *halves[index], own, False).infer_quietly(
                    inference, own, False
                )
                shown.update()
                return member

            # PyMC's own samplers, and a user's backend, may not be safe on threads.
            threaded = inference is None or (
                getattr(inference, "engine", "jax") == "jax" and shareable(inference)
            )
            members = (
                parallel_map(fit, range(len(halves))) if threaded else [fit(i) for i in range(len(halves))]
            )
        # Members overlap in time, so the wall-clock time is shared out as their own times are.
        spent = {stage: sum(member.timings[stage] for member in members) for stage in members[0].timings}
        share = min(1.0, (time.perf_counter() - began) / sum(spent.values()))
        return announce(CrossFitPosterior(self, members, root, {k: v * share for k, v in spent.items()}))


@dataclass(frozen=True, eq=False)
class OutOfFold:
    """One member's network g, with its own head, on the rows that it never saw.

    Attributes
    ----------
    rows
        Their positions among the training rows.
    residuals, disagreement
        `y − g`, and `g` less the mean of the members' networks, on the response scale.
    """

    rows: np.ndarray
    residuals: np.ndarray
    disagreement: np.ndarray


class SeparateWeightsError(InputError, AttributeError):
    """Weights were asked of a pooled fit."""


class CrossFitPosterior(Posterior):
    """The members' function draws, pooled along `chain`.

    Attributes
    ----------
    members
        Each member's own `Posterior`, which is where its weights and `idata` are.
    """

    def __init__(
        self, model: CrossFit, members: Sequence[Posterior], seed: int, timings: Mapping[str, float]
    ) -> None:
        self.members = tuple(members)
        first, diagnostics = members[0], _worst([member.diagnostics for member in members])
        super().__init__(
            model, first.design, first.idata, seed=seed, timings=timings, diagnostics=diagnostics
        )

    @property
    def idata(self) -> xr.DataTree:
        """Not available: each member's weights have their own basis. Use `members[i].idata`."""
        raise SeparateWeightsError(
            "A cross-fitted posterior has no weights of its own, since each member has its own features. "
            "Use one of .members, as in posterior.members[0].idata."
        )

    @cached_property
    def draws(self) -> Draws:
        return Draws.pooled([member.draws for member in self.members])

    @property
    def backend(self) -> str:
        return "; ".join(dict.fromkeys(member.backend for member in self.members))

    @property
    def elbo(self) -> None:
        return None

    def prior(self, draws: int = 500, seed: int | None = None) -> Posterior:
        each = -(-checks.count("draws", draws) // len(self.members))
        root = self._noise_seed(seed)
        priors = [member.prior(each, seeds.derive(root, i)) for i, member in enumerate(self.members)]
        return CrossFitPosterior(self.model, priors, root, {})

    def network_predictions(self, X: Any) -> np.ndarray:
        """What each member's network predicts with the head that it was trained with: (members, rows)."""
        encoded = self._encode(X)
        typical = {name: values.mean(keepdims=True) for name, values in self.draws.parameters.items()}
        designs = [member.design for member in self.members]
        plain = [Draws(((d, [(d.head[0][None], d.head[1][None])]),), typical, 1) for d in designs if d.head]
        return np.concatenate([network.mean(network.link(encoded)) for network in plain])

    @cached_property
    def out_of_fold(self) -> tuple[OutOfFold, ...]:
        """Honest residuals for each member, which `bias_aware_ball` works from."""
        rows, predictions = self.design.rows, self.network_predictions(self.X)
        y = rows.response(rows.y) if rows.labels else rows.y
        if rows.task == "classes":
            y = np.eye(rows.outputs)[y]
        centre, used = predictions.mean(0), [member.design.used for member in self.members]
        return tuple(
            OutOfFold(at, (y - g)[at], (g - centre)[at]) for at, g in zip(used, predictions, strict=True)
        )


def _worst(members: Sequence[Diagnostics]) -> Diagnostics:
    """Convergence is judged within each member, since members are meant to differ."""

    def extreme(name: str, pick: Any) -> float | None:
        return pick((getattr(d, name) for d in members if getattr(d, name) is not None), default=None)

    problems = tuple(f"Member {i}: {problem}" for i, d in enumerate(members) for problem in d.problems)
    notes = tuple(dict.fromkeys(note for d in members for note in d.notes))
    return Diagnostics(problems, extreme("rhat", max), extreme("ess", min), extreme("pareto_k", max), notes)
