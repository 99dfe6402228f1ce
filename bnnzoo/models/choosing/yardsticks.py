"""The simpler models that a network should do no worse than."""

from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bnnzoo.data.scaling import Scaling
from bnnzoo.data.terms import Terms
from bnnzoo.models.fitting.rows import Rows

LINEAR, TREES = "a linear model", "boosted trees"
_PENALTIES = np.logspace(-3, 4, 8)
_MOST_ITERATIONS = 2_000
_LEAST_PROBABILITY = 1e-6
_TREES = {"max_iter": 40, "learning_rate": 0.2, "early_stopping": False, "random_state": 0}


def yardstick_losses(rows: Rows, fold: np.ndarray) -> dict[str, np.ndarray]:
    """Each model's squared error or log loss at the rows of `fold`, after a fit to the others."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from sklearn.linear_model import LogisticRegression, RidgeCV

    X, others = Scaling.of(rows.X).apply(rows.X), np.setdiff1d(np.arange(len(rows.y)), fold)
    if rows.labels:
        y, losses = rows.response(rows.y), _log_losses
        linear, trees = LogisticRegression(max_iter=_MOST_ITERATIONS), HistGradientBoostingClassifier
    else:
        y, losses = rows.y, _count_errors if rows.task == "counts" else _squared_errors
        linear, trees = RidgeCV(_PENALTIES), HistGradientBoostingRegressor
    models = {LINEAR: linear, TREES: trees(**_TREES)}
    with threadpool_limits(1, "openmp"):  # the folds already fill the cores
        return {name: losses(model, X, y, rows.terms, others, fold) for name, model in models.items()}


def _squared_errors(
    model: Any, X: np.ndarray, y: np.ndarray, terms: Terms, fit: np.ndarray, new: np.ndarray
) -> np.ndarray:
    y = y if terms.shift is None else y - terms.shift
    if len(fit) < 2:
        return (y[fit].mean() - y[new]) ** 2
    return (model.fit(X[fit], y[fit], terms[fit].weights).predict(X[new]) - y[new]) ** 2


def _count_errors(
    model: Any, X: np.ndarray, y: np.ndarray, terms: Terms, fit: np.ndarray, new: np.ndarray
) -> np.ndarray:
    """The model is of the rate, and a row counts by its exposure."""
    if terms.shift is None:
        return _squared_errors(model, X, y, terms, fit, new)
    exposure = np.exp(terms.shift)
    rates = Terms(weights=exposure / exposure.mean() * (1.0 if terms.weights is None else terms.weights))
    return exposure[new] ** 2 * _squared_errors(model, X, y / exposure, rates, fit, new)


def _log_losses(
    model: Any, X: np.ndarray, y: np.ndarray, terms: Terms, fit: np.ndarray, new: np.ndarray
) -> np.ndarray:
    probabilities, seen = np.zeros((len(new), y.max() + 1)), np.unique(y[fit])
    weights = terms[fit].weights
    probabilities[:, seen] = model.fit(X[fit], y[fit], weights).predict_proba(X[new]) if len(seen) > 1 else 1
    return -np.log(np.maximum(probabilities[np.arange(len(new)), y[new]], _LEAST_PROBABILITY))
