"""`fit` as `prepare` followed by `infer`."""

from collections.abc import Callable
from typing import Any

from bnnzoo.inference.backend import Backend
from bnnzoo.models.fitting.options import check_backend
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.models.prepared import Monitor, Prepared
from bnnzoo.runtime import seeds


class Preparable:
    """Gives `fit` to a model that has `prepare`."""

    prepare: Callable[..., Prepared]

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        inference: Backend | None = None,
        seed: int | None = None,
        progress: bool = True,
        missing: str = "refuse",
        monitor: Monitor | None = None,
    ) -> Posterior:
        """`prepare`, and then `infer`, from one seed.

        Parameters
        ----------
        X, y
            The rows: NumPy, pandas or Polars. Text and categorical inputs are encoded.
        inference
            The backend, `NUTS()` by default.
        seed
            Fixes the split, the training and the draws. None draws a seed, which the result records.
        progress
            Show progress bars, in a terminal or a notebook.
        missing
            "refuse" missing values, "drop" their rows, or "impute" them.
        monitor
            See `Prepared.infer`.
        """
        if inference is not None:
            check_backend(inference)
        seed = seeds.resolve(seed)
        prepared = self.prepare(X, y, seed=seed, progress=progress, missing=missing)
        return prepared.infer(inference, seed=seed, progress=progress, monitor=monitor)
