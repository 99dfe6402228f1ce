"""The linear model that a network should do no worse than."""

import numpy as np
from scipy import optimize, special

from bnnzoo.models.fitting.design import Design
from bnnzoo.models.fitting.starts import linear_start
from bnnzoo.models.likelihoods.gaussian import Gaussian
from bnnzoo.models.networks.training import TrainingSet

_MOST_ITERATIONS = 100


def linear_losses(design: Design, fold: np.ndarray) -> np.ndarray:
    """At each row of `fold`, ridge regression's squared error, or logistic regression's log loss.

    The model is fitted on the design's rows. Squared errors are in the user's units.
    """
    rows = design.rows
    X, y = rows.x_scaling.apply(rows.X), rows.response(rows.y)
    if rows.labels:
        X = np.column_stack([X, np.ones(len(X))])
        weights = _logistic(X[design.used], np.eye(len(rows.labels.values))[y[design.used]])
        return -special.log_softmax(X[fold] @ weights, axis=1)[np.arange(len(fold)), y[fold]]
    ridge = linear_start(TrainingSet(X[design.used], y[design.used], Gaussian(), 1), rows.units).weights
    return (rows.units.scale * (X[fold] @ ridge["weights"] + ridge["intercept"] - y[fold])) ** 2


def _logistic(X: np.ndarray, indicators: np.ndarray) -> np.ndarray:
    """The mode of the weights, shape (inputs, classes), under a N(0, 1) prior."""
    shape = (X.shape[1], indicators.shape[1])

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        logs = special.log_softmax(X @ flat.reshape(shape), axis=1)
        gradient = X.T @ (np.exp(logs) - indicators)
        return flat @ flat / 2 - np.sum(indicators * logs), flat + gradient.ravel()

    start, options = np.zeros(shape).ravel(), {"maxiter": _MOST_ITERATIONS}
    return optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x.reshape(shape)
