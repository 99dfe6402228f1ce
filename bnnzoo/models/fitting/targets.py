"""A design as a `Target`, with the hints that make its backends fast."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from bnnzoo.inference.target import Target
from bnnzoo.models.fitting.design import Design
from bnnzoo.models.fitting.pymc_model import build_model, model_data, summary_rows
from bnnzoo.models.fitting.starts import Fitted, as_point
from bnnzoo.models.likelihoods.bernoulli import Bernoulli
from bnnzoo.models.likelihoods.gaussian import Gaussian
from bnnzoo.models.networks.training import Task
from bnnzoo.models.priors.protocol import BuiltinPrior, Prior
from bnnzoo.runtime.spec import shareable

_MOST_SINGLE_ROWS = 200_000
_LARGEST_SINGLE = 1e3


def make_target(
    design: Design,
    prior: Prior,
    task: Task,
    fitted: Callable[[int], Sequence[Fitted]],
    summary: Callable[[], Mapping[str, np.ndarray]] | None = None,
) -> Target:
    """The target for a design, whose chains start from the plain networks that `fitted(count)` gives."""
    data, blocks, likelihood = model_data(design, task), design.blocks(), design.rows.likelihood
    build = partial(build_model, design, prior, data)
    hints = prior if isinstance(prior, BuiltinPrior) else BuiltinPrior()
    ours = shareable(prior) and shareable(likelihood)
    free = None if ours else [rv.name for rv in build().free_RVs]

    key: Any = (prior, likelihood, design.hidden, design.activations, task.outputs)
    spread: dict[str, float] = {}
    held: tuple[str, ...] = ()
    if ours:
        # Under a non-centred prior the free variables are not the weights, and start at unit scale.
        centred = [block for block in blocks if block.name in hints.start(block, np.ones(block.shape))]
        spread = {block.name: hints.deviation(block.scale) for block in centred}
        if len(task.y) < 2 * task.X.shape[1] + 10 and not design.hidden:
            held = tuple(fitted(1)[0][1])  # with so few rows the joint mode has no noise at all
    target = Target(
        build,
        data,
        key=key if ours else None,
        coords=design.coords(),
        starts=lambda count: [as_point(design, prior, network, free) for network in fitted(count)],
        rows=("X", "y_data"),
        spread=spread,
        held=held,
        mixture=None if design.hidden else hints.mixture(tuple(block.name for block in blocks)),
        rough=hints.rough(),
        multimodal=bool(design.hidden),
        single=bool(design.hidden) and ours and _fits_in_32_bits(task, design.rows.units.scale),
    )
    if type(likelihood) is Bernoulli and not design.hidden:
        same = data | {"ones": np.array(1.0), "stands_for": np.array(1.0)}
        return replace(
            target,
            reduced=lambda: replace(target, build=partial(build_model, design, prior, same), data=same),
        )
    if type(likelihood) is not Gaussian or design.hidden:
        return target

    @cache
    def reduced() -> Target:
        few = data | dict(summary() if summary else summary_rows(task))
        return replace(target, build=partial(build_model, design, prior, few), data=few, rows=())

    return replace(target, reduced=reduced)


def _fits_in_32_bits(task: Task, unit: float) -> bool:
    """Whether rounding stays far below the spread of y, any known noise, and a sampler's own steps."""
    largest = max(np.abs(task.X).max(), np.abs(task.y).max())
    finest = min(task.y.std(), (getattr(task.likelihood, "noise", None) or np.inf) / unit)
    return bool(len(task.y) <= _MOST_SINGLE_ROWS and largest < _LARGEST_SINGLE and finest > 1e-3)
