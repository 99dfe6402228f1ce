"""The model that needs no settings."""

from dataclasses import dataclass
from typing import Any, ClassVar

from bnnzoo.inference.mclmc import MCLMC
from bnnzoo.models.full_network import FullNetwork
from bnnzoo.models.networks.mlp import MLP
from bnnzoo.models.posterior import Posterior
from bnnzoo.runtime.spec import Spec


@dataclass(frozen=True, repr=False)
class Recommended(Spec):
    """A full network, sampled as an ensemble of MCLMC chains."""

    name: ClassVar[str] = "recommended"

    likelihood: Any = None

    def fit(self, X: Any, y: Any, *, inference: None = None, **options: Any) -> Posterior:
        backend = MCLMC(chains=4, draws=100, tune=1000, ensemble=True)
        return FullNetwork(MLP((16, 16)), likelihood=self.likelihood).fit(X, y, inference=backend, **options)
