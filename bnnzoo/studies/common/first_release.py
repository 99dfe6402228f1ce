"""Facts about bnnzoo 0.1.0 that stored digests and format-1 folders rest on. Never change them."""

from typing import Any, NamedTuple


class AtDefaults(NamedTuple):
    """A default that is itself a specification, with none of its options changed."""

    name: str
    changed: tuple[()] = ()


_MLP, _NORMAL = AtDefaults("MLP"), AtDefaults("Normal")
_MODEL = {"network": _MLP, "likelihood": None, "standardize": True}
_CHAINS = {"draws": None, "tune": None, "chains": 4}
_NOISY = (
    "Checkerboard Constant Doses Friedman1 Ridge Ripple Sawtooth Sinusoid Sites Spikes Steps Undetectable"
)

DEFAULTS: dict[str, dict[str, Any]] = {
    "Bootstrap": {**_MODEL, "members": 50},
    "CrossFit": {"last_layer": AtDefaults("LastLayer"), "repeats": 2},
    "DeepEnsemble": {**_MODEL, "members": 5},
    "FullNetwork": {**_MODEL, "prior": _NORMAL},
    "LastLayer": {**_MODEL, "prior": _NORMAL, "split": 0.5},
    "Recommended": {"likelihood": None},
    "MLP": {"hidden": (50, 50), "activation": "relu", "training": "default"}
    | dict.fromkeys(("epochs", "batch_size", "learning_rate")),
    "KerasFeatures": {"layer": None},
    "DoubleExponential": {"scale": None, "learn": None},
    "Horseshoe": {"scale": None},
    "Normal": {"scale": None, "learn": None},
    "SpikeAndSlab": {"slab": 1.5, "spike": 0.1, "inclusion": 0.5, "learn": None},
    "Gaussian": {"noise": None},
    "StudentT": {"df": None, "noise": None},
    "ADVI": {"family": "meanfield", "engine": "jax"}
    | dict.fromkeys(("draws", "steps", "learning_rate", "batch_size")),
    "Laplace": {"draws": 4000},
    "MCLMC": {**_CHAINS, "thin": None, "energy_variance": None, "ensemble": False},
    "Metropolis": {**_CHAINS, "draws": 1000, "proposal": "auto", "thin": None, "engine": "jax"},
    "NUTS": {**_CHAINS, "target_accept": None, "max_depth": None, "engine": "jax"},
    "Conjugate": {"noise": 1.0, "dimension": 4, "scale": 1.0, "draw": 0},
    "Doppler": {"noise": 1.0, "amplitude": 10.0},
    "FaintDoppler": {"noise": 1.0, "amplitude": 1.5},
    "FunctionProblem": {"dimension": 1, "draw": 0},
    **{name: {"smoothness": 1.0} for name in ("G1", "G2", "G3")},
    **{name: {"noise": 1.0} for name in _NOISY.split()},
}
"""The default of every option, by class."""

MODULES = {
    "load": "bnnzoo.models.storage.reading",
    "compare": "bnnzoo.studies.comparison",
    "sbc": "bnnzoo.studies.simulation_calibration",
    "tune": "bnnzoo.studies.tuning",
}
"""The module of each public function that has since moved. Moving another needs a line here."""
