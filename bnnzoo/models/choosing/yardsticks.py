"""The simpler models that a network should do no worse than."""

import warnings

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV
from threadpoolctl import threadpool_limits

from bnnzoo.data.scaling import Scaling
from bnnzoo.models.fitting.rows import Rows

LINEAR, TREES = "a linear model", "boosted trees"
_PENALTIES = np.logspace(-3, 4, 8)
_LEAST_PROBABILITY = 1e-6
_TREES = {"max_iter": 40, "learning_rate": 0.2, "early_stopping": False, "random_state": 0}


@threadpool_limits.wrap(1, "openmp")
def yardstick_losses(rows: Rows, fold: np.ndarray) -> dict[str, np.ndarray]:
    """Each model's squared error or log loss at the rows of `fold`, after a fit to the others."""
    X, y = Scaling.of(rows.X).apply(rows.X), rows.response(rows.y) if rows.labels else rows.y
    others = np.setdiff1d(np.arange(len(y)), fold)
    if not rows.labels:
        models = {LINEAR: RidgeCV(_PENALTIES), TREES: HistGradientBoostingRegressor(**_TREES)}
        fits = {name: model.fit(X[others], y[others]) for name, model in models.items()}
        return {name: (fit.predict(X[fold]) - y[fold]) ** 2 for name, fit in fits.items()}

    def log_losses(model: LogisticRegression | HistGradientBoostingClassifier) -> np.ndarray:
        probabilities, seen = np.zeros((len(fold), y.max() + 1)), np.unique(y[others])
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            found = model.fit(X[others], y[others]).predict_proba(X[fold]) if len(seen) > 1 else 1
        probabilities[:, seen] = found
        return -np.log(np.maximum(probabilities[np.arange(len(fold)), y[fold]], _LEAST_PROBABILITY))

    return {
        LINEAR: log_losses(LogisticRegression()),
        TREES: log_losses(HistGradientBoostingClassifier(**_TREES)),
    }
