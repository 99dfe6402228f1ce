"""What a fit consists of, with no methods: all that is needed to show it, or to store it."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd
import xarray as xr

from bnnzoo.evaluation.diagnostics import Diagnostics
from bnnzoo.models.fitting.design import Design
from bnnzoo.runtime.settings import HasParts


@dataclass(frozen=True, eq=False)
class PosteriorRecord:
    """The attributes of a `Posterior`. A pooled fit has the `design` and `idata` of its first member."""

    model: HasParts
    design: Design
    idata: xr.DataTree
    seed: int
    timings: Mapping[str, float]
    history: pd.DataFrame | None
    diagnostics: Diagnostics
