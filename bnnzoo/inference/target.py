"""What a backend samples: a PyMC model, its data as arguments, and hints."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

type Point = Mapping[str, Any]


@dataclass(frozen=True)
class Mixture:
    """The variables in `names` have the prior `inclusion N(0, slab²) + (1 − inclusion) N(0, spike²)`."""

    names: tuple[str, ...]
    slab: float
    spike: float
    inclusion: float


@dataclass(frozen=True, eq=False)
class Target:
    """A posterior to sample. A hint may change the speed, never the distribution that is sampled.

    Attributes
    ----------
    build
        Makes the PyMC model, which is the one definition of the density.
    data
        The values of the model's `pm.Data`, by name. They are arguments of the compiled code, and any
        other data are constants in it.
    key
        Equal for two targets only if their models differ in nothing but `data` and coordinates. They then
        share compiled code. With None nothing is shared.
    coords
        Labels for the dimensions, where they may differ from those of a model with the same key.
    starts
        Gives that many starting points, by variable name. A variable left out starts where PyMC puts it.
    given
        The starts are the user's own, so `engine="pymc"` takes them too.
    rows
        The names in `data` with one entry per row, which minibatches take together.
    spread
        A rough prior SD for some variables. Curvature is then taken under that Gaussian, since the real
        prior may have a kink or no joint mode.
    held
        Variables that stay at their start while the mode is sought, as a scale with no joint mode must.
    mixture
        The prior's spike-and-slab form.
    reduced
        An equivalent target that is cheaper, such as one on sufficient statistics.
    opened
        The same target with its link as the variable "link", to which the data "link_shift" are then added.
    rough
        Why the density has no smooth mode, if it has none.
    multimodal
        The density has many modes, so each chain keeps its own start and its own scales.
    single
        32-bit floats are accurate enough.
    monitor
        Called with the epoch and the current draws as ADVI goes.
    """

    build: Callable[[], pm.Model]
    data: Mapping[str, np.ndarray] = field(default_factory=dict)
    key: Hashable | None = None
    coords: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    starts: Callable[[int], Sequence[Point]] = lambda count: [{}] * count
    rows: tuple[str, ...] = ()
    spread: Mapping[str, float] = field(default_factory=dict)
    held: tuple[str, ...] = ()
    mixture: Mixture | None = None
    reduced: Callable[[], Target] | None = None
    rough: str | None = None
    multimodal: bool = False
    single: bool = False
    monitor: Callable[[float, xr.DataTree], None] | None = None
    given: bool = False
    opened: Callable[[], Target] | None = None

    def cheapest(self) -> Target:
        """The reduced target if there is one."""
        return self.reduced() if self.reduced else self
