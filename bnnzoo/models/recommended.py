"""The model that needs no settings."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from bnnzoo.data.dataset import Dataset, encode
from bnnzoo.data.target import note_coded_classes
from bnnzoo.inference.backend import Backend
from bnnzoo.inference.laplace import Laplace
from bnnzoo.inference.mclmc import MCLMC
from bnnzoo.models.cross_fit import CrossFit
from bnnzoo.models.fitting.options import check_parts
from bnnzoo.models.full_network import FullNetwork
from bnnzoo.models.last_layer import LastLayer
from bnnzoo.models.likelihoods.heteroscedastic import Heteroscedastic
from bnnzoo.models.likelihoods.protocol import Likelihood
from bnnzoo.models.model import BaseModel, PreparedModel
from bnnzoo.models.networks.mlp import MLP
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.models.priors.normal import Normal
from bnnzoo.runtime.errors import DataWarning
from bnnzoo.runtime.progress import say
from bnnzoo.runtime.spec import Spec

_FEWEST_FOR_A_NOISE_HEAD = 100
_MOST_FOR_A_FULL_NETWORK = 5_000


@dataclass(frozen=True, repr=False, kw_only=True)
class Recommended(Spec, BaseModel):
    """Chooses a model and a backend from the number of rows, for good predictions in seconds.

    Up to 5,000 rows it is a small full network, explored by an ensemble of MCLMC chains. Above that it is
    a cross-fitted last layer. The result's `model` and `backend` say what was chosen.

    Parameters
    ----------
    likelihood
        With None it follows y, as for `LastLayer`, but a real y gets `Heteroscedastic` from 100 rows.
    """

    name: ClassVar[str] = "recommended"
    takes_backend: ClassVar[bool] = False

    likelihood: Likelihood | None = None

    def __post_init__(self) -> None:
        check_parts(self.parts())

    def choose(self, X: Any, y: Any, *, missing: str = "refuse") -> tuple[FullNetwork | CrossFit, Backend]:
        """The model and the backend that `fit` would use."""
        return self._choose(_quietly_encoded(X, y, missing))

    def _choose(self, data: Dataset) -> tuple[FullNetwork | CrossFit, Backend]:
        likelihood = self.likelihood
        if likelihood is None and data.task == "numbers" and len(data.y) >= _FEWEST_FOR_A_NOISE_HEAD:
            likelihood = Heteroscedastic()
        if len(data.y) > _MOST_FOR_A_FULL_NETWORK:
            return CrossFit(LastLayer(MLP((64, 64)), likelihood=likelihood), repeats=1), Laplace(draws=500)
        backend = MCLMC(chains=10, tune=2_000, draws=100, thin=25, ensemble=True)
        prior = Normal()
        if data.task != "numbers":  # a fixed scale or long steps leave well-separated classes too uncertain
            prior, backend = Normal(learn="layer"), replace(backend, energy_variance=0.01)
        return FullNetwork(MLP((16, 16), "tanh"), prior=prior, likelihood=likelihood), backend

    def prepare(
        self, X: Any, y: Any, *, seed: int | None = None, progress: bool = True, missing: str = "refuse"
    ) -> PreparedModel:
        """Choose, say the choice if `progress`, and prepare that model. `infer` then runs its backend."""
        data = _quietly_encoded(X, y, missing)
        model, backend = self._choose(data)
        if model.parts()["likelihood"] != self.likelihood:  # chosen here, so the model will not remark on it
            note_coded_classes(data.y, data.target)
        say(f"Chose {model!r} with {backend!r}.", progress)
        return _Chosen(model.prepare(X, y, seed=seed, progress=progress, missing=missing), backend)


def _quietly_encoded(X: Any, y: Any, missing: str) -> Dataset:
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # the fit itself gives them
        return encode(X, y, missing=missing)


class _Chosen(PreparedModel):
    """A prepared model with another default backend."""

    def __init__(self, prepared: PreparedModel, backend: Backend) -> None:
        self.model, self.timings = prepared.model, prepared.timings
        self._prepared, self._backend = prepared, backend

    @property
    def members(self) -> Sequence[PreparedModel]:
        return self._prepared.members

    def infer(self, inference: Backend | None = None, **options: Any) -> Posterior:
        return self._prepared.infer(self._backend if inference is None else inference, **options)
