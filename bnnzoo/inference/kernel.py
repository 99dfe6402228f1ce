"""A user's own Markov kernel, on the same footing as the built-in ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from bnnzoo.inference.chains.backend import Terrain
from bnnzoo.inference.chains.engine_backend import EngineBackend
from bnnzoo.runtime import checks
from bnnzoo.runtime.errors import InputError

if TYPE_CHECKING:
    from tqdm import tqdm

    from bnnzoo.inference.chains.engine import Engine
    from bnnzoo.inference.chains.whitened import WhitenedChains
    from bnnzoo.inference.core.density import Density
    from bnnzoo.inference.core.geometry import Geometry
    from bnnzoo.inference.core.result import Kind

_ACCEPT = 0.574  # the best rate for Langevin and Barker proposals
_CORRELATION = 0.3
_MOST_THINNING = 100


@dataclass(frozen=True, repr=False)
class Kernel(EngineBackend):
    """Any BlackJAX-style kernel, with the density, starts, whitening, tuning, timing and judging of `NUTS`.

    Parameters
    ----------
    build
        `build(logdensity, step_size)` gives `init(position)` and `step(key, state) -> (state, info)`, as
        `blackjax.mala` does. The state is the position, a vector, or has it as `position`. The step size
        is tuned on `info.acceptance_rate`, or else on whether the position moved.
    target_accept
        The acceptance rate that sets the step size, 0.574 by default.
    step_size
        A step size to keep, in whitened coordinates. With `target_accept`, where tuning starts.
    draws, tune, chains
        Draws kept from each chain, 1,000 by default; tuning steps, 2,000 by default; and the chains.
    thin
        Steps for each kept draw. By default, enough to bring the autocorrelation in tuning down to 0.3,
        up to 100.
    name
        What results call it.
    whiten
        With False the kernel sees PyMC's unconstrained coordinates as they are.
    exact
        Say False if the kernel does not leave the posterior invariant. It is then never called converged.
    step_cost
        The gradients in one step. By default they are counted in its trace, or read from
        `info.num_integration_steps`. If neither works, the cost is NaN.
    budget, spend_all
        The most gradients to spend over all chains, or densities if the kernel uses no gradient, and
        whether to go on until they are spent.
    """

    defaults: ClassVar[dict[Terrain, dict[str, Any]]] = {
        terrain: {"draws": 1_000, "tune": 2_000} for terrain in ("smooth", "modeless", "rough", "network")
    }

    build: Callable[..., Any]
    _: KW_ONLY
    target_accept: float | None = None
    step_size: float | None = None
    name: str | None = None
    whiten: bool = True
    exact: bool = True
    step_cost: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.build):
            raise InputError(f"Kernel takes a function of (logdensity, step_size), not {self.build!r}.")
        self._check(checks.probability, "target_accept")
        self._check(checks.positive, "step_size", "step_cost")
        self._check(checks.choice, "whiten", "exact", choices=(False, True))
        if self.name is not None and not isinstance(self.name, str):
            raise InputError(f"name must be text, not {self.name!r}.")

    @property
    def title(self) -> str:  # type: ignore[override]
        """The name, or else that of `build`."""
        return self.name or _name_of(self.build).rpartition(".")[2]

    def __repr__(self) -> str:
        shown = [f"{option}={value!r}" for option, value in self.options().items() if option != "build"]
        return f"Kernel({', '.join([_name_of(self.build), *shown])})"

    def _filled(self, defaults: Any) -> Any:
        return super()._filled(defaults | ({} if self.step_size else {"target_accept": _ACCEPT}))

    def _engine(self, density: Density) -> tuple[Engine, float]:
        from bnnzoo.inference.chains.own_kernel import engine_for

        engine = engine_for(
            self.build, density.size, self.step_size, bool(self.target_accept), self.step_cost
        )
        if self.budget and not engine.countable:
            raise InputError("This kernel's gradients cannot be counted, so a budget needs step_cost.")
        density.meter.densities_count = engine.costs[1].gradients == 0
        return engine, self.target_accept or _ACCEPT

    def _chains(self, density: Density, geometry: Geometry, seed: int) -> WhitenedChains:
        return super()._chains(density, geometry if self.whiten else geometry.unwhitened(), seed)

    def _tune(self, chains: WhitenedChains, bar: tqdm) -> None:
        pilot = chains.tune(self.tune or 0, bar, refit=self.whiten)
        if self.target_accept and len(pilot) > 50 and pilot.stats["acceptance_rate"].min() == 1:
            raise InputError(
                "This kernel never rejects, so its step size cannot be tuned by acceptance. "
                "Give step_size, and exact=False if it has no accept step."
            )
        correlation = min(max(pilot.autocorrelation(), _CORRELATION), 0.9999)
        chains.thin = self.thin or min(math.ceil(math.log(_CORRELATION, correlation)), _MOST_THINNING)

    def _claims(self) -> tuple[Kind, bool]:
        return "markov", self.exact

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"build": _name_of(self.build)}


def _name_of(build: Callable[..., Any]) -> str:
    """Such as "blackjax.mala" for one of BlackJAX's, or the function's own name."""
    inner = getattr(build, "differentiable", None)
    if inner is not None and inner.__module__.startswith("blackjax."):
        import blackjax

        names = (f"blackjax.{name}" for name, value in vars(blackjax).items() if value is build)
        return next(names, "kernel")
    name = getattr(build, "__name__", "kernel")
    return name if name.isidentifier() else "kernel"
