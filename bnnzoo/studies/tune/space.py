"""What `tune` may change, and how Optuna picks the next setting."""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bnnzoo.runtime import checks, registry, seeds
from bnnzoo.runtime.errors import InputError, require_extra

type Setting = dict[str, int]
"""For each dial that is searched, a position in its list of values."""

DIALS = ("prior", "width", "depth", "learning_rate")
_RANDOM_TRIALS = 6
_GUIDED_ATTEMPTS = 5


def _defaults(backend_trains: bool) -> dict[str, Sequence[Any]]:
    """Nine shapes of network, so that most trials find their code compiled."""
    known = registry.discover("bnnzoo.models.priors")
    normal = known["normal"]

    return {
        "prior": (normal(), normal(1.0), known["spike-and-slab"](), known["double-exponential"]()),
        "width": (10, 20, 50),
        "depth": (1, 2, 3),
        "learning_rate": (0.003, 0.01, 0.03, 0.1) if backend_trains else (0.001, 0.003, 0.01, 0.03),
    }


def inner(model: Any) -> Any:
    """The model that holds the prior and the network."""
    return getattr(model, "last_layer", model)


@dataclass(frozen=True)
class Space:
    """The starting model and backend, and the values of each dial that is searched."""

    model: Any
    inference: Any
    values: Mapping[str, tuple[Any, ...]]

    @classmethod
    def around(cls, model: Any, inference: Any, given: Mapping[str, Sequence[Any] | None] | None) -> "Space":
        """Default values for each dial that `model` has, overridden by `given`, where None fixes one."""
        has_layers = hasattr(getattr(inner(model), "network", None), "hidden")
        usable = [
            dial for dial in DIALS if (hasattr(inner(model), "prior") if dial == "prior" else has_layers)
        ]
        if isinstance(model, type) or not usable:
            raise InputError(f"There is nothing to tune in {model!r}. Pass a model such as LastLayer().")
        defaults = _defaults(cls(model, inference, {})._rate_is_the_backends)
        values = {dial: tuple(defaults[dial]) for dial in usable}
        for dial, options in (given or {}).items():
            checks.choice("setting of this model", dial, usable)
            if options is None:
                del values[dial]
            elif isinstance(options, str) or not hasattr(options, "__len__") or len(options) == 0:
                raise InputError(
                    f"space[{dial!r}] must be a list of values, or None to keep the model's own."
                )
            else:
                values[dial] = tuple(options)
        if not values:
            raise InputError("space fixes every setting, so there is nothing to search.")
        space = cls(model, inference, values)
        for dial, options in values.items():  # A bad value is refused before any fit.
            for position in range(len(options)):
                space.build({dial: position})
        return space

    @property
    def size(self) -> int:
        """How many settings there are."""
        return math.prod(len(options) for options in self.values.values())

    @property
    def _rate_is_the_backends(self) -> bool:
        """Bayes-by-Backprop does its own training. Everywhere else the rate is that of Keras."""
        return getattr(self.model, "name", "") == "full-network" and hasattr(self.inference, "learning_rate")

    def describe(self, setting: Setting) -> dict[str, Any]:
        """Each dial's value. Those that `setting` leaves out are the starting model's."""
        network = getattr(inner(self.model), "network", None)
        hidden = getattr(network, "hidden", ())
        start = {
            "prior": getattr(inner(self.model), "prior", None),
            "width": max(hidden, default=None),
            "depth": len(hidden),
            "learning_rate": getattr(
                self.inference if self._rate_is_the_backends else network, "learning_rate", None
            ),
        }
        return start | {dial: self.values[dial][position] for dial, position in setting.items()}

    def build(self, setting: Setting) -> tuple[Any, Any]:
        """The model and the backend of one setting."""
        chosen, base, inference = self.describe(setting), inner(self.model), self.inference
        changes = {"prior": chosen["prior"]} if "prior" in setting else {}
        layers: dict[str, Any] = {}
        if "width" in setting or "depth" in setting:
            depth, activation = checks.count("depth", chosen["depth"] or 1), base.network.activation
            width = self.values.get("width", (20,))[0] if chosen["width"] is None else chosen["width"]
            layers["hidden"] = (width,) * depth
            if isinstance(activation, tuple):  # One for each layer: deeper layers repeat the last.
                layers["activation"] = (*activation, *activation[-1:] * depth)[:depth] or "relu"
        if "learning_rate" in setting and self._rate_is_the_backends:
            inference = dataclasses.replace(inference, learning_rate=chosen["learning_rate"])
        elif "learning_rate" in setting:
            layers["learning_rate"] = chosen["learning_rate"]
        if layers:
            changes["network"] = dataclasses.replace(base.network, **layers)
        model = dataclasses.replace(base, **changes)
        return model if base is self.model else dataclasses.replace(self.model, last_layer=model), inference

    def propose(self, tried: Sequence[tuple[Setting, float]], seed: int) -> Setting:
        """A setting not among `tried`, each of which has its loss. It depends on these arguments alone."""
        optuna = require_extra("optuna", "tune", "bnnzoo.tune")
        dials = {
            dial: optuna.distributions.CategoricalDistribution(range(len(options)))
            if dial == "prior"
            else optuna.distributions.IntDistribution(0, len(options) - 1)
            for dial, options in self.values.items()
        }
        past = [
            optuna.trial.create_trial(params=setting, distributions=dials, value=loss)
            for setting, loss in tried
        ]
        seen, attempt = [setting for setting, _ in tried], 0
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(logging.WARNING)
        try:
            while True:
                own = seeds.derive(seed, len(tried), attempt) % 2**32
                guided = attempt < _GUIDED_ATTEMPTS
                sampler = optuna.samplers.TPESampler(seed=own, n_startup_trials=_RANDOM_TRIALS)
                study = optuna.create_study(sampler=sampler)
                study.add_trials(past if guided else [])
                if (setting := study.ask(dials).params) not in seen:
                    return setting
                attempt += 1
        finally:
            optuna.logging.set_verbosity(verbosity)
